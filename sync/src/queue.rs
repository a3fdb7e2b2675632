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

use crate::line::Line;
use crate::primitives::{AtomicU64, Ordering};

/// A position counts slots above these bits and bulk lines within them. They hold the lines of
/// a whole ring of the largest frames, so a sender's old view of `head` cannot look new.
const LINE_BITS: u32 = 20;
const LINE_MASK: u64 = (1 << LINE_BITS) - 1;

/// The stamp is the slot count's low 16 bits plus one, then 16 bits of length and 32 of source.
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
    tail: Line<AtomicU64>,
    head: Line<AtomicU64>,
    slots: [Slot<P>; SLOTS],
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
        Self { tail: Line::default(), head: Line::default(), slots: std::array::from_fn(slot) }
    }
}

impl<P, const SLOTS: usize, const LINES: usize> Queue<P, SLOTS, LINES> {
    /// Sends a frame of `lines` bulk lines, unless there is no room. `seen_head` is the sender's
    /// own copy of `head`, which spares it the receiver's cache line until the ring looks full.
    #[inline(always)]
    pub(crate) fn try_push(
        &self,
        seen_head: &AtomicU64,
        (source, len, lines): (u32, u16, usize),
        write: impl FnOnce(Reservation<'_, P>),
    ) -> bool {
        let mut head = seen_head.load(Ordering::Acquire); // [ring-seen]
        let mut tail = self.tail.load(Ordering::Relaxed);
        loop {
            let next = advance(tail, lines);
            if !Self::fits(head, next) {
                head = self.head.load(Ordering::Acquire); // [ring-reuse]
                seen_head.store(head, Ordering::Release); // [ring-seen]
                if !Self::fits(head, next) {
                    // The receiver may have passed a tail that was read too early.
                    match self.tail.load(Ordering::Relaxed) {
                        newer if newer != tail => tail = newer,
                        _ => return false,
                    }
                    continue;
                }
            }
            match self.tail.compare_exchange(tail, next, Ordering::Relaxed, Ordering::Relaxed) {
                Ok(_) => break,
                Err(newer) => tail = newer,
            }
        }
        write(self.place(tail, source, len));
        let stamp = u64::from(sequence(tail)) | u64::from(len) << 16 | u64::from(source) << 32;
        self.slot(tail).stamp.store(stamp, Ordering::Release); // [ring-publish]
        true
    }

    /// Receives the next frame, if it is published. One thread at a time may call this.
    /// `lines` gives the bulk lines of a frame from its length, as its sender counted them.
    #[inline(always)]
    pub(crate) fn try_pop<R>(
        &self,
        lines: impl FnOnce(u16) -> usize,
        read: impl FnOnce(Reservation<'_, P>) -> R,
    ) -> Option<R> {
        let head = self.head.load(Ordering::Relaxed);
        let stamp = self.slot(head).stamp.load(Ordering::Acquire); // [ring-publish]
        if stamp as u16 != sequence(head) {
            return None;
        }
        let len = (stamp >> 16) as u16;
        let result = read(self.place(head, (stamp >> 32) as u32, len));
        self.head.store(advance(head, lines(len)), Ordering::Release); // [ring-reuse]
        Some(result)
    }

    /// Whether a frame seems to be waiting. Any thread may ask.
    #[inline(always)]
    pub(crate) fn has_frame(&self) -> bool {
        let head = self.head.load(Ordering::Relaxed);
        self.slot(head).stamp.load(Ordering::Relaxed) as u16 == sequence(head)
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
    fn place(&self, position: u64, source: u32, len: u16) -> Reservation<'_, P> {
        let payload = &self.slot(position).payload;
        Reservation { payload, line: position as usize % LINES, source, len }
    }
}

#[inline(always)]
fn advance(position: u64, lines: usize) -> u64 {
    (position | LINE_MASK).wrapping_add(1) | position.wrapping_add(lines as u64) & LINE_MASK
}

#[inline(always)]
fn sequence(position: u64) -> u16 {
    ((position >> LINE_BITS) as u16).wrapping_add(1)
}

#[cfg(test)]
impl<P: Default, const SLOTS: usize, const LINES: usize> Queue<P, SLOTS, LINES> {
    /// An empty ring, and its position, when every count is `frames` short of its wrap.
    #[allow(dead_code, reason = "only the models use it")]
    pub(crate) fn before_wrap(frames: u64) -> (Self, u64) {
        let (ring, position) = (Self::default(), frames.wrapping_neg() << LINE_BITS | LINE_MASK);
        ring.head.store(position, Ordering::Relaxed);
        ring.tail.store(position, Ordering::Relaxed);
        for earlier in (1..=SLOTS as u64).map(|back| position.wrapping_sub(back << LINE_BITS)) {
            ring.slot(earlier).stamp.store(sequence(earlier).into(), Ordering::Relaxed);
        }
        (ring, position)
    }
}
