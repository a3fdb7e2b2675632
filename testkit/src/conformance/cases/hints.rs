//! Hints are honoured and reported back.

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    case!(hints_are_reported_back_and_unknown_ones_ignored),
    case!(memory_is_aligned_to_64_bytes_or_to_the_hint).on(&[Memory::Allocate, Memory::Shared]),
];

fn hints(pairs: &[(&str, &str)]) -> Result<Hints> {
    let mut hints = Hints::default();
    pairs.iter().try_for_each(|(key, value)| hints.set(key, value))?;
    Ok(hints)
}

fn reported(w: &Window, key: &str) -> Option<String> {
    w.hints().iter().find(|(name, _)| *name == key).map(|(_, value)| value)
}

fn hints_are_reported_back_and_unknown_ones_ignored(t: &Trial) -> Result<()> {
    // Each key, with MPI's default and another value.
    let table = [
        ("no_locks", "false", "true"),
        ("accumulate_ordering", "rar,raw,war,waw", "none"),
        ("accumulate_ops", "same_op_no_op", "same_op"),
        ("mpi_accumulate_granularity", "0", "16"),
        ("same_size", "false", "true"),
        ("same_disp_unit", "false", "true"),
        ("alloc_shared_noncontig", "false", "true"),
    ];
    let mut given = hints(&table.map(|(key, _, value)| (key, value)))?;
    given.set("no_such_hint", "1")?;
    let (plain, hinted) = (t.window(1)?, Fixture::new(t, t.memory, 8, 1, &given)?);
    for (key, default, value) in table {
        same((key, reported(&plain, key).as_deref()), (key, Some(default)))?;
        same((key, reported(&hinted, key).as_deref()), (key, Some(value)))?;
    }
    same(reported(&hinted, "no_such_hint"), None)?;
    refused(given.set("no_locks", "perhaps"), ErrorClass::InfoValue, &[])?;
    refused(hinted.lock(Shared, t.next, NONE), ErrorClass::RmaSync, &[])?;
    refused(hinted.lock_all(NONE), ErrorClass::RmaSync, &[])?;
    hinted.epoch(Epoch::Fence, || hinted.update(Op::Sum, t.next, 0, &[4]))?;
    hinted.holds(0, &[4])?;
    plain.set_hints(&hints(&[("accumulate_ordering", "rar,waw")])?)?;
    same(reported(&plain, "accumulate_ordering").as_deref(), Some("rar,waw"))?;
    hinted.free()?;
    plain.free()
}

fn memory_is_aligned_to_64_bytes_or_to_the_hint(t: &Trial) -> Result<()> {
    const KEY: &str = "mpi_minimum_memory_alignment";
    for alignment in [None, Some(8), Some(4096), Some(1 << 16)] {
        let mut hints = hints(&[("alloc_shared_noncontig", "true")])?;
        alignment.map_or(Ok(()), |bytes: usize| hints.set(KEY, &bytes.to_string()))?;
        let w = Fixture::new(t, t.memory, 3 + t.rank, 1, &hints)?;
        let promised = alignment.unwrap_or(0).max(64);
        same(w.base() as usize % promised, 0)?;
        if promised > 64 {
            same(reported(&w, KEY), Some(promised.to_string()))?;
        }
        let block = t.engine().alloc_mem(3, alignment.unwrap_or(1))?;
        same(block.addr().get() % promised, 0)?;
        // SAFETY: allocated just above, and unused.
        unsafe { t.engine().free_mem(block) }?;
        w.free()?;
    }
    refused(Hints::default().set(KEY, "48"), ErrorClass::InfoValue, &[48])
}
