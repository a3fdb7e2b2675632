//! Contexts: how PE numbers are read, and how an address becomes a handle.

use super::{Category, Shmem, Symmetric};
use crate::raw::{ErrorClass, Group};
use crate::{Error, Result};
use bytemuck::Pod;

/// A numbering of PEs for one-sided operations: the job's, or a [team's](super::Team::context).
///
/// All contexts share one order, so [`Shmem::fence`] and [`Shmem::quiet`] cover them all.
#[derive(Clone, Copy)]
pub struct Context<'s> {
    pub(super) shmem: &'s Shmem,
    /// `None` for the job's own numbering.
    pub(super) team: Option<&'s Group>,
    pub(super) is_batched: bool,
}

impl Shmem {
    /// The default context, which numbers PEs as the job does. Local.
    #[inline(always)]
    pub fn context(&self) -> Context<'_> {
        Context { shmem: self, team: None, is_batched: false }
    }
}

impl<'s> Context<'s> {
    /// The handle for `len` elements at a symmetric address: one in the heap or, after
    /// [`Shmem::expose_globals`], in a static. Any other address is an error, unless `len` is 0.
    /// Local.
    ///
    /// # Safety
    /// If the address is in a static that any PE writes through such a handle, that static allows
    /// it: it is an atomic, or is reached by raw pointers alone, and any bytes are valid for it.
    #[inline(always)]
    pub unsafe fn locate<T: Pod>(self, address: *const T, len: usize) -> Result<Symmetric<'s, T>> {
        let size = len.saturating_mul(size_of::<T>());
        match self.shmem.segments.find(address.addr(), size) {
            Some((segment, offset)) if address.is_aligned() => {
                Ok(Symmetric::new(self, segment, offset, len))
            }
            _ if len == 0 => Ok(Symmetric::new(self, self.shmem.segments.at(0), 0, 0)),
            _ => Err(not_symmetric(address.addr(), size, align_of::<T>())),
        }
    }

    /// The same context inside or outside a batch, which is OpenSHMEM's session. In a batch, puts and
    /// atomics for another node may be held back and sent together, as those of
    /// [`put_nbi`](Symmetric::put_nbi) are. Local.
    #[inline(always)]
    pub fn batched(self, is_batched: bool) -> Self {
        Self { is_batched, ..self }
    }

    /// Completes this PE's puts, gets and atomics on `pe`, as [`Shmem::quiet`] does on all.
    /// One-sided.
    pub fn quiet_pe(self, pe: usize) -> Result<()> {
        let pe = self.resolve("quiet_pe", pe, self.shmem.n_pes())?;
        self.shmem.trace.event(Category::Sync, || format!("quiet on PE {pe}"));
        self.shmem.segments.complete_on(pe)
    }

    /// The job's number for `pe`, of a job with `n_pes`.
    #[inline(always)]
    pub(super) fn resolve(self, routine: &'static str, pe: usize, n_pes: usize) -> Result<usize> {
        match self.team {
            None if pe < n_pes => Ok(pe),
            None => Err(no_such_pe(routine, pe, n_pes)),
            Some(team) if pe < team.size() => Ok(team.world_rank(pe)),
            Some(team) => Err(no_such_pe(routine, pe, team.size())),
        }
    }
}

#[cold]
fn not_symmetric(address: usize, size: usize, alignment: usize) -> Error {
    let message = match address % alignment {
        0 => format!(
            "cannot locate {size} bytes at {address:#x}: they are not symmetric, as the symmetric \
             heap and the executable's globals are"
        ),
        _ => format!(
            "cannot locate elements at {address:#x}: it is not aligned to {alignment} bytes"
        ),
    };
    Error::new(ErrorClass::Base, message)
}

#[cold]
fn no_such_pe(routine: &str, pe: usize, n_pes: usize) -> Error {
    // A negative number from C shows as it was written.
    let message =
        format!("{routine} was given PE {}, but the PEs are 0 to {}", pe as isize, n_pes - 1);
    Error::new(ErrorClass::Rank, message)
}
