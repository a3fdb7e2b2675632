//! Errors as MPI's classes, and their way to the program.
//!
//! A call returns the bare class, as programs expect. The text, which names the cause, is printed
//! when the error is fatal or `TRANSOM_LOG` is set.

use std::ffi::c_int;
use std::fmt::Display;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use transom_mpi_host::library::{self, Abi};
use transom_mpi_host::sys::*;
use transom_window::{DatatypeError, Error, ErrorClass};

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

pub(crate) static IS_LOGGING: AtomicBool = AtomicBool::new(false);
/// Set if the engine's world is one node of several, so that its ranks are not `MPI_COMM_WORLD`'s.
pub(crate) static RANKS_COUNT_BY_NODE: AtomicBool = AtomicBool::new(false);

/// One pointer wide, to keep the calls that succeed short.
pub(crate) struct Failure(Box<(c_int, String)>);

impl Failure {
    #[cold]
    pub(crate) fn new(code: c_int, text: impl Display) -> Self {
        Self(Box::new((code, text.to_string())))
    }

    pub(crate) fn code(&self) -> c_int {
        self.0.0
    }

    /// Says what went wrong under `TRANSOM_LOG`, and gives the error code.
    pub(crate) fn log(self, call: &str) -> c_int {
        if is_logging() {
            say(format_args!("{call}: {self}"));
        }
        self.code()
    }

    /// Says what went wrong and ends the job.
    #[cold]
    pub(crate) fn abort(self, call: &str) -> ! {
        say(format_args!("{call}: {self}"));
        let_the_launcher_read();
        // SAFETY: MPI has been started. If it has ended too, it aborts for that reason.
        unsafe { PMPI_Abort(MPI_COMM_WORLD, self.code()) };
        // MPICH only asks its launcher to end the job, and returns.
        std::thread::sleep(Duration::from_secs(1));
        // SAFETY: `_exit` has no conditions.
        unsafe { libc::_exit(self.code().clamp(1, 255)) }
    }

    /// Gives the failure to a communicator's error handler.
    #[cold]
    pub(crate) fn raise_on(self, comm: MPI_Comm, call: &str) -> c_int {
        if has_fatal_handler(comm) {
            self.abort(call);
        }
        let code = self.log(call);
        // SAFETY: MPI is running, and has just accepted `comm`.
        unsafe { PMPI_Comm_call_errhandler(comm, code) };
        code
    }

    /// Raises a failure that belongs to no object, where this host raises its own such errors.
    pub(crate) fn raise(self, call: &str) -> c_int {
        // SAFETY: the handles are constants.
        let (own, world) = unsafe { (MPI_COMM_SELF, MPI_COMM_WORLD) };
        // MPI 4 moved them to `MPI_COMM_SELF`, but older programs set a handler only on the world.
        self.raise_on(if has_fatal_handler(own) { world } else { own }, call)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let text = &self.0.1;
        match RANKS_COUNT_BY_NODE.load(Relaxed) && text.contains("world rank") {
            true => f.write_str(&text.replace("world rank", "this node's rank")),
            false => f.write_str(text),
        }
    }
}

fn has_fatal_handler(comm: MPI_Comm) -> bool {
    // SAFETY: MPI is running and checks `comm`, and the reference that it gives is freed.
    unsafe {
        let mut handler = MPI_ERRORS_ARE_FATAL;
        let is_known = PMPI_Comm_get_errhandler(comm, &mut handler) == MPI_SUCCESS;
        let is_fatal = is_fatal(handler);
        if is_known {
            PMPI_Errhandler_free(&mut handler);
        }
        is_fatal
    }
}

pub(crate) fn is_logging() -> bool {
    IS_LOGGING.load(Relaxed)
}

pub(crate) fn is_fatal(handler: MPI_Errhandler) -> bool {
    // SAFETY: the handles are constants.
    unsafe { handler == MPI_ERRORS_ARE_FATAL || handler == MPI_ERRORS_ABORT }
}

pub(crate) fn say(text: impl Display) {
    transom_window::report_line(format_args!("transom: {text}"));
}

/// MPICH's launcher drops what is still in a rank's pipe when the job is aborted.
fn let_the_launcher_read() {
    const MOST_MILLISECONDS: u32 = 1000;
    for _ in 0..MOST_MILLISECONDS {
        let mut unread: c_int = 0;
        // SAFETY: this request writes one `int`.
        unsafe { libc::ioctl(libc::STDERR_FILENO, libc::FIONREAD, &mut unread) };
        if unread <= 0 {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The result of one of the host's calls.
#[inline]
pub(crate) fn check(code: c_int) -> Outcome {
    match code {
        MPI_SUCCESS => Ok(()),
        _ => Err(Failure::new(
            code,
            format_args!("the MPI library refused an argument, with code {code}"),
        )),
    }
}

/// A count, size or rank that must not be negative.
#[inline(always)]
pub(crate) fn unsigned(value: impl Into<i64>, what: &str, class: c_int) -> Outcome<usize> {
    #[cold]
    fn negative(value: i64, what: &str, class: c_int) -> Failure {
        Failure::new(class, format_args!("{what} {value} is negative"))
    }
    let value = value.into();
    usize::try_from(value).map_err(|_| negative(value, what, class))
}

/// The place that the program has given for a result.
///
/// # Safety
/// `place` is null or writable.
#[inline(always)]
pub(crate) unsafe fn output<'a, T>(place: *mut T, what: &str) -> Outcome<&'a mut MaybeUninit<T>> {
    #[cold]
    fn null(what: &str) -> Failure {
        Failure::new(MPI_ERR_ARG, format_args!("the pointer for the {what} is null"))
    }
    place.cast::<MaybeUninit<T>>().as_mut().ok_or_else(|| null(what))
}

#[cold]
pub(crate) fn freed_window(call: &str) -> c_int {
    Failure::new(MPI_ERR_WIN, "the window has been freed").raise(call)
}

#[cold]
pub(crate) fn host_lacks(symbol: &str) -> c_int {
    let failure = Failure::new(MPI_ERR_OTHER, "the MPI library does not have this function");
    if library::attach() == Some(Abi::BUILT) {
        return failure.raise(symbol);
    }
    say(format_args!("{symbol}: {failure}"));
    failure.code()
}

impl From<Error> for Failure {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        let class = match error.class() {
            ErrorClass::Arg => MPI_ERR_ARG,
            ErrorClass::Assert => MPI_ERR_ASSERT,
            ErrorClass::Base => MPI_ERR_BASE,
            ErrorClass::Count => MPI_ERR_COUNT,
            ErrorClass::Disp => MPI_ERR_DISP,
            ErrorClass::Group => MPI_ERR_GROUP,
            ErrorClass::InfoValue => MPI_ERR_INFO_VALUE,
            ErrorClass::NoMem => MPI_ERR_NO_MEM,
            ErrorClass::Op => MPI_ERR_OP,
            ErrorClass::Rank => MPI_ERR_RANK,
            ErrorClass::RmaAttach => MPI_ERR_RMA_ATTACH,
            ErrorClass::RmaFlavor => MPI_ERR_RMA_FLAVOR,
            ErrorClass::RmaRange => MPI_ERR_RMA_RANGE,
            ErrorClass::RmaShared => MPI_ERR_RMA_SHARED,
            ErrorClass::RmaSync => MPI_ERR_RMA_SYNC,
            ErrorClass::Size => MPI_ERR_SIZE,
            ErrorClass::Type => MPI_ERR_TYPE,
            ErrorClass::Truncate => MPI_ERR_TRUNCATE,
            ErrorClass::Win => MPI_ERR_WIN,
            ErrorClass::ProcAborted => MPI_ERR_PROC_ABORTED,
            ErrorClass::Other => MPI_ERR_OTHER,
        };
        Self::new(class, error)
    }
}

impl From<DatatypeError> for Failure {
    fn from(error: DatatypeError) -> Self {
        Self::new(MPI_ERR_TYPE, error)
    }
}
