//! Ends an engine when the process exits, since only then is it known whether the rank has failed.
//!
//! A rank that leaves `main` by `?` drops its world before its error is printed. If that drop
//! waited for the other ranks, who may be waiting for this one, no one would ever see the error.

use std::ffi::{c_int, c_void};
use std::process;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use transom_channel::machine::spawn_without_signals;

use crate::raw::Engine;

/// A process that is still running after this long is taken to have dropped its world on purpose.
const TIME_TO_EXIT: Duration = Duration::from_secs(1);

/// What the exit handler needs.
struct Deferred {
    engine: Engine,
    /// A forked child inherits the handler.
    process: u32,
    status: Arc<OnceLock<u8>>,
    /// Serves the other ranks until the status is known, and then finishes. Without it the exit
    /// handler does.
    finisher: Option<JoinHandle<()>>,
}

/// Finishes `engine` if the process exits with status 0 or goes on running, and abandons it if the
/// process exits with another status. Where the host does not allow that, it finishes now.
///
/// The result is lost: `World::finish` is for those who want it.
pub(crate) fn finish_at_exit(engine: &Engine) {
    let world = engine.world();
    let has_peers = world.size() > 1 && engine.is_alive(world.rank());
    if cfg!(target_env = "gnu") && has_peers && engine.host_outlives_main() {
        defer(engine);
    } else {
        let _ = engine.finish();
    }
}

fn defer(engine: &Engine) {
    let status = Arc::new(OnceLock::new());
    let finisher = engine.allows_second_thread().then(|| start_finisher(engine, &status)).flatten();
    let deferred = Deferred { engine: engine.clone(), process: process::id(), status, finisher };
    let deferred = Box::into_raw(Box::new(deferred));
    // SAFETY: `on_exit` calls the handler once, with this box.
    if unsafe { on_exit(end, deferred.cast()) } != 0 {
        // SAFETY: the handler was refused, so the box is still this function's.
        unsafe { Box::from_raw(deferred) }.end(0);
    }
}

fn start_finisher(engine: &Engine, status: &Arc<OnceLock<u8>>) -> Option<JoinHandle<()>> {
    let (engine, status) = (engine.clone(), status.clone());
    let finish = move || {
        let _ = engine.wait_until("the exit", Some(TIME_TO_EXIT), || status.get().is_some());
        if status.get().is_none_or(|&status| status == 0) {
            let _ = engine.finish();
        }
    };
    spawn_without_signals(thread::Builder::new().name("transom-finish".into()), finish).ok()
}

impl Deferred {
    fn end(self, status: u8) {
        self.status.get_or_init(|| status);
        match self.finisher {
            _ if status != 0 => self.engine.abandon(),
            Some(finisher) => drop(finisher.join()),
            None => drop(self.engine.finish()),
        }
    }
}

unsafe extern "C" fn end(status: c_int, deferred: *mut c_void) {
    let deferred = deferred.cast::<Deferred>();
    if (*deferred).process == process::id() {
        Box::from_raw(deferred).end(status as u8);
    }
}

unsafe extern "C" {
    /// The GNU C library's `atexit` that also passes the status. The `libc` crate lacks it.
    fn on_exit(handler: unsafe extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}
