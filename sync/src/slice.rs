//! Keeps peers' plain loads and stores away from memory that its owner holds as a Rust slice.
//!
//! The passive-target lock keeps operations out, but a peer that has asked for the memory's
//! address needs no epoch. It registers here as a sharer instead. Only the owner takes a slice.

use crate::primitives::{AtomicU32, Ordering, fence};

const SLICED: u32 = 1 << 31;

/// The number of peers that may load and store one rank's memory, and whether it is sliced.
#[derive(Debug, Default)]
#[repr(C)]
pub struct SliceLock(AtomicU32);

/// Whether one process is registered at one [`SliceLock`]. Its threads share the registration.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Sharer(AtomicU32);

impl Sharer {
    /// Registers, unless that has been done. The memory must not be touched until
    /// [`SliceLock::may_share`].
    pub fn begin(&self, lock: &SliceLock) {
        // The count rises first, so that a thread which finds the flag set can rely on it.
        let is_registered = self.0.load(Ordering::Acquire) != 0; // [sharer]
        if !is_registered {
            lock.0.fetch_add(1, Ordering::Relaxed);
            if self.0.compare_exchange(0, 1, Ordering::Release, Ordering::Relaxed).is_err() {
                // The decrement must follow the other thread's increment, or the count would touch zero.
                // Loom cannot see that, since it never reorders two updates of one word.
                fence(Ordering::Acquire); // [sharer]
                lock.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
    }

    /// Withdraws, after the last access of all the threads.
    pub fn end(&self, lock: &SliceLock) {
        if self.0.swap(0, Ordering::Relaxed) != 0 {
            lock.0.fetch_sub(1, Ordering::Release); // [sharing-ended]
        }
    }
}

impl SliceLock {
    /// Whether the owner holds no slice. It gets no new one while a sharer is registered.
    pub fn may_share(&self) -> bool {
        self.0.load(Ordering::Acquire) & SLICED == 0 // [slice-ended]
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
