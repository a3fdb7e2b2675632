//! The engine's window with what MPI hangs on it, and the way from a handle to it.

use super::attribute::Attributes;
use super::errhandler::Errhandler;
use super::handle::{MOST_WINDOWS, Slot};
use crate::failure::{self, Failure, Outcome};
use crate::group::HostGroup;
use crate::handle_cache::Lent;
use crate::info::Info;
use crate::interpose::Call;
use crate::lock::Lock;
use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};
use transom_mpi_host::sys::*;
use transom_window::{self as raw, Group};

#[repr(C)]
pub(crate) struct Window {
    pub(crate) raw: raw::Window,
    pub(crate) slot: Slot,
    pub(crate) attributes: Attributes,
    pub(super) errhandler: Errhandler,
    pub(super) group: HostGroup,
    pub(super) info: Lock<Info>,
    /// The engine has it too, for its messages.
    pub(super) name: Lock<Vec<u8>>,
}

static TABLE: [AtomicPtr<Window>; MOST_WINDOWS] =
    [const { AtomicPtr::new(null_mut()) }; MOST_WINDOWS];

/// `None` once the window is freed.
#[inline(always)]
pub(crate) fn find<'a>(slot: Slot) -> Option<&'a Window> {
    // SAFETY: a slot's index is in range. MPI forbids freeing a window while another call uses it,
    // so the box outlives the call that asks.
    unsafe { TABLE.get_unchecked(slot.index()).load(Ordering::Acquire).as_ref() }
}

/// Drops the window and gives its slot back.
///
/// # Safety
/// The slot has a window, and no reference to that is used afterwards.
pub(super) unsafe fn remove(slot: Slot) {
    drop(Box::from_raw(TABLE[slot.index()].swap(null_mut(), Ordering::Acquire)));
    slot.release();
}

impl Window {
    pub(super) fn insert(raw: raw::Window, slot: Slot, group: HostGroup, info: Info) {
        let window = Self {
            attributes: Attributes::new(&raw, slot),
            raw,
            slot,
            errhandler: Errhandler::fatal(),
            group,
            info: Lock::new(info),
            name: Lock::default(),
        };
        TABLE[slot.index()].store(Box::into_raw(Box::new(window)), Ordering::Release);
    }

    /// Gives a failure to the window's error handler, and the code to return if that comes back.
    #[cold]
    #[inline(never)]
    pub(crate) fn raise(&self, call: &str, failure: Failure) -> c_int {
        self.errhandler.raise(self.slot, call, failure)
    }

    /// The group of a post or a start.
    #[inline]
    pub(super) unsafe fn part(&self, handle: MPI_Group) -> Outcome<Lent<Group>> {
        self.group.part(self.raw.group(), handle)
    }
}

impl<F: Fn() -> c_int> Call<F> {
    /// Runs `body` if the window is Transom's, and gives a failure to the window's error handler.
    #[inline(always)]
    pub(crate) fn on(&self, win: MPI_Win, body: impl FnOnce(&Window) -> Outcome) -> c_int {
        let Some(slot) = Slot::of(win) else {
            return self.host();
        };
        let Some(window) = find(slot) else {
            return failure::freed_window(self.name);
        };
        match body(window) {
            Ok(()) => MPI_SUCCESS,
            Err(failure) => window.raise(self.name, failure),
        }
    }
}
