//! Ranks are served whatever they are doing, and full queues never deadlock.

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    case!(a_target_that_computes_is_served).ranks(2).passive(),
    case!(a_target_that_sits_in_a_barrier_is_served).ranks(2),
    case!(polling_one_window_serves_the_others).ranks(2),
    case!(ranks_that_flood_each_other_with_gets_finish).on(&[
        Memory::Allocate,
        Memory::Heap,
        Memory::DynamicHeap,
        Memory::Mixed,
    ]),
];

/// Every passive call on rank 0, the last of which adds one to its first word.
fn visit(w: &Fixture) -> Result<()> {
    let words = pattern(w.rank(), 9000);
    w.locked(Exclusive, 0, || {
        w.put_words(0, 1, &words)?;
        w.flush(0)?;
        same_items(&w.finish(w.get_words(0, 1, words.len())?)?, &words)
    })?;
    w.lock_all(NONE)?;
    w.fetch_op(Op::Sum, 0, 0, 1)?;
    w.unlock_all()
}

/// The last rank is on another node than rank 0 if any is.
fn is_visitor(t: &Trial) -> bool {
    t.rank == 1 || t.next == 0
}

fn visitors(t: &Trial) -> u64 {
    t.size.min(3) as u64 - 1
}

fn a_target_that_computes_is_served(t: &Trial) -> Result<()> {
    let w = t.window(9001)?;
    // The target's part of the creation must have left it before it stops calling.
    w.barrier()?;
    if t.rank == 0 {
        // Two visits each: the first has then been unlocked, too.
        t.repeat_until(|| {
            std::thread::sleep(Duration::from_micros(100));
            Ok(w.load::<u64>(0, 1)[0] == 2 * visitors(t))
        })?;
    } else if is_visitor(t) {
        visit(&w).and_then(|()| visit(&w))?;
    }
    w.free()
}

fn a_target_that_sits_in_a_barrier_is_served(t: &Trial) -> Result<()> {
    let w = t.window(9001)?;
    if is_visitor(t) {
        t.dawdle();
        visit(&w)?;
    }
    t.barrier()?;
    w.holds(0, &[if t.rank == 0 { visitors(t) } else { 0 }])?;
    w.free()
}

fn polling_one_window_serves_the_others(t: &Trial) -> Result<()> {
    let (polled, other) = (t.window(1)?, t.window(1)?);
    other.store(0, &[7u64]);
    let polls: [fn(&Window) -> Result<()>; 4] =
        [Window::sync, Window::flush_all, |w| w.flush(0), |w| w.flush_local(0)];
    polled.epoch(Epoch::LockAll, || {
        for (round, poll) in (1..).zip(polls) {
            if t.rank == 0 {
                t.repeat_until(|| poll(&polled).map(|()| polled.load::<u64>(0, 1)[0] == round))?;
            } else if t.next == 0 {
                same(other.locked(Shared, 0, || other.read(0, 0))?, 7)?;
                polled.fetch_op(Op::Sum, 0, 0, 1)?;
            }
            polled.barrier()?;
        }
        Ok(())
    })?;
    other.free()?;
    polled.free()
}

fn ranks_that_flood_each_other_with_gets_finish(t: &Trial) -> Result<()> {
    const WORDS: usize = 8000;
    let count = t.share(128);
    let mut fetched = vec![0u64; 2 * count * WORDS];
    let into = fetched.as_mut_ptr();
    let w = t.window(WORDS)?;
    w.store(0, &pattern(t.rank, WORDS));
    let neighbour = |get: usize| [t.next, t.previous][get % 2];
    w.epoch(Epoch::LockAll, || {
        (0..2 * count).try_for_each(|get| {
            let (to, rank) = (into.wrapping_add(get * WORDS).cast(), neighbour(get));
            // SAFETY: the part is inside `fetched`, which outlives the window.
            unsafe { w.get_bytes(to, 8 * WORDS, rank, w.word(rank, 0)) }.map(drop)
        })
    })?;
    let expected = [0, 1].map(|get| pattern(neighbour(get), WORDS));
    for (part, expected) in fetched.chunks(WORDS).zip(expected.iter().cycle()) {
        same_items(part, expected)?;
    }
    w.free()
}
