//! The shared words that each rank of a window keeps in its own registered memory.

use std::ptr::NonNull;
use std::slice::from_raw_parts;
use transom_sync::{
    Arrival, Counter, Detaches, Gate, Handshake, Line, RegionAccess, SliceLock, Stripe, TargetLock,
};

/// How many notification counters each rank has in a window.
pub const COUNTERS: usize = 8;

const STRIPES: usize = 16;

/// Ready when zeroed. Behind it lie a pair of [`Handshake`]s for each local member of the window,
/// and then a [`RegionAccess`] for each.
#[repr(C)]
pub(crate) struct Control {
    pub arrival: Line<Arrival>,
    pub lock: Line<TargetLock>,
    /// Only that of the node's first rank is used.
    pub gate: Line<Gate>,
    pub detaches: Line<Detaches>,
    pub slice: Line<SliceLock>,
    pub counters: [Line<Counter>; COUNTERS],
    stripes: [Line<Stripe>; STRIPES],
}

impl Control {
    pub fn bytes(members: usize) -> usize {
        size_of::<Self>() + members * (size_of::<[Handshake; 2]>() + size_of::<RegionAccess>())
    }

    /// The words behind `control`.
    ///
    /// # Safety
    /// `control` has [`bytes(members)`](Self::bytes) bytes that stay mapped for `'a`.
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

    /// The log of a stripe's length. Short stripes spread the origins of a small window, and long
    /// ones keep a bulk accumulate from stalling on a locked instruction every few lines.
    pub fn stripe_shift(size: usize) -> u32 {
        (size / STRIPES).clamp(4 << 10, 64 << 10).ilog2()
    }

    /// The lock of the `index`th stripe. The folding keeps power-of-two strides apart.
    #[inline(always)]
    pub fn stripe(&self, index: usize) -> &Stripe {
        &self.stripes[(index ^ index >> 4 ^ index >> 8) % STRIPES]
    }
}
