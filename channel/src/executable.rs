//! Where the executable's variables and constants lie.
//!
//! They are found from the program headers, which stripping leaves, at wherever the loader put them.

use std::ffi::{c_int, c_void};
use std::ops::Range;

/// What a part of the executable holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Global and static variables, and Fortran's common blocks.
    Variables,
    /// Constants that hold addresses, which the loader fills in.
    RelocatedConstants,
    /// Code and the other constants.
    Constants,
}

type Parts = Vec<(Kind, Range<usize>)>;

/// The parts of the executable, variables first, each with its addresses.
pub fn parts() -> Vec<(Kind, Range<usize>)> {
    unsafe extern "C" fn first(info: *mut libc::dl_phdr_info, _: usize, out: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `out` is the vector below.
        let (info, parts) = unsafe { (&*info, &mut *out.cast::<Parts>()) };
        // SAFETY: the description holds that many headers.
        let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let ranges = |kind, writable| {
            let wanted = headers.iter().filter(move |header| {
                header.p_type == kind && (header.p_flags & libc::PF_W != 0) == writable
            });
            wanted.map(|header| {
                let start = (info.dlpi_addr + header.p_vaddr) as usize;
                start..start + header.p_memsz as usize
            })
        };
        let relocated =
            ranges(libc::PT_GNU_RELRO, false).chain(ranges(libc::PT_GNU_RELRO, true)).next();
        for mut range in ranges(libc::PT_LOAD, true) {
            if let Some(relocated) = relocated.as_ref().filter(|r| range.contains(&r.start)) {
                range.start = relocated.end;
            }
            parts.push((Kind::Variables, range));
        }
        parts.extend(relocated.map(|range| (Kind::RelocatedConstants, range)));
        parts.extend(ranges(libc::PT_LOAD, false).map(|range| (Kind::Constants, range)));
        // The executable is the first object; the shared libraries follow.
        1
    }
    let mut parts = Parts::new();
    // SAFETY: the callback takes the argument for what it is.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut parts).cast()) };
    parts.retain(|(_, range)| !range.is_empty());
    parts
}
