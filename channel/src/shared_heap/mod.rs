//! A heap that lies in shared memory, so that a window over any of it is reached by loads and stores.
//!
//! | Module | Job |
//! |---|---|
//! | `thread` | the calls, and each thread's cache of the smallest blocks |
//! | `small` | blocks under 128 KiB, from `dlmalloc` |
//! | `large` | the others, each of whole pages |
//! | `runs` | pages for both, from the [`Allocator`](crate::Allocator) of all shared memory |
//! | `space` | the heap's addresses and its memory file |
//! | `interface` | what a rank asks of the heap, which may be in another library |
//!
//! Locks are taken in that order. What this heap cannot serve goes to the C library's, which also
//! holds this one's own records.

mod forking;
mod interface;
mod large;
mod runs;
mod small;
mod space;
mod thread;

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;

pub use self::interface::{Interface, share_statics};
pub use self::thread::{Thread, usable_size};

/// An allocator whose memory the other ranks of the node can map. A window over any `Vec` or `Box`
/// then gets the direct table, also if it was allocated before `init`.
///
/// In return, `fork` copies the heap at once, and the heap has no transparent huge pages.
///
/// ```
/// # use transom_channel::SharedHeap;
/// #[global_allocator]
/// static HEAP: SharedHeap = SharedHeap;
/// # fn main() {}
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct SharedHeap;

/// Ends the process as glibc does, since going on would corrupt the heap.
#[cold]
fn invalid_pointer() -> ! {
    const MESSAGE: &str = "transom: the shared heap was given a block that is not allocated\n";
    // SAFETY: the message is that long. Unlike `stderr`, the call needs no memory.
    unsafe { libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len()) };
    std::process::abort()
}

thread_local!(static THREAD: Thread = const { Thread::new() });

// SAFETY: `Thread` hands out disjoint blocks of the size and alignment asked for, and knows its own
// by their address. All others are `System`'s.
unsafe impl GlobalAlloc for SharedHeap {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let block = THREAD.with(|thread| thread.allocate(layout.size(), layout.align()));
        if block.is_null() { System.alloc(layout) } else { block }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let block = THREAD.with(|thread| thread.allocate_zeroed(layout.size(), layout.align()));
        if block.is_null() { System.alloc_zeroed(layout) } else { block }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !THREAD.with(|thread| thread.free(block)) {
            System.dealloc(block, layout);
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let elsewhere = || {
            Layout::from_size_align(size, layout.align())
                .map_or(ptr::null_mut(), |layout| System.alloc(layout))
        };
        THREAD
            .with(|thread| thread.reallocate(block, size, layout.align(), elsewhere))
            .unwrap_or_else(|| System.realloc(block, layout, size))
    }
}
