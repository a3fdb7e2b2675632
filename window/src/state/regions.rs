//! The regions attached to a dynamic window: a rank's own, or those that it knows of a local peer.

use super::Transfer;
use crate::{Error, ErrorClass, Result};
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Range;
use transom_channel::Attached;

/// How this process reaches a region.
#[derive(Clone)]
pub(crate) enum Mapping {
    /// It is this rank's own. Once an origin knows of it, its detach must be announced.
    Own {
        is_known: bool,
    },
    Shared(Attached),
    /// Only packets reach it.
    Private,
    /// Other local peers may have mapped it, but this one could not.
    Unmappable,
}

#[derive(Clone)]
pub(crate) struct Region {
    /// In its owner's address space.
    pub addresses: Range<usize>,
    pub mapping: Mapping,
}

impl Region {
    /// Where address zero of the owner would lie in this process.
    #[inline(always)]
    pub fn local_base(&self) -> Option<*mut u8> {
        match &self.mapping {
            Mapping::Own { .. } => Some(std::ptr::with_exposed_provenance_mut(0)),
            Mapping::Shared(block) => {
                Some(block.address().as_ptr().wrapping_sub(self.addresses.start))
            }
            Mapping::Private | Mapping::Unmappable => None,
        }
    }
}

/// Disjoint regions, by their ends.
#[derive(Default)]
pub(crate) struct Regions {
    by_end: BTreeMap<usize, Region>,
    /// Regions of no bytes overlap nothing, so an address may have several.
    empty: BTreeMap<usize, usize>,
}

impl Regions {
    pub fn insert(&mut self, region: Region) -> Result<()> {
        let new = region.addresses.clone();
        if new.is_empty() {
            *self.empty.entry(new.start).or_default() += 1;
            return Ok(());
        }
        if let Some(old) = self.overlapping(&new) {
            let message =
                format!("{new:#x?} overlaps {:#x?}, which is attached already", old.addresses);
            return Err(Error::new(ErrorClass::RmaAttach, message));
        }
        self.by_end.insert(new.end, region);
        Ok(())
    }

    /// Adds a region of another rank's. Any that it overlaps must have been detached.
    pub fn learn(&mut self, region: Region) {
        let new = region.addresses.clone();
        while let Some(old) = self.overlapping(&new) {
            let end = old.addresses.end;
            self.by_end.remove(&end);
        }
        self.by_end.insert(new.end, region);
    }

    /// Whether only packets reach the regions within `span`.
    pub fn are_private(&self, span: &Range<usize>) -> bool {
        let from_start = self.by_end.range(span.start + 1..).map(|(_, region)| region);
        from_start
            .take_while(|region| region.addresses.start < span.end)
            .all(|region| matches!(region.mapping, Mapping::Private))
    }

    /// Marks the `count` regions nearest to `address` as known to an origin, and gives their
    /// addresses. The one that holds the address is among them.
    pub fn disclose(&mut self, address: usize, count: usize) -> Vec<Range<usize>> {
        fn disclose((_, region): (&usize, &mut Region)) -> Range<usize> {
            region.mapping = Mapping::Own { is_known: true };
            region.addresses.clone()
        }
        let above = self.by_end.range_mut((Excluded(address), Unbounded));
        let mut nearest: Vec<_> = above.take(count.div_ceil(2)).map(disclose).collect();
        let below = self.by_end.range_mut(..=address).rev();
        nearest.extend(below.take(count - nearest.len()).map(disclose));
        nearest
    }

    /// Addresses around `address`, which no region holds, that no region holds either.
    pub fn gap_around(&self, address: usize) -> Range<usize> {
        // Origins remember a gap, so it is kept short: memory may be attached there later.
        const REACH: usize = 64 << 10;
        let below = self.by_end.range(..=address).next_back().map_or(0, |(&end, _)| end);
        let above =
            self.first_ending_after(address).map_or(usize::MAX, |next| next.addresses.start);
        below.max(address.saturating_sub(REACH))..above.min(address.saturating_add(REACH))
    }

    fn overlapping(&self, new: &Range<usize>) -> Option<&Region> {
        self.first_ending_after(new.start).filter(|old| old.addresses.start < new.end)
    }

    /// Removes the region that starts at `start`, and says whether an origin knows of it.
    pub fn remove(&mut self, start: usize) -> Result<bool> {
        if let Some(count) = self.empty.remove(&start) {
            self.empty.extend((count > 1).then_some((start, count - 1)));
            return Ok(false);
        }
        match self.holding(start).cloned() {
            Some(Region { addresses, mapping }) if addresses.start == start => {
                self.by_end.remove(&addresses.end);
                Ok(matches!(mapping, Mapping::Own { is_known: true }))
            }
            _ => Err(Error::new(
                ErrorClass::Base,
                format!("no attached region starts at {start:#x}"),
            )),
        }
    }

    #[inline]
    pub fn holding(&self, address: usize) -> Option<&Region> {
        self.first_ending_after(address).filter(|region| region.addresses.start <= address)
    }

    /// The one region that holds all of `span`.
    #[inline]
    pub fn enclosing(&self, span: &Range<usize>) -> Option<&Region> {
        self.holding(span.start).filter(|region| span.end <= region.addresses.end)
    }

    /// The first address of `block` that no region holds. It may run through adjacent regions.
    pub fn first_gap(&self, mut block: Range<usize>) -> Option<usize> {
        while !block.is_empty() {
            match self.holding(block.start) {
                Some(region) => block.start = region.addresses.end,
                None => return Some(block.start),
            }
        }
        None
    }

    /// Whether regions hold all the blocks of a transfer. What lies between those does not matter.
    #[inline]
    pub fn hold(&self, transfer: &Transfer, span: &Range<usize>) -> bool {
        self.enclosing(span).is_some()
            || transfer.blocks().all(|block| self.first_gap(block).is_none())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Region> {
        self.by_end.values()
    }

    #[inline]
    fn first_ending_after(&self, address: usize) -> Option<&Region> {
        match self.by_end.first_key_value() {
            Some((&end, first)) if address < end => Some(first),
            _ => self.by_end.range(address.checked_add(1)?..).next().map(|(_, region)| region),
        }
    }
}
