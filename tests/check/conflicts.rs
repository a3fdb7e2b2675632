//! Accesses that nothing separates.

use std::cell::Cell;

use transom::raw::{Buffer, Datatype, Element, Op, Rules, Target};
use transom::{Group, LockKind};

use crate::{NONE, ROUTES, checked, get, put, update, with_mistakes};

#[test]
fn a_report_names_the_rule_the_window_the_bytes_and_both_calls_once() {
    for route in ROUTES {
        let line = line!() + 6;
        let outcome = checked(3, route).run(|world| {
            let mut window = world.allocate::<u32>(8)?;
            window.set_name("grid");
            for _ in 0..3 {
                window.fence(|epoch| match world.rank() {
                    0 => epoch.put(1, 2, &[1, 2, 3][..]),
                    2 => epoch.get_value(1, 4).map(drop),
                    _ => Ok(()),
                })?;
            }
            window.free()
        });
        let failure = outcome.unwrap_err().to_string();
        let reports: Vec<_> = failure.lines().filter(|line| line.contains("check:")).collect();
        let [report] = reports[..] else { panic!("{failure}") };
        let expected = format!(
            "transom: check: conflicting operations: window \"grid\", bytes 16..20 of rank 1: \
             put by rank 0 at {file}:{line}, and get by rank 2 at {file}:{}",
            line + 1,
            file = concat!(env!("CARGO_MANIFEST_DIR"), "/", file!()),
        );
        assert!(report.ends_with(&expected), "{report}\n{expected}");
    }
}

#[test]
fn origins_conflict_in_fence_and_exposure_epochs() {
    with_mistakes(3, &ROUTES, |job| {
        let (window, value) = (&job.window, Cell::new(7));
        job.fenced(|| put!(job, value, 0, 3))?;
        job.expect_one(&["conflicting operations", "bytes 12..16 of rank 0"])?;

        job.fenced(|| update(window, [Element::U32, Element::F32][job.rank % 2], Op::Sum, 1, 0))?;
        job.expect_one(&["different types", "Sum of U32", "Sum of F32"])?;

        job.fenced(|| {
            (job.rank..2).take(1).try_for_each(|at| update(window, Element::U64, Op::Sum, 1, at))
        })?;
        job.expect_one(&["misaligned", "bytes 4..8 of rank 1"])?;

        if job.rank == 2 {
            window.post(&Group::first(2), NONE)?;
            window.wait()?;
        } else {
            window.start(&Group::new([2])?, NONE)?;
            if job.rank == 0 { put!(job, value, 2, 9) } else { get!(job, value, 2, 9).map(drop) }?;
            window.complete()?;
        }
        job.expect_one(&["bytes 36..40 of rank 2", "put by rank 0", "get by rank 1"])
    });
}

#[test]
fn datatypes_conflict_only_on_the_bytes_that_they_touch() {
    with_mistakes(2, &ROUTES[..2], |job| {
        let (word, mut data) = (Datatype::of(Element::U32), [1_u32; 8]);
        let address = data.as_mut_ptr().cast();
        let put = |datatype: Datatype, displacement| {
            let origin = Buffer { address, count: datatype.size() / 4, datatype: word };
            let target = Target { rank: 0, displacement, count: 1, datatype: &datatype };
            // SAFETY: no datatype here has more than eight words.
            job.fenced(|| unsafe { job.window.put(origin, target) })
        };
        put(Datatype::vector(8, 1, 2, word)?, job.rank)?;
        job.expect_none()?;
        let odd_and_one_even = Datatype::indexed(&[(1, 1), (2, 5), (1, 9)], word)?;
        put(if job.rank == 0 { Datatype::vector(8, 1, 2, word)? } else { odd_and_one_even }, 0)?;
        job.expect_one(&["bytes 24..28 of rank 0"])
    });
}

#[test]
fn one_origin_conflicts_with_itself_until_a_flush() {
    with_mistakes(2, &ROUTES, |job| {
        let (window, [from, to]) = (&job.window, [Cell::new(5), Cell::new(0)]);
        window.lock_all(NONE)?;
        if job.rank == 0 {
            put!(job, from, 1, 0)?;
            window.flush_local(1)?;
            get!(job, to, 1, 0)?;
            window.flush(1)?;
        }
        job.expect_one(&["conflicting operations", "put by rank 0", "get by rank 0"])?;
        if job.rank == 0 {
            get!(job, to, 0, 1)?;
            get!(job, to, 1, 2)?;
            window.flush_all()?;
        }
        job.expect_one(&["overlapping local buffers", "addresses 0x"])?;
        window.unlock_all()
    });
}

#[test]
fn passive_epochs_on_one_node_conflict_while_both_operations_are_incomplete() {
    with_mistakes(3, &ROUTES[..2], |job| {
        job.window.lock(LockKind::Shared, 2, NONE)?;
        if job.rank < 2 {
            put!(job, Cell::new(job.rank as u32 + 1), 2, 5)?;
        }
        job.world.barrier()?;
        job.window.unlock(2)?;
        job.expect_one(&["bytes 20..24 of rank 2", "put by rank 0 at /", "put by rank 1 at /"])
    });
}

#[test]
fn buffers_that_are_unmapped_too_early_are_reported_and_not_touched() {
    const LEN: usize = 1 << 20;
    with_mistakes(2, &ROUTES, |job| {
        let window = transom::raw::Window::allocate(job.world.raw(), LEN, 1, &Default::default())?;
        // SAFETY: the checker is to notice that these buffers do not outlive their operations.
        unsafe { window.check_by(Rules::Mpi) };
        for rule in ["origin buffer freed", "result buffer freed"] {
            window.fence(NONE)?;
            // The hole is one page, too small for any mapping that the engine makes meanwhile.
            let mut pages = memmap2::MmapMut::map_anon(3 * LEN).unwrap();
            let (start, hole) = (pages[LEN..].as_mut_ptr(), pages[3 * LEN / 2..].as_mut_ptr());
            if job.rank == 0 {
                // SAFETY: the buffer is valid for the call, and no reference to the hole is used.
                unsafe {
                    match rule {
                        "origin buffer freed" => window.put_bytes(start, LEN, 1, 0),
                        _ => window.get_bytes(hole, 8, 1, 0).map(drop),
                    }?;
                    libc::munmap(hole.cast(), transom_channel::machine::page_size());
                }
            }
            std::mem::forget(pages);
            window.fence(NONE)?;
            job.expect_one(&[rule, "by rank 0"])?;
        }
        window.free()
    });
}

#[test]
fn buffers_that_change_too_early_are_reported() {
    with_mistakes(1, &ROUTES[..1], |job| {
        let (window, value) = (&job.window, Cell::new(0));
        job.fenced(|| get!(job, value, 0, 0).map(|_| value.set(1)))?;
        job.expect_one(&["result buffer changed", "get by rank 0"])?;

        value.set(1);
        job.fenced(|| put!(job, value, 0, 0).map(|()| value.set(2)))?;
        job.expect_none()?;
        assert_eq!(job.word(0).get(), 1, "the origin is free on return");

        // SAFETY: the one origin outlives the window's last operation.
        unsafe { window.check_by(Rules::Mpi) };
        job.fenced(|| put!(job, value, 0, 0).map(|()| value.set(3)))?;
        job.expect_one(&["origin buffer changed", "put by rank 0"])?;

        window.lock_all(NONE)?;
        let issue = || put!(job, value, 0, 1).map(|()| Default::default());
        // SAFETY: the origin outlives the request.
        window.engine().wait(unsafe { window.lending(issue) }?)?;
        value.set(4);
        put!(job, value, 0, 2)?;
        window.flush_local(0)?;
        value.set(5);
        window.unlock_all()?;
        assert_eq!([1, 2].map(|at| job.word(at).get()), [3, 4]);
        Ok(())
    });
}

#[test]
fn a_targets_store_conflicts_with_the_operations_of_its_fence_epoch() {
    with_mistakes(2, &ROUTES, |job| {
        let value = Cell::new(0);
        job.fenced(|| match job.rank {
            0 => get!(job, value, 1, 4).map(drop),
            _ => {
                job.word(4).set(0x0909_0909);
                Ok(())
            }
        })?;
        job.expect_one(&["target changed", "bytes 16..20 of rank 1", "get by rank 0"])
    });
}

#[test]
fn a_targets_store_conflicts_with_an_incomplete_passive_operation() {
    with_mistakes(2, &ROUTES[..1], |job| {
        job.window.lock_all(NONE)?;
        if job.rank == 0 {
            put!(job, Cell::new(1), 1, 4)?;
        }
        job.world.barrier()?;
        job.word(4).set(9);
        job.world.barrier()?;
        job.window.unlock_all()?;
        job.expect_one(&["target changed", "of rank 1", "put by rank 0"])
    });
}

#[test]
fn a_busy_accumulate_is_still_compared_with_other_origins() {
    with_mistakes(2, &ROUTES[..1], |job| {
        job.window.lock_all(NONE)?;
        for round in (0..5100).filter(|_| job.rank == 0) {
            update(&job.window, Element::U32, Op::Sum, 0, 0)?;
            if round < 5000 {
                job.window.flush(0)?;
            }
        }
        job.world.barrier()?;
        if job.rank == 1 {
            put!(job, Cell::new(1), 0, 0)?;
            job.window.flush(0)?;
        }
        job.expect_one(&["accumulate (Sum of U32) by rank 0", "put by rank 1"])?;
        job.window.unlock_all()
    });
}
