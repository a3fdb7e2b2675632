//! The atomic operations of an open epoch.

use std::borrow::Cow;

use super::operand::{Operand, TargetElements, same_count};
use super::{Displacement, Epoch, Pending, Sink, Source, Target};
use crate::element::{element_of, word_of};
use crate::raw::{self, Datatype, Element, Request};
use crate::{Error, ErrorClass, Number, Op, Plain, Result};

/// Declares a side again in terms of numbers.
macro_rules! in_numbers {
    ($name:ident: $side:ident = $value:expr) => {
        let side = $value;
        let (count, datatype) = numbers::<T>(side.count, side.datatype);
        let $name = raw::$side { count, datatype: &datatype, ..side };
    };
}

/// Accumulates. Each is atomic, number by number, against every other.
impl<'env, T: Number, K> Epoch<'env, T, K> {
    /// Combines `from` into `rank`'s window. `from` is free again on return. One-sided.
    ///
    /// ```
    /// let world = transom::init()?;
    /// let mut totals = world.allocate::<usize>(2)?;
    /// totals.fence(|epoch| epoch.accumulate(0, 0, &[1, 10], transom::Op::Sum))?;
    /// if world.rank() == 0 {
    ///     assert_eq!(totals.local().to_vec(), [world.size(), 10 * world.size()]);
    /// }
    /// # Ok::<(), transom::Error>(())
    /// ```
    ///
    /// Only a [`Number`] can be combined:
    ///
    /// ```compile_fail,E0599
    /// let mut window = transom::init().unwrap().allocate::<transom::Address<u8>>(1).unwrap();
    /// let address = window.local()[0].get();
    /// window.fence(|epoch| epoch.accumulate(0, 0, &[address], transom::Op::Sum));
    /// ```
    #[inline(always)]
    pub fn accumulate(
        &self,
        rank: usize,
        at: impl Target<T>,
        from: impl Source<T>,
        op: Op,
    ) -> Result<()> {
        let (at, from) = (at.place(), from.readable());
        // SAFETY: `from` is readable for the call, and `buffer` keeps a layout inside it.
        unsafe {
            if at.is_run() && from.is_run() {
                let (address, len) = (from.address.cast(), from.len * T::LANES);
                self.raw.accumulate_elements(address, len, T::ELEMENT, op, rank, at.displacement)
            } else {
                in_numbers!(target: Target = at.target(rank, from.count())?);
                in_numbers!(origin: Buffer = from.buffer()?);
                self.raw.accumulate(origin, target, op)
            }
        }
    }

    /// [`accumulate`](Self::accumulate), and waits for the old values in `into`. With
    /// [`Op::NoOp`] it is an atomic read, and `from` may be empty. One-sided.
    #[inline(always)]
    pub fn get_accumulate<'a>(
        &self,
        rank: usize,
        at: impl Target<T>,
        from: impl Source<T>,
        mut into: impl Sink<'a, T>,
        op: Op,
    ) -> Result<()> {
        let (at, from, into) = (at.place(), from.readable(), into.writable());
        // SAFETY: `fetch_blocking` outlasts the fetch.
        self.raw.fetch_blocking(|_| unsafe { self.start_get_accumulate(rank, at, from, into, op) })
    }

    /// Starts a [`get_accumulate`](Self::get_accumulate). One-sided.
    #[inline(always)]
    pub fn get_accumulate_deferred<B: Sink<'env, T>>(
        &self,
        rank: usize,
        at: impl Target<T>,
        from: impl Source<T>,
        into: B,
        op: Op,
    ) -> Result<Pending<'_, B>> {
        // SAFETY: the buffer is lent for `'env`, and given back early only by a finished request.
        Pending::start(&self.raw, into, |into| unsafe {
            self.start_get_accumulate(rank, at.place(), from.readable(), into.writable(), op)
        })
    }

    /// # Safety
    /// The result stays writable, and unused, until the request is done or the window has failed.
    #[inline(always)]
    unsafe fn start_get_accumulate(
        &self,
        rank: usize,
        at: TargetElements<T>,
        from: Operand<T>,
        into: Operand<T>,
        op: Op,
    ) -> Result<Request> {
        let from = if op == Op::NoOp { into } else { from };
        same_count("the origin", from.count(), "the result", into.count())?;
        if at.is_run() && from.is_run() && into.is_run() {
            let (from, to, len) = (from.address.cast(), into.address.cast(), into.len * T::LANES);
            let at = at.displacement;
            self.raw.get_accumulate_elements(from, to, len, T::ELEMENT, op, rank, at)
        } else {
            in_numbers!(target: Target = at.target(rank, into.count())?);
            in_numbers!(origin: Buffer = from.buffer()?);
            in_numbers!(result: Buffer = into.buffer()?);
            self.raw.get_accumulate(origin, result, target, op)
        }
    }

    /// Combines `value` into one element and returns the old one. One-sided.
    #[inline(always)]
    pub fn fetch_and_op(
        &self,
        rank: usize,
        at: impl Displacement<T>,
        value: T,
        op: Op,
    ) -> Result<T> {
        let (at, mut old) = (at.displacement(), T::zeroed());
        // SAFETY: `fetch_blocking` outlasts the fetch.
        self.raw.fetch_blocking(|_| unsafe {
            self.start_fetch_and_op(rank, at, value, &mut old, op)
        })?;
        Ok(old)
    }

    /// Starts a [`fetch_and_op`](Self::fetch_and_op) whose result goes to `old`. One-sided.
    #[inline(always)]
    pub fn fetch_and_op_deferred(
        &self,
        rank: usize,
        at: impl Displacement<T>,
        value: T,
        old: &'env mut T,
        op: Op,
    ) -> Result<Pending<'_, &'env mut T>> {
        // SAFETY: `old` is lent for `'env`, and given back early only by a finished request.
        Pending::start(&self.raw, old, |old| unsafe {
            self.start_fetch_and_op(rank, at.displacement(), value, *old, op)
        })
    }

    /// # Safety
    /// The result stays writable, and unused, until the request is done or the window has failed.
    #[inline(always)]
    unsafe fn start_fetch_and_op(
        &self,
        rank: usize,
        at: usize,
        value: T,
        old: *mut T,
        op: Op,
    ) -> Result<Request> {
        let value = address(&value);
        self.raw.get_accumulate_elements(value, old.cast(), T::LANES, T::ELEMENT, op, rank, at)
    }

    /// Adds `value` to one element and returns the old one. Integers wrap. One-sided.
    #[inline(always)]
    pub fn fetch_add(&self, rank: usize, at: impl Displacement<T>, value: T) -> Result<T> {
        self.fetch_and_op(rank, at, value, Op::Sum)
    }
}

/// Atomic operations on one whole element: a number, or any plain value of 1, 2, 4, 8 or 16 bytes.
impl<'env, T: Plain, K> Epoch<'env, T, K> {
    /// Replaces one element and returns the old one. One-sided.
    #[inline(always)]
    pub fn swap(&self, rank: usize, at: impl Displacement<T>, value: T) -> Result<T> {
        self.fetch_whole(rank, at.displacement(), value, Op::Replace)
    }

    /// Reads one element atomically. One-sided.
    #[inline(always)]
    pub fn load(&self, rank: usize, at: impl Displacement<T>) -> Result<T> {
        self.fetch_whole(rank, at.displacement(), T::zeroed(), Op::NoOp)
    }

    /// Writes one element atomically, completing as a put does. One-sided.
    #[inline(always)]
    pub fn store(&self, rank: usize, at: impl Displacement<T>, value: T) -> Result<()> {
        let (element, at) = (whole::<T>()?, at.displacement());
        // SAFETY: `value` is one such element.
        unsafe { self.raw.accumulate_elements(address(&value), 1, element, Op::Replace, rank, at) }
    }

    #[inline(always)]
    fn fetch_whole(&self, rank: usize, at: usize, value: T, op: Op) -> Result<T> {
        let (element, mut old) = (whole::<T>()?, T::zeroed());
        // SAFETY: each side is one such element, and `fetch_blocking` outlasts the fetch.
        self.raw.fetch_blocking(|window| unsafe {
            window.fetch_and_op(address(&value), (&raw mut old).cast(), element, op, rank, at)
        })?;
        Ok(old)
    }

    /// Replaces one element by `new` if its bytes are those of `expected`, and returns the old one.
    /// It is atomic against every accumulate. One-sided.
    ///
    /// ```compile_fail,E0080
    /// let mut window = transom::init().unwrap().allocate::<[u8; 3]>(1).unwrap();
    /// window.lock_all(|epoch| epoch.compare_and_swap(0, 0, [0; 3], [1; 3])).unwrap();
    /// ```
    #[inline(always)]
    pub fn compare_and_swap(
        &self,
        rank: usize,
        at: impl Displacement<T>,
        expected: T,
        new: T,
    ) -> Result<T> {
        let (at, mut old) = (at.displacement(), T::zeroed());
        self.raw.fetch_blocking(|_| {
            // SAFETY: `fetch_blocking` outlasts the fetch.
            unsafe { self.start_swap(rank, at, expected, new, &mut old) }
        })?;
        Ok(old)
    }

    /// Starts a [`compare_and_swap`](Self::compare_and_swap) whose result goes to `old`. One-sided.
    #[inline(always)]
    pub fn compare_and_swap_deferred(
        &self,
        rank: usize,
        at: impl Displacement<T>,
        expected: T,
        new: T,
        old: &'env mut T,
    ) -> Result<Pending<'_, &'env mut T>> {
        // SAFETY: `old` is lent for `'env`, and given back early only by a finished request.
        Pending::start(&self.raw, old, |old| unsafe {
            self.start_swap(rank, at.displacement(), expected, new, *old)
        })
    }

    /// # Safety
    /// The result stays writable, and unused, until the request is done or the window has failed.
    #[inline(always)]
    unsafe fn start_swap(
        &self,
        rank: usize,
        at: usize,
        expected: T,
        new: T,
        old: *mut T,
    ) -> Result<Request> {
        let (new, expected) = (address(&new), address(&expected));
        let word = const { word_of::<T>().expect("compare-and-swap needs 1, 2, 4, 8 or 16 bytes") };
        self.raw.compare_and_swap(new, expected, old.cast(), word, rank, at)
    }
}

#[inline(always)]
fn address<T>(value: &T) -> *const u8 {
    std::ptr::from_ref(value).cast()
}

/// The element as which one `T` is read or replaced in a single atomic step.
#[inline(always)]
fn whole<T: Plain>() -> Result<Element> {
    #[cold]
    fn refuse(name: &str, size: usize) -> Error {
        let message =
            format!("a {name} has {size} bytes, but only 1, 2, 4, 8 or 16 are atomic as a whole");
        Error::new(ErrorClass::Type, message)
    }
    element_of::<T>()
        .or(word_of::<T>())
        .ok_or_else(|| refuse(std::any::type_name::<T>(), size_of::<T>()))
}

/// One side of an accumulate in terms of numbers. Elsewhere an array is described by its bytes.
#[inline]
fn numbers<T: Number>(count: usize, datatype: &Datatype) -> (usize, Cow<'_, Datatype>) {
    if element_of::<T>().is_some() {
        (count, Cow::Borrowed(datatype))
    } else if std::ptr::eq(datatype, Datatype::of(Element::Byte)) {
        (count / T::ELEMENT.size(), Cow::Borrowed(Datatype::of(T::ELEMENT)))
    } else {
        // SAFETY: a layout's blocks are whole arrays, and those hold no padded elements.
        (count, Cow::Owned(unsafe { datatype.reinterpreted(T::ELEMENT) }))
    }
}
