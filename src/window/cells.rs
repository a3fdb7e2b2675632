//! Views of memory that a peer may write at any time.
//!
//! A Rust slice promises that nobody else changes it, so window memory is reached through cells,
//! whose every access is one of the engine's racing copies.

use std::cell::UnsafeCell;
use std::fmt;
use std::ops::{Deref, Index};
use std::ptr::NonNull;
use std::slice::{self, SliceIndex};

use crate::Plain;
use crate::raw::{racing_copy, racing_read, racing_write};

/// One element of window memory.
///
/// An access that races with a write is sound, but may see a mix of old and new bytes: order them
/// with an epoch, or use an accumulate.
#[repr(transparent)]
pub struct Cell<T>(UnsafeCell<T>);

// SAFETY: every access is a racing copy, and any bytes are a valid `T`.
unsafe impl<T: Plain> Sync for Cell<T> {}

impl<T: Plain> Cell<T> {
    /// Reads the element. Local.
    #[inline]
    pub fn get(&self) -> T {
        // SAFETY: the cell holds one `T`.
        unsafe { racing_read(self.0.get()) }
    }

    /// Writes the element. Local.
    #[inline]
    pub fn set(&self, value: T) {
        // SAFETY: the cell holds one `T`, and may be written through `&self`.
        unsafe { racing_write(self.0.get(), value) };
    }
}

/// A run of window memory: a slice of [`Cell`]s, with bulk copies.
///
/// Index it with a number for a cell and with a range for a shorter run. It can be the origin or
/// the result buffer of an operation.
///
/// ```
/// let window = transom::init()?.allocate::<u16>(4)?;
/// let cells = window.local();
/// cells[0].set(7);
/// cells[2..].write(&[8, 9]);
/// assert_eq!(cells.to_vec(), [7, 0, 8, 9]);
/// # Ok::<(), transom::Error>(())
/// ```
///
/// Cells do not outlive their window:
///
/// ```compile_fail,E0505
/// let window = transom::init().unwrap().allocate::<u16>(4).unwrap();
/// let cells = window.local();
/// window.free().unwrap();
/// cells[0].get();
/// ```
#[repr(transparent)]
pub struct Cells<T>([Cell<T>]);

impl<T: Plain> Cells<T> {
    /// Cells over memory that came from the raw layer. Local.
    ///
    /// # Safety
    /// `base` is aligned, and `len` elements from it stay mapped, and free of Rust references to
    /// plain `T`, for `'a`.
    #[inline]
    pub unsafe fn at<'a>(base: NonNull<T>, len: usize) -> &'a Self {
        // SAFETY: the elements stay mapped for `'a`, and `Cell<T>` is laid out as `T`.
        Self::of(unsafe { slice::from_raw_parts(base.as_ptr().cast(), len) })
    }

    #[inline]
    fn of(cells: &[Cell<T>]) -> &Self {
        // SAFETY: `Cells` is transparent.
        unsafe { &*(std::ptr::from_ref(cells) as *const Self) }
    }

    /// The first element's address. Local.
    #[inline]
    pub fn as_ptr(&self) -> *mut T {
        UnsafeCell::raw_get(self.0.as_ptr().cast())
    }

    /// Copies all the cells out. Local.
    ///
    /// # Panics
    /// If the lengths differ.
    #[inline]
    pub fn read(&self, into: &mut [T]) {
        assert_eq!(self.len(), into.len(), "the cells and the slice differ");
        // SAFETY: both sides hold `len` elements.
        unsafe { copy(into.as_mut_ptr(), self.as_ptr(), self.len()) };
    }

    /// Overwrites all the cells. Local.
    ///
    /// # Panics
    /// If the lengths differ.
    #[inline]
    pub fn write(&self, from: &[T]) {
        assert_eq!(self.len(), from.len(), "the cells and the slice differ");
        // SAFETY: both sides hold `len` elements, and cells may be written through `&self`.
        unsafe { copy(self.as_ptr(), from.as_ptr(), self.len()) };
    }

    /// Sets every cell to `value`. Local.
    pub fn fill(&self, value: T) {
        const BLOCK_BYTES: usize = 4096;
        let block = BLOCK_BYTES / size_of::<T>().max(1);
        if self.len() < 64 || block < 2 {
            return self.iter().for_each(|cell| cell.set(value));
        }
        // Racing stores are never vectorised, but a copy is.
        let values = vec![value; block.min(self.len())];
        self.chunks(block).for_each(|cells| Self::of(cells).write(&values[..cells.len()]));
    }

    /// A copy of the contents. Local.
    pub fn to_vec(&self) -> Vec<T> {
        let mut values = Vec::with_capacity(self.len());
        // SAFETY: the vector has room for `len` elements, and the copy fills them.
        unsafe {
            copy(values.as_mut_ptr(), self.as_ptr(), self.len());
            values.set_len(self.len());
        }
        values
    }

    /// The memory as a plain slice, to compute on in place. Local.
    ///
    /// # Safety
    /// No rank or thread writes it while the slice lives.
    #[inline]
    pub unsafe fn as_slice(&self) -> &[T] {
        slice::from_raw_parts(self.as_ptr(), self.len())
    }

    /// The memory as a plain mutable slice, to compute on in place. Local.
    ///
    /// # Safety
    /// No rank or thread reads or writes it by other means while the slice lives.
    #[inline]
    #[allow(clippy::mut_from_ref, reason = "the cells are `UnsafeCell`s")]
    pub unsafe fn as_mut_slice(&self) -> &mut [T] {
        slice::from_raw_parts_mut(self.as_ptr(), self.len())
    }
}

impl<T> Deref for Cells<T> {
    type Target = [Cell<T>];

    #[inline]
    fn deref(&self) -> &[Cell<T>] {
        &self.0
    }
}

/// What indexing gives: a cell for a number, cells for a range.
pub trait Selection {
    type View: ?Sized;
    fn view(&self) -> &Self::View;
}

impl<T> Selection for Cell<T> {
    type View = Self;

    #[inline]
    fn view(&self) -> &Self {
        self
    }
}

impl<T: Plain> Selection for [Cell<T>] {
    type View = Cells<T>;

    #[inline]
    fn view(&self) -> &Cells<T> {
        Cells::of(self)
    }
}

impl<T, I: SliceIndex<[Cell<T>], Output: Selection + 'static>> Index<I> for Cells<T> {
    type Output = <I::Output as Selection>::View;

    #[inline]
    fn index(&self, index: I) -> &Self::Output {
        self.0[index].view()
    }
}

impl<T: Plain + fmt::Debug> fmt::Debug for Cell<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

impl<T: Plain + fmt::Debug> fmt::Debug for Cells<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[inline(always)]
unsafe fn copy<T>(to: *mut T, from: *const T, len: usize) {
    // SAFETY: the caller gives `len` elements on both sides.
    unsafe { racing_copy(to.cast(), from.cast(), len * size_of::<T>()) };
}
