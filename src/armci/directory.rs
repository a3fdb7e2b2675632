//! The allocations and segments that this rank can address: turns a global pointer into a place in
//! a window, and remembers which windows a fence has to flush.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::GlobalPtr;
use super::window::{self, Window, bytes_of};
use crate::{Error, ErrorClass, Result, raw};

/// The log of the number of entries that are found without probing.
const SLOT_BITS: u32 = 10;

/// One rank's share of an allocation.
pub(super) struct Slice {
    /// A world rank.
    owner: usize,
    pub bytes: usize,
    /// Whether operations on it are loads and stores, and so take effect in the order of the calls.
    pub is_mapped: bool,
    is_unfenced: Cell<bool>,
}

impl Slice {
    pub fn new(owner: usize, bytes: usize, is_mapped: bool) -> Self {
        Self { owner, bytes, is_mapped, is_unfenced: Cell::new(false) }
    }
}

#[repr(align(64))]
pub(super) struct Entry {
    id: u64,
    /// That of `window`, two loads closer.
    raw: NonNull<raw::Window>,
    pub window: Arc<Window>,
    /// By rank in the window, from `first_member` on.
    slices: Box<[Slice]>,
    first_member: usize,
    /// Where in the window each slice starts.
    displacement: usize,
    /// Whether a slice may be unfenced.
    needs_flush: Cell<bool>,
}

// SAFETY: `raw` only borrows from `window`, which is `Send` and `Sync`.
unsafe impl Send for Entry {}

/// A range that has been checked to lie in a slice.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub entry: &'a Entry,
    pub slice: &'a Slice,
    /// In the window, as is the displacement.
    pub rank: usize,
    pub displacement: usize,
}

impl<'a> Place<'a> {
    #[inline(always)]
    pub fn raw(self) -> &'a raw::Window {
        // SAFETY: the raw window lies on the heap for as long as the entry keeps `window`.
        unsafe { self.entry.raw.as_ref() }
    }

    #[inline(always)]
    pub fn skip<T>(self, elements: usize) -> Self {
        Self { displacement: self.displacement + elements * size_of::<T>(), ..self }
    }

    /// Completes this rank's operations on the slice.
    #[inline]
    pub fn flush(self) -> Result<()> {
        self.raw().flush(self.rank)
    }
}

pub(super) struct Directory {
    /// Most entries, each in the one slot that its id gives. A map's probe would put several
    /// dependent loads before every transfer, and cost more than the transfer itself.
    slots: Box<[Option<Entry>; 1 << SLOT_BITS]>,
    /// The entries that found their slots taken.
    overflow: FxHashMap<u64, Entry>,
    /// The start of each unfenced slice, so that a fence does not visit idle ones.
    unfenced: RefCell<Vec<GlobalPtr<u8>>>,
}

/// An id for a number that is unique and not zero, as the id then is. It is a Fibonacci hash, whose
/// leading bits spread evenly spaced numbers evenly over the slots.
pub(super) fn id_from(unique: u64) -> u64 {
    unique.wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

#[inline(always)]
fn slot_of(id: u64) -> usize {
    (id >> (u64::BITS - SLOT_BITS)) as usize
}

impl Directory {
    pub fn new() -> Self {
        let slots = Box::new([const { None }; _]);
        Self { slots, overflow: FxHashMap::default(), unfenced: RefCell::default() }
    }

    /// Makes `id` addressable: `slices` are those of the window's ranks from `first_member` on, and
    /// start at `displacement`.
    pub fn insert(
        &mut self,
        id: u64,
        window: Arc<Window>,
        slices: Box<[Slice]>,
        first_member: usize,
        displacement: usize,
    ) {
        let needs_flush = Cell::new(false);
        let raw = NonNull::from(window::raw(&window));
        let entry = Entry { id, raw, window, slices, first_member, displacement, needs_flush };
        match &mut self.slots[slot_of(id)] {
            slot @ None => *slot = Some(entry),
            Some(_) => _ = self.overflow.insert(id, entry),
        }
    }

    pub fn remove(&mut self, id: u64) {
        let entry = self.slots[slot_of(id)].take_if(|entry| entry.id == id);
        if entry.or_else(|| self.overflow.remove(&id)).is_some_and(|entry| entry.needs_flush.get())
        {
            self.unfenced.get_mut().retain(|start| start.allocation != id);
        }
    }

    /// The start of the slice that `ptr` belongs to, whatever its offset.
    #[inline(always)]
    pub fn find<T>(&self, ptr: GlobalPtr<T>) -> Result<Place<'_>> {
        let entry = match &self.slots[slot_of(ptr.allocation)] {
            Some(entry) if entry.id == ptr.allocation => entry,
            _ => self.overflowed(ptr.allocation, ptr.rank())?,
        };
        let rank = ptr.member as usize;
        match entry.slices.get(rank.wrapping_sub(entry.first_member)) {
            Some(slice) if slice.owner == ptr.rank() => {
                Ok(Place { entry, slice, rank, displacement: entry.displacement })
            }
            _ => Err(not_an_owner(ptr.allocation, ptr.rank())),
        }
    }

    #[cold]
    fn overflowed(&self, id: u64, rank: usize) -> Result<&Entry> {
        self.overflow.get(&id).ok_or_else(|| unknown(id, rank))
    }

    /// The place of `len` elements at `ptr`.
    #[inline(always)]
    pub fn resolve<T>(&self, ptr: GlobalPtr<T>, len: usize) -> Result<Place<'_>> {
        let start = self.find(ptr)?;
        let (offset, size) = (ptr.offset as usize, start.slice.bytes);
        if offset > size || len > (size - offset) / bytes_of::<T>(1) {
            return Err(out_of_range(offset, bytes_of::<T>(len), ptr.rank(), size));
        }
        Ok(start.skip::<u8>(offset))
    }

    /// Notes that the next fence has to complete an operation at `place`.
    #[inline(always)]
    pub fn needs_fence(&self, place: Place) {
        if !place.slice.is_unfenced.get() {
            self.list_unfenced(place.entry, place.slice, place.rank);
        }
    }

    #[cold]
    fn list_unfenced(&self, entry: &Entry, slice: &Slice, member: usize) {
        slice.is_unfenced.set(true);
        entry.needs_flush.set(true);
        self.unfenced.borrow_mut().push(GlobalPtr::new(entry.id, slice.owner, member));
    }

    pub fn fence(&self, world_rank: usize) -> Result<()> {
        let mut unfenced = self.unfenced.borrow_mut();
        for index in (0..unfenced.len()).rev() {
            if unfenced[index].rank() == world_rank {
                self.unlist(unfenced.swap_remove(index))?.flush()?;
            }
        }
        Ok(())
    }

    pub fn fence_all(&self) -> Result<()> {
        let (mut unfenced, mut outcome) = (self.unfenced.borrow_mut(), Ok(()));
        while let Some(start) = unfenced.pop() {
            let place = self.unlist(start)?;
            // A lost window does not keep the others from being completed.
            if place.entry.needs_flush.take() {
                outcome = outcome.and(place.raw().flush_all());
            }
        }
        outcome
    }

    #[inline(always)]
    fn unlist(&self, start: GlobalPtr<u8>) -> Result<Place<'_>> {
        let place = self.find(start)?;
        place.slice.is_unfenced.set(false);
        Ok(place)
    }
}

#[cold]
fn unknown(allocation: u64, rank: usize) -> Error {
    if allocation == 0 {
        return Error::new(ErrorClass::Base, "the global pointer is null");
    }
    Error::new(
        ErrorClass::Base,
        format!(
            "the global pointer to rank {rank} names allocation {allocation:#x}, which is freed or \
             foreign: it must be a live allocation of a group that this rank is in, or a segment \
             that this rank has attached"
        ),
    )
}

#[cold]
pub(super) fn not_an_owner(allocation: u64, rank: usize) -> Error {
    Error::new(
        ErrorClass::Rank,
        format!("world rank {rank} has no slice of allocation {allocation:#x}"),
    )
}

#[cold]
fn out_of_range(offset: usize, bytes: usize, rank: usize, size: usize) -> Error {
    let message = if offset == usize::MAX {
        format!("the global pointer was offset out of rank {rank}'s slice of {size} bytes")
    } else {
        format!(
            "{bytes} bytes at byte {offset} run past the end of rank {rank}'s slice of {size} bytes"
        )
    };
    Error::new(ErrorClass::RmaRange, message)
}
