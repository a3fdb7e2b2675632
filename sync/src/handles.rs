//! Counts the handles on a piece of memory, so that the holder of the last may take it as a slice.
//!
//! A handle whose window has been dropped is retired. It then goes by itself, once the peers have
//! stopped using that window, so the last holder waits for it and does not give up.

use crate::primitives::{AtomicU64, Ordering};

const IN_USE: u64 = 1;
const RETIRED: u64 = 1 << 32;
const TAINTED: u64 = 1 << 63;

/// The handles that are in use, those that are retired, and whether a peer may write for ever.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Handles(AtomicU64);

/// The other handles, as the holder of one that is in use sees them.
#[derive(Clone, Copy, Debug)]
pub struct OtherHandles {
    /// How many are in use.
    pub in_use: usize,
    /// How many will go by themselves.
    pub retired: usize,
    /// Whether one was that of an abandoned window, whose peers may write at any later time.
    pub is_tainted: bool,
}

impl Handles {
    /// Counts a new handle, which is in use.
    ///
    /// # Panics
    /// If there are 2³⁰ already, which only leaking them can reach.
    pub fn add(&self) {
        let before = self.0.fetch_add(IN_USE, Ordering::Relaxed);
        if before % RETIRED + before % TAINTED / RETIRED >= 1 << 30 {
            self.0.fetch_sub(IN_USE, Ordering::Relaxed);
            panic!("too many handles on one piece of memory");
        }
    }

    /// Turns a handle that is in use into a retired one.
    pub fn retire(&self) {
        self.0.fetch_add(RETIRED - IN_USE, Ordering::Relaxed);
    }

    /// Notes, before a handle goes, that its window was abandoned.
    pub fn taint(&self) {
        self.0.fetch_or(TAINTED, Ordering::Relaxed);
    }

    /// Drops a handle, after its holder's last access to the memory.
    pub fn remove(&self, is_retired: bool) {
        let unit = if is_retired { RETIRED } else { IN_USE };
        self.0.fetch_sub(unit, Ordering::Release); // [handle-dropped]
    }

    /// The handles other than the caller's, which must be in use.
    #[inline]
    pub fn others(&self) -> OtherHandles {
        let word = self.0.load(Ordering::Acquire); // [handle-dropped]
        OtherHandles {
            in_use: (word % RETIRED - IN_USE) as usize,
            retired: (word % TAINTED / RETIRED) as usize,
            is_tainted: word & TAINTED != 0,
        }
    }
}
