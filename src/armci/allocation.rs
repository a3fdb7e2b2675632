//! Collective allocation: one window for each allocation, entered in every member's directory.

use std::marker::PhantomData;
use std::sync::Arc;

use super::directory::{Slice, id_from, not_an_owner};
use super::window::{self, Window, bytes_of};
use super::{Armci, Extent, GlobalPtr, Group};
use crate::{Cells, Plain, Result};

/// Zeroed global memory, with a slice on each rank of a group. Slices are aligned to 64 bytes.
///
/// Dropping it completes this rank's operations on it and gives up this rank's share, so members may
/// drop their allocations in any order. After a drop in a panic, the other members get errors.
pub struct Allocation<'a, T> {
    listing: Listing<'a>,
    window: Arc<Window>,
    members: crate::Group,
    element: PhantomData<T>,
}

/// Keeps an allocation in the directory.
struct Listing<'a> {
    armci: &'a Armci,
    id: u64,
}

impl Armci {
    /// Collective. Allocates `len` elements on this rank. Lengths may differ, and may be zero.
    pub fn malloc<T: Plain>(&self, len: usize) -> Result<Allocation<'_, T>> {
        self.malloc_on(&self.world, len)
    }

    /// Collective on `group`. As [`malloc`](Self::malloc), for its members alone.
    pub fn malloc_on<T: Plain>(&self, group: &Group, len: usize) -> Result<Allocation<'_, T>> {
        let mut id = self.fresh_id();
        group.ranks().broadcast(0, std::slice::from_mut(&mut id))?;
        let window = Arc::new(window::allocate(group.ranks(), bytes_of::<T>(len))?);
        let members = group.members().clone();
        let slices = members.iter().enumerate().map(|(rank, owner)| {
            Ok(Slice::new(owner, window.len_of(rank)?, window::raw(&window).is_mapped(rank)))
        });
        let slices = slices.collect::<Result<_>>()?;
        self.directory.borrow_mut().insert(id, window.clone(), slices, 0, 0);
        Ok(Allocation {
            listing: Listing { armci: self, id },
            window,
            members,
            element: PhantomData,
        })
    }

    /// Local. The slice that `ptr` lies in, or just past the end of. The time does not grow with
    /// the number of allocations.
    pub fn lookup<T: Plain>(&self, ptr: GlobalPtr<T>) -> Result<Extent<T>> {
        let bytes = self.directory.borrow().resolve(ptr, 0)?.slice.bytes;
        Ok(Extent {
            start: ptr.start(),
            len: bytes / bytes_of::<T>(1),
            index: ptr.offset as usize / bytes_of::<T>(1),
        })
    }

    /// A name that no other allocation or segment of the job has had, and that is not null.
    pub(super) fn fresh_id(&self) -> u64 {
        id_from(self.engine().fresh_context())
    }
}

impl<T: Plain> Allocation<'_, T> {
    /// Local. The start of the slice of `world_rank`.
    pub fn ptr(&self, world_rank: usize) -> Result<GlobalPtr<T>> {
        let member = self.members.rank_of(world_rank);
        let member = member.ok_or_else(|| not_an_owner(self.listing.id, world_rank))?;
        Ok(GlobalPtr::new(self.listing.id, world_rank, member))
    }

    /// Local. The number of elements in the slice of `world_rank`.
    pub fn len_of(&self, world_rank: usize) -> Result<usize> {
        Ok(self.listing.armci.lookup(self.ptr(world_rank)?)?.len)
    }

    /// Local. Whether `ptr` came from this allocation.
    pub fn owns<U>(&self, ptr: GlobalPtr<U>) -> bool {
        ptr.allocation == self.listing.id
    }

    /// Local. This rank's slice.
    pub fn local(&self) -> &Cells<T> {
        window::cast(self.window.local())
    }

    /// Local. The slice of `world_rank`, for loads and stores, if it is mapped into this process.
    /// That of a rank on this node is, unless the job is set to use messages.
    pub fn direct(&self, world_rank: usize) -> Result<Option<&Cells<T>>> {
        let member = self.ptr(world_rank)?.member as usize;
        let bytes = self.window.shared(member)?;
        Ok((bytes.len() == self.window.len_of(member)?).then(|| window::cast(bytes)))
    }

    /// Collective on the allocation's group. Completes all operations on it, and frees it.
    pub fn free(self) -> Result<()> {
        drop(self.listing);
        window::free(self.window)
    }
}

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        self.armci.directory.borrow_mut().remove(self.id);
    }
}
