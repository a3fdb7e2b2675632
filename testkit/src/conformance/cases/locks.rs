//! Passive target: exclusion, fairness, flushes, and the try and time-out forms.

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    case!(writers_exclude_writers_readers_and_lock_all),
    case!(shared_locks_and_lock_all_are_held_together),
    case!(a_lock_on_oneself_guards_loads_and_stores),
    case!(locking_several_targets_in_one_order_does_not_deadlock),
    case!(lock_all_adds_no_deadlock_to_ordered_locks).ranks(3),
    case!(a_queued_writer_does_not_shut_lock_all_out).ranks(3),
    case!(a_stream_of_holders_starves_no_one).ranks(2),
    case!(try_and_timed_locks_fail_while_held_and_leave_no_trace).ranks(2),
    case!(no_check_takes_and_releases_nothing),
    case!(every_flush_completes_what_it_promises),
    case!(a_flush_orders_a_put_before_a_later_get).ranks(2),
    case!(a_flushed_put_is_visible_to_a_third_rank).ranks(3),
];

/// Also the race of an exclusive release with a shared attempt, in which neither may hang.
fn writers_exclude_writers_readers_and_lock_all(t: &Trial) -> Result<()> {
    let w = t.window(2)?;
    let rounds = w.rounds(24);
    let read_both = || same(w.read(0, 0)?, w.read(0, 1)?);
    for round in 0..rounds {
        w.locked(Exclusive, 0, || {
            let count = w.read(0, 0)? + 1;
            w.put_words(0, 0, &[count])?;
            w.flush(0)?;
            std::thread::yield_now();
            w.put_words(0, 1, &[count])
        })?;
        if (round + t.rank).is_multiple_of(2) {
            w.locked(Shared, 0, read_both)?;
        } else {
            w.lock_all(NONE)?;
            read_both()?;
            w.unlock_all()?;
        }
    }
    w.barrier()?;
    w.holds(0, &[if t.rank == 0 { (rounds * t.size) as u64 } else { 0 }; 2])?;
    w.free()
}

fn shared_locks_and_lock_all_are_held_together(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    let all = t.rank % 2 == 1;
    if all { w.lock_all(NONE) } else { w.lock(Shared, 0, NONE) }?;
    w.read(0, 0)?;
    w.barrier()?;
    if all { w.unlock_all() } else { w.unlock(0) }?;
    w.free()
}

fn a_lock_on_oneself_guards_loads_and_stores(t: &Trial) -> Result<()> {
    let w = t.window(2)?;
    w.locked(Exclusive, t.rank, || {
        w.barrier()?;
        if t.rank == 0 {
            t.dawdle();
        }
        w.holds(0, &[0, 0])?;
        w.store(0, &[t.rank as u64 + 1]);
        w.sync()
    })?;
    let stored = w.locked(Shared, t.next, || {
        w.put_words(t.next, 1, &[9])?;
        w.read(t.next, 0)
    })?;
    same(stored, t.next as u64 + 1)?;
    w.barrier()?;
    w.locked(Shared, t.rank, || w.holds(1, &[9]))?;
    w.free()
}

fn locking_several_targets_in_one_order_does_not_deadlock(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    let (targets, rounds) = (t.size.min(3), t.share(16));
    for round in 0..rounds {
        (0..targets).try_for_each(|rank| w.lock(Exclusive, rank, NONE))?;
        // The ranks use and release the targets in different orders.
        let order = || (0..targets).map(|step| (step + t.rank + round) % targets);
        order().try_for_each(|rank| w.put_words(rank, 0, &[w.read(rank, 0)? + 1]))?;
        order().rev().try_for_each(|rank| w.unlock(rank))?;
    }
    w.barrier()?;
    w.holds(0, &[if t.rank < targets { (rounds * t.size) as u64 } else { 0 }])?;
    w.free()
}

/// Rank 0 holds its own lock and wants rank 1's, which a waiting `lock_all` must not be holding.
fn lock_all_adds_no_deadlock_to_ordered_locks(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    for (held, wanted) in [(0, 1), (1, 0)] {
        // The promise is for one node: `lock_all` holds its own while it waits for another.
        if t.node_of(wanted) == t.node_of(2) && t.node_of(held) != t.node_of(2) {
            continue;
        }
        if t.rank == held {
            w.lock(Exclusive, held, NONE)?;
        }
        w.barrier()?;
        if t.rank == held {
            t.dawdle();
            w.locked(Exclusive, wanted, || w.read(wanted, 0))?;
            w.store(0, &[1u64]);
            w.unlock(held)?;
        } else if t.rank == 2 {
            w.lock_all(NONE)?;
            same(w.read(held, 0)?, 1)?;
            w.unlock_all()?;
        }
        w.barrier()?;
    }
    w.free()
}

fn a_queued_writer_does_not_shut_lock_all_out(t: &Trial) -> Result<()> {
    let w = t.window(2)?;
    if t.rank == 0 {
        w.lock_all(NONE)?;
        w.read(0, 0)?;
    }
    w.barrier()?;
    match t.rank {
        0 => w.await_word(0, 1).and_then(|()| w.unlock_all())?,
        1 => {
            // Long enough for the writer to have asked for its turn.
            (0..3).for_each(|_| t.dawdle());
            w.lock_all(NONE)?;
            w.update(Op::Sum, 0, 0, &[1])?;
            w.unlock_all()?;
        }
        2 => same(w.locked(Exclusive, 0, || w.read(0, 0))?, 1)?,
        _ => {}
    }
    w.free()
}

/// The other ranks lock again and again, until the last one has had its one turn.
fn a_stream_of_holders_starves_no_one(t: &Trial) -> Result<()> {
    let w = t.window(4)?;
    // `None` stands for `lock_all`.
    let hold = |kind, work: &dyn Fn() -> Result<u64>| match kind {
        Some(kind) => w.locked(kind, 0, work),
        None => w.lock_all(NONE).and_then(|()| work()).and_then(|v| w.unlock_all().map(|()| v)),
    };
    let (writer, reader) = (Some(Exclusive), Some(Shared));
    let pairs = [(reader, writer), (writer, reader), (None, writer), (writer, None)];
    for (word, (many, one)) in pairs.into_iter().enumerate() {
        w.barrier()?;
        if t.next == 0 {
            t.dawdle();
            hold(one, &|| w.fetch_op(Op::Replace, 0, word, 1))?;
        } else if t.rank < 4 {
            t.repeat_until(|| Ok(hold(many, &|| w.fetch_op(Op::NoOp, 0, word, 0))? == 1))?;
        }
    }
    w.free()
}

fn try_and_timed_locks_fail_while_held_and_leave_no_trace(t: &Trial) -> Result<()> {
    const LIMIT: Duration = Duration::from_millis(1);
    let w = t.window(1)?;
    for held in [Exclusive, Shared] {
        if t.rank == 0 {
            w.lock(held, 0, NONE)?;
        }
        w.barrier()?;
        if t.next == 0 {
            same(w.lock_within(Exclusive, 0, Duration::ZERO)?, false)?;
            let asked = Instant::now();
            same(w.lock_within(Exclusive, 0, LIMIT)?, false)?;
            ensure(asked.elapsed() >= LIMIT, "a timed lock gave up early")?;
            refused(w.put_words(0, 0, &[1]), ErrorClass::RmaSync, &[])?;
            same(w.lock_within(Shared, 0, Duration::ZERO)?, held == Shared)?;
            if held == Shared {
                w.unlock(0)?;
            }
            same(w.lock_all_within(LIMIT)?, held == Shared)?;
            if held == Shared {
                w.unlock_all()?;
            }
        }
        w.barrier()?;
        if t.rank == 0 {
            t.dawdle();
            w.unlock(0)?;
        } else if t.next == 0 {
            ensure(w.lock_within(Exclusive, 0, PATIENCE)?, "a released lock was not granted")?;
            w.update(Op::Sum, 0, 0, &[1])?;
            w.unlock(0)?;
        }
        w.barrier()?;
    }
    ensure(w.lock_within(Exclusive, t.next, PATIENCE)?, "a failed attempt kept a lock")?;
    w.unlock(t.next)?;
    w.holds(0, &[if t.rank == 0 { 2 } else { 0 }])?;
    w.free()
}

fn no_check_takes_and_releases_nothing(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    let add = || w.update(Op::Sum, t.next, 0, &[1]);
    for kind in [Exclusive, Shared] {
        w.lock(kind, t.next, Assertions::NO_CHECK)?;
        add()?;
        w.unlock(t.next)?;
    }
    w.barrier()?;
    w.lock_all(Assertions::NO_CHECK)?;
    add()?;
    w.unlock_all()?;
    w.epoch(Epoch::Exclusive, add)?;
    w.holds(0, &[4])?;
    w.free()
}

fn every_flush_completes_what_it_promises(t: &Trial) -> Result<()> {
    const WORDS: usize = 5000;
    type Flush = fn(&Window, usize) -> Result<()>;
    // Each flush, and whether it completes at the target too.
    let flushes: [(Flush, bool); 4] = [
        (Window::flush, true),
        (|w, _| w.flush_all(), true),
        (Window::flush_local, false),
        (|w, _| w.flush_local_all(), false),
    ];
    let w = t.window(WORDS + 1)?;
    w.store(WORDS, &[t.rank as u64]);
    for epoch in [Epoch::Shared, Epoch::LockAll] {
        w.epoch(epoch, || {
            for (round, (flush, at_target)) in (1..).zip(flushes) {
                let words = vec![round + 10 * epoch as u64; WORDS];
                w.put_words(t.next, 0, &words)?;
                let fetch = w.get_words(t.next, WORDS, 1)?;
                flush(&w, t.next)?;
                same_items(&fetch.words(), &[t.next as u64])?;
                if !at_target {
                    w.flush(t.next)?;
                }
                w.barrier()?;
                w.sync()?;
                w.holds(0, &words)?;
                w.barrier()?;
            }
            Ok(())
        })?;
    }
    w.free()
}

/// Store buffering: of two ranks that each put, flush and get, one must see the other's put.
fn a_flush_orders_a_put_before_a_later_get(t: &Trial) -> Result<()> {
    const ROUNDS: usize = 40;
    let w = t.window(2 * ROUNDS + 1)?;
    let mut seen = Vec::new();
    w.lock_all(NONE)?;
    w.barrier()?;
    for round in (0..ROUNDS).filter(|_| t.rank < 2) {
        let other = 1 - t.rank;
        w.update(Op::Sum, other, 2 * ROUNDS, &[1])?;
        w.flush(other)?;
        w.await_word(2 * ROUNDS, round as u64 + 1)?;
        // The put and the get race on purpose. Their atomic forms are what the checking mode allows.
        if w.engine().settings().check {
            w.update(Op::Replace, other, 2 * round, &[1])?;
            w.flush(other)?;
            seen.push(w.fetch_op(Op::NoOp, t.rank, 2 * round, 0)?);
        } else {
            w.put_words(other, 2 * round, &[1])?;
            w.flush(other)?;
            seen.push(w.read(t.rank, 2 * round)?);
        }
    }
    w.unlock_all()?;
    let seen = t.gather(&seen)?;
    let blind = (0..ROUNDS).find(|&round| seen[round] + seen[ROUNDS + round] == 0);
    same(blind, None)?;
    w.free()
}

fn a_flushed_put_is_visible_to_a_third_rank(t: &Trial) -> Result<()> {
    const WORDS: usize = 9000;
    let w = t.window(WORDS)?;
    w.lock_all(NONE)?;
    if t.rank == 0 {
        w.put_words(1, 0, &pattern(0, WORDS))?;
        w.flush(1)?;
        w.put_words(2, 0, &[1])?;
    }
    if t.rank == 2 {
        w.await_word(0, 1)?;
        same(w.read(1, WORDS - 1)?, pattern(0, WORDS)[WORDS - 1])?;
    }
    w.unlock_all()?;
    w.free()
}
