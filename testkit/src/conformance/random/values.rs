//! The model's arithmetic: what each operation does to the bytes of one element.
//!
//! It shares no code with the kernels. Floats are small whole numbers, so that `f64` is exact for
//! all widths and sums do not depend on their order.

use std::cmp::Ordering;

use fastrand::Rng;

use transom::raw::{Element, Op};

#[derive(Clone, Copy)]
enum Kind {
    Signed,
    Unsigned,
    Real,
    /// IEEE binary16 or binary128, by its length.
    Soft,
}

/// A number inside an element.
#[derive(Clone, Copy)]
struct Field {
    kind: Kind,
    at: usize,
    len: usize,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Number {
    Signed(i128),
    Unsigned(u128),
    Real(f64),
}

fn fields(element: Element) -> (Field, Option<Field>) {
    use {Element::*, Kind::*};
    let size = element.size();
    let first = |kind, len| Field { kind, at: 0, len };
    let last = |kind, len| Some(Field { kind, at: size - len, len });
    match element {
        I8 | I16 | I32 | I64 | I128 => (first(Signed, size), None),
        U8 | U16 | U32 | U64 | U128 | Bool | Byte => (first(Unsigned, size), None),
        F16 | F128 => (first(Soft, size), None),
        ComplexF16 | ComplexF128 => (first(Soft, size / 2), last(Soft, size / 2)),
        F32 | F64 | LongDouble => (first(Real, size), None),
        ComplexF32 | ComplexF64 | ComplexLongDouble | FloatFloat | DoubleDouble => {
            (first(Real, size / 2), last(Real, size / 2))
        }
        FloatInt | DoubleInt | LongDoubleInt => (first(Real, size - 4), last(Signed, 4)),
        LongInt | IntInt => (first(Signed, size - 4), last(Signed, 4)),
        ShortInt => (first(Signed, 2), last(Signed, 4)),
    }
}

/// A float that Rust has no type for.
#[derive(Clone, Copy)]
struct Format {
    exponent_bits: u32,
    fraction_bits: u32,
    /// The x87 spells the leading one out.
    has_leading_one: bool,
}

const HALF: Format = Format { exponent_bits: 5, fraction_bits: 10, has_leading_one: false };
const QUAD: Format = Format { exponent_bits: 15, fraction_bits: 112, has_leading_one: false };
const X87: Format = Format { exponent_bits: 15, fraction_bits: 63, has_leading_one: true };

impl Format {
    fn exponent_at(self) -> u32 {
        self.fraction_bits + u32::from(self.has_leading_one)
    }

    fn bias(self) -> u128 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    fn encode(self, value: f64) -> u128 {
        let sign =
            u128::from(value.is_sign_negative()) << (self.exponent_at() + self.exponent_bits);
        let bits = u128::from(value.abs().to_bits());
        if bits == 0 {
            return sign;
        }
        let exponent = ((bits >> 52) + self.bias() - 1023) << self.exponent_at();
        let leading_one = u128::from(self.has_leading_one) << self.fraction_bits;
        sign | exponent | leading_one | bits << (128 - 52) >> (128 - self.fraction_bits)
    }

    fn decode(self, bits: u128) -> f64 {
        let exponent = match bits >> self.exponent_at() & ((1 << self.exponent_bits) - 1) {
            0 => 0,
            biased => biased + 1023 - self.bias(),
        };
        let sign = bits >> (self.exponent_at() + self.exponent_bits) & 1;
        let fraction = bits << (128 - self.fraction_bits) >> (128 - 52);
        f64::from_bits((sign << 63 | exponent << 52 | fraction) as u64)
    }
}

impl Field {
    fn format(self) -> Format {
        match (self.kind, self.len) {
            (_, 2) => HALF,
            (Kind::Real, _) if cfg!(target_arch = "x86_64") => X87,
            _ => QUAD,
        }
    }

    fn read(self, element: &[u8]) -> Number {
        let mut bytes = [0; 16];
        bytes[..self.len].copy_from_slice(&element[self.at..self.at + self.len]);
        let (bits, unused) = (u128::from_le_bytes(bytes), 128 - 8 * self.len);
        match (self.kind, self.len) {
            (Kind::Signed, _) => Number::Signed((bits << unused) as i128 >> unused),
            (Kind::Unsigned, _) => Number::Unsigned(bits),
            (Kind::Real, 4) => Number::Real(f32::from_bits(bits as u32).into()),
            (Kind::Real, 8) => Number::Real(f64::from_bits(bits as u64)),
            (Kind::Real | Kind::Soft, _) => Number::Real(self.format().decode(bits)),
        }
    }

    fn write(self, number: Number, element: &mut [u8]) {
        let bits = match (number, self.len) {
            (Number::Signed(value), _) => value as u128,
            (Number::Unsigned(value), _) => value,
            (Number::Real(value), 4) => (value as f32).to_bits().into(),
            (Number::Real(value), 8) => value.to_bits().into(),
            (Number::Real(value), _) => self.format().encode(value),
        };
        element[self.at..self.at + self.len].copy_from_slice(&bits.to_le_bytes()[..self.len]);
    }

    /// Often small, so that zeros and ties occur; integers are otherwise large, so that they wrap.
    fn random(self, rng: &mut Rng) -> Number {
        let bits = rng.u64(..);
        let small = (bits % 5) as i8 - 2;
        match self.kind {
            Kind::Real | Kind::Soft => Number::Real(small.into()),
            _ if bits >> 63 == 0 => Number::Signed(small.into()),
            _ => Number::Unsigned((u128::from(bits) * 0x1_0000_0000_0000_0001) >> 1),
        }
    }
}

fn combine_numbers(op: Op, target: Number, origin: Number) -> Number {
    let integers = |a: u128, b: u128| match op {
        Op::Sum => a.wrapping_add(b),
        Op::Product => a.wrapping_mul(b),
        Op::LogicalAnd => (a != 0 && b != 0).into(),
        Op::LogicalOr => (a != 0 || b != 0).into(),
        Op::LogicalXor => ((a != 0) != (b != 0)).into(),
        Op::BitAnd => a & b,
        Op::BitOr => a | b,
        _ => a ^ b,
    };
    match (op, target, origin) {
        (Op::Min, ..) if origin < target => origin,
        (Op::Max, ..) if origin > target => origin,
        (Op::Min | Op::Max | Op::NoOp, ..) => target,
        (Op::Sum, Number::Real(a), Number::Real(b)) => Number::Real(a + b),
        (Op::Product, Number::Real(a), Number::Real(b)) => Number::Real(a * b),
        (_, Number::Signed(a), Number::Signed(b)) => {
            Number::Unsigned(integers(a as u128, b as u128))
        }
        (_, Number::Unsigned(a), Number::Unsigned(b)) => Number::Unsigned(integers(a, b)),
        _ => unreachable!("{op:?} is not for floats"),
    }
}

/// Copies the element at the start of `from`, without its padding.
pub(super) fn assign(element: Element, to: &mut [u8], from: &[u8]) {
    let (first, second) = fields(element);
    let Field { at, len, .. } = second.unwrap_or(first);
    to[..first.len].copy_from_slice(&from[..first.len]);
    to[at..at + len].copy_from_slice(&from[at..at + len]);
}

/// Combines the element at the start of `from` into the one at the start of `to`.
pub(super) fn combine(element: Element, op: Op, to: &mut [u8], from: &[u8]) {
    if op == Op::Replace {
        return assign(element, to, from);
    }
    let (first, second) = fields(element);
    let Some(second) = second else {
        return first.write(combine_numbers(op, first.read(to), first.read(from)), to);
    };
    let [a, b] = [&*to, from].map(|bytes| (first.read(bytes), second.read(bytes)));
    let result = match (op, a, b) {
        (Op::MinLoc | Op::MaxLoc, ..) => {
            let better = if op == Op::MinLoc { Ordering::Less } else { Ordering::Greater };
            if b.0.partial_cmp(&a.0) == Some(better) || (b.0 == a.0 && b.1 < a.1) { b } else { a }
        }
        (Op::Product, (Number::Real(p), Number::Real(q)), (Number::Real(r), Number::Real(s))) => {
            (Number::Real(p * r - q * s), Number::Real(p * s + q * r))
        }
        _ => (combine_numbers(op, a.0, b.0), combine_numbers(op, a.1, b.1)),
    };
    first.write(result.0, to);
    second.write(result.1, to);
}

/// Writes a random element at the start of `to`, without its padding.
pub(super) fn randomise(element: Element, to: &mut [u8], rng: &mut Rng) {
    let (first, second) = fields(element);
    first.write(first.random(rng), to);
    if let Some(second) = second {
        second.write(second.random(rng), to);
    }
}

/// Whether the outcome of several such accumulates is the same in any order. Not so with a float's
/// minimum, where the first zero keeps its sign.
pub(super) fn commutes(element: Element, op: Op) -> bool {
    match op {
        Op::Replace => false,
        Op::Product | Op::Min | Op::Max => {
            !matches!(fields(element).0.kind, Kind::Real | Kind::Soft)
        }
        _ => true,
    }
}
