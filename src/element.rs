//! The types that windows hold, and which of them reductions understand.

use std::any::TypeId;

use bytemuck::{Pod, Zeroable};
use num_complex::Complex;

use crate::raw::Element;

/// What a window or a message can hold: a type with no padding and no invalid bit pattern, since
/// a peer may write any bytes. Derive [`bytemuck::Pod`] for a `#[repr(C)]` struct of your own.
///
/// `bool` is not plain; use [`Logical`].
///
/// ```compile_fail,E0277
/// transom::init().unwrap().allocate::<bool>(1);
/// ```
pub trait Plain: Pod + Send + Sync {}

impl<T: Pod + Send + Sync> Plain for T {}

/// A type that accumulates and reductions work on. MPI's table says which [`Op`](crate::Op) goes
/// with which; any other pair is an error. An array of numbers, such as `[f64; 3]`, is combined
/// number by number.
pub trait Number: Plain + sealed::Number {}

/// An integer, or [`Logical`].
pub trait Integer: Number {}

pub(crate) mod sealed {
    /// `LANES * ELEMENT.extent()` is the type's size, which the engine's pointer arithmetic relies on.
    pub trait Number {
        const ELEMENT: super::Element;
        const LANES: usize = 1;
    }

    pub trait Paired: super::Plain {
        type Padding: super::Plain + std::fmt::Debug;
    }
}

/// C's `bool`, for the logical operations: any byte but zero is true.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Logical(u8);

impl From<bool> for Logical {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Logical> for bool {
    fn from(value: Logical) -> Self {
        value.0 != 0
    }
}

/// The bytes of C's `long double`, for data shared with C. Rust has no arithmetic on it, but
/// accumulates do.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct LongDouble(pub [u8; 16]);

/// A value and where it was found, for [`Op::MinLoc`](crate::Op::MinLoc) and
/// [`Op::MaxLoc`](crate::Op::MaxLoc). The value is an `f32`, `f64`, `i32` or `i64`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Located<V: sealed::Paired> {
    /// What is compared.
    pub value: V,
    /// Travels with the value; the lowest wins a tie.
    pub index: i32,
    padding: V::Padding,
}

impl<V: sealed::Paired> Located<V> {
    /// Pairs a value with its index. Local.
    pub fn new(value: V, index: i32) -> Self {
        let padding = Zeroable::zeroed();
        Self { value, index, padding }
    }
}

impl<V: sealed::Paired + PartialEq> PartialEq for Located<V> {
    fn eq(&self, other: &Self) -> bool {
        (self.value, self.index) == (other.value, other.index)
    }
}

// SAFETY: every field is zeroable.
unsafe impl<V: sealed::Paired> Zeroable for Located<V> {}
// SAFETY: every field is `Pod`, and `padding` fills what the layout would leave: checked below.
unsafe impl<V: sealed::Paired> Pod for Located<V> {}

macro_rules! paired {
    ($($value:ty),*) => {$(
        impl sealed::Paired for $value {
            type Padding = [u8; size_of::<$value>() - size_of::<i32>()];
        }
        const _: () = assert!(size_of::<Located<$value>>() == 2 * size_of::<$value>());
    )*};
}

paired!(f32, f64, i32, i64);

macro_rules! numbers {
    ($($type:ty => $element:ident $(: $class:ident)?,)*) => {
        $(
            impl sealed::Number for $type {
                const ELEMENT: Element = Element::$element;
            }
            impl Number for $type {}
            $(impl $class for $type {})?
            const _: () = assert!(size_of::<$type>() == Element::$element.extent());
        )*

        /// The engine's name for `T`, if it is a [`Number`]. Folds to a constant.
        #[inline]
        pub(crate) fn element_of<T: Plain>() -> Option<Element> {
            $(if TypeId::of::<T>() == TypeId::of::<$type>() {
                return Some(Element::$element);
            })*
            None
        }
    };
}

numbers! {
    i8 => I8: Integer,
    u8 => U8: Integer,
    i16 => I16: Integer,
    u16 => U16: Integer,
    i32 => I32: Integer,
    u32 => U32: Integer,
    i64 => I64: Integer,
    u64 => U64: Integer,
    i128 => I128: Integer,
    u128 => U128: Integer,
    isize => I64: Integer,
    usize => U64: Integer,
    Logical => Bool: Integer,
    f32 => F32,
    f64 => F64,
    LongDouble => LongDouble,
    Complex<f32> => ComplexF32,
    Complex<f64> => ComplexF64,
    Complex<LongDouble> => ComplexLongDouble,
    Located<f32> => FloatInt,
    Located<f64> => DoubleInt,
    Located<i32> => IntInt,
    Located<i64> => LongInt,
}

impl<T: Number, const N: usize> sealed::Number for [T; N] {
    const ELEMENT: Element = {
        assert!(T::ELEMENT.size() == T::ELEMENT.extent(), "an array of padded pairs is no number");
        T::ELEMENT
    };
    const LANES: usize = N * T::LANES;
}

impl<T: Number, const N: usize> Number for [T; N] {}

/// The unsigned integer of `T`'s size, if there is one.
pub(crate) const fn word_of<T>() -> Option<Element> {
    match size_of::<T>() {
        1 => Some(Element::U8),
        2 => Some(Element::U16),
        4 => Some(Element::U32),
        8 => Some(Element::U64),
        16 => Some(Element::U128),
        _ => None,
    }
}
