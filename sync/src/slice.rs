//! Keeps peers' plain loads and stores away from memory that its owner holds as a Rust slice.
//!
//! The passive-target lock keeps operations out, but a peer that has asked for the memory's
//! address needs no epoch. It registers here as a sharer instead. Only the owner takes a slice.

use crate::primitives::{AtomicU32, Ordering};

const SLICED: u32 = 1 << 31;

/// The number of peers that may load and store one rank's memory, and whether it is sliced.
#[derive(Debug, Default)]
#[repr(C)]
pub struct SliceLock(AtomicU32);

impl SliceLock {
    /// Registers a sharer. It must not touch the memory until it [`may_share`](Self::may_share).
    pub fn begin_sharing(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    /// Whether the owner holds no slice. It gets no new one while a sharer is registered.
    pub fn may_share(&self) -> bool {
        self.0.load(Ordering::Acquire) & SLICED == 0 // [slice-ended]
    }

    /// Withdraws a sharer.
    pub fn end_sharing(&self) {
        self.0.fetch_sub(1, Ordering::Release); // [sharing-ended]
    }

    /// Takes the memory as a slice, unless a sharer is registered.
    #[inline]
    pub fn try_slice(&self) -> bool {
        // [sharing-ended]
        self.0.compare_exchange(0, SLICED, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    /// Gives the slice up.
    #[inline]
    pub fn end_slice(&self) {
        self.0.fetch_sub(SLICED, Ordering::Release); // [slice-ended]
    }
}
