//! The simulated host itself.

use std::time::Duration;

use transom::raw::ErrorClass;
use transom::{Error, World};
use transom_testkit::conformance::check_cases;
use transom_testkit::simulation::Simulation;

#[test]
fn a_seed_repeats_its_schedule_and_another_changes_it() {
    let contend = |world: &World| {
        check_cases(world, &["writers_exclude", "starves", "flood_sent", "random"]).map(drop)
    };
    let [first, again, other] =
        [5, 5, 6].map(|seed| Simulation::new(4, seed).run(contend).unwrap());
    assert_eq!(first, again);
    assert_ne!(first.schedule, other.schedule);
    assert!(first.refusals > 0, "no queue was ever full");
}

#[test]
fn a_failure_ends_the_other_ranks_and_names_the_seed() {
    let failures: [fn() -> Error; 2] =
        [|| Error::new(ErrorClass::Arg, "out of tea"), || panic!("out of tea")];
    for failure in failures {
        let run = Simulation::new(3, 4711).run(|world| match world.rank() {
            1 => Err(failure()),
            _ => world.raw().barrier(),
        });
        let message = run.unwrap_err().to_string();
        assert!(
            ["seed 4711", "rank 1", "out of tea"].iter().all(|part| message.contains(part)),
            "{message}"
        );
    }
}

#[test]
fn a_deadlock_is_reported() {
    let simulation = Simulation::new(2, 9).patience(Duration::from_millis(100));
    let error = simulation.run(|world| world.raw().receive(None, None).map(drop)).unwrap_err();
    assert!(error.to_string().contains("seed 9 deadlocked"), "{error}");
}

#[test]
fn a_job_without_ranks_is_refused() {
    for simulation in [Simulation::new(0, 1), Simulation::new(2, 1).ranks_per_node(0)] {
        assert_eq!(simulation.run(|_| Ok(())).unwrap_err().class(), ErrorClass::Arg);
    }
}
