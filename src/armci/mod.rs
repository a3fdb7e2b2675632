//! Global memory in the manner of PNNL's ARMCI, built on the public window API.
//!
//! Ranks allocate together and get a [`GlobalPtr`] to every rank's slice. Any rank then puts, gets
//! and accumulates through such pointers, with no epochs to open. Lengths, offsets and strides
//! count elements, and ranks are world ranks throughout.
//!
//! ```
//! use transom::armci::Armci;
//!
//! let world = transom::init()?;
//! let armci = Armci::new(&world)?;
//! let array = armci.malloc::<f64>(4)?;
//! let next = array.ptr((armci.rank() + 1) % armci.size())?;
//!
//! armci.put(&[1.0, 2.0], next)?;
//! armci.acc(10.0, &[1.0, 1.0], next)?;
//! assert_eq!(armci.get_value(next.at(1))?, 12.0);
//! # Ok::<(), transom::Error>(())
//! ```

mod allocation;
mod contiguous;
mod directory;
mod group;
mod local;
mod motion;
mod mutex;
mod overlap;
mod pending;
mod pointer;
mod scalar;
mod segment;
mod strided;
mod topology;
mod vector;
mod window;

use std::cell::RefCell;

use crate::raw::Engine;
use crate::{Result, World};
use directory::Directory;
use local::Ledger;
use segment::Segments;

pub use allocation::Allocation;
pub use group::Group;
pub use local::{LiveBuffer, LocalBuffer};
pub use mutex::{MutexGuard, MutexSet};
pub use pending::{OwnedBuffer, Pending};
pub use pointer::{Extent, GlobalPtr};
pub use scalar::Scalar;
pub use segment::{Attachment, Descriptor, MAX_SEGMENTS, Segment};
pub use strided::{MAX_DIMENSIONS, Patch};
pub use topology::Topology;
pub use vector::IoSegment;

/// One rank's handle on global memory. It serves one thread at a time.
///
/// Dropping it waits for no other rank. [`finalize`](Self::finalize) does, and reports a failure.
pub struct Armci {
    topology: Topology,
    directory: RefCell<Directory>,
    ledger: RefCell<Ledger>,
    segments: Segments,
    // Last, because it keeps the engine running.
    world: Group,
}

impl Armci {
    /// Collective. Starts ARMCI on the ranks of `world`, whose numbers there are its world ranks.
    pub fn new(world: &World) -> Result<Self> {
        Ok(Self {
            world: Group::of_all(world)?,
            topology: Topology::of(world.raw()),
            directory: RefCell::new(Directory::new()),
            ledger: RefCell::default(),
            segments: Segments::new(world)?,
        })
    }

    /// Collective. Completes all operations and ends ARMCI.
    pub fn finalize(self) -> Result<()> {
        drop(self.directory);
        self.segments.free()
    }

    /// Local. This rank's number in the world.
    pub fn rank(&self) -> usize {
        self.world.rank()
    }

    /// Local. The number of ranks in the world.
    pub fn size(&self) -> usize {
        self.world.size()
    }

    /// Local. The group of all ranks.
    pub fn world(&self) -> &Group {
        &self.world
    }

    /// Local. Which ranks share a node.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// One-sided. Completes this rank's operations on `rank`: whoever looks afterwards sees them.
    #[inline]
    pub fn fence(&self, rank: usize) -> Result<()> {
        self.world.member(rank)?;
        self.directory.borrow().fence(rank)?;
        self.engine().progress()
    }

    /// One-sided. Completes this rank's operations on all ranks.
    #[inline]
    pub fn all_fence(&self) -> Result<()> {
        self.directory.borrow().fence_all()?;
        self.engine().progress()
    }

    /// Collective. Completes every rank's operations and waits for all ranks.
    pub fn barrier(&self) -> Result<()> {
        self.barrier_on(&self.world)
    }

    /// Collective on `group`. Completes its members' operations and waits for them all.
    pub fn barrier_on(&self, group: &Group) -> Result<()> {
        self.all_fence()?;
        group.ranks().barrier()?;
        self.segments.reclaim()
    }

    #[inline(always)]
    fn engine(&self) -> &Engine {
        self.world.ranks().raw().engine()
    }
}
