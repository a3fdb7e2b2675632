//! Making and freeing windows: their shapes, attributes and function tables.

use super::prelude::*;
use transom::raw::{Route, TableKind};

pub(super) const CASES: &[Case] = &[
    case!(attributes_describe_the_window),
    case!(sizes_and_units_may_differ_by_rank_or_be_zero).on(&Memory::FIXED),
    case!(all_ranks_choose_the_table_that_their_memory_allows),
    case!(windows_of_both_tables_are_alive_at_once).once(),
    case!(windows_may_overlap).on(&Memory::FIXED),
    case!(a_window_may_cover_any_subgroup),
    case!(free_waits_for_the_ranks_that_still_address_this_one).ranks(2),
    case!(reused_memory_is_zeroed_again).on(&[Memory::Allocate, Memory::Shared]),
    case!(thousands_of_windows_are_alive_at_once).on(&[Memory::Allocate, Memory::Heap]),
    case!(an_abandoned_window_fails_its_peers_and_no_other).ranks(2),
];

fn attributes_describe_the_window(t: &Trial) -> Result<()> {
    let w = Fixture::new(t, t.memory, 96, 4, &Hints::default())?;
    let expected = match t.memory {
        Memory::Allocate => (Flavor::Allocate, w.local(), 96, 4),
        Memory::Shared => (Flavor::Shared, w.local(), 96, 4),
        memory if memory.is_dynamic() => (Flavor::Dynamic, std::ptr::null_mut(), 0, 1),
        _ => (Flavor::Create, w.local(), 96, 4),
    };
    same((w.flavor(), w.base(), w.size(), w.unit()), expected)?;
    same(w.rank(), t.rank)?;
    ensure(w.group().iter().eq(t.communicator.group().iter()), "the group is not the creator's")?;
    w.set_name("halo");
    same(&*w.name(), "halo")?;
    w.free()
}

fn sizes_and_units_may_differ_by_rank_or_be_zero(t: &Trial) -> Result<()> {
    let unit = |rank: usize| [8, 3, 1, 24][rank % 4];
    let units = |rank: usize| [5, 100, 0][rank % 3];
    let size = |rank: usize| if units(rank) == 0 { 0 } else { units(rank) * unit(rank) + 8 };
    let w = Fixture::new(t, t.memory, size(t.rank), unit(t.rank), &Hints::default())?;
    let value = [t.rank as u64 + 1];
    w.epoch(Epoch::Fence, || {
        // SAFETY: the origin is one word.
        let put = |len, at| unsafe { w.put_bytes(value.as_ptr().cast(), len, t.next, at) };
        put(size(t.next).min(8), units(t.next))?;
        refused(put(8, units(t.next) + 1), ErrorClass::RmaRange, &[size(t.next)])
    })?;
    let mut expected = vec![0; size(t.rank)];
    if let Some(last) = expected.last_chunk_mut() {
        *last = (t.previous as u64 + 1).to_ne_bytes();
    }
    same_items(&w.load(0, size(t.rank)), &expected)?;
    w.free()?;
    let empty = t.window(0)?;
    empty.epoch(Epoch::Exclusive, || empty.put_words(t.next, 0, &[]))?;
    empty.free()
}

/// The table of a window in which every rank's memory is registered, or not.
fn table(t: &Trial, registered: bool) -> TableKind {
    let by_loads = t.size == 1 || t.engine().settings().route != Route::Messages;
    let direct = registered && by_loads && (0..t.size).all(|rank| t.is_local(rank));
    if direct { TableKind::Direct } else { TableKind::Generic }
}

fn all_ranks_choose_the_table_that_their_memory_allows(t: &Trial) -> Result<()> {
    let w = t.window(8)?;
    let registered =
        |rank| matches!(t.memory.at(rank), Memory::Allocate | Memory::AllocMem | Memory::Shared);
    same(w.table(), table(t, (0..t.size).all(registered)))?;
    ensure(!w.table_reason().is_empty(), "the window does not say why it has its table")?;
    w.free()?;
    if t.memory != Memory::Heap {
        return Ok(());
    }
    // An empty range counts as registered, wherever it is.
    let (memory, bytes) = if t.rank == 0 { (Memory::AllocMem, 8) } else { (Memory::Heap, 0) };
    let w = Fixture::new(t, memory, bytes, 1, &Hints::default())?;
    same(w.table(), table(t, true))?;
    w.free()
}

/// ch3 kept one table for the process, so that a second window switched the first one's functions.
fn windows_of_both_tables_are_alive_at_once(t: &Trial) -> Result<()> {
    let make = |memory| Fixture::new(t, memory, 8, 1, &Hints::default());
    let windows = [make(Memory::AllocMem)?, make(Memory::Heap)?, make(Memory::Allocate)?];
    let tables = [table(t, true), TableKind::Generic, table(t, true)];
    same(windows.each_ref().map(|w| w.table()), tables)?;
    for (freed, closing) in windows.iter().enumerate() {
        let alive = || windows.iter().zip(1..).skip(freed);
        alive().try_for_each(|(w, _)| w.fence(NONE))?;
        alive().try_for_each(|(w, step)| w.update(Op::Sum, t.next, 0, &[step]))?;
        alive().try_for_each(|(w, _)| w.fence(NONE))?;
        alive().try_for_each(|(w, step)| w.holds(0, &[step * (freed as u64 + 1)]))?;
        closing.free()?;
    }
    Ok(())
}

fn windows_may_overlap(t: &Trial) -> Result<()> {
    let whole = t.window(16)?;
    // The offset differs by rank, so a peer that used its own would miss.
    let first = |rank: usize| rank % 5 + 1;
    let base = whole.local().wrapping_add(8 * first(t.rank));
    t.barrier()?;
    // SAFETY: the range is inside the first window's memory, which outlives this window.
    let part = unsafe { Window::create(t.communicator, base, 32, 8, &Hints::default()) }?;
    same(part.table(), whole.table())?;
    part.fence(NONE)?;
    // SAFETY: the origin is one word.
    unsafe { part.put_bytes(7u64.to_ne_bytes().as_ptr(), 8, t.next, 3) }?;
    part.fence(NONE)?;
    same(whole.epoch(Epoch::Shared, || whole.read(t.next, first(t.next) + 3))?, 7)?;
    part.free()?;
    let mut expected = [0; 16];
    expected[first(t.rank) + 3] = 7;
    whole.holds(0, &expected)?;
    whole.free()
}

fn a_window_may_cover_any_subgroup(t: &Trial) -> Result<()> {
    // The two groups overlap, and the other ranks make no call for them.
    let outcomes = [1, 2].map(|left_out| {
        let members: Vec<usize> = (0..t.size).rev().filter(|rank| rank % 3 != left_out).collect();
        if !members.contains(&t.rank) {
            return Ok(());
        }
        let group = t.communicator.group().include(&members)?;
        let part = t.communicator.subgroup(&group, left_out as u32)?;
        Trial::new(&part, t.memory, t.stack).run(|part| {
            let w = part.window(1)?;
            for epoch in [Epoch::Fence, Epoch::Pscw, Epoch::Exclusive] {
                w.store(0, &[u64::MAX]);
                w.epoch(epoch, || w.put_words(part.next, 0, &[t.rank as u64]))?;
                w.holds(0, &[members[part.previous] as u64])?;
            }
            w.free()
        })
    });
    outcomes.into_iter().collect()
}

fn free_waits_for_the_ranks_that_still_address_this_one(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    if t.rank == 1 {
        t.dawdle();
        w.locked(Exclusive, 0, || w.put_words(0, 0, &[5]))?;
    }
    w.free()?;
    let outlives_window = !matches!(t.memory, Memory::Allocate | Memory::Shared);
    if t.rank == 0 && outlives_window { w.holds(0, &[5]) } else { Ok(()) }
}

fn reused_memory_is_zeroed_again(t: &Trial) -> Result<()> {
    for words in [3, 3, 9000, 9000] {
        let w = t.window(words)?;
        w.holds(0, &vec![0; words])?;
        w.epoch(Epoch::Exclusive, || w.put_words(t.next, 0, &vec![u64::MAX; words]))?;
        w.free()?;
    }
    Ok(())
}

fn thousands_of_windows_are_alive_at_once(t: &Trial) -> Result<()> {
    let count = if t.size <= 2 { 2000 } else { 2000usize.div_ceil(t.size * t.size) };
    let mut heap = vec![0u64; count];
    let (hints, heap) = (Hints::default(), heap.as_mut_ptr());
    let create = |index| match t.memory {
        Memory::Allocate => Window::allocate(t.communicator, 8, 8, &hints),
        // SAFETY: the word is inside the vector, which outlives the windows.
        _ => unsafe { Window::create(t.communicator, heap.add(index).cast(), 8, 8, &hints) },
    };
    let windows = (0..count).map(create).collect::<Result<Vec<_>>>()?;
    for (w, value) in windows.iter().zip(1u64..) {
        w.lock(Shared, t.next, NONE)?;
        // SAFETY: the origin is one word.
        unsafe { w.put_bytes((&raw const value).cast(), 8, t.next, 0) }?;
    }
    windows.iter().try_for_each(|w| w.unlock(t.next))?;
    t.barrier()?;
    // SAFETY: each window has one aligned word, which no one writes any more.
    let values: Vec<u64> = windows.iter().map(|w| unsafe { *w.base().cast() }).collect();
    same_items(&values, &(1..=count as u64).collect::<Vec<_>>())?;
    windows.iter().try_for_each(Window::free)
}

fn an_abandoned_window_fails_its_peers_and_no_other(t: &Trial) -> Result<()> {
    let (abandoned, other) = (t.window(1)?, t.window(1)?);
    t.barrier()?;
    if t.rank == 1 {
        abandoned.abandon();
    } else {
        let fences = abandoned.fence(NONE).and_then(|()| abandoned.fence(NONE));
        refused(fences, ErrorClass::ProcAborted, &[])?;
    }
    other.epoch(Epoch::Fence, || other.put_words(t.next, 0, &[3]))?;
    other.holds(0, &[3])?;
    other.free()
}
