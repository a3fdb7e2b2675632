//! IEEE 754 floats of 2 and 16 bytes, for which stable Rust has no types.

use std::cmp::Ordering;
use std::ops::{Add, Mul, Sub};

use rustc_apfloat::{Float, ieee};

macro_rules! soft_float {
    ($name:ident($bits:ty): $soft:ty) => {
        #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(transparent)]
        pub(super) struct $name(pub $bits);

        impl $name {
            fn unpack(self) -> $soft {
                <$soft>::from_bits(self.0.into())
            }
        }

        soft_float!($name($bits), Add add, Sub sub, Mul mul);

        impl PartialOrd for $name {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.unpack().partial_cmp(&other.unpack())
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.unpack() == other.unpack()
            }
        }
    };
    ($name:ident($bits:ty), $($operator:ident $method:ident),+) => {$(
        impl $operator for $name {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self(self.unpack().$method(other.unpack()).value.to_bits() as $bits)
            }
        }
    )+};
}

soft_float!(F16(u16): ieee::Half);
soft_float!(F128(u128): ieee::Quad);
