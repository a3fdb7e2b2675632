//! ARMCI and the memory group, on real processes by every route and on the simulated network.

mod allocation;
mod memory_group;
mod mutex;
mod region_lock;
mod segment;
mod transfer;

#[allow(dead_code)]
#[path = "../../examples/fock.rs"]
mod fock;
#[allow(dead_code)]
#[path = "../../examples/matmul.rs"]
mod matmul;

use transom::armci::Armci;
use transom::{Result, World};
use transom_testkit::simulation::Simulation;
use transom_testkit::{assert_refused, heap};

#[global_allocator]
static ALLOCATOR: heap::Counting = heap::Counting;

const RANKS: usize = 4;

/// Runs `body` on four processes: on one node, by messages alone, and on two nodes.
fn on_every_route(body: impl Fn(&World) -> Result<()>) -> Result<()> {
    transom_testkit::on_every_route(RANKS, 2, body)
}

fn with_armci(body: impl Fn(&World, &Armci) -> Result<()>) -> Result<()> {
    on_every_route(|world| {
        let armci = Armci::new(world)?;
        body(world, &armci)?;
        armci.finalize()
    })
}

/// Runs `body` under several schedules of the simulated network.
fn simulated(ranks: usize, body: impl Fn(&World) -> Result<()> + Sync) -> Result<()> {
    (0..6).try_for_each(|seed| Simulation::new(ranks, seed).run(&body).map(drop))
}

/// As `simulated`, and then with ranks that run at once, two to a node.
fn simulated_on_nodes(body: impl Fn(&World) -> Result<()> + Sync) -> Result<()> {
    simulated(5, &body)?;
    [false, true].into_iter().try_for_each(|helper| {
        Simulation::new(6, 0).ranks_per_node(2).second_thread(helper).run(&body).map(drop)
    })
}

fn next(world: &World) -> usize {
    (world.rank() + 1) % world.size()
}

/// A seeded source of numbers below a bound.
fn random(seed: usize) -> impl FnMut(usize) -> usize {
    let mut numbers = fastrand::Rng::with_seed(seed as u64);
    move |bound| numbers.usize(..bound)
}

#[test]
fn the_matmul_example_matches_its_serial_product() -> Result<()> {
    on_every_route(matmul::run)
}

#[test]
fn the_fock_example_matches_its_serial_matrix() -> Result<()> {
    on_every_route(fock::run)
}

#[cfg(feature = "cli")]
#[test]
fn the_bench_cases_find_their_data_right() {
    let cases = "armci_scaled_8k armci_get_patch armci_vector_10 armci_put_scattered \
                 armci_mutex_contended raw_fetch_add group_write_80 group_update_contended";
    let mut bench = std::process::Command::new("timeout");
    bench.args(["120", env!("CARGO_BIN_EXE_transom"), "bench"]).args(cases.split_whitespace());
    let output = bench.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let table = String::from_utf8_lossy(&output.stdout);
    assert!(cases.split_whitespace().all(|case| table.contains(case)), "{table}");
}
