//! The heap's addresses: one reservation, mapped from one sparse memory file and opened as it fills.
//!
//! Neither growing nor shrinking needs the file's descriptor, so a program may close it. The heap
//! then still works, but no later job can share it.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::{mem, slice};

use memmap2::MmapOptions;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, mmap_anonymous};
use nix::sys::resource::Resource;
use nix::sys::sysinfo::sysinfo;

use crate::fork::{Inheritance, Region};
use crate::{MemoryFile, machine, pages};

/// The unit in which addresses are given to an arena of small blocks.
pub(super) const GRANULE: usize = 1 << 20;
/// The unit in which the reservation is opened, and in which peers map it.
pub(super) const BLOCK: usize = 16 << 20;
/// In a granule's tag: it may hold a block that must never be reused. The other bits are the owner.
pub(super) const QUARANTINED: u8 = 0x80;
/// The owner of a granule that no arena has. An arena's is its index plus one.
pub(super) const NO_ARENA: u8 = 0;

static SPACE: OnceLock<Option<Space>> = OnceLock::new();

pub(super) struct Space {
    pub base: usize,
    /// One for each granule.
    tags: &'static [AtomicU8],
    /// For each granule, the number of the latest discard in it.
    generations: &'static [AtomicU64],
    discards: AtomicU64,
    /// The bytes from the base that are accessible.
    opened: AtomicUsize,
    /// False in a forked child, whose heap is private memory.
    is_shared: AtomicBool,
    pub file: Arc<MemoryFile>,
    /// The machine's memory and swap.
    pub largest_request: usize,
    pub page: usize,
}

impl Space {
    /// The space, if the heap has been started.
    #[inline]
    pub fn get() -> Option<&'static Self> {
        SPACE.get()?.as_ref()
    }

    /// Reserves the space at the first call. Fails if the limits leave no room for it.
    pub fn start(on_start: impl FnOnce()) -> Option<&'static Self> {
        SPACE.get_or_init(|| Self::reserve().inspect(|_| on_start())).as_ref()
    }

    fn reserve() -> Option<Self> {
        let memory = sysinfo().map(|info| info.ram_total() + info.swap_total()).ok()?;
        // Programs allocate far more than they touch. Under a limit they need the rest for other things.
        let limits = [Resource::RLIMIT_AS, Resource::RLIMIT_FSIZE].map(machine::ulimit);
        let len =
            limits.into_iter().flatten().map(|it| it / 4).fold(memory.saturating_mul(8), u64::min);
        let len = usize::try_from(len).ok()? / BLOCK * BLOCK;
        let file = MemoryFile::create("transom-heap", 0).ok().map(move_out_of_the_way)?;
        file.grow_to(len as u64, len).ok()?;
        let (tags, generations) = (zeroed_table(len / GRANULE)?, zeroed_table(len / GRANULE)?);
        Some(Self {
            base: map_inaccessible(&file, len)?,
            tags,
            generations,
            discards: AtomicU64::new(0),
            opened: AtomicUsize::new(0),
            is_shared: AtomicBool::new(true),
            file: Arc::new(file),
            largest_request: len.min(memory as usize),
            page: machine::page_size(),
        })
    }

    pub fn len(&self) -> usize {
        self.tags.len() * GRANULE
    }

    /// The addresses that are accessible.
    pub fn opened(&self) -> Range<usize> {
        self.base..self.base + self.opened.load(Relaxed)
    }

    pub fn is_shared(&self) -> bool {
        self.is_shared.load(Relaxed)
    }

    /// The tag of the granule that holds an address, if that is in the heap.
    #[inline]
    pub fn tag(&self, address: usize) -> Option<u8> {
        Some(self.tags.get(address.wrapping_sub(self.base) / GRANULE)?.load(Relaxed))
    }

    pub fn set_owner(&self, range: &Range<usize>, owner: u8) {
        for tag in &self.tags[self.granules(range)] {
            let _ = tag.fetch_update(Relaxed, Relaxed, |tag| Some(tag & QUARANTINED | owner));
        }
    }

    pub fn mark_quarantined(&self, range: &Range<usize>) {
        self.tags[self.granules(range)]
            .iter()
            .for_each(|tag| _ = tag.fetch_or(QUARANTINED, Relaxed));
    }

    /// The number of the latest discard in a range.
    pub fn generation(&self, range: &Range<usize>) -> u64 {
        self.generations[self.granules(range)].iter().map(|it| it.load(Relaxed)).max().unwrap_or(0)
    }

    /// Makes pages ready for use. Only one thread calls it at a time.
    pub fn open(&self, pages: &Range<usize>) -> bool {
        let (opened, end) = (self.opened.load(Relaxed), pages.end - self.base);
        if end > opened {
            let len = end.next_multiple_of(BLOCK) - opened;
            let (first, access) = (self.base + opened, libc::PROT_READ | libc::PROT_WRITE);
            // SAFETY: the range is the heap's own, and unused. These calls go round the C library's
            // functions, which a network library intercepts, since the heap is locked.
            unsafe {
                if libc::syscall(libc::SYS_mprotect, first, len, access) != 0 {
                    return false;
                }
                libc::syscall(libc::SYS_madvise, first, len, libc::MADV_DODUMP);
            }
            self.opened.store(opened + len, Relaxed);
        }
        !machine::commits_strictly()
            || !self.is_shared()
            || self.file.is_open()
                && self.file.reserve((pages.start - self.base) as u64, pages.len()).is_ok()
    }

    /// Gives pages back to the kernel, after which they read as zero.
    ///
    /// # Safety
    /// No one needs their contents, and the heap is not locked.
    pub unsafe fn discard(&self, pages: &Range<usize>) {
        let advice = if self.is_shared() { libc::MADV_REMOVE } else { libc::MADV_DONTNEED };
        pages::advise_or_clear(pages.clone(), advice);
        let generation = self.discards.fetch_add(1, Relaxed) + 1;
        for latest in &self.generations[self.granules(pages)] {
            latest.fetch_max(generation, Relaxed);
        }
    }

    /// What a fork must copy.
    pub fn region(&self) -> Option<Region> {
        let addresses = self.opened();
        (self.is_shared() && !addresses.is_empty()).then(|| Region {
            addresses,
            file: self.file.clone(),
            offset: 0,
            inheritance: Inheritance::VitalCopy,
        })
    }

    /// Cuts a forked child's last ties to the file, so that it neither grows into its parent's heap
    /// nor keeps that alive.
    ///
    /// # Safety
    /// This is the child, which has its own copy of [`region`](Self::region).
    pub unsafe fn make_private(&self) {
        if self.is_shared.swap(false, Relaxed) {
            let opened = self.opened.load(Relaxed);
            let flags =
                libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED;
            let (first, len) = (self.base + opened, self.len() - opened);
            if libc::syscall(libc::SYS_mmap, first, len, libc::PROT_NONE, flags, -1, 0u64) == -1 {
                // Growing then fails, and later requests go to the C library.
                libc::syscall(libc::SYS_munmap, first, len);
            }
            if self.file.is_open() {
                // The space is never dropped, and a private one never uses its file.
                libc::close(self.file.as_fd().as_raw_fd());
            }
        }
    }

    fn granules(&self, range: &Range<usize>) -> Range<usize> {
        range.start.saturating_sub(self.base) / GRANULE..(range.end - self.base).div_ceil(GRANULE)
    }
}

#[inline]
pub(super) fn pointer(address: usize) -> *mut u8 {
    with_exposed_provenance_mut(address)
}

/// Maps the file at a multiple of the block. Being inaccessible and hidden keeps `mlockall` and a
/// core dump from committing all of it.
fn map_inaccessible(file: &MemoryFile, len: usize) -> Option<usize> {
    let (len, padded) = (NonZeroUsize::new(len)?, NonZeroUsize::new(len + BLOCK)?);
    let closed = ProtFlags::PROT_NONE;
    // SAFETY: the kernel picks addresses that are not in use, and the file is mapped within those.
    unsafe {
        let room = mmap_anonymous(None, padded, closed, MapFlags::MAP_PRIVATE).ok()?;
        let base = NonZeroUsize::new(room.addr().get().next_multiple_of(BLOCK));
        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED;
        let base = mmap(base, len, closed, flags, file, 0).ok()?;
        madvise(base, len.get(), MmapAdvise::MADV_DONTDUMP).ok()?;
        Some(base.expose_provenance().get())
    }
}

/// Gives the descriptor a high number, since shells and daemons treat the low ones as their own.
fn move_out_of_the_way(file: MemoryFile) -> MemoryFile {
    let limit = machine::ulimit(Resource::RLIMIT_NOFILE).unwrap_or(u64::MAX).min(1024);
    match fcntl(&file, FcntlArg::F_DUPFD_CLOEXEC(limit as i32 * 3 / 4)) {
        // SAFETY: the kernel has just opened this descriptor for us.
        Ok(moved) => unsafe { OwnedFd::from_raw_fd(moved) }.into(),
        Err(_) => file,
    }
}

/// A table of atomic integers that lasts for ever, and takes memory only where it is used.
fn zeroed_table<T>(len: usize) -> Option<&'static [T]> {
    let pages = MmapOptions::new().len(len * size_of::<T>()).no_reserve_swap().map_anon().ok()?;
    let first = mem::ManuallyDrop::new(pages).as_mut_ptr();
    // SAFETY: the pages are never unmapped, and both callers' types are valid when zeroed.
    Some(unsafe { slice::from_raw_parts(first.cast(), len) })
}
