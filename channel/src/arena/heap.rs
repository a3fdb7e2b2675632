//! This rank's live allocations. One of up to 32 MiB comes from a pool. A larger one has a block of
//! its own, which goes back to the kernel when it is freed.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::class::Class;
use super::pool::Pool;
use super::registry::Block;
use super::store::Store;
use crate::fork::Inheritance;
use crate::{Error, Limit, Piece, Result, machine, pages};

/// Who an allocation is for. The two never share a block, since a fork treats them differently.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Program,
    Window,
}

pub(super) struct Heap {
    /// By address.
    live: FxHashMap<usize, Allocation>,
    /// Addresses in allocations that must never be reused.
    pub quarantined: BTreeSet<usize>,
    /// By purpose.
    pools: [Pool; 2],
    pub store: Store,
    memory: Option<(u64, Limit)>,
}

struct Allocation {
    source: Source,
    len: usize,
}

enum Source {
    Pool(Purpose),
    Block(Arc<Block>),
}

impl Heap {
    pub fn new(store: Store) -> Self {
        let pools = [Inheritance::Copy, Inheritance::View].map(Pool::new);
        Self {
            live: FxHashMap::default(),
            quarantined: BTreeSet::new(),
            pools,
            store,
            memory: None,
        }
    }

    /// `align` is a power of two.
    #[inline]
    pub fn allocate(&mut self, size: usize, align: usize, purpose: Purpose) -> Result<Piece> {
        let (piece, len, source) = match Class::pooled(size, align) {
            Some(class) => {
                let piece = self.pools[purpose as usize].allocate(class, align, &mut self.store)?;
                (piece, class.len, Source::Pool(purpose))
            }
            None => {
                let block = self.create_block(size, align, purpose)?;
                let start = block.address.addr().get().next_multiple_of(align);
                (Piece { start, dirty: start..start }, size, Source::Block(block))
            }
        };
        self.live.insert(piece.start, Allocation { source, len });
        Ok(piece)
    }

    #[inline]
    pub fn free(&mut self, address: usize) -> Result<()> {
        let Allocation { source, len } =
            self.live.remove(&address).ok_or(Error::NotAllocated(address))?;
        match source {
            _ if self.quarantined.range(address..address + len).next().is_some() => {
                let pages = pages::within(address..address + len);
                if !pages.is_empty() {
                    // SAFETY: the pages are within the allocation, whose block stays registered.
                    unsafe { pages::discard(pages) };
                }
                Ok(())
            }
            Source::Pool(purpose) => {
                self.pools[purpose as usize].free(address, Class { len }, &mut self.store)
            }
            Source::Block(block) => self.store.release(block),
        }
    }

    /// Gives up all the memory and address space that can be spared.
    pub fn trim(&mut self) -> Result<()> {
        self.store.registry.unmap_idle();
        self.pools.iter_mut().try_for_each(|pool| pool.trim(&mut self.store))
    }

    #[cold]
    fn create_block(&mut self, size: usize, align: usize, purpose: Purpose) -> Result<Arc<Block>> {
        // Blocks are aligned to pages only, so a stricter alignment needs slack.
        let page = machine::page_size();
        let padded = size.max(1).saturating_add(align.saturating_sub(page));
        let (bytes, limit) = *self.memory.get_or_insert_with(machine::memory);
        if padded as u64 > bytes {
            return Err(Error::OutOfMemory { size, limit });
        }
        self.store.create(padded.next_multiple_of(page), self.pools[purpose as usize].inheritance)
    }
}
