//! Requests that the host's `MPI_Wait` and `MPI_Test` families accept beside their own.
//!
//! An operation that is done when its call returns gets the host's ever-complete request. Any other
//! gets a generalized request, which the calls here complete before they hand over to the host.

use crate::failure::{Failure, Outcome, check, output};
use crate::handle_cache::{Handle, HandleMap};
use crate::node_host::start_generalized_request;
use crate::runtime;
use crate::window::{self, Slot, Window};
use std::ffi::c_int;
use std::ptr::null;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use transom_mpi_host::sys::*;
use transom_window::{Engine, Error, Request};

static PENDING: HandleMap<(Request, Slot)> = HandleMap::new();

/// The one request that the host gives for whatever is complete at once, if it has such a thing.
static EVER_COMPLETE: AtomicUsize = AtomicUsize::new(NONE);
const NONE: usize = usize::MAX;

/// Finds the host's ever-complete request.
pub(crate) fn initialize() {
    // SAFETY: MPI is running, and both requests are waited for.
    unsafe {
        let mut requests = [MPI_REQUEST_NULL; 2];
        let made = requests.iter_mut().all(|request| send_to_no_one(request).is_ok());
        let [first, second] = requests.map(Handle::bits);
        for request in &mut requests {
            PMPI_Wait(request, MPI_STATUS_IGNORE);
        }
        // Some MPICH derivatives share a request but count references to it. Built-in ones have no count.
        let is_built_in = cfg!(mpi_abi = "openmpi") || first as u32 >> 30 == 1 && first >> 32 == 0;
        if made && first == second && is_built_in {
            EVER_COMPLETE.store(first, Relaxed);
        }
    }
}

unsafe fn send_to_no_one(handle: *mut MPI_Request) -> Outcome {
    check(PMPI_Isend(null(), 0, MPI_BYTE, MPI_PROC_NULL, 0, MPI_COMM_SELF, handle))
}

/// Gives the program a handle for the operation that `issue` starts.
#[inline(always)]
pub(crate) unsafe fn hand_out(
    window: &Window,
    handle: *mut MPI_Request,
    issue: impl FnOnce() -> Outcome<Request>,
) -> Outcome {
    let handle = output(handle, "request")?;
    let (request, ever_complete) = (window.raw.lending(issue)?, EVER_COMPLETE.load(Relaxed));
    if request.is_known_done() {
        // The host will complete this without a look at its own traffic, and a loop of operations
        // and waits may be all that the rank does.
        window.raw.engine().progress()?;
        if ever_complete != NONE {
            handle.write(ever_complete as MPI_Request);
            return Ok(());
        }
    }
    hand_out_new(request, window, handle.as_mut_ptr())
}

#[inline(never)]
unsafe fn hand_out_new(request: Request, window: &Window, handle: *mut MPI_Request) -> Outcome {
    // After `MPI_Finalize` a session's window lives on, and `MPI_COMM_SELF` does not.
    if request.is_known_done() && runtime::SESSIONS.load(Relaxed) == 0 {
        return send_to_no_one(handle);
    }
    start_generalized_request(handle)?;
    PENDING.insert(*handle, (request, window.slot));
    Ok(())
}

/// Asks `is_done` about each pending one of `count` requests, and completes those that are. Says
/// whether any is left, or gives the code that a window's error handler saw.
#[inline(never)]
unsafe fn settle(
    call: &str,
    handles: *const MPI_Request,
    count: c_int,
    is_done: fn(&Engine, Request) -> Result<bool, Error>,
) -> Result<bool, c_int> {
    let Some(runtime) = runtime::get().filter(|_| !handles.is_null()) else { return Ok(false) };
    let mut left = false;
    for &handle in std::slice::from_raw_parts(handles, count.max(0) as usize) {
        let Some((request, slot)) = PENDING.get(handle) else { continue };
        let done = is_done(&runtime.engine, request);
        if matches!(done, Ok(false)) {
            left = true;
        } else if PENDING.remove(handle).is_some() {
            // Only the thread that has removed it completes it.
            PMPI_Grequest_complete(handle);
        }
        done.map_err(|error| match window::find(slot) {
            Some(window) => window.raise(call, error.into()),
            None => Failure::from(error).raise(call),
        })?;
    }
    Ok(left)
}

const TEST: fn(&Engine, Request) -> Result<bool, Error> = |engine, request| engine.test(request);
const WAIT: fn(&Engine, Request) -> Result<bool, Error> =
    |engine, request| engine.wait(request).map(|()| true);
/// The next flush, or the end of the epoch, completes the operation.
const FORGET: fn(&Engine, Request) -> Result<bool, Error> = |_, _| Ok(true);

/// Settles Transom's requests among the given ones, then leaves all of them to the host.
macro_rules! settle_first {
    ($call:ident, $handles:expr, $count:expr, $is_done:expr) => {{
        runtime::note_communication();
        if !PENDING.is_empty()
            && let Err(code) = settle($call.name, $handles, $count, $is_done)
        {
            return code;
        }
        $call.host()
    }};
}

/// Repeats `test` for as long as one of the requests is Transom's and pending, since the host
/// cannot wait for those. Gives the call's result if that ended it.
#[inline(always)]
unsafe fn test_while_pending(
    call: &str,
    handles: *const MPI_Request,
    count: c_int,
    mut test: impl FnMut() -> (c_int, bool),
) -> Option<c_int> {
    runtime::note_communication();
    while !PENDING.is_empty() {
        match settle(call, handles, count, TEST) {
            Err(code) => return Some(code),
            Ok(false) => break,
            Ok(true) => match test() {
                (MPI_SUCCESS, false) => std::thread::yield_now(),
                (code, _) => return Some(code),
            },
        }
    }
    None
}

replace! {
    fn Wait(request: *mut MPI_Request, status: *mut MPI_Status) |call| {
        if status == MPI_STATUS_IGNORE && !request.is_null() && (*request).bits() == EVER_COMPLETE.load(Relaxed) {
            *request = MPI_REQUEST_NULL;
            return MPI_SUCCESS;
        }
        settle_first!(call, request, 1, WAIT)
    }

    fn Waitall(count: c_int, requests: *mut MPI_Request, statuses: *mut MPI_Status) |call| {
        settle_first!(call, requests, count, WAIT)
    }

    fn Waitany(count: c_int, requests: *mut MPI_Request, index: *mut c_int, status: *mut MPI_Status) |call| {
        let mut flag = 0;
        let test = || (PMPI_Testany(count, requests, index, &mut flag, status), flag != 0);
        test_while_pending(call.name, requests, count, test).unwrap_or_else(|| call.host())
    }

    fn Waitsome(count: c_int, requests: *mut MPI_Request, done: *mut c_int, indices: *mut c_int,
                statuses: *mut MPI_Status) |call| {
        let test = || (PMPI_Testsome(count, requests, done, indices, statuses), *done != 0);
        test_while_pending(call.name, requests, count, test).unwrap_or_else(|| call.host())
    }

    fn Test(request: *mut MPI_Request, flag: *mut c_int, status: *mut MPI_Status) |call| {
        settle_first!(call, request, 1, TEST)
    }

    fn Testall(count: c_int, requests: *mut MPI_Request, flag: *mut c_int, statuses: *mut MPI_Status) |call| {
        settle_first!(call, requests, count, TEST)
    }

    fn Testany(count: c_int, requests: *mut MPI_Request, index: *mut c_int, flag: *mut c_int,
               status: *mut MPI_Status) |call| {
        settle_first!(call, requests, count, TEST)
    }

    fn Testsome(count: c_int, requests: *mut MPI_Request, done: *mut c_int, indices: *mut c_int,
                statuses: *mut MPI_Status) |call| {
        settle_first!(call, requests, count, TEST)
    }

    fn Request_get_status(request: MPI_Request, flag: *mut c_int, status: *mut MPI_Status) |call| {
        settle_first!(call, &request, 1, TEST)
    }

    fn Request_free(request: *mut MPI_Request) |call| { settle_first!(call, request, 1, FORGET) }
}

// mpi4py would take an export for a sign that the host has the function.
#[cfg(not(mpi_abi = "openmpi"))]
replace! {
    fn Request_get_status_all(count: c_int, requests: *const MPI_Request, flag: *mut c_int,
                              statuses: *mut MPI_Status) |call| {
        settle_first!(call, requests, count, TEST)
    }

    fn Request_get_status_any(count: c_int, requests: *const MPI_Request, index: *mut c_int, flag: *mut c_int,
                              status: *mut MPI_Status) |call| {
        settle_first!(call, requests, count, TEST)
    }

    fn Request_get_status_some(count: c_int, requests: *const MPI_Request, done: *mut c_int, indices: *mut c_int,
                               statuses: *mut MPI_Status) |call| {
        settle_first!(call, requests, count, TEST)
    }
}
