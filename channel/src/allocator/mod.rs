//! The allocator under every kind of shared memory: windows, `alloc_mem`, OpenSHMEM's symmetric heap
//! and the shared heap.
//!
//! It hands out ranges of numbers, which are addresses or offsets, and never touches memory. So a
//! peer's stray write cannot corrupt it, pages stay uncommitted until their user touches them, and
//! ranks that make the same requests get the same offsets. The usual allocators keep their records
//! beside the blocks, and so give none of this.

mod ranges;

use std::ops::Range;

use self::ranges::Ranges;

/// A best-fit allocator of ranges, which knows the free pages that may not be zero. Every call takes
/// time in the logarithm of the number of holes.
pub struct Allocator {
    free: Ranges,
    /// The wholly free pages that were handed out before, and so may hold data and take memory.
    spare: Ranges,
    page: usize,
}

/// A range that an [`Allocator`] has handed out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    /// Where it starts.
    pub start: usize,
    /// The part of it outside which every byte is zero.
    pub dirty: Range<usize>,
}

impl Piece {
    /// The part of its first `len` bytes that may not be zero.
    pub fn dirty_within(&self, len: usize) -> Range<usize> {
        let limit = self.start + len;
        self.dirty.start.min(limit)..self.dirty.end.min(limit)
    }
}

impl Allocator {
    /// An allocator with nothing to hand out yet, for pages of `page` bytes.
    pub fn new(page: usize) -> Self {
        Self { free: Ranges::default(), spare: Ranges::default(), page }
    }

    /// Adds whole pages that hold zeros.
    pub fn add(&mut self, pages: Range<usize>) {
        self.free.add(pages);
    }

    /// Takes `len` bytes, at least one, aligned to a power of two. Spare pages are used first.
    pub fn allocate(&mut self, len: usize, align: usize) -> Option<Piece> {
        // Less than a page fits best into a page that is partly in use.
        let spare = if len >= self.page { self.spare.find(len, align) } else { None };
        let start = spare.or_else(|| self.free.find(len, align))?;
        Some(self.take(start..start + len))
    }

    /// Takes exactly this range, if all of it is free. That is how an allocation grows in place.
    pub fn allocate_at(&mut self, range: Range<usize>) -> Option<Piece> {
        self.free.contains(&range).then(|| self.take(range))
    }

    /// Takes back all or part of what was handed out.
    pub fn free(&mut self, range: Range<usize>) {
        let hole = self.free.add(range.clone());
        let start = self.floor(range.start).max(self.ceiling(hole.start));
        let end = self.ceiling(range.end).min(self.floor(hole.end));
        if start < end {
            self.spare.add(start..end);
        }
    }

    /// The bytes in free pages that may still take memory.
    pub fn spare_bytes(&self) -> usize {
        self.spare.total()
    }

    /// Takes the longest run of spare pages, for the caller to discard and [`add`](Self::add) again.
    pub fn take_spare(&mut self) -> Option<Range<usize>> {
        self.spare.longest().inspect(|pages| _ = self.take(pages.clone()))
    }

    fn take(&mut self, range: Range<usize>) -> Piece {
        let pages = self.floor(range.start)..self.ceiling(range.end);
        self.free.remove(range.clone());
        let spare = self.spare.remove(pages.clone());
        // Nothing is known of a page that is shared with other allocations.
        let head = (pages.start != range.start).then(|| pages.start..pages.start + self.page);
        let tail = (pages.end != range.end).then(|| pages.end - self.page..pages.end);
        let dirty = [head, spare, tail]
            .into_iter()
            .flatten()
            .reduce(|all, part| all.start.min(part.start)..all.end.max(part.end))
            .unwrap_or(range.start..range.start);
        Piece { start: range.start, dirty: dirty.start.max(range.start)..dirty.end.min(range.end) }
    }

    fn floor(&self, position: usize) -> usize {
        position & !(self.page - 1)
    }

    fn ceiling(&self, position: usize) -> usize {
        self.floor(position + self.page - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGE: usize = 16;
    const LEN: usize = 256 * PAGE;

    /// Mirrors the allocator in an array of bytes, each of which is in use or not and zero or not.
    #[test]
    fn pieces_are_aligned_apart_and_zero_outside_their_dirty_part() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut allocator = Allocator::new(PAGE);
        allocator.add(0..LEN);
        let (mut is_used, mut is_written) = ([false; LEN], [false; LEN]);
        let mut live: Vec<Range<usize>> = Vec::new();
        for _ in 0..20_000 {
            let scale = random.usize(1..9);
            let (len, align) = (random.usize(1..1 << scale), 1 << random.usize(..7));
            let piece = match random.usize(..10) {
                0..4 => allocator.allocate(len, align).inspect(|piece| {
                    assert!(piece.start.is_multiple_of(align));
                }),
                4 => {
                    let start = random.usize(..LEN - len);
                    let piece = allocator.allocate_at(start..start + len);
                    assert_eq!(piece.is_none(), is_used[start..start + len].contains(&true));
                    piece
                }
                5 => {
                    if let Some(pages) = allocator.take_spare() {
                        assert!(!is_used[pages.clone()].contains(&true));
                        is_written[pages.clone()].fill(false);
                        allocator.add(pages);
                    }
                    None
                }
                _ if live.is_empty() => None,
                _ => {
                    let range = live.swap_remove(random.usize(..live.len()));
                    is_used[range.clone()].fill(false);
                    allocator.free(range);
                    None
                }
            };
            if let Some(Piece { start, dirty }) = piece {
                for byte in start..start + len {
                    assert!(!is_used[byte] && (!is_written[byte] || dirty.contains(&byte)));
                    (is_used[byte], is_written[byte]) = (true, true);
                }
                live.push(start..start + len);
            }
        }
        live.into_iter().for_each(|range| allocator.free(range));
        assert!(allocator.allocate(LEN, 1).is_some());
        assert_eq!(allocator.spare_bytes(), 0);
    }

    #[test]
    fn spare_pages_are_used_before_a_better_fit_of_fresh_ones() {
        let mut allocator = Allocator::new(PAGE);
        allocator.add(0..10 * PAGE);
        let [large, _] = [8, 1].map(|pages| allocator.allocate(pages * PAGE, 1).unwrap().start);
        allocator.free(large..large + 8 * PAGE);
        assert_eq!(allocator.allocate(PAGE, 1).unwrap().start, large);
    }
}
