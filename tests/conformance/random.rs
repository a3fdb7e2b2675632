//! Many random programs, beyond the few that the suite runs.
//!
//! `TRANSOM_TEST_PROGRAMS` sets how many each test runs, and `TRANSOM_TEST_SEED` which.

use std::ops::Range;
use std::time::Duration;

use transom::{Launch, Result};
use transom_testkit::conformance::check_random_programs;
use transom_testkit::simulation::Simulation;

/// Seeds that no other `lane` has.
fn seeds(lane: u64) -> Range<u64> {
    let count = std::env::var("TRANSOM_TEST_PROGRAMS")
        .map_or(40, |count| count.parse().expect("a whole number"));
    let first = (crate::seed() % (1 << 28)) << 32 | lane << 28;
    first..first + count
}

fn on_processes(launch: Launch, lane: u64) -> Result<()> {
    launch.deadline(Duration::from_secs(300)).run(|world| check_random_programs(world, seeds(lane)))
}

#[test]
fn programs_on_one_node_match_the_model() -> Result<()> {
    on_processes(Launch::new(3), 0)
}

#[test]
fn programs_by_messages_match_the_model() -> Result<()> {
    on_processes(Launch::new(2).env("TRANSOM_ROUTE", "messages"), 1)
}

#[test]
fn programs_on_two_nodes_match_the_model() -> Result<()> {
    on_processes(Launch::new(4).env("TRANSOM_RANKS_PER_NODE", "2"), 2)
}

#[test]
fn programs_on_a_simulated_network_match_the_model() -> Result<()> {
    Simulation::new(3, crate::seed()).run(|world| check_random_programs(world, seeds(3))).map(drop)
}

#[test]
fn programs_with_one_sided_transfers_match_the_model() -> Result<()> {
    let simulation = Simulation::new(3, crate::seed()).one_sided(true);
    let statistics = simulation.run(|world| check_random_programs(world, seeds(4)))?;
    assert!(statistics.sent.iter().any(|sent| sent.transfers > 0));
    Ok(())
}
