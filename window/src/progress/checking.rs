//! What the checking tables of an engine's windows share: their requests and their reports.

use super::Engine;
use crate::error::Result;
use crate::spin_lock::SpinLock;
use crate::wire::Request;
use rustc_hash::{FxHashMap, FxHashSet};
use std::borrow::Cow;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Once, Weak};

/// The exit status of a process that has made a report and would have exited with 0.
const STATUS: c_int = 66;

/// The id of this process once it has made a report. A forked child has another.
static REPORTER: AtomicU32 = AtomicU32::new(0);

/// A table whose operations wait until something has to complete them.
pub(crate) trait Deferring: Send + Sync {
    /// Issues the operation of `request`, and gives the request that the protocol has for it.
    fn resolve(&self, request: Request, rank: usize, id: u32) -> Result<Request>;

    /// Issues all its operations. A failure stays with its window.
    fn issue_all(&self);
}

#[derive(Default)]
pub(crate) struct Checking {
    is_on: bool,
    tables: SpinLock<FxHashMap<u64, Weak<dyn Deferring>>>,
    /// Counts the calls in which this rank may have heard from another.
    communications: AtomicU64,
    keys: SpinLock<FxHashSet<u64>>,
    reports: SpinLock<Vec<String>>,
}

impl Checking {
    pub fn new(is_on: bool) -> Self {
        static EXIT_HANDLER: Once = Once::new();
        if is_on {
            // Handlers run last first, so this one sees the reports of those that end the engine.
            EXIT_HANDLER.call_once(|| {
                // SAFETY: the handler ignores its argument.
                unsafe { on_exit(fail_if_reported, std::ptr::null_mut()) };
            });
        }
        Self { is_on, ..Self::default() }
    }

    pub fn register(&self, window: u64, table: Weak<dyn Deferring>) {
        self.tables.lock().insert(window, table);
    }

    pub fn unregister(&self, window: u64) {
        self.tables.lock().remove(&window);
    }

    #[inline(always)]
    pub fn note_communication(&self) {
        if self.is_on {
            // Only a change matters, so threads may lose each other's steps.
            self.communications.store(self.communications() + 1, Relaxed);
        }
    }

    #[inline(always)]
    pub fn communications(&self) -> u64 {
        self.communications.load(Relaxed)
    }

    /// Whether the mistake with this key is new to this rank.
    pub fn is_first(&self, key: u64) -> bool {
        self.keys.lock().insert(key)
    }

    pub fn report(&self, line: String) {
        REPORTER.store(std::process::id(), Relaxed);
        transom_channel::report_line(&line);
        self.reports.lock().push(line);
    }

    /// Issues the operations of all windows, since the program is about to wait for an answer.
    #[inline(always)]
    pub fn before_waiting(&self) {
        if self.is_on {
            self.issue_all();
        }
    }

    #[inline(never)]
    fn issue_all(&self) {
        let tables: Vec<_> = self.tables.lock().values().filter_map(Weak::upgrade).collect();
        tables.iter().for_each(|table| table.issue_all());
        self.note_communication();
    }

    /// The request that the protocol has in place of `request`.
    #[inline(always)]
    pub fn resolve(&self, request: Request) -> Result<Request> {
        if self.is_on { self.resolve_deferred(request) } else { Ok(request) }
    }

    #[inline(always)]
    pub fn resolve_all<'a>(&self, requests: &'a [Request]) -> Result<Cow<'a, [Request]>> {
        match self.is_on {
            true => requests.iter().map(|&request| self.resolve_deferred(request)).collect(),
            false => Ok(requests.into()),
        }
    }

    #[inline(never)]
    fn resolve_deferred(&self, request: Request) -> Result<Request> {
        let Some((rank, id)) = request.deferred_parts() else { return Ok(request) };
        let table = self.tables.lock().get(&request.window).and_then(Weak::upgrade);
        table.map_or(Ok(request), |table| table.resolve(request, rank, id))
    }
}

/// The checking mode.
impl Engine {
    /// The reports that this rank has printed with `TRANSOM_CHECK=on`. Local.
    pub fn reports(&self) -> Vec<String> {
        self.progress.checking.reports.lock().clone()
    }

    /// Tells the checking table that this rank may be hearing from another by the host's own means.
    /// An operation after that may follow its target's stores of the same fence epoch. Local.
    #[inline]
    pub fn note_communication(&self) {
        self.progress.checking.note_communication();
    }
}

extern "C" fn fail_if_reported(status: c_int, _: *mut c_void) {
    if status == 0 && REPORTER.load(Relaxed) == std::process::id() {
        // SAFETY: the GNU C library lets a handler call `exit`, and goes on with the next handler.
        unsafe { libc::exit(STATUS) }
    }
}

#[cfg(target_env = "gnu")]
unsafe extern "C" {
    /// The GNU C library's `atexit` that also passes the status. The `libc` crate lacks it.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Other C libraries tell a handler no status, and do not let it call `exit`.
#[cfg(not(target_env = "gnu"))]
unsafe fn on_exit(_: extern "C" fn(c_int, *mut c_void), _: *mut c_void) -> c_int {
    extern "C" fn fail() {
        if REPORTER.load(Relaxed) == std::process::id() {
            // SAFETY: a null stream stands for all streams.
            unsafe { (libc::fflush(std::ptr::null_mut()), libc::_exit(STATUS)) };
        }
    }
    libc::atexit(fail)
}
