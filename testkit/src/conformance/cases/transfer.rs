//! Puts, gets and accumulates move the right bytes, and no others.

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    case!(every_operation_works_in_every_epoch),
    case!(every_length_and_alignment_moves_exactly),
    case!(every_rank_reaches_every_rank),
    case!(an_origin_buffer_is_free_when_the_call_returns),
    case!(thousands_of_small_operations_fit_in_one_epoch),
    case!(compare_and_swap_works_at_every_width),
    case!(an_origin_may_lie_in_the_window_itself),
];

fn every_operation_works_in_every_epoch(t: &Trial) -> Result<()> {
    let w = t.window(8)?;
    let (me, next, previous) = (t.rank as u64, t.next as u64, t.previous as u64);
    for epoch in Epoch::ALL {
        w.store(0, &[0, me + 10, 20, 30, 40, 50, 60, 70]);
        let (got, old) = w.epoch(epoch, || {
            // SAFETY: origins are arrays of the target's length; results outlive the window.
            unsafe {
                w.put(buffer(&[me + 1]), w.target(t.next, 0, 1))?;
                let got = w.fetch(1, |to| w.get(to, w.target(t.next, 1, 1)))?;
                w.accumulate(buffer(&[me]), w.target(t.next, 2, 1), Op::Sum)?;
                let old = w.fetch(1, |to| {
                    w.get_accumulate(buffer(&[me]), to, w.target(t.next, 3, 1), Op::Replace)
                })?;
                same(w.fetch_op(Op::Product, t.next, 4, 2)?, 40)?;
                same(w.swap_if(t.next, 5, 50, me)?, 50)?;
                same(w.swap_if(t.next, 6, 61, me)?, 60)?;
                Ok((got, old))
            }
        })?;
        same((epoch, got.words(), old.words()), (epoch, vec![next + 10], vec![30]))?;
        let expected = vec![previous + 1, me + 10, 20 + previous, previous, 80, previous, 60, 70];
        same((epoch, w.load(0, 8)), (epoch, expected))?;
    }
    w.free()
}

fn every_length_and_alignment_moves_exactly(t: &Trial) -> Result<()> {
    let lengths = (0..=17).chain([31, 32, 33, 63, 64, 65, 127, 129, 255, 257, 1000, 4097]);
    // Each piece is followed by a byte that nothing may write.
    let (mut pieces, mut end) = (Vec::new(), 0usize);
    for len in lengths.chain([32_768, 70_001]) {
        pieces.push(end..end + len);
        end += len + 1;
    }
    let words = end.div_ceil(8);
    let image = |rank: usize| {
        let mut image: Vec<u8> = bytemuck::pod_collect_to_vec(&pattern(rank, words));
        pieces.iter().for_each(|piece| image[piece.end] = 0);
        image[end..].fill(0);
        image
    };
    let (mine, sent) = (pattern(t.rank, words), image(t.rank));
    let mut fetched = vec![0u8; words * 8];
    let w = t.window(words)?;
    w.epoch(Epoch::Fence, || {
        pieces.iter().try_for_each(|piece| {
            let from = mine.as_ptr().cast::<u8>().wrapping_add(piece.start);
            // SAFETY: the piece is inside `mine`.
            unsafe { w.put_bytes(from, piece.len(), t.next, w.byte(t.next, piece.start)) }
        })
    })?;
    same_items(&w.load(0, words * 8), &image(t.previous))?;
    w.store(0, &pattern(t.previous, words));
    let into = fetched.as_mut_ptr();
    w.epoch(Epoch::Shared, || {
        pieces.iter().try_for_each(|piece| {
            let (to, at) = (into.wrapping_add(piece.start), w.byte(t.next, piece.start));
            // SAFETY: the piece is inside `fetched`, which outlives the window.
            unsafe { w.get_bytes(to, piece.len(), t.next, at) }.map(drop)
        })
    })?;
    same_items(&fetched, &sent)?;
    w.free()
}

fn every_rank_reaches_every_rank(t: &Trial) -> Result<()> {
    let w = t.window(t.size + 1)?;
    for (round, epoch) in [(1, Epoch::Fence), (2, Epoch::LockAll)] {
        let word = |from: usize, to: usize| (round << 40 | from << 20 | to) as u64;
        w.store(t.size, &[word(t.rank, t.rank)]);
        let fetches: Vec<_> = w.epoch(epoch, || {
            (0..t.size).try_for_each(|to| w.put_words(to, t.rank, &[word(t.rank, to)]))?;
            (0..t.size).map(|rank| w.get_words(rank, t.size, 1)).collect()
        })?;
        w.holds(0, &(0..t.size).map(|from| word(from, t.rank)).collect::<Vec<_>>())?;
        for (rank, fetch) in fetches.iter().enumerate() {
            same(fetch.words()[0], word(rank, rank))?;
        }
    }
    w.free()
}

fn an_origin_buffer_is_free_when_the_call_returns(t: &Trial) -> Result<()> {
    const LARGE: usize = 6000;
    let w = t.window(2 * (LARGE + 1))?;
    w.epoch(Epoch::Exclusive, || {
        for (word, count) in [(0, 1), (2, LARGE)] {
            let mut origin = vec![1; count];
            w.put_words(t.next, word, &origin)?;
            origin.fill(2);
            w.update(Op::Sum, t.next, word + count, &origin)?;
            origin.fill(3);
            std::hint::black_box(origin);
        }
        Ok(())
    })?;
    w.holds(0, &[vec![1, 2], vec![1; LARGE], vec![2; LARGE]].concat())?;
    w.free()
}

fn thousands_of_small_operations_fit_in_one_epoch(t: &Trial) -> Result<()> {
    let count = t.share(4000);
    let w = t.window(count + 1)?;
    w.epoch(Epoch::Pscw, || {
        pattern(t.rank, count).into_iter().enumerate().try_for_each(|(word, value)| {
            w.put_words(t.next, word, &[value])?;
            w.update(Op::Sum, t.next, count, &[1])
        })
    })?;
    w.holds(0, &pattern(t.previous, count))?;
    w.holds(count, &[count as u64])?;
    w.free()
}

fn compare_and_swap_works_at_every_width(t: &Trial) -> Result<()> {
    use Element::{Byte, I8, I16, I32, I64, U8, U16, U32, U64};
    let elements = [I8, U8, Byte, I16, U16, I32, U32, I64, U64];
    let w = t.window(2 * elements.len())?;
    w.store(0, &vec![0x11u8; 16 * elements.len()]);
    w.epoch(Epoch::LockAll, || {
        for (slot, element) in elements.into_iter().enumerate() {
            let (at, width) = (w.byte(t.next, 16 * slot + 8), element.size());
            let mut near_miss = [0x11u8; 8];
            near_miss[width - 1] = 0x91;
            // Only the second comparison succeeds.
            for (expected, new, old) in
                [(near_miss, 0x22u8, 0x11), ([0x11; 8], 0x33, 0x11), ([0x11; 8], 0x44, 0x33)]
            {
                let (new, expected) = (&[new; 8], expected.as_ptr());
                // SAFETY: all three are a word long, and the result outlives the window.
                let fetch = w.fetch(1, |to| unsafe {
                    w.compare_and_swap(new.as_ptr(), expected, to.address, element, t.next, at)
                })?;
                let mut untouched_beyond = [0xff; 8];
                untouched_beyond[..width].fill(old);
                same((element, w.finish(fetch)?[0].to_ne_bytes()), (element, untouched_beyond))?;
            }
        }
        Ok(())
    })?;
    for (slot, element) in elements.into_iter().enumerate() {
        let mut expected = [0x11u8; 16];
        expected[8..8 + element.size()].fill(0x33);
        same_items(&w.load(16 * slot, 16), &expected)?;
    }
    w.free()
}

fn an_origin_may_lie_in_the_window_itself(t: &Trial) -> Result<()> {
    const PART: usize = 600;
    let w = t.window(3 * PART)?;
    w.store(0, &pattern(t.rank, PART));
    // SAFETY: origin and result are parts of this rank's memory that no one else writes.
    w.epoch(Epoch::Fence, || unsafe {
        w.put_bytes(w.local(), PART * 8, t.next, w.word(t.next, PART))?;
        w.get_bytes(w.local().add(2 * PART * 8), PART * 8, t.next, w.word(t.next, 0))
    })?;
    w.holds(0, &[t.rank, t.previous, t.next].map(|rank| pattern(rank, PART)).concat())?;
    w.free()
}
