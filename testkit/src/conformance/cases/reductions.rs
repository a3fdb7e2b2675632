//! Every operation on every element, through a window.

use super::super::random::model::{Call, Form, Model, Plan};
use super::super::random::{ROUTES, Shape, run_plans};
use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    case!(every_allowed_pair_matches_the_model).on(ROUTES),
    case!(every_forbidden_pair_is_refused_and_writes_nothing).on(ROUTES),
];

fn every_allowed_pair_matches_the_model(t: &Trial) -> Result<()> {
    run_plans(t, |model: &mut Model, rank| {
        let mut plans = Vec::new();
        for element in Element::ALL {
            for op in Op::ALL.into_iter().filter(|op| op.allows(element)) {
                // Long enough for the widest vectors, with a ragged end.
                let array = model.add_array(rank, element, 300 / element.extent() + 1);
                let plain = |call, form, count| {
                    let [origin, target, result] = [(); 3].map(|()| Shape::plain(element, count));
                    Plan { call, form, array, first: 0, origin, target, result }
                };
                if op != Op::NoOp {
                    plans.push(plain(Call::Accumulate(op), Form::Contiguous, array.len));
                }
                plans.push(plain(Call::GetAccumulate(op), Form::Datatypes, 5));
                plans.push(plain(Call::FetchAndOp(op), Form::Contiguous, 1));
            }
        }
        Ok(plans)
    })
}

fn every_forbidden_pair_is_refused_and_writes_nothing(t: &Trial) -> Result<()> {
    let (w, words) = (t.window(4)?, pattern(0, 4));
    let (from, at) = (words.as_ptr().cast(), w.word(t.next, 0));
    w.epoch(Epoch::LockAll, || {
        for element in Element::ALL {
            for op in Op::ALL.into_iter().filter(|op| !op.allows(element)) {
                // SAFETY: no element is longer than the origin's four words.
                let outcome = unsafe { w.accumulate_elements(from, 1, element, op, t.next, at) };
                refused(outcome, ErrorClass::Op, &[])?;
            }
        }
        Ok(())
    })?;
    w.holds(0, &[0; 4])?;
    w.free()
}
