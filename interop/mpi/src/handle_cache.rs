//! What the host's handles mean, remembered so that each is decoded once.

use crate::lock::{Lock, calls_take_turns};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::ops::Deref;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::Relaxed};

/// An MPI handle: an integer in MPICH, a pointer elsewhere.
pub(crate) trait Handle: Copy {
    fn bits(self) -> usize;
}

impl Handle for std::ffi::c_int {
    #[inline(always)]
    fn bits(self) -> usize {
        self as u32 as usize
    }
}

impl<T> Handle for *mut T {
    #[inline(always)]
    fn bits(self) -> usize {
        self as usize
    }
}

/// A value for each of some handles. The host reuses a freed handle, so whoever frees one removes it.
pub(crate) struct HandleMap<T> {
    /// Lets a program that has no entries pass without locking.
    len: AtomicUsize,
    entries: Lock<FxHashMap<usize, T>>,
}

impl<T: Clone> HandleMap<T> {
    pub(crate) const fn new() -> Self {
        Self { len: AtomicUsize::new(0), entries: Lock::new(FxHashMap::with_hasher(FxBuildHasher)) }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.len.load(Relaxed) == 0
    }

    pub(crate) fn get(&self, handle: impl Handle) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        self.entries.lock().get(&handle.bits()).cloned()
    }

    pub(crate) fn insert(&self, handle: impl Handle, value: T) {
        self.change(|entries| entries.insert(handle.bits(), value));
    }

    #[inline(always)]
    fn change<R>(&self, change: impl FnOnce(&mut FxHashMap<usize, T>) -> R) -> R {
        let mut entries = self.entries.lock();
        let result = change(&mut entries);
        self.len.store(entries.len(), Relaxed);
        result
    }

    #[inline]
    pub(crate) fn remove(&self, handle: impl Handle) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        self.change(|entries| entries.remove(&handle.bits()))
    }
}

/// References to the host's objects that this library has made, since MPI has no call that adds one.
///
/// References are alike, so the freeing call uses these up first and the host sees only the last.
pub(crate) struct ExtraReferences(HandleMap<usize>);

impl ExtraReferences {
    pub(crate) const fn new() -> Self {
        Self(HandleMap::new())
    }

    /// `handle` has a reference already.
    #[inline]
    pub(crate) fn add<H: Handle>(&self, handle: H) -> H {
        self.0.change(|counts| *counts.entry(handle.bits()).or_default() += 1);
        handle
    }

    /// Gives up one of these references, or says false if the host has to.
    #[inline]
    pub(crate) fn release(&self, handle: impl Handle) -> bool {
        !self.0.is_empty()
            && self.0.change(|counts| {
                let Some(count) = counts.get_mut(&handle.bits()) else { return false };
                match count.checked_sub(1) {
                    Some(rest) => *count = rest,
                    // An entry stays until here, so that taking and freeing in turn only counts.
                    None => return counts.remove(&handle.bits()).is_none(),
                }
                true
            })
    }
}

/// The engine's objects for those of the host's that the program makes and frees.
pub(crate) struct Decoded<T> {
    all: HandleMap<Arc<T>>,
    /// Some handles of `all`, with their values. It is not used if threads call at once: one of them
    /// could free its own reference to an object, and so the value, while another has that on loan.
    recent: [(AtomicUsize, AtomicPtr<T>); 256],
}

/// A value that is good until the MPI call ends.
pub(crate) struct Lent<T> {
    value: NonNull<T>,
    _owner: Option<Arc<T>>,
}

impl<T> Lent<T> {
    #[inline(always)]
    pub(crate) fn of(value: &'static T) -> Self {
        Self { value: value.into(), _owner: None }
    }

    pub(crate) fn owning(owner: Arc<T>) -> Self {
        Self { value: NonNull::from(&*owner), _owner: Some(owner) }
    }
}

impl<T> Deref for Lent<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: it is static or has an owner, or else no other call runs that could remove it.
        unsafe { self.value.as_ref() }
    }
}

impl<T> Decoded<T> {
    pub(crate) const fn new() -> Self {
        Self {
            all: HandleMap::new(),
            recent: [const { (AtomicUsize::new(0), AtomicPtr::new(null_mut())) }; _],
        }
    }

    #[inline(always)]
    fn place(&self, handle: impl Handle) -> &(AtomicUsize, AtomicPtr<T>) {
        &self.recent[FxBuildHasher.hash_one(handle.bits()) as usize % self.recent.len()]
    }

    #[inline(always)]
    pub(crate) fn recent(&self, handle: impl Handle) -> Option<Lent<T>> {
        let (key, value) = self.place(handle);
        let is_current = key.load(Relaxed) == handle.bits() && calls_take_turns();
        let value = NonNull::new(value.load(Relaxed)).filter(|_| is_current)?;
        Some(Lent { value, _owner: None })
    }

    pub(crate) fn get(&self, handle: impl Handle) -> Option<Lent<T>> {
        self.all.get(handle).map(|owner| self.lend(handle, owner))
    }

    pub(crate) fn insert(&self, handle: impl Handle, value: impl Into<Arc<T>>) -> Lent<T> {
        let owner = value.into();
        self.all.insert(handle, owner.clone());
        self.lend(handle, owner)
    }

    fn lend(&self, handle: impl Handle, owner: Arc<T>) -> Lent<T> {
        let lent = Lent::owning(owner);
        if calls_take_turns() {
            let place = self.place(handle);
            place.0.store(handle.bits(), Relaxed);
            place.1.store(lent.value.as_ptr(), Relaxed);
        }
        lent
    }

    #[inline]
    pub(crate) fn forget(&self, handle: impl Handle) {
        if self.all.remove(handle).is_some() {
            self.place(handle).1.store(null_mut(), Relaxed);
        }
    }
}

/// A byte for each predefined handle, found with one load. Handles that share a slot evict each other.
///
/// A slot holds the handle plus one, so that an empty slot matches none, above the value.
pub(crate) struct QuickCache([AtomicU64; Self::SLOTS]);

impl QuickCache {
    /// MPICH and the standard ABI number predefined handles in the low byte.
    /// Open MPI pads their objects to 512 bytes or more.
    const SHIFT: usize = if cfg!(mpi_abi = "openmpi") { 9 } else { 0 };
    const SLOTS: usize = 256;
    const VALUE_BITS: u32 = u8::BITS;

    pub(crate) const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; Self::SLOTS])
    }

    #[inline(always)]
    fn slot(&self, handle: usize) -> &AtomicU64 {
        &self.0[(handle >> Self::SHIFT) % Self::SLOTS]
    }

    #[inline(always)]
    pub(crate) fn get(&self, handle: impl Handle) -> Option<u8> {
        let entry = self.slot(handle.bits()).load(Relaxed);
        (entry >> Self::VALUE_BITS == handle.bits() as u64 + 1).then_some(entry as u8)
    }

    pub(crate) fn insert(&self, handle: impl Handle, value: u8) {
        // An address too wide for its share of the slot never matches, and takes the slow way.
        if let Some(key) = (handle.bits() as u64 + 1).checked_mul(1 << Self::VALUE_BITS) {
            self.slot(handle.bits()).store(key | u64::from(value), Relaxed);
        }
    }
}
