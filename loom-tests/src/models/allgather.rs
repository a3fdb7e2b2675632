//! The step of the collectives on one node.

use crate::allgather::{Contributions, Step};
use crate::counter::Counter;
use crate::doorbell::Doorbell;
use crate::harness::{Memory, Model, sleep_until, spin_until};

#[derive(Default)]
struct Rank {
    contributions: Contributions<Memory>,
    bell: Doorbell,
}

/// Runs `steps` steps, and checks every contribution to each.
fn gather(ranks: &[Rank], me: usize, steps: usize, wait: impl Fn(&dyn Fn() -> bool)) {
    let mut step = Step::default();
    for number in 1..=steps {
        step = ranks[me].contributions.publish(step, |data| data.write(10 * number + me));
        wait(&|| ranks.iter().all(|rank| rank.contributions.read(step).is_some()));
        for (index, rank) in ranks.iter().enumerate() {
            assert_eq!(rank.contributions.read(step).unwrap().read(), 10 * number + index);
        }
    }
}

#[test]
fn a_slot_is_overwritten_only_after_everyone_has_read_it() {
    Model::of(2).preempting(3).run(|ranks: &[Rank; 2], me| {
        gather(ranks, me, 3, |is_complete| spin_until(is_complete));
    });
}

#[test]
fn the_last_rank_wakes_the_others() {
    Model::of(2).preempting(2).run(|ranks: &[Rank; 2], me| {
        gather(ranks, me, 2, |is_complete| match is_complete() {
            true => Doorbell::ring_all(ranks.iter().map(|rank| &rank.bell)),
            false => sleep_until(&ranks[me].bell, is_complete),
        });
    });
}

#[test]
fn the_memory_is_reused_only_after_everyone_has_released_it() {
    Model::of(2).preempting(3).run(|(ranks, releases): &([Rank; 2], Counter), me| {
        let step = ranks[me].contributions.publish(Step::default(), |data| data.write(1));
        spin_until(|| ranks[1 - me].contributions.read(step).is_some());
        assert_eq!(ranks[1 - me].contributions.read(step).unwrap().read(), 1);
        releases.raise();
        if me == 0 {
            spin_until(|| releases.read() == 2);
            ranks[0].contributions.read(step).unwrap().write(0);
        }
    });
}

#[test]
fn some_rank_finds_that_it_came_last() {
    Model::of(2).run_then(
        |ranks: &[Rank; 2], me| {
            let step = ranks[me].contributions.publish(Step::default(), |_| ());
            ranks[1 - me].contributions.read(step).is_some()
        },
        |_, came_last| assert!(came_last.contains(&true)),
    );
}
