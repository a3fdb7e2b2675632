//! Makes the model's operations on a real window, and compares what comes of them.

use std::ptr::null_mut;

use super::super::fixture::Fixture;
use super::super::trial::{Trial, same_items};
use super::model::{Call, Form, Local, Model, Operation, Plan};
use super::shape::Shape;
use transom::raw::{Buffer, Element, Hints, Op, Request, Target};
use transom::{Error, Result};

/// A result buffer, which the engine may be writing, and what must be in it in the end.
struct Pending {
    found: Vec<u8>,
    expected: Vec<u8>,
    what: String,
}

pub(super) struct Runner<'a> {
    // First, so that a failure abandons the window before the result buffers go.
    pub window: Fixture<'a>,
    trial: &'a Trial<'a>,
    pending: Vec<Pending>,
    /// The displacement units, by rank.
    units: Vec<usize>,
}

impl<'a> Runner<'a> {
    /// Collective. A window with the model's contents.
    pub fn new(trial: &'a Trial<'a>, model: &Model, units: Vec<usize>) -> Result<Self> {
        let mine = &model.windows[trial.rank];
        let window =
            Fixture::new(trial, trial.memory, mine.len(), units[trial.rank], &Hints::default())?;
        window.store(0, mine);
        Ok(Self { window, trial, pending: Vec::new(), units })
    }

    /// Starts an operation. Its origin buffer is overwritten and its datatypes are dropped at once.
    pub fn issue(&mut self, operation: Operation) -> Result<Request> {
        let Operation { mut plan, mut origin, mut result, compare, expected } = operation;
        let Plan { call, form, array, first, .. } = plan;
        let count = plan.target.offsets.len();
        let what = format!("{call:?} ({form:?}) of {count} from element {first} of {array:?}");

        // What the displacement cannot express goes into the datatype.
        let (zero, unit) = (plan.zero(), self.units[array.rank]);
        let units = zero.clamp(0, plan.reach().start as isize) as usize / unit;
        let rest = zero - (units * unit) as isize;
        let mut is_contiguous = form == Form::Contiguous;
        if rest != 0 {
            (plan.target, is_contiguous) = (plan.target.shifted(rest)?, false);
        }
        let target = Target {
            rank: array.rank,
            displacement: self.window.byte(array.rank, units),
            count: plan.target.count,
            datatype: &plan.target.datatype,
        };
        let from = buffer(&mut origin, &mut plan.origin, form)?;
        let to = buffer(&mut result, &mut plan.result, form)?;
        self.pending.push(Pending { found: result.bytes, expected, what: what.clone() });

        // SAFETY: each buffer has room for its shape, and the result is kept until it is complete.
        let request = unsafe {
            match (call, is_contiguous) {
                (Call::CompareAndSwap, _) | (_, true) => {
                    self.call_contiguous(call, array.element, from, to, &compare, target)
                }
                _ => self.call(call, form == Form::Request, from, to, target),
            }
        };
        origin.bytes.fill(0xff);
        request.map_err(|error| within(&what, &error))
    }

    /// Whether a call without a datatype can address this plan's target.
    pub fn can_address(&self, plan: &Plan) -> bool {
        plan.reach().start.is_multiple_of(self.units[plan.array.rank])
    }

    unsafe fn call(
        &self,
        call: Call,
        as_request: bool,
        from: Buffer,
        to: Buffer,
        target: Target,
    ) -> Result<Request> {
        let window = &self.window;
        let done = |()| Request::DONE;
        match (call, as_request) {
            (Call::Put, false) => window.put(from, target).map(done),
            (Call::Put, true) => window.rput(from, target),
            (Call::Get, false) => window.get(to, target),
            (Call::Get, true) => window.rget(to, target),
            (Call::Accumulate(op), false) => window.accumulate(from, target, op).map(done),
            (Call::Accumulate(op), true) => window.raccumulate(from, target, op),
            (Call::GetAccumulate(op) | Call::FetchAndOp(op), _) => {
                let absent = Buffer { address: null_mut(), count: 0, ..from };
                let from = if op == Op::NoOp { absent } else { from };
                match as_request {
                    false => window.get_accumulate(from, to, target, op),
                    true => window.rget_accumulate(from, to, target, op),
                }
            }
            (Call::CompareAndSwap, _) => unreachable!("it takes no datatype"),
        }
    }

    unsafe fn call_contiguous(
        &self,
        call: Call,
        element: Element,
        from: Buffer,
        to: Buffer,
        compare: &[u8],
        target: Target,
    ) -> Result<Request> {
        let Target { rank, displacement: at, count, datatype } = target;
        let (window, len) = (&self.window, count * element.extent());
        let done = |()| Request::DONE;
        // As bytes, the padding of a pair would travel too.
        if matches!(call, Call::Put | Call::Get) && datatype.size() < element.extent() {
            return self.call(call, false, from, to, target);
        }
        let (from, to) = (from.address, to.address);
        match call {
            Call::Put => window.put_bytes(from, len, rank, at).map(done),
            Call::Get => window.get_bytes(to, len, rank, at),
            Call::Accumulate(op) => {
                window.accumulate_elements(from, count, element, op, rank, at).map(done)
            }
            Call::GetAccumulate(op) => {
                window.get_accumulate_elements(from, to, count, element, op, rank, at)
            }
            Call::FetchAndOp(op) => window.fetch_and_op(from, to, element, op, rank, at),
            Call::CompareAndSwap => {
                window.compare_and_swap(from, compare.as_ptr(), to, element, rank, at)
            }
        }
    }

    /// Checks the result of the last operation, which must be complete.
    pub fn check_last(&self) -> Result<()> {
        self.pending.last().map_or(Ok(()), Pending::check)
    }

    /// Checks the results of all operations, which must be complete.
    pub fn check_results(&mut self) -> Result<()> {
        self.pending.drain(..).try_for_each(|pending| pending.check())
    }

    /// Checks all of this rank's window, which no operation may be changing.
    pub fn check_window(&self, model: &Model) -> Result<()> {
        let expected = &model.windows[self.trial.rank];
        same_items(&self.window.load(0, expected.len()), expected)
            .map_err(|error| within("the window", &error))
    }
}

impl Pending {
    fn check(&self) -> Result<()> {
        let in_result = |error| within(&format!("the result of {}", self.what), &error);
        same_items(&self.found, &self.expected).map_err(in_result)
    }
}

fn buffer<'a>(local: &mut Local, shape: &'a mut Shape, form: Form) -> Result<Buffer<'a>> {
    let mut address = local.bytes.as_mut_ptr().wrapping_offset(local.zero);
    if form == Form::Absolute {
        (*shape, address) = (shape.shifted(address as isize)?, null_mut());
    }
    Ok(Buffer { address, count: shape.count, datatype: &shape.datatype })
}

pub(super) fn within(what: &str, error: &Error) -> Error {
    Error::new(error.class(), format!("{what}: {error}"))
}
