//! The ring of `queue`, laid over mapped memory and carrying bytes.

use crate::primitives::AtomicU64;
use crate::queue::{Queue, Reservation, SOURCES, Sent};
use std::cell::UnsafeCell;
use std::ptr::NonNull;

const LINE: usize = 64;
const INLINE: usize = LINE - size_of::<u64>();
const SLOTS: usize = 1024;
const LINES: usize = 16384;

type Payload = UnsafeCell<[u8; INLINE]>;

#[repr(C)]
struct Shared {
    queue: Queue<Payload, SLOTS, LINES>,
    bulk: UnsafeCell<[u8; LINES * LINE + Ring::MAX_FRAME]>,
}

/// One process's view of a bounded queue of frames, with many senders and one receiver.
pub struct Ring<'a> {
    shared: &'a Shared,
    seen_head: AtomicU64,
}

// SAFETY: the queue gives each frame's bytes to one thread at a time.
unsafe impl Send for Ring<'_> {}
// SAFETY: a frame's bytes are reached only by the thread that the queue has given them to.
unsafe impl Sync for Ring<'_> {}

impl<'a> Ring<'a> {
    /// The memory that a ring needs.
    pub const BYTES: usize = size_of::<Shared>();
    /// The longest frame: 32 KiB of data and a header.
    pub const MAX_FRAME: usize = 32 * 1024 + LINE;
    /// The longest answer in a question's own slot.
    pub const MAX_ANSWER: usize = INLINE;

    /// A view of the ring at `base`.
    ///
    /// # Safety
    /// `base` is aligned to 128 and has [`BYTES`](Self::BYTES) bytes that stay mapped for `'a`,
    /// began as zeros, and are touched only through such views.
    pub unsafe fn at(base: NonNull<u8>) -> Self {
        // SAFETY: the memory is aligned and stays mapped, and zeros are an empty ring.
        Self { shared: unsafe { base.cast().as_ref() }, seen_head: AtomicU64::new(0) }
    }

    /// Sends a copy of `frame`, unless the ring is full.
    ///
    /// # Panics
    /// If the frame is longer than [`MAX_FRAME`](Self::MAX_FRAME), or `source` is 2²⁰ or more.
    #[inline]
    pub fn try_push(&self, source: u32, frame: &[u8]) -> bool {
        self.try_ask(source, frame, None).is_some()
    }

    /// [`try_push`](Self::try_push), which with a `tag` tries to make the frame a question. The
    /// sender of a question must soon [`let_go`](Self::let_go), since until then the ring cannot wrap.
    #[inline(always)]
    pub fn try_ask(&self, source: u32, frame: &[u8], tag: Option<u16>) -> Option<Sent> {
        self.push(source, frame.len(), tag, |bytes| {
            // SAFETY: the place has room for the frame, and this sender has it alone.
            unsafe { bytes.copy_from_nonoverlapping(frame.as_ptr(), frame.len()) }
        })
    }

    /// Sends a frame of `len` bytes that `write` stores in place, unless the ring is full.
    /// Later frames wait for `write`, so it must not block.
    ///
    /// # Panics
    /// As [`try_push`](Self::try_push).
    #[inline]
    pub fn try_push_with(&self, source: u32, len: usize, write: impl FnOnce(*mut u8)) -> bool {
        self.push(source, len, None, write).is_some()
    }

    #[inline(always)]
    fn push(
        &self,
        source: u32,
        len: usize,
        tag: Option<u16>,
        write: impl FnOnce(*mut u8),
    ) -> Option<Sent> {
        assert!(len <= Self::MAX_FRAME, "a frame of {len} bytes is too long for a ring");
        assert!(source < SOURCES, "a ring has no source {source}");
        let frame = (source, len as u16, bulk_lines(len as u16));
        self.shared.queue.try_push(&self.seen_head, frame, tag, |place| write(self.bytes(&place)))
    }

    /// Whether this sender's open question has its answer.
    #[inline(always)]
    pub fn is_answered(&self, question: Sent) -> bool {
        self.shared.queue.answer(question).is_some()
    }

    /// The answer to a question, if it has one.
    ///
    /// # Safety
    /// The question is this sender's, and stays open while the answer is in use.
    #[inline(always)]
    pub unsafe fn answer(&self, question: Sent) -> Option<&[u8]> {
        let place = self.shared.queue.answer(question)?;
        let len = usize::from(place.len).min(INLINE);
        // SAFETY: the receiver has finished with the slot, and no sender gets it while it is held.
        Some(unsafe { std::slice::from_raw_parts(place.payload.get().cast(), len) })
    }

    /// After this, this sender's open question has its answer or never will.
    pub fn withdraw(&self, question: Sent) {
        self.shared.queue.withdraw(question);
    }

    /// Closes the open question. An answer that comes later is lost.
    ///
    /// # Safety
    /// The question is this sender's.
    #[inline(always)]
    pub unsafe fn let_go(&self) {
        self.shared.queue.let_go();
    }

    /// Shows the next frame and its source to `read`, then frees its place.
    ///
    /// # Safety
    /// No other thread or process receives from this ring at the same time.
    #[inline]
    pub unsafe fn try_pop<R>(&self, read: impl FnOnce(u32, &[u8]) -> R) -> Option<R> {
        self.next_frame().map(|frame| read(frame.source(), frame.bytes()))
    }

    /// The next frame, if there is one.
    ///
    /// # Safety
    /// No other frame is taken from this ring, by any thread or process, while it lives.
    #[inline(always)]
    pub unsafe fn next_frame(&self) -> Option<Frame<'_>> {
        self.shared.queue.peek().map(|sent| Frame { ring: self, sent })
    }

    /// Whether a frame seems to be waiting.
    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        self.shared.queue.has_frame()
    }

    /// How many frames the receiver has taken, which tells a sender whether it is at work.
    pub fn received(&self) -> u64 {
        self.shared.queue.received()
    }

    #[inline(always)]
    fn bytes(&self, place: &Reservation<'_, Payload>) -> *mut u8 {
        if usize::from(place.len) <= INLINE {
            place.payload.get().cast()
        } else {
            self.shared.bulk.get().cast::<u8>().wrapping_add(place.line * LINE)
        }
    }
}

/// A frame in its receiver's hands. Dropping it frees its place.
pub struct Frame<'a> {
    ring: &'a Ring<'a>,
    sent: Sent,
}

impl Frame<'_> {
    /// Its sender.
    #[inline(always)]
    pub fn source(&self) -> u32 {
        self.ring.shared.queue.place(self.sent).source
    }

    /// What was sent.
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        let place = self.ring.shared.queue.place(self.sent);
        let len = usize::from(place.len).min(Ring::MAX_FRAME);
        // SAFETY: the bytes lie in the slot or the bulk area with its slack, and no sender writes
        // them until this is dropped.
        unsafe { std::slice::from_raw_parts(self.ring.bytes(&place), len) }
    }

    /// Answers in the frame's own slot, if it is an open question whose tag has the low 14 bits of
    /// `tag`, and the answer has at most [`Ring::MAX_ANSWER`] bytes.
    #[inline(always)]
    pub fn try_answer(self, tag: u16, answer: &[u8]) -> bool {
        let write = |payload: &Payload| {
            // SAFETY: the answer fits, and the sender reads the slot only once it is answered.
            unsafe { payload.get().cast::<u8>().copy_from(answer.as_ptr(), answer.len()) }
        };
        self.sent.has_tag(tag)
            && answer.len() <= Ring::MAX_ANSWER
            && self.ring.shared.queue.try_answer(self.sent, answer.len() as u16, write)
    }
}

impl Drop for Frame<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let queue = &self.ring.shared.queue;
        queue.pop(self.sent, bulk_lines(queue.place(self.sent).len));
    }
}

#[inline(always)]
fn bulk_lines(len: u16) -> usize {
    match usize::from(len) {
        ..=INLINE => 0,
        len => len.div_ceil(LINE),
    }
}
