//! `shmem_malloc` and its relatives.

use crate::Routine;
use crate::job::{report, run};
use std::ffi::c_long;
use std::ptr::null_mut;
use transom::shmem::{Shmem, Symmetric};
use transom::{ErrorClass, Result};

/// As with `malloc`, a request for nothing, a lack of memory and a bad alignment all give null.
fn allocate(
    routine: Routine,
    size: usize,
    how: impl FnOnce(&'static Shmem) -> Result<Symmetric<'static, u8>>,
) -> *mut u8 {
    run(routine, |shmem| match (size > 0).then(|| how(shmem)).transpose() {
        Ok(block) => Ok(block.map_or(null_mut(), Symmetric::as_ptr)),
        Err(error) if matches!(error.class(), ErrorClass::NoMem | ErrorClass::Arg) => {
            if shmem.my_pe() == 0 {
                report(routine, &error);
            }
            Ok(null_mut())
        }
        Err(error) => Err(error),
    })
}

fn align(routine: Routine, alignment: usize, size: usize) -> *mut u8 {
    allocate(routine, size, |shmem| shmem.allocate_unzeroed(size, alignment))
}

fn calloc(routine: Routine, size: usize) -> *mut u8 {
    allocate(routine, size, |shmem| shmem.allocate(size))
}

fn block(shmem: &Shmem, address: *mut u8) -> Result<Symmetric<'_, u8>> {
    // SAFETY: only the heap's own blocks are accepted for what follows.
    unsafe { shmem.context().locate(address, 1) }
}

fn realloc(routine: Routine, address: *mut u8, size: usize) -> *mut u8 {
    if address.is_null() {
        return align(routine, 1, size);
    }
    if size == 0 {
        free(routine, address);
    }
    allocate(routine, size, |shmem| shmem.reallocate(block(shmem, address)?, size))
}

fn free(routine: Routine, address: *mut u8) {
    run(
        routine,
        |shmem| if address.is_null() { Ok(()) } else { shmem.free(block(shmem, address)?) },
    )
}

fn dump(shmem: &Shmem) -> Result<()> {
    for block in shmem.allocations() {
        transom::raw::report_line(format_args!("shmem: PE {}: {block}", shmem.my_pe()));
    }
    Ok(())
}

macro_rules! heap {
    ($malloc:literal, $align:literal, $realloc:literal, $free:literal) => {
        export!([$malloc] |routine, size: usize| -> *mut u8 { align(routine, 1, size) });
        export!([$align] |routine, to: usize, size: usize| -> *mut u8 { align(routine, to, size) });
        export!([$realloc] |routine, address: *mut u8, size: usize| -> *mut u8 { realloc(routine, address, size) });
        export!([$free] |routine, address: *mut u8| { free(routine, address) });
    };
}

heap!("shmem_malloc", "shmem_align", "shmem_realloc", "shmem_free");
heap!("shmalloc", "shmemalign", "shrealloc", "shfree");
export!(["shmem_malloc_with_hints"] |routine, size: usize, _hints: c_long| -> *mut u8 { align(routine, 1, size) });
export!(["shmem_calloc"] |routine, count: usize, size: usize| -> *mut u8 {
    calloc(routine, count.saturating_mul(size))
});
export!(["shmemx_heap_dump"] | routine | { run(routine, dump) });
