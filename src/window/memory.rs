//! Owned memory that windows expose.
//!
//! Each window holds a counted handle on what it exposes, so the memory outlives every peer's
//! access to it. A forgotten window leaks its memory and never dangles.

use std::fmt;
use std::ops::Deref;
use std::ptr::NonNull;
use std::slice::SliceIndex;
use std::sync::Arc;

use super::handle::Handle;
use super::{Cell, Cells};
use crate::raw::Engine;
use crate::{Plain, Result, World};

/// A handle on memory that can be given to [`World::create`] or [`attach`](super::Endpoint::attach).
///
/// It comes from a `Vec` or a boxed slice, from [`World::alloc_mem`], or from
/// [`Window::memory`](super::Window::memory). Clones and [`part`](Self::part)s are the same
/// memory, which lives as long as any of them.
///
/// ```
/// let world = transom::init()?;
/// let memory = world.alloc_mem::<u8>(4)?;
/// let mut window = world.create(memory.part(2..))?;
/// window.fence(|epoch| epoch.put(world.rank(), 0, &[1, 2]))?;
/// window.free()?;
/// assert_eq!(memory.to_vec(), [0, 0, 1, 2]);
/// # Ok::<(), transom::Error>(())
/// ```
#[derive(Clone)]
pub struct Memory<T> {
    base: NonNull<T>,
    len: usize,
    pub(super) handle: Handle,
    /// Whether it belongs to a window, through which peers reach it without any handle.
    pub(super) is_of_window: bool,
}

// SAFETY: it gives only `&Cells<T>`, which is `Sync`, and the owner is `Send + Sync`.
unsafe impl<T: Plain> Send for Memory<T> {}
// SAFETY: `&self` gives only those cells and further handles.
unsafe impl<T: Plain> Sync for Memory<T> {}

impl<T: Plain> Memory<T> {
    /// # Safety
    /// As for [`Cells::at`], for as long as `handle` lives.
    pub(super) unsafe fn new(base: NonNull<T>, len: usize, handle: Handle) -> Self {
        Memory { base, len, handle, is_of_window: false }
    }

    /// A handle on a range of the same memory. Local.
    ///
    /// # Panics
    /// If the range is out of bounds.
    pub fn part(&self, range: impl SliceIndex<[Cell<T>], Output = [Cell<T>]>) -> Self {
        let cells = &self[range];
        Memory { base: NonNull::from(cells).cast(), len: cells.len(), ..self.clone() }
    }
}

impl<T: Plain> Deref for Memory<T> {
    type Target = Cells<T>;

    #[inline]
    fn deref(&self) -> &Cells<T> {
        // SAFETY: the handle keeps the memory alive, and a slice of it needs every other handle gone.
        unsafe { Cells::at(self.base, self.len) }
    }
}

impl<T: Plain> From<Vec<T>> for Memory<T> {
    fn from(mut values: Vec<T>) -> Self {
        let base = NonNull::new(values.as_mut_ptr()).expect("a vector's pointer is never null");
        // SAFETY: the vector's buffer stays put, and nothing touches the vector but its drop.
        unsafe { Self::new(base, values.len(), Handle::new(Arc::new(values))) }
    }
}

impl<T: Plain> From<Box<[T]>> for Memory<T> {
    fn from(values: Box<[T]>) -> Self {
        values.into_vec().into()
    }
}

impl<T: Plain + fmt::Debug> fmt::Debug for Memory<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

/// An allocation in a registered block.
struct Registered {
    engine: Engine,
    base: NonNull<u8>,
}

// SAFETY: the pointer is only handed back to the engine, which any thread may call.
unsafe impl Send for Registered {}
// SAFETY: nothing is reached through `&self`.
unsafe impl Sync for Registered {}

impl Drop for Registered {
    fn drop(&mut self) {
        // SAFETY: `alloc_mem` gave it, and the last handle, windows' included, is gone.
        let _ = unsafe { self.engine.free_mem(self.base) };
    }
}

impl World {
    /// `len` zeroed elements that local peers can map, so that a window over them is as fast as an
    /// allocated one. Local.
    pub fn alloc_mem<T: Plain>(&self, len: usize) -> Result<Memory<T>> {
        let engine = self.raw().engine().clone();
        let base = engine.alloc_mem_zeroed(len.saturating_mul(size_of::<T>()), align_of::<T>())?;
        // SAFETY: the allocation is aligned, holds `len` elements and lasts until the owner drops.
        Ok(unsafe {
            Memory::new(base.cast(), len, Handle::new(Arc::new(Registered { engine, base })))
        })
    }
}
