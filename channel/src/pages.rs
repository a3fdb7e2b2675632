//! Operations on mapped pages of shared memory.
//!
//! A network library pins the pages that it sends from and caches that registration. It learns that
//! pages have gone only by intercepting the C library's `munmap` and `madvise`, in its own process.
//! So the owner of pages [`discard`]s them with `madvise`, and every other process that maps them
//! calls [`invalidate`] before it uses them again.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;

use nix::errno::Errno;

use crate::machine;

/// More than this is zeroed by the kernel, so that a sparsely used allocation stays sparse.
const LARGEST_CLEARED: usize = 4 << 20;

/// Zeroes whole pages, by giving them back to the kernel where that is possible and safe.
///
/// # Safety
/// The pages are shared memory, mapped for writing, and no one needs their contents.
pub unsafe fn discard(pages: Range<usize>) {
    // Under strict overcommit the next touch of a hole may be refused, with SIGBUS.
    if machine::commits_strictly() {
        clear(pages)
    } else {
        advise_or_clear(pages, libc::MADV_REMOVE)
    }
}

/// Zeroes whole pages by `advice`, or by stores if the kernel refuses, as it does for locked pages.
pub(crate) unsafe fn advise_or_clear(pages: Range<usize>, advice: c_int) {
    if libc::madvise(with_exposed_provenance_mut(pages.start), pages.len(), advice) != 0 {
        clear(pages);
    }
}

/// Tells this process's registration caches that another process has discarded pages which are
/// mapped here. Their contents do not change.
///
/// # Safety
/// The pages are shared memory.
pub unsafe fn invalidate(pages: Range<usize>) {
    // The caches see the call even if the kernel refuses it.
    libc::madvise(with_exposed_provenance_mut(pages.start), pages.len(), libc::MADV_DONTNEED);
}

/// Zeroes a range, a long one without touching its whole pages. Returns those that it discarded.
///
/// # Safety
/// The range is shared memory, mapped for writing, and no one needs its contents.
pub unsafe fn zero(range: Range<usize>) -> Option<Range<usize>> {
    if range.len() <= LARGEST_CLEARED {
        clear(range);
        return None;
    }
    let pages = within(range.clone());
    clear(range.start..pages.start);
    discard(pages.clone());
    clear(pages.end..range.end);
    Some(pages)
}

/// Whether some address of a range is known to have no mapping in this process.
pub fn has_hole(range: Range<usize>) -> bool {
    let pages = crate::adoption::pages_of(range);
    let start = with_exposed_provenance_mut(pages.start);
    // SAFETY: with this flag Linux only looks the range up.
    Errno::result(unsafe { libc::msync(start, pages.len(), libc::MS_ASYNC) }) == Err(Errno::ENOMEM)
}

/// The whole pages in `range`.
pub(crate) fn within(range: Range<usize>) -> Range<usize> {
    let page = machine::page_size();
    range.start.next_multiple_of(page)..range.end / page * page
}

/// A peer with a stale handle may be writing there too, so the compiler must not see the stores.
unsafe fn clear(range: Range<usize>) {
    static MEMSET: unsafe extern "C" fn(*mut c_void, c_int, usize) -> *mut c_void = libc::memset;
    (&raw const MEMSET).read_volatile()(with_exposed_provenance_mut(range.start), 0, range.len());
}

/// Copies the words that are not zero, so that untouched pages stay uncommitted in the copy.
///
/// It calls no `memcpy`, which AddressSanitizer would stop at the guard zones between variables.
///
/// # Safety
/// `from` is readable and `to` writable for `len` bytes, and all three are multiples of 8.
pub(crate) unsafe fn copy_onto_zeros(to: *mut u8, from: *const u8, len: usize) {
    for index in 0..len / size_of::<u64>() {
        let word = from.cast::<u64>().add(index).read_volatile();
        if word != 0 {
            to.cast::<u64>().add(index).write_volatile(word);
        }
    }
}
