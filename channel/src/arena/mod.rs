//! This rank's shared memory: an allocator over blocks of its file, and a registry of every block that it has mapped.

mod class;
mod heap;
mod pool;
mod recent;
mod registry;
mod store;

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use self::class::Class;
use self::heap::{Heap, Purpose};
use self::recent::Recent;
use self::registry::Registry;
pub use self::registry::{Attached, Location};
use self::store::Store;
use crate::fork::ForkMark;
use crate::memory_file::RankFiles;
use crate::shared_heap::Interface;
use crate::{Error, Piece, Result, pages};

/// Memory that the ranks of this node can map. It behaves like `malloc`'s: pages are committed when first touched,
/// freed memory goes back to the kernel, and a forked child has its own copy. All of it is unmapped with the channel.
pub struct Arena {
    recent: Recent,
    heap: Mutex<Heap>,
    registry: Arc<Registry>,
    fork: ForkMark,
}

impl Arena {
    /// `files` holds the files of each rank on this node, this one included.
    pub(crate) fn new(
        rank: usize,
        files: BTreeMap<usize, RankFiles>,
        shared_heap: Option<&'static Interface>,
    ) -> Result<Self> {
        let file = files[&rank].blocks.clone();
        let registry = Arc::new(Registry::new(rank, files, shared_heap));
        let heap = Heap::new(Store::new(rank, file, registry.clone()));
        Ok(Self {
            recent: Recent::default(),
            heap: Mutex::new(heap),
            registry,
            fork: ForkMark::new()?,
        })
    }

    /// `size` bytes with unspecified contents, aligned to `align` and to at least 64. Local.
    #[inline]
    pub fn allocate(&self, size: usize, align: usize) -> Result<NonNull<u8>> {
        Ok(pointer(self.piece(size, align)?.start))
    }

    /// Like [`allocate`](Self::allocate), but zeroed. Pages that are fresh from the kernel are left untouched. Local.
    pub fn allocate_zeroed(&self, size: usize, align: usize) -> Result<NonNull<u8>> {
        self.zeroed(self.piece(size, align)?, size)
    }

    /// Like [`allocate`](Self::allocate), for memory that a window owns. A fork does not copy it: the child can read
    /// it, and its writes stay its own. Local.
    pub fn allocate_for_window(
        &self,
        size: usize,
        align: usize,
        is_zeroed: bool,
    ) -> Result<NonNull<u8>> {
        self.check(align)?;
        let piece = self.piece_of_heap(size, align, Purpose::Window)?;
        if is_zeroed { self.zeroed(piece, size) } else { Ok(pointer(piece.start)) }
    }

    /// Frees an allocation. Any other address is an error. Local.
    ///
    /// # Safety
    /// No rank may use the memory afterwards.
    #[inline]
    pub unsafe fn free(&self, address: NonNull<u8>) -> Result<()> {
        self.refuse_forked_child()?;
        match self.recent.free(address.addr().get()) {
            Some(true) => Ok(()),
            Some(false) => Err(Error::NotAllocated(address.addr().get())),
            None => self.heap()?.free(address.addr().get()),
        }
    }

    /// Keeps the allocation that holds `address`, if there is one, from ever being reused: a peer may still write to
    /// it. It can be freed as usual. Local.
    pub fn quarantine(&self, address: *const u8) {
        if !self.registry.quarantine_in_heap(address.addr())
            && self.locate(address, 1).is_some()
            && let Ok(mut heap) = self.heap()
        {
            heap.quarantined.insert(address.addr());
            // The allocation must now be freed through the heap. A failure leaks a free buffer.
            self.recent.drain().for_each(|address| _ = heap.free(address));
        }
    }

    /// Where the whole of a range lies, if that is in one block, this rank's or an attached one, or in the
    /// shared heap. Local.
    pub fn locate(&self, address: *const u8, len: usize) -> Option<Location> {
        self.refuse_forked_child().ok()?;
        self.registry.locate(address.addr(), len)
    }

    /// Maps a location that a rank on this node gave. A block that was mapped before costs no system call. Local.
    pub fn attach(&self, location: Location) -> Result<Attached> {
        self.refuse_forked_child()?;
        self.registry.attach(location)
    }

    /// Turns the pages that hold a range into a registered block, in place and with their contents, for the rest of
    /// the process's life. A forked child gets a private copy of them. Local.
    ///
    /// # Safety
    /// Those whole pages must be readable and writable, must never be unmapped, and must not be written during the
    /// call, so they cannot hold this thread's stack or the heap.
    pub unsafe fn adopt(&self, address: NonNull<u8>, len: usize) -> Result<()> {
        let start = address.expose_provenance().get();
        if len == 0 { Ok(()) } else { self.heap()?.store.adopt(start..start + len) }
    }

    #[inline]
    pub(crate) fn is_forked_child(&self) -> bool {
        self.fork.is_child()
    }

    #[inline]
    fn piece(&self, size: usize, align: usize) -> Result<Piece> {
        self.check(align)?;
        match Class::of(size).and_then(|class| self.recent.take(class, align)) {
            Some(start) => Ok(Piece { start, dirty: start..start + size }),
            None => self.piece_of_heap(size, align, Purpose::Program),
        }
    }

    #[inline(never)]
    fn piece_of_heap(&self, size: usize, align: usize, purpose: Purpose) -> Result<Piece> {
        let mut heap = self.heap()?;
        let piece = heap.allocate(size, align, purpose).or_else(|_| {
            self.recent.drain().try_for_each(|address| heap.free(address))?;
            heap.trim()?;
            heap.allocate(size, align, purpose).map_err(|error| match error {
                Error::OutOfMemory { limit, .. } => Error::OutOfMemory { size, limit },
                other => other,
            })
        })?;
        if let (Purpose::Program, Some(class)) = (purpose, Class::pooled(size, align))
            && let Some(displaced) = self.recent.remember(piece.start, class)
        {
            heap.free(displaced)?;
        }
        Ok(piece)
    }

    fn zeroed(&self, piece: Piece, size: usize) -> Result<NonNull<u8>> {
        // SAFETY: the range is within a new allocation, which no one else knows yet.
        if let Some(discarded) = unsafe { pages::zero(piece.dirty_within(size)) } {
            self.heap()?.store.note_discard(discarded.start);
        }
        Ok(pointer(piece.start))
    }

    #[inline]
    fn check(&self, align: usize) -> Result<()> {
        self.refuse_forked_child()?;
        if align.is_power_of_two() { Ok(()) } else { Err(Error::Alignment(align)) }
    }

    #[inline]
    fn refuse_forked_child(&self) -> Result<()> {
        if self.is_forked_child() { Err(Error::Forked) } else { Ok(()) }
    }

    #[inline]
    fn heap(&self) -> Result<MutexGuard<'_, Heap>> {
        self.refuse_forked_child()?;
        Ok(self.heap.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[inline]
fn pointer(address: usize) -> NonNull<u8> {
    NonNull::with_exposed_provenance(address.try_into().expect("nothing is mapped at address zero"))
}
