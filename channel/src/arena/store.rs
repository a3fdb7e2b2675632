//! Makes and releases this rank's blocks. Every range of the file that is not a block reads as zero.

use std::ops::Range;
use std::sync::Arc;

use super::registry::{ARENA_FILE, Block, Location, Registry};
use crate::fork::Inheritance;
use crate::{Allocator, Error, Limit, MemoryFile, Result, adoption, local_peer, machine};

pub(super) struct Store {
    rank: usize,
    file: Arc<MemoryFile>,
    file_len: u64,
    offsets: Allocator,
    /// How often pages have been discarded.
    generation: u64,
    pub registry: Arc<Registry>,
}

impl Store {
    pub fn new(rank: usize, file: Arc<MemoryFile>, registry: Arc<Registry>) -> Self {
        let mut offsets = Allocator::new(machine::page_size());
        offsets.add(local_peer::header_len()..1 << (usize::BITS - 2));
        Self {
            rank,
            file,
            file_len: local_peer::header_len() as u64,
            offsets,
            generation: 0,
            registry,
        }
    }

    /// A registered block of `len` zero bytes, a multiple of the page size.
    pub fn create(&mut self, len: usize, inheritance: Inheritance) -> Result<Arc<Block>> {
        let (location, mapping) =
            self.new_range(len, |file, start| file.map_inherited(start, len, inheritance))?;
        let address = mapping.address();
        Ok(self.registry.insert(Block { location, address, _mapping: Some(mapping) }))
    }

    /// Gives a block's pages back to the kernel, and its range to later blocks.
    pub fn release(&mut self, block: Arc<Block>) -> Result<()> {
        let (start, len) = (block.location.block_start, block.location.block_len as usize);
        self.registry.remove(&block);
        drop(block);
        self.generation += 1;
        self.file.release(start, len)?;
        self.offsets.add(start as usize..start as usize + len);
        Ok(())
    }

    /// Records that pages at `address` were discarded, for the peers that map their block.
    pub fn note_discard(&mut self, address: usize) {
        self.generation += 1;
        self.registry.set_generation(address, self.generation);
    }

    /// # Safety
    /// As for [`Arena::adopt`](super::Arena::adopt).
    pub unsafe fn adopt(&mut self, range: Range<usize>) -> Result<()> {
        let pages = adoption::pages_of(range);
        if self.registry.overlaps(pages.start, pages.len()) {
            return Err(Error::AlreadyShared(pages.start));
        }
        let (location, ()) = self.new_range(pages.len(), |_, _| Ok(()))?;
        adoption::adopt(pages.clone(), &self.file, location.block_start)?;
        let address = super::pointer(pages.start);
        self.registry.insert(Block { location, address, _mapping: None });
        Ok(())
    }

    fn new_range<T>(
        &mut self,
        len: usize,
        map: impl FnOnce(&Arc<MemoryFile>, u64) -> Result<T>,
    ) -> Result<(Location, T)> {
        let exhausted = Error::OutOfMemory { size: len, limit: Limit::Mappings };
        let start = self.offsets.allocate(len, 1).ok_or(exhausted)?.start;
        let (block_start, end) = (start as u64, (start + len) as u64);
        // Mapping comes first, since the file could not shrink again if that failed.
        let mapped = map(&self.file, block_start).and_then(|mapping| {
            if end > self.file_len {
                self.file.grow_to(end, len)?;
                self.file_len = end;
            }
            self.file.reserve(block_start, len)?;
            Ok(mapping)
        });
        let location = Location {
            owner: self.rank as u32,
            file: ARENA_FILE,
            block_start,
            block_len: len as u64,
            offset: 0,
            generation: self.generation,
        };
        Ok((location, mapped.inspect_err(|_| self.offsets.add(start..start + len))?))
    }
}
