//! The heap's calls, and each thread's cache, which serves the smallest blocks without a lock.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;

use nix::errno::Errno;

use super::large::{self, LARGE};
use super::small::{self, Arena, HEADER, STEP};
use super::space::{NO_ARENA, QUARANTINED, Space, pointer};
use super::{forking, invalid_pointer, runs};

/// There is a bin for each footprint below this many steps.
const BINS: usize = 66;
const LARGEST_CACHED: usize = (BINS - 1) * STEP - HEADER;
/// A bin that would hold more goes back to the arenas.
const BIN_BYTES: usize = 16 << 10;
/// An empty bin is refilled with this much.
const REFILL_BYTES: usize = 2 << 10;
/// A thread that returns this much without asking for more empties all its bins, since each block in
/// them keeps a whole segment from going back to the kernel.
const SHRINKING_BYTES: usize = 512 << 10;
/// A thread that has only freed gets a cache after this many blocks. The C library frees a few for
/// an ending thread after the last chance to flush one.
const FREES_BEFORE_CACHING: u8 = 16;

/// One thread's use of the shared heap. It is valid when zeroed.
///
/// A request that the heap cannot serve gives null, and the caller turns to another allocator.
///
/// # Safety
/// The unsafe methods are called only on a thread-local variable, by its thread.
#[repr(C)]
pub struct Thread {
    /// The heap is at work on this thread, so a request is for the heap's own records.
    is_busy: Cell<bool>,
    has_ended: Cell<bool>,
    early_frees: Cell<u8>,
    /// What it has returned to the arenas since it last took from one.
    returned: Cell<usize>,
    /// It is set for as long as the thread has a cache.
    arena: Cell<Option<&'static Arena>>,
    bins: [Bin; BINS],
}

/// Free blocks of one size, linked through their first word.
struct Bin {
    first: Cell<*mut u8>,
    /// How many more it takes.
    room: Cell<usize>,
}

impl Bin {
    #[inline]
    unsafe fn pop(&self) -> *mut u8 {
        let block = self.first.get();
        if !block.is_null() {
            self.first.set(block.cast::<*mut u8>().read());
            self.room.set(self.room.get() + 1);
        }
        block
    }

    #[inline]
    unsafe fn push(&self, block: *mut u8) {
        block.cast::<*mut u8>().write(self.first.replace(block));
        self.room.set(self.room.get() - 1);
    }
}

#[inline]
fn bin_for(size: usize) -> usize {
    (size + HEADER).div_ceil(STEP).max(2)
}

impl Thread {
    /// A thread that has not used the heap yet.
    #[allow(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self {
            is_busy: Cell::new(false),
            has_ended: Cell::new(false),
            early_frees: Cell::new(0),
            returned: Cell::new(0),
            arena: Cell::new(None),
            bins: [const { Bin { first: Cell::new(ptr::null_mut()), room: Cell::new(0) } }; BINS],
        }
    }

    /// `size` bytes, aligned to a power of two and to at least 16.
    ///
    /// # Safety
    /// See [`Thread`].
    #[inline]
    pub unsafe fn allocate(&self, size: usize, align: usize) -> *mut u8 {
        let block = self.allocate_cached(size, align);
        if block.is_null() { self.allocate_slowly(size, align, false) } else { block }
    }

    /// Like [`allocate`](Self::allocate), but only if the cache has a block.
    ///
    /// # Safety
    /// See [`Thread`].
    #[inline]
    pub unsafe fn allocate_cached(&self, size: usize, align: usize) -> *mut u8 {
        if size > LARGEST_CACHED || self.is_busy.get() {
            return ptr::null_mut();
        }
        let bin = &self.bins[bin_for(size)];
        if align <= STEP || bin.first.get().addr() & (align - 1) == 0 {
            bin.pop()
        } else {
            ptr::null_mut()
        }
    }

    /// Like [`allocate`](Self::allocate), but zeroed.
    ///
    /// # Safety
    /// See [`Thread`].
    #[inline]
    pub unsafe fn allocate_zeroed(&self, size: usize, align: usize) -> *mut u8 {
        let block = self.allocate_cached(size, align);
        if block.is_null() {
            return self.allocate_slowly(size, align, true);
        }
        block.write_bytes(0, size);
        block
    }

    /// Frees a block, or returns false if the address is not in this heap.
    ///
    /// # Safety
    /// See [`Thread`]. An address in this heap is a live block's, which no one uses afterwards.
    #[inline]
    pub unsafe fn free(&self, block: *mut u8) -> bool {
        let Some((space, tag)) = find(block) else { return false };
        if (NO_ARENA + 1..QUARANTINED).contains(&tag)
            && let Some(bin) = self.bins.get(small::footprint(block) / STEP)
            && bin.room.get() != 0
            && bin.first.get() != block
        {
            bin.push(block);
        } else {
            self.free_slowly(space, block, tag);
        }
        true
    }

    /// Gives a block another size, or returns `None` if the address is not in this heap. If this heap
    /// has no room, the block moves to what `elsewhere` allocates, or else stays, and null is returned.
    ///
    /// # Safety
    /// As for [`free`](Self::free). The block has the alignment `align` already.
    #[inline]
    pub unsafe fn reallocate(
        &self,
        block: *mut u8,
        size: usize,
        align: usize,
        elsewhere: impl FnOnce() -> *mut u8,
    ) -> Option<*mut u8> {
        let (space, tag) = find(block)?;
        let is_large = tag & !QUARANTINED == NO_ARENA;
        if is_large && size >= LARGE {
            if let Some(address) = self.busy(|| large::resize(space, block.addr(), size, align)) {
                return Some(pointer(address));
            }
        } else if !is_large && tag < QUARANTINED {
            let usable = small::footprint(block) - HEADER;
            if size <= usable && usable <= size + size / 2 + 2 * STEP {
                return Some(block);
            }
            if (LARGEST_CACHED + 1..LARGE).contains(&size) && align <= STEP {
                let resized = self.busy(|| Arena::of(tag).with(space, |it| it.resize(block, size)));
                if !resized.is_null() {
                    return Some(resized);
                }
            }
        }
        let moved =
            Some(self.allocate(size, align)).filter(|it| !it.is_null()).unwrap_or_else(elsewhere);
        if !moved.is_null() {
            moved.copy_from_nonoverlapping(block, size.min(usable_size(block)?));
            self.free(block);
        }
        Some(moved)
    }

    /// Gives all the free pages that it can back to the kernel.
    ///
    /// # Safety
    /// See [`Thread`].
    pub unsafe fn trim(&self) {
        let Some(space) = Space::get() else { return };
        self.busy(|| {
            self.bins.iter().for_each(|bin| flush(space, bin));
            for arena in Arena::all() {
                arena.with(space, |blocks| blocks.release_empty_segments());
            }
            runs::trim(space, true);
        });
    }

    /// Runs a part of the heap that takes locks and may make system calls.
    #[inline]
    pub(super) fn busy<T>(&self, body: impl FnOnce() -> T) -> T {
        // C programs count on `free` to leave `errno` alone.
        let (was_busy, errno) = (self.is_busy.replace(true), Errno::last_raw());
        let outcome = body();
        self.is_busy.set(was_busy);
        Errno::set_raw(errno);
        outcome
    }

    #[inline(never)]
    unsafe fn allocate_slowly(&self, size: usize, align: usize, is_zeroed: bool) -> *mut u8 {
        if self.is_busy.get() {
            return ptr::null_mut();
        }
        self.busy(|| {
            let Some(space) = Space::start(forking::register) else { return ptr::null_mut() };
            if size >= LARGE || align >= LARGE {
                return pointer(large::allocate(space, size, align, is_zeroed).unwrap_or(0));
            }
            self.returned.set(0);
            let arena = self.arena.get().or_else(|| self.start_caching());
            let block = arena.unwrap_or(&Arena::all()[0]).with(space, |blocks| {
                let block = blocks.allocate(size, align);
                if size <= LARGEST_CACHED && align <= STEP {
                    self.refill(bin_for(size), blocks);
                }
                block
            });
            if is_zeroed && !block.is_null() {
                block.write_bytes(0, size);
            }
            block
        })
    }

    /// Fills an empty bin, so that it hands its blocks out in the order of their allocation.
    unsafe fn refill(&self, index: usize, blocks: &mut small::Blocks) {
        let bin = &self.bins[index];
        let mut link = bin.first.as_ptr();
        for _ in 0..(REFILL_BYTES / (index * STEP)).min(bin.room.get()) {
            let block = blocks.allocate(index * STEP - HEADER, STEP);
            if block.is_null() {
                break;
            }
            link.write(block);
            link = block.cast();
            bin.room.set(bin.room.get() - 1);
        }
        link.write(ptr::null_mut());
    }

    #[inline(never)]
    unsafe fn free_slowly(&self, space: &'static Space, block: *mut u8, tag: u8) {
        self.busy(|| {
            let (address, owner) = (block.addr(), tag & !QUARANTINED);
            if owner == NO_ARENA {
                return large::free(space, address);
            }
            let footprint = small::footprint(block);
            let end = address + footprint - HEADER;
            if tag != owner && runs::with(space, |runs| runs.is_quarantined(address..end)) {
                return;
            }
            if let Some(bin) = self.bins.get(footprint / STEP) {
                if bin.first.get() == block {
                    invalid_pointer();
                }
                self.early_frees.set(self.early_frees.get().saturating_add(1));
                if self.arena.get().is_none() && self.early_frees.get() > FREES_BEFORE_CACHING {
                    self.start_caching();
                }
                if bin.room.get() == 0 {
                    flush(space, bin);
                    self.count_returned(space, BIN_BYTES);
                }
                if bin.room.get() != 0 {
                    return bin.push(block);
                }
            }
            Arena::of(owner).with(space, |blocks| blocks.free(block));
            self.count_returned(space, footprint);
        });
    }

    unsafe fn count_returned(&self, space: &'static Space, bytes: usize) {
        self.returned.set(self.returned.get() + bytes);
        if self.returned.get() >= SHRINKING_BYTES {
            self.returned.set(0);
            self.bins.iter().for_each(|bin| flush(space, bin));
        }
    }

    /// Opens the bins, unless nothing would empty them when the thread ends.
    #[cold]
    unsafe fn start_caching(&self) -> Option<&'static Arena> {
        static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
        let key = (*KEY.get_or_init(|| {
            let mut key = 0;
            (libc::pthread_key_create(&mut key, Some(end_thread)) == 0).then_some(key)
        }))?;
        if self.has_ended.get() || libc::pthread_setspecific(key, ptr::from_ref(self).cast()) != 0 {
            return None;
        }
        for (index, bin) in self.bins.iter().enumerate().skip(bin_for(0)) {
            bin.room.set(BIN_BYTES / (index * STEP));
        }
        self.arena.set(Some(Arena::join()));
        self.arena.get()
    }
}

unsafe extern "C" fn end_thread(thread: *mut c_void) {
    let thread = &*thread.cast::<Thread>();
    thread.has_ended.set(true);
    if let (Some(space), Some(arena)) = (Space::get(), thread.arena.take()) {
        thread.busy(|| {
            for bin in &thread.bins {
                flush(space, bin);
                bin.room.set(0);
            }
        });
        arena.leave();
    }
}

/// Returns a bin's blocks to their arenas, with one lock for each run of neighbours in the list.
unsafe fn flush(space: &'static Space, bin: &Bin) {
    let first_owner = || space.tag(bin.first.get().addr()).map(|tag| tag & !QUARANTINED);
    while let Some(owner) = first_owner() {
        Arena::of(owner).with(space, |blocks| {
            while first_owner() == Some(owner) {
                blocks.free(bin.pop());
            }
        });
    }
}

#[inline]
fn find(block: *mut u8) -> Option<(&'static Space, u8)> {
    let space = Space::get()?;
    Some((space, space.tag(block.addr())?))
}

/// The bytes that a block holds, or `None` if the address is not in the shared heap.
///
/// # Safety
/// An address in this heap is a live block's.
#[inline]
pub unsafe fn usable_size(block: *mut u8) -> Option<usize> {
    let (space, tag) = find(block)?;
    Some(match tag & !QUARANTINED {
        NO_ARENA => large::usable_size(space, block.addr()),
        _ => small::footprint(block) - HEADER,
    })
}
