//! A mutex for state that only MPI calls touch. It costs nothing while those take turns anyway.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

static CALLS_TAKE_TURNS: AtomicBool = AtomicBool::new(false);

/// # Safety
/// After `true`, no two MPI calls run at once.
pub(crate) unsafe fn set_calls_take_turns(take_turns: bool) {
    CALLS_TAKE_TURNS.store(take_turns, Relaxed);
}

/// Whether the thread level is below `MPI_THREAD_MULTIPLE`.
#[inline(always)]
pub(crate) fn calls_take_turns() -> bool {
    CALLS_TAKE_TURNS.load(Relaxed)
}

/// It is never held across a call that could lead back to it, such as one of the program's callbacks.
#[derive(Default)]
pub(crate) struct Lock<T> {
    mutex: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: the mutex, or the program's thread level, gives the value to one thread at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub(crate) struct Guard<'a, T> {
    value: &'a mut T,
    _held: Option<MutexGuard<'a, ()>>,
}

impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { mutex: Mutex::new(()), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        // A panic ends the process, so the mutex is never seen poisoned.
        let take = || self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
        let _held = (!calls_take_turns()).then(take);
        // SAFETY: no other thread is here, and this one does not lock twice.
        Guard { value: unsafe { &mut *self.value.get() }, _held }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.value
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        self.value
    }
}
