//! Long puts and gets, which a host may move by its own one-sided transfers, beside short ones.

use super::prelude::*;

const KINDS: &[Memory] = &[Memory::Allocate, Memory::Heap, Memory::DynamicHeap];

pub(super) const CASES: &[Case] = &[
    case!(every_epoch_orders_long_and_short_puts).on(KINDS),
    case!(a_signal_follows_long_puts_and_gets).on(KINDS),
    case!(an_abandoned_window_is_left_alone).ranks(2).on(&[Memory::Heap, Memory::DynamicHeap]),
];

/// More than any of the hosts here sends in frames.
const WORDS: usize = 20_000;

fn every_epoch_orders_long_and_short_puts(t: &Trial) -> Result<()> {
    let w = t.window(WORDS)?;
    for (round, epoch) in Epoch::ALL.into_iter().enumerate() {
        let mut source = pattern(round, WORDS);
        w.epoch(epoch, || w.put_words(t.next, WORDS - 1, &[1]))?;
        w.epoch(epoch, || {
            w.put_words(t.next, 0, &source)?;
            // The buffer is free again.
            source.fill(0);
            Ok(())
        })?;
        w.holds(0, &pattern(round, WORDS))?;
        let fetch = w.epoch(epoch, || w.get_words(t.next, 0, WORDS))?;
        same_items(&fetch.words(), &pattern(round, WORDS))?;
    }
    // Nothing separates these but the fences.
    w.fence(NONE)?;
    for round in 0..3 {
        w.put_words(t.next, 7, &[1])?;
        w.fence(NONE)?;
        w.put_words(t.next, 0, &pattern(round, WORDS))?;
        w.fence(NONE)?;
        w.put_words(t.next, WORDS - 1, &[2])?;
        w.fence(NONE)?;
        w.holds(0, &[&pattern(round, WORDS - 1)[..], &[2]].concat())?;
        w.fence(NONE)?;
    }
    w.free()
}

fn a_signal_follows_long_puts_and_gets(t: &Trial) -> Result<()> {
    let w = t.window(3 * WORDS + 1)?;
    w.store(2 * WORDS, &pattern(9, WORDS));
    let fetch = w.epoch(Epoch::LockAll, || {
        w.put_words(t.next, 0, &pattern(1, WORDS))?;
        w.put_words(t.next, WORDS, &pattern(2, WORDS))?;
        let fetch = w.get_words(t.next, 2 * WORDS, WORDS)?;
        w.notify(t.next, Signal::Set { displacement: w.word(t.next, 3 * WORDS), value: 1 })?;
        w.await_word(3 * WORDS, 1)?;
        w.holds(0, &[pattern(1, WORDS), pattern(2, WORDS)].concat())?;
        w.store(2 * WORDS, &vec![0u64; WORDS]);
        Ok(fetch)
    })?;
    same_items(&fetch.words(), &pattern(9, WORDS))?;
    w.free()
}

/// Rank 0 abandons the window under the others' traffic. Its memory and their buffers must be still
/// from the moment that each has been told so.
fn an_abandoned_window_is_left_alone(t: &Trial) -> Result<()> {
    // Each origin has a place of its own for each of the four puts between two flushes.
    let source = 4 * (t.size - 1) * WORDS;
    let w = t.window(source + WORDS)?;
    let mut fetched = vec![0u64; 4 * WORDS];
    let into = fetched.as_mut_ptr();
    if t.rank == 0 {
        w.await_word(0, 2)?;
        w.abandon();
        w.store(0, &vec![0u64; source + WORDS]);
    } else {
        let stream = |round| {
            let place = (round as usize + 2) % 4 * WORDS;
            w.put_words(0, 4 * (t.rank - 1) * WORDS + place, &vec![round; WORDS])?;
            // SAFETY: `fetched` has the place, and is not touched until a call has failed.
            unsafe { w.get_bytes(into.add(place).cast(), 8 * WORDS, 0, w.word(0, source)) }?;
            if round % 4 == 0 { w.flush(0) } else { Ok(()) }
        };
        let streamed: Result<()> = w.lock_all(NONE).and_then(|()| (1..).try_for_each(stream));
        ensure(streamed.is_err(), "the calls on an abandoned window succeed")?;
        // A refusal may have come ahead of the window's failure.
        t.repeat_until(|| Ok(w.sync().is_err() && w.flush(0).is_err()))?;
        fetched.fill(7);
    }
    t.barrier()?;
    t.dawdle();
    if t.rank == 0 {
        w.holds(0, &vec![0; source + WORDS])
    } else {
        same_items(&fetched, &vec![7; 4 * WORDS])
    }
}
