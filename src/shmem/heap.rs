//! The symmetric heap. Every PE runs the same allocator on the same requests, so all get the same
//! offsets. It grows by a segment as large as all before it; pages cost nothing until touched.

use super::collective::Routine;
use super::segment::Segment;
use super::{Category, Shmem, Symmetric};
use crate::raw::memory::{Allocator, page_size, pages};
use crate::raw::{Communicator, ErrorClass, racing_copy};
use crate::{Error, Result};
use bytemuck::Pod;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::{MutexGuard, PoisonError};

/// Blocks never share a cache line.
const GRANULE: usize = 64;
const FIRST_SIZE: usize = 32 << 20;
/// When this much lies in free pages, they all go back to the kernel.
const SPARE_BYTES: usize = 32 << 20;
/// Beyond any machine, and far from overflow.
const MAX_SIZE: usize = 1 << (usize::BITS - 4);

/// A live block of the symmetric heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// How many allocations came before it. It is the same on every PE.
    pub number: usize,
    /// Where it lies on this PE.
    pub address: usize,
    /// Its size in bytes.
    pub size: usize,
}

impl fmt::Display for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "allocation {}, {} bytes at {:#x}", self.number, self.size, self.address)
    }
}

/// The free space of one segment.
struct Chunk {
    start: usize,
    len: usize,
    /// What `start` is aligned to on every PE.
    alignment: usize,
    offsets: Allocator,
}

impl Chunk {
    fn addresses(&self, offsets: Range<usize>) -> Range<usize> {
        self.start + offsets.start..self.start + offsets.end
    }
}

#[derive(Clone, Copy)]
struct Block {
    allocation: Allocation,
    chunk: usize,
    /// The bytes that it holds, which leave room to grow if it has grown before.
    reserved: usize,
}

#[derive(Default)]
pub(super) struct Heap {
    chunks: Vec<Chunk>,
    /// By address.
    live: BTreeMap<usize, Block>,
    made: usize,
}

fn granules(size: usize) -> usize {
    size.max(1).next_multiple_of(GRANULE)
}

impl Heap {
    /// A heap of at least `size` bytes, and its first segment. Collective.
    pub fn start(pes: &Communicator, size: usize) -> Result<(Self, Segment)> {
        let size = size.clamp(FIRST_SIZE, MAX_SIZE).next_multiple_of(page_size());
        let (mut heap, segment) = (Self::default(), Segment::allocate(pes, size, page_size())?);
        heap.add(&segment, page_size());
        Ok((heap, segment))
    }

    fn add(&mut self, &Segment { start, len, .. }: &Segment, alignment: usize) {
        let mut offsets = Allocator::new(page_size());
        offsets.add(0..len);
        self.chunks.push(Chunk { start, len, alignment, offsets });
    }

    fn take(&mut self, size: usize, reserved: usize, alignment: usize) -> Option<Allocation> {
        let (index, piece) = self.chunks.iter_mut().enumerate().find_map(|(index, chunk)| {
            let offsets = (chunk.alignment >= alignment).then_some(&mut chunk.offsets)?;
            Some((index, offsets.allocate(reserved, alignment)?))
        })?;
        let address = self.chunks[index].start + piece.start;
        let allocation = Allocation { number: self.made, address, size };
        self.made += 1;
        self.live.insert(address, Block { allocation, chunk: index, reserved });
        Some(allocation)
    }

    /// Changes the size of a live block where it lies, if there is room.
    fn resize(&mut self, address: usize, size: usize) -> Option<Allocation> {
        let block = self.live.get_mut(&address)?;
        let chunk = &mut self.chunks[block.chunk];
        let (offset, old_size) = (address - chunk.start, block.allocation.size);
        let (old_end, end) = (offset + block.reserved, offset + granules(size));
        if end > old_end {
            chunk.offsets.allocate_at(old_end..end)?;
            block.reserved = granules(size);
        } else if size < old_size && end < old_end {
            chunk.offsets.free(end..old_end);
            block.reserved = granules(size);
        }
        block.allocation.size = size;
        Some(block.allocation)
    }

    fn give_back(&mut self, address: usize) {
        if let Some(block) = self.live.remove(&address) {
            let chunk = &mut self.chunks[block.chunk];
            let offset = address - chunk.start;
            chunk.offsets.free(offset..offset + block.reserved);
        }
    }

    fn capacity(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.len).sum()
    }
}

impl Shmem {
    /// Allocates `len` zeroed elements on every PE. Collective, and a barrier.
    ///
    /// If the PEs ask for different lengths, all get the greatest.
    pub fn allocate<T: Pod>(&self, len: usize) -> Result<Symmetric<'_, T>> {
        self.allocate_aligned(len, align_of::<T>())
    }

    /// Like [`allocate`](Self::allocate), aligned to a power of two. Collective, and a barrier.
    pub fn allocate_aligned<T: Pod>(
        &self,
        len: usize,
        alignment: usize,
    ) -> Result<Symmetric<'_, T>> {
        let _turn = Routine::Allocate.alone(&self.heap_turn)?;
        let (size, alignment) = self.agree_on_size::<T>(len, alignment)?;
        let block = self.take(size, alignment)?;
        self.zero(block, 0);
        self.barrier_all()?;
        Ok(self.view(block))
    }

    /// Like [`allocate_aligned`](Self::allocate_aligned), but the block may hold what an earlier
    /// one left. Collective, and a barrier.
    pub fn allocate_unzeroed<T: Pod>(
        &self,
        len: usize,
        alignment: usize,
    ) -> Result<Symmetric<'_, T>> {
        let _turn = Routine::Allocate.alone(&self.heap_turn)?;
        let (size, alignment) = self.agree_on_size::<T>(len, alignment)?;
        Ok(self.view(self.take(size, alignment)?))
    }

    /// Gives an allocation `len` elements, of which the new ones are zero. It moves only if there
    /// is no room where it lies. After an error it is as it was. Collective, and a barrier.
    pub fn reallocate<T: Pod>(
        &self,
        old: Symmetric<'_, T>,
        len: usize,
    ) -> Result<Symmetric<'_, T>> {
        let _turn = Routine::Reallocate.alone(&self.heap_turn)?;
        let old = self.agree_on_block(Routine::Reallocate, old.as_ptr().addr())?;
        let (size, alignment) = self.agree_on_size::<T>(len, align_of::<T>())?;
        let resized = self.heap().resize(old.address, size);
        let new = resized.map_or_else(|| self.relocate(old, size, alignment), Ok)?;
        self.zero(new, old.size.min(size));
        self.trace.event(Category::Memory, || format!("resized {old} to {new}"));
        self.trim();
        self.barrier_all()?;
        Ok(self.view(new))
    }

    /// Frees an allocation. A handle that is kept reaches whatever comes to lie there next.
    /// Collective, and a barrier.
    pub fn free<T: Pod>(&self, block: Symmetric<'_, T>) -> Result<()> {
        let _turn = Routine::Free.alone(&self.heap_turn)?;
        let block = self.agree_on_block(Routine::Free, block.as_ptr().addr())?;
        self.trace.event(Category::Memory, || format!("freed {block}"));
        self.heap().give_back(block.address);
        self.trim();
        Ok(())
    }

    /// The live allocations, oldest first. Local.
    pub fn allocations(&self) -> Vec<Allocation> {
        let mut blocks: Vec<_> = self.heap().live.values().map(|block| block.allocation).collect();
        blocks.sort_by_key(|block| block.number);
        blocks
    }

    fn heap(&self) -> MutexGuard<'_, Heap> {
        self.heap.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn view<T: Pod>(&self, block: Allocation) -> Symmetric<'_, T> {
        let (segment, offset) =
            self.segments.find(block.address, block.size).expect("a block lies in a segment");
        Symmetric::new(self.context(), segment, offset, block.size / size_of::<T>())
    }

    /// Zeroes a block from the offset `from` on. Even free pages may hold data, written through a
    /// handle that was kept.
    fn zero(&self, block: Allocation, from: usize) {
        let addresses = block.address + from..block.address + block.size;
        // SAFETY: the heap's segments are shared memory, and the block is new from there on.
        if let Some(discarded) = unsafe { pages::zero(addresses) } {
            self.invalidate_other_parts(discarded);
        }
    }

    /// Gives the free pages back to the kernel, if they are many.
    fn trim(&self) {
        let mut heap = self.heap();
        if heap.chunks.iter().map(|chunk| chunk.offsets.spare_bytes()).sum::<usize>() < SPARE_BYTES
        {
            return;
        }
        for chunk in &mut heap.chunks {
            while let Some(offsets) = chunk.offsets.take_spare() {
                // SAFETY: the heap's segments are shared memory, and these pages are free.
                unsafe { pages::discard(chunk.addresses(offsets.clone())) };
                self.invalidate_other_parts(chunk.addresses(offsets.clone()));
                chunk.offsets.add(offsets);
            }
        }
    }

    /// Every PE discards the same pages of its part, and `shmem_ptr` may have led a network to them.
    fn invalidate_other_parts(&self, discarded: Range<usize>) {
        let (segment, offset) =
            self.segments.find(discarded.start, discarded.len()).expect("it lies in a segment");
        let others = (0..self.n_pes()).filter(|&pe| pe != self.my_pe());
        for first in others.filter_map(|pe| segment.mapped(offset, pe)) {
            // SAFETY: another PE's part is mapped here only if it is shared memory.
            unsafe { pages::invalidate(first.addr()..first.addr() + discarded.len()) };
        }
    }

    /// Moves a block that has outgrown its place. It gets room to grow by half, so that blocks
    /// which grow in turn, each in the other's way, do not move at every step.
    fn relocate(&self, old: Allocation, size: usize, alignment: usize) -> Result<Allocation> {
        let new = match self.take_with_room(size, granules(size + size / 2), alignment) {
            Err(error) if error.class() == ErrorClass::NoMem => self.take(size, alignment),
            taken => taken,
        }?;
        let [to, from] = [new, old].map(|block| self.view::<u8>(block).as_ptr());
        // SAFETY: both blocks are live, and the new one is the longer.
        unsafe { racing_copy(to, from, old.size) };
        self.heap().give_back(old.address);
        Ok(new)
    }

    /// The greatest size in bytes and the greatest alignment that any PE asks for. It is a barrier.
    fn agree_on_size<T>(&self, len: usize, alignment: usize) -> Result<(usize, usize)> {
        const { assert!(size_of::<T>() > 0, "symmetric elements must have a size") };
        self.quiet()?;
        let alignment_of_mine = match alignment.is_power_of_two() {
            true => alignment.max(align_of::<T>()).max(GRANULE),
            false => usize::MAX,
        };
        let request = [len.saturating_mul(size_of::<T>()), alignment_of_mine];
        let [size, agreed] = self.world().greatest(Routine::Allocate, request)?;
        if agreed > MAX_SIZE {
            let message = format!(
                "allocate needs an alignment that is a power of two on every PE; this one gave {alignment}"
            );
            return Err(Error::new(ErrorClass::Arg, message));
        }
        if size > MAX_SIZE {
            let message = format!("allocate was asked for {size} bytes or more, beyond any memory");
            return Err(Error::new(ErrorClass::NoMem, message));
        }
        Ok((size, agreed))
    }

    fn take(&self, size: usize, alignment: usize) -> Result<Allocation> {
        self.take_with_room(size, granules(size), alignment)
    }

    fn take_with_room(&self, size: usize, reserved: usize, alignment: usize) -> Result<Allocation> {
        loop {
            let taken = self.heap().take(size, reserved, alignment);
            if let Some(block) = taken {
                self.trace.event(Category::Memory, || format!("made {block}"));
                return Ok(block);
            }
            let capacity = self.heap().capacity();
            let mut wanted = capacity.max(reserved);
            // Near a limit on memory, settle for less than doubling.
            while let Err(error) = self.grow(wanted, alignment) {
                if error.class() != ErrorClass::NoMem || wanted == reserved {
                    return Err(error);
                }
                wanted = reserved.max(wanted / 2);
            }
        }
    }

    fn grow(&self, size: usize, alignment: usize) -> Result<()> {
        let (size, alignment) =
            (size.max(1).next_multiple_of(page_size()), alignment.max(page_size()));
        let segment =
            self.segments.add(|| Segment::allocate(&self.communicator, size, alignment))?;
        self.heap().add(segment, alignment);
        self.trace.event(Category::Memory, || format!("the heap grew by {size} bytes"));
        // The segment is in every PE's table before any PE uses it.
        self.world().sync()
    }

    /// The live block at `address`, if every PE names the same one. It is a barrier.
    fn agree_on_block(&self, routine: Routine, address: usize) -> Result<Allocation> {
        self.quiet()?;
        let block = self.heap().live.get(&address).map(|block| block.allocation);
        let number = block.map_or(usize::MAX, |block| block.number);
        let [highest, not_lowest] = self.world().greatest(routine, [number, !number])?;
        let problem = match block {
            Some(block) if highest == !not_lowest => return Ok(block),
            Some(_) => "but another PE gave a different block",
            None => "where no live allocation starts",
        };
        Err(Error::new(
            ErrorClass::Base,
            format!("{} was given {address:#x}, {problem}", routine.name()),
        ))
    }
}
