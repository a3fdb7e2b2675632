//! The running engine, and why a window may be left to the host instead.

use crate::failure::{self, say};
use crate::lock::Lock;
use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use transom_mpi_host::ProgressHook;
use transom_mpi_host::sys::*;
use transom_window::Engine;

pub(crate) struct Runtime {
    pub(crate) engine: Engine,
    /// The host's group of the engine's ranks, as a handle's bits.
    pub(crate) group: usize,
    /// Why windows that would be generic are left to the host, if they are.
    pub(crate) declines_generic: Option<Declined>,
}

/// Why a window is the host's. It completes "is left to the MPI library, since …".
pub(crate) type Declined = &'static str;

/// It outlives `MPI_Finalize`, as `MPI_Alloc_mem`'s memory may.
static RUNTIME: OnceLock<Runtime> = OnceLock::new();
/// Set if the engine did not start, or takes no more windows.
static CLOSED: OnceLock<Declined> = OnceLock::new();
static HOOK: Lock<Option<ProgressHook>> = Lock::new(None);
static IS_CHECKING: AtomicBool = AtomicBool::new(false);
static MAY_HOOK: AtomicBool = AtomicBool::new(true);
pub(crate) static HOST_WINDOWS: AtomicUsize = AtomicUsize::new(0);
/// The program's open `MPI_Session`s.
pub(crate) static SESSIONS: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
pub(crate) fn get() -> Option<&'static Runtime> {
    RUNTIME.get()
}

/// Whether `TRANSOM_CHECK` is on, so that nothing beyond the standard is accepted.
#[inline(always)]
pub(crate) fn is_checking() -> bool {
    IS_CHECKING.load(Relaxed)
}

/// Tells the checking mode that this rank may be hearing from another through the host.
#[inline(always)]
pub(crate) fn note_communication() {
    if is_checking() {
        get().inspect(|runtime| runtime.engine.note_communication());
    }
}

pub(crate) fn set(runtime: Runtime) {
    IS_CHECKING.store(runtime.engine.settings().check, Relaxed);
    RUNTIME.get_or_init(|| runtime);
}

/// The runtime, if it takes new windows.
pub(crate) fn open() -> Result<&'static Runtime, Declined> {
    match CLOSED.get() {
        Some(&reason) => Err(reason),
        None => get().ok_or("the program has not called MPI_Init"),
    }
}

/// Leaves every later window to the host.
pub(crate) fn close(reason: Declined) {
    CLOSED.get_or_init(|| reason);
}

/// Counts a window that the host has made on `comm`, and says why under `TRANSOM_LOG`. The checking
/// mode says so for the first, since its silence would otherwise pass for a verdict.
pub(crate) unsafe fn note_host_window(call: &str, comm: MPI_Comm, reason: Declined) {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    HOST_WINDOWS.fetch_add(1, Relaxed);
    let mut rank: c_int = 0;
    if PMPI_Comm_rank(comm, &mut rank) != MPI_SUCCESS || rank != 0 {
        return;
    }
    if is_checking() && !HAS_WARNED.swap(true, Relaxed) {
        say(format_args!(
            "{call}: the window is not checked, but left to the MPI library, since {reason}; \
             TRANSOM_ROUTE=messages takes windows that span nodes too"
        ));
    } else if failure::is_logging() {
        say(format_args!("{call}: the window is left to the MPI library, since {reason}"));
    }
}

/// From now on the host serves Transom's windows whenever it waits, if it has a progress hook.
pub(crate) unsafe fn install_hook(engine: &Engine) {
    if MAY_HOOK.swap(false, Relaxed) {
        let poll = || get().is_some_and(|runtime| runtime.engine.poll());
        *HOOK.lock() = match engine.spans_nodes() {
            true => ProgressHook::install(poll),
            false => ProgressHook::install_sole(poll),
        };
    }
}

/// Leaves the serving to the engine's own waits and to its helper thread, for good.
pub(crate) fn remove_hook() {
    MAY_HOOK.store(false, Relaxed);
    HOOK.lock().take();
}
