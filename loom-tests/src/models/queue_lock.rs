//! The queue lock. A window's atomics, which it uses between nodes, order at least as much as these.

use crate::harness::{Memory, Model, spin_until};
use crate::queue_lock::{Awaited, Link, Peers, Tail};
use std::convert::Infallible;

#[derive(Default)]
struct Lock {
    tail: Tail,
    links: [Link; 3],
    guarded: Memory,
}

struct Rank<'a>(&'a Lock, usize);

impl Peers for Rank<'_> {
    type Error = Infallible;

    fn rank(&self) -> usize {
        self.1
    }

    fn swap_tail(&self, new: u32) -> Result<u32, Infallible> {
        Ok(self.0.tail.swap(new))
    }

    fn replace_tail(&self, expected: u32, new: u32) -> Result<bool, Infallible> {
        Ok(self.0.tail.replace(expected, new))
    }

    fn add_to_link(&self, rank: usize, value: u32) -> Result<(), Infallible> {
        assert!(self.0.links[rank].is_occupied(), "the link's owner is not in the queue");
        self.0.links[rank].add(value);
        Ok(())
    }

    fn wait(&self, _: Awaited, is_ready: impl Fn() -> bool) -> Result<(), Infallible> {
        spin_until(is_ready);
        Ok(())
    }
}

/// Increments the guarded memory under the lock. Returns how often it did.
fn increment(lock: &Lock, rank: usize, only_tries: bool) -> usize {
    let (link, peers) = (&lock.links[rank], Rank(lock, rank));
    let Ok(is_held) =
        if only_tries { link.try_lock(&peers) } else { link.lock(&peers).map(|()| true) };
    if is_held {
        lock.guarded.increment();
        let Ok(()) = link.unlock(&peers);
    }
    is_held.into()
}

fn is_free_and_has_counted(lock: &Lock, increments: Vec<usize>) {
    assert_eq!(lock.guarded.read(), increments.iter().sum());
    assert_eq!(lock.tail.swap(0), 0);
    assert!(!lock.links.iter().any(Link::is_occupied));
}

#[test]
fn a_rank_that_comes_back_queues_again() {
    Model::of(2).preempting(3).run_then(
        |lock, me| (0..2 - me).map(|_| increment(lock, me, false)).sum(),
        is_free_and_has_counted,
    );
}

#[test]
fn a_try_takes_only_a_free_lock() {
    Model::of(3)
        .preempting(2)
        .run_then(|lock, me| increment(lock, me, me == 2), is_free_and_has_counted);
}

#[test]
fn the_threads_of_one_rank_exclude_each_other() {
    Model::of(2).run_then(|lock, _| increment(lock, 0, false), is_free_and_has_counted);
}
