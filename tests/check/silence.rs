//! Correct programs get no report, and cost no memory as they go on.

use std::cell::Cell;

use transom::raw::{Element, Op};
use transom::{LockKind, Signal};
use transom_testkit::conformance;
use transom_testkit::heap::{Counting, usage};

use crate::{NONE, ROUTES, checked, fetch_add, get, put, update, without_mistakes};

#[global_allocator]
static HEAP: Counting = Counting;

#[test]
fn the_conformance_suite_passes_without_a_report() {
    for route in ROUTES {
        let outcome = checked(3, route).run(|world| conformance::check(world).map(drop));
        outcome.unwrap_or_else(|failure| panic!("{route:?}: {failure}"));
    }
}

#[test]
fn whatever_separates_two_accesses_keeps_them_from_being_reported() {
    without_mistakes(3, |job| {
        let (window, value) = (&job.window, Cell::new(1));
        for _ in 0..20 {
            window.lock(LockKind::Exclusive, 0, NONE)?;
            put!(job, Cell::new(job.rank as u32), 0, 0)?;
            window.flush(0)?;
            get!(job, value, 0, 0)?;
            window.unlock(0)?;
        }
        job.world.barrier()?;
        window.lock_all(NONE)?;
        for turn in 0..3 {
            if job.rank == turn {
                put!(job, Cell::new(turn as u32), 0, 1)?;
                window.flush(0)?;
            }
            job.world.barrier()?;
        }
        window.unlock_all()?;
        job.fenced(|| {
            job.word(2).set(5);
            job.world.barrier()?;
            get!(job, value, 0, 2)?;
            update(window, Element::U32, [Op::Sum, Op::Max, Op::Replace][job.rank], 1, 3)
        })?;
        job.fenced(|| match job.rank {
            0 => put!(job, value, 1, 4).and_then(|()| window.notify(1, Signal::Counter(0))),
            1 => window.wait_counter(0, 1, None).and_then(|_| put!(job, Cell::new(9), 1, 4)),
            _ => Ok(()),
        })
    });
}

#[test]
fn memory_does_not_grow_with_the_run() {
    without_mistakes(2, |job| {
        let (window, value, peer) = (&job.window, Cell::new(0), 1 - job.rank);
        let mut used = Vec::new();
        for _ in 0..3 {
            for _ in 0..100 {
                job.fenced(|| put!(job, value, peer, 0))?;
            }
            window.lock_all(NONE)?;
            for _ in 0..1000 {
                window.engine().wait(fetch_add(window, &value, peer, 1)?)?;
            }
            window.unlock_all()?;
            used.push(usage().live);
        }
        assert!(used[2] < used[1] + 2000, "{used:?}");
        Ok(())
    });
}
