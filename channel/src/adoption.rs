//! Moves pages of a running process into shared memory, in place and with their contents.

use std::num::NonZeroUsize;
use std::ops::Range;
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
    let mut no_fork = NoFork::new();
    for addresses in [before, after] {
        let Some(len) = NonZeroUsize::new(addresses.len()) else { continue };
        let offset = offset + (addresses.start - pages.start) as u64;
        let copy = file.map(offset, len.get())?;
        let (to, from) = (copy.address().as_ptr(), with_exposed_provenance(addresses.start));
        match no_fork.get(&addresses) {
            Some(adopted_before) => adopted_before.copy_to(to),
            None => pages::copy_onto_zeros(to, from, len.get()),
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
