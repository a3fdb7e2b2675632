//! A rank's engine and how it makes progress: polling, the one wait loop, and the helper thread.

mod checking;
mod deadlock;
mod engine;
mod goodbye;
mod helper;
mod host_frames;
mod host_traffic;
mod poll;
mod request;
mod wait;
mod yielding;

pub(crate) use checking::Deferring;
pub use engine::Engine;
pub(crate) use poll::{Progress, ProtocolGuard};
pub(crate) use wait::{Look, Wait};
