//! Shared windows, and `shared_query` on every flavour.

use super::prelude::*;
use transom::raw::TableKind;

pub(super) const CASES: &[Case] = &[
    case!(segments_are_contiguous_even_when_empty).on(&[Memory::Shared]),
    case!(stores_and_operations_meet_in_a_noncontiguous_window).on(&[Memory::Shared]),
    case!(shared_query_gives_the_right_block_or_size_zero).on(&Memory::FIXED),
    case!(a_shared_window_across_nodes_is_refused_everywhere).once(),
];

fn segments_are_contiguous_even_when_empty(t: &Trial) -> Result<()> {
    let size = |rank: usize| [0, 13, 0, 4099][rank % 4];
    let w = Fixture::new(t, Memory::Shared, size(t.rank), t.rank + 1, &Hints::default())?;
    let mut expected = w.shared_query(Some(0))?.base;
    for rank in 0..t.size {
        let segment = w.shared_query(Some(rank))?;
        same((segment.base, segment.size, segment.unit), (expected, size(rank), rank + 1))?;
        ensure(rank != t.rank || w.base() == expected, "the base is not this rank's position")?;
        expected = expected.wrapping_add(segment.size);
    }
    // The null rank stands for the first one that has memory.
    let first = w.shared_query(None)?;
    match t.size {
        1 => same(first.size, 0)?,
        _ => same((first.base, first.size), (w.shared_query(Some(1))?.base, 13))?,
    }
    w.free()
}

fn stores_and_operations_meet_in_a_noncontiguous_window(t: &Trial) -> Result<()> {
    let mut hints = Hints::default();
    hints.set("alloc_shared_noncontig", "true")?;
    let w = Fixture::new(t, Memory::Shared, 24, 1, &hints)?;
    let theirs = w.shared_query(Some(t.next))?;
    same((theirs.size, theirs.base as usize % 64), (24, 0))?;
    let word = |index| theirs.base.cast::<u64>().wrapping_add(index);
    w.epoch(Epoch::LockAll, || {
        // SAFETY: the segment has three aligned words, which only this rank uses now.
        unsafe { word(0).write_volatile(7) };
        w.sync()?;
        same(w.read(t.next, 0)?, 7)?;
        w.put_words(t.next, 1, &[8])?;
        w.flush(t.next)?;
        // SAFETY: the word is aligned, and no rank writes it now.
        same(unsafe { word(1).read_volatile() }, 8)
    })?;
    w.holds(0, &[7, 8, 0])?;
    w.free()
}

fn shared_query_gives_the_right_block_or_size_zero(t: &Trial) -> Result<()> {
    let w = t.window(t.rank + 1)?;
    w.store(t.rank, &[t.rank as u64 + 1]);
    w.barrier()?;
    for rank in (0..t.size).map(Some).chain([None]) {
        let segment = w.shared_query(rank)?;
        let mapped = w.table() == TableKind::Direct || t.memory == Memory::Shared;
        if segment.size == 0 {
            ensure(!mapped && rank != Some(t.rank), format_args!("{rank:?} has no segment"))?;
            continue;
        }
        // The size tells whose segment the null rank got.
        let owner = rank.unwrap_or(segment.size / 8 - 1);
        same((segment.size, segment.unit, t.is_local(owner)), (8 * owner + 8, 1, true))?;
        // SAFETY: the segment has `owner + 1` aligned words, which no one writes any more.
        same(unsafe { *segment.base.cast::<u64>().add(owner) }, owner as u64 + 1)?;
    }
    refused(w.shared_query(Some(t.size)), ErrorClass::Rank, &[t.size])?;
    w.free()
}

fn a_shared_window_across_nodes_is_refused_everywhere(t: &Trial) -> Result<()> {
    let window = Window::allocate_shared(t.communicator, 8, 1, &Hints::default());
    match t.engine().spans_nodes() {
        true => refused(window, ErrorClass::RmaShared, &[]),
        false => window?.free(),
    }
}
