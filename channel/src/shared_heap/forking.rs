//! Holds all the heap's locks across a fork, so that the child's copy is consistent.

use std::cell::UnsafeCell;
use std::sync::MutexGuard;

use super::runs;
use super::small::{ARENAS, Arena, Blocks};
use super::space::Space;
use crate::fork::{self, Region};

type Guards = ([MutexGuard<'static, Blocks>; ARENAS], runs::Guard);

// glibc's `fork` locks its list of streams after the handlers have run. That lock's holder may be
// waiting for a thread that is allocating, so it must be taken before the heap's. It is recursive.
#[cfg(target_env = "gnu")]
unsafe extern "C" {
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_list_resetlock();
}

struct Locks(UnsafeCell<Option<Guards>>);

// SAFETY: only the thread that is forking touches the guards, and forks take turns.
unsafe impl Sync for Locks {}

impl fork::Heap for Locks {
    unsafe fn lock(&self) -> Option<Region> {
        #[cfg(target_env = "gnu")]
        _IO_list_lock();
        *self.0.get() = Some((Arena::all().each_ref().map(Arena::lock), runs::lock()));
        Space::get()?.region()
    }

    unsafe fn unlock(&self, is_child: bool) {
        if is_child && let Some(space) = Space::get() {
            space.make_private();
        }
        *self.0.get() = None;
        #[cfg(target_env = "gnu")]
        if is_child { _IO_list_resetlock() } else { _IO_list_unlock() }
    }
}

pub(super) fn register() {
    static LOCKS: Locks = Locks(UnsafeCell::new(None));
    fork::set_heap(&LOCKS);
}
