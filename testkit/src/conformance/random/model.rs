//! The sequential model: every rank's window as plain bytes, changed one operation at a time.

use std::ops::Range;

use fastrand::Rng;

use super::shape::Shape;
use super::values::{assign, combine, randomise};
use transom::raw::{Element, Op};

/// What gaps and padding hold, in windows and in buffers. It must survive.
const FILLER: u8 = 0xa5;

/// A part of one rank's window that holds elements of one kind.
#[derive(Clone, Copy, Debug)]
pub(in crate::conformance) struct Array {
    pub rank: usize,
    pub start: usize,
    pub len: usize,
    pub element: Element,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::conformance) enum Call {
    Put,
    Get,
    Accumulate(Op),
    GetAccumulate(Op),
    FetchAndOp(Op),
    CompareAndSwap,
}

/// Which of the raw layer's functions makes the call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::conformance) enum Form {
    Datatypes,
    /// The buffers are given as absolute addresses from `MPI_BOTTOM`.
    Absolute,
    /// `rput` and its kin.
    Request,
    /// `put_bytes` and its kin. The shapes are plain.
    Contiguous,
}

/// An operation, before it has data.
pub(in crate::conformance) struct Plan {
    pub call: Call,
    pub form: Form,
    pub array: Array,
    /// The index in the array of the lowest element that is addressed.
    pub first: usize,
    pub origin: Shape,
    pub target: Shape,
    pub result: Shape,
}

/// A local buffer, and the index in it of its shape's offset zero.
pub(super) struct Local {
    pub bytes: Vec<u8>,
    pub zero: isize,
}

/// An operation with its data, and with the result that it must fetch.
pub(in crate::conformance) struct Operation {
    pub(super) plan: Plan,
    pub(super) origin: Local,
    pub(super) result: Local,
    pub(super) compare: Vec<u8>,
    pub(super) expected: Vec<u8>,
}

impl Plan {
    /// The bytes of the window from the lowest element addressed to the highest.
    pub(super) fn reach(&self) -> Range<usize> {
        let Array { start, element, .. } = self.array;
        let start = start + self.first * element.extent();
        start..start + self.target.span(element).len()
    }

    /// The window's byte at the target shape's offset zero.
    pub(super) fn zero(&self) -> isize {
        self.reach().start as isize - self.target.span(self.array.element).start
    }
}

impl Local {
    /// Room for `shape`, at any alignment and with a margin.
    fn new(shape: &Shape, element: Element, rng: &mut Rng) -> Self {
        let (span, margin) = (shape.span(element), rng.usize(..17));
        Self { bytes: vec![FILLER; span.len() + margin + 8], zero: margin as isize - span.start }
    }
}

pub(in crate::conformance) struct Model {
    /// By rank.
    pub windows: Vec<Vec<u8>>,
    pub rng: Rng,
}

impl Model {
    pub fn new(ranks: usize, seed: u64) -> Self {
        Self { windows: vec![Vec::new(); ranks], rng: Rng::with_seed(seed) }
    }

    /// Appends random elements to the window of `rank`. Half of all arrays are misaligned.
    pub fn add_array(&mut self, rank: usize, element: Element, len: usize) -> Array {
        let window = &mut self.windows[rank];
        let misalignment = if self.rng.bool() { self.rng.usize(..16) } else { 0 };
        let start = window.len().next_multiple_of(16) + misalignment;
        window.resize(start + len * element.extent(), FILLER);
        for item in window[start..].chunks_mut(element.extent()) {
            randomise(element, item, &mut self.rng);
        }
        Array { rank, start, len, element }
    }

    /// Gives an operation its data, and carries it out.
    pub fn apply(&mut self, plan: Plan) -> Operation {
        let Self { windows, rng } = self;
        let (element, zero) = (plan.array.element, plan.zero());
        let mut origin = Local::new(&plan.origin, element, rng);
        let result = Local::new(&plan.result, element, rng);
        let (mut expected, mut compare) = (result.bytes.clone(), vec![0; element.size()]);

        for (index, offset) in plan.target.offsets.iter().enumerate() {
            let target = &mut windows[plan.array.rank][(zero + offset) as usize..];
            let from = &mut origin.bytes[(origin.zero + plan.origin.offsets[index]) as usize..];
            randomise(element, from, rng);
            if !matches!(plan.call, Call::Put | Call::Accumulate(_)) {
                let to = (result.zero + plan.result.offsets[index]) as usize;
                assign(element, &mut expected[to..], target);
            }
            let op = match plan.call {
                Call::Put => Op::Replace,
                Call::Get => Op::NoOp,
                Call::Accumulate(op) | Call::GetAccumulate(op) | Call::FetchAndOp(op) => op,
                Call::CompareAndSwap => {
                    assign(element, &mut compare, target);
                    let differs = rng.bool();
                    compare[rng.usize(..element.size())] ^= u8::from(differs);
                    if differs { Op::NoOp } else { Op::Replace }
                }
            };
            combine(element, op, target, from);
        }
        Operation { plan, origin, result, compare, expected }
    }
}
