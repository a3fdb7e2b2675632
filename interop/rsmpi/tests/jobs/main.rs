//! Transom under `mpiexec`, on the MPI that `MPICC` names.

mod coexistence;
mod launch;

#[path = "../../examples/hosted.rs"]
mod hosted;
#[allow(dead_code)]
#[path = "../../examples/mixed.rs"]
mod mixed;

use launch::Placement::{OneNode, PretendedNodes, TwoHosts};
use launch::job;
use mpi::Threading::{Multiple, Single};
use mpi::topology::SimpleCommunicator;
use transom::{Result, TableKind};
use transom_rsmpi::RsmpiHost;
use transom_testkit::conformance;

fn conforms(communicator: &SimpleCommunicator) -> Result<()> {
    conformance::check(&transom_rsmpi::world(communicator)?).map(drop)
}

fn examples(communicator: &SimpleCommunicator) -> Result<()> {
    mixed::run(communicator)?;
    let world = transom_rsmpi::world(communicator)?;
    hosted::EXAMPLES.iter().try_for_each(|(_, run)| run(&world))
}

#[test]
fn one_node_conforms() {
    job(OneNode(2), Single, conforms);
}

#[test]
fn the_host_passes_the_kit() {
    job(OneNode(2), Multiple, |communicator| {
        conformance::check_host(RsmpiHost::new(communicator)?).map(drop)
    });
}

#[test]
fn pretended_nodes_conform_with_a_single_thread() {
    job(PretendedNodes(3, 2), Single, conforms);
}

#[test]
fn two_hosts_of_two_ranks_conform() {
    job(TwoHosts, Multiple, conforms);
}

#[test]
fn the_examples_run_on_one_node() {
    job(OneNode(3), Single, examples);
}

#[test]
fn the_examples_run_on_two_hosts() {
    job(TwoHosts, Single, examples);
}

#[test]
fn ranks_share_memory_within_a_host_and_not_between_hosts() {
    job(TwoHosts, Single, |communicator| {
        let world = transom_rsmpi::world(communicator)?;
        let node = world.split_by_node()?;
        let first = world.rank() / 2 * 2;
        assert_eq!(node.allgather(world.rank() as u64)?, [first as u64, first as u64 + 1]);
        assert_eq!(node.allocate::<u8>(1)?.table(), TableKind::Direct);
        assert_eq!(world.allocate::<u8>(1)?.table(), TableKind::Generic);
        Ok(())
    });
}
