//! `transom bench` on the ranks of an `mpiexec`. `benches/compare` runs it.

#[allow(dead_code)]
#[path = "../../../src/cli/bench/mod.rs"]
mod bench;

use clap::Parser;
use mpi::Threading;

#[derive(Parser)]
enum Command {
    Bench(bench::Args),
}

fn main() -> transom::Result<()> {
    let Command::Bench(args) = Command::parse();
    bench::allocator::start_shared_heap();
    let (universe, _) =
        mpi::initialize_with_threading(Threading::Multiple).expect("MPI starts once");
    args.measure(&transom_rsmpi::world(&universe.world())?)
}
