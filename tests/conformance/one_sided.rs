//! The one-sided path, on a simulated host whose transfers complete out of order.

use transom::raw::{Assertions, Hints, Window};
use transom::{Result, World};
use transom_testkit::conformance::check_cases;
use transom_testkit::simulation::Simulation;

const NONE: Assertions = Assertions::empty();
const LEN: usize = 5000;

fn on_many_schedules(ranks: usize, program: impl Fn(&World) -> Result<()> + Sync) {
    for seed in crate::seed()..crate::seed() + 12 {
        let statistics = Simulation::new(ranks, seed).one_sided(true).run(&program).unwrap();
        assert!(statistics.sent.iter().any(|sent| sent.transfers > 0));
    }
}

#[test]
fn the_cases_of_long_transfers_pass_on_many_schedules() {
    on_many_schedules(2, |world| check_cases(world, &["long::a"]).map(drop));
}

#[test]
fn long_puts_and_gets_send_no_data_in_frames_and_accumulates_do() {
    let simulation = Simulation::new(2, crate::seed()).one_sided(true);
    let run = simulation.run(|world| {
        let mut window = world.allocate::<u8>(LEN)?;
        if world.rank() == 0 {
            let sent = || [0, 1].map(|rank| simulation.sent_by(rank));
            window.lock_all(|epoch| {
                epoch.put(1, 0, &[3; LEN])?;
                epoch.flush(1)?;
                let before = sent();
                epoch.put(1, 0, &[4; LEN])?;
                epoch.flush(1)?;
                let mut fetched = [0; LEN];
                epoch.get(1, 0, &mut fetched)?;
                assert_eq!(fetched, [4; LEN]);
                assert_eq!(
                    (sent()[0].frames, sent()[0].transfers),
                    (before[0].frames, before[0].transfers + 2)
                );
                epoch.accumulate(1, 0, &[1; LEN], transom::Op::Sum)?;
                epoch.flush(1)?;
                assert_eq!(sent()[0].transfers, before[0].transfers + 2);
                Ok(())
            })?;
        }
        window.free()
    });
    run.unwrap();
}

#[test]
fn operations_on_the_same_bytes_keep_their_order_across_the_paths() {
    on_many_schedules(2, |world| {
        let mut window = world.allocate::<u8>(LEN)?;
        let (peer, mut fetched) = (1 - world.rank(), [0; LEN]);
        window.lock_all(|epoch| {
            for round in (0..40).step_by(4) {
                epoch.put(peer, 0, &[round])?;
                epoch.put(peer, 0, &[round + 1; LEN])?;
                epoch.put(peer, 1, &[round + 2; LEN - 1])?;
                epoch.put(peer, 2, &[round + 3])?;
                epoch.get(peer, 0, &mut fetched)?;
                assert_eq!(fetched[..4], [round + 1, round + 2, round + 3, round + 2]);
            }
            Ok(())
        })?;
        window.free()
    });
}

#[test]
fn an_ordering_fence_keeps_a_transfer_from_overtaking_another() {
    on_many_schedules(2, |world| {
        let window = Window::allocate_zeroed(world.raw(), 2 * LEN, 1, &Hints::default())?;
        window.lock_all(NONE)?;
        for round in 1..=10 {
            // SAFETY: the origins have `LEN` bytes, and the window twice as many.
            unsafe {
                if world.rank() == 0 {
                    window.put_bytes([round; LEN].as_ptr(), LEN, 1, 0)?;
                    window.order()?;
                    window.put_bytes([round; LEN].as_ptr(), LEN, 1, LEN)?;
                } else {
                    let byte = |offset| window.base().add(offset).read_volatile();
                    window.engine().wait_until("the second put", None, || byte(LEN) == round)?;
                    assert_eq!(byte(0), round);
                }
            }
            world.barrier()?;
        }
        window.unlock_all()?;
        window.free()
    });
}

#[test]
fn nothing_lands_in_a_region_after_its_detach() {
    on_many_schedules(2, |world| {
        let window = Window::create_dynamic(world.raw(), &Hints::default())?;
        let mut memory = vec![0u8; LEN];
        let base = memory.as_mut_ptr();
        // SAFETY: the memory outlives the window.
        unsafe { window.attach(base, LEN) }?;
        let address = world.allgather(base.addr())?[1];
        if world.rank() == 0 {
            window.lock_all(NONE)?;
            // SAFETY: the origin has `LEN` bytes.
            let put = || unsafe { window.put_bytes([1; LEN].as_ptr(), LEN, 1, address) };
            while put().and_then(|()| window.flush(1)).is_ok() {}
            window.unlock_all()?;
        } else {
            // SAFETY: the byte is this rank's own.
            window.engine().wait_until("a put", None, || unsafe { base.read_volatile() } == 1)?;
            for _ in 0..5 {
                window.engine().poll();
            }
            window.detach(base)?;
            memory.fill(0);
        }
        world.barrier()?;
        assert_eq!(memory, [0; LEN]);
        window.free()
    });
}
