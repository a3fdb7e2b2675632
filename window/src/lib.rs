//! Transom's engine and its raw API: MPI's one-sided calls, in MPI's own order.
//!
//! An [`Engine`] runs on a [`Host`]. Its [`Communicator`]s make [`Window`]s, and each window gets
//! the direct or the generic function table ([`TableKind`]). Any thread may make any call.
//!
//! An origin buffer is free again when its call returns. A result buffer is in use until the
//! [`Request`] is done, a flush or the end of the epoch has completed it, or the window has failed.

// Lowest first: each module imports only those above it in this list, which a test checks.
mod kernel;

mod datatype;

mod error;

mod group;

mod spin_lock;

mod state;

mod wire;

mod progress;

mod collective;

mod path;

mod table;

mod api;

pub use api::{Assertions, FenceEpoch, QueueLock, Segment, Signal, Tolerance, Window};
pub use collective::{Communicator, Message, Reduction, reduce_local};
pub use datatype::{Datatype, DatatypeError, Order};
pub use error::{Error, ErrorClass, ErrorKind, Result};
pub use group::Group;
pub use kernel::{Element, Op, racing_copy, racing_read, racing_write};
pub use progress::Engine;
pub use state::{AccumulateOrdering, Buffer, COUNTERS, Flavor, Hints, Level, Target};
pub use table::{LockKind, Rules, TableKind};
pub use transom_channel::{Completion, Direction, OneSided, RemoteKey, RemoteTransfer};
pub use transom_channel::{
    Host, MAX_FRAME, Route, Settings, Variable, Windows, parse_switch, report_line, show_switch,
};
pub use wire::Request;

/// What a layer needs in order to manage registered memory of its own, as OpenSHMEM does.
pub mod memory {
    pub use transom_channel::machine::page_size;
    pub use transom_channel::{Allocator, executable, pages};
}
