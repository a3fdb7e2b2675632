//! False assertions and hints, and what an MPI would let pass.

use std::cell::Cell;

use transom::raw::{Assertions, Element, Hints, Op, Tolerance, Window};
use transom::{ErrorClass, Group, LockKind};
use transom_testkit::assert_refused;

use crate::{NONE, ROUTES, put, update, with_mistakes};

#[test]
fn false_assertions_of_fences_are_reported() {
    with_mistakes(2, &ROUTES, |job| {
        let (window, is_first) = (&job.window, job.rank == 0);
        let on_first = |assertion| if is_first { assertion } else { NONE };
        let put_from_second = || if is_first { Ok(()) } else { put!(job, Cell::new(1), 0, 0) };
        window.fence(on_first(Assertions::NO_PRECEDE))?;
        job.expect_one(&["NOPRECEDE", "every rank must"])?;

        put_from_second()?;
        window.fence(Assertions::NO_PRECEDE)?;
        job.expect_one(&["NOPRECEDE", "fence by rank 1", "put by rank 1"])?;

        window.fence(on_first(Assertions::NO_PUT))?;
        put_from_second()?;
        window.fence(NONE)?;
        job.word(1).set(1);
        window.fence(on_first(Assertions::NO_STORE))?;
        let reports = job.reports()?;
        assert!(
            reports.len() == 2 && reports[0].contains("NOPUT") && reports[1].contains("NOSTORE"),
            "{reports:?}"
        );
        Ok(())
    });
}

#[test]
fn a_false_nocheck_is_reported() {
    with_mistakes(2, &ROUTES[..2], |job| {
        let (window, is_first) = (&job.window, job.rank == 0);
        match is_first {
            true => window.lock_all(Assertions::NO_CHECK)?,
            false => window.lock(LockKind::Exclusive, 0, NONE)?,
        }
        job.expect_one(&[
            "NOCHECK",
            "shared lock with NOCHECK by rank 0",
            "exclusive lock by rank 1",
        ])?;
        if is_first { window.unlock_all() } else { window.unlock(0) }?;

        if is_first {
            window.post(&Group::new([1])?, Assertions::NO_CHECK)?;
            window.wait()?;
        } else {
            window.start(&Group::first(1), NONE)?;
            window.complete()?;
        }
        job.expect_one(&["NOCHECK", "post by rank 0", "start by rank 1"])
    });
}

#[test]
fn false_hints_are_reported_and_nothing_is_tolerated() {
    with_mistakes(2, &ROUTES[..1], |job| {
        let mut hints = Hints::default();
        hints.set("same_size", "true")?;
        hints.set("accumulate_ops", "same_op")?;
        let mut window = Window::allocate(job.world.raw(), 8 + job.rank, 1, &hints)?;
        job.expect_one(&["false hint same_size"])?;

        window.tolerate(Tolerance::all());
        assert_refused(
            update(&window, Element::U32, Op::Sum, 0, 0),
            ErrorClass::RmaSync,
            &["no epoch"],
        );

        window.fence(NONE)?;
        update(&window, Element::U32, [Op::Sum, Op::Max][job.rank], 0, 0)?;
        window.fence(NONE)?;
        job.expect_one(&["accumulate_ops=same_op", "Sum of U32", "Max of U32"])?;
        window.free()
    });
}
