//! What a rank asks of the shared heap.
//!
//! A C program's heap is in `libtransom_heap.so` and its engine in another library, each with its own
//! copy of this crate. So the questions go through a table of C functions, which that library exports.

use std::ffi::{CStr, c_int};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::OnceLock;

use super::large::LARGE;
use super::space::{BLOCK, Space};
use super::{THREAD, runs};
use crate::executable::{self, Kind};
use crate::{Error, MemoryFile, Result, adoption};

/// The exported table's name. The number changes with its layout.
const SYMBOL: &CStr = c"transom_shared_heap_1";

/// The executable's variables, and where they lie in the heap's file.
static STATICS: OnceLock<Vec<(Range<usize>, u64)>> = OnceLock::new();

/// A part of the heap's file that holds a range of addresses.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Extent {
    pub start: u64,
    /// It is 0 if there is no such part.
    pub len: u64,
    /// Where the range is in the part.
    pub offset: u64,
    pub generation: u64,
}

/// The functions through which a rank uses a shared heap.
#[repr(C)]
pub struct Interface {
    /// The file's descriptor, or -1 if there is no heap that can be shared.
    descriptor: extern "C" fn() -> c_int,
    pub(crate) locate: extern "C" fn(address: usize, len: usize) -> Extent,
    /// The address of an offset in the file, or 0.
    pub(crate) address_of: extern "C" fn(offset: u64) -> usize,
    /// Keeps the block that holds an address, if there is one, from ever being reused.
    pub(crate) quarantine: extern "C" fn(address: usize),
}

impl Interface {
    /// That of the heap in this copy of the crate.
    pub const OWN: Self = Self { descriptor, locate, address_of, quarantine };

    /// The process's shared heap, if it has one, and its file.
    pub(crate) fn find() -> Result<Option<(&'static Self, MemoryFile)>> {
        let exported = || {
            // SAFETY: only `libtransom_heap.so` has a symbol of that name, and it is such a table.
            let found =
                unsafe { libc::dlsym(libc::RTLD_DEFAULT, SYMBOL.as_ptr()).cast::<Self>().as_ref() };
            // SAFETY: it only clears the message of a failed search, which is not the program's.
            unsafe { libc::dlerror() };
            found
        };
        let with_descriptor =
            |heap: &'static Self| Some((heap, (heap.descriptor)())).filter(|it| it.1 >= 0);
        let Some((heap, descriptor)) =
            with_descriptor(&Self::OWN).or_else(|| with_descriptor(exported()?))
        else {
            return Ok(None);
        };
        // SAFETY: the heap has just checked that the descriptor is open, and does not close it.
        let file = unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned();
        Ok(Some((heap, file.map_err(|cause| Error::system("share the heap", cause))?.into())))
    }
}

/// Moves the executable's static variables and common blocks into the shared heap's file, if the
/// heap has started.
///
/// # Safety
/// It is called once, and no other thread writes to a static meanwhile.
pub unsafe fn share_statics() -> Result<()> {
    let Some(space) = shared_space() else { return Ok(()) };
    let mut statics = Vec::new();
    let mut offset = space.len() as u64;
    let outcome = executable::parts().into_iter().try_for_each(|(kind, range)| {
        if kind == Kind::Variables {
            let pages = adoption::pages_of(range);
            space.file.grow_to(offset + pages.len() as u64, pages.len())?;
            space.file.reserve(offset, pages.len())?;
            adoption::adopt(pages.clone(), &space.file, offset)?;
            statics.push((pages.clone(), offset));
            offset += pages.len() as u64;
        }
        Ok(())
    });
    STATICS.get_or_init(|| statics);
    outcome
}

fn shared_space() -> Option<&'static Space> {
    Space::get().filter(|space| space.is_shared())
}

fn statics() -> impl Iterator<Item = &'static (Range<usize>, u64)> {
    STATICS.get().into_iter().flatten()
}

extern "C" fn descriptor() -> c_int {
    let space = shared_space().filter(|space| space.file.is_open());
    space.map_or(-1, |space| space.file.as_fd().as_raw_fd())
}

extern "C" fn locate(address: usize, len: usize) -> Extent {
    let Some(space) = shared_space() else { return Extent::default() };
    let end = address.saturating_add(len.max(1));
    let is_within = |range: &Range<usize>| range.start <= address && end <= range.end;
    if is_within(&space.opened()) {
        let start = (address - space.base) / BLOCK * BLOCK;
        return Extent {
            start: start as u64,
            len: ((end - space.base).next_multiple_of(BLOCK) - start) as u64,
            offset: (address - space.base - start) as u64,
            generation: space.generation(&(address..end)),
        };
    }
    statics().find(|(pages, _)| is_within(pages)).map_or_else(Extent::default, |(pages, start)| {
        let offset = (address - pages.start) as u64;
        Extent { start: *start, len: pages.len() as u64, offset, generation: 0 }
    })
}

extern "C" fn address_of(offset: u64) -> usize {
    match shared_space() {
        Some(space) if offset < space.len() as u64 => space.base + offset as usize,
        _ => statics().find(|&&(_, start)| start == offset).map_or(0, |(pages, _)| pages.start),
    }
}

extern "C" fn quarantine(address: usize) {
    if let Some(space) = shared_space().filter(|space| space.opened().contains(&address)) {
        THREAD.with(|it| it.busy(|| runs::with(space, |runs| runs.quarantined.insert(address))));
        // A small block is found by its start, which is at most this far back.
        space.mark_quarantined(&(address.saturating_sub(2 * LARGE)..address + 1));
    }
}
