//! The arguments of an operation: where in the target, from which buffer, into which buffer.
//!
//! The traits let one `put` take slices, cells and layouts. They return types that cannot be named
//! outside, so they cannot be implemented there. Whether a side has a layout is known when the
//! call is compiled, and contiguous operations keep no trace of the rest.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Add;

use bytemuck::{Pod, Zeroable};

use super::layout::{Layout, Shape, basic, fits};
use super::{Cells, Memory};
use crate::raw::{self, Datatype};
use crate::{Error, ErrorClass, Plain, Result};

/// One element of a target's window: its index, or in a dynamic window its [`Address`].
pub trait Displacement<T>: Copy {
    /// The number that the raw layer takes: an index, or in a dynamic window a byte address. Local.
    fn displacement(self) -> usize;
}

impl<T> Displacement<T> for usize {
    #[inline(always)]
    fn displacement(self) -> usize {
        self
    }
}

/// Where an element is in a rank's dynamic window. Adding `n` moves `n` elements on.
///
/// It is plain data: send it to the ranks that need it, or keep it in a window. Zeroed, it is
/// attached nowhere.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Address<T>(pub(super) usize, pub(super) PhantomData<T>);

impl<T: Plain> Displacement<T> for Address<T> {
    #[inline(always)]
    fn displacement(self) -> usize {
        self.0
    }
}

impl<T> Add<usize> for Address<T> {
    type Output = Self;

    /// Saturates, so that an overflow is out of range and not some other element.
    #[inline]
    fn add(self, elements: usize) -> Self {
        let bytes = elements.saturating_mul(size_of::<T>());
        Address(self.0.saturating_add(bytes), PhantomData)
    }
}

impl<T> PartialEq for Address<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Address<T> {}

impl<T> fmt::Debug for Address<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Address({:#x})", self.0)
    }
}

/// A [`Layout`] at a place in a target's window.
#[derive(Clone, Copy, Debug)]
pub struct At<'l, T> {
    pub(super) layout: &'l Layout<T>,
    pub(super) displacement: usize,
}

/// A [`Layout`] over a local buffer.
#[derive(Clone, Copy, Debug)]
pub struct View<'l, T, B> {
    pub(super) layout: &'l Layout<T>,
    pub(super) buffer: B,
}

impl<T, B> View<'_, T, B> {
    /// The whole buffer. Local.
    pub fn into_inner(self) -> B {
        self.buffer
    }
}

/// The elements of a target's window that an operation touches: a run that starts at a
/// [`Displacement`] and is as long as the local buffer, or [`Layout::at`].
pub trait Target<T> {
    #[doc(hidden)]
    fn place(&self) -> TargetElements<'_, T>;
}

impl<T> Target<T> for usize {
    #[inline(always)]
    fn place(&self) -> TargetElements<'_, T> {
        TargetElements::new(*self, None)
    }
}

impl<T> Target<T> for Address<T> {
    #[inline(always)]
    fn place(&self) -> TargetElements<'_, T> {
        TargetElements::new(self.0, None)
    }
}

impl<T> Target<T> for At<'_, T> {
    #[inline(always)]
    fn place(&self) -> TargetElements<'_, T> {
        TargetElements::new(self.displacement, Some(&self.layout.shape))
    }
}

/// What an operation reads locally: `&` of a slice, array, vector, [`Cells`] or [`Memory`], or
/// [`Layout::of`] one.
pub trait Source<T> {
    #[doc(hidden)]
    fn readable(&self) -> Operand<'_, T>;
}

/// What an operation fills locally, borrowed for `'a`: `&mut` of a slice, array or vector, `&` of
/// [`Cells`] or [`Memory`], or [`Layout::of`] one.
pub trait Sink<'a, T> {
    #[doc(hidden)]
    fn writable(&mut self) -> Operand<'_, T>;
}

impl<T: Plain, S: AsRef<[T]> + ?Sized> Source<T> for &S {
    #[inline(always)]
    fn readable(&self) -> Operand<'_, T> {
        let slice = S::as_ref(self);
        Operand::run(slice.as_ptr().cast_mut(), slice.len())
    }
}

impl<'a, T: Plain, S: AsMut<[T]> + ?Sized> Sink<'a, T> for &'a mut S {
    #[inline(always)]
    fn writable(&mut self) -> Operand<'_, T> {
        let slice = S::as_mut(self);
        Operand::run(slice.as_mut_ptr(), slice.len())
    }
}

macro_rules! shared_buffers {
    ($($buffer:ident),*) => {$(
        impl<T: Plain> Source<T> for &$buffer<T> {
            #[inline(always)]
            fn readable(&self) -> Operand<'_, T> {
                Operand::run(self.as_ptr(), self.len())
            }
        }

        impl<'a, T: Plain> Sink<'a, T> for &'a $buffer<T> {
            #[inline(always)]
            fn writable(&mut self) -> Operand<'_, T> {
                Operand::run(self.as_ptr(), self.len())
            }
        }
    )*};
}

shared_buffers!(Cells, Memory);

impl<'b, T: Plain, S: ?Sized> Source<T> for View<'_, T, &'b S>
where
    &'b S: Source<T>,
{
    #[inline(always)]
    fn readable(&self) -> Operand<'_, T> {
        self.buffer.readable().under(self.layout)
    }
}

macro_rules! sink_views {
    ($lifetime:lifetime, $s:ident: $($reference:ty),*) => {$(
        impl<$lifetime, T: Plain, $s: ?Sized> Sink<$lifetime, T> for View<'_, T, $reference>
        where
            $reference: Sink<$lifetime, T>,
        {
            #[inline(always)]
            fn writable(&mut self) -> Operand<'_, T> {
                self.buffer.writable().under(self.layout)
            }
        }
    )*};
}

sink_views!('a, S: &'a S, &'a mut S);

/// A local buffer of `len` elements, and which of them take part.
#[derive(Clone, Copy)]
pub struct Operand<'a, T> {
    pub(super) address: *mut T,
    pub(super) len: usize,
    shape: Option<&'a Shape>,
}

impl<'a, T: Plain> Operand<'a, T> {
    #[inline(always)]
    fn run(address: *mut T, len: usize) -> Self {
        Operand { address, len, shape: None }
    }

    #[inline(always)]
    fn under(self, layout: &'a Layout<T>) -> Self {
        let shape = Some(&layout.shape);
        Operand { shape, ..self }
    }

    #[inline(always)]
    pub(super) fn is_run(&self) -> bool {
        self.shape.is_none()
    }

    /// The number of elements that take part.
    #[inline(always)]
    pub(super) fn count(&self) -> usize {
        self.shape.map_or(self.len, |shape| shape.len)
    }

    /// A description that touches nothing outside the buffer.
    #[inline]
    pub(super) fn buffer(&self) -> Result<raw::Buffer<'a>> {
        if let Some(shape) = self.shape.filter(|shape| shape.span > self.len) {
            return Err(too_short(shape.span, self.len));
        }
        let (count, datatype) = describe::<T>(self.shape, self.len)?;
        Ok(raw::Buffer { address: self.address.cast(), count, datatype })
    }
}

/// A displacement, and which elements from there take part.
pub struct TargetElements<'a, T> {
    pub(super) displacement: usize,
    shape: Option<&'a Shape>,
    element: PhantomData<T>,
}

impl<'a, T> TargetElements<'a, T> {
    #[inline(always)]
    fn new(displacement: usize, shape: Option<&'a Shape>) -> Self {
        TargetElements { displacement, shape, element: PhantomData }
    }
}

impl<'a, T: Plain> TargetElements<'a, T> {
    #[inline(always)]
    pub(super) fn is_run(&self) -> bool {
        self.shape.is_none()
    }

    /// The target of an operation on `len` elements.
    #[inline]
    pub(super) fn target(&self, rank: usize, len: usize) -> Result<raw::Target<'a>> {
        if let Some(shape) = self.shape {
            same_count("the local buffer", len, "the target's layout", shape.len)?;
        }
        let (count, datatype) = describe::<T>(self.shape, len)?;
        Ok(raw::Target { rank, displacement: self.displacement, count, datatype })
    }
}

#[inline]
fn describe<T: Plain>(shape: Option<&Shape>, len: usize) -> Result<(usize, &Datatype)> {
    let (units, unit) = basic::<T>();
    match shape {
        Some(shape) => Ok((1, &shape.datatype)),
        None => Ok((fits(len.checked_mul(units))?, unit)),
    }
}

#[inline(always)]
pub(super) fn same_count(one: &str, its: usize, other: &str, others: usize) -> Result<()> {
    #[cold]
    fn differ(one: &str, its: usize, other: &str, others: usize) -> Error {
        let message = format!("{one} has {its} elements but {other} has {others}");
        Error::new(ErrorClass::Count, message)
    }
    if its == others { Ok(()) } else { Err(differ(one, its, other, others)) }
}

#[cold]
fn too_short(span: usize, len: usize) -> Error {
    let message = format!("the layout spans {span} elements but the local buffer has {len}");
    Error::new(ErrorClass::Count, message)
}
