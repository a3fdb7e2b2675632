//! The conformance suite on every route and host, and the claims that need a count of frames or bytes.

mod footprint;
mod kit;
mod matrix;
mod one_sided;
mod random;
mod scaling;
mod simulation;
mod stall;

use transom_testkit::heap;

#[global_allocator]
static ALLOCATOR: heap::Counting = heap::Counting;

/// The seed of the simulated runs: `TRANSOM_TEST_SEED`, or a fixed one.
fn seed() -> u64 {
    std::env::var("TRANSOM_TEST_SEED").map_or(1, |seed| seed.parse().expect("a whole number"))
}
