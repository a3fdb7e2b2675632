//! One module for each file of `sync/src`, under the same name, which `weaken` relies on.

mod allgather;
mod barrier;
mod counter;
mod detach;
mod doorbell;
mod fairness;
mod handles;
mod handshake;
mod liveness;
mod lock;
mod order;
mod pollers;
mod queue;
mod queue_lock;
mod set_once;
mod slice;
mod spare;
mod stripe;
