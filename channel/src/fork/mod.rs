//! Gives a forked child private memory in place of the shared.
//!
//! The kernel leaves the shared mappings out of the child. Just before the fork, a handler here
//! prepares a [`Replacement`] for each, and the child installs them. The handlers are registered as
//! the program is loaded, so that they run after the program's own in the parent and before them in
//! the child. Whatever still comes first in the child, such as the C library, is caught by [`trap`].

mod mark;
mod replacement;
mod trap;

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::ptr::with_exposed_provenance;
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError};

pub(crate) use self::mark::ForkMark;
use self::replacement::{Replacement, Replacements};
use crate::{MemoryFile, pages};

/// What a forked child gets in place of a shared mapping.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Inheritance {
    /// A private mapping of the same file. It costs nothing and keeps the child's writes to the
    /// child, but shows later writes by the job.
    View,
    /// A copy from the moment of the fork.
    Copy,
    /// The same, for pages that no process can run without. A child made by a bare system call
    /// runs no handlers, and shares them until it calls `exec`.
    VitalCopy,
}

/// A shared mapping of part of a file.
pub(crate) struct Region {
    pub addresses: Range<usize>,
    pub file: Arc<MemoryFile>,
    pub offset: u64,
    pub inheritance: Inheritance,
}

impl Region {
    /// Copies the pages that were ever touched. Reading the others would commit them.
    ///
    /// # Safety
    /// The region is mapped, and as many zero bytes at `to` are writable.
    pub unsafe fn copy_to(&self, to: *mut u8) {
        for part in self.file.touched(self.offset, self.addresses.len()) {
            let (to, len) = (to.add(part.start), part.len());
            // The file is the better source: the program may have protected pages of its mapping.
            if !self.file.read(self.offset + part.start as u64, to, len) {
                let from = with_exposed_provenance(self.addresses.start + part.start);
                pages::copy_onto_zeros(to, from, len);
            }
        }
    }
}

/// By first address.
type Regions = BTreeMap<usize, Region>;

/// It is locked from before a fork until after it.
static REGIONS: Mutex<Regions> = Mutex::new(BTreeMap::new());

/// Keeps the process from forking, so that a child cannot inherit something half made.
pub(crate) struct NoFork(MutexGuard<'static, Regions>);

impl NoFork {
    pub fn new() -> Self {
        register_handlers();
        Self(REGIONS.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn add(&mut self, region: Region) {
        self.0.insert(region.addresses.start, region);
    }

    pub fn get(&self, addresses: &Range<usize>) -> Option<&Region> {
        self.0.get(&addresses.start).filter(|region| region.addresses == *addresses)
    }

    pub fn remove(&mut self, address: usize) {
        self.0.remove(&address);
    }
}

/// A heap in shared memory, which must not change while it is copied.
pub(crate) trait Heap: Sync {
    /// Stops every change, and returns what is to be copied. Nothing is allocated until `unlock`.
    unsafe fn lock(&self) -> Option<Region>;
    unsafe fn unlock(&self, is_child: bool);
}

static HEAP: OnceLock<&'static dyn Heap> = OnceLock::new();

pub(crate) fn set_heap(heap: &'static dyn Heap) {
    register_handlers();
    HEAP.get_or_init(|| heap);
}

/// A fork that is under way.
struct Fork {
    trap: Option<trap::Trap>,
    /// The heap that is locked, and its shared part.
    heap: Option<(&'static dyn Heap, Option<Region>)>,
    /// It is dropped last, since another fork may begin as soon as it is.
    regions: NoFork,
}

impl Fork {
    fn regions(&self) -> impl Iterator<Item = &Region> {
        self.regions.0.values().chain(self.heap.iter().flat_map(|(_, region)| region))
    }

    fn set_vital_regions_inherited(&self, is_inherited: bool) {
        for region in self.regions().filter(|it| it.inheritance == Inheritance::VitalCopy) {
            Replacement::set_inherited(region, is_inherited);
        }
    }
}

/// Addresses among this library's statics that must stay private, since a child reads them first.
pub(crate) fn private_addresses() -> Range<usize> {
    trap::private_addresses()
}

#[used]
#[unsafe(link_section = ".init_array.00099")]
static AT_LOAD: extern "C" fn() = register_handlers;

extern "C" fn register_handlers() {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        // SAFETY: the handlers are plain functions, and the child's waits for no lock.
        let failure =
            unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
        assert_eq!(failure, 0, "no memory for a fork handler");
    });
}

unsafe extern "C" fn prepare() {
    let regions = NoFork::new();
    let mut fork = Fork { regions, heap: HEAP.get().map(|&heap| (heap, heap.lock())), trap: None };
    let count = fork.regions().count();
    if count != 0 {
        let replacements = Replacements::of(count, fork.regions());
        fork.set_vital_regions_inherited(false);
        fork.trap = Some(trap::Trap::new(replacements));
    }
    trap::begin(fork);
}

unsafe extern "C" fn in_parent() {
    let Some(fork) = trap::end() else { return };
    fork.set_vital_regions_inherited(true);
    fork.trap.iter().for_each(|trap| trap.replacements.discard());
    fork.heap.iter().for_each(|(heap, _)| heap.unlock(false));
}

unsafe extern "C" fn in_child() {
    trap::install();
    let Some(mut fork) = trap::end() else { return };
    // Freeing could wait for a heap whose own handler has yet to unlock it.
    mem::forget(mem::take(&mut *fork.regions.0));
    fork.heap.iter().for_each(|(heap, _)| heap.unlock(true));
}
