//! Holds all the heap's locks across a fork, so that the child's copy is consistent.

use std::cell::UnsafeCell;
use std::sync::MutexGuard;

use super::runs;
use super::small::{ARENAS, Arena, Blocks};
use super::space::Space;
use crate::fork::{self, Region};

type Guards = ([MutexGuard<'static, Blocks>; ARENAS], runs::Guard);

struct Locks(UnsafeCell<Option<Guards>>);

// SAFETY: only the thread that is forking touches the guards, and forks take turns.
unsafe impl Sync for Locks {}

impl fork::Heap for Locks {
    unsafe fn lock(&self) -> Option<Region> {
        *self.0.get() = Some((Arena::all().each_ref().map(Arena::lock), runs::lock()));
        Space::get()?.region()
    }

    unsafe fn unlock(&self, is_child: bool) {
        if is_child && let Some(space) = Space::get() {
            space.make_private();
        }
        *self.0.get() = None;
    }
}

pub(super) fn register() {
    static LOCKS: Locks = Locks(UnsafeCell::new(None));
    fork::set_heap(&LOCKS);
}
