//! Words that are set once, as the launcher and its ranks use them.

use crate::doorbell::Doorbell;
use crate::harness::{Memory, Model, sleep_until};
use crate::set_once::SetOnce;

#[derive(Default)]
struct Job {
    first_failed: SetOnce,
    bell: Doorbell,
    reasons: [Memory; 2],
}

#[test]
fn one_setter_wins_and_a_reader_sees_what_it_wrote() {
    let rank = |job: &Job, rank: usize| {
        job.reasons[rank].write(rank + 1);
        let has_won = job.first_failed.set(rank as u32);
        let first = job.first_failed.get().expect("a setter sees a value") as usize;
        assert_eq!(job.reasons[first].read(), first + 1);
        assert_eq!(has_won, first == rank);
        first
    };
    Model::of(2).run_then(rank, |_, firsts| assert_eq!(firsts[0], firsts[1]));
}

#[test]
fn a_failure_wakes_a_rank_that_waits_at_start_up() {
    Model::of(2).run(|job: &Job, rank| {
        if rank == 0 {
            sleep_until(&job.bell, || job.first_failed.get().is_some());
        } else {
            job.first_failed.set(1);
            job.bell.ring();
        }
    });
}
