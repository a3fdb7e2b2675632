//! Blocks that are whole pages of their own.

use std::ops::Range;

use super::invalid_pointer;
use super::runs::{self, Runs};
use super::space::{Space, pointer};
use crate::machine;

/// The size from which a block is large.
pub(super) const LARGE: usize = 128 << 10;
/// More than this is zeroed by the kernel, so that a sparsely used block stays sparse.
const LARGEST_CLEARED: usize = 32 << 20;
/// A block moves in pieces of this size, each freed at once, so that it is never held twice.
const MOVED_AT_ONCE: usize = 2 << 20;

pub(super) fn allocate(
    space: &'static Space,
    size: usize,
    align: usize,
    is_zeroed: bool,
) -> Option<usize> {
    let len = pages_for(space, size)?;
    let piece = with_runs(space, |runs| {
        runs.allocate(len, align).inspect(|piece| _ = runs.large.insert(piece.start, len))
    })?;
    // SAFETY: the dirty pages are within the new block, and no lock is held.
    unsafe {
        match piece.dirty.len() {
            _ if !is_zeroed => {}
            len if len > LARGEST_CLEARED && !machine::commits_strictly() => {
                space.discard(&piece.dirty)
            }
            len => pointer(piece.dirty.start).write_bytes(0, len),
        }
    }
    Some(piece.start)
}

pub(super) fn usable_size(space: &'static Space, address: usize) -> usize {
    runs::with(space, |runs| runs.large.get(&address).copied()).unwrap_or_else(|| invalid_pointer())
}

/// # Safety
/// No one uses the block afterwards.
pub(super) unsafe fn free(space: &'static Space, address: usize) {
    let (block, is_quarantined) = with_runs(space, |runs| {
        let block = address..address + runs.large.remove(&address)?;
        let is_quarantined = runs.is_quarantined(block.clone());
        if !is_quarantined {
            runs.free(block.clone());
        }
        Some((block, is_quarantined))
    })
    .unwrap_or_else(|| invalid_pointer());
    if is_quarantined && !machine::commits_strictly() {
        space.discard(&block);
    }
}

/// Gives a block another large size, in place if there is room.
///
/// # Safety
/// The block is live, and no one uses its old address afterwards.
pub(super) unsafe fn resize(
    space: &'static Space,
    address: usize,
    size: usize,
    align: usize,
) -> Option<usize> {
    let len = pages_for(space, size)?;
    let (start, old) = with_runs(space, |runs| {
        let old = address..address + runs.large.get(&address)?;
        if runs.is_quarantined(old.clone()) {
            return None;
        }
        let new = place(runs, &old, len, align)?;
        runs.large.remove(&address);
        runs.large.insert(new.start, new.len());
        Some((new.start, old))
    })?;
    if start != address {
        for from in old.clone().step_by(MOVED_AT_ONCE) {
            let part = from..old.end.min(from + MOVED_AT_ONCE);
            pointer(start + from - address).copy_from_nonoverlapping(pointer(from), part.len());
            with_runs(space, |runs| runs.free(part));
        }
    }
    Some(start)
}

/// Where a block lies once it holds `len` bytes. If it must move it grows by at least half, so
/// that blocks which grow in turn, each in the other's way, do not move at every step.
fn place(runs: &mut Runs, old: &Range<usize>, len: usize, align: usize) -> Option<Range<usize>> {
    let in_place = old.start..old.start + len;
    if len <= old.len() {
        if len + len / 2 + LARGE > old.len() {
            return Some(old.clone());
        }
        runs.free(in_place.end..old.end);
        return Some(in_place);
    }
    if runs.allocate_at(old.end..in_place.end).is_some() {
        return Some(in_place);
    }
    [len.max((old.len() + old.len() / 2).next_multiple_of(LARGE)), len]
        .into_iter()
        .find_map(|len| runs.allocate(len, align).map(|piece| piece.start..piece.start + len))
}

/// Works on the runs, and then gives back the pages that have become excessive.
fn with_runs<T>(space: &'static Space, body: impl FnOnce(&mut Runs) -> T) -> T {
    let (outcome, has_excess) = runs::with(space, |runs| (body(runs), runs.has_excess()));
    if has_excess {
        runs::trim(space, false);
    }
    outcome
}

fn pages_for(space: &Space, size: usize) -> Option<usize> {
    (size <= space.largest_request).then(|| size.max(1).next_multiple_of(space.page))
}
