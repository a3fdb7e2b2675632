//! Handles of Transom's windows: numbered slots, in a range that the host never gives out.
//!
//! In MPICH that is the range of built-in windows, of which it has none; Fortran handles lie there
//! on every host. Where a C handle is a pointer, it points into an array of this library's.

use crate::failure::{Failure, Outcome};
use crate::handle_cache::Handle;
use crate::lock::Lock;
use transom_mpi_host::sys::*;

pub(super) const MOST_WINDOWS: usize = 1 << 17;
const FIRST_INTEGER: usize = 0x6000_0000;

/// Only its addresses are used. Being mutable, it takes no room in the file.
#[cfg(not(mpi_abi = "mpich"))]
static mut ADDRESSES: [u64; MOST_WINDOWS] = [0; MOST_WINDOWS];
/// The slots that were given back, and the first that was never taken.
static VACANT: Lock<(Vec<Slot>, usize)> = Lock::new((Vec::new(), 0));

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
        #[cfg(not(mpi_abi = "mpich"))]
        return Self::at(
            handle.bits().wrapping_sub((&raw const ADDRESSES).addr()) / size_of::<u64>(),
        );
        #[cfg(mpi_abi = "mpich")]
        Self::of_fortran(handle)
    }

    #[inline(always)]
    pub(crate) fn of_fortran(handle: MPI_Fint) -> Option<Self> {
        Self::at(handle.bits().wrapping_sub(FIRST_INTEGER))
    }

    pub(crate) fn handle(self) -> MPI_Win {
        #[cfg(not(mpi_abi = "mpich"))]
        return (&raw mut ADDRESSES).cast::<u64>().wrapping_add(self.0).cast();
        #[cfg(mpi_abi = "mpich")]
        self.fortran_handle()
    }

    pub(crate) fn fortran_handle(self) -> MPI_Fint {
        (FIRST_INTEGER + self.0) as MPI_Fint
    }

    pub(super) fn reserve() -> Outcome<Self> {
        let (returned, next) = &mut *VACANT.lock();
        let slot = returned.pop().or_else(|| Self::at(*next).inspect(|_| *next += 1));
        slot.ok_or_else(|| {
            Failure::new(
                MPI_ERR_NO_MEM,
                format_args!("a process can have {MOST_WINDOWS} windows at most"),
            )
        })
    }

    pub(super) fn release(self) {
        VACANT.lock().0.push(self);
    }

    /// Below [`MOST_WINDOWS`].
    #[inline(always)]
    pub(super) fn index(self) -> usize {
        self.0
    }
}

/// Replaces a pair of conversions between a handle and an integer. In MPICH's ABI they are casts.
#[cfg(not(mpi_abi = "mpich"))]
macro_rules! conversions {
    ($to_integer:ident, $from_integer:ident) => {
        replace! {
            fn $to_integer(win: MPI_Win) |call| { Slot::of(win).map_or_else(|| call.host(), Slot::fortran_handle) }
        }
        export!([concat!("MPI_", stringify!($from_integer)), concat!("PMPI_", stringify!($from_integer))],
                (win: MPI_Fint) -> MPI_Win {
            Slot::of_fortran(win).map_or_else(|| host_from_integer(win), Slot::handle)
        });
    };
}

#[cfg(mpi_abi = "openmpi")]
conversions!(Win_c2f, Win_f2c);
#[cfg(mpi_abi = "openmpi")]
use PMPI_Win_f2c as host_from_integer;
#[cfg(mpi_abi = "standard")]
conversions!(Win_toint, Win_fromint);
#[cfg(mpi_abi = "standard")]
use PMPI_Win_fromint as host_from_integer;
