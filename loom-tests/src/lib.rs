//! Loom models of the shipped `transom-sync` source.
//!
//! The protocol files are compiled here as they are, over a `primitives` module of loom's
//! atomics. `models::<file>` holds the models of each. The `weaken` script beside this crate's
//! manifest shows that they bite.
#![cfg(test)]

mod harness;
mod models;
mod primitives;

#[path = "../../sync/src/allgather.rs"]
mod allgather;
#[path = "../../sync/src/barrier.rs"]
mod barrier;
#[path = "../../sync/src/counter.rs"]
mod counter;
#[path = "../../sync/src/detach.rs"]
mod detach;
#[path = "../../sync/src/doorbell.rs"]
mod doorbell;
#[path = "../../sync/src/fairness.rs"]
mod fairness;
#[path = "../../sync/src/handles.rs"]
mod handles;
#[path = "../../sync/src/handshake.rs"]
mod handshake;
#[path = "../../sync/src/line.rs"]
mod line;
#[path = "../../sync/src/liveness.rs"]
mod liveness;
#[path = "../../sync/src/lock.rs"]
mod lock;
#[path = "../../sync/src/order.rs"]
mod order;
#[path = "../../sync/src/pollers.rs"]
mod pollers;
#[path = "../../sync/src/queue.rs"]
mod queue;
#[path = "../../sync/src/queue_lock.rs"]
mod queue_lock;
#[path = "../../sync/src/set_once.rs"]
mod set_once;
#[path = "../../sync/src/slice.rs"]
mod slice;
#[path = "../../sync/src/spare.rs"]
mod spare;
#[path = "../../sync/src/stripe.rs"]
mod stripe;
