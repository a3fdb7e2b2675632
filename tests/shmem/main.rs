//! OpenSHMEM, on real processes by every route and on the simulated network.

mod atomics;
mod collectives;
mod globals;
mod heap;
mod lifetime;
mod teams;
mod transfers;
mod waits;

#[allow(dead_code)]
#[path = "../../examples/gups.rs"]
mod gups;

use transom::shmem::{Settings, Shmem};
use transom::{Result, World};
use transom_testkit::assert_refused;
use transom_testkit::simulation::Simulation;

/// Runs `body` on one node, by messages alone, and on two unequal nodes.
fn on_every_route(body: impl Fn(&World) -> Result<()>) -> Result<()> {
    transom_testkit::on_every_route(4, 3, body)
}

fn started(world: &World, settings: &Settings, body: impl Fn(&Shmem) -> Result<()>) -> Result<()> {
    let shmem = Shmem::init_with(world, settings.clone())?;
    body(&shmem)?;
    shmem.finalize()
}

/// Runs `body` on real processes.
fn launched(body: impl Fn(&Shmem) -> Result<()>) -> Result<()> {
    on_every_route(|world| started(world, &Settings::default(), &body))
}

/// Runs `body` on real processes, and on simulated jobs of these sizes, each with its own schedule.
fn everywhere_with(
    sizes: &[usize],
    settings: &Settings,
    body: impl Fn(&Shmem) -> Result<()> + Sync,
) -> Result<()> {
    on_every_route(|world| started(world, settings, &body))?;
    // Launched processes end above, so only the test's own process comes here.
    sizes.iter().zip(1..).try_for_each(|(&pes, seed)| {
        Simulation::new(pes, seed).run(|world| started(world, settings, &body)).map(drop)
    })
}

fn everywhere(body: impl Fn(&Shmem) -> Result<()> + Sync) -> Result<()> {
    everywhere_with(&[1, 2, 5], &Settings::default(), body)
}

fn next(shmem: &Shmem) -> usize {
    (shmem.my_pe() + 1) % shmem.n_pes()
}

fn previous(shmem: &Shmem) -> usize {
    (shmem.my_pe() + shmem.n_pes() - 1) % shmem.n_pes()
}

/// `len` values that differ by PE, round and index.
fn values(pe: usize, round: usize, len: usize) -> Vec<u32> {
    (0..len).map(|index| (pe * 1_000_003 + round * 10_007 + index + 1) as u32).collect()
}

#[test]
fn the_gups_example_verifies_its_table() -> Result<()> {
    on_every_route(|world| gups::run(world, 9))
}
