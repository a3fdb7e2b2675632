//! Every block that this rank has mapped, found by address or by its place in its owner's file.
//!
//! A file never shrinks, so a mapping of a peer's block stays valid after the owner has freed the block, and serves
//! again if the owner reuses that range. Mappings that nothing uses are kept, within bounds.
//!
//! A kept mapping may have lost its pages meanwhile. So a location tells of the owner's latest discard in its block,
//! and a rank that attaches it tells its own registration caches if that is news: see [`pages`].

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use crate::fork::Inheritance;
use crate::memory_file::RankFiles;
use crate::shared_heap::Interface;
use crate::{Error, Mapping, Result, local_peer, machine, pages};

/// Bounds on the unused mappings that are kept, for each rank on the node.
const IDLE_BLOCKS: usize = 16;
const IDLE_BYTES: u64 = 512 << 20;

pub(super) const ARENA_FILE: u32 = 0;
const HEAP_FILE: u32 = 1;

/// A byte of shared memory, in terms that every rank on the node understands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Location {
    /// The rank whose file holds the block.
    pub owner: u32,
    /// Which of its files that is: 0 for its arena's, or 1 for its shared heap's.
    pub file: u32,
    /// Where the block starts in that file.
    pub block_start: u64,
    /// The length of the block.
    pub block_len: u64,
    /// Where the byte is in the block.
    pub offset: u64,
    /// A number that grows whenever the owner has discarded pages of the block.
    pub generation: u64,
}

impl Location {
    /// What identifies the block.
    fn block(self) -> Self {
        Self { offset: 0, generation: 0, ..self }
    }
}

pub(super) struct Block {
    /// Its first byte, when it was mapped.
    pub location: Location,
    pub address: NonNull<u8>,
    /// Adopted pages and the shared heap have none, and stay for ever.
    pub _mapping: Option<Mapping>,
}

// SAFETY: a block only carries the address of memory that it keeps mapped.
unsafe impl Send for Block {}
// SAFETY: a shared reference to a block changes nothing in it.
unsafe impl Sync for Block {}

/// A [`Location`] in this process, which stays mapped while this or a clone lives.
#[derive(Clone)]
pub struct Attached {
    block: Arc<Block>,
    offset: usize,
}

impl Attached {
    /// The location's address in this process. Local.
    #[inline]
    pub fn address(&self) -> NonNull<u8> {
        // SAFETY: the offset was checked against the block's length.
        unsafe { self.block.address.add(self.offset) }
    }
}

pub(super) struct Registry {
    rank: usize,
    files: BTreeMap<usize, RankFiles>,
    heap: Option<&'static Interface>,
    blocks: Mutex<Blocks>,
}

#[derive(Default)]
struct Blocks {
    /// With the latest generation that this rank knows of.
    by_address: BTreeMap<usize, Location>,
    by_location: FxHashMap<Location, Arc<Block>>,
}

impl Blocks {
    fn insert(&mut self, block: Block) -> Arc<Block> {
        let block = Arc::new(block);
        self.by_address.insert(block.address.addr().get(), block.location);
        self.by_location.insert(block.location.block(), block.clone());
        block
    }

    fn remove(&mut self, location: &Location) {
        if let Some(block) = self.by_location.remove(&location.block()) {
            self.by_address.remove(&block.address.addr().get());
        }
    }

    /// Unmaps the peers' blocks that nothing uses, if they exceed the bounds for `ranks` ranks.
    fn trim(&mut self, own_rank: usize, ranks: usize) {
        let is_idle = |block: &&Arc<Block>| {
            block.location.owner != own_rank as u32 && Arc::strong_count(block) == 1
        };
        let idle: Vec<_> =
            self.by_location.values().filter(is_idle).map(|block| block.location).collect();
        let bytes: u64 = idle.iter().map(|block| block.block_len).sum();
        if idle.len() > IDLE_BLOCKS * ranks || bytes > IDLE_BYTES * ranks as u64 {
            idle.iter().for_each(|location| self.remove(location));
        }
    }
}

impl Registry {
    pub fn new(
        rank: usize,
        files: BTreeMap<usize, RankFiles>,
        heap: Option<&'static Interface>,
    ) -> Self {
        Self { rank, files, heap, blocks: Mutex::default() }
    }

    pub fn insert(&self, block: Block) -> Arc<Block> {
        self.blocks().insert(block)
    }

    pub fn remove(&self, block: &Block) {
        self.blocks().remove(&block.location);
    }

    /// Records that this rank has discarded pages of its block that holds `address`.
    pub fn set_generation(&self, address: usize, generation: u64) {
        if let Some((_, block)) = self.blocks().by_address.range_mut(..=address).next_back() {
            block.generation = generation;
        }
    }

    /// Frees all the address space that can be spared.
    pub fn unmap_idle(&self) {
        self.blocks().trim(self.rank, 0);
    }

    pub fn overlaps(&self, address: usize, len: usize) -> bool {
        let blocks = self.blocks();
        let last = blocks.by_address.range(..address + len).next_back();
        last.is_some_and(|(start, block)| start + block.block_len as usize > address)
            || self.locate_in_heap(address, 1).is_some()
    }

    pub fn locate(&self, address: usize, len: usize) -> Option<Location> {
        self.locate_in_heap(address, len).or_else(|| self.locate_in_blocks(address, len))
    }

    /// Keeps a block of the shared heap from ever being reused. False if the address is not there.
    pub fn quarantine_in_heap(&self, address: usize) -> bool {
        let heap = self.locate_in_heap(address, 1).and(self.heap);
        heap.map(|heap| (heap.quarantine)(address)).is_some()
    }

    fn locate_in_heap(&self, address: usize, len: usize) -> Option<Location> {
        let extent = (self.heap?.locate)(address, len);
        (extent.len != 0).then_some(Location {
            owner: self.rank as u32,
            file: HEAP_FILE,
            block_start: extent.start,
            block_len: extent.len,
            offset: extent.offset,
            generation: extent.generation,
        })
    }

    fn locate_in_blocks(&self, address: usize, len: usize) -> Option<Location> {
        let blocks = self.blocks();
        let (start, &block) = blocks.by_address.range(..=address).next_back()?;
        let offset = (address - start) as u64;
        (offset.checked_add(len as u64)? <= block.block_len).then_some(Location { offset, ..block })
    }

    pub fn attach(&self, location: Location) -> Result<Attached> {
        if location.offset > location.block_len {
            return Err(Error::Location(location));
        }
        if (location.owner as usize, location.file) == (self.rank, HEAP_FILE) {
            return self.attach_own_heap(location).ok_or(Error::Location(location));
        }
        let mut blocks = self.blocks();
        let block = match blocks.by_location.get(&location.block()) {
            Some(block) => block.clone(),
            None => self.map(&mut blocks, location)?,
        };
        let start = block.address.addr().get();
        if location.generation > block.location.generation
            && let Some(known) = blocks.by_address.get_mut(&start)
            && location.generation > known.generation
        {
            known.generation = location.generation;
            // SAFETY: the block is a shared mapping of that length.
            unsafe { pages::invalidate(start..start + location.block_len as usize) };
        }
        Ok(Attached { block, offset: location.offset as usize })
    }

    fn attach_own_heap(&self, location: Location) -> Option<Attached> {
        let start = (self.heap?.address_of)(location.block_start);
        self.locate_in_heap(start, location.block_len as usize)?;
        let address = NonNull::with_exposed_provenance(start.try_into().ok()?);
        let block = Arc::new(Block { location, address, _mapping: None });
        Some(Attached { block, offset: location.offset as usize })
    }

    #[cold]
    fn map(&self, blocks: &mut Blocks, location: Location) -> Result<Arc<Block>> {
        let Location { owner, block_start: start, block_len: len, .. } = location;
        // This rank's live blocks are all registered already.
        let files = self.files.get(&(owner as usize)).filter(|_| owner != self.rank as u32);
        let file = files.and_then(|files| match location.file {
            ARENA_FILE if start >= local_peer::header_len() as u64 => Some(&files.blocks),
            HEAP_FILE => files.heap.as_ref(),
            _ => None,
        });
        let file = file.ok_or(Error::Location(location))?;
        let is_block = start.is_multiple_of(machine::page_size() as u64) && len > 0;
        if !is_block || start.saturating_add(len) > file.size()? {
            return Err(Error::Location(location));
        }
        blocks.trim(self.rank, self.files.len());
        let map = || file.map_inherited(start, len as usize, Inheritance::View);
        let mapping = map().or_else(|_| {
            blocks.trim(self.rank, 0);
            map()
        })?;
        mapping.hide_from_dumps()?;
        let location = Location { offset: 0, ..location };
        Ok(blocks.insert(Block { location, address: mapping.address(), _mapping: Some(mapping) }))
    }

    fn blocks(&self) -> MutexGuard<'_, Blocks> {
        self.blocks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
