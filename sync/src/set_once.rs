//! A word that keeps the first value that anyone gives it, such as the first rank that failed.

use crate::primitives::{AtomicU32, Ordering};

/// A number below `u32::MAX` that is set at most once. All readers see the same one.
#[derive(Debug, Default)]
#[repr(C)]
pub struct SetOnce(AtomicU32);

impl SetOnce {
    /// Sets the value, after everything that this thread has written. False if it had one already.
    #[inline]
    pub fn set(&self, value: u32) -> bool {
        let word = value.checked_add(1).expect("a value below u32::MAX");
        self.0.compare_exchange(0, word, Ordering::Release, Ordering::Relaxed).is_ok() // [set-once]
    }

    /// The value, if it is set. What its setter wrote before it is visible.
    #[inline]
    pub fn get(&self) -> Option<u32> {
        self.0.load(Ordering::Acquire).checked_sub(1) // [set-once]
    }
}
