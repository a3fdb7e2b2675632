//! Operations take effect as late as they may, and no later.

use std::cell::Cell;

use transom::raw::{Element, Op, Rules};

use crate::{NONE, fetch_add, get, put, update, without_mistakes};

const POISON: u32 = 0xf5f5_f5f5;

#[test]
fn a_result_is_poison_until_its_own_wait_or_a_flush() {
    without_mistakes(2, |job| {
        let (window, [first, second]) = (&job.window, [Cell::new(0), Cell::new(0)]);
        job.word(0).set(10 + job.rank as u32);
        job.world.barrier()?;
        let (peer, theirs) = (1 - job.rank, 11 - job.rank as u32);
        window.lock_all(NONE)?;
        get!(job, first, peer, 0)?;
        window.engine().wait(get!(job, second, peer, 0)?)?;
        assert_eq!((first.get(), second.get()), (POISON, theirs));
        window.flush_local(peer)?;
        assert_eq!(first.get(), theirs);

        update(window, Element::U32, Op::Sum, peer, 1)?;
        let request = fetch_add(window, &first, peer, 1)?;
        while !window.engine().test(request)? {}
        assert_eq!(first.get(), 1, "accumulates keep their order");
        window.unlock_all()
    });
}

#[test]
fn a_put_arrives_only_with_a_flush_unless_its_rules_say_otherwise() {
    without_mistakes(2, |job| {
        let (window, peer) = (&job.window, 1 - job.rank);
        window.lock_all(NONE)?;
        put!(job, Cell::new(1), peer, 0)?;
        window.flush_local(peer)?;
        job.world.barrier()?;
        assert_eq!(job.word(0).get(), 0);
        job.world.barrier()?;
        window.flush(peer)?;
        job.world.barrier()?;
        assert_eq!(job.word(0).get(), 1);

        // SAFETY: these rules lend no origin.
        unsafe { window.check_by(Rules::OpenShmem) };
        for round in 1..4 {
            put!(job, Cell::new(round), peer, 1)?;
            window.engine().wait_until("the flag", None, || job.word(1).get() >= round)?;
        }
        window.unlock_all()
    });
}

#[test]
fn a_program_that_spins_without_a_flush_still_ends() {
    without_mistakes(2, |job| {
        job.window.lock_all(NONE)?;
        put!(job, Cell::new(1), 1 - job.rank, 0)?;
        while std::hint::black_box(job.word(0)).get() == 0 {
            job.window.sync()?;
        }
        job.window.unlock_all()
    });
}

#[test]
fn no_buffer_is_touched_after_an_abandon() {
    crate::checked(1, crate::ROUTES[0])
        .run(|world| {
            let window = world.allocate::<u32>(1)?;
            // SAFETY: the raw window is only locked, fetched from and abandoned.
            let (window, to) = (unsafe { window.raw() }, Cell::new(0));
            window.lock_all(NONE)?;
            let request = fetch_add(window, &to, 0, 0)?;
            window.abandon();
            to.set(77);
            assert!(
                window.engine().wait(request).is_err() && window.fetch_all(|_| Ok(())).is_err()
            );
            assert_eq!((to.get(), window.engine().reports().len()), (77, 0));
            Ok(())
        })
        .unwrap();
}
