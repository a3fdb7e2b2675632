//! The safe API on real processes. The conformance suite covers the engine; these cover what the
//! safe layer adds: types, scopes, ownership, and what happens on errors and panics.

mod answers;
#[cfg(feature = "cli")]
mod bench;
mod composition;
mod disagreement;
mod epochs;
mod examples;
mod host_progress;
mod injected_failures;
mod locks;
mod operations;
mod regions;
mod slices;
mod soundness;
mod windows;
mod world;

use std::time::Duration;

use transom::{Launch, Plain, Result, Window, World};
use transom_testkit::assert_refused;

fn launch(ranks: usize) -> Launch {
    Launch::new(ranks).deadline(Duration::from_secs(120))
}

fn on_ranks(ranks: usize, body: impl Fn(&World) -> Result<()>) {
    launch(ranks).run(body).unwrap();
}

/// Runs `body` on one node, by packets alone, and with each rank as a node.
fn on_every_route(ranks: usize, body: impl Fn(&World) -> Result<()>) {
    transom_testkit::on_every_route(ranks, 1, body).unwrap();
}

/// Runs `body` on a zeroed window of each function table.
fn on_both_tables<T: Plain>(
    ranks: usize,
    len: usize,
    body: impl Fn(&World, &mut Window<T>) -> Result<()>,
) {
    on_ranks(ranks, |world| {
        for mut window in [world.allocate(len)?, world.create(vec![T::zeroed(); len])?] {
            body(world, &mut window)?;
            window.free()?;
        }
        Ok(())
    });
}

/// The next and the previous rank in a ring.
fn neighbours(world: &World) -> (usize, usize) {
    let (rank, size) = (world.rank(), world.size());
    ((rank + 1) % size, (rank + size - 1) % size)
}
