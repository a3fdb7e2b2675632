//! This program's allocator, which is the shared heap only while that is being timed.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use transom::SharedHeap;

static IS_SHARED: AtomicBool = AtomicBool::new(false);

struct Switch;

#[global_allocator]
static ALLOCATOR: Switch = Switch;

// SAFETY: the shared heap passes blocks that are not its own on to `System`.
unsafe impl GlobalAlloc for Switch {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if IS_SHARED.load(Relaxed) { SharedHeap.alloc(layout) } else { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        match IS_SHARED.load(Relaxed) {
            true => SharedHeap.alloc_zeroed(layout),
            false => System.alloc_zeroed(layout),
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        SharedHeap.dealloc(block, layout)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        SharedHeap.realloc(block, layout, size)
    }
}

/// Runs `body` with the shared heap as the allocator.
pub fn on_shared_heap<T>(body: impl FnOnce() -> T) -> T {
    IS_SHARED.store(true, Relaxed);
    let outcome = body();
    IS_SHARED.store(false, Relaxed);
    outcome
}

/// Starts the shared heap. A rank can share only one that it had when it joined the job.
pub fn start_shared_heap() {
    on_shared_heap(|| drop(black_box(Box::new(0u8))));
}
