//! Generates a program one epoch at a time, keeping only what MPI gives a single outcome.
//!
//! Every rank generates the whole program from the seed, and later runs its own part.

use std::ops::Range;

use fastrand::Rng;

use super::model::{Array, Call, Form, Model, Operation, Plan};
use super::runner::Runner;
use super::shape::Shape;
use super::values::commutes;
use transom::Result;
use transom::raw::{Element, LockKind, Op};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Epoch {
    Fence,
    Pscw,
    /// An origin locks all of its targets, in rank order.
    Locks(LockKind),
    /// An origin locks the target around each operation.
    LockEach(LockKind),
    LockAll,
}

impl Epoch {
    pub fn random(rng: &mut Rng) -> Self {
        let kind = if rng.bool() { LockKind::Shared } else { LockKind::Exclusive };
        pick(
            &[
                Self::Fence,
                Self::Fence,
                Self::Pscw,
                Self::Pscw,
                Self::Locks(kind),
                Self::LockEach(kind),
                Self::LockAll,
                Self::LockAll,
            ],
            rng,
        )
    }

    pub fn is_passive(self) -> bool {
        !matches!(self, Self::Fence | Self::Pscw)
    }
}

/// What an origin calls right after an operation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Completion {
    Later,
    Wait,
    Test,
    Flush,
    FlushAll,
    FlushLocal,
    FlushLocalAll,
}

pub(super) struct Step {
    pub origin: usize,
    pub target: usize,
    pub operation: Operation,
    pub completion: Completion,
}

/// An operation's hold on a range of a window, for the rest of its epoch.
struct Claim {
    origin: usize,
    array: Array,
    reach: Range<usize>,
    call: Call,
    flushed: bool,
}

impl Claim {
    fn admits(&self, origin: usize, plan: &Plan, reach: &Range<usize>) -> bool {
        let apart = self.reach.end <= reach.start || reach.end <= self.reach.start;
        if self.array.rank != plan.array.rank || apart {
            return true;
        }
        let is_atomic = |call| !matches!(call, Call::Put | Call::Get);
        let only_reads = |call| {
            matches!(call, Call::Get | Call::GetAccumulate(Op::NoOp) | Call::FetchAndOp(Op::NoOp))
        };
        let in_order =
            origin == self.origin && (self.flushed || is_atomic(self.call) && is_atomic(plan.call));
        let in_any_order = match (self.call, plan.call) {
            (Call::Accumulate(first), Call::Accumulate(second)) => {
                first == second && commutes(self.array.element, first)
            }
            (first, second) => only_reads(first) && only_reads(second),
        };
        in_order || in_any_order
    }
}

pub(super) fn pick<T: Copy>(choices: &[T], rng: &mut Rng) -> T {
    choices[rng.usize(..choices.len())]
}

/// A few arrays on random ranks, which leaves some windows empty. Now and then one is long enough
/// to take several packets.
pub(super) fn arrays(model: &mut Model) -> Vec<Array> {
    let long = model.rng.u8(..4) == 0;
    (0..model.rng.usize(2..7))
        .map(|index| {
            let rng = &mut model.rng;
            let rank = rng.usize(..model.windows.len());
            let element = match rng.u8(..4) {
                0 => pick(&[Element::I32, Element::U64, Element::F64], rng),
                _ => pick(&Element::ALL, rng),
            };
            let len = if long && index == 0 {
                (150_000 / element.extent()).min(12_000)
            } else {
                rng.usize(1..300)
            };
            model.add_array(rank, element, len)
        })
        .collect()
}

/// The operations of one epoch, already carried out on the model.
pub(super) fn steps(
    epoch: Epoch,
    arrays: &[Array],
    model: &mut Model,
    runner: &Runner,
) -> Result<Vec<Step>> {
    let (mut steps, mut claims) = (Vec::new(), Vec::<Claim>::new());
    for _ in 0..model.rng.usize(..32) {
        let rng = &mut model.rng;
        let mut origin = rng.usize(..model.windows.len());
        let mut array = pick(arrays, rng);
        let mut call = random_call(array.element, rng);
        // Independent choices would seldom meet legally on one element.
        if let Some(last) = claims.last() {
            match rng.u8(..4) {
                0 => (array, call) = (last.array, last.call),
                1 => {
                    (origin, array, call) =
                        (last.origin, last.array, random_call(last.array.element, rng))
                }
                _ => {}
            }
        }
        let plan = random_plan(call, array, epoch, rng)?;
        let reach = plan.reach();
        if call == Call::CompareAndSwap && !runner.can_address(&plan)
            || !claims.iter().all(|claim| claim.admits(origin, &plan, &reach))
        {
            continue;
        }
        claims.push(Claim { origin, array, reach, call, flushed: false });

        use Completion::*;
        let completion = match rng.u8(..3) {
            0 if epoch.is_passive() => {
                pick(&[Wait, Test, Flush, Flush, FlushAll, FlushLocal, FlushLocalAll], rng)
            }
            _ => Later,
        };
        let flushes = completion == Flush || matches!(epoch, Epoch::LockEach(_));
        for claim in claims.iter_mut().filter(|claim| claim.origin == origin) {
            claim.flushed |= completion == FlushAll || flushes && claim.array.rank == array.rank;
        }
        steps.push(Step { origin, target: array.rank, operation: model.apply(plan), completion });
    }
    Ok(steps)
}

fn random_call(element: Element, rng: &mut Rng) -> Call {
    let ops: Vec<Op> = Op::ALL.into_iter().filter(|op| op.allows(element)).collect();
    let op = pick(&ops, rng);
    match rng.u8(..10) {
        0..2 => Call::Put,
        2..4 => Call::Get,
        4..6 if op != Op::NoOp => Call::Accumulate(op),
        6 if element.can_compare_and_swap() => Call::CompareAndSwap,
        7 => Call::FetchAndOp(op),
        _ => Call::GetAccumulate(op),
    }
}

fn random_plan(call: Call, array: Array, epoch: Epoch, rng: &mut Rng) -> Result<Plan> {
    let element = array.element;
    let is_single = matches!(call, Call::FetchAndOp(_) | Call::CompareAndSwap);
    let form = match rng.u8(..8) {
        _ if is_single => Form::Contiguous,
        0..2 => Form::Contiguous,
        2..5 if epoch.is_passive() => Form::Request,
        5 => Form::Absolute,
        _ => Form::Datatypes,
    };
    let shape = |elements, rng: &mut Rng| {
        let depth = if form == Form::Contiguous { 0 } else { rng.usize(..4) };
        Shape::random(element, elements, depth, rng)
    };
    let most = pick(&[3, 24, 24, array.len], rng).min(array.len);
    let mut elements = if is_single { 1 } else { rng.usize(..=most) };
    loop {
        let target = shape(elements, rng)?;
        if let Some(slack) = array.len.checked_sub(target.span(element).len() / element.extent()) {
            let first = pick(&[0, slack, rng.usize(..=slack), rng.usize(..=slack)], rng);
            let (origin, result) = (shape(elements, rng)?, shape(elements, rng)?);
            return Ok(Plan { call, form, array, first, origin, target, result });
        }
        elements = elements * 2 / 3;
    }
}
