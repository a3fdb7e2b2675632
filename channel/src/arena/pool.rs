//! Blocks that many allocations share, and what is kept of them for reuse.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::class::Class;
use super::registry::Block;
use super::store::Store;
use crate::fork::Inheritance;
use crate::{Allocator, Piece, Result, machine, pages};

const SMALLEST_BLOCK: usize = 1 << 20;
const LARGEST_BLOCK: usize = 64 << 20;
/// When more than this lies in free pages, they all go back to the kernel.
const SPARE_BYTES: usize = 64 << 20;
/// Bounds on the freed allocations that wait, unmerged, for a request of their class.
const CACHED_COUNT: usize = 1024;
const CACHED_BYTES: usize = 4 << 20;

pub(super) struct Pool {
    pub inheritance: Inheritance,
    addresses: Allocator,
    /// By address.
    blocks: BTreeMap<usize, Arc<Block>>,
    /// By the index of the class.
    cached: Vec<Vec<Range<usize>>>,
    cached_count: usize,
    cached_bytes: usize,
}

impl Pool {
    pub fn new(inheritance: Inheritance) -> Self {
        Self {
            inheritance,
            addresses: Allocator::new(machine::page_size()),
            blocks: BTreeMap::new(),
            cached: vec![Vec::new(); Class::COUNT],
            cached_count: 0,
            cached_bytes: 0,
        }
    }

    #[inline]
    pub fn allocate(&mut self, class: Class, align: usize, store: &mut Store) -> Result<Piece> {
        if let Some(range) = self.cached[class.index()].pop_if(|it| it.start & (align - 1) == 0) {
            self.cached_count -= 1;
            self.cached_bytes -= class.len;
            return Ok(Piece { start: range.start, dirty: range });
        }
        let align = align.max(class.align());
        loop {
            match self.addresses.allocate(class.len, align) {
                Some(piece) => return Ok(piece),
                None if self.cached_count != 0 => self.merge_cached(),
                None => self.add_block(class.len + align, store)?,
            }
        }
    }

    #[inline]
    pub fn free(&mut self, address: usize, class: Class, store: &mut Store) -> Result<()> {
        let range = address..address + class.len;
        if class.len > CACHED_BYTES / 4 {
            self.addresses.free(range);
        } else {
            self.cached[class.index()].push(range);
            self.cached_count += 1;
            self.cached_bytes += class.len;
            if self.cached_count <= CACHED_COUNT && self.cached_bytes <= CACHED_BYTES {
                return Ok(());
            }
            self.merge_cached();
        }
        if self.addresses.spare_bytes() > SPARE_BYTES { self.trim(store) } else { Ok(()) }
    }

    /// Gives the empty blocks and all other free pages back to the kernel.
    #[cold]
    pub fn trim(&mut self, store: &mut Store) -> Result<()> {
        self.merge_cached();
        let is_empty = |_: &usize, block: &mut Arc<Block>| {
            self.addresses.allocate_at(usable_part(block)).is_some()
        };
        self.blocks.extract_if(.., is_empty).try_for_each(|(_, block)| store.release(block))?;
        while let Some(pages) = self.addresses.take_spare() {
            // SAFETY: the pages lie in a block of this pool, and are free.
            unsafe { pages::discard(pages.clone()) };
            store.note_discard(pages.start);
            self.addresses.add(pages);
        }
        Ok(())
    }

    fn merge_cached(&mut self) {
        for range in self.cached.iter_mut().flat_map(|class| class.drain(..)) {
            self.addresses.free(range);
        }
        (self.cached_count, self.cached_bytes) = (0, 0);
    }

    /// Adds a block with room for `len` bytes. Blocks double the pool, so that they stay few.
    #[cold]
    fn add_block(&mut self, len: usize, store: &mut Store) -> Result<()> {
        let page = machine::page_size();
        let held: usize = self.blocks.values().map(|block| usable_part(block).len()).sum();
        let generous = held.max(len).next_power_of_two().clamp(SMALLEST_BLOCK, LARGEST_BLOCK);
        let mut create =
            |len: usize| store.create(len.next_multiple_of(page) + page, self.inheritance);
        let block = create(generous.max(len)).or_else(|_| create(len))?;
        self.addresses.add(usable_part(&block));
        self.blocks.insert(block.address.addr().get(), block);
        Ok(())
    }
}

/// All but the last page, which keeps free space from merging with that of a neighbouring block.
fn usable_part(block: &Block) -> Range<usize> {
    let start = block.address.addr().get();
    start..start + block.location.block_len as usize - machine::page_size()
}
