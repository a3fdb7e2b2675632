//! An engine for MPI one-sided communication.
//!
//! Each rank of a [`World`] exposes memory in a [`Window`]. Inside an [`Epoch`], other ranks put
//! to it, get from it and accumulate into it without the owner taking part.
//!
//! ```
//! let world = transom::init()?;
//! let next = (world.rank() + 1) % world.size();
//! let halo = [1.0, 2.0, 3.0];
//!
//! let mut window = world.allocate::<f64>(1024)?;
//! window.fence(|epoch| epoch.put(next, 1, &halo))?;
//! assert_eq!(window.local()[1..4].to_vec(), halo);
//!
//! let ticket = window.lock_all(|epoch| epoch.fetch_add(0, 0, 1.0))?;
//! assert!(ticket < world.size() as f64);
//! # Ok::<(), transom::Error>(())
//! ```
//!
//! Start the ranks with `transom run -n 4 PROGRAM` or with [`Launch`]; a program started alone is
//! a world of one. An MPI implementation embeds the engine through [`Host`] and calls [`raw`].
//!
//! Calls are marked *collective* (every rank of the world or window makes them, in the same
//! order), *one-sided* (they reach another rank without its help) or *local*.

pub mod armci;
mod collectives;
mod element;
pub mod memory_group;
mod runtime;
pub mod shmem;
mod window;
mod world;

pub use transom_window as raw;

pub use element::{Integer, Located, Logical, LongDouble, Number, Plain};
pub use num_complex::Complex;
pub use raw::{
    AccumulateOrdering, COUNTERS, Error, ErrorClass, ErrorKind, Flavor, Group, Hints, Host,
    LockKind, Op, Result, Route, Settings, Signal, TableKind, Windows,
};
pub use runtime::{Bind, JobFailure, JobHost, Launch, exit_job, job_exit_status, on_job_exit};
pub use transom_channel::SharedHeap;
pub use window::{
    Access, Address, At, Cell, Cells, Displacement, Endpoint, Epoch, Exposure, Fence, Joint,
    JointEpoch, JointFence, Layout, LocalMut, Memory, OpenWindow, Passive, Pending, Sink, Source,
    Target, View, Window, WindowSet, fence, lock_all,
};
pub use world::{Message, World, init};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../docs/armci.md")]
#[doc = include_str!("../docs/memory-group.md")]
struct GlobalMemory;
