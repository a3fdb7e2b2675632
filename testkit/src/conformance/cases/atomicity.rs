//! Accumulates are atomic for each element, whatever their sizes and routes, and keep their order.

use super::prelude::*;

/// One of each table and route, for the cases that cost the most.
const EACH_ROUTE: &[Memory] = &[Memory::Allocate, Memory::Heap, Memory::Mixed];

pub(super) const CASES: &[Case] = &[
    case!(no_ticket_is_handed_out_twice),
    case!(small_bulk_and_swapping_updates_of_one_word_all_count),
    case!(a_mebibyte_sum_is_atomic_beside_fetch_and_add).on(EACH_ROUTE),
    case!(elements_across_any_border_are_updated_whole).on(EACH_ROUTE),
    case!(a_no_op_with_no_origin_is_an_atomic_read),
    case!(one_origins_accumulates_keep_their_order),
    case!(ranks_accumulate_into_different_parts_of_one_target),
];

fn no_ticket_is_handed_out_twice(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    let rounds = w.rounds(120);
    let draw = |round: usize| match round % 2 {
        0 => w.fetch_op(Op::Sum, t.size - 1, 0, 1),
        _ => Ok(w.finish(w.get_update(Op::Sum, t.size - 1, 0, &[1])?)?[0]),
    };
    let mine: Vec<u64> = w.epoch(Epoch::LockAll, || (0..rounds).map(draw).collect())?;
    ensure(mine.is_sorted(), "one rank's tickets went backwards")?;
    let mut tickets = t.gather(&mine)?;
    tickets.sort_unstable();
    same_items(&tickets, &(0..(rounds * t.size) as u64).collect::<Vec<_>>())?;
    w.free()
}

/// Every rank adds `words` ones to rank 0, and one to its word `hot` in three more ways, each round.
fn mixed_sums(
    t: &Trial,
    words: usize,
    hot: usize,
    rounds: impl Fn(&Fixture) -> usize,
) -> Result<()> {
    let w = t.window(if t.rank == 0 { words } else { 0 })?;
    let (ones, rounds) = (vec![1; words], rounds(&w));
    w.epoch(Epoch::LockAll, || {
        for step in 0..4 * rounds {
            match (step + t.rank) % 4 {
                0 => w.update(Op::Sum, 0, 0, &ones)?,
                1 => w.update(Op::Sum, 0, hot, &[1])?,
                2 => drop(w.fetch_op(Op::Sum, 0, hot, 1)?),
                _ => {
                    let mut guess = 0;
                    t.repeat_until(|| {
                        let found = w.swap_if(0, hot, guess, guess + 1)?;
                        Ok(std::mem::replace(&mut guess, found) == found)
                    })?;
                }
            }
        }
        Ok(())
    })?;
    if t.rank == 0 {
        let mut expected = vec![(rounds * t.size) as u64; words];
        expected[hot] *= 4;
        w.holds(0, &expected)?;
    }
    w.free()
}

fn small_bulk_and_swapping_updates_of_one_word_all_count(t: &Trial) -> Result<()> {
    mixed_sums(t, 1024, 700, |w| w.rounds(32))
}

fn a_mebibyte_sum_is_atomic_beside_fetch_and_add(t: &Trial) -> Result<()> {
    mixed_sums(t, 1 << 17, 1 << 16, |_| t.share(4))
}

/// The elements are 16 bytes long and start 5 bytes past a multiple of 8, so one lies across every
/// power-of-two border: of cache lines, stripes, pages and packets. A torn update loses a carry.
fn elements_across_any_border_are_updated_whole(t: &Trial) -> Result<()> {
    const COUNT: usize = 4200;
    const STEP: u128 = u128::MAX / 3;
    let w = t.window(2 * COUNT + 2)?;
    let (steps, rounds) = (vec![STEP; COUNT], t.share(12));
    let straddlers = (2..=12).map(|power| (1 << power) - 1);
    let add = |first: usize, count| {
        let (from, at) = (steps.as_ptr().cast(), w.byte(0, 13 + 16 * first));
        // SAFETY: the origin has `COUNT` elements.
        unsafe { w.accumulate_elements(from, count, Element::U128, Op::Sum, 0, at) }
    };
    w.epoch(Epoch::LockAll, || {
        (0..2 * rounds).try_for_each(|step| match (step + t.rank) % 2 {
            0 => add(0, COUNT),
            _ => straddlers.clone().try_for_each(|index| add(index, 1)).and_then(|()| w.flush(0)),
        })
    })?;
    if t.rank == 0 {
        let mut expected = vec![STEP.wrapping_mul((rounds * t.size) as u128); COUNT];
        straddlers.for_each(|index| expected[index] = expected[index].wrapping_mul(2));
        same_items(&bytemuck::pod_collect_to_vec(&w.load::<u8>(13, 16 * COUNT)), &expected)?;
    }
    w.free()
}

fn a_no_op_with_no_origin_is_an_atomic_read(t: &Trial) -> Result<()> {
    const COUNT: usize = 40;
    let w = t.window(2 * COUNT + 1)?;
    let (datatype, at) = (Datatype::of(Element::U128), w.byte(0, 8));
    let nothing = Buffer { address: std::ptr::null_mut(), count: 0, datatype };
    let target = Target { rank: 0, displacement: at, count: COUNT, datatype };
    w.epoch(Epoch::LockAll, || {
        for round in 0..w.rounds(32) {
            // Both halves of each element are always equal.
            let halves = [(round * t.size + t.rank) as u64; 2 * COUNT];
            // SAFETY: origin and results have room for `COUNT` elements; results outlive the window.
            let reads = unsafe {
                w.accumulate(
                    Buffer { count: COUNT, datatype, ..buffer(&halves) },
                    target,
                    Op::Replace,
                )?;
                let all = w.fetch(2 * COUNT, |to| {
                    w.get_accumulate(
                        nothing,
                        Buffer { count: COUNT, datatype, ..to },
                        target,
                        Op::NoOp,
                    )
                })?;
                let one = w.fetch(2, |to| {
                    w.fetch_and_op(
                        std::ptr::null(),
                        to.address,
                        Element::U128,
                        Op::NoOp,
                        0,
                        at + 48,
                    )
                })?;
                [w.finish(all)?, w.finish(one)?].concat()
            };
            let torn = reads.chunks(2).find(|half| half[0] != half[1] || half[0] == u64::MAX);
            same(torn, None)?;
        }
        Ok(())
    })?;
    w.free()
}

fn one_origins_accumulates_keep_their_order(t: &Trial) -> Result<()> {
    const WORDS: usize = 9000;
    const LAST: usize = WORDS - 1;
    let w = t.window(WORDS)?;
    let reads = w.epoch(Epoch::Shared, || {
        w.update(Op::Replace, t.next, 0, &vec![3; WORDS])?;
        w.update(Op::Product, t.next, LAST, &[5])?;
        let after_small = w.get_update(Op::Sum, t.next, 0, &vec![1; WORDS])?;
        let after_bulk = w.get_update(Op::Replace, t.next, LAST, &[40])?;
        same(w.swap_if(t.next, LAST, 40, 50)?, 40)?;
        w.update(Op::BitXor, t.next, LAST, &[1])?;
        Ok([after_small, after_bulk])
    })?;
    same_items(&reads[0].words(), &[vec![3; LAST], vec![15]].concat())?;
    same_items(&reads[1].words(), &[16])?;
    w.holds(0, &[vec![4; LAST], vec![51]].concat())?;
    w.free()
}

/// The parts meet inside words, so an update that wrote back a whole word would undo a neighbour's.
fn ranks_accumulate_into_different_parts_of_one_target(t: &Trial) -> Result<()> {
    const PART: usize = 203;
    let w = t.window((PART * t.size).div_ceil(8))?;
    let (ones, at) = ([1u8; PART], w.byte(0, PART * t.rank));
    w.epoch(Epoch::Fence, || {
        // SAFETY: the origin has `PART` elements.
        let add =
            |_| unsafe { w.accumulate_elements(ones.as_ptr(), PART, Element::U8, Op::Sum, 0, at) };
        (0..50).try_for_each(add)
    })?;
    same_items(
        &w.load(0, PART * t.size),
        &vec![if t.rank == 0 { 50u8 } else { 0 }; PART * t.size],
    )?;
    w.free()
}
