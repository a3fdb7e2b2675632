//! Tools for testing Transom, a host for it, or a program that uses it.
//!
//! [`conformance`] checks a host and the engine over it. [`simulation`] runs the ranks of a job as
//! threads on a seeded network. Both use only Transom's public API.

pub mod conformance;
pub mod heap;
pub mod simulation;

use std::time::Duration;

use transom::{ErrorClass, Launch, Result, World};

/// Runs `body` on `ranks` processes three times: on one node, with everything sent as packets, and
/// on nodes of `ranks_per_node`. See [`Launch::run`], and [`Launch::or_join`] for `mpiexec`. Local.
pub fn on_every_route(
    ranks: usize,
    ranks_per_node: usize,
    body: impl Fn(&World) -> Result<()>,
) -> Result<()> {
    let split = ranks_per_node.to_string();
    for (route, per_node) in [("auto", "all"), ("messages", "all"), ("auto", &split)] {
        let launch = Launch::new(ranks)
            .or_join()
            .env("TRANSOM_ROUTE", route)
            .env("TRANSOM_RANKS_PER_NODE", per_node)
            .deadline(Duration::from_secs(120));
        launch.run(&body).map_err(|error| {
            let context = format!("with route {route} and {per_node} ranks a node: {error}");
            transom::Error::new(error.class(), context)
        })?;
    }
    Ok(())
}

/// Asserts that `outcome` is an error of `class` whose message holds each of `words`.
#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, class: ErrorClass, words: &[&str]) {
    let Err(error) = outcome else { panic!("expected a {class:?} error with {words:?}") };
    let has_words = words.iter().all(|word| error.to_string().contains(word));
    assert!(error.class() == class && has_words, "{error:?} is not {class:?} with {words:?}");
}
