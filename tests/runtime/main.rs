//! The launcher, and what a job does under faults and limits, with real processes.
//!
//! `TRANSOM_TEST_FULL=1` runs the tests of size at the sizes that `docs/faults.md` states.

mod containers;
mod deaths;
mod exits;
mod job;
mod launcher;
mod leftovers;
mod size;
mod stuck;

use transom::{Op, Result, Window, World};

/// The settings that choose each way to reach a target.
const ROUTES: [(&str, &str); 3] =
    [("TRANSOM_ROUTE", "auto"), ("TRANSOM_ROUTE", "messages"), ("TRANSOM_RANKS_PER_NODE", "1")];

fn on_each_route(ranks: usize, body: impl Fn(&World) -> Result<()>) {
    transom_testkit::on_every_route(ranks, 1, body).unwrap();
}

#[derive(Clone, Copy, Debug)]
enum Memory {
    Allocated,
    Heap,
}

impl Memory {
    const BOTH: [Self; 2] = [Self::Allocated, Self::Heap];

    fn window(self, world: &World, len: usize) -> Result<Window<'static, u64>> {
        match self {
            Self::Allocated => world.allocate(len),
            Self::Heap => world.create(vec![0; len]),
        }
    }
}

/// Moves `len` elements around the ring and counts the ranks, on both kinds of memory.
fn exchange(world: &World, len: usize) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    for memory in Memory::BOTH {
        let mut window = memory.window(world, len + 1)?;
        window.fence(|epoch| epoch.put((rank + 1) % size, 1, &vec![rank as u64 + 1; len]))?;
        let previous = ((rank + size - 1) % size) as u64;
        assert!(window.local()[1..].to_vec() == vec![previous + 1; len]);
        window.lock_all(|epoch| {
            (0..size).try_for_each(|to| epoch.accumulate(to, 0, &[1], Op::Sum))
        })?;
        world.barrier()?;
        assert_eq!(window.lock_all(|epoch| epoch.load(rank, 0))?, size as u64);
        window.free()?;
    }
    Ok(())
}
