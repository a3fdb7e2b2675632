//! The arguments that a datatype was constructed from, alike for plain and large-count constructors.

use crate::failure::{Outcome, check};
use smallvec::{SmallVec, smallvec};
use std::ffi::c_int;
use transom_mpi_host::library;
use transom_mpi_host::sys::*;

/// Some programs build a datatype for each operation, and a short list costs them no allocation.
pub(super) type List<T> = SmallVec<[T; 16]>;

/// How a datatype was constructed, and how many arguments of each kind that took.
pub(super) struct Envelope {
    pub(super) combiner: c_int,
    integers: usize,
    addresses: usize,
    counts: usize,
    types: usize,
}

pub(super) struct Contents {
    /// The constructor's numbers, in the order of its parameters.
    pub(super) numbers: List<i64>,
    pub(super) types: List<MPI_Datatype>,
}

/// `MPI_Type_get_envelope` fails on a type from a large-count constructor, so its `_c` form is used if there is one.
static HOST_HAS_LARGE_COUNTS: std::sync::LazyLock<bool> =
    std::sync::LazyLock::new(|| library::find(c"PMPI_Type_get_envelope_c").is_some());

impl Envelope {
    pub(super) unsafe fn of(datatype: MPI_Datatype) -> Outcome<Self> {
        let mut combiner = 0;
        let mut lengths: [MPI_Count; 4] = [0; 4];
        // SAFETY: the caller's datatype is live, and the results go to locals.
        unsafe {
            if *HOST_HAS_LARGE_COUNTS {
                let ([i, a, c, t], combiner) = (lengths.each_mut(), &mut combiner);
                check(
                    host!("PMPI_Type_get_envelope_c", (datatype: MPI_Datatype, i: *mut MPI_Count, a: *mut MPI_Count,
                    c: *mut MPI_Count, t: *mut MPI_Count, combiner: *mut c_int)),
                )?;
            } else {
                let [mut i, mut a, mut t] = [0; 3];
                check(PMPI_Type_get_envelope(datatype, &mut i, &mut a, &mut t, &mut combiner))?;
                lengths = [i, a, 0, t].map(MPI_Count::from);
            }
        }
        let [integers, addresses, counts, types] = lengths.map(|length| length as usize);
        Ok(Self { combiner, integers, addresses, counts, types })
    }

    /// Such a type must not be freed.
    pub(super) fn is_predefined(&self) -> bool {
        use transom_mpi_host::sys::MPI_COMBINER_NAMED as NAMED;
        matches!(
            self.combiner,
            NAMED | MPI_COMBINER_F90_INTEGER | MPI_COMBINER_F90_REAL | MPI_COMBINER_F90_COMPLEX
        )
    }

    /// `datatype` is the one that this envelope came from.
    pub(super) unsafe fn open(&self, datatype: MPI_Datatype) -> Outcome<Contents> {
        let mut integers: List<c_int> = smallvec![0; self.integers];
        let mut numbers: List<i64> = smallvec![0; self.integers + self.addresses + self.counts];
        let mut types: List<_> = smallvec![datatype; self.types];
        // A large-count constructor has counts in place of addresses, so the two can share a place.
        let (i, wide, t) =
            (integers.as_mut_ptr(), numbers[self.integers..].as_mut_ptr(), types.as_mut_ptr());
        // SAFETY: the caller's datatype is live, and each array is as long as its envelope says.
        check(unsafe {
            if self.counts > 0 {
                let [ni, na, nc, nt] =
                    [self.integers, 0, self.counts, self.types].map(|length| length as MPI_Count);
                let none = wide;
                host!("PMPI_Type_get_contents_c", (datatype: MPI_Datatype, ni: MPI_Count, na: MPI_Count, nc: MPI_Count,
                    nt: MPI_Count, i: *mut c_int, none: *mut MPI_Aint, wide: *mut MPI_Count, t: *mut MPI_Datatype))
            } else {
                let [ni, na, nt] =
                    [self.integers, self.addresses, self.types].map(|length| length as c_int);
                PMPI_Type_get_contents(datatype, ni, na, nt, i, wide, t)
            }
        })?;
        numbers.iter_mut().zip(integers).for_each(|(number, integer)| *number = integer.into());
        // In every plain constructor the integers come first. In these two, large counts come between them.
        let before_counts = match self.combiner {
            MPI_COMBINER_SUBARRAY => 1,
            MPI_COMBINER_DARRAY => 3,
            _ => self.integers,
        };
        numbers[before_counts..].rotate_right(self.counts);
        Ok(Contents { numbers, types })
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        for datatype in
            self.types.iter_mut().filter(|datatype| super::cached_element(**datatype).is_none())
        {
            // SAFETY: `MPI_Type_get_contents` gave us a reference to each derived type. The program's
            // own reference stays, and with it what was decoded.
            unsafe {
                if Envelope::of(*datatype).is_ok_and(|envelope| !envelope.is_predefined()) {
                    PMPI_Type_free(datatype);
                }
            }
        }
    }
}
