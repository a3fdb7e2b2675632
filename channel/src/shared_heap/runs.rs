//! Runs of whole pages: the large blocks, and the segments from which the small ones are cut.
//!
//! Freed pages go back to the kernel. Touching them again costs far more than the allocation, so a
//! program that keeps asking for what it has just freed may keep more of them: see [`Runs::allowance`].

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::space::Space;
use crate::{Allocator, Piece};

/// This much may always lie in free pages.
const LEAST_SPARE: usize = 2 << 20;
/// And this much in a program that reuses them, as in glibc, besides as much as it has in use.
const REUSED_SPARE: usize = 64 << 20;
/// A heap up to this size gets no headroom, since its other overheads count for more.
const SMALL_HEAP: usize = 32 << 20;
/// A program that has not allocated for so long is no longer reusing.
const PATIENCE: Duration = Duration::from_secs(1);

static RUNS: Mutex<Option<Runs>> = Mutex::new(None);

pub(super) struct Runs {
    space: &'static Space,
    addresses: Allocator,
    /// The length of each large block, by its address.
    pub large: BTreeMap<usize, usize>,
    /// Addresses in blocks that must never be reused.
    pub quarantined: BTreeSet<usize>,
    in_use: usize,
    /// What was in use after the latest allocation, and after any.
    last_in_use: usize,
    most_in_use: usize,
    /// Bytes that went back to the kernel lately, and those of them that were then needed again.
    discarded: usize,
    missed: usize,
    last_taken: Instant,
}

pub(super) type Guard = MutexGuard<'static, Option<Runs>>;

pub(super) fn lock() -> Guard {
    RUNS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn with<T>(space: &'static Space, body: impl FnOnce(&mut Runs) -> T) -> T {
    body(lock().get_or_insert_with(|| Runs::new(space)))
}

impl Runs {
    fn new(space: &'static Space) -> Self {
        let mut addresses = Allocator::new(space.page);
        addresses.add(space.base..space.base + space.len());
        Self {
            space,
            addresses,
            large: BTreeMap::new(),
            quarantined: BTreeSet::new(),
            in_use: 0,
            last_in_use: 0,
            most_in_use: 0,
            discarded: 0,
            missed: 0,
            last_taken: Instant::now(),
        }
    }

    /// `len` is a multiple of the page size.
    pub fn allocate(&mut self, len: usize, align: usize) -> Option<Piece> {
        let piece = self.addresses.allocate(len, align)?;
        self.open(piece, len)
    }

    pub fn allocate_at(&mut self, pages: Range<usize>) -> Option<Piece> {
        let piece = self.addresses.allocate_at(pages.clone())?;
        self.open(piece, pages.len())
    }

    pub fn free(&mut self, pages: Range<usize>) {
        self.in_use -= pages.len();
        self.addresses.free(pages);
    }

    pub fn is_quarantined(&self, block: Range<usize>) -> bool {
        self.quarantined.range(block).next().is_some()
    }

    /// Whether [`trim`] has anything to do.
    pub fn has_excess(&mut self) -> bool {
        let spare = self.addresses.spare_bytes();
        if spare > LEAST_SPARE && self.last_taken.elapsed() > PATIENCE {
            (self.discarded, self.missed) = (0, 0);
        }
        spare > self.allowance()
    }

    /// How much may lie in free pages: what the program has missed lately, as long as that raises its
    /// peak by no more than a fifth.
    fn allowance(&self) -> usize {
        let headroom = self.most_in_use.saturating_sub(SMALL_HEAP) / 5;
        let below_peak = self.most_in_use + headroom - self.in_use;
        let most = REUSED_SPARE + self.in_use;
        // A small part of what has been freed would be of little use to it.
        let most = if self.last_in_use - self.in_use > most { self.in_use } else { most };
        LEAST_SPARE + self.missed.min(most).min(below_peak)
    }

    fn open(&mut self, piece: Piece, len: usize) -> Option<Piece> {
        let pages = piece.start..piece.start + len;
        if !self.space.open(&pages) {
            match piece.dirty.is_empty() {
                true => self.addresses.add(pages),
                false => self.addresses.free(pages),
            }
            return None;
        }
        let again = self.discarded.min(len - piece.dirty.len());
        (self.discarded, self.missed) = (self.discarded - again, self.missed + again);
        self.in_use += len;
        self.last_in_use = self.in_use;
        self.most_in_use = self.most_in_use.max(self.in_use);
        self.last_taken = Instant::now();
        Some(piece)
    }
}

/// Gives free pages back to the kernel: all, or those beyond the allowance. The caller holds no
/// lock, since a network library that intercepts the system call may allocate.
#[cold]
pub(super) fn trim(space: &'static Space, is_thorough: bool) {
    let take = |runs: &mut Runs| {
        let kept = if is_thorough { 0 } else { runs.allowance() - LEAST_SPARE / 2 };
        let excess = runs.addresses.spare_bytes().checked_sub(kept).filter(|&it| it > 0)?;
        let mut pages = runs.addresses.take_spare()?;
        // A run's start is the first to be handed out again.
        let first = pages.end - excess.next_multiple_of(space.page).min(pages.len());
        if first > pages.start {
            runs.addresses.free(pages.start..first);
            pages.start = first;
        }
        runs.discarded += pages.len();
        Some(pages)
    };
    while let Some(pages) = with(space, take) {
        // SAFETY: the pages are free, and no one can take them until they are added again.
        unsafe { space.discard(&pages) };
        with(space, |runs| runs.addresses.add(pages));
    }
}
