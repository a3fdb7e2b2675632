//! The system's allocator, watched for requests that no input of the fuzzer's could justify.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// Room for a queue of a few dozen full frames.
const LIMIT: usize = 4 << 20;

thread_local!(static LARGEST: Cell<usize> = const { Cell::new(0) });

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

// SAFETY: both calls are passed on unchanged.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST.set(LARGEST.get().max(layout.size()));
        System.alloc(layout)
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        System.dealloc(address, layout)
    }
}

/// Panics if `work` makes a large allocation on this thread.
pub fn with_small_allocations<T>(work: impl FnOnce() -> T) -> T {
    LARGEST.set(0);
    let outcome = work();
    assert!(LARGEST.get() <= LIMIT, "{} bytes were allocated at once", LARGEST.get());
    outcome
}
