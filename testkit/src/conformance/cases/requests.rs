//! Request-based operations, and the ways to wait for them.

use super::prelude::*;
use transom::raw::Request;

pub(super) const CASES: &[Case] = &[
    case!(each_request_completes_by_wait_or_by_test),
    case!(the_any_and_all_forms_report_only_finished_requests),
    case!(a_request_may_outlive_its_epoch_or_be_dropped),
    case!(a_strided_rget_has_its_data_when_it_completes),
    case!(requests_are_not_capped).on(&[Memory::Allocate, Memory::Heap, Memory::DynamicHeap]),
];

fn each_request_completes_by_wait_or_by_test(t: &Trial) -> Result<()> {
    let w = t.window(4)?;
    let by_wait = |request| t.engine().wait(request);
    let by_test = |request| t.repeat_until(|| t.engine().test(request));
    for complete in [&by_wait as &dyn Fn(Request) -> Result<()>, &by_test] {
        w.store(0, &[0, t.rank as u64, 20, 30]);
        let at = |word| w.target(t.next, word, 1);
        // SAFETY: origins are one word, and results outlive the window.
        w.epoch(Epoch::Shared, || unsafe {
            complete(w.rput(buffer(&[1u64]), at(0))?)?;
            let got = w.fetch(1, |to| w.rget(to, at(1)))?;
            complete(got.request)?;
            same_items(&got.words(), &[t.next as u64])?;
            complete(w.raccumulate(buffer(&[2u64]), at(2), Op::Sum)?)?;
            let old = w.fetch(1, |to| w.rget_accumulate(buffer(&[3u64]), to, at(3), Op::Sum))?;
            complete(old.request)?;
            same_items(&old.words(), &[30])
        })?;
        w.holds(0, &[1, t.rank as u64, 22, 33])?;
    }
    w.free()
}

/// Asks `rank` for one word.
fn rget(w: &Fixture, rank: usize, word: usize) -> Result<Fetch> {
    // SAFETY: the result is one word, and outlives the window.
    w.fetch(1, |to| unsafe { w.rget(to, w.target(rank, word, 1)) })
}

fn the_any_and_all_forms_report_only_finished_requests(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    w.store(0, &[t.rank as u64]);
    let engine = t.engine();
    // Each form gives the range of requests that it found finished.
    type Form<'a> = &'a dyn Fn(&[Request]) -> Result<std::ops::Range<usize>>;
    let forms: [Form; 4] = [
        &|requests| engine.wait_all(requests).map(|()| 0..requests.len()),
        &|requests| engine.test_all(requests).map(|all| 0..usize::from(all) * requests.len()),
        &|requests| engine.wait_any(requests).map(|index| index..index + 1),
        &|requests| engine.test_any(requests).map(|any| any.map_or(0..0, |index| index..index + 1)),
    ];
    w.epoch(Epoch::LockAll, || {
        forms.into_iter().try_for_each(|form| {
            let ranks = [t.next, t.previous, t.rank, t.next];
            let ask = |rank| Ok((rank as u64, rget(&w, rank, 0)?));
            let mut pending = ranks.into_iter().map(ask).collect::<Result<Vec<_>>>()?;
            t.repeat_until(|| {
                let requests: Vec<_> = pending.iter().map(|(_, fetch)| fetch.request).collect();
                for (rank, fetch) in pending.drain(form(&requests)?) {
                    same_items(&fetch.words(), &[rank])?;
                }
                Ok(pending.is_empty())
            })
        })
    })?;
    same(engine.test(Request::DONE)?, true)?;
    w.free()
}

fn a_request_may_outlive_its_epoch_or_be_dropped(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    w.store(0, &[t.rank as u64]);
    let (kept, dropped) =
        w.epoch(Epoch::Exclusive, || Ok((rget(&w, t.next, 0)?, rget(&w, t.next, 0)?)))?;
    same_items(&dropped.words(), &[t.next as u64])?;
    same(t.engine().test(kept.request)?, true)?;
    w.free()?;
    same_items(&w.finish(kept)?, &[t.next as u64])
}

fn a_strided_rget_has_its_data_when_it_completes(t: &Trial) -> Result<()> {
    const COUNT: usize = 4500;
    let w = t.window(3 * COUNT)?;
    w.store(0, &pattern(t.rank, 3 * COUNT));
    let every = |stride| Datatype::vector(COUNT, 1, stride, Datatype::of(Element::U64));
    let fetched = w.epoch(Epoch::Shared, || {
        // Both datatypes are dropped while the operation is in flight.
        let fetch = w.fetch(2 * COUNT, |to| {
            let (spread, datatype) = (every(2)?, &every(3)?);
            let target = Target { count: 1, datatype, ..w.target(t.next, 0, 1) };
            // SAFETY: the result spans less than `2 * COUNT` words, and outlives the window.
            unsafe { w.rget(Buffer { count: 1, datatype: &spread, ..to }, target) }
        })?;
        w.finish(fetch)
    })?;
    let expected = pattern(t.next, 3 * COUNT).into_iter().step_by(3);
    same_items(&fetched, &expected.flat_map(|word| [word, u64::MAX]).collect::<Vec<_>>())?;
    w.free()
}

fn requests_are_not_capped(t: &Trial) -> Result<()> {
    let count = t.share(12_000);
    let mut fetched = vec![0u64; count];
    let into = fetched.as_mut_ptr();
    let w = t.window(count)?;
    w.store(0, &pattern(t.rank, count));
    w.epoch(Epoch::Shared, || {
        let ask = |word| {
            let to = Buffer { address: into.wrapping_add(word).cast(), ..buffer(&[0u64]) };
            // SAFETY: the word is inside `fetched`, which outlives the window.
            unsafe { w.rget(to, w.target(t.next, word, 1)) }
        };
        t.engine().wait_all(&(0..count).map(ask).collect::<Result<Vec<_>>>()?)?;
        same_items(&fetched, &pattern(t.next, count))
    })?;
    w.free()
}
