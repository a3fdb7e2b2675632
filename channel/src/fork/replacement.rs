//! The private mappings that take the place of shared ones in a forked child.
//!
//! Nothing here allocates, since the heap may be locked or missing. For the same reason the system
//! calls go round the C library's functions, which network libraries intercept.

use std::ffi::{c_int, c_long};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::ptr::with_exposed_provenance_mut;
use std::{mem, slice};

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE, syscall};

use super::{Inheritance, Region};

const FAILED: c_long = -1;
const ACCESS: c_int = PROT_READ | PROT_WRITE;
const PRIVATE: c_int = MAP_PRIVATE | MAP_NORESERVE;

pub(super) struct Replacement {
    address: usize,
    len: usize,
    source: Source,
}

enum Source {
    /// The address of the copy, if there was memory for one.
    Copy(Option<usize>),
    File(RawFd, u64),
}

impl Replacement {
    unsafe fn of(region: &Region) -> Self {
        let source = match region.inheritance {
            Inheritance::View => Source::File(region.file.as_fd().as_raw_fd(), region.offset),
            Inheritance::Copy | Inheritance::VitalCopy => Source::Copy(copy(region)),
        };
        Self { address: region.addresses.start, len: region.addresses.len(), source }
    }

    /// Decides whether the kernel gives the shared mapping itself to a child.
    pub fn set_inherited(region: &Region, is_inherited: bool) {
        let advice = if is_inherited { libc::MADV_DOFORK } else { libc::MADV_DONTFORK };
        // SAFETY: this advice changes nothing in this process.
        unsafe {
            syscall(libc::SYS_madvise, region.addresses.start, region.addresses.len(), advice)
        };
    }

    unsafe fn install(&self) {
        let &Self { address, len, .. } = self;
        match self.source {
            Source::Copy(None) => end_child(),
            Source::Copy(Some(copy)) => {
                let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
                if syscall(libc::SYS_mremap, copy, len, len, flags, address) == FAILED {
                    end_child();
                }
            }
            Source::File(file, offset) => {
                let map = |access: c_int| {
                    syscall(libc::SYS_mmap, address, len, access, PRIVATE | MAP_FIXED, file, offset)
                };
                // Strict overcommit charges for a writable view, and a child seldom needs one.
                if map(ACCESS) == FAILED {
                    map(PROT_READ);
                }
            }
        }
    }
}

/// A list of replacements, in private pages of its own. It is `None` if there was no memory for it.
pub(super) struct Replacements(Option<&'static mut [Replacement]>);

impl Replacements {
    /// # Safety
    /// The regions are mapped, and there are `count` of them.
    pub unsafe fn of<'a>(count: usize, regions: impl Iterator<Item = &'a Region>) -> Self {
        Self(map_private(count * size_of::<Replacement>()).map(|address| {
            let first = with_exposed_provenance_mut::<Replacement>(address);
            for (index, region) in regions.enumerate() {
                first.add(index).write(Replacement::of(region));
            }
            slice::from_raw_parts_mut(first, count)
        }))
    }

    /// Puts them in place. A second call does nothing.
    ///
    /// # Safety
    /// This is the child, which has one thread and nothing at the regions' addresses.
    pub unsafe fn install(&mut self) {
        let list = mem::take(self.0.as_mut().unwrap_or_else(|| end_child()));
        for replacement in &*list {
            replacement.install();
        }
        unmap(list.as_ptr().addr(), size_of_val(list));
    }

    /// # Safety
    /// This is the parent, and the list is not used again.
    pub unsafe fn discard(&self) {
        let Some(list) = &self.0 else { return };
        for replacement in list.iter() {
            if let Source::Copy(Some(copy)) = replacement.source {
                unmap(copy, replacement.len);
            }
        }
        unmap(list.as_ptr().addr(), size_of_val(*list));
    }
}

unsafe fn copy(region: &Region) -> Option<usize> {
    map_private(region.addresses.len())
        .inspect(|&copy| region.copy_to(with_exposed_provenance_mut(copy)))
}

fn map_private(len: usize) -> Option<usize> {
    // SAFETY: the kernel picks an address that is not in use.
    let address =
        unsafe { syscall(libc::SYS_mmap, 0usize, len, ACCESS, PRIVATE | MAP_ANONYMOUS, -1, 0u64) };
    (address != FAILED).then_some(address as usize)
}

unsafe fn unmap(address: usize, len: usize) {
    if len != 0 {
        syscall(libc::SYS_munmap, address, len);
    }
}

fn end_child() -> ! {
    const MESSAGE: &str = "transom: no memory for a forked child's copy of shared memory\n";
    // SAFETY: the message is that long, and neither call needs the missing memory.
    unsafe {
        syscall(libc::SYS_write, libc::STDERR_FILENO, MESSAGE.as_ptr(), MESSAGE.len());
        libc::_exit(127)
    }
}
