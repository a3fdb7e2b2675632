//! The whole suite, on real processes and on the simulated host.
//!
//! `TRANSOM_TEST_CASES` narrows it to the cases whose names contain one of its comma-separated parts.

use std::time::Duration;

use transom::{Launch, Result, Route, World};
use transom_testkit::conformance::{Report, case_names, check_cases};
use transom_testkit::simulation::Simulation;

fn chosen() -> Vec<String> {
    std::env::var("TRANSOM_TEST_CASES").unwrap_or_default().split(',').map(String::from).collect()
}

/// Runs the chosen cases, and checks that nothing but the number of ranks made any skip.
fn check_all(world: &World) -> Result<()> {
    let chosen = chosen();
    let Report { skipped, .. } =
        check_cases(world, &chosen.iter().map(String::as_str).collect::<Vec<_>>())?;
    let excused = |why: &str| world.size() < 3 && why.contains("ranks");
    assert!(skipped.iter().all(|(_, why)| excused(why)), "{skipped:?}");
    Ok(())
}

fn on_processes(ranks: usize, settings: &[(&str, &str)]) -> Result<()> {
    let launch =
        settings.iter().fold(Launch::new(ranks), |launch, (key, value)| launch.env(key, value));
    launch.deadline(Duration::from_secs(300)).run(|world| {
        let engine = world.raw().engine();
        assert_eq!(engine.spans_nodes(), settings.contains(&ALONE) || settings.contains(&PAIRS));
        assert_eq!(engine.settings().route == Route::Messages, settings.contains(&MESSAGES));
        check_all(world)
    })
}

/// Each case has a simulation of its own, so that one that reads a clock cannot change the schedule
/// of the next.
fn taking_turns(ranks: usize, one_sided: bool) -> Result<()> {
    let chosen = chosen();
    for name in case_names().filter(|name| chosen.iter().any(|part| name.contains(part))) {
        Simulation::new(ranks, crate::seed())
            .one_sided(one_sided)
            .run(|world| check_cases(world, &[name]).map(drop))?;
    }
    Ok(())
}

const MESSAGES: (&str, &str) = ("TRANSOM_ROUTE", "messages");
const ALONE: (&str, &str) = ("TRANSOM_RANKS_PER_NODE", "1");
const PAIRS: (&str, &str) = ("TRANSOM_RANKS_PER_NODE", "2");

macro_rules! matrix {
    ($($name:ident: $run:expr;)*) => {$(
        #[test]
        fn $name() {
            $run.map(drop).unwrap_or_else(|error| panic!("{error}"));
        }
    )*};
}

matrix! {
    one_rank_conforms: on_processes(1, &[]);
    two_ranks_conform: on_processes(2, &[]);
    three_ranks_conform: on_processes(3, &[]);
    eight_ranks_conform: on_processes(8, &[]);

    by_messages_one_rank_conforms: on_processes(1, &[MESSAGES]);
    by_messages_two_ranks_conform: on_processes(2, &[MESSAGES]);
    by_messages_three_ranks_conform: on_processes(3, &[MESSAGES]);
    by_messages_eight_ranks_conform: on_processes(8, &[MESSAGES]);

    // With one rank, or two in a pair, these settings change nothing. `.ci/conformance` adds more.
    on_separate_nodes_two_ranks_conform: on_processes(2, &[ALONE]);
    on_separate_nodes_three_ranks_conform: on_processes(3, &[ALONE]);
    in_pairs_three_ranks_conform: on_processes(3, &[PAIRS]);
    in_pairs_eight_ranks_conform: on_processes(8, &[PAIRS]);

    simulated_four_ranks_conform: taking_turns(4, false);
    with_one_sided_transfers_two_ranks_conform: taking_turns(2, true);
    with_one_sided_transfers_three_ranks_conform: taking_turns(3, true);
    with_one_sided_transfers_pairs_with_helper_threads_conform:
        Simulation::new(4, crate::seed()).ranks_per_node(2).second_thread(true).one_sided(true).run(check_all);
    simulated_pairs_with_helper_threads_conform:
        Simulation::new(4, crate::seed()).ranks_per_node(2).second_thread(true).run(check_all);
}
