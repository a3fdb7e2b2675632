//! Each example checks its own result.
#![allow(dead_code, reason = "the examples' `main` functions")]

#[path = "../../examples/bfs.rs"]
mod bfs;
#[path = "../../examples/cg.rs"]
mod cg;
#[path = "../../examples/counter.rs"]
mod counter;
#[path = "../../examples/hash_table.rs"]
mod hash_table;
#[path = "../../examples/heat.rs"]
mod heat;
#[path = "../../examples/transpose.rs"]
mod transpose;

#[test]
fn the_examples_get_their_results_on_one_and_four_ranks() {
    for ranks in [1, 4] {
        crate::on_ranks(ranks, |world| {
            [counter::run, hash_table::run, heat::run, transpose::run]
                .iter()
                .try_for_each(|run| run(world))
        });
    }
}

#[test]
fn the_solver_and_the_search_get_their_results_on_every_route() {
    crate::on_every_route(3, |world| {
        assert!(cg::solve(world, 8).unwrap() > 5);
        bfs::search(world, 3_000)
    });
}
