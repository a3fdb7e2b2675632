//! The [`Host`] of an engine that spans one node. After its start it needs MPI only to keep the
//! program's own messages moving, so it outlasts `MPI_COMM_WORLD` and no other thread ever calls MPI.

use crate::failure::{Outcome, check};
use crate::handle_cache::Handle;
use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use transom_mpi_host::sys::*;
use transom_window::Host;

/// A request that stays incomplete, so that asking after it runs the host's progress loop. Unlike a
/// probe it needs no communicator. Zero while there is none.
static IDLE_REQUEST: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct NodeHost {
    comm: usize,
    rank: usize,
    size: usize,
}

impl NodeHost {
    /// # Safety
    /// `comm` lives until the engine has started, and the engine is entered only inside MPI calls.
    pub(crate) unsafe fn new(comm: MPI_Comm) -> Outcome<Self> {
        let (mut rank, mut size, mut request) = (0, 0, MPI_REQUEST_NULL);
        check(PMPI_Comm_rank(comm, &mut rank))?;
        check(PMPI_Comm_size(comm, &mut size))?;
        start_generalized_request(&mut request)?;
        IDLE_REQUEST.store(request.bits(), Relaxed);
        Ok(Self { comm: comm.bits(), rank: rank as usize, size: size as usize })
    }
}

/// Makes the engine's waits leave MPI alone from now on.
///
/// # Safety
/// MPI may still be called, and no other thread is in it.
pub(crate) unsafe fn stop_progress() {
    let bits = IDLE_REQUEST.swap(0, Relaxed);
    if bits != 0 {
        PMPI_Grequest_complete(bits as MPI_Request);
        PMPI_Request_free(&mut (bits as MPI_Request));
    }
}

/// Starts a request that `MPI_Grequest_complete` ends, with an empty status.
pub(crate) unsafe fn start_generalized_request(handle: *mut MPI_Request) -> Outcome {
    unsafe extern "C" fn query(_: *mut c_void, status: *mut MPI_Status) -> c_int {
        ((*status).MPI_SOURCE, (*status).MPI_TAG) = (MPI_ANY_SOURCE, MPI_ANY_TAG);
        PMPI_Status_set_cancelled(status, 0);
        PMPI_Status_set_elements(status, MPI_BYTE, 0)
    }
    extern "C" fn free(_: *mut c_void) -> c_int {
        MPI_SUCCESS
    }
    extern "C" fn cancel(_: *mut c_void, _complete: c_int) -> c_int {
        MPI_SUCCESS
    }
    check(PMPI_Grequest_start(Some(query), Some(free), Some(cancel), std::ptr::null_mut(), handle))
}

impl Host for NodeHost {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn allgather(&self, mine: &[u8]) -> io::Result<Vec<u8>> {
        let len = c_int::try_from(mine.len()).map_err(io::Error::other)?;
        let mut all = vec![0u8; mine.len() * self.size];
        let (from, to, comm) = (mine.as_ptr().cast(), all.as_mut_ptr().cast(), self.comm);
        // SAFETY: the engine is starting, so the communicator lives; `all` has `len` bytes a rank.
        match unsafe { PMPI_Allgather(from, len, MPI_BYTE, to, len, MPI_BYTE, comm as MPI_Comm) } {
            MPI_SUCCESS => Ok(all),
            code => Err(io::Error::other(format!("MPI_Allgather failed with code {code}"))),
        }
    }

    fn try_send(&self, _to: usize, _frame: &[u8]) -> io::Result<bool> {
        Err(io::Error::other("the ranks of a node cannot share memory"))
    }

    fn try_receive(&self, _frame: &mut Vec<u8>) -> io::Result<Option<usize>> {
        Ok(None)
    }

    fn allows_second_thread(&self) -> bool {
        false
    }

    /// An MPI cannot say whether it has traffic: a buffered send, or a message that arrives unasked,
    /// has no request.
    fn needs_progress(&self) -> bool {
        IDLE_REQUEST.load(Relaxed) != 0
    }

    fn progress(&self) {
        let bits = IDLE_REQUEST.load(Relaxed);
        if bits != 0 {
            // SAFETY: the engine calls this from its waits, which run inside the program's MPI
            // calls, and the request lives until `stop_progress`.
            unsafe { PMPI_Request_get_status(bits as MPI_Request, &mut 0, MPI_STATUS_IGNORE) };
        }
    }
}
