//! The fence barrier.

use crate::barrier::{Arrival, Arrived};
use crate::doorbell::Doorbell;
use crate::harness::{Memory, Model, sleep_until, spin_until};

const FENCE: u8 = 1;
const FREE: u8 = 2;

#[derive(Default)]
struct Rank {
    arrival: Arrival,
    bell: Doorbell,
    /// Even and odd rounds write different words, as a halo exchange does.
    halo: [Memory; 2],
}

fn all_arrived(ranks: &[Rank], me: usize, ticket: u64) -> bool {
    let others = (0..ranks.len()).filter(|&rank| rank != me);
    others.into_iter().all(|rank| ranks[rank].arrival.check(ticket) == Arrived::Yes)
}

/// Each round puts to the next rank, fences, and reads what the previous rank put.
fn exchange(ranks: &[Rank], me: usize, rounds: usize, wait: impl Fn(u64)) {
    for round in 1..=rounds {
        ranks[(me + 1) % ranks.len()].halo[round % 2].write(round);
        wait(ranks[me].arrival.arrive(FENCE));
        assert_eq!(ranks[me].halo[round % 2].read(), round);
    }
}

fn exchange_asleep(ranks: &[Rank], me: usize, rounds: usize) {
    exchange(ranks, me, rounds, |ticket| {
        if all_arrived(ranks, me, ticket) {
            Doorbell::ring_all(ranks.iter().map(|rank| &rank.bell));
        } else {
            sleep_until(&ranks[me].bell, || all_arrived(ranks, me, ticket));
        }
    });
}

#[test]
fn consecutive_fences_separate_puts_from_reads() {
    Model::of(2).preempting(4).run(|ranks: &[Rank; 2], me| {
        exchange(ranks, me, 3, |ticket| spin_until(|| all_arrived(ranks, me, ticket)));
    });
}

#[test]
fn some_rank_finds_that_it_came_last() {
    Model::of(3).preempting(3).run_then(
        |ranks: &[Rank; 3], me| all_arrived(ranks, me, ranks[me].arrival.arrive(FENCE)),
        |_, came_last| assert!(came_last.contains(&true)),
    );
}

#[test]
fn a_sleeper_is_woken_in_consecutive_rounds() {
    Model::of(2).preempting(3).run(|ranks: &[Rank; 2], me| exchange_asleep(ranks, me, 2));
}

#[test]
fn the_last_rank_wakes_every_sleeper() {
    Model::of(3).preempting(3).run(|ranks: &[Rank; 3], me| exchange_asleep(ranks, me, 1));
}

#[test]
fn both_ranks_see_a_fence_against_a_free() {
    Model::of(2).run(|ranks: &[Rank; 2], me| {
        exchange(ranks, me, 1, |ticket| spin_until(|| all_arrived(ranks, me, ticket)));
        let calls = [FENCE, FREE];
        let ticket = ranks[me].arrival.arrive(calls[me]);
        let other = || ranks[1 - me].arrival.check(ticket);
        spin_until(|| other() != Arrived::No);
        assert_eq!(other(), Arrived::InCall(calls[1 - me]));
    });
}

/// One round as the engine runs it, and whether it passed. A rank that refuses does not wait.
fn round(ranks: &[Rank], me: usize, call: u8) -> bool {
    let ticket = ranks[me].arrival.arrive(call);
    let verdict = || {
        let seen: Vec<_> = ranks.iter().map(|rank| rank.arrival.check(ticket)).collect();
        let disagrees = seen.iter().any(|arrived| matches!(arrived, Arrived::InCall(_)));
        (disagrees || !seen.contains(&Arrived::No)).then_some(!disagrees)
    };
    let mut passed = if call == Arrival::FAILED { Some(false) } else { verdict() };
    let waited = passed.is_none();
    if waited {
        sleep_until(&ranks[me].bell, || {
            passed = verdict();
            passed.is_some()
        });
    }
    if passed == Some(false) {
        ranks[me].arrival.fail(ticket);
    }
    if !waited || passed == Some(false) {
        Doorbell::ring_all(ranks.iter().map(|rank| &rank.bell));
    }
    passed == Some(true)
}

/// Each rank makes its calls. Exactly the rounds in which they agree must pass, with their data.
fn rounds<const RANKS: usize>(preemptions: usize, calls: &'static [[u8; RANKS]])
where
    [Rank; RANKS]: Default,
{
    Model::of(RANKS).preempting(preemptions).run(move |ranks: &[Rank; RANKS], me| {
        let mut halos = (0..2).cycle();
        for calls in calls {
            let halo = (calls == &[FENCE; RANKS]).then(|| halos.next().unwrap());
            halo.inspect(|&halo| ranks[(me + 1) % RANKS].halo[halo].increment());
            assert_eq!(round(ranks, me, calls[me]), halo.is_some());
            halo.inspect(|&halo| assert_eq!(ranks[me].halo[halo].read(), 1));
        }
    });
}

#[test]
fn a_mismatched_round_fails_on_every_rank_and_the_next_one_passes() {
    rounds(3, &[[FENCE, FREE], [FENCE, FENCE]]);
    rounds(1, &[[FENCE, FENCE, FREE], [FENCE; 3]]);
}

#[test]
fn a_rank_that_runs_ahead_by_refusing_has_still_passed_the_round_before() {
    const REFUSED: [u8; 2] = [FENCE, Arrival::FAILED];
    rounds(2, &[[FENCE, FENCE], REFUSED, REFUSED, [FENCE, FENCE]]);
}

#[test]
fn rounds_and_failures_are_told_apart_across_the_wrap() {
    Model::of(1).run(|_: &(), _| {
        let [first, second] = [0, 1].map(|_| Arrival::before_wrap(3));
        for _ in 0..3 {
            let ticket = first.arrive(1);
            assert_eq!(second.check(ticket), Arrived::No);
            let theirs = second.arrive(1);
            assert_eq!([second.check(ticket), first.check(theirs)], [Arrived::Yes; 2]);
            first.arrive(Arrival::FAILED);
            assert_eq!(first.check(theirs), Arrived::Yes);
            assert_eq!(first.check(second.arrive(1)), Arrived::InCall(Arrival::FAILED));
        }
    });
}

/// One round in which each rank is the only child of the one before it.
fn tree_round(ranks: &[Rank; 3], me: usize, call: u8) -> bool {
    let (own, child) = (&ranks[me], ranks.get(me + 1));
    let passes = |other: &Rank, ticket| {
        sleep_until(&own.bell, || other.arrival.check(ticket) != Arrived::No);
        let has_passed = other.arrival.check(ticket) == Arrived::Yes;
        if !has_passed {
            own.arrival.fail(ticket);
            Doorbell::ring_all(ranks.iter().map(|rank| &rank.bell));
        }
        has_passed
    };
    let has_passed = child.is_none_or(|child| passes(child, own.arrival.next_ticket(call))) && {
        let ticket = own.arrival.arrive(call);
        Doorbell::ring_all(me.checked_sub(1).map(|parent| &ranks[parent].bell));
        passes(&ranks[0], ticket)
    };
    Doorbell::ring_all(child.map(|child| &child.bell));
    has_passed
}

fn tree_rounds(preemptions: usize, calls: &'static [[u8; 3]]) {
    Model::of(3).preempting(preemptions).run(move |ranks: &[Rank; 3], me| {
        for (halo, &calls) in calls.iter().enumerate() {
            ranks[me].halo[halo].write(1);
            let has_passed = tree_round(ranks, me, calls[me]);
            assert_eq!(has_passed, calls == [FENCE; 3]);
            assert!(!has_passed || ranks.iter().all(|rank| rank.halo[halo].read() == 1));
        }
    });
}

#[test]
fn a_tree_passes_every_ranks_data_or_fails_on_all() {
    tree_rounds(2, &[[FENCE; 3]]);
    tree_rounds(2, &[[FENCE, FENCE, FREE]]);
}

#[test]
fn a_tree_that_fails_a_round_has_still_passed_the_one_before() {
    tree_rounds(1, &[[FENCE; 3], [FREE, FENCE, FENCE]]);
    tree_rounds(1, &[[FENCE; 3], [FENCE, FENCE, FREE]]);
}
