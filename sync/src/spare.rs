//! Hands a freed buffer to the next thread that allocates one, without a lock.

use crate::primitives::{AtomicU64, Ordering};

const FREE: u64 = 1;

/// Remembers one buffer, by an even name that is not zero, and whether it is free.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Spare(AtomicU64);

impl Spare {
    /// The buffer that is remembered, or zero.
    #[inline]
    pub fn name(&self) -> u64 {
        self.0.load(Ordering::Relaxed) & !FREE
    }

    /// Takes the buffer, if it is free and its name `fits`.
    #[inline]
    pub fn take(&self, fits: impl FnOnce(u64) -> bool) -> Option<u64> {
        let seen = self.0.load(Ordering::Relaxed);
        let name = seen & !FREE;
        // [spare-freed]
        let claim = || self.0.compare_exchange(seen, name, Ordering::Acquire, Ordering::Relaxed);
        (seen != name && fits(name) && claim().is_ok()).then_some(name)
    }

    /// Remembers a buffer in use, or none for zero. If the last one was free, it is the caller's.
    #[inline]
    pub fn replace(&self, name: u64) -> Option<u64> {
        let seen = self.0.swap(name, Ordering::Acquire); // [spare-freed]
        (seen & FREE != 0).then_some(seen & !FREE)
    }

    /// Frees a buffer if it is still remembered, and says whether it was in use.
    #[inline]
    pub fn free(&self, name: u64) -> Option<bool> {
        // [spare-freed]
        match self.0.compare_exchange(name, name | FREE, Ordering::Release, Ordering::Relaxed) {
            Ok(_) => Some(true),
            Err(now) => (now == name | FREE).then_some(false),
        }
    }
}
