//! Segments: global memory that one rank creates alone, and that others attach by a descriptor.
//!
//! Their memory lies in one dynamic window. Each rank keeps a table with a slot for each segment
//! that it has created, changed only under that table's lock. A descriptor names a slot and the
//! segment in it, so a stale or made-up one is told from a good one without touching freed memory.
//! The creator frees a deleted segment once it finds its count of attached ranks at zero.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::directory::Slice;
use super::window::{self, Window, bytes_of};
use super::{Armci, GlobalPtr};
use crate::{
    Address, Cells, Displacement, Error, ErrorClass, LockKind, Memory, Plain, Result, World,
};

/// The most segments that one rank can have at once, counting deleted ones that are still attached.
pub const MAX_SEGMENTS: usize = 4096;

/// Names a [`Segment`] to other ranks. It is [`Pod`], and 24 bytes long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Descriptor {
    id: u64,
    creator: u64,
    slot: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Slot {
    /// Zero once the segment has been deleted.
    id: u64,
    address: u64,
    bytes: u64,
    /// The creator is one of them until it lets go.
    attached_ranks: u64,
}

pub(super) struct Segments {
    memory: Arc<Window>,
    tables: RefCell<crate::Window<'static, Slot>>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    /// By slot, the address of each segment that this rank has created and not yet freed.
    blocks: Vec<Option<Address<u8>>>,
    deleted_slots: Vec<usize>,
    /// By segment, this rank's handles on it.
    handles: BTreeMap<u64, usize>,
}

impl Segments {
    pub fn new(world: &World) -> Result<Self> {
        let world = window::without_hints(world);
        Ok(Self {
            memory: Arc::new(
                world.create_dynamic()?.into_open().inspect(window::follow_armci_rules)?,
            ),
            tables: RefCell::new(world.allocate(MAX_SEGMENTS)?),
            state: RefCell::default(),
        })
    }

    /// Changes a slot under its table's lock, and returns it as changed.
    fn update(
        &self,
        creator: usize,
        index: usize,
        change: impl FnOnce(&mut Slot) -> Result<()>,
    ) -> Result<Slot> {
        self.tables.borrow_mut().lock_lazily(LockKind::Exclusive, creator, |table| {
            let mut slot = table.get_value(creator, index)?;
            change(&mut slot)?;
            table.put(creator, index, &[slot]).map(|()| slot)
        })
    }

    /// Makes a segment that no one has attached yet, and returns its slot's index and its memory.
    fn create(&self, id: u64, bytes: usize) -> Result<(usize, Memory<u8>)> {
        self.reclaim()?;
        let blocks = &mut self.state.borrow_mut().blocks;
        let index = blocks.iter().position(Option::is_none).unwrap_or(blocks.len());
        if index == MAX_SEGMENTS {
            return Err(Error::new(
                ErrorClass::NoMem,
                format!("this rank already has {MAX_SEGMENTS} segments, which is the limit"),
            ));
        }
        // An empty segment gets a byte, so that it has an address of its own.
        let block = self.memory.world().alloc_mem(bytes.max(1))?;
        let address = self.memory.attach(block.clone())?;
        blocks.resize(blocks.len().max(index + 1), None);
        blocks[index] = Some(address);
        self.update(self.memory.rank(), index, |slot| {
            let address = address.displacement() as u64;
            *slot = Slot { id, address, bytes: bytes as u64, attached_ranks: 0 };
            Ok(())
        })?;
        Ok((index, block))
    }

    /// Frees the deleted segments that no rank has attached any more.
    pub fn reclaim(&self) -> Result<()> {
        let state = &mut *self.state.borrow_mut();
        for position in (0..state.deleted_slots.len()).rev() {
            let index = state.deleted_slots[position];
            let slot = self.update(self.memory.rank(), index, |_| Ok(()))?;
            if slot.attached_ranks == 0 {
                state.deleted_slots.swap_remove(position);
                state.blocks[index]
                    .take()
                    .map(|address| self.memory.detach(address))
                    .transpose()?;
            }
        }
        Ok(())
    }

    /// Collective. Frees all segments.
    pub fn free(self) -> Result<()> {
        window::free(self.memory)?;
        self.tables.into_inner().free()
    }
}

#[cold]
fn no_such_segment(Descriptor { id, creator, .. }: Descriptor) -> Error {
    Error::new(
        ErrorClass::Base,
        format!(
            "rank {creator} has no segment {id:#x}: it was deleted, or the descriptor is foreign"
        ),
    )
}

impl Armci {
    /// Local. Creates a zeroed segment of `len` elements, aligned to 64 bytes.
    ///
    /// ```
    /// # let world = transom::init()?;
    /// # let armci = transom::armci::Armci::new(&world)?;
    /// let segment = armci.memget::<u32>(10)?;
    /// let descriptors = world.allgather(segment.descriptor())?;
    /// let attached = armci.memat::<u32>(descriptors[0], 4)?;
    /// armci.barrier()?;
    ///
    /// segment.delete()?;
    /// armci.put_value(7, attached.ptr())?; // Still there, until the last rank detaches.
    /// # Ok::<(), transom::Error>(())
    /// ```
    pub fn memget<T: Plain>(&self, len: usize) -> Result<Segment<'_, T>> {
        let id = self.fresh_id();
        let (index, memory) = self.segments.create(id, bytes_of::<T>(len))?;
        let descriptor = Descriptor { id, creator: self.rank() as u64, slot: index as u64 };
        let creation = Creation { armci: self, index };
        Ok(Segment { memory, creation, attachment: self.memat(descriptor, 0)? })
    }

    /// One-sided. Attaches a segment of any rank, `offset` elements from its start. Pointers into
    /// the segment work on this rank for as long as it has an attachment.
    pub fn memat<T: Plain>(
        &self,
        descriptor: Descriptor,
        offset: usize,
    ) -> Result<Attachment<'_, T>> {
        let (id, creator, index) =
            (descriptor.id, descriptor.creator as usize, descriptor.slot as usize);
        if id == 0 || creator >= self.size() || index >= MAX_SEGMENTS {
            return Err(no_such_segment(descriptor));
        }
        let handles = &mut self.segments.state.borrow_mut().handles;
        let first = !handles.contains_key(&id);
        let slot = self.segments.update(creator, index, |slot| {
            if slot.id != id {
                return Err(no_such_segment(descriptor));
            }
            let len = slot.bytes as usize / bytes_of::<T>(1);
            if offset > len {
                return Err(Error::new(ErrorClass::RmaRange, format!("offset {offset} is past the end of rank {creator}'s segment of {len} elements"),
                ));
            }
            slot.attached_ranks += u64::from(first);
            Ok(())
        })?;
        let bytes = slot.bytes as usize;
        if first {
            let (window, slices) =
                (self.segments.memory.clone(), [Slice::new(creator, bytes, false)]);
            self.directory.borrow_mut().insert(
                id,
                window,
                slices.into(),
                creator,
                slot.address as usize,
            );
        }
        *handles.entry(id).or_default() += 1;
        Ok(Attachment {
            armci: self,
            descriptor,
            ptr: GlobalPtr::new(id, creator, creator).at(offset),
            len: bytes / size_of::<T>() - offset,
        })
    }

    /// Gives up one handle. The last one on this rank completes its operations and counts it out.
    fn memdt(&self, descriptor: Descriptor) -> Result<()> {
        let (id, creator) = (descriptor.id, descriptor.creator as usize);
        {
            let handles = &mut self.segments.state.borrow_mut().handles;
            if let Some(count @ 2..) = handles.get_mut(&id) {
                *count -= 1;
                return Ok(());
            }
            handles.remove(&id);
        }
        self.directory.borrow_mut().remove(id);
        self.segments.memory.flush(creator)?;
        self.segments.update(creator, descriptor.slot as usize, |slot| {
            slot.attached_ranks -= 1;
            Ok(())
        })?;
        self.segments.reclaim()
    }

    /// Local. The number of segments whose memory this rank holds: those it has created, less those
    /// that are deleted and that every rank has detached.
    pub fn live_segments(&self) -> Result<usize> {
        self.segments.reclaim()?;
        Ok(self.segments.state.borrow().blocks.iter().flatten().count())
    }
}

/// A segment that this rank has created. Dropping it deletes it.
pub struct Segment<'a, T> {
    memory: Memory<u8>,
    creation: Creation<'a>,
    attachment: Attachment<'a, T>,
}

impl<T: Plain> Segment<'_, T> {
    /// Local. What another rank needs to attach the segment.
    pub fn descriptor(&self) -> Descriptor {
        self.attachment.descriptor
    }

    /// Local. The segment's first element.
    pub fn ptr(&self) -> GlobalPtr<T> {
        self.attachment.ptr
    }

    /// Local. The segment's elements.
    pub fn local(&self) -> &Cells<T> {
        &window::cast(&self.memory)[..self.attachment.len]
    }

    /// Local. Refuses new attachments. The memory stays until every rank has detached.
    pub fn delete(self) -> Result<()> {
        std::mem::ManuallyDrop::new(self.creation).refuse_attachments()?;
        self.attachment.detach()
    }
}

/// Keeps a segment's slot open to new attachments.
struct Creation<'a> {
    armci: &'a Armci,
    index: usize,
}

impl Creation<'_> {
    fn refuse_attachments(&self) -> Result<()> {
        self.armci.segments.update(self.armci.rank(), self.index, |slot| {
            slot.id = 0;
            Ok(())
        })?;
        self.armci.segments.state.borrow_mut().deleted_slots.push(self.index);
        Ok(())
    }
}

impl Drop for Creation<'_> {
    fn drop(&mut self) {
        // After a failure the memory stays, which is safe. `delete` reports it.
        let _ = self.refuse_attachments();
    }
}

/// Keeps a segment alive and addressable from this rank. Dropping it detaches.
pub struct Attachment<'a, T> {
    armci: &'a Armci,
    descriptor: Descriptor,
    ptr: GlobalPtr<T>,
    len: usize,
}

impl<T> Attachment<'_, T> {
    /// Local. The element at the offset that was attached.
    pub fn ptr(&self) -> GlobalPtr<T> {
        self.ptr
    }

    /// Local. The number of elements from there to the end of the segment.
    pub fn remaining(&self) -> usize {
        self.len
    }

    /// One-sided. Detaches. The rank's last attachment first completes its operations on the segment.
    pub fn detach(self) -> Result<()> {
        let attachment = std::mem::ManuallyDrop::new(self);
        attachment.armci.memdt(attachment.descriptor)
    }
}

impl<T> Drop for Attachment<'_, T> {
    fn drop(&mut self) {
        // After a failure the memory stays, which is safe. `detach` reports it.
        let _ = self.armci.memdt(self.descriptor);
    }
}
