//! Small blocks. Threads spread over several arenas, each a `dlmalloc` behind a lock, which takes its
//! segments from the runs and gives back those that fall empty.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use dlmalloc::Dlmalloc;

use super::runs;
use super::space::{GRANULE, NO_ARENA, Space, pointer};

pub(super) const ARENAS: usize = 64;
/// The alignment of every block, and the step between their sizes.
pub(super) const STEP: usize = 2 * size_of::<usize>();
/// The word before each block, in which `dlmalloc` keeps its size and three flags.
pub(super) const HEADER: usize = size_of::<usize>();
/// Segments grow with their arena, since `dlmalloc` walks through them all to add or release one.
const SEGMENTS_IN_ARENA: usize = 64;

static ALL: [Arena; ARENAS] = {
    let mut all = [const { Arena::new() }; ARENAS];
    let mut index = 0;
    while index < ARENAS {
        all[index].owner = index as u8 + 1;
        index += 1;
    }
    all
};

#[repr(align(128))]
pub(super) struct Arena {
    blocks: Mutex<Blocks>,
    threads: AtomicUsize,
    /// What its granules are tagged with.
    pub owner: u8,
}

pub(super) struct Blocks {
    dlmalloc: Dlmalloc<Segments>,
    /// By how many bytes the arena has shrunk since the last search for empty segments.
    freed: usize,
}

impl Arena {
    const fn new() -> Self {
        let segments = Segments {
            owner: NO_ARENA,
            held: Cell::new(0),
            made: Cell::new(0),
            has_excess: Cell::new(false),
        };
        let mut dlmalloc = Dlmalloc::new_with_allocator(segments);
        dlmalloc.set_max_release_check_rate(0);
        let blocks = Mutex::new(Blocks { dlmalloc, freed: 0 });
        Self { blocks, threads: AtomicUsize::new(0), owner: NO_ARENA }
    }

    pub fn all() -> &'static [Self; ARENAS] {
        &ALL
    }

    pub fn of(owner: u8) -> &'static Self {
        &ALL[usize::from(owner) - 1]
    }

    /// The arena that the fewest threads use, which has one more until [`leave`](Self::leave).
    pub fn join() -> &'static Self {
        loop {
            let counts = ALL.iter().map(|arena| (arena, arena.threads.load(Relaxed)));
            let (arena, count) = counts.min_by_key(|&(_, count)| count).expect("there are arenas");
            if arena.threads.compare_exchange(count, count + 1, Relaxed, Relaxed).is_ok() {
                return arena;
            }
        }
    }

    pub fn leave(&self) {
        self.threads.fetch_sub(1, Relaxed);
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, Blocks> {
        self.blocks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Works on the blocks, and then gives back the pages that have become excessive.
    #[inline]
    pub fn with<T>(&self, space: &'static Space, body: impl FnOnce(&mut Blocks) -> T) -> T {
        let mut blocks = self.lock();
        blocks.dlmalloc.allocator_mut().owner = self.owner;
        let outcome = body(&mut blocks);
        let has_excess = blocks.dlmalloc.allocator().has_excess.take();
        drop(blocks);
        if has_excess {
            runs::trim(space, false);
        }
        outcome
    }
}

impl Blocks {
    #[inline]
    pub fn allocate(&mut self, mut size: usize, align: usize) -> *mut u8 {
        self.freed = self.freed.saturating_sub(size + STEP);
        // SAFETY: the arena is a static, so `dlmalloc`'s pointers into itself stay valid.
        unsafe {
            loop {
                let block = self.dlmalloc.c_memalign(align, size);
                if block.is_null() || !strands_segment(block, footprint(block)) {
                    return block;
                }
                self.dlmalloc.c_free(block);
                size += STEP;
            }
        }
    }

    /// # Safety
    /// The block is live and of this arena.
    #[inline]
    pub unsafe fn resize(&mut self, block: *mut u8, size: usize) -> *mut u8 {
        let would_strand = strands_segment(block, (size + HEADER).next_multiple_of(STEP));
        self.dlmalloc.c_realloc(block, if would_strand { size + STEP } else { size })
    }

    /// # Safety
    /// The block is live and of this arena.
    #[inline]
    pub unsafe fn free(&mut self, block: *mut u8) {
        self.freed += footprint(block);
        self.dlmalloc.c_free(block);
        if self.freed > self.dlmalloc.allocator().segment_len() {
            self.release_empty_segments();
        }
    }

    #[cold]
    pub fn release_empty_segments(&mut self) {
        self.freed = 0;
        // SAFETY: it releases only segments in which every block is free.
        unsafe { self.dlmalloc.trim(0) };
    }
}

/// The bytes that a block takes, with its header. `dlmalloc` has no call for this.
///
/// # Safety
/// The block is live and small.
#[inline]
pub(super) unsafe fn footprint(block: *mut u8) -> usize {
    // Another thread may be changing the flag that tells of the block before.
    block.cast::<usize>().sub(1).read_volatile() & !7
}

/// Whether a block would leave one step before the record that ends a segment. `dlmalloc` adds such
/// a remainder to the record, and then never finds the segment empty.
#[inline]
fn strands_segment(block: *mut u8, footprint: usize) -> bool {
    const RECORD: usize = 5 * STEP;
    (block.addr() + footprint + RECORD).is_multiple_of(GRANULE)
}

/// The source of one arena's segments.
struct Segments {
    owner: u8,
    held: Cell<usize>,
    made: Cell<u32>,
    has_excess: Cell<bool>,
}

impl Segments {
    #[inline]
    fn segment_len(&self) -> usize {
        GRANULE.max(self.held.get() / SEGMENTS_IN_ARENA)
    }

    fn with_runs<T>(&self, body: impl FnOnce(&mut runs::Runs, &Space) -> T) -> T {
        let space = Space::get().expect("an arena is used only once the heap has started");
        runs::with(space, |runs| {
            let outcome = body(runs, space);
            self.has_excess.set(runs.has_excess());
            outcome
        })
    }
}

// SAFETY: a segment is accessible memory that nothing else uses until it is freed.
unsafe impl dlmalloc::Allocator for Segments {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let len = size.max(self.segment_len()).next_multiple_of(GRANULE);
        self.with_runs(|runs, space| {
            let Some(piece) = runs.allocate(len, GRANULE) else { return (ptr::null_mut(), 0, 0) };
            space.set_owner(&(piece.start..piece.start + len), self.owner);
            self.held.set(self.held.get() + len);
            // Neighbours with the same flags are merged, and could then be released only together.
            // The lowest bit is `dlmalloc`'s own.
            self.made.set(self.made.get().wrapping_add(2));
            (pointer(piece.start), len, self.made.get())
        })
    }

    fn free(&self, segment: *mut u8, len: usize) -> bool {
        let pages = segment.addr()..segment.addr() + len;
        self.held.set(self.held.get() - len);
        self.with_runs(|runs, space| {
            space.set_owner(&pages, NO_ARENA);
            runs.free(pages);
        });
        true
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn can_release_part(&self, _: u32) -> bool {
        true
    }

    fn allocates_zeros(&self) -> bool {
        false
    }

    fn page_size(&self) -> usize {
        GRANULE
    }
}
