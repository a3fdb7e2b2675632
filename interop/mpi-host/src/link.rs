//! The private communicator, and its uses that need no lock. Its owner sees to it that MPI may be
//! called.

use crate::sys::*;
use std::ffi::{CStr, c_char, c_int};
use std::sync::{Arc, OnceLock};
use std::{io, mem, ptr};

pub(crate) const FRAME_TAG: c_int = 1;
/// An empty message: its sender has given up.
pub(crate) const FAILURE_TAG: c_int = 2;

pub(crate) struct Link {
    pub comm: MPI_Comm,
    pub rank: usize,
    pub size: usize,
    pub failed_rank: Arc<OnceLock<usize>>,
}

// SAFETY: MPI's handles belong to the process, not to a thread.
unsafe impl Send for Link {}
// SAFETY: `&self` only passes those handles to MPI.
unsafe impl Sync for Link {}

/// Turns an MPI error code into an error with MPI's own text.
pub(crate) fn check(code: c_int) -> io::Result<()> {
    if code == MPI_SUCCESS {
        return Ok(());
    }
    let mut text = [0 as c_char; MPI_MAX_ERROR_STRING as usize + 1];
    // SAFETY: the buffer is longer than any text, so it stays terminated.
    let text = unsafe {
        PMPI_Error_string(code, text.as_mut_ptr(), &mut 0);
        CStr::from_ptr(text.as_ptr())
    };
    Err(io::Error::other(text.to_string_lossy()))
}

impl Link {
    /// # Safety
    /// `parent` is a valid intracommunicator.
    pub(crate) unsafe fn open(parent: MPI_Comm) -> io::Result<Self> {
        let (mut comm, mut rank, mut size) = (parent, 0, 0);
        // Unlike a duplicate, a split copies no attributes, so the program's callbacks never see it.
        check(PMPI_Comm_split(parent, 0, 0, &mut comm))?;
        check(PMPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN))?;
        check(PMPI_Comm_rank(comm, &mut rank))?;
        check(PMPI_Comm_size(comm, &mut size))?;
        Ok(Self { comm, rank: rank as usize, size: size as usize, failed_rank: Arc::default() })
    }

    pub(crate) fn allgather(&self, mine: &[u8]) -> io::Result<Vec<u8>> {
        let len = c_int::try_from(mine.len()).map_err(io::Error::other)?;
        let mut all = vec![0u8; mine.len() * self.size];
        let (from, to) = (mine.as_ptr().cast(), all.as_mut_ptr().cast());
        // SAFETY: `all` has room for `len` bytes from each rank.
        check(unsafe { PMPI_Allgather(from, len, MPI_BYTE, to, len, MPI_BYTE, self.comm) })?;
        Ok(all)
    }

    /// A rank that has called [`announce_failure`](Self::announce_failure). Like any probe that
    /// finds nothing, this also runs MPI's progress loop.
    pub(crate) fn failed_rank(&self) -> io::Result<Option<usize>> {
        let mut is_found = 0;
        // SAFETY: the communicator is live, a status is plain data, and the message is empty.
        unsafe {
            let (mut message, mut status) = mem::zeroed();
            let (source, comm) = (MPI_ANY_SOURCE, self.comm);
            check(PMPI_Improbe(
                source,
                FAILURE_TAG,
                comm,
                &mut is_found,
                &mut message,
                &mut status,
            ))?;
            if is_found != 0 {
                check(PMPI_Mrecv(ptr::null_mut(), 0, MPI_BYTE, &mut message, MPI_STATUS_IGNORE))?;
                self.failed_rank.get_or_init(|| status.MPI_SOURCE as usize);
            }
        }
        Ok(self.failed_rank.get().copied())
    }

    /// A rank that panics usually goes on to wait in `MPI_Finalize`, so its launcher sees no death.
    pub(crate) fn announce_failure(&self) -> io::Result<()> {
        for to in (0..self.size).filter(|&to| to != self.rank) {
            // SAFETY: the communicator is live, and there is no buffer to outlive the request.
            unsafe {
                let (mut request, comm) = (MPI_REQUEST_NULL, self.comm);
                check(PMPI_Isend(
                    ptr::null(),
                    0,
                    MPI_BYTE,
                    to as c_int,
                    FAILURE_TAG,
                    comm,
                    &mut request,
                ))?;
                check(PMPI_Request_free(&mut request))?;
            }
        }
        Ok(())
    }

    pub(crate) fn free(mut self) -> io::Result<()> {
        // SAFETY: the communicator is ours, and this is its last use.
        check(unsafe { PMPI_Comm_free(&mut self.comm) })
    }
}
