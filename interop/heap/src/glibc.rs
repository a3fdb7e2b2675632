//! The C library's own allocator, under the names that stay its own when `malloc` is replaced.

use std::alloc::{GlobalAlloc, Layout};
use std::ffi::c_void;
use std::mem;

unsafe extern "C" {
    #[link_name = "__libc_calloc"]
    pub safe fn calloc(count: usize, size: usize) -> *mut u8;
    #[link_name = "__libc_memalign"]
    pub safe fn memalign(align: usize, size: usize) -> *mut u8;
    #[link_name = "__libc_realloc"]
    pub fn realloc(block: *mut u8, size: usize) -> *mut u8;
    #[link_name = "__libc_free"]
    pub fn free(block: *mut u8);
}

/// # Safety
/// The block is a live one of the C library's.
pub unsafe fn usable_size(block: *mut u8) -> usize {
    let function = libc::dlsym(libc::RTLD_NEXT, c"malloc_usable_size".as_ptr());
    mem::transmute::<*mut c_void, unsafe extern "C" fn(*mut u8) -> usize>(function)(block)
}

/// Holds the shared heap's records, which cannot lie in the shared heap.
struct Glibc;

#[global_allocator]
static RECORDS: Glibc = Glibc;

// SAFETY: `memalign` and `free` keep the same contract.
unsafe impl GlobalAlloc for Glibc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        memalign(layout.align(), layout.size())
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        free(block);
    }
}
