//! Detaching a region of a dynamic window while local peers load and store it.
//!
//! An origin marks its access, fences, and reads the target's count of detaches. A target raises
//! that count, fences, and reads the origins' marks. So either the origin learns that its list of
//! regions is stale, or the target waits until that one access has ended.

use crate::primitives::{AtomicU64, Ordering, fence_after_update};

/// How many regions a target has detached that some origin knew of.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Detaches(AtomicU64);

/// One origin's accesses to one target. It is odd during an access, so it also is a lock between
/// the origin's threads. A holder only computes.
#[derive(Debug, Default)]
#[repr(C)]
pub struct RegionAccess(AtomicU64);

impl Detaches {
    /// Announces a detach. The region is out of reach once each origin's
    /// [`current`](RegionAccess::current) access [`has_ended`](RegionAccess::has_ended).
    pub fn raise(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
        fence_after_update(); // [detach-or-access]
    }

    /// The count. Within an access, no region that was attached at this count goes away.
    #[inline(always)]
    pub fn read(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl RegionAccess {
    /// Begins an access, unless another thread is in one.
    #[inline(always)]
    pub fn try_begin(&self) -> bool {
        // [access-ended] Loom cannot see this `Acquire`, since the fence below is one too. On x86
        // that fence binds only the compiler.
        let is_begun = self.0.fetch_or(1, Ordering::Acquire) & 1 == 0;
        fence_after_update(); // [detach-or-access]
        is_begun
    }

    /// Ends this thread's access.
    #[inline(always)]
    pub fn end(&self) {
        self.0.store(self.0.load(Ordering::Relaxed) + 1, Ordering::Release); // [access-ended]
    }

    /// The number of the access under way, if there is one.
    pub fn current(&self) -> Option<u64> {
        Some(self.0.load(Ordering::Acquire)).filter(|word| word & 1 != 0) // [access-ended]
    }

    /// Whether that access is over, with all its stores visible.
    pub fn has_ended(&self, access: u64) -> bool {
        self.current() != Some(access)
    }
}
