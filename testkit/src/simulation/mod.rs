//! A simulated network of ranks in one process, for tests.
//!
//! Each rank is a thread with an engine of its own. Frames take seeded delays, overtake those of
//! other pairs, and meet queues that hold one to four of them.
//!
//! By default one rank runs at a time, and hands over when it polls and finds nothing. The seed then
//! fixes the whole schedule, unless the program itself depends on a clock, as a time-out does. Ranks
//! must wait for each other through the engine: a rank that blocks on anything else stops them all.

mod host;
mod network;
mod transfers;

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::Duration;

use host::{Meter, SimulatedHost};
use network::Network;
use transfers::Transfers;
use transom::raw::{ErrorClass, Settings};
use transom::{Error, Result, World};

/// What one rank has handed to the network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Frames sent. One frame may carry many small operations.
    pub frames: u64,
    /// The bytes in those frames.
    pub bytes: u64,
    /// One-sided transfers begun.
    pub transfers: u64,
}

/// What a finished simulation did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statistics {
    /// What each rank sent, by rank.
    pub sent: Vec<Traffic>,
    /// How often a queue was found full.
    pub refusals: u64,
    /// A digest of the order in which frames arrived: equal for runs with the same schedule.
    pub schedule: u64,
}

/// A job whose ranks are threads of this process, joined by a seeded network.
///
/// ```
/// use transom_testkit::simulation::Simulation;
///
/// let statistics = Simulation::new(16, 7).run(|world| world.raw().barrier())?;
/// assert!(statistics.sent.iter().all(|sent| sent.frames > 0));
/// # Ok::<(), transom::Error>(())
/// ```
#[derive(Debug)]
pub struct Simulation {
    seed: u64,
    ranks_per_node: usize,
    second_thread: bool,
    one_sided: bool,
    patience: Duration,
    meters: Arc<[Meter]>,
}

impl Simulation {
    /// Describes a job of `ranks` ranks, each on a node of its own. Local.
    pub fn new(ranks: usize, seed: u64) -> Self {
        Self {
            seed,
            ranks_per_node: 1,
            second_thread: false,
            one_sided: false,
            patience: Duration::from_secs(60),
            meters: (0..ranks).map(|_| Meter::default()).collect(),
        }
    }

    /// Puts `ranks` ranks on each node. Local.
    ///
    /// Local peers meet in shared memory, so with more than one all ranks run at once, and the seed
    /// no longer fixes the schedule.
    pub fn ranks_per_node(mut self, ranks: usize) -> Self {
        self.ranks_per_node = ranks;
        self
    }

    /// Lets a rank's other threads, the engine's helper among them, use the network. Local.
    ///
    /// All ranks then run at once, and the seed no longer fixes the schedule.
    pub fn second_thread(mut self, allowed: bool) -> Self {
        self.second_thread = allowed;
        self
    }

    /// Has the hosts offer one-sided transfers for 64 bytes and more, which complete out of order
    /// and are overtaken by frames. Local.
    pub fn one_sided(mut self, is_offered: bool) -> Self {
        self.one_sided = is_offered;
        self
    }

    /// Sets how long ranks may poll a silent network before the run fails as deadlocked. The
    /// default is a minute. Local.
    pub fn patience(mut self, limit: Duration) -> Self {
        self.patience = limit;
        self
    }

    /// What `rank` has sent so far in the current or last run. A rank may ask while it runs. Local.
    ///
    /// # Panics
    ///
    /// If there is no such rank.
    pub fn sent_by(&self, rank: usize) -> Traffic {
        let meter = &self.meters[rank];
        let [frames, bytes, transfers] =
            [&meter.frames, &meter.bytes, &meter.transfers].map(|count| count.load(Relaxed));
        Traffic { frames, bytes, transfers }
    }

    /// Runs `program` on every rank, and waits for them all.
    ///
    /// # Errors
    ///
    /// The first rank's error or panic, or a deadlock, with the seed. The other ranks see a failed
    /// rank as dead.
    pub fn run(&self, program: impl Fn(&World) -> Result<()> + Sync) -> Result<Statistics> {
        let ranks = self.meters.len();
        if ranks == 0 || self.ranks_per_node == 0 {
            return Err(Error::new(
                ErrorClass::Arg,
                format!(
                    "a simulation needs at least one rank and one rank per node, not {ranks} and {}",
                    self.ranks_per_node
                ),
            ));
        }
        self.meters.iter().for_each(Meter::reset);
        let take_turns = self.ranks_per_node == 1 && !self.second_thread;
        let network = Arc::new(Network::new(ranks, self.seed, take_turns, self.patience));
        let transfers =
            self.one_sided.then(|| Arc::new(Mutex::new(Transfers::new(ranks, self.seed))));
        let first_failure = OnceLock::new();
        let fail = |rank: usize, error: &Error| {
            first_failure.get_or_init(|| (error.class(), format!("rank {rank}: {error}")));
            network.kill(rank);
        };
        thread::scope(|scope| {
            for rank in 0..ranks {
                let (network, program, fail) = (&network, &program, &fail);
                let host = SimulatedHost {
                    rank,
                    network: Arc::clone(network),
                    meters: Arc::clone(&self.meters),
                    second_thread: self.second_thread,
                    transfers: transfers.clone(),
                };
                let live = move || {
                    if let Err(error) = catch(|| self.live(host, program, fail)) {
                        fail(rank, &error);
                    }
                    network.leave(rank);
                };
                let builder = thread::Builder::new().name(format!("rank {rank}"));
                if let Err(error) = builder.spawn_scoped(scope, live) {
                    fail(rank, &Error::new(ErrorClass::Other, format!("no thread: {error}")));
                    network.leave(rank);
                }
            }
        });
        if transfers
            .is_some_and(|transfers| transfers.lock().is_ok_and(|left| left.has_registrations()))
        {
            first_failure
                .get_or_init(|| (ErrorClass::Other, "a window is still registered".into()));
        }
        let (refusals, schedule, deadlocked) = network.outcome();
        let Some((class, failure)) = first_failure.into_inner() else {
            let sent = (0..ranks).map(|rank| self.sent_by(rank)).collect();
            return Ok(Statistics { sent, refusals, schedule });
        };
        let what = if deadlocked { "deadlocked" } else { "failed" };
        let seed = self.seed;
        Err(Error::new(
            class,
            format!("the simulation of {ranks} ranks with seed {seed} {what}: {failure}"),
        ))
    }

    /// The life of one rank.
    fn live(
        &self,
        host: SimulatedHost,
        program: impl Fn(&World) -> Result<()>,
        fail: impl Fn(usize, &Error),
    ) -> Result<()> {
        let (rank, network) = (host.rank, Arc::clone(&host.network));
        let settings =
            Settings { ranks_per_node: Some(self.ranks_per_node), ..Settings::default() };
        let world = World::from_host_with(host, settings)?;
        network.enter(rank);
        if let Err(error) = catch(|| program(&world)) {
            // Recorded first, or the errors that it causes at the peers might be.
            fail(rank, &error);
            world.raw().engine().abandon();
            return Err(error);
        }
        world.raw().engine().finish()
    }
}

/// Turns a panic into an error, so that it is reported with the seed.
fn catch(work: impl FnOnce() -> Result<()>) -> Result<()> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Err(Error::new(ErrorClass::Other, format!("panicked: {message}")))
    })
}
