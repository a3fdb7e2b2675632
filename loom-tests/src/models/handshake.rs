//! Post, start, complete and wait.

use crate::doorbell::Doorbell;
use crate::handshake::Handshake;
use crate::harness::{Memory, Model, sleep_until, spin_until};

#[derive(Default)]
struct Rank {
    /// What this rank has told each other one.
    told: [Handshake; 3],
    bell: Doorbell,
    memory: Memory,
}

fn may_access(ranks: &[Rank], origin: usize, target: usize) -> bool {
    ranks[origin].told[target].may_access(&ranks[target].told[origin])
}

fn is_answered(ranks: &[Rank], origin: usize, target: usize) -> bool {
    ranks[target].told[origin].is_answered(&ranks[origin].told[target])
}

#[test]
fn consecutive_epochs_pass_the_memory_back_and_forth() {
    Model::of(2).preempting(4).run(|ranks: &[Rank; 2], me| {
        let other = 1 - me;
        for epoch in 1..=2 {
            ranks[me].memory.increment();
            ranks[me].told[other].post();
            spin_until(|| may_access(ranks, me, other));
            ranks[other].memory.increment();
            ranks[me].told[other].complete();
            spin_until(|| is_answered(ranks, other, me));
            assert_eq!(ranks[me].memory.read(), 2 * epoch);
        }
    });
}

#[test]
fn an_epoch_without_operations_may_complete_before_its_post() {
    Model::of(2).run(|ranks: &[Rank; 2], me| {
        if me == 0 {
            ranks[0].told[1].complete();
            spin_until(|| may_access(ranks, 0, 1));
            ranks[1].memory.increment();
            ranks[0].told[1].complete();
        } else {
            for expected in [1, 3] {
                ranks[1].memory.increment();
                ranks[1].told[0].post();
                spin_until(|| is_answered(ranks, 0, 1));
                assert_eq!(ranks[1].memory.read(), expected);
            }
        }
    });
}

#[test]
fn a_post_from_outside_the_start_group_is_kept_for_its_own_epoch() {
    Model::of(3).preempting(2).run(|ranks: &[Rank; 3], me| {
        if me == 0 {
            for target in [1, 2] {
                sleep_until(&ranks[0].bell, || may_access(ranks, 0, target));
                ranks[target].memory.increment();
                ranks[0].told[target].complete();
                ranks[target].bell.ring();
            }
        } else {
            ranks[me].memory.increment();
            ranks[me].told[0].post();
            ranks[0].bell.ring();
            sleep_until(&ranks[me].bell, || is_answered(ranks, 0, me));
            assert_eq!(ranks[me].memory.read(), 2);
        }
    });
}

#[test]
fn an_abort_is_seen_in_its_own_epoch_alone() {
    Model::of(2).run(|ranks: &[Rank; 2], me| {
        let (origin, target) = (&ranks[0].told[1], &ranks[1].told[0]);
        if me == 0 {
            origin.complete();
            spin_until(|| may_access(ranks, 0, 1));
            origin.abort();
            origin.complete();
        } else {
            for is_aborted in [false, true, false] {
                target.post();
                spin_until(|| is_answered(ranks, 0, 1));
                assert_eq!(target.is_aborted(origin), is_aborted);
            }
        }
    });
}
