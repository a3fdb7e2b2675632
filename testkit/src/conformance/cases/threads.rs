//! Any thread may call, and the threads of a rank share its epochs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    case!(threads_share_a_passive_epoch).threads(),
    case!(threads_lock_different_targets).threads().ranks(2),
    case!(a_flush_does_not_wait_for_what_another_thread_issues_later).threads(),
    case!(two_threads_do_pscw_on_two_windows).threads(),
    case!(a_thread_that_waits_does_not_block_the_others).threads(),
    case!(gets_that_wait_for_a_lock_do_not_hold_up_another_window)
        .threads()
        .ranks(2)
        .on(&[Memory::Heap]),
];

/// Runs `work(0)` and `work(1)` on two new threads.
fn in_two_threads(work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let work = &work;
    thread::scope(|scope| {
        [0, 1].map(|index| scope.spawn(move || work(index))).map(|thread| thread.join())
    })
    .into_iter()
    .try_for_each(|outcome| outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

fn threads_share_a_passive_epoch(t: &Trial) -> Result<()> {
    let w = t.window(5)?;
    let rounds = t.share(40) as u64;
    w.epoch(Epoch::Shared, || {
        in_two_threads(|thread| {
            for round in 1..=rounds {
                w.put_words(t.next, thread, &[round])?;
                w.update(Op::Sum, t.next, 4, &[1])?;
                w.flush(t.next)?;
                same(w.read(t.next, thread)?, round)?;
            }
            // Left for the main thread's unlock to complete.
            w.put_words(t.next, 2 + thread, &[7])
        })
    })?;
    w.holds(0, &[rounds, rounds, 7, 7, 2 * rounds])?;
    w.free()
}

fn threads_lock_different_targets(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    let rounds = t.share(16);
    in_two_threads(|rank| {
        let increment = || w.put_words(rank, 0, &[w.read(rank, 0)? + 1]);
        (0..rounds).try_for_each(|_| w.locked(Exclusive, rank, increment))
    })?;
    w.barrier()?;
    w.holds(0, &[if t.rank < 2 { (rounds * t.size) as u64 } else { 0 }])?;
    w.free()
}

fn a_flush_does_not_wait_for_what_another_thread_issues_later(t: &Trial) -> Result<()> {
    let w = t.window(2)?;
    let flushed = AtomicBool::new(false);
    let stream = || t.repeat_until(|| w.get_words(t.next, 1, 1).map(|_| flushed.load(Relaxed)));
    let flush = || {
        let outcome = (1..=3)
            .try_for_each(|round| w.put_words(t.next, 0, &[round]).and_then(|()| w.flush_all()));
        flushed.store(true, Relaxed);
        outcome
    };
    w.epoch(Epoch::LockAll, || match t.rank {
        0 => in_two_threads(|thread| if thread == 0 { stream() } else { flush() }),
        _ => Ok(()),
    })?;
    w.holds(0, &[if t.previous == 0 { 3 } else { 0 }])?;
    w.free()
}

fn two_threads_do_pscw_on_two_windows(t: &Trial) -> Result<()> {
    let windows = [t.window(1)?, t.window(1)?];
    in_two_threads(|thread| {
        let w = &windows[thread];
        (1..=6)
            .try_for_each(|step| {
                w.epoch(Epoch::Pscw, || w.put_words(t.next, 0, &[step]))?;
                w.holds(0, &[step])
            })
            // Or the peers' threads would wait for this one for ever.
            .inspect_err(|_| w.abandon())
    })?;
    windows.iter().try_for_each(|w| w.free())
}

fn a_thread_that_waits_does_not_block_the_others(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    w.epoch(Epoch::LockAll, || {
        in_two_threads(|thread| {
            if thread == 0 {
                return same(w.wait_counter(0, 1, Some(PATIENCE))?, true);
            }
            t.dawdle();
            w.fetch_op(Op::Sum, t.next, 0, 1)?;
            w.notify(t.next, Signal::Counter(0))
        })
    })?;
    w.holds(0, &[1])?;
    w.free()
}

/// Rank 0 keeps one window locked until a long get from the other has finished.
fn gets_that_wait_for_a_lock_do_not_hold_up_another_window(t: &Trial) -> Result<()> {
    const WORDS: usize = 150_000;
    let words = if t.rank == 0 { WORDS } else { 0 };
    let windows @ [locked, open] = &[t.window(words)?, t.window(words)?];
    if t.rank == 0 {
        locked.lock(Exclusive, 0, NONE)?;
    }
    t.barrier()?;
    if t.rank == 0 {
        open.await_word(0, 1)?;
        locked.unlock(0)?;
    } else if t.next == 0 {
        in_two_threads(|thread| {
            let w = &windows[thread];
            (0..20 * thread).for_each(|_| t.dawdle());
            w.locked(Shared, 0, || {
                w.finish(w.get_words(0, 0, WORDS)?)?;
                w.put_words(0, 0, &[1])
            })
        })?;
    }
    windows.iter().try_for_each(|w| w.free())
}
