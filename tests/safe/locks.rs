//! What holding a lock means, on one node and between nodes.

use std::time::Duration;

use transom::LockKind::{Exclusive, Shared};
use transom_testkit::simulation::Simulation;

use crate::on_every_route;

#[test]
fn a_lock_guards_another_windows_data_from_the_start_of_its_closure() {
    const ROUNDS: u64 = 60;
    on_every_route(3, |world| {
        let (mut mutex, data) = (world.allocate::<u8>(1)?, world.allocate::<u64>(1)?.into_open()?);
        let increment =
            || data.put(0, 0, &[data.get_value(0, 0)? + 1]).and_then(|()| data.flush(0));
        for _ in 0..ROUNDS {
            match world.rank() {
                0 => mutex.lock_each([(Exclusive, 2), (Shared, 1)], |_| increment()),
                1 => mutex.lock(Exclusive, 2, |_| increment()),
                _ => mutex.lock_all(|_| increment()),
            }?;
        }
        world.barrier()?;
        assert_eq!(data.get_value(0, 0)?, 3 * ROUNDS);
        Ok(())
    });
}

#[test]
fn a_lock_all_holds_the_nodes_that_it_has_not_addressed() {
    on_every_route(3, |world| {
        let mut window = world.allocate::<u8>(1)?;
        if world.rank() == 0 {
            return window.lock_all(|_| world.barrier().and_then(|()| world.barrier()));
        }
        world.barrier()?;
        assert_eq!(window.try_lock(Exclusive, world.rank(), |_| Ok(()))?, None);
        world.barrier()
    });
}

#[test]
fn several_locks_do_not_deadlock_with_a_lock_all_that_goes_the_other_way() {
    let program = |world: &transom::World| {
        let mut window = world.allocate::<u64>(1)?;
        for _ in 0..20 {
            match world.rank() {
                0 => window
                    .lock_each([(Exclusive, 1), (Exclusive, 2)], |epoch| epoch.fetch_add(1, 0, 1)),
                2 => {
                    window.lock_all_lazily(|epoch| epoch.load(2, 0).and_then(|_| epoch.load(1, 0)))
                }
                _ => Ok(0),
            }?;
        }
        window.free()
    };
    for seed in 0..3 {
        Simulation::new(3, seed).patience(Duration::from_secs(20)).run(program).unwrap();
    }
}

/// The holder of one lock asks for another with a limit that is far below the waiters' claims.
#[test]
fn a_starving_waiter_does_not_hold_back_the_rank_that_it_waits_for() {
    on_every_route(4, |world| {
        let window = world.allocate::<u8>(1)?;
        // SAFETY: the locks are released again.
        let raw = unsafe { window.raw() };
        if world.rank() != 0 {
            world.barrier()?;
            return raw.lock_all_now().and_then(|()| raw.unlock_all());
        }
        raw.lock_now(Exclusive, 0)?;
        world.barrier()?;
        window.wait_counter_within(0, 1, Duration::from_millis(100))?;
        // On one node the first look decides. Between nodes an answer may take any time.
        let spans_nodes = world.raw().engine().spans_nodes();
        let limit = Duration::from_micros(if spans_nodes { 20_000_000 } else { 500 });
        for _ in 0..20 {
            assert!(raw.lock_within(Exclusive, 1, limit)?);
            raw.unlock(1)?;
        }
        raw.unlock(0)
    });
}

#[test]
fn a_lock_that_its_holder_keeps_into_a_barrier_is_an_error_and_not_a_hang() {
    for ranks_per_node in ["all", "1"] {
        let job = crate::launch(2).env("TRANSOM_RANKS_PER_NODE", ranks_per_node).run(|world| {
            let mut window = world.allocate::<u8>(1)?;
            if world.rank() == 0 {
                return window
                    .lock(Exclusive, 0, |_| world.barrier().and_then(|()| world.barrier()));
            }
            world.barrier()?;
            window.lock(Shared, 0, |_| Ok(()))
        });
        assert!(job.unwrap_err().to_string().contains("every rank is waiting for another"));
    }
}
