//! The element types that can be scaled and summed.

use num_complex::Complex;

use crate::Number;

mod sealed {
    pub trait Arithmetic: Sized {
        const ONE: Self;
        fn times(self, scale: Self) -> Self;
    }
}

/// A number that can be scaled and accumulated. Integers wrap around.
pub trait Scalar: Number + PartialEq + sealed::Arithmetic {}

macro_rules! scalars {
    ($times:path: $($type:ty => $one:expr;)*) => {$(
        impl sealed::Arithmetic for $type {
            const ONE: Self = $one;

            #[inline(always)]
            fn times(self, scale: Self) -> Self {
                $times(self, scale)
            }
        }

        impl Scalar for $type {}
    )*};
}

scalars! { Self::wrapping_mul:
    i32 => 1;
    u32 => 1;
    i64 => 1;
    u64 => 1;
}

scalars! { std::ops::Mul::mul:
    f32 => 1.0;
    f64 => 1.0;
    Complex<f32> => Complex::new(1.0, 0.0);
    Complex<f64> => Complex::new(1.0, 0.0);
}
