//! One-sided communication for [rsmpi](mpi), on whichever MPI it is built for.
//!
//! [`world`] turns a communicator into a Transom [`World`]. Ranks on one node then share memory,
//! and the MPI carries the rest.
//!
//! ```no_run
//! let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Multiple).unwrap();
//! let world = transom_rsmpi::world(&universe.world())?;
//!
//! let mut window = world.allocate::<u64>(1)?;
//! let ticket = window.lock_all(|epoch| epoch.fetch_add(0, 0, 1))?;
//! # Ok::<(), transom::Error>(())
//! ```
//!
//! # Thread levels
//!
//! With `Threading::Multiple`, a rank serves other nodes even while it computes. Below that it
//! serves them while the thread that made the world is in Transom or, on MPICH 4.3 or later and on
//! Open MPI, waits in an MPI call. Ranks on its own node are always served.

mod running;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use mpi::traits::Communicator;
use transom::raw::OneSided;
use transom::{Error, ErrorClass, Host, Result, Settings, World};
use transom_mpi_host::{MpiHost, sys};

// `mpi-sys` does not notice a change of `MPICC`, and two MPIs in one program crash.
const _: () = assert!(
    size_of::<mpi::ffi::MPI_Comm>() == size_of::<sys::MPI_Comm>(),
    "rsmpi was built for another MPI than the one that MPICC names: run `cargo clean -p mpi-sys`"
);

/// Makes a [`World`] of the ranks of `communicator`, with the settings in the environment.
/// Collective.
///
/// Its traffic goes over a private duplicate, and never meets the program's. A world that outlives
/// the `Universe` ends with it, and gives errors from then on.
///
/// # Errors
///
/// If `communicator` is an intercommunicator, or as for [`World::from_host`].
pub fn world(communicator: &impl Communicator) -> Result<World> {
    world_with(communicator, Settings::from_env()?)
}

/// Like [`world`], with settings of your own. Collective.
pub fn world_with(communicator: &impl Communicator, settings: Settings) -> Result<World> {
    let host = RsmpiHost::new(communicator)?;
    let (id, mpi) = (host.id, host.mpi.clone());
    let world = World::from_host_with(host, settings)?;
    // SAFETY: this thread has just called MPI.
    unsafe { running::add(id, world.raw().engine().clone(), mpi) };
    Ok(world)
}

/// The [`Host`] under [`world`], for starting a raw engine or checking an MPI with
/// `transom_testkit::conformance::check_host`.
pub struct RsmpiHost {
    mpi: Arc<MpiHost>,
    id: running::Id,
}

impl RsmpiHost {
    /// A host on a private duplicate of `communicator`. Collective.
    pub fn new(communicator: &impl Communicator) -> Result<Self> {
        if communicator.test_inter() {
            let message = "a world needs an intracommunicator: merge the intercommunicator first";
            return Err(Error::new(ErrorClass::Arg, message));
        }
        // SAFETY: rsmpi's communicators are valid wherever their methods may be called.
        let mpi = unsafe { MpiHost::from_fortran(mpi::ffi::RSMPI_Comm_c2f(communicator.as_raw())) };
        let mpi = mpi.map_err(|error| Error::new(ErrorClass::Other, error.to_string()))?;
        Ok(Self { mpi: Arc::new(mpi), id: running::Id::new() })
    }
}

impl Host for RsmpiHost {
    fn rank(&self) -> usize {
        self.mpi.rank()
    }

    fn size(&self) -> usize {
        self.mpi.size()
    }

    fn allgather(&self, mine: &[u8]) -> io::Result<Vec<u8>> {
        self.mpi.allgather(mine)
    }

    fn try_send(&self, to: usize, frame: &[u8]) -> io::Result<bool> {
        self.mpi.try_send(to, frame)
    }

    fn try_receive(&self, frame: &mut Vec<u8>) -> io::Result<Option<usize>> {
        self.mpi.try_receive(frame)
    }

    fn allows_second_thread(&self) -> bool {
        self.mpi.allows_second_thread()
    }

    fn max_frame(&self) -> usize {
        self.mpi.max_frame()
    }

    fn one_sided(&self) -> Option<&dyn OneSided> {
        self.mpi.one_sided()
    }

    fn wait_for_frame(&self, limit: Duration) -> bool {
        self.mpi.wait_for_frame(limit)
    }

    fn needs_progress(&self) -> bool {
        self.mpi.needs_progress()
    }

    fn progress(&self) {
        self.mpi.progress();
        running::poll_others(self.id);
    }

    fn dead_rank(&self) -> Option<usize> {
        self.mpi.dead_rank()
    }

    fn ended(&self, failed_rank: Option<usize>) {
        // A failure may be found inside the progress hook, which cannot remove itself.
        if failed_rank.is_none() {
            running::remove(self.id);
        }
        self.mpi.ended(failed_rank);
    }
}
