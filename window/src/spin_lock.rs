//! A lock between the threads of one rank, for sections that never wait for another rank's calls.
//!
//! It costs one locked instruction where `std`'s mutex costs two, which is a third of a small
//! operation. A thread that only polls steps aside for one that has work to do.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;
use transom_sync::Stripe;

#[derive(Default)]
pub(crate) struct SpinLock<T> {
    word: Stripe,
    /// How many threads wait in `lock`. Only advice.
    waiters: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: the lock gives the value to one thread at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

pub(crate) struct Held<'a, T>(&'a SpinLock<T>);

impl<T> SpinLock<T> {
    pub fn new(value: T) -> Self {
        Self { word: Stripe::default(), waiters: AtomicU32::new(0), value: value.into() }
    }

    #[inline(always)]
    pub fn lock(&self) -> Held<'_, T> {
        if !self.word.try_lock() {
            self.contend();
        }
        Held(self)
    }

    /// The lock, unless another thread holds it or waits for it.
    #[inline(always)]
    pub fn lock_if_idle(&self) -> Option<Held<'_, T>> {
        let is_idle = self.waiters.load(Relaxed) == 0 && self.word.looks_free();
        (is_idle && self.word.try_lock()).then(|| Held(self))
    }

    #[cold]
    fn contend(&self) {
        self.waiters.fetch_add(1, Relaxed);
        let mut backoff = Backoff::default();
        while !(self.word.looks_free() && self.word.try_lock()) {
            backoff.pause();
        }
        self.waiters.fetch_sub(1, Relaxed);
    }
}

impl<T> Deref for Held<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Held<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Held<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.word.unlock();
    }
}

/// The pauses between attempts at a lock whose release rings no bell.
#[derive(Default)]
pub(crate) struct Backoff(u32);

impl Backoff {
    /// Long enough for the holder to get many operations out of a cache line before losing it.
    const SPINS: u32 = 32;
    const FIRST_YIELD: u32 = 16;
    const FIRST_SLEEP: u32 = 48;

    pub fn pause(&mut self) {
        match self.0 {
            ..Self::FIRST_YIELD => (0..Self::SPINS).for_each(|_| std::hint::spin_loop()),
            Self::FIRST_YIELD..Self::FIRST_SLEEP => std::thread::yield_now(),
            turn => std::thread::sleep(Duration::from_micros(u64::from(turn).min(2000))),
        }
        self.0 = self.0.saturating_add(1);
    }

    pub fn has_slept(&self) -> bool {
        self.0 > Self::FIRST_SLEEP
    }
}
