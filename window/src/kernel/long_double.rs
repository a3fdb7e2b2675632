//! Arithmetic on C's `long double`, which Rust has no type for.
//!
//! The operands are values already loaded, so nothing here races.

#[cfg(not(target_arch = "x86_64"))]
pub(super) use super::soft_float::F128 as LongDouble;
#[cfg(target_arch = "x86_64")]
pub(super) use x87::LongDouble;

#[cfg(target_arch = "x86_64")]
mod x87 {
    use std::arch::asm;
    use std::cmp::Ordering;
    use std::ops::{Add, Mul, Sub};

    /// An 80-bit float. A result keeps the padding of its left operand.
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(16))]
    pub struct LongDouble {
        significand: u64,
        /// The exponent and the sign, and then six bytes of padding.
        rest: u64,
    }

    /// Runs x87 instructions, which find the register stack empty and must leave it so.
    macro_rules! x87 {
        ($($line:literal),+; $($operands:tt)+) => {
            asm!($($line),+, $($operands)+,
                out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _, options(nostack))
        };
    }

    macro_rules! operators {
        ($($operator:ident $method:ident $instruction:literal),+) => {$(
            impl $operator for LongDouble {
                type Output = Self;

                #[inline]
                fn $method(mut self, other: Self) -> Self {
                    let padding = self.rest & !0xffff;
                    let exponent: u64;
                    // SAFETY: touches the two locals alone; pushes twice and pops twice.
                    unsafe {
                        x87!("fld tbyte ptr [{a}]", "fld tbyte ptr [{b}]", $instruction,
                            "fstp tbyte ptr [{a}]", "movzx {e:e}, word ptr [{a} + 8]";
                            a = in(reg) &raw mut self, b = in(reg) &raw const other,
                            e = lateout(reg) exponent);
                    }
                    // A load wider than what was just stored would stall.
                    Self { rest: padding | exponent, ..self }
                }
            }
        )+};
    }

    operators!(Add add "faddp st(1), st", Sub sub "fsubp st(1), st", Mul mul "fmulp st(1), st");

    impl PartialOrd for LongDouble {
        #[inline]
        fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
            let (unordered, above, below): (u8, u8, u8);
            // SAFETY: reads the two values alone; pushes twice and pops twice.
            unsafe {
                x87!("fld tbyte ptr [{b}]", "fld tbyte ptr [{a}]", "fucomip st, st(1)",
                    "fstp st(0)", "setp {unordered}", "seta {above}", "setb {below}";
                    a = in(reg) self, b = in(reg) other, unordered = out(reg_byte) unordered,
                    above = out(reg_byte) above, below = out(reg_byte) below);
            }
            (unordered == 0).then(|| above.cmp(&below))
        }
    }

    impl PartialEq for LongDouble {
        #[inline]
        fn eq(&self, other: &Self) -> bool {
            self.partial_cmp(other) == Some(Ordering::Equal)
        }
    }
}
