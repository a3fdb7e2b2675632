//! The kinds of memory that the cases run on, and the blocks behind them.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use transom::Result;
use transom::raw::Engine;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Memory {
    Allocate,
    AllocMem,
    Heap,
    /// The heap stands in for what does not fit in a [`Stack`].
    Stack,
    DynamicHeap,
    DynamicAllocMem,
    /// Runs on each node's ranks apart.
    Shared,
    /// Registered, heap and stack memory by turns, on a communicator in reverse order.
    Mixed,
}

impl Memory {
    pub const ALL: [Self; 8] = [
        Self::Allocate,
        Self::AllocMem,
        Self::Heap,
        Self::Stack,
        Self::DynamicHeap,
        Self::DynamicAllocMem,
        Self::Shared,
        Self::Mixed,
    ];

    /// The kinds whose windows get their memory when they are made.
    pub const FIXED: [Self; 6] =
        [Self::Allocate, Self::AllocMem, Self::Heap, Self::Stack, Self::Shared, Self::Mixed];

    pub fn name(self) -> &'static str {
        match self {
            Self::Allocate => "allocate",
            Self::AllocMem => "alloc_mem",
            Self::Heap => "heap",
            Self::Stack => "stack",
            Self::DynamicHeap => "dynamic heap",
            Self::DynamicAllocMem => "dynamic alloc_mem",
            Self::Shared => "shared",
            Self::Mixed => "mixed",
        }
    }

    pub fn is_dynamic(self) -> bool {
        matches!(self, Self::DynamicHeap | Self::DynamicAllocMem)
    }

    /// The kind that `rank` contributes.
    pub fn at(self, rank: usize) -> Self {
        match self {
            Self::Mixed => [Self::AllocMem, Self::Heap, Self::Stack][rank % 3],
            other => other,
        }
    }
}

const STACK_LINES: usize = 2048;

/// Room in the runner's stack frame, handed out once.
pub(super) struct Stack {
    lines: UnsafeCell<MaybeUninit<[[u128; 4]; STACK_LINES]>>,
    used: AtomicUsize,
}

// SAFETY: `take` hands out disjoint parts, and nothing else touches them.
unsafe impl Sync for Stack {}

impl Stack {
    pub const fn new() -> Self {
        Self { lines: UnsafeCell::new(MaybeUninit::uninit()), used: AtomicUsize::new(0) }
    }

    fn take(&self, size: usize) -> Option<*mut u8> {
        let lines = size.div_ceil(64);
        let first = self.used.fetch_add(lines, Relaxed);
        (first + lines <= STACK_LINES)
            .then(|| self.lines.get().cast::<u8>().wrapping_add(first * 64))
    }
}

/// Zeroed memory, aligned to 16 bytes, for a created or dynamic window. It must outlive the window.
pub(super) struct Block<'a> {
    pub base: *mut u8,
    owner: Owner<'a>,
}

enum Owner<'a> {
    Engine(&'a Engine, NonNull<u8>),
    Heap(*mut [u128]),
    Stack,
}

// SAFETY: a shared reference gives only the address.
unsafe impl Sync for Block<'_> {}

impl<'a> Block<'a> {
    /// Registered blocks start this far into their allocation: ch3 got that offset wrong.
    const OFFSET: usize = 208;

    pub fn new(engine: &'a Engine, stack: &'a Stack, memory: Memory, size: usize) -> Result<Self> {
        if matches!(memory, Memory::AllocMem | Memory::DynamicAllocMem) {
            let start = engine.alloc_mem_zeroed(Self::OFFSET + size, 64)?;
            let base = start.as_ptr().wrapping_add(Self::OFFSET);
            return Ok(Self { base, owner: Owner::Engine(engine, start) });
        }
        if let Some(base) = (memory == Memory::Stack).then(|| stack.take(size)).flatten() {
            // SAFETY: `take` gave us these `size` bytes alone.
            unsafe { ptr::write_bytes(base, 0, size) };
            return Ok(Self { base, owner: Owner::Stack });
        }
        let heap = Box::into_raw(vec![0u128; size.div_ceil(16)].into_boxed_slice());
        Ok(Self { base: heap.cast(), owner: Owner::Heap(heap) })
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        match self.owner {
            // SAFETY: allocated in `new`, and its window is gone. Only a foreign address can fail.
            Owner::Engine(engine, start) => drop(unsafe { engine.free_mem(start) }),
            // SAFETY: leaked in `new`, and its window is gone.
            Owner::Heap(heap) => drop(unsafe { Box::from_raw(heap) }),
            Owner::Stack => {}
        }
    }
}
