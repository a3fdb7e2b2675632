//! A set of disjoint ranges that is searched by position or by length, in logarithmic time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// Ranges that touch are merged.
#[derive(Default)]
pub(super) struct Ranges {
    /// The end of each range, by its start.
    ends: BTreeMap<usize, usize>,
    /// The length and the start of each range.
    by_len: BTreeSet<(usize, usize)>,
    total: usize,
}

impl Ranges {
    /// The sum of the lengths.
    pub fn total(&self) -> usize {
        self.total
    }

    /// Adds a range that overlaps none in the set, and returns what it merged into.
    pub fn add(&mut self, mut range: Range<usize>) -> Range<usize> {
        self.total += range.len();
        if let Some(end) = self.ends.remove(&range.end) {
            self.by_len.remove(&(end - range.end, range.end));
            range.end = end;
        }
        if let Some(before) = self.last_before(range.start).filter(|it| it.end == range.start) {
            self.by_len.remove(&(before.len(), before.start));
            range.start = before.start;
        }
        self.record(range.clone());
        range
    }

    /// Removes whatever lies in `range`, and returns the smallest range that holds all of that.
    pub fn remove(&mut self, range: Range<usize>) -> Option<Range<usize>> {
        let mut removed: Option<Range<usize>> = None;
        while let Some(old) = self.last_before(range.end).filter(|it| it.end > range.start) {
            self.by_len.remove(&(old.len(), old.start));
            if old.start < range.start {
                self.record(old.start..range.start);
            } else {
                self.ends.remove(&old.start);
            }
            if old.end > range.end {
                self.record(range.end..old.end);
            }
            let part = old.start.max(range.start)..old.end.min(range.end);
            self.total -= part.len();
            removed = Some(part.start..removed.map_or(part.end, |later| later.end));
            if old.start <= range.start {
                break;
            }
        }
        removed
    }

    pub fn contains(&self, range: &Range<usize>) -> bool {
        self.last_before(range.start + 1).is_some_and(|it| it.end >= range.end)
    }

    /// The start of an aligned place for `len` bytes. It is in the shortest range that is long
    /// enough, if the alignment allows, and otherwise in the shortest that suits any alignment.
    pub fn find(&self, len: usize, align: usize) -> Option<usize> {
        [len, len.checked_add(align - 1)?].into_iter().find_map(|least| {
            let &(found, start) = self.by_len.range((least, 0)..).next()?;
            let aligned = start.checked_next_multiple_of(align)?;
            (aligned - start <= found - len).then_some(aligned)
        })
    }

    pub fn longest(&self) -> Option<Range<usize>> {
        self.by_len.last().map(|&(len, start)| start..start + len)
    }

    fn last_before(&self, position: usize) -> Option<Range<usize>> {
        self.ends.range(..position).next_back().map(|(&start, &end)| start..end)
    }

    fn record(&mut self, range: Range<usize>) {
        self.ends.insert(range.start, range.end);
        self.by_len.insert((range.len(), range.start));
    }
}
