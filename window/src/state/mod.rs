//! A window's memory and shared words as one rank sees them, and the one way to operate on them.
//!
//! Loads and stores and the packet handlers both end in [`Transfer::apply`], under the same lock
//! words, which is what makes them exclude each other.

mod control;
pub(crate) mod epoch;
mod hints;
mod regions;
mod series;
mod transfer;
mod walk;
mod window;

pub use control::COUNTERS;
pub(crate) use control::{Control, Stripes};
pub use hints::{AccumulateOrdering, Hints};
pub(crate) use regions::{Mapping, Region, Regions};
pub(crate) use series::Series;
pub(crate) use transfer::{Action, Notification, Transfer};
pub(crate) use walk::{Blocks, Operation, Walk};
pub use walk::{Buffer, Level, Target};
pub use window::Flavor;
pub(crate) use window::{CONTEXT_BITS, LocalMember, WindowState};
