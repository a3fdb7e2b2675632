//! Every protocol that Transom's ranks run on shared words.
//!
//! Each type is `#[repr(C)]`, holds no pointer and is ready when zeroed, so it can lie in memory
//! that several processes map at different addresses. Nothing here waits, except
//! [`Doorbell::sleep_unless`]: the engine's one wait loop retries these steps while it serves
//! its windows.
//!
//! `loom-tests` compiles the same files over loom's atomics by replacing `primitives`. A label
//! such as `[ring-publish]` marks both ends of a release/acquire pair or of a pair of fences.

mod allgather;
mod barrier;
mod counter;
mod detach;
mod doorbell;
mod fairness;
mod handles;
mod handshake;
mod line;
mod liveness;
mod lock;
mod order;
mod pollers;
mod primitives;
mod queue;
mod queue_lock;
mod ring;
mod set_once;
mod slice;
mod spare;
mod stripe;

pub use allgather::{Contributions, Step};
pub use barrier::{Arrival, Arrived};
pub use counter::Counter;
pub use detach::{Detaches, RegionAccess};
pub use doorbell::Doorbell;
pub use fairness::{Claim, Claimant};
pub use handles::{Handles, OtherHandles};
pub use handshake::Handshake;
pub use line::Line;
pub use liveness::Liveness;
pub use lock::{Gate, Holders, LockTable, TargetLock, Want};
pub use order::{after_signal, before_signal, flush_stores};
pub use pollers::Pollers;
pub use queue::Sent;
pub use queue_lock::{Awaited, Link, Peers, Tail};
pub use ring::{Frame, Ring};
pub use set_once::SetOnce;
pub use slice::{Sharer, SliceLock};
pub use spare::Spare;
pub use stripe::Stripe;
