//! Transom's windows as MPI objects. These modules too import only those before them:
//!
//! 1. `handle`
//! 2. `keyval`
//! 3. `errhandler`
//! 4. `attribute`
//! 5. `object`
//! 6. `creation`
//! 7. `synchronization`
//! 8. `properties`

mod attribute;
mod creation;
pub(crate) mod errhandler;
mod handle;
pub(crate) mod keyval;
mod object;
mod properties;
mod synchronization;

pub(crate) use handle::Slot;
pub(crate) use object::{Window, find};
