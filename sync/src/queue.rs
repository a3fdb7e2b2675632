//! The ring protocol: many senders, one receiver, one order.
//!
//! A frame takes one slot, a cache line that holds its stamp and, if it is small, the frame
//! itself. A larger frame also takes lines of a bulk area. One update of `tail` reserves both,
//! the stamp publishes the frame, and `head` gives both back. Stamps lie apart from the bulk
//! bytes, so old data is never mistaken for one and nothing has to be cleared.
//!
//! Frames are received in the order of their reservations. So a frame that was sent before
//! another in the happens-before order is received before it, whoever sent the two. The generic
//! fence relies on that.
//!
//! One sender at a time may make its frame a *question*, which the receiver can answer in the same
//! slot. One cache line then goes there and back, in place of two. The sender holds the slot from
//! reuse until it has read the answer or withdrawn the question. No bell rings for an answer, so it
//! withdraws before it sleeps on one.

use crate::line::Line;
use crate::primitives::{AtomicU64, Ordering};

/// A position counts slots above these bits and bulk lines within them. They hold the lines of
/// a whole ring of the largest frames, so a sender's old view of `head` cannot look new.
const LINE_BITS: u32 = 20;
const LINE_MASK: u64 = (1 << LINE_BITS) - 1;

/// From its low end, a stamp holds the slot count plus one, two flags, a question's tag, the
/// length in 16 bits and the source.
const SEQUENCE_MASK: u64 = (1 << 12) - 1;
const ASKS: u64 = 1 << 12;
const ANSWERED: u64 = 1 << 13;
const TAG_SHIFT: u32 = 14;
const TAG_MASK: u16 = (1 << 14) - 1;
const LEN_SHIFT: u32 = 28;
const SOURCE_SHIFT: u32 = 44;
pub(crate) const SOURCES: u32 = 1 << (u64::BITS - SOURCE_SHIFT);

#[derive(Debug)]
#[repr(C, align(64))]
pub(crate) struct Slot<P> {
    stamp: AtomicU64,
    payload: P,
}

/// The shared words of a ring of `SLOTS` slots and `LINES` bulk lines, both powers of two.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Queue<P, const SLOTS: usize, const LINES: usize> {
    senders: Line<Senders>,
    head: Line<AtomicU64>,
    slots: [Slot<P>; SLOTS],
}

#[derive(Debug, Default)]
#[repr(C)]
struct Senders {
    tail: AtomicU64,
    /// The complement of the open question's position, or zero.
    held: AtomicU64,
}

/// A frame that has been sent. If it is a question, its sender holds its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sent {
    position: u64,
    stamp: u64,
}

impl Sent {
    /// Whether it is a question. It is not if another sender had one open.
    #[inline(always)]
    pub fn is_question(self) -> bool {
        self.stamp & ASKS != 0
    }

    /// Whether it is a question whose tag has the low 14 bits of `tag`.
    #[inline(always)]
    pub(crate) fn has_tag(self, tag: u16) -> bool {
        self.is_question() && ((self.stamp >> TAG_SHIFT) as u16 ^ tag) & TAG_MASK == 0
    }
}

/// A frame's place, which its sender and then its receiver has alone.
pub(crate) struct Reservation<'a, P> {
    pub(crate) payload: &'a P,
    /// The first bulk line. The frame may run past the last one, into slack behind the area.
    pub(crate) line: usize,
    pub(crate) source: u32,
    pub(crate) len: u16,
}

impl<P: Default, const SLOTS: usize, const LINES: usize> Default for Queue<P, SLOTS, LINES> {
    fn default() -> Self {
        let slot = |_| Slot { stamp: AtomicU64::default(), payload: P::default() };
        Self { senders: Line::default(), head: Line::default(), slots: std::array::from_fn(slot) }
    }
}

impl<P, const SLOTS: usize, const LINES: usize> Queue<P, SLOTS, LINES> {
    /// Sends a frame of `lines` bulk lines, unless there is no room. With a `tag`, it tries to make
    /// it a question. `seen_head` is the sender's own copy of how far the slots are free, which spares
    /// it the receiver's cache line until the ring looks full.
    #[inline(always)]
    pub(crate) fn try_push(
        &self,
        seen_head: &AtomicU64,
        (source, len, lines): (u32, u16, usize),
        tag: Option<u16>,
        write: impl FnOnce(Reservation<'_, P>),
    ) -> Option<Sent> {
        let Senders { tail: shared_tail, held } = &*self.senders;
        let mut head = seen_head.load(Ordering::Acquire); // [ring-seen]
        let mut tail = shared_tail.load(Ordering::Relaxed);
        loop {
            let next = advance(tail, lines);
            if !Self::fits(head, next) {
                head = self.first_in_use();
                seen_head.store(head, Ordering::Release); // [ring-seen]
                if !Self::fits(head, next) {
                    // The receiver may have passed a tail that was read too early.
                    match shared_tail.load(Ordering::Relaxed) {
                        newer if newer != tail => tail = newer,
                        _ => return None,
                    }
                    continue;
                }
            }
            match shared_tail.compare_exchange(tail, next, Ordering::Relaxed, Ordering::Relaxed) {
                Ok(_) => break,
                Err(newer) => tail = newer,
            }
        }
        // This comes before the stamp, so whoever sees `head` pass the slot sees that it is held.
        let holds = |_: &u16| {
            !tail != 0
                && held.compare_exchange(0, !tail, Ordering::Relaxed, Ordering::Relaxed).is_ok()
        };
        let question =
            tag.filter(holds).map_or(0, |tag| ASKS | u64::from(tag & TAG_MASK) << TAG_SHIFT);
        let lengths = u64::from(len) << LEN_SHIFT | u64::from(source) << SOURCE_SHIFT;
        let frame = Sent { position: tail, stamp: sequence(tail) | question | lengths };
        write(self.place(frame));
        self.slot(tail).stamp.store(frame.stamp, Ordering::Release); // [ring-publish]
        Some(frame)
    }

    fn first_in_use(&self) -> u64 {
        let head = self.head.load(Ordering::Acquire); // [ring-reuse]
        // [ring-let-go]
        match self.senders.held.load(Ordering::Acquire) {
            held if held != 0 && ((!held).wrapping_sub(head) as i64) < 0 => !held,
            _ => head,
        }
    }

    /// The next frame, if it is published. It stays until [`pop`](Self::pop). One thread at a time
    /// may receive.
    #[inline(always)]
    pub(crate) fn peek(&self) -> Option<Sent> {
        let position = self.head.load(Ordering::Relaxed);
        let stamp = self.slot(position).stamp.load(Ordering::Acquire); // [ring-publish]
        (stamp & SEQUENCE_MASK == sequence(position)).then_some(Sent { position, stamp })
    }

    /// Frees the place of the frame that was peeked at, which its sender counted as `lines`.
    #[inline(always)]
    pub(crate) fn pop(&self, frame: Sent, lines: usize) {
        self.head.store(advance(frame.position, lines), Ordering::Release); // [ring-reuse]
    }

    /// Has `write` put an answer of `len` bytes in the slot of a question that has not been popped.
    /// False if the question has been withdrawn.
    #[inline(always)]
    pub(crate) fn try_answer(&self, question: Sent, len: u16, write: impl FnOnce(&P)) -> bool {
        let Slot { stamp, payload } = self.slot(question.position);
        write(payload);
        let answer = sequence(question.position) | ANSWERED | u64::from(len) << LEN_SHIFT;
        // [ring-answer]
        stamp.compare_exchange(question.stamp, answer, Ordering::Release, Ordering::Relaxed).is_ok()
    }

    /// The answer to this sender's open question, if there is one yet.
    #[inline(always)]
    pub(crate) fn answer(&self, question: Sent) -> Option<Reservation<'_, P>> {
        let stamp = self.slot(question.position).stamp.load(Ordering::Acquire); // [ring-answer]
        (stamp & ANSWERED != 0).then(|| self.place(Sent { stamp, ..question }))
    }

    /// After this, an open question has its answer in the slot or never will.
    pub(crate) fn withdraw(&self, question: Sent) {
        let (stamp, plain) = (&self.slot(question.position).stamp, question.stamp & !ASKS);
        let _ = stamp.compare_exchange(question.stamp, plain, Ordering::Relaxed, Ordering::Relaxed);
    }

    /// Lets go of the open question's slot.
    #[inline(always)]
    pub(crate) fn let_go(&self) {
        self.senders.held.store(0, Ordering::Release); // [ring-let-go]
    }

    /// Whether a frame seems to be waiting. Any thread may ask.
    #[inline(always)]
    pub(crate) fn has_frame(&self) -> bool {
        let head = self.head.load(Ordering::Relaxed);
        self.slot(head).stamp.load(Ordering::Relaxed) & SEQUENCE_MASK == sequence(head)
    }

    /// How many frames were received so far.
    pub(crate) fn received(&self) -> u64 {
        self.head.load(Ordering::Relaxed) >> LINE_BITS
    }

    #[inline(always)]
    fn fits(head: u64, next: u64) -> bool {
        let slots = (next & !LINE_MASK).wrapping_sub(head & !LINE_MASK) >> LINE_BITS;
        slots <= SLOTS as u64 && next.wrapping_sub(head) & LINE_MASK <= LINES as u64
    }

    #[inline(always)]
    fn slot(&self, position: u64) -> &Slot<P> {
        &self.slots[(position >> LINE_BITS) as usize % SLOTS]
    }

    #[inline(always)]
    pub(crate) fn place(&self, Sent { position, stamp }: Sent) -> Reservation<'_, P> {
        let (source, len) = ((stamp >> SOURCE_SHIFT) as u32, (stamp >> LEN_SHIFT) as u16);
        let payload = &self.slot(position).payload;
        Reservation { payload, line: position as usize % LINES, source, len }
    }
}

#[inline(always)]
fn advance(position: u64, lines: usize) -> u64 {
    (position | LINE_MASK).wrapping_add(1) | position.wrapping_add(lines as u64) & LINE_MASK
}

#[inline(always)]
fn sequence(position: u64) -> u64 {
    ((position >> LINE_BITS) + 1) & SEQUENCE_MASK
}

#[cfg(test)]
impl<P: Default, const SLOTS: usize, const LINES: usize> Queue<P, SLOTS, LINES> {
    /// An empty ring, and its position, when every count is `frames` short of its wrap.
    #[allow(dead_code, reason = "only the models use it")]
    pub(crate) fn before_wrap(frames: u64) -> (Self, u64) {
        let (ring, position) = (Self::default(), frames.wrapping_neg() << LINE_BITS | LINE_MASK);
        ring.head.store(position, Ordering::Relaxed);
        ring.senders.tail.store(position, Ordering::Relaxed);
        for earlier in (1..=SLOTS as u64).map(|back| position.wrapping_sub(back << LINE_BITS)) {
            ring.slot(earlier).stamp.store(sequence(earlier), Ordering::Relaxed);
        }
        (ring, position)
    }
}
