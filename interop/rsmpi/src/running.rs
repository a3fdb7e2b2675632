//! The engines that run on this process's MPI.
//!
//! `MPI_Finalize` ends those that are left: MPICH would wait for their progress hooks for ever,
//! and their helper threads would go on calling MPI.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{mem, thread};

use transom::raw::Engine;
use transom_mpi_host::{MpiHost, ProgressHook, sys};

/// Names an engine. Later ones compare greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Id(u64);

impl Id {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

#[derive(Clone)]
struct Running {
    engine: Engine,
    host: Arc<MpiHost>,
}

impl Running {
    fn poll(&self) -> bool {
        self.host.pass_failure_on();
        // On any other thread, a frame that waits to be sent would make the engine fail.
        self.host.may_call_mpi() && self.engine.poll()
    }
}

type Engines = BTreeMap<Id, (Running, Option<ProgressHook>)>;

static ENGINES: Mutex<Engines> = Mutex::new(BTreeMap::new());

fn engines() -> MutexGuard<'static, Engines> {
    ENGINES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Has the MPI serve `engine` whenever it waits, and end it when it is finalized.
///
/// # Safety
/// This thread may call MPI.
pub unsafe fn add(id: Id, engine: Engine, host: Arc<MpiHost>) {
    let spans_nodes = engine.spans_nodes();
    if !spans_nodes {
        host.expect_no_frames();
    }
    let running = Running { engine, host };
    let polled = running.clone();
    let install = || ProgressHook::install(move || polled.poll());
    // Local peers are served without this rank's help.
    let hook = spans_nodes.then(install).flatten();
    engines().insert(id, (running, hook));
}

/// Serves the other engines during a wait of this one's, whose MPI calls run no hooks.
pub fn poll_others(id: Id) {
    if let Ok(engines) = ENGINES.try_lock() {
        for (_, (running, _)) in engines.iter().filter(|&(&other, _)| other != id) {
            running.poll();
        }
    }
}

/// Forgets an engine that has ended.
pub fn remove(id: Id) {
    let ended = engines().remove(&id);
    drop(ended);
}

/// Stands before the MPI's own, as the profiling interface allows. An attribute of `MPI_COMM_SELF`
/// would not do, since MPICH waits for its hooks before it deletes those.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Finalize() -> c_int {
    // Ranks made the engines that they share in one order, so they end them in one order too.
    let take_last = || engines().pop_last();
    while let Some((_, (Running { engine, host }, _hook))) = take_last() {
        host.pass_failure_on();
        if thread::panicking() {
            engine.abandon();
        } else {
            // The world's next call, if there is one, reports a failure.
            let _ = engine.finish();
        }
    }
    type Finalize = unsafe extern "C" fn() -> c_int;
    // SAFETY: the caller may finalize, and the next definition, a profiling tool's or the MPI's,
    // has this type. A statically linked MPI has none.
    unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, c"MPI_Finalize".as_ptr());
        mem::transmute::<*mut c_void, Option<Finalize>>(next).unwrap_or(sys::PMPI_Finalize)()
    }
}
