//! The conformance suite: one set of cases for every function table, route and [`Host`].
//!
//! An embedder calls [`check_host`] on every rank of a job, to check its `Host` and then the engine
//! on top of it. [`check`] runs the same cases on a [`World`] that exists already.
//!
//! ```no_run
//! let world = transom::init()?;
//! let report = transom_testkit::conformance::check(&world)?;
//! if world.rank() == 0 {
//!     println!("{report}");
//! }
//! # Ok::<(), transom::Error>(())
//! ```
//!
//! The cases work at any number of ranks. Most run once on each kind of memory: allocated, from
//! `alloc_mem`, heap, stack, shared, attached to a dynamic window, and mixed by rank.

mod case;
mod cases;
mod contract;
mod fixture;
mod memory;
mod random;
mod trial;

use std::fmt;

use case::Runner;
pub use random::check_random_programs;
use transom::raw::{ErrorClass, Host, Settings};
use transom::{Error, Result, World};

/// What a successful check ran, and what it could not.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The cases that passed.
    pub passed: Vec<&'static str>,
    /// The cases that this job cannot run, each with the reason.
    pub skipped: Vec<(&'static str, &'static str)>,
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} cases passed, {} skipped", self.passed.len(), self.skipped.len())?;
        self.skipped.iter().try_for_each(|(case, why)| write!(out, "\n  {case}: {why}"))
    }
}

/// Checks that `host` keeps its contract, and then runs every case over it. Collective.
///
/// Each rank counts as a node of its own, so that all traffic goes through the host even on one
/// machine. The contract is checked without an engine: the order, sources and lengths of frames,
/// that a full queue refuses a frame instead of losing it, and that one-sided transfers have moved
/// their bytes when they say so. The engine has finished when this returns.
///
/// # Errors
///
/// On every rank, the broken rule, or as for [`check`].
pub fn check_host(host: impl Host) -> Result<Report> {
    let is_bounded = contract::check(&host, trial::PATIENCE)?;
    let settings = Settings { ranks_per_node: Some(1), ..Settings::default() };
    let world = World::from_host_with(host, settings)?;
    let mut report = check(&world)?;
    if !is_bounded {
        report.skipped.push(("host::a_full_queue_refuses", "the host's queues never filled"));
    }
    world.finish().map(|()| report)
}

/// Runs every case. Collective.
///
/// Cases that need a second thread or passive progress are skipped on a host that forbids one.
///
/// # Errors
///
/// On every rank, the first failure, with its case, kind of memory and rank.
pub fn check(world: &World) -> Result<Report> {
    check_cases(world, &[""])
}

/// Runs the cases whose names contain one of `patterns`. Collective, with the same patterns.
///
/// # Errors
///
/// As for [`check`], or if a pattern matches no case.
pub fn check_cases(world: &World, patterns: &[&str]) -> Result<Report> {
    if let Some(unknown) = patterns.iter().find(|&p| !case_names().any(|name| name.contains(p))) {
        let message = format!("no conformance case has \"{unknown}\" in its name");
        return Err(Error::new(ErrorClass::Arg, message));
    }
    let runner = Runner::new(world.raw())?;
    let mut report = Report::default();
    for case in cases::all().filter(|case| patterns.iter().any(|p| case.name().contains(p))) {
        match runner.obstacle(case) {
            Some(reason) => report.skipped.push((case.name(), reason)),
            None => {
                runner.run(case)?;
                report.passed.push(case.name());
            }
        }
    }
    Ok(report)
}

/// The names of all cases, as `topic::behaviour`, in the order in which they run. Local.
pub fn case_names() -> impl Iterator<Item = &'static str> {
    cases::all().map(case::Case::name)
}
