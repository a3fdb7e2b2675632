//! Handles of Transom's windows: places in one table, in a range that the host never gives out.
//!
//! In MPICH that is the range of built-in windows, of which it has none; Fortran handles lie there
//! on every host. In Open MPI a C handle is the address of the place.

use super::Window;
use crate::failure::{Failure, Outcome};
use crate::handle_cache::{Handle, lock};
use std::ptr::null_mut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering};
use transom_mpi_host::sys::*;

const MOST_WINDOWS: usize = 1 << 17;
const FIRST_INTEGER: usize = 0x6000_0000;

static TABLE: [AtomicPtr<Window>; MOST_WINDOWS] =
    [const { AtomicPtr::new(null_mut()) }; MOST_WINDOWS];
/// The slots that were given back, and the first that was never taken.
static VACANT: Mutex<(Vec<Slot>, usize)> = Mutex::new((Vec::new(), 0));

#[derive(Clone, Copy)]
pub(crate) struct Slot(usize);

impl Slot {
    #[inline(always)]
    fn at(index: usize) -> Option<Self> {
        (index < MOST_WINDOWS).then_some(Self(index))
    }

    /// `None` for a handle of the host's.
    #[inline(always)]
    pub(crate) fn of(handle: MPI_Win) -> Option<Self> {
        #[cfg(open_mpi)]
        return Self::at(
            handle.bits().wrapping_sub(TABLE.as_ptr() as usize) / size_of_val(&TABLE[0]),
        );
        #[cfg(not(open_mpi))]
        Self::of_fortran(handle)
    }

    #[inline(always)]
    pub(crate) fn of_fortran(handle: MPI_Fint) -> Option<Self> {
        Self::at(handle.bits().wrapping_sub(FIRST_INTEGER))
    }

    pub(crate) fn handle(self) -> MPI_Win {
        #[cfg(open_mpi)]
        return TABLE[self.0].as_ptr().cast();
        #[cfg(not(open_mpi))]
        self.fortran_handle()
    }

    pub(crate) fn fortran_handle(self) -> MPI_Fint {
        (FIRST_INTEGER + self.0) as MPI_Fint
    }

    /// `None` once the window is freed.
    #[inline(always)]
    pub(crate) fn window<'a>(self) -> Option<&'a Window> {
        // SAFETY: the index is in range by construction. MPI forbids freeing a window while
        // another call uses it, so the box outlives the call that asks.
        unsafe { TABLE.get_unchecked(self.0).load(Ordering::Acquire).as_ref() }
    }

    pub(super) fn reserve() -> Outcome<Self> {
        let (returned, next) = &mut *lock(&VACANT);
        let slot = returned.pop().or_else(|| Self::at(*next).inspect(|_| *next += 1));
        slot.ok_or_else(|| {
            Failure::new(
                MPI_ERR_NO_MEM,
                format_args!("a process can have {MOST_WINDOWS} windows at most"),
            )
        })
    }

    pub(super) fn fill(self, window: Window) {
        TABLE[self.0].store(Box::into_raw(Box::new(window)), Ordering::Release);
    }

    /// Gives the slot back, and drops its window if it has one.
    ///
    /// # Safety
    /// No reference to that window is used afterwards.
    pub(super) unsafe fn release(self) {
        let window = TABLE[self.0].swap(null_mut(), Ordering::Acquire);
        if !window.is_null() {
            // SAFETY: `fill` boxed it, and the swap made it ours alone.
            drop(unsafe { Box::from_raw(window) });
        }
        lock(&VACANT).0.push(self);
    }
}

// In MPICH both conversions are casts.
#[cfg(open_mpi)]
replace! {
    fn Win_c2f(win: MPI_Win) |call| { Slot::of(win).map_or_else(|| call.host(), Slot::fortran_handle) }
}

#[cfg(open_mpi)]
export!(["MPI_Win_f2c", "PMPI_Win_f2c"], (win: MPI_Fint) -> MPI_Win {
    type Convert = unsafe extern "C" fn(MPI_Fint) -> MPI_Win;
    static HOST: std::sync::LazyLock<Convert> = std::sync::LazyLock::new(|| {
        // SAFETY: Open MPI has this function, with this type.
        unsafe { std::mem::transmute::<*mut std::ffi::c_void, Convert>(crate::interpose::hidden(c"PMPI_Win_f2c")) }
    });
    Slot::of_fortran(win).map_or_else(|| HOST(win), Slot::handle)
});
