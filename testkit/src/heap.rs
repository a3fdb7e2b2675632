//! Gauges of memory. The heap is counted for each thread apart, since a simulated rank is a thread.
//!
//! A block stays on the account of the thread that allocated it, whichever thread frees it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// What one thread has allocated.
pub struct Usage {
    /// The blocks allocated so far.
    pub allocations: usize,
    /// Bytes allocated and not yet freed.
    pub live: usize,
    /// The most that `live` has been since the last call of [`usage`].
    pub peak: usize,
}

/// What this thread has allocated.
///
/// # Panics
/// If [`Counting`] is not the global allocator, since every count would then be zero.
pub fn usage() -> Usage {
    let account = ACCOUNT.with(|account| *account);
    assert!(IS_INSTALLED.load(Relaxed), "`Counting` is not the global allocator");
    let live = account.live.load(Relaxed);
    Usage {
        allocations: account.allocations.load(Relaxed),
        live,
        peak: account.peak.swap(live, Relaxed),
    }
}

/// The bytes of shared memory that this process has touched.
pub fn resident_shared() -> usize {
    let totals = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = totals.lines().find_map(|line| line.strip_prefix("Pss_Shmem:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
}

static IS_INSTALLED: AtomicBool = AtomicBool::new(false);

struct Account {
    allocations: AtomicUsize,
    live: AtomicUsize,
    peak: AtomicUsize,
}

thread_local! {
    // Never freed, because a block may outlive its thread.
    static ACCOUNT: &'static Account =
        // SAFETY: the layout is an account's, and zeroed counters are valid.
        unsafe { System.alloc_zeroed(Layout::new::<Account>()).cast::<Account>().as_ref() }.expect("memory");
}

/// The layout with the owner's account behind it, and where that is.
fn with_owner(layout: Layout) -> (Layout, usize) {
    layout.extend(Layout::new::<&Account>()).expect("a size far from overflow")
}

/// The global allocator that [`usage`] needs.
pub struct Counting;

// SAFETY: every block is the system's, with the same alignment and a word added at its end.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (account, (whole, owner)) = (ACCOUNT.with(|account| *account), with_owner(layout));
        if account.allocations.fetch_add(1, Relaxed) == 0 {
            IS_INSTALLED.store(true, Relaxed);
        }
        account
            .peak
            .fetch_max(account.live.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the layout is not empty, and has an aligned word at `owner`.
        unsafe {
            let block = System.alloc(whole);
            if !block.is_null() {
                block.add(owner).cast::<&Account>().write(account);
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let (whole, owner) = with_owner(layout);
        // SAFETY: `alloc` made this block with the same layout, and wrote its owner.
        unsafe {
            block.add(owner).cast::<&Account>().read().live.fetch_sub(layout.size(), Relaxed);
            System.dealloc(block, whole);
        }
    }
}
