//! Which rank holds which global offsets.

use std::ops::Range;

use crate::raw::ErrorClass;
use crate::{Error, Result};

pub(super) struct Layout {
    /// Where each rank's part starts, and then where the last one ends.
    starts: Vec<usize>,
}

/// What one rank holds of a region. It is never empty.
pub(super) struct Piece {
    pub rank: usize,
    /// Its offset in that rank's part.
    pub in_part: usize,
    /// Its indices in the region.
    pub in_region: Range<usize>,
}

impl Layout {
    pub fn new(lens: impl Iterator<Item = usize>) -> Self {
        let ends = lens.scan(0, |end, len| {
            *end += len;
            Some(*end)
        });
        Self { starts: std::iter::once(0).chain(ends).collect() }
    }

    #[inline]
    pub fn total_len(&self) -> usize {
        self.starts[self.starts.len() - 1]
    }

    #[inline]
    pub fn range_of(&self, rank: usize) -> Range<usize> {
        self.starts[rank]..self.starts[rank + 1]
    }

    /// The last rank whose part starts at or before `offset`, which passes over empty parts.
    #[inline]
    pub fn owner_of(&self, offset: usize) -> usize {
        self.starts.partition_point(|&start| start <= offset) - 1
    }

    /// Checks `region`, and finds the ranks that it lies on.
    #[inline]
    pub fn span(&self, region: Range<usize>) -> Result<Span<'_>> {
        let Range { start, end } = region;
        if start > end || end > self.total_len() {
            return Err(self.refuse(start, end));
        }
        let first = self.owner_of(start);
        Ok(Span { starts: &self.starts[first..], first, start, end })
    }

    #[cold]
    fn refuse(&self, start: usize, end: usize) -> Error {
        if start > end {
            return Error::new(
                ErrorClass::Arg,
                format!("the region {start}..{end} ends before it starts"),
            );
        }
        let total = self.total_len();
        Error::new(
            ErrorClass::RmaRange,
            format!(
                "the region {start}..{end} runs past the end of a memory group of {total} elements"
            ),
        )
    }
}

/// A region that lies in the array.
#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    /// The layout's, from the rank `first` on, which holds the region's start.
    starts: &'a [usize],
    first: usize,
    pub start: usize,
    pub end: usize,
}

impl Span<'_> {
    #[inline]
    pub fn len(self) -> usize {
        self.end - self.start
    }

    /// By ascending rank.
    #[inline(always)]
    pub fn pieces(self) -> impl Iterator<Item = Piece> + Clone {
        let (mut at, mut next) = (self.start, 0);
        std::iter::from_fn(move || {
            while at < self.end {
                let (rank, part_start) = (self.first + next, self.starts[next]);
                next += 1;
                let from = std::mem::replace(&mut at, self.end.min(self.starts[next]));
                if from < at {
                    let in_region = from - self.start..at - self.start;
                    return Some(Piece { rank, in_part: from - part_start, in_region });
                }
            }
            None
        })
    }

    /// The ranks that hold some of it, ascending.
    #[inline(always)]
    pub fn owners(self) -> impl Iterator<Item = usize> + Clone {
        self.pieces().map(|piece| piece.rank)
    }
}
