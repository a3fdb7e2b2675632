//! What each operation does to two values, and the table from an element and an operation to it.

use std::num::Wrapping;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Sub};

use super::long_double::LongDouble;
use super::racing::{load_words, store_words};
use super::reduce::Reduction;
use super::soft_float::{F16, F128};
use super::{Element, Op};

/// An element as a Rust value. Every bit pattern must be valid.
pub(super) trait Value: Copy {
    /// [`Element::size`].
    const SIZE: usize = size_of::<Self>();

    /// Whether vectors of it are worth having. It must then have no padding, and a size that
    /// divides 16.
    const IN_VECTORS: bool;

    /// # Safety
    /// `from` is readable for `SIZE` bytes.
    unsafe fn read(from: *const u8) -> Self;

    /// # Safety
    /// `to` is writable for `SIZE` bytes.
    unsafe fn write(self, to: *mut u8);
}

macro_rules! values {
    ($($word:ty, $words:literal: $($value:ty),+;)+) => {
        values!($($($word, $words, in_vectors = size_of::<$value>() <= 8 => $value;)+)+);
    };
    ($($word:ty, $words:literal, in_vectors = $in_vectors:expr => $value:ty;)+) => {$(
        impl Value for $value {
            const IN_VECTORS: bool = $in_vectors;

            #[inline(always)]
            unsafe fn read(from: *const u8) -> Self {
                // SAFETY: the words are as long as the value.
                bytemuck::must_cast(unsafe { load_words::<$word, $words>(from) })
            }

            #[inline(always)]
            unsafe fn write(self, to: *mut u8) {
                // SAFETY: the words are as long as the value.
                unsafe { store_words::<$word, $words>(bytemuck::must_cast(self), to) }
            }
        }
    )+};
}

// The integers. Only `Min` and `Max` need the sign.
type I8 = Wrapping<i8>;
type U8 = Wrapping<u8>;
type I16 = Wrapping<i16>;
type U16 = Wrapping<u16>;
type I32 = Wrapping<i32>;
type U32 = Wrapping<u32>;
type I64 = Wrapping<i64>;
pub(super) type U64 = Wrapping<u64>;
type I128 = Wrapping<i128>;
type U128 = Wrapping<u128>;

values! {
    u8, 1: I8, U8;
    u16, 1: I16, U16;
    u32, 1: I32, U32, f32;
    u64, 1: I64, U64, f64;
    u64, 2: I128, U128, F128;
}
values!(u16, 1, in_vectors = false => F16;);
#[cfg(target_arch = "x86_64")]
values!(u64, 2: LongDouble;);

/// A real and an imaginary part, or a value and an index, laid out as in C.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Pair<A, B>(A, B);

impl<A, B> Pair<A, B> {
    /// Chooses field by field, which the compiler can vectorise.
    #[inline(always)]
    fn or_if(self, other: Self, wins: bool) -> Self {
        Self(if wins { other.0 } else { self.0 }, if wins { other.1 } else { self.1 })
    }
}

impl<A: Value, B: Value> Value for Pair<A, B> {
    const SIZE: usize = std::mem::offset_of!(Self, 1) + B::SIZE;
    const IN_VECTORS: bool = A::IN_VECTORS && A::SIZE == B::SIZE;

    #[inline(always)]
    unsafe fn read(from: *const u8) -> Self {
        // SAFETY: both fields are inside `SIZE`.
        unsafe { Self(A::read(from), B::read(from.add(Self::SIZE - B::SIZE))) }
    }

    /// Field by field, so that padding is never written.
    #[inline(always)]
    unsafe fn write(self, to: *mut u8) {
        // SAFETY: both fields are inside `SIZE`.
        unsafe {
            self.0.write(to);
            self.1.write(to.add(Self::SIZE - B::SIZE));
        }
    }
}

/// An operation on values of type `T`.
pub(super) trait Combine<T> {
    fn combine(target: T, origin: T) -> T;

    /// Whether the result is known to be the target, which then need not be stored.
    #[inline(always)]
    fn keeps(_target: T, _origin: T) -> bool {
        false
    }
}

macro_rules! operations {
    ($($name:ident<$($generic:ident: [$($bound:tt)+]),+>($target:ident, $origin:ident: $value:ty)
        $body:block)+) => {$(
        pub(super) struct $name;

        impl<$($generic: Copy + $($bound)+),+> Combine<$value> for $name {
            #[inline(always)]
            fn combine($target: $value, $origin: $value) -> $value $body
        }
    )+};
}

operations! {
    Sum<T: [Add<Output = T>]>(a, b: T) { a + b }
    Product<T: [Mul<Output = T>]>(a, b: T) { a * b }
    Min<T: [PartialOrd]>(a, b: T) { if b < a { b } else { a } }
    Max<T: [PartialOrd]>(a, b: T) { if b > a { b } else { a } }
    And<T: [BitAnd<Output = T>]>(a, b: T) { a & b }
    Or<T: [BitOr<Output = T>]>(a, b: T) { a | b }
    Xor<T: [BitXor<Output = T>]>(a, b: T) { a ^ b }
    LogicalAnd<T: [From<bool> + PartialEq]>(a, b: Wrapping<T>) {
        Wrapping(T::from(is_true(a) & is_true(b)))
    }
    LogicalOr<T: [From<bool> + PartialEq]>(a, b: Wrapping<T>) {
        Wrapping(T::from(is_true(a) | is_true(b)))
    }
    LogicalXor<T: [From<bool> + PartialEq]>(a, b: Wrapping<T>) {
        Wrapping(T::from(is_true(a) ^ is_true(b)))
    }
    ComplexSum<T: [Add<Output = T>]>(a, b: Pair<T, T>) { Pair(a.0 + b.0, a.1 + b.1) }
    ComplexProduct<T: [Add<Output = T> + Sub<Output = T> + Mul<Output = T>]>(a, b: Pair<T, T>) {
        Pair(a.0 * b.0 - a.1 * b.1, a.0 * b.1 + a.1 * b.0)
    }
    Replace<T: [Value]>(_a, b: T) { b }
}

macro_rules! locating {
    ($($name:ident: $beats:tt),+) => {$(
        pub(super) struct $name;

        impl<V: Copy + PartialOrd, I: Copy + PartialOrd> Combine<Pair<V, I>> for $name {
            #[inline(always)]
            fn combine(a: Pair<V, I>, b: Pair<V, I>) -> Pair<V, I> {
                a.or_if(b, !Self::keeps(a, b))
            }

            #[inline(always)]
            fn keeps(a: Pair<V, I>, b: Pair<V, I>) -> bool {
                let wins = (b.0 $beats a.0) | ((b.0 == a.0) & (b.1 < a.1));
                !wins
            }
        }
    )+};
}

locating!(MinLoc: <, MaxLoc: >);

#[inline(always)]
fn is_true<T: From<bool> + PartialEq>(value: Wrapping<T>) -> bool {
    value.0 != T::from(false)
}

/// The functions for `op` on `element`. They do nothing for [`Op::NoOp`].
pub(super) const fn select(element: Element, op: Op) -> Reduction {
    macro_rules! integers {
        ($signed:ty, $unsigned:ty, $is_signed:expr) => {
            match op {
                Op::Sum => Reduction::of::<$unsigned, Sum>(),
                Op::Product => Reduction::of::<$unsigned, Product>(),
                Op::Min if $is_signed => Reduction::of::<$signed, Min>(),
                Op::Max if $is_signed => Reduction::of::<$signed, Max>(),
                Op::Min => Reduction::of::<$unsigned, Min>(),
                Op::Max => Reduction::of::<$unsigned, Max>(),
                Op::LogicalAnd => Reduction::of::<$unsigned, LogicalAnd>(),
                Op::LogicalOr => Reduction::of::<$unsigned, LogicalOr>(),
                Op::LogicalXor => Reduction::of::<$unsigned, LogicalXor>(),
                Op::BitAnd => Reduction::of::<$unsigned, And>(),
                Op::BitOr => Reduction::of::<$unsigned, Or>(),
                Op::BitXor => Reduction::of::<$unsigned, Xor>(),
                _ => Reduction::NOTHING,
            }
        };
    }
    macro_rules! among {
        ($value:ty; $($op:ident => $combine:ty),+) => {
            match op {
                $(Op::$op => Reduction::of::<$value, $combine>(),)+
                _ => Reduction::NOTHING,
            }
        };
    }
    macro_rules! floats {
        ($value:ty) => { among!($value; Sum => Sum, Product => Product, Min => Min, Max => Max) };
    }
    macro_rules! complex {
        ($part:ty) => { among!(Pair<$part, $part>; Sum => ComplexSum, Product => ComplexProduct) };
    }
    macro_rules! pairs {
        ($value:ty, $index:ty) => { among!(Pair<$value, $index>; MinLoc => MinLoc, MaxLoc => MaxLoc) };
    }

    match element {
        Element::ShortInt if matches!(op, Op::Replace) => {
            Reduction::of::<Pair<I16, I32>, Replace>()
        }
        _ if matches!(op, Op::Replace) => Reduction::COPY,
        Element::I8 | Element::U8 | Element::Bool | Element::Byte => {
            integers!(I8, U8, matches!(element, Element::I8))
        }
        Element::I16 | Element::U16 => integers!(I16, U16, matches!(element, Element::I16)),
        Element::I32 | Element::U32 => integers!(I32, U32, matches!(element, Element::I32)),
        Element::I64 | Element::U64 => integers!(I64, U64, matches!(element, Element::I64)),
        Element::I128 | Element::U128 => integers!(I128, U128, matches!(element, Element::I128)),
        Element::F16 => floats!(F16),
        Element::F128 => floats!(F128),
        Element::F32 => floats!(f32),
        Element::F64 => floats!(f64),
        Element::LongDouble => floats!(LongDouble),
        Element::ComplexF16 => complex!(F16),
        Element::ComplexF128 => complex!(F128),
        Element::ComplexF32 => complex!(f32),
        Element::ComplexF64 => complex!(f64),
        Element::ComplexLongDouble => complex!(LongDouble),
        Element::FloatInt => pairs!(f32, I32),
        Element::DoubleInt => pairs!(f64, I32),
        Element::LongInt => pairs!(I64, I32),
        Element::IntInt => pairs!(I32, I32),
        Element::ShortInt => pairs!(I16, I32),
        Element::LongDoubleInt => pairs!(LongDouble, I32),
        Element::FloatFloat => pairs!(f32, f32),
        Element::DoubleDouble => pairs!(f64, f64),
    }
}
