//! Moves pages of a running process into shared memory, in place and with their contents.

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr::with_exposed_provenance;
use std::sync::Arc;

use nix::sys::mman::{MapFlags, ProtFlags, mmap};

use crate::fork::{self, Inheritance, NoFork, Region};
use crate::memory_file::mapping_error;
use crate::{MemoryFile, Result, machine, pages};

/// The whole pages that hold a range.
pub(crate) fn pages_of(range: Range<usize>) -> Range<usize> {
    let page = machine::page_size();
    range.start / page * page..range.end.next_multiple_of(page)
}

/// Maps the file from `offset` on over the pages, for the rest of the process's life.
///
/// # Safety
/// The pages are readable and writable, are never unmapped, and are not written during the call.
/// That part of the file holds zeros, and nothing else uses it.
pub(crate) unsafe fn adopt(pages: Range<usize>, file: &Arc<MemoryFile>, offset: u64) -> Result<()> {
    let private = fork::private_addresses();
    let before = pages.start..private.start.min(pages.end);
    let after = private.end.max(pages.start)..pages.end;
    let page_table = PageTable::open(&pages);
    let mut no_fork = NoFork::new();
    for addresses in [before, after] {
        let Some(len) = NonZeroUsize::new(addresses.len()) else { continue };
        let offset = offset + (addresses.start - pages.start) as u64;
        let copy = file.map(offset, len.get())?;
        let to = copy.address().as_ptr();
        match no_fork.get(&addresses) {
            Some(adopted_before) => adopted_before.copy_to(to),
            None => page_table.copy(addresses.clone(), to),
        }
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_SHARED | MapFlags::MAP_FIXED;
        mmap(NonZeroUsize::new(addresses.start), len, access, flags, &**file, offset as _)
            .map_err(|cause| mapping_error(len.get(), cause.into()))?;
        let (file, inheritance) = (file.clone(), Inheritance::VitalCopy);
        no_fork.add(Region { addresses, file, offset, inheritance });
    }
    Ok(())
}

/// Tells which of this process's pages were never touched. Reading a large static array to find that
/// out would take a fault for each page.
struct PageTable {
    /// The private mappings without a file among the pages, in which an untouched page holds zeros.
    anonymous: Vec<Range<usize>>,
    entries: Option<File>,
}

impl PageTable {
    fn open(pages: &Range<usize>) -> Self {
        let anonymous = |line: &str| {
            let [range, access, _, _, "0", ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let (start, end) = range.split_once('-').filter(|_| access.ends_with('p'))?;
            Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
        };
        let overlaps = |it: &Range<usize>| it.start < pages.end && pages.start < it.end;
        let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
        Self {
            anonymous: maps.lines().filter_map(anonymous).filter(overlaps).collect(),
            entries: File::open("/proc/self/pagemap").ok(),
        }
    }

    /// Copies pages onto zeros. It allocates nothing, since that could write to those pages.
    unsafe fn copy(&self, pages: Range<usize>, to: *mut u8) {
        const AT_ONCE: usize = 512;
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        let page = machine::page_size();
        for first in pages.clone().step_by(AT_ONCE * page) {
            let mut entries = [0u64; AT_ONCE];
            let (bytes, at) =
                (bytemuck::cast_slice_mut(&mut entries), first / page * size_of::<u64>());
            if self
                .entries
                .as_ref()
                .is_none_or(|file| file.read_exact_at(bytes, at as u64).is_err())
            {
                entries.fill(PRESENT_OR_SWAPPED);
            }
            for (address, entry) in (first..pages.end).step_by(page).zip(entries) {
                if entry & PRESENT_OR_SWAPPED != 0
                    || !self.anonymous.iter().any(|it| it.contains(&address))
                {
                    let from = with_exposed_provenance(address);
                    pages::copy_onto_zeros(to.add(address - pages.start), from, page);
                }
            }
        }
    }
}
