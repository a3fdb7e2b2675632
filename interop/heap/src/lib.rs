//! `libtransom_heap.so`: `malloc` and its relatives on Transom's shared heap, for `LD_PRELOAD`.
//!
//! Each function has the contract of glibc's of the same name. C++'s `new` and Fortran's `allocate`
//! call them. What the shared heap cannot serve comes from glibc, and goes back there.

mod glibc;
mod local;

use std::ffi::c_int;
use std::ptr;

use transom_channel::shared_heap::{self, Interface};
use transom_channel::{machine, report_line};

/// What `malloc` promises.
const ALIGN: usize = 2 * size_of::<usize>();

/// The engine looks for this, from whichever library it is in.
#[unsafe(export_name = "transom_shared_heap_1")]
static INTERFACE: Interface = Interface::OWN;

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: unsafe extern "C" fn() = share_statics;

unsafe extern "C" fn share_statics() {
    // If the C library's calls do not come here, this was loaded late, beside running threads, or the
    // program has a `malloc` of its own.
    let probe = libc::strdup(std::hint::black_box(c"").as_ptr());
    if shared_heap::usable_size(probe.cast()).is_some() {
        free(probe.cast());
        if let Err(error) = shared_heap::share_statics() {
            report_line(format_args!("transom: the static variables are not shared: {error}"));
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc(size: usize) -> *mut u8 {
    let block = local::with(|thread| thread.allocate_cached(size, ALIGN));
    if block.is_null() { allocate(size, ALIGN) } else { block }
}

#[inline(never)]
unsafe extern "C" fn allocate(size: usize, align: usize) -> *mut u8 {
    let block = local::with(|thread| thread.allocate(size, align));
    if block.is_null() { glibc::memalign(align, size) } else { block }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn calloc(count: usize, size: usize) -> *mut u8 {
    let block = local::with(|thread| thread.allocate_zeroed(count.saturating_mul(size), ALIGN));
    if block.is_null() { glibc::calloc(count, size) } else { block }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut u8) {
    if !local::with(|thread| thread.free(block)) && !block.is_null() {
        glibc::free(block);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_sized(block: *mut u8, _size: usize) {
    free(block);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_aligned_sized(block: *mut u8, _align: usize, _size: usize) {
    free(block);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() {
        return malloc(size);
    }
    if size == 0 {
        free(block);
        return ptr::null_mut();
    }
    local::with(|thread| thread.reallocate(block, size, ALIGN, || glibc::memalign(ALIGN, size)))
        .unwrap_or_else(|| glibc::realloc(block, size))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reallocarray(block: *mut u8, count: usize, size: usize) -> *mut u8 {
    realloc(block, count.saturating_mul(size))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn memalign(align: usize, size: usize) -> *mut u8 {
    match align.checked_next_power_of_two() {
        Some(align) => allocate(size, align),
        None => glibc::memalign(align, size),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn aligned_alloc(align: usize, size: usize) -> *mut u8 {
    memalign(align, size)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(result: *mut *mut u8, align: usize, size: usize) -> c_int {
    if !align.is_power_of_two() || align < size_of::<usize>() {
        return libc::EINVAL;
    }
    let block = allocate(size, align);
    if block.is_null() {
        return libc::ENOMEM;
    }
    result.write(block);
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn valloc(size: usize) -> *mut u8 {
    allocate(size, machine::page_size())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pvalloc(size: usize) -> *mut u8 {
    valloc(size.checked_next_multiple_of(machine::page_size()).unwrap_or(usize::MAX))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_usable_size(block: *mut u8) -> usize {
    if block.is_null() {
        return 0;
    }
    shared_heap::usable_size(block).unwrap_or_else(|| glibc::usable_size(block))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_trim(_pad: usize) -> c_int {
    local::with(|thread| thread.trim());
    1
}
