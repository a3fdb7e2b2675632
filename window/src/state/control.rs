//! The shared words that each rank of a window keeps in its own registered memory.

use std::ptr::NonNull;
use std::slice::from_raw_parts;
use transom_sync::{
    Arrival, Counter, Detaches, Gate, Handshake, Line, RegionAccess, SliceLock, Stripe, TargetLock,
};

/// How many notification counters each rank has in a window.
pub const COUNTERS: usize = 8;

const FEWEST_STRIPES: usize = 16;
const STRIPES_A_MEMBER: usize = 8;
const SHORTEST_STRIPE: usize = 4 << 10;

/// Ready when zeroed. Behind it lie a pair of [`Handshake`]s for each local member of the window,
/// then a [`RegionAccess`] for each, and then the stripe locks.
#[repr(C)]
pub(crate) struct Control {
    pub arrival: Line<Arrival>,
    pub lock: Line<TargetLock>,
    /// Only that of the node's first rank is used.
    pub gate: Line<Gate>,
    pub detaches: Line<Detaches>,
    pub slice: Line<SliceLock>,
    pub counters: [Line<Counter>; COUNTERS],
}

impl Control {
    pub fn bytes(members: usize, size: usize) -> usize {
        Self::stripes_offset(members) + Stripes::count(members, size) * size_of::<Line<Stripe>>()
    }

    fn stripes_offset(members: usize) -> usize {
        let peer_words = members * (size_of::<[Handshake; 2]>() + size_of::<RegionAccess>());
        (size_of::<Self>() + peer_words).next_multiple_of(align_of::<Line<Stripe>>())
    }

    /// The words behind `control`.
    ///
    /// # Safety
    /// `control` has its [`bytes`](Self::bytes) for that many members, which stay mapped for `'a`.
    #[inline(always)]
    pub unsafe fn peer_words<'a>(
        control: NonNull<Self>,
        members: usize,
    ) -> (&'a [[Handshake; 2]], &'a [RegionAccess]) {
        let handshakes = control.add(1).cast::<[Handshake; 2]>().as_ptr();
        (
            from_raw_parts(handshakes, members),
            from_raw_parts(handshakes.add(members).cast(), members),
        )
    }
}

/// The locks of one rank's accumulates. There are more of them where more ranks can contend.
pub(crate) struct Stripes {
    locks: NonNull<Line<Stripe>>,
    mask: usize,
    /// The log of a stripe's length. Short stripes spread the origins of a small window, and long
    /// ones keep a bulk accumulate from stalling on a locked instruction every few lines.
    pub shift: u32,
}

impl Stripes {
    /// A power of two. `size` is the most that the rank may expose.
    fn count(members: usize, size: usize) -> usize {
        let useful = size / SHORTEST_STRIPE;
        useful.min(STRIPES_A_MEMBER * members).max(FEWEST_STRIPES).next_power_of_two()
    }

    /// # Safety
    /// `control` has [`bytes(members, size)`](Control::bytes) bytes that outlive the result.
    pub unsafe fn behind(control: NonNull<Control>, members: usize, size: usize) -> Self {
        let count = Self::count(members, size);
        let shift = (size / count).clamp(SHORTEST_STRIPE, 64 << 10).ilog2();
        Self {
            locks: control.byte_add(Control::stripes_offset(members)).cast(),
            mask: count - 1,
            shift,
        }
    }

    /// The first byte behind the locks, and so behind all the control words.
    pub fn end(&self) -> *mut u8 {
        self.locks.as_ptr().wrapping_add(self.mask + 1).cast()
    }

    /// The lock of the byte at `offset`. The folding keeps power-of-two strides apart.
    #[inline(always)]
    pub fn of(&self, offset: usize) -> &Stripe {
        let index = offset >> self.shift;
        // SAFETY: the mask keeps the index among the locks, which outlive `self`.
        unsafe { self.locks.add((index ^ index >> 4 ^ index >> 8) & self.mask).as_ref() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stripes_grow_with_the_window_and_its_ranks() {
        let shapes = [(2, 1 << 30), (128, 4096), (128, 1 << 20), (64, 1 << 30), (128, 1 << 30)];
        assert_eq!(
            shapes.map(|(members, size)| Stripes::count(members, size)),
            [16, 16, 256, 512, 1024]
        );
    }
}
