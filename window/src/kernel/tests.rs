//! The kernels against plain loops, with every instruction set that this processor has.

use std::cmp::Ordering::{self, *};

use fastrand::Rng;
use rustc_apfloat::{Float, FloatConvert, ieee};

use super::instruction_set::InstructionSet;
use super::soft_float;
use super::*;

#[cfg(target_arch = "x86_64")]
type Long = ieee::X87DoubleExtended;
#[cfg(not(target_arch = "x86_64"))]
type Long = ieee::Quad;

/// Makes the kernels use each set in turn.
fn instruction_sets() -> impl Iterator<Item = InstructionSet> {
    use InstructionSet::*;
    #[cfg(target_arch = "x86_64")]
    let all = [Baseline, Avx2, Avx512];
    #[cfg(not(target_arch = "x86_64"))]
    let all = [Baseline];
    all.into_iter().filter(|&set| set <= InstructionSet::best()).inspect(|set| set.force())
}

fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

fn blocks(memory: &mut [u8], start: usize, stride: isize) -> Strided {
    Strided { address: memory.as_mut_ptr().wrapping_add(start), stride }
}

/// A number inside an element, with its length in bytes.
#[derive(Clone, Copy)]
enum Field {
    Signed(usize),
    Unsigned(usize),
    Real(Format),
}

/// A float's format. `LongDouble` is C's, which is as long as `Quad`.
#[derive(Clone, Copy)]
enum Format {
    Half,
    Single,
    Double,
    Quad,
    LongDouble,
}

use Field::*;

/// An element's first field, and its second with that one's offset.
fn fields(element: Element) -> (Field, Option<(usize, Field)>) {
    use Element::*;
    let size = element.size();
    let real = Real(match element {
        F16 | ComplexF16 => Format::Half,
        F32 | ComplexF32 | FloatInt | FloatFloat => Format::Single,
        F128 | ComplexF128 => Format::Quad,
        LongDouble | ComplexLongDouble | LongDoubleInt => Format::LongDouble,
        _ => Format::Double,
    });
    match element {
        I8 | I16 | I32 | I64 | I128 => (Signed(size), None),
        U8 | U16 | U32 | U64 | U128 | Bool | Byte => (Unsigned(size), None),
        F16 | F32 | F64 | F128 | LongDouble => (real, None),
        ComplexF16 | ComplexF32 | ComplexF64 | ComplexF128 | ComplexLongDouble | FloatFloat
        | DoubleDouble => (real, Some((size / 2, real))),
        FloatInt | DoubleInt | LongDoubleInt => (real, Some((size - 4, Signed(4)))),
        LongInt | IntInt => (Signed(size - 4), Some((size - 4, Signed(4)))),
        ShortInt => (Signed(2), Some((4, Signed(4)))),
    }
}

/// Evaluates `$body` with `$float` as the software float of that format.
macro_rules! with_float {
    ($format:expr, $float:ident => $body:expr) => {
        match $format {
            Format::Half => {
                type $float = ieee::Half;
                $body
            }
            Format::Quad => {
                type $float = ieee::Quad;
                $body
            }
            Format::Single => {
                type $float = ieee::Single;
                $body
            }
            Format::Double => {
                type $float = ieee::Double;
                $body
            }
            Format::LongDouble => {
                type $float = Long;
                $body
            }
        }
    };
}

impl Field {
    /// Without the padding of an x87 float.
    fn len(self) -> usize {
        match self {
            Signed(len) | Unsigned(len) => len,
            Real(format) => with_float!(format, F => F::BITS / 8),
        }
    }

    fn read(self, bytes: &[u8]) -> u128 {
        bytes[..self.len()].iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte))
    }

    fn write(self, bits: u128, bytes: &mut [u8]) {
        bytes[..self.len()].copy_from_slice(&bits.to_le_bytes()[..self.len()]);
    }

    /// Often small, so that ties and zeros occur. Thirds fill a float's whole significand.
    fn random(self, rng: &mut Rng) -> u128 {
        let small = rng.i128(-2..3);
        match self {
            Real(format) => {
                with_float!(format, F => (F::from_i128(small).value / F::from_i128(3).value).value.to_bits())
            }
            _ if rng.bool() => small as u128,
            _ => rng.u128(..) << rng.u32(..8 * self.len() as u32),
        }
    }

    fn compare(self, a: u128, b: u128) -> Ordering {
        match self {
            Signed(len) => ((a << (128 - 8 * len)) as i128).cmp(&((b << (128 - 8 * len)) as i128)),
            Unsigned(_) => a.cmp(&b),
            Real(format) => {
                with_float!(format, F => F::from_bits(a).partial_cmp(&F::from_bits(b)).unwrap())
            }
        }
    }

    fn combine(self, op: Op, a: u128, b: u128) -> u128 {
        match (op, self) {
            (Op::Sum, Real(format)) => {
                with_float!(format, F => (F::from_bits(a) + F::from_bits(b)).value.to_bits())
            }
            (Op::Product, Real(format)) => {
                with_float!(format, F => (F::from_bits(a) * F::from_bits(b)).value.to_bits())
            }
            (Op::Sum, _) => a.wrapping_add(b),
            (Op::Product, _) => a.wrapping_mul(b),
            (Op::Min, _) if self.compare(b, a) == Less => b,
            (Op::Max, _) if self.compare(b, a) == Greater => b,
            (Op::LogicalAnd, _) => (a != 0 && b != 0).into(),
            (Op::LogicalOr, _) => (a != 0 || b != 0).into(),
            (Op::LogicalXor, _) => ((a != 0) != (b != 0)).into(),
            (Op::BitAnd, _) => a & b,
            (Op::BitOr, _) => a | b,
            (Op::BitXor, _) => a ^ b,
            (Op::Replace, _) => b,
            _ => a,
        }
    }
}

fn model(element: Element, op: Op, to: &mut [u8], from: &[u8]) {
    let (first, second) = fields(element);
    let (a, b) = (first.read(to), first.read(from));
    let Some((at, second)) = second else {
        return first.write(first.combine(op, a, b), to);
    };
    let (a2, b2) = (second.read(&to[at..]), second.read(&from[at..]));
    let result = match op {
        Op::MinLoc if first.compare(b, a).then(second.compare(b2, a2)) == Less => (b, b2),
        Op::MaxLoc if first.compare(a, b).then(second.compare(b2, a2)) == Less => (b, b2),
        Op::Product => {
            let sign = 1 << (8 * first.len() - 1);
            let (times, plus) =
                (|x, y| first.combine(op, x, y), |x, y| first.combine(Op::Sum, x, y));
            (plus(times(a, b), times(a2, b2) ^ sign), plus(times(a, b2), times(a2, b)))
        }
        _ => (first.combine(op, a, b), second.combine(op, a2, b2)),
    };
    first.write(result.0, to);
    second.write(result.1, &mut to[at..]);
}

/// Writes a random element. The padding of an x87 float is part of its value, so it is cleared.
fn randomise(rng: &mut Rng, element: Element, bytes: &mut [u8]) {
    let (first, second) = fields(element);
    for (at, field) in [Some((0, first)), second].into_iter().flatten() {
        bytes[at..at + field.len().next_power_of_two()].fill(0);
        field.write(field.random(rng), &mut bytes[at..]);
    }
}

fn allowed_pairs() -> impl Iterator<Item = (Element, Op)> {
    let pairs = Element::ALL.into_iter().flat_map(|element| Op::ALL.map(|op| (element, op)));
    pairs.filter(|&(element, op)| op.allows(element))
}

#[test]
fn every_allowed_reduction_matches_the_model_and_spares_gaps_and_padding() {
    let rng = &mut Rng::with_seed(1);
    for (element, op) in allowed_pairs() {
        let size = element.size();
        for (items, count) in
            [(1, 5), (3, 2), (rng.usize(32..300) / size, 2), (1400 / size, 1), (1100 / size, 20)]
        {
            let (len, gap) = (items * size, rng.usize(..9));
            let (to_start, from_start) = (rng.usize(..64), rng.usize(..64) + (count - 1) * len);
            let room = 128 + count * (len + gap);
            let (mut before, mut from) = (noise(rng, room), noise(rng, room));
            let places = (0..count).flat_map(|block| {
                let (to, from) = (to_start + block * (len + gap), from_start - block * len);
                (0..len).step_by(size).map(move |at| (to + at, from + at))
            });
            for (to_at, from_at) in places.clone() {
                randomise(rng, element, &mut before[to_at..]);
                randomise(rng, element, &mut from[from_at..]);
            }
            let (mut expected, mut singly) = (before.clone(), before.clone());
            for (to_at, from_at) in places {
                model(element, op, &mut expected[to_at..], &from[from_at..]);
                // SAFETY: the model has just indexed the same places.
                unsafe {
                    reduce_one(element, op, singly[to_at..].as_mut_ptr(), from[from_at..].as_ptr())
                };
            }
            assert!(singly == expected, "{op:?} on one {element:?}");
            for set in instruction_sets() {
                let mut actual = before.clone();
                let to = blocks(&mut actual, to_start, (len + gap) as isize);
                let from = blocks(&mut from, from_start, -(len as isize));
                // SAFETY: the blocks lie inside the buffers that were just filled.
                unsafe { reduce_blocks(element, op, to, from, len, count) };
                assert!(actual == expected, "{op:?} on {count} x {items} {element:?} with {set:?}");
            }
        }
    }
}

#[test]
fn the_allowed_pairs_are_as_many_as_mpi_lists() {
    let (integers, floats, complex, pairs) = (10 * 10, 5 * 4, 5 * 2, 8 * 2);
    assert_eq!(allowed_pairs().count(), integers + floats + complex + pairs + 3 + 3 + 30 * 2);
}

#[test]
fn codes_name_their_element_and_operation() {
    for code in 0..=u8::MAX {
        assert_eq!(
            Element::from_code(code).map(|element| element as u8),
            (code < 30).then_some(code)
        );
        assert_eq!(Op::from_code(code).map(|op| op as u8), (code < 14).then_some(code));
    }
}

#[test]
fn a_nan_leaves_the_target_of_min_and_max() {
    let cases = [
        (Element::F64, Format::Double, Op::Min),
        (Element::LongDouble, Format::LongDouble, Op::Max),
        (Element::F128, Format::Quad, Op::Min),
    ];
    for (element, format, op) in cases {
        let (nan, one) =
            with_float!(format, F => (F::NAN.to_bits(), F::from_i128(1).value.to_bits()));
        for (target, origin) in [(nan, one), (one, nan)] {
            let mut result = target;
            // SAFETY: both locals have 16 bytes.
            unsafe {
                reduce_one(element, op, (&raw mut result).cast(), (&raw const origin).cast())
            };
            assert_eq!(result, target);
        }
    }
}

#[test]
fn binary128_keeps_113_bits() {
    let quad = |value: f64| {
        let quad: ieee::Quad =
            ieee::Double::from_bits(value.to_bits().into()).convert(&mut false).value;
        soft_float::F128(quad.to_bits())
    };
    let (one, epsilon) = (quad(1.0), quad(2f64.powi(-112)));
    assert_eq!((one + epsilon).0, 0x3fff << 112 | 1);
    assert!((one + epsilon) * quad(-2.0) - quad(-2.0) == epsilon * quad(-2.0));
    assert!(quad(-3.0) < quad(-2.0) && quad(0.0) == quad(-0.0) && quad(f64::NAN) != quad(f64::NAN));
}

/// Checks a copy within `memory` against `copy_within`.
fn check_copy(memory: &[u8], to: usize, from: usize, len: usize) {
    let (mut expected, mut actual) = (memory.to_vec(), memory.to_vec());
    expected.copy_within(from..from + len, to);
    let base = actual.as_mut_ptr();
    // SAFETY: the line above has indexed the same ranges.
    unsafe { copy(base.add(to), base.add(from), len) };
    assert!(actual == expected, "{len} bytes from {from} to {to}");
}

#[test]
fn copies_of_every_length_alignment_and_overlap_are_exact() {
    let rng = &mut Rng::with_seed(2);
    let memory = noise(rng, 20_000);
    for len in (0..1100).chain([4095, 4096, 4097]) {
        for reach in [2, 70, len + 70, 5000] {
            let from = 5000 + rng.usize(..64);
            let to = from + rng.usize(..2 * reach) - reach;
            instruction_sets().for_each(|_| check_copy(&memory, to, from, len));
        }
    }
}

#[test]
fn bulk_copies_are_exact() {
    let page = noise(&mut Rng::with_seed(3), 4099);
    for len in [(1 << 20) + 13, (33 << 20) + 77] {
        let memory = page.repeat(2 * len / page.len() + 2);
        instruction_sets().for_each(|_| check_copy(&memory, len + 101, 3, len));
        check_copy(&memory, 5, 0, len);
        check_copy(&memory, 0, 5, len);
    }
}

#[test]
fn strided_copies_spare_the_gaps() {
    let rng = &mut Rng::with_seed(4);
    for len in (0..80).chain([200, 700]) {
        let (count, stride) = (rng.usize(..12), len + rng.usize(..9));
        let (mut actual, mut from) = (noise(rng, 12 * stride), noise(rng, 12 * len));
        let mut expected = actual.clone();
        for block in 0..count {
            expected[(11 - block) * stride..][..len].copy_from_slice(&from[block * len..][..len]);
        }
        let to = blocks(&mut actual, 11 * stride, -(stride as isize));
        // SAFETY: the loop above has indexed the same ranges.
        unsafe { copy_blocks(to, blocks(&mut from, 0, len as isize), len, count) };
        assert_eq!(actual, expected, "{count} blocks of {len}");
    }
}

#[test]
fn equal_sees_every_byte_and_no_further() {
    for len in [1, 2, 4, 8, 16] {
        for differing in 0..=len {
            let (a, mut b) = ([7; 17], [7; 17]);
            b[differing] = 8;
            // SAFETY: both have more than `len` bytes.
            assert_eq!(unsafe { equal(a.as_ptr(), b.as_ptr(), len) }, differing == len);
        }
    }
}
