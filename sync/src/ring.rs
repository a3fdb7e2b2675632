//! The ring of `queue`, laid over mapped memory and carrying bytes.

use crate::primitives::AtomicU64;
use crate::queue::{Queue, Reservation};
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
    /// If the frame is longer than [`MAX_FRAME`](Self::MAX_FRAME).
    #[inline]
    pub fn try_push(&self, source: u32, frame: &[u8]) -> bool {
        self.try_push_with(source, frame.len(), |bytes| {
            // SAFETY: the place has room for the frame, and this sender has it alone.
            unsafe { bytes.copy_from_nonoverlapping(frame.as_ptr(), frame.len()) }
        })
    }

    /// Sends a frame of `len` bytes that `write` stores in place, unless the ring is full.
    /// Later frames wait for `write`, so it must not block.
    ///
    /// # Panics
    /// If `len` exceeds [`MAX_FRAME`](Self::MAX_FRAME).
    #[inline]
    pub fn try_push_with(&self, source: u32, len: usize, write: impl FnOnce(*mut u8)) -> bool {
        assert!(len <= Self::MAX_FRAME, "a frame of {len} bytes is too long for a ring");
        let frame = (source, len as u16, bulk_lines(len as u16));
        self.shared.queue.try_push(&self.seen_head, frame, |place| write(self.bytes(&place)))
    }

    /// Shows the next frame and its source to `read`, then frees its place.
    ///
    /// # Safety
    /// No other thread or process pops from this ring at the same time.
    #[inline]
    pub unsafe fn try_pop<R>(&self, read: impl FnOnce(u32, &[u8]) -> R) -> Option<R> {
        self.shared.queue.try_pop(bulk_lines, |place| {
            let len = usize::from(place.len).min(Self::MAX_FRAME);
            // SAFETY: the bytes lie in the slot or the bulk area with its slack, and no sender
            // writes them until `read` has returned.
            read(place.source, unsafe { std::slice::from_raw_parts(self.bytes(&place), len) })
        })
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

#[inline(always)]
fn bulk_lines(len: u16) -> usize {
    match usize::from(len) {
        ..=INLINE => 0,
        len => len.div_ceil(LINE),
    }
}
