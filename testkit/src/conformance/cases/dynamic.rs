//! Dynamic windows: regions come and go locally, and are exact to the byte.

use super::prelude::*;

const DYNAMIC: &[Memory] = &[Memory::DynamicHeap, Memory::DynamicAllocMem];

pub(super) const CASES: &[Case] = &[
    case!(a_region_is_exact_to_the_byte_and_gone_when_detached).on(DYNAMIC),
    case!(an_operation_may_span_adjacent_regions_but_no_gap).on(DYNAMIC),
    case!(regions_are_not_capped).on(DYNAMIC),
    case!(a_region_attached_during_an_epoch_is_reached).on(DYNAMIC),
    case!(a_region_attached_under_a_lock_is_there_for_the_next_holder).on(DYNAMIC).ranks(2),
    case!(one_request_may_reach_regions_of_both_kinds).on(DYNAMIC),
    case!(bad_attaches_and_detaches_are_refused).on(DYNAMIC),
];

/// A window of `words` words with nothing attached.
#[track_caller]
fn detached<'a>(t: &'a Trial, words: usize) -> Result<Fixture<'a>> {
    let w = t.window(words)?;
    w.detach(w.local())?;
    Ok(w)
}

fn attach(w: &Fixture, offset: usize, len: usize) -> Result<()> {
    // SAFETY: the cases name ranges of the fixture's block, which outlives the window.
    unsafe { w.attach(w.local().add(offset), len) }
}

/// Puts `len` bytes of `value`. A target that is reached by packets refuses only at the flush.
fn fill(w: &Fixture, rank: usize, offset: usize, len: usize, value: u8) -> Result<()> {
    // SAFETY: the origin has `len` bytes.
    unsafe { w.put_bytes(vec![value; len].as_ptr(), len, rank, w.byte(rank, offset)) }?;
    w.flush(rank)
}

fn a_region_is_exact_to_the_byte_and_gone_when_detached(t: &Trial) -> Result<()> {
    let w = detached(t, 4)?;
    attach(&w, 3, 10)?;
    w.epoch(Epoch::Shared, || {
        fill(&w, t.next, 3, 10, 1)?;
        refused(fill(&w, t.next, 2, 2, 2), ErrorClass::RmaRange, &[])?;
        refused(fill(&w, t.next, 12, 2, 2), ErrorClass::RmaRange, &[])
    })?;
    // The origin has used the old region, and must not go on using it.
    w.detach(w.local().wrapping_add(3))?;
    attach(&w, 8, 12)?;
    w.epoch(Epoch::Shared, || {
        refused(fill(&w, t.next, 3, 1, 3), ErrorClass::RmaRange, &[])?;
        let get = w.get_words(t.next, 0, 1).and_then(|_| w.flush(t.next));
        refused(get, ErrorClass::RmaRange, &[])?;
        // The request fails too, although a flush has reported the refusal first.
        let wait = w.get_words(t.next, 0, 1).and_then(|fetch| {
            refused(w.flush(t.next), ErrorClass::RmaRange, &[])?;
            w.finish(fetch)
        });
        refused(wait, ErrorClass::RmaRange, &[])?;
        fill(&w, t.next, 12, 8, 4)
    })?;
    same_items(&w.load::<u8>(0, 32), &[&[0; 3][..], &[1; 9], &[4; 8], &[0; 12]].concat())?;
    w.free()
}

fn an_operation_may_span_adjacent_regions_but_no_gap(t: &Trial) -> Result<()> {
    const WORDS: usize = 9000;
    let w = detached(t, WORDS + 2)?;
    // The first border is inside a word, and the word after the third region is left out.
    for (offset, len) in [(12, 500), (0, 12), (512, 8 * WORDS - 512), (8 * WORDS + 8, 8)] {
        attach(&w, offset, len)?;
    }
    let old = w.epoch(Epoch::Exclusive, || {
        w.update(Op::Replace, t.next, 0, &vec![u64::MAX; WORDS])?;
        let old = w.finish(w.get_update(Op::Sum, t.next, 0, &vec![3; WORDS])?)?;
        refused(fill(&w, t.next, 8 * WORDS - 8, 24, 9), ErrorClass::RmaRange, &[])?;
        // However many packets an operation takes, none of it is written if its end is outside.
        refused(fill(&w, t.next, 0, 8 * WORDS + 1, 9), ErrorClass::RmaRange, &[])?;
        // A datatype may step over the gap.
        let datatype = &Datatype::vector(2, 1, 2, Datatype::of(Element::U64))?;
        let target = Target { count: 1, datatype, ..w.target(t.next, WORDS - 1, 1) };
        // SAFETY: the origin has the target's two words.
        unsafe { w.put(buffer(&[5u64, 6]), target) }?;
        Ok(old)
    })?;
    same_items(&old, &vec![u64::MAX; WORDS])?;
    w.holds(0, &[vec![2; WORDS - 1], vec![5, 0, 6]].concat())?;
    w.free()
}

fn regions_are_not_capped(t: &Trial) -> Result<()> {
    let count = t.share(2000);
    let w = detached(t, 2 * count)?;
    (0..count).rev().try_for_each(|region| attach(&w, 16 * region, 8))?;
    w.epoch(Epoch::Fence, || {
        (0..count).try_for_each(|region| w.put_words(t.next, 2 * region, &[region as u64]))
    })?;
    (0..count).try_for_each(|region| w.detach(w.local().wrapping_add(16 * region)))?;
    w.holds(0, &(0..count as u64).flat_map(|region| [region, 0]).collect::<Vec<_>>())?;
    w.free()
}

/// As in a distributed list: a rank attaches a node, and publishes its address through the window.
fn a_region_attached_during_an_epoch_is_reached(t: &Trial) -> Result<()> {
    let kinds = [Memory::Heap, Memory::AllocMem, Memory::Stack];
    let nodes = kinds.map(|memory| Block::new(t.engine(), t.stack, memory, 8));
    let nodes = nodes.into_iter().collect::<Result<Vec<_>>>()?;
    let w = t.window(nodes.len())?;
    w.epoch(Epoch::LockAll, || {
        for (word, node) in nodes.iter().enumerate() {
            // SAFETY: the node outlives the window.
            unsafe { w.attach(node.base, 8) }?;
            w.update(Op::Replace, t.previous, word, &[node.base as u64])?;
            w.flush(t.previous)?;
            w.await_word(word, 1)?;
            let address = w.fetch_op(Op::NoOp, t.rank, word, 0)? as usize;
            // SAFETY: the origin is one word.
            unsafe { w.put_bytes((word as u64 + 1).to_ne_bytes().as_ptr(), 8, t.next, address) }?;
        }
        Ok(())
    })?;
    // SAFETY: each node is one aligned word, which no one writes any more.
    let values: Vec<u64> = nodes.iter().map(|node| unsafe { *node.base.cast() }).collect();
    same_items(&values, &[1, 2, 3])?;
    w.free()
}

fn a_region_attached_under_a_lock_is_there_for_the_next_holder(t: &Trial) -> Result<()> {
    const WORDS: usize = 9000;
    let w = detached(t, WORDS)?;
    for all in [false, true] {
        if t.rank == 0 {
            w.lock(Exclusive, 0, NONE)?;
        }
        w.barrier()?;
        let words = pattern(all.into(), WORDS);
        if t.rank == 0 {
            t.dawdle();
            attach(&w, 0, 8 * WORDS)?;
            w.unlock(0)?;
        } else if t.next == 0 {
            if all { w.lock_all(NONE) } else { w.lock(Shared, 0, NONE) }?;
            w.put_words(0, 0, &words)?;
            if all { w.unlock_all() } else { w.unlock(0) }?;
        }
        w.barrier()?;
        if t.rank == 0 {
            w.holds(0, &words)?;
            w.detach(w.local())?;
        }
    }
    w.free()
}

/// One region is reached by packets and the other by loads, in either order.
fn one_request_may_reach_regions_of_both_kinds(t: &Trial) -> Result<()> {
    let other = if t.memory == Memory::DynamicHeap { Memory::AllocMem } else { Memory::Heap };
    let second = Block::new(t.engine(), t.stack, other, 8)?;
    let w = t.window(1)?;
    // SAFETY: the block outlives the window.
    unsafe { w.attach(second.base, 8) }?;
    let addresses = [w.word(t.next, 0) as isize, t.gather(&[second.base as u64])?[t.next] as isize];
    let datatype = &Datatype::hindexed(&addresses.map(|at| (1, at)), Datatype::of(Element::U64))?;
    let target = Target { rank: t.next, displacement: 0, count: 1, datatype };
    // SAFETY: origins and results are two words, and the results outlive the window.
    w.epoch(Epoch::Shared, || unsafe {
        w.accumulate(buffer(&[3u64, 4]), target, Op::Sum)?;
        let old = w.fetch(2, |to| w.rget_accumulate(buffer(&[5u64, 6]), to, target, Op::Sum))?;
        same_items(&w.finish(old)?, &[3, 4])?;
        same_items(&w.finish(w.fetch(2, |to| w.rget(to, target))?)?, &[8, 10])
    })?;
    w.free()
}

fn bad_attaches_and_detaches_are_refused(t: &Trial) -> Result<()> {
    let w = detached(t, 8)?;
    attach(&w, 16, 16)?;
    for (offset, len) in [(16, 16), (8, 9), (31, 8), (0, 64), (20, 1)] {
        refused(attach(&w, offset, len), ErrorClass::RmaAttach, &[])?;
    }
    ensure(w.detach(w.local().wrapping_add(17)).is_err(), "an inner address was detached")?;
    attach(&w, 40, 0)?;
    w.detach(w.local().wrapping_add(40))?;
    w.epoch(Epoch::Fence, || w.put_words(t.next, 2, &[1, 2]))?;
    w.holds(2, &[1, 2])?;
    let fixed = Fixture::new(t, Memory::Heap, 8, 1, &Hints::default())?;
    refused(attach(&fixed, 0, 8), ErrorClass::RmaFlavor, &[])?;
    refused(fixed.detach(fixed.local()), ErrorClass::RmaFlavor, &[])?;
    fixed.free()?;
    w.free()
}
