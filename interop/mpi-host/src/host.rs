//! The [`Host`] over a private duplicate of an MPI communicator.
//!
//! It never calls MPI from a thread that the program's thread level does not admit, nor after
//! MPI has been finalized.

use crate::hook::{self, suspended};
use crate::link::{Link, check};
use crate::sys::*;
use crate::traffic::{MAX_FRAME, Traffic};
use crate::transfers::Registry;
use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, RwLock};
use std::time::Duration;
use transom_channel::{Host, OneSided};

mod one_sided;

/// Carries Transom's frames between nodes as MPI messages.
///
/// `Engine::finish`, called before `MPI_Finalize`, completes its transfers and frees its communicator.
pub struct MpiHost {
    rank: usize,
    size: usize,
    callers: Callers,
    /// The thread that is in `MPI_Finalize`, beside which no other may call MPI.
    finalizer: OnceLock<libc::pthread_t>,
    /// `None` once closed.
    link: RwLock<Option<Link>>,
    /// Only frames take this lock. A thread that held it for anything else could wait for a lock of
    /// the MPI's, whose holder is in a progress hook and waits for this one.
    traffic: Mutex<Traffic>,
    registry: Arc<Registry>,
    /// Whether looking for frames has run MPI's progress loop since the last `progress`.
    has_progressed: AtomicBool,
    /// Whether closing has to look for frames, which is collective.
    may_have_frames: AtomicBool,
    /// Whether this rank has given up, and has yet to tell the others.
    owes_notice: AtomicBool,
}

/// The threads that may call MPI.
#[derive(Clone, Copy, PartialEq)]
enum Callers {
    /// `MPI_THREAD_MULTIPLE`.
    Any,
    /// Whichever of the program's threads is inside the engine: it is in an MPI call already.
    OneAtATime,
    Only(libc::pthread_t),
}

impl MpiHost {
    /// Makes a host for the ranks of `comm`. Collective.
    ///
    /// Below `MPI_THREAD_MULTIPLE`, only the calling thread reaches other nodes; any other gets
    /// an error.
    ///
    /// # Safety
    /// MPI is initialized, this thread may call it, and `comm` is a valid intracommunicator.
    pub unsafe fn new(comm: MPI_Comm) -> io::Result<Self> {
        Self::open(comm, Callers::Only(libc::pthread_self()))
    }

    /// Like [`new`](Self::new), from the handle that `MPI_Comm_c2f` gives, so that the caller
    /// need not share this crate's bindings. Collective.
    ///
    /// # Safety
    /// As for [`new`](Self::new).
    pub unsafe fn from_fortran(comm: MPI_Fint) -> io::Result<Self> {
        #[cfg(mpi_abi = "openmpi")]
        let comm = PMPI_Comm_f2c(comm);
        #[cfg(mpi_abi = "standard")]
        let comm = PMPI_Comm_fromint(comm);
        Self::new(comm)
    }

    /// Like [`new`](Self::new), for an engine that is entered only from inside MPI calls, which
    /// any of the program's threads may make. Collective.
    ///
    /// # Safety
    /// As for [`new`](Self::new), and every later call into the engine is made where the
    /// program's thread level would allow an MPI call.
    pub unsafe fn inside_mpi_calls(comm: MPI_Comm) -> io::Result<Self> {
        Self::open(comm, Callers::OneAtATime)
    }

    unsafe fn open(parent: MPI_Comm, restricted: Callers) -> io::Result<Self> {
        let mut level = 0;
        check(PMPI_Query_thread(&mut level))?;
        let (link, registry) = (Link::open(parent)?, Arc::<Registry>::default());
        Ok(Self {
            rank: link.rank,
            size: link.size,
            callers: match level {
                MPI_THREAD_MULTIPLE => Callers::Any,
                _ => restricted,
            },
            finalizer: OnceLock::new(),
            traffic: Mutex::new(Traffic::new(&link, registry.clone())),
            registry,
            link: RwLock::new(Some(link)),
            has_progressed: AtomicBool::new(false),
            may_have_frames: AtomicBool::new(true),
            owes_notice: AtomicBool::new(false),
        })
    }

    /// Says that the engine has one node, and so sends no frames. It can then end on any thread,
    /// since no rank waits for another in MPI. All ranks call this, or none. Local.
    pub fn expect_no_frames(&self) {
        self.may_have_frames.store(false, Relaxed);
    }

    /// Tells the other ranks if this one has given up on a thread that could not. Local.
    pub fn pass_failure_on(&self) {
        if self.owes_notice.load(Relaxed)
            && self.may_call_mpi()
            && !self.must_defer()
            && self.owes_notice.swap(false, Relaxed)
        {
            let _ = self.with(Link::announce_failure);
        }
    }

    /// Keeps every other thread out of MPI from now on, and waits for those that are in it. For an
    /// engine that lives on into `MPI_Finalize`, where MPICH takes no locks. Local.
    pub fn begin_finalizing(&self) {
        self.finalizer.get_or_init(this_thread);
        drop(self.link.write());
    }

    /// Whether this thread has to leave frames to another, although its thread level admits it.
    fn must_defer(&self) -> bool {
        self.finalizer.get().is_some_and(|&thread| thread != this_thread())
            || self.callers == Callers::Any && hook::holds_mpi_lock()
    }

    /// Whether this thread reaches other nodes. Local.
    pub fn may_call_mpi(&self) -> bool {
        match self.callers {
            Callers::Only(thread) => thread == this_thread(),
            Callers::Any | Callers::OneAtATime => true,
        }
    }

    fn traffic(&self) -> MutexGuard<'_, Traffic> {
        self.traffic.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `call` if this thread may call MPI now.
    fn with<R>(&self, call: impl FnOnce(&Link) -> io::Result<R>) -> Result<io::Result<R>, Barred> {
        if !self.may_call_mpi() {
            return Err(Barred::ThreadLevel);
        }
        match &*self.link.read().unwrap_or_else(PoisonError::into_inner) {
            Some(_) if self.must_defer() => Err(Barred::ForNow),
            Some(link) if !finalized() => Ok(suspended(|| call(link))),
            _ => Err(Barred::Closed),
        }
    }

    fn close(&self) {
        let drain = |_: &Link| match self.may_have_frames.load(Relaxed) {
            true => self.traffic().drain(),
            false => Ok(()),
        };
        let is_drained = matches!(self.with(drain), Ok(Ok(())));
        let link = self.link.write().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(link) = link.filter(|_| is_drained) {
            let _ = suspended(|| link.free());
        }
    }
}

/// Why MPI may not be called.
enum Barred {
    ThreadLevel,
    ForNow,
    Closed,
}

impl From<Barred> for io::Error {
    fn from(barred: Barred) -> Self {
        Self::other(match barred {
            Barred::ThreadLevel => {
                "this thread may not call MPI: initialize MPI with MPI_THREAD_MULTIPLE"
            }
            Barred::ForNow => "MPI may not be called from its own progress loop or while it ends",
            Barred::Closed => "MPI is finalized, or the host is closed",
        })
    }
}

fn this_thread() -> libc::pthread_t {
    // SAFETY: `pthread_self` has no conditions.
    unsafe { libc::pthread_self() }
}

fn finalized() -> bool {
    let mut flag: c_int = 0;
    // SAFETY: any thread may ask, at any time.
    unsafe { PMPI_Finalized(&mut flag) };
    flag != 0
}

impl Host for MpiHost {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn allgather(&self, mine: &[u8]) -> io::Result<Vec<u8>> {
        self.with(|link| link.allgather(mine))?
    }

    fn try_send(&self, to: usize, frame: &[u8]) -> io::Result<bool> {
        match self.with(|_| self.traffic().try_send(to, frame)) {
            Err(Barred::ForNow) => Ok(false),
            sent => sent?,
        }
    }

    fn try_receive(&self, frame: &mut Vec<u8>) -> io::Result<Option<usize>> {
        // Another thread leaves the frame to the one that may call MPI.
        let Ok(source) = self.with(|_| self.traffic().try_receive(frame)) else { return Ok(None) };
        self.has_progressed.store(matches!(source, Ok(None)), Relaxed);
        source
    }

    fn allows_second_thread(&self) -> bool {
        self.callers == Callers::Any
    }

    fn max_frame(&self) -> usize {
        MAX_FRAME
    }

    fn one_sided(&self) -> Option<&dyn OneSided> {
        Some(self)
    }

    /// MPI cannot block for a limited time, but no one is to nap in the middle of a transfer.
    fn wait_for_frame(&self, _limit: Duration) -> bool {
        let is_busy = self.traffic.try_lock().is_ok_and(|traffic| traffic.transfers.is_busy());
        if is_busy {
            std::thread::yield_now();
        }
        is_busy
    }

    /// An MPI cannot say whether it has traffic: a buffered send, or a message that arrives unasked,
    /// has no request.
    fn needs_progress(&self) -> bool {
        self.may_call_mpi()
    }

    /// A peer may be blocked on one of the program's own messages to this rank.
    fn progress(&self) {
        if !self.has_progressed.swap(false, Relaxed) {
            let _ = self.with(Link::failed_rank);
        }
    }

    fn dead_rank(&self) -> Option<usize> {
        self.with(Link::failed_rank).ok()?.ok()?
    }

    /// The engine has stopped, so there is no call left to report an error from. After a failure
    /// the other ranks may never come, and the communicator is left to MPI.
    fn ended(&self, failed_rank: Option<usize>) {
        match failed_rank {
            None => self.close(),
            Some(rank) if rank == self.rank => {
                self.owes_notice.store(true, Relaxed);
                self.pass_failure_on();
            }
            Some(_) => {}
        }
    }
}
