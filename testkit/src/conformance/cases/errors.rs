//! Misuse gets a typed error with the numbers in it, writes nothing, and leaves the window usable.

use super::prelude::*;
use ErrorClass::{NoMem, Rank, RmaRange, RmaSync};

pub(super) const CASES: &[Case] = &[
    case!(a_bad_rank_is_refused),
    case!(a_range_outside_the_window_is_refused).on(&Memory::FIXED),
    case!(an_overflowing_displacement_or_count_is_refused).on(&Memory::FIXED),
    case!(an_operation_outside_its_epoch_is_refused),
    case!(a_misplaced_synchronisation_is_refused),
    case!(mismatched_buffers_and_forbidden_operations_are_refused),
    case!(a_freed_window_refuses_everything),
    case!(one_ranks_bad_creation_fails_on_all).once(),
];

/// The outcome of every operation, in each of its forms, on one word at `displacement`.
fn every_operation(w: &Fixture, rank: usize, displacement: usize) -> [Result<()>; 15] {
    let ones = [u64::MAX];
    let (origin, from, word) = (buffer(&ones), ones.as_ptr().cast(), Element::U64);
    let (at, sum) = (displacement, Op::Sum);
    let target = Target { rank, displacement, count: 1, datatype: origin.datatype };
    let fetch = |operation: &dyn Fn(Buffer) -> Result<_>| w.fetch(1, operation).map(drop);
    // SAFETY: origins are one word, and results outlive the window.
    unsafe {
        [
            w.put(origin, target),
            w.put_bytes(from, 8, rank, at),
            w.rput(origin, target).map(drop),
            w.accumulate(origin, target, sum),
            w.accumulate_elements(from, 1, word, sum, rank, at),
            w.raccumulate(origin, target, sum).map(drop),
            fetch(&|to| w.get(to, target)),
            fetch(&|to| w.get_bytes(to.address, 8, rank, at)),
            fetch(&|to| w.rget(to, target)),
            fetch(&|to| w.get_accumulate(origin, to, target, sum)),
            fetch(&|to| w.get_accumulate_elements(from, to.address, 1, word, sum, rank, at)),
            fetch(&|to| w.rget_accumulate(origin, to, target, sum)),
            fetch(&|to| w.fetch_and_op(from, to.address, word, sum, rank, at)),
            fetch(&|to| w.compare_and_swap(from, [0; 8].as_ptr(), to.address, word, rank, at)),
            w.notify(rank, Signal::Add { displacement, value: 1 }),
        ]
    }
}

#[track_caller]
fn all_refused(
    outcomes: impl IntoIterator<Item = Result<()>>,
    class: ErrorClass,
    numbers: &[usize],
) -> Result<()> {
    for (index, outcome) in outcomes.into_iter().enumerate() {
        if let Err(error) = refused(outcome, class, numbers) {
            return ensure(false, format_args!("call {index} of the list: {error}"));
        }
    }
    Ok(())
}

/// Collective. Checks that the window's `words` are still zero and that it works, and frees it.
fn untouched(t: &Trial, w: &Fixture, words: usize) -> Result<()> {
    w.barrier()?;
    w.holds(0, &vec![0; words])?;
    w.epoch(Epoch::Exclusive, || w.put_words(t.next, words - 1, &[1]))?;
    w.holds(words - 1, &[1])?;
    w.free()
}

fn a_bad_rank_is_refused(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    for rank in [t.size, usize::MAX] {
        all_refused([w.lock(Shared, rank, NONE), w.unlock(rank)], Rank, &[rank])?;
        w.lock_all(NONE)?;
        all_refused(every_operation(&w, rank, 0), Rank, &[rank, t.size])?;
        all_refused([w.flush(rank), w.flush_local(rank)], Rank, &[rank])?;
        w.unlock_all()?;
    }
    let stranger = transom::raw::Group::new([t.engine().world().size()])?;
    all_refused([w.post(&stranger, NONE), w.start(&stranger, NONE)], ErrorClass::Group, &[])?;
    untouched(t, &w, 1)
}

fn a_range_outside_the_window_is_refused(t: &Trial) -> Result<()> {
    const WORDS: usize = 9001;
    const BYTES: usize = 8 * WORDS;
    let w = t.window(WORDS)?;
    w.epoch(Epoch::Shared, || {
        for displacement in [BYTES - 7, BYTES, 1 << 40] {
            let outcomes = every_operation(&w, t.next, displacement);
            all_refused(outcomes, RmaRange, &[displacement, BYTES])?;
        }
        let (ones, word) = (vec![1u64; WORDS], Datatype::of(Element::U64));
        let strided = |stride| {
            let datatype = &Datatype::vector(2, 1, stride, word)?;
            let target = Target { count: 1, datatype, ..w.target(t.next, 0, 1) };
            // SAFETY: the origin has the target's two words.
            unsafe { w.put(buffer(&ones[..2]), target) }
        };
        // Each of these starts inside the window.
        let bulk = [w.put_words(t.next, 1, &ones), w.update(Op::Sum, t.next, 1, &ones)];
        all_refused(bulk.into_iter().chain([WORDS as isize, -1].map(strided)), RmaRange, &[BYTES])
    })?;
    untouched(t, &w, WORDS)
}

fn an_overflowing_displacement_or_count_is_refused(t: &Trial) -> Result<()> {
    let w = Fixture::new(t, t.memory, 16, 8, &Hints::default())?;
    w.epoch(Epoch::Shared, || {
        // Multiplied by the unit, or with the length added, these wrap round to the window's start.
        for displacement in [1 << 61, (1 << 61) - 1, usize::MAX] {
            all_refused(every_operation(&w, t.next, displacement), RmaRange, &[displacement])?;
        }
        let (one, count) = ([1u64], (1 << 61) + 1);
        let (origin, target) = (Buffer { count, ..buffer(&one) }, w.target(t.next, 0, count));
        // SAFETY: a count whose bytes overflow is refused before the origin is read.
        let outcomes = unsafe {
            [
                w.put(origin, target),
                w.accumulate_elements(origin.address, count, Element::U64, Op::Sum, t.next, 0),
            ]
        };
        ensure(outcomes.iter().all(Result::is_err), "a count that overflows was accepted")
    })?;
    w.holds(0, &[0, 0])?;
    w.free()
}

fn an_operation_outside_its_epoch_is_refused(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    let outside = |rank| all_refused(every_operation(&w, rank, w.word(rank, 0)), RmaSync, &[]);
    outside(t.next)?;
    for epoch in Epoch::ALL {
        w.epoch(epoch, || {
            if t.size > 1 && !matches!(epoch, Epoch::Fence | Epoch::LockAll) {
                outside(t.rank)?;
            }
            if matches!(epoch, Epoch::Fence | Epoch::Pscw) {
                // SAFETY: the origin is one word.
                let request = unsafe { w.rput(buffer(&[1u64]), w.target(t.next, 0, 1)) };
                all_refused([request.map(drop), w.flush(t.next), w.flush_all()], RmaSync, &[])?;
            }
            Ok(())
        })?;
        outside(t.next)?;
    }
    untouched(t, &w, 1)
}

fn a_misplaced_synchronisation_is_refused(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    let (next, group) = (t.next, t.group([t.next])?);
    let closes = [w.unlock(next), w.unlock_all(), w.complete(), w.wait(), w.test().map(drop)];
    all_refused(closes, RmaSync, &[])?;
    let flushes = [w.flush(next), w.flush_all(), w.flush_local(next), w.flush_local_all()];
    all_refused(flushes, RmaSync, &[])?;
    let foreign = [
        w.fence(Assertions::NO_CHECK),
        w.lock(Shared, next, Assertions::NO_PUT),
        w.lock_all(Assertions::NO_STORE),
        w.post(&group, Assertions::NO_PRECEDE),
        w.start(&group, Assertions::NO_SUCCEED),
    ];
    all_refused(foreign, ErrorClass::Assert, &[])?;
    for epoch in [Epoch::Pscw, Epoch::Shared, Epoch::LockAll] {
        w.epoch(epoch, || {
            let opens = [w.lock(Shared, next, NONE), w.lock_all(NONE), w.start(&group, NONE)];
            all_refused(opens.into_iter().chain([w.fence(NONE), w.free()]), RmaSync, &[])?;
            let wrong = match epoch {
                Epoch::Pscw => [w.post(&group, NONE), w.unlock(next)],
                Epoch::Shared => [w.unlock_all(), w.complete()],
                _ => [w.unlock(next), w.complete()],
            };
            all_refused(wrong, RmaSync, &[])
        })?;
    }
    untouched(t, &w, 1)
}

fn mismatched_buffers_and_forbidden_operations_are_refused(t: &Trial) -> Result<()> {
    let w = t.window(4)?;
    let (ones, at) = ([1u64; 4], w.word(t.next, 0));
    let (origin, from) = (buffer(&ones), ones.as_ptr().cast());
    let floats = Buffer { datatype: Datatype::of(Element::F64), ..origin };
    // SAFETY: no call names more than the four words of `ones`; results outlive the window.
    w.epoch(Epoch::Fence, || unsafe {
        refused(w.put(origin, w.target(t.next, 0, 3)), ErrorClass::Truncate, &[32, 24])?;
        refused(
            w.fetch(3, |to| w.get(to, w.target(t.next, 0, 4))),
            ErrorClass::Truncate,
            &[32, 24],
        )?;
        refused(w.accumulate(floats, w.target(t.next, 0, 4), Op::Sum), ErrorClass::Type, &[])?;
        refused(
            w.accumulate_elements(from, 4, Element::F64, Op::BitOr, t.next, at),
            ErrorClass::Op,
            &[],
        )?;
        let swap =
            |to: Buffer| w.compare_and_swap(from, from, to.address, Element::F64, t.next, at);
        refused(w.fetch(1, swap), ErrorClass::Type, &[])
    })?;
    untouched(t, &w, 4)
}

fn a_freed_window_refuses_everything(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    // The fence leaves an epoch open, as far as the window can tell.
    w.fence(NONE)?;
    w.free()?;
    let calls = [w.fence(NONE), w.lock(Shared, 0, NONE), w.lock_all(NONE), w.barrier(), w.free()];
    all_refused(calls, ErrorClass::Win, &[])?;
    let operations = every_operation(&w, t.next, w.word(t.next, 0));
    ensure(operations.iter().all(Result::is_err), "an operation on a freed window succeeded")
}

fn one_ranks_bad_creation_fails_on_all(t: &Trial) -> Result<()> {
    const HUGE: usize = 1 << 50;
    let (hints, last) = (Hints::default(), t.next == 0);
    let too_large = Window::allocate(t.communicator, if last { HUGE } else { 8 }, 1, &hints);
    let no_unit = Window::allocate(t.communicator, 8, usize::from(!last), &hints);
    refused(too_large, NoMem, &[HUGE])?;
    refused(no_unit, ErrorClass::Disp, &[0])?;
    refused(t.engine().alloc_mem(HUGE, 64), NoMem, &[HUGE])?;
    // SAFETY: an address that was never allocated is refused.
    let stray = unsafe { t.engine().free_mem(std::ptr::NonNull::from(&mut 0u8)) };
    refused(stray, ErrorClass::Base, &[])?;
    untouched(t, &t.window(1)?, 1)
}
