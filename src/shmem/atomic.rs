//! Atomic operations on one symmetric element. They are the window's, so that a local peer's and
//! one that came as a packet exclude each other.

use super::{Category, Symmetric};
use crate::element::word_of;
use crate::raw::{Op, Request};
use crate::{Number, Result};

/// On an array, each of these is atomic number by number, but a compare-and-swap is as a whole.
impl<T: Number> Symmetric<'_, T> {
    /// Atomically combines `value` into an element of `pe`. It is done after a quiet. One-sided.
    #[inline(always)]
    pub fn accumulate(self, index: usize, op: Op, value: T, pe: usize) -> Result<()> {
        let (offset, pe) = self.atomic_target("accumulate", index, pe)?;
        let (window, value) = (self.segment.window(), (&raw const value).cast());
        // SAFETY: `value` is that many numbers, and is not used after the call.
        unsafe { window.accumulate_elements(value, T::LANES, T::ELEMENT, op, pe, offset) }?;
        self.dispatch(pe)
    }

    /// Atomically combines `value` into an element of `pe`, and returns the old one. One-sided.
    #[inline(always)]
    pub fn fetch_and_op(self, index: usize, op: Op, value: T, pe: usize) -> Result<T> {
        let mut old = T::zeroed();
        // SAFETY: `old` lives until the request is finished.
        let request = unsafe { self.start_fetch_and_op(&raw mut old, index, op, value, pe) }?;
        self.segment.finish(request)?;
        Ok(old)
    }

    /// Starts a [`fetch_and_op`](Self::fetch_and_op), whose result is in `old` after a quiet.
    /// One-sided.
    ///
    /// # Safety
    /// `old` stays valid and unused until a quiet succeeds or the [`Shmem`](super::Shmem) is gone.
    #[inline(always)]
    pub unsafe fn fetch_and_op_nbi(
        self,
        old: *mut T,
        index: usize,
        op: Op,
        value: T,
        pe: usize,
    ) -> Result<()> {
        self.start_fetch_and_op(old, index, op, value, pe).map(drop)
    }

    /// Atomically stores `new` in an element of `pe` if it is `expected`, and returns the old one.
    /// One-sided.
    #[inline(always)]
    pub fn compare_swap(self, index: usize, expected: T, new: T, pe: usize) -> Result<T> {
        let mut old = T::zeroed();
        // SAFETY: `old` lives until the request is finished.
        let request = unsafe { self.start_compare_swap(&raw mut old, index, expected, new, pe) }?;
        self.segment.finish(request)?;
        Ok(old)
    }

    /// Starts a [`compare_swap`](Self::compare_swap), whose result is in `old` after a quiet.
    /// One-sided.
    ///
    /// # Safety
    /// As for [`fetch_and_op_nbi`](Self::fetch_and_op_nbi).
    #[inline(always)]
    pub unsafe fn compare_swap_nbi(
        self,
        old: *mut T,
        index: usize,
        expected: T,
        new: T,
        pe: usize,
    ) -> Result<()> {
        self.start_compare_swap(old, index, expected, new, pe).map(drop)
    }

    /// Atomically reads an element of `pe`. One-sided.
    #[inline(always)]
    pub fn fetch(self, index: usize, pe: usize) -> Result<T> {
        self.fetch_and_op(index, Op::NoOp, T::zeroed(), pe)
    }

    /// Atomically stores an element of `pe`. One-sided.
    #[inline(always)]
    pub fn set(self, index: usize, value: T, pe: usize) -> Result<()> {
        self.accumulate(index, Op::Replace, value, pe)
    }

    /// Atomically stores an element of `pe`, and returns the old one. One-sided.
    #[inline(always)]
    pub fn swap(self, index: usize, value: T, pe: usize) -> Result<T> {
        self.fetch_and_op(index, Op::Replace, value, pe)
    }

    /// Atomically adds to an element of `pe`. Integers wrap. One-sided.
    #[inline(always)]
    pub fn add(self, index: usize, value: T, pe: usize) -> Result<()> {
        self.accumulate(index, Op::Sum, value, pe)
    }

    /// Atomically adds to an element of `pe`, and returns the old one. One-sided.
    #[inline(always)]
    pub fn fetch_add(self, index: usize, value: T, pe: usize) -> Result<T> {
        self.fetch_and_op(index, Op::Sum, value, pe)
    }

    #[inline(always)]
    fn atomic_target(
        self,
        routine: &'static str,
        index: usize,
        pe: usize,
    ) -> Result<(usize, usize)> {
        let (offset, pe) = self.writable(routine)?.target(routine, index, 1, pe)?;
        self.trace(Category::Atomic, routine, offset, 1, pe);
        Ok((offset, pe))
    }

    #[inline(always)]
    unsafe fn start_fetch_and_op(
        self,
        old: *mut T,
        index: usize,
        op: Op,
        value: T,
        pe: usize,
    ) -> Result<Request> {
        if op == Op::NoOp && !self.segment.writable {
            // SAFETY: the caller keeps `old` valid.
            return unsafe {
                self.start_get(index, std::ptr::slice_from_raw_parts_mut(old, 1), pe)
            };
        }
        let (offset, pe) = self.atomic_target("fetch_and_op", index, pe)?;
        if op == Op::NoOp {
            // Programs spin on this.
            self.segment.window().engine().progress()?;
        }
        let (window, value, old) = (self.segment.window(), (&raw const value).cast(), old.cast());
        // SAFETY: `value` is not used after the call, and the caller keeps `old` valid.
        unsafe { window.get_accumulate_elements(value, old, T::LANES, T::ELEMENT, op, pe, offset) }
    }

    #[inline(always)]
    unsafe fn start_compare_swap(
        self,
        old: *mut T,
        index: usize,
        expected: T,
        new: T,
        pe: usize,
    ) -> Result<Request> {
        let (offset, pe) = self.atomic_target("compare_swap", index, pe)?;
        let (new, expected) = ((&raw const new).cast(), (&raw const expected).cast());
        let element = const {
            match T::LANES {
                1 => T::ELEMENT,
                _ => word_of::<T>().expect("compare-and-swap needs 1, 2, 4, 8 or 16 bytes"),
            }
        };
        // SAFETY: the operands are not used after the call, and the caller keeps `old` valid.
        unsafe {
            self.segment.window().compare_and_swap(new, expected, old.cast(), element, pe, offset)
        }
    }
}
