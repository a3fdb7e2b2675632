//! Notified access: a signal is seen only after the data before it.

use super::prelude::*;
use transom::raw::COUNTERS;

pub(super) const CASES: &[Case] = &[
    case!(a_signal_follows_its_puts_and_accumulates),
    case!(counters_are_separate_and_add_up),
    case!(a_notified_ping_pong_needs_no_flush).ranks(2),
    case!(a_wait_times_out_or_tries).on(&[Memory::Allocate, Memory::Heap]),
];

#[track_caller]
fn await_counter(w: &Window, index: usize, at_least: u64) -> Result<()> {
    let in_time = w.wait_counter(index, at_least, Some(PATIENCE))?;
    ensure(in_time, format_args!("counter {index} never reached {at_least}"))
}

fn a_signal_follows_its_puts_and_accumulates(t: &Trial) -> Result<()> {
    const WORDS: usize = 5000;
    let w = t.window(WORDS + 3)?;
    let displacement = w.word(t.next, WORDS + 1);
    let signals = [
        (Signal::Counter(0), Epoch::LockAll),
        (Signal::Add { displacement, value: 2 }, Epoch::Fence),
        (Signal::Set { displacement, value: 3 }, Epoch::Shared),
        (Signal::Add { displacement, value: 1 }, Epoch::Pscw),
    ];
    for (round, (signal, epoch)) in (1..).zip(signals) {
        w.epoch(epoch, || {
            w.put_words(t.next, 0, &vec![round; WORDS])?;
            w.update(Op::Sum, t.next, WORDS, &[1])?;
            w.notify(t.next, signal)?;
            if round == 1 { await_counter(&w, 0, 1) } else { w.await_word(WORDS + 1, round) }?;
            w.holds(0, &vec![round; WORDS + 1])
        })?;
    }
    w.holds(WORDS + 1, &[4, 0])?;
    w.free()
}

fn counters_are_separate_and_add_up(t: &Trial) -> Result<()> {
    let w = t.window(0)?;
    w.epoch(Epoch::LockAll, || {
        refused(w.notify(0, Signal::Counter(COUNTERS)), ErrorClass::Arg, &[COUNTERS])?;
        (0..COUNTERS)
            .try_for_each(|index| (0..index).try_for_each(|_| w.notify(0, Signal::Counter(index))))
    })?;
    for index in 0..COUNTERS {
        same(w.counter(index)?, if t.rank == 0 { (index * t.size) as u64 } else { 0 })?;
    }
    refused(w.counter(COUNTERS), ErrorClass::Arg, &[COUNTERS])?;
    w.free()
}

fn a_notified_ping_pong_needs_no_flush(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    w.epoch(Epoch::LockAll, || {
        for ball in (1..=40).filter(|_| t.rank < 2) {
            if ball as usize % 2 == t.rank {
                // The first serve finds its receiver asleep.
                (ball == 1).then(|| t.dawdle());
                w.put_words(1 - t.rank, 0, &[ball])?;
                w.notify(1 - t.rank, Signal::Counter(3))?;
            } else {
                await_counter(&w, 3, ball.div_ceil(2))?;
                w.holds(0, &[ball])?;
            }
        }
        Ok(())
    })?;
    w.free()
}

fn a_wait_times_out_or_tries(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    w.epoch(Epoch::Fence, || w.notify(t.next, Signal::Counter(1)))?;
    for limit in [Duration::ZERO, Duration::from_millis(2)] {
        same(w.wait_counter(1, 1, Some(limit))?, true)?;
        let asked = Instant::now();
        same(w.wait_counter(1, 2, Some(limit))?, false)?;
        same(t.engine().wait_until("nothing", Some(limit), || false)?, false)?;
        ensure(asked.elapsed() >= 2 * limit, "a timed wait gave up early")?;
    }
    same(w.wait_counter(1, 1, None)?, true)?;
    w.free()
}
