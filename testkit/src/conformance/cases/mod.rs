//! The cases, by topic. A case is a function that every rank runs; its name is what it checks.

mod active;
mod atomicity;
mod collectives;
mod creation;
mod datatypes;
mod dynamic;
mod errors;
mod hints;
mod locks;
mod long;
mod notify;
mod programs;
mod progress;
mod reductions;
mod requests;
mod shared;
mod threads;
mod transfer;

use super::case::Case;

/// What every topic uses.
mod prelude {
    pub(super) use std::time::{Duration, Instant};

    pub(super) use super::super::case::{Case, case};
    pub(super) use super::super::fixture::{Epoch, Fetch, Fixture, NONE, buffer};
    pub(super) use super::super::memory::{Block, Memory};
    pub(super) use super::super::trial::{
        PATIENCE, Trial, ensure, pattern, refused, same, same_items,
    };
    pub(super) use transom::Result;
    pub(super) use transom::raw::LockKind::{Exclusive, Shared};
    pub(super) use transom::raw::{
        Assertions, Buffer, Datatype, Element, ErrorClass, Flavor, Hints, Op, Signal, Target,
        Window,
    };
}

/// Every case, the basic topics first: a later one assumes that they work.
pub(super) fn all() -> impl Iterator<Item = &'static Case> {
    let topics: &[&[Case]] = &[
        collectives::CASES,
        transfer::CASES,
        creation::CASES,
        active::CASES,
        locks::CASES,
        atomicity::CASES,
        requests::CASES,
        datatypes::CASES,
        reductions::CASES,
        notify::CASES,
        long::CASES,
        shared::CASES,
        dynamic::CASES,
        hints::CASES,
        errors::CASES,
        programs::CASES,
        progress::CASES,
        threads::CASES,
    ];
    topics.iter().copied().flatten()
}
