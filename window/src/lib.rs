//! Transom's engine and its raw API: MPI's one-sided calls, in MPI's own order.
//!
//! An [`Engine`] runs on a [`Host`]. Its [`Communicator`]s make [`Window`]s, and each window gets
//! the direct or the generic function table ([`TableKind`]). Any thread may make any call.
//!
//! An origin buffer is free again when its call returns. A result buffer is in use until the
//! [`Request`] is done, a flush or the end of the epoch has completed it, or the window has failed.

mod communicator;
mod datatype;
mod engine;
mod error;
mod kernel;
mod memory;
mod message;
mod table;
mod window;

pub use communicator::{Communicator, Message, reduce_local};
pub use datatype::{Datatype, DatatypeError, Order};
pub use engine::Engine;
pub use error::{Error, ErrorClass, ErrorKind, Result};
pub use kernel::{Element, Op, racing_copy, racing_read, racing_write};
pub use memory::COUNTERS;
pub use message::Request;
pub use table::TableKind;
pub use transom_channel::{Completion, Direction, OneSided, RemoteKey, RemoteTransfer};
pub use transom_channel::{
    Group, Host, MAX_FRAME, Route, Settings, Windows, collective, report_line,
};
pub use window::{
    AccumulateOrdering, Assertions, Buffer, Flavor, Hints, LockKind, Segment, Signal, Target,
    Window,
};
