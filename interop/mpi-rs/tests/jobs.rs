//! Transom under mpi-rs's own launcher. An argument selects the tests whose names contain it.

mod launch;

#[allow(dead_code)]
#[path = "../../../examples/heat.rs"]
mod heat;

use mpi::topology::SimpleCommunicator;
use mpi::traits::*;
use transom::{Host, LockKind, Result};
use transom_mpi_rs::MpiRsHost;
use transom_testkit::conformance;

/// A name, the ranks, the ranks on each node, and what each rank does.
type Test = (&'static str, usize, usize, fn(&SimpleCommunicator) -> Result<()>);

const TESTS: &[Test] = &[
    ("the_host_passes_the_kit", 2, 1, |communicator| {
        conformance::check_host(MpiRsHost::new(communicator)).map(drop)
    }),
    ("heat_runs_on_two_nodes_of_two_ranks", 4, 2, |communicator| {
        heat::run(&transom_mpi_rs::world(communicator)?)
    }),
    ("an_exclusive_lock_excludes_ranks_of_both_nodes", 3, 2, locks_exclude),
    ("a_receiver_that_takes_nothing_stops_its_sender", 2, 1, pushes_back),
];

fn locks_exclude(communicator: &SimpleCommunicator) -> Result<()> {
    let mut window = transom_mpi_rs::world(communicator)?.allocate::<u64>(1)?;
    for _ in 0..100 {
        window
            .lock(LockKind::Exclusive, 0, |epoch| epoch.put(0, 0, &[epoch.get_value(0, 0)? + 1]))?;
    }
    communicator.barrier();
    assert_eq!(window.lock(LockKind::Shared, 0, |epoch| epoch.get_value(0, 0))?, 300);
    Ok(())
}

fn pushes_back(communicator: &SimpleCommunicator) -> Result<()> {
    let host = MpiRsHost::new(communicator);
    assert!((0..1_000).any(|_| !host.try_send(1 - host.rank(), b"frame").unwrap()));
    Ok(())
}

fn main() {
    if let Some(name) = launch::rank_argument() {
        let universe = mpi::initialize().expect("mpi-rs starts once");
        let (.., rank) = TESTS.iter().find(|test| test.0 == name).expect("a test's name");
        return rank(&universe.world()).unwrap_or_else(|error| panic!("{error}"));
    }
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let filter = filter.unwrap_or_default();
    for (name, ranks, ranks_per_node, _) in TESTS.iter().filter(|test| test.0.contains(&filter)) {
        launch::job(*ranks, *ranks_per_node, name);
        println!("test {name} ... ok");
    }
}
