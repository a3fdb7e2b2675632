//! Serving windows from inside the MPI's own progress loop, so that a target that sits in
//! `MPI_Barrier` or `MPI_Recv` answers without waking a thread.
//!
//! Open MPI's callbacks carry no state, so the process has one callback and a list behind it.

use crate::library;
use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// After finding work, a hook stays this long for more: a round of the MPI's own loop takes
/// several times as long as an origin's next request does to arrive.
const LINGER: Duration = Duration::from_micros(2);
/// The longest that a stream of requests keeps the MPI from its own messages.
const LONGEST_STAY: Duration = Duration::from_micros(50);

type Poll = Arc<dyn Fn() -> bool + Send + Sync>;

struct Hooks {
    polls: Vec<Poll>,
    /// Whether the MPI has the callback.
    registered: bool,
}

static HOOKS: Mutex<Hooks> = Mutex::new(Hooks { polls: Vec::new(), registered: false });
/// The `fn() -> bool` of [`ProgressHook::install_sole`], which stands for all of `polls`.
static SOLE: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());

thread_local! {
    static SUSPENDED: Cell<bool> = const { Cell::new(false) };
    static IS_IN_HOOK: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is in a hook of MPICH's. Under `MPI_THREAD_MULTIPLE` it then holds a mutex
/// that any call which makes progress would lock again.
pub(crate) fn holds_mpi_lock() -> bool {
    cfg!(not(mpi_abi = "openmpi")) && IS_IN_HOOK.get()
}

/// Runs MPI calls that the engine itself makes, which must not lead back into it.
pub(crate) fn suspended<R>(calls: impl FnOnce() -> R) -> R {
    let before = SUSPENDED.replace(true);
    let result = calls();
    SUSPENDED.set(before);
    result
}

fn hooks() -> MutexGuard<'static, Hooks> {
    HOOKS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has the MPI call a function whenever it waits, until this is dropped.
///
/// Drop it before `MPI_Finalize`, which on MPICH waits for every hook to end.
pub struct ProgressHook(Poll);

impl ProgressHook {
    /// Whether this MPI has progress hooks. MPICH since 4.3 and Open MPI do; Intel MPI does not.
    /// Local.
    pub fn is_supported() -> bool {
        library::find(native::REGISTER).is_some()
    }

    /// Installs `poll`, usually `move || engine.poll()`, which says whether it found work. Gives
    /// `None` on an MPI without hooks. Local.
    ///
    /// # Safety
    /// MPI is initialized and not finalized, and this thread may call it.
    pub unsafe fn install(poll: impl Fn() -> bool + Send + Sync + 'static) -> Option<Self> {
        let register = library::find(native::REGISTER)?;
        let poll: Poll = Arc::new(poll);
        let mut hooks = hooks();
        hooks.polls.push(poll.clone());
        let registered = std::mem::replace(&mut hooks.registered, true);
        drop(hooks);
        if !registered {
            native::register(register.as_ptr());
        }
        Some(Self(poll))
    }

    /// Like [`install`](Self::install), but the MPI's loop reaches `poll` without a lock, which
    /// spares two-sided messages some nanoseconds. Local.
    ///
    /// # Safety
    /// As for `install`, and there is no other hook while this one lives. `poll` makes no MPI call,
    /// as on one node, and may run on several threads at once and just after the drop.
    pub unsafe fn install_sole(poll: fn() -> bool) -> Option<Self> {
        Self::install(poll).inspect(|_| SOLE.store(poll as *mut (), Relaxed))
    }
}

impl Drop for ProgressHook {
    fn drop(&mut self) {
        SOLE.store(std::ptr::null_mut(), Relaxed);
        hooks().polls.retain(|poll| !Arc::ptr_eq(poll, &self.0));
    }
}

/// One call from the MPI's loop. It says whether there was work, or `None` to a loop that
/// `may_end` if no hook is left.
#[inline(always)]
fn run(may_end: bool) -> Option<bool> {
    // SAFETY: `SOLE` is null or such a function.
    match unsafe { std::mem::transmute::<*mut (), Option<fn() -> bool>>(SOLE.load(Relaxed)) } {
        Some(poll) => Some(poll() && linger(&poll)),
        None => run_listed(may_end),
    }
}

#[inline(never)]
fn run_listed(may_end: bool) -> Option<bool> {
    // The engine made this MPI call, or another thread is running the hooks already.
    let Some(Ok(mut hooks)) = (!SUSPENDED.get()).then(|| HOOKS.try_lock()) else {
        return Some(false);
    };
    if may_end && hooks.polls.is_empty() {
        hooks.registered = false;
        return None;
    }
    let poll = || hooks.polls.iter().fold(false, |found, poll| found | poll());
    IS_IN_HOOK.set(true);
    let found = poll() && linger(&poll);
    IS_IN_HOOK.set(false);
    Some(found)
}

/// Goes on polling after work was found, and says so.
#[inline(never)]
fn linger(poll: &impl Fn() -> bool) -> bool {
    let began = Instant::now();
    let mut leave_at = LINGER;
    loop {
        // Reading the clock costs several polls.
        let found = (0..16).fold(false, |found, _| found | poll());
        let stayed = began.elapsed();
        if found {
            leave_at = LONGEST_STAY.min(stayed + LINGER);
        }
        if stayed >= leave_at {
            return true;
        }
    }
}

#[cfg(mpi_abi = "openmpi")]
mod native {
    use super::*;

    pub const REGISTER: &CStr = c"opal_progress_register";

    extern "C" fn callback() -> c_int {
        (run(false) == Some(true)).into()
    }

    pub unsafe fn register(function: *mut c_void) {
        type Register = unsafe extern "C" fn(extern "C" fn() -> c_int) -> c_int;
        // SAFETY: `function` is `opal_progress_register`, which has this type.
        unsafe { std::mem::transmute::<*mut c_void, Register>(function)(callback) };
    }
}

#[cfg(not(mpi_abi = "openmpi"))]
mod native {
    use super::*;

    // Spelt out, since a build on a header without the extension may run on a library with it.
    pub const REGISTER: &CStr = c"MPIX_Async_start";
    const STREAM_NULL: c_int = 0x3c00_0000;
    const GO_ON: c_int = 0;
    const DONE: c_int = 1;

    extern "C" fn callback(_thing: *mut c_void) -> c_int {
        if run(true).is_some() { GO_ON } else { DONE }
    }

    pub unsafe fn register(function: *mut c_void) {
        type Callback = extern "C" fn(*mut c_void) -> c_int;
        type Start = unsafe extern "C" fn(Callback, *mut c_void, c_int) -> c_int;
        // SAFETY: `function` is `MPIX_Async_start`, which has this type.
        unsafe {
            let start = std::mem::transmute::<*mut c_void, Start>(function);
            start(callback, std::ptr::null_mut(), STREAM_NULL);
        }
    }
}
