//! OpenSHMEM: memory that lies at the same place on every processing element (PE), reached by
//! puts, gets and atomics at any time.
//!
//! Each stretch of symmetric memory is one window, held in a `lock_all` epoch from start to end.
//!
//! ```
//! use transom::shmem::Shmem;
//!
//! # fn main() -> transom::Result<()> {
//! let world = transom::init()?;
//! let shmem = Shmem::init(&world)?;
//! let visits = shmem.allocate::<u64>(1)?;
//! visits.add(0, 1, (shmem.my_pe() + 1) % shmem.n_pes())?;
//! shmem.barrier_all()?;
//! assert_eq!(visits.to_vec(), [1]);
//! shmem.free(visits)?;
//! shmem.finalize()
//! # }
//! ```

mod atomic;
mod collective;
mod context;
mod globals;
mod heap;
mod lock;
mod segment;
mod settings;
mod strided;
mod symmetric;
mod team;
mod trace;
mod wait;

pub use context::Context;
pub use heap::Allocation;
pub use lock::Lock;
pub use settings::Settings;
pub use strided::{Blocks, Strides};
pub use symmetric::{Signal, Symmetric};
pub use team::Team;
pub use trace::Category;
pub use wait::Watch;

use crate::raw::{Communicator, Engine};
use crate::{Result, World};
use heap::Heap;
use segment::Segments;
use std::sync::Mutex;
use std::time::Instant;
use team::Teams;
use trace::Trace;

/// The version of the OpenSHMEM specification that this module follows.
pub const VERSION: (u32, u32) = (1, 6);

/// The name and version of this implementation.
pub const NAME: &str = concat!("Transom ", env!("CARGO_PKG_VERSION"));

/// One PE's part of an OpenSHMEM job. Threads may share it.
///
/// End it with [`finalize`](Self::finalize). Dropping it instead, as an early return or a panic
/// does, waits for no one, and the other PEs get an error.
pub struct Shmem {
    segments: Segments,
    heap: Mutex<Heap>,
    /// Held for the whole of a collective that changes the heap.
    heap_turn: Mutex<()>,
    teams: Teams,
    communicator: Communicator,
    settings: Settings,
    trace: Trace,
    started: Instant,
    /// Keeps the engine running. It is dropped last, after the windows.
    _world: World,
}

impl Shmem {
    /// Starts OpenSHMEM on the ranks of `world`, with the `SHMEM_*` variables. Collective.
    pub fn init(world: &World) -> Result<Self> {
        Self::init_with(world, world.raw().agree(Settings::from_env())?)
    }

    /// Starts OpenSHMEM with settings that all PEs give alike. Collective.
    pub fn init_with(world: &World, settings: Settings) -> Result<Self> {
        settings.check_alike(world.raw())?;
        let (heap, first) = Heap::start(world.raw(), settings.symmetric_size)?;
        // A PE that drops out abandons its windows, which then ends the collectives of every team.
        let communicator = first.window().communicator()?;
        let shmem = Self {
            teams: Teams::new(&communicator, &first)?,
            segments: Segments::new(first),
            heap: Mutex::new(heap),
            heap_turn: Mutex::default(),
            trace: Trace::new(&settings.trace, communicator.rank()),
            communicator,
            settings,
            started: Instant::now(),
            _world: world.clone(),
        };
        if shmem.my_pe() == 0 {
            eprint!("{}", shmem.settings.report(shmem.n_pes()));
        }
        shmem.trace.event(Category::Init, || format!("started, one of {} PEs", shmem.n_pes()));
        Ok(shmem)
    }

    /// Completes all operations and releases the heap and the teams. Collective.
    pub fn finalize(self) -> Result<()> {
        self.quiet()?;
        self.communicator.greatest("finalize", [])?;
        if self.settings.leaks && self.my_pe() == 0 {
            self.allocations().iter().for_each(|block| {
                crate::raw::report_line(format_args!("shmem: never freed: {block}"))
            });
        }
        self.trace.event(Category::Init, || "finalized".into());
        self.segments.free()
    }

    /// This PE's number. Local.
    #[inline]
    pub fn my_pe(&self) -> usize {
        self.communicator.rank()
    }

    /// How many PEs there are. Local.
    #[inline]
    pub fn n_pes(&self) -> usize {
        self.communicator.size()
    }

    /// Whether `pe` exists and is alive. It never waits for that PE. Local.
    pub fn pe_accessible(&self, pe: usize) -> bool {
        pe < self.n_pes() && self.engine().is_alive(self.communicator.group().world_rank(pe))
    }

    /// Seconds since this PE started OpenSHMEM, on a clock that never steps. Local.
    pub fn wtime(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    /// Pauses or resumes the tracing that [`Settings::trace`] asks for. Local.
    pub fn set_tracing(&self, on: bool) {
        self.trace.select(if on { &self.settings.trace } else { &[] });
    }

    /// Makes this PE's earlier puts and atomics reach each PE before its later ones. One-sided.
    #[inline]
    pub fn fence(&self) -> Result<()> {
        self.trace.event(Category::Sync, || "fence".into());
        self.segments.order()
    }

    /// Completes all of this PE's puts, gets and atomics. One-sided.
    #[inline(always)]
    pub fn quiet(&self) -> Result<()> {
        self.trace.event(Category::Sync, || "quiet".into());
        self.segments.complete()
    }

    /// Completes this PE's operations, and waits until all PEs have done so. Collective.
    pub fn barrier_all(&self) -> Result<()> {
        self.world().barrier()
    }

    #[inline]
    fn engine(&self) -> &Engine {
        self.communicator.engine()
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/shmem.md")]
struct Manual;
