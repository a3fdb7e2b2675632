//! Mutex sets.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use transom::armci::Armci;
use transom::{ErrorClass, Result, World};
use transom_testkit::simulation::Simulation;

use crate::{assert_refused, on_every_route, random, simulated_on_nodes, with_armci};

/// Ranks move units between accounts, with plain gets and puts, under one or two mutexes at once.
fn transfer_between_accounts(world: &World) -> Result<()> {
    const ROUNDS: i64 = 25;
    // Mutex and account k are at `places[k]`.
    let places = [(0, 0), (1, 0), (0, 2)];
    let armci = Armci::new(world)?;
    let hosted = places.iter().filter(|place| place.1 == armci.rank()).count();
    let (mutexes, accounts) = (armci.create_mutexes(hosted)?, armci.malloc::<i64>(hosted)?);
    let mut below = random(armci.rank());
    let mut added = [0_i64; 3];
    for _ in 0..ROUNDS {
        let chosen = [&[0][..], &[2], &[0, 1], &[0, 2], &[1, 2]][below(5)];
        let mut guards = Vec::new();
        for &k in chosen {
            let (number, rank) = places[k];
            let tried = if below(3) == 0 { mutexes.try_lock(number, rank)? } else { None };
            guards.push(tried.map_or_else(|| mutexes.lock(number, rank), Ok)?);
            let account = accounts.ptr(rank)?.at(number);
            // The unlock has to complete this put.
            armci.nb_put(&[armci.get_value(account)? + 1], account)?;
            added[k] += 1;
        }
    }
    world.allreduce_slice(&mut added, transom::Op::Sum)?;
    for ((number, rank), expected) in places.into_iter().zip(added) {
        assert_eq!(armci.get_value(accounts.ptr(rank)?.at(number))?, expected);
    }
    mutexes.destroy()
}

#[test]
fn mutexes_exclude_between_processes() -> Result<()> {
    on_every_route(transfer_between_accounts)
}

#[test]
fn mutexes_exclude_under_simulated_schedules() -> Result<()> {
    simulated_on_nodes(transfer_between_accounts)
}

#[test]
fn waiters_are_served_in_turn_and_send_nothing_while_they_wait() -> Result<()> {
    const ARRIVALS: [usize; 4] = [3, 1, 4, 2];
    for seed in 0..4 {
        let (simulation, served) = (Simulation::new(5, seed), AtomicUsize::new(0));
        simulation.run(|world| {
            let armci = Armci::new(world)?;
            let (mutexes, idle) = (armci.create_mutexes(1)?, armci.malloc::<u8>(1)?);
            if let Some(turn) = ARRIVALS.iter().position(|&rank| rank == armci.rank()) {
                world.receive::<u8>(0, 0)?;
                let _guard = mutexes.lock(0, 0)?;
                assert_eq!(served.fetch_add(1, SeqCst), turn);
                return Ok(());
            }
            let pass_time =
                |rank| (0..40).try_for_each(|_| armci.get_value(idle.ptr(rank)?).map(drop));
            let guard = mutexes.lock(0, 0)?;
            for rank in ARRIVALS {
                world.send(rank, 0, &[0_u8])?;
                pass_time(rank)?;
            }
            let sent = || [1, 3, 4].map(|rank| simulation.sent_by(rank));
            let before = sent();
            pass_time(2)?;
            assert_eq!((sent(), served.load(SeqCst)), (before, 0));
            guard.unlock()
        })?;
        assert_eq!(served.into_inner(), ARRIVALS.len());
    }
    Ok(())
}

#[test]
fn try_lock_fails_only_on_the_mutex_that_is_held() -> Result<()> {
    with_armci(|world, armci| {
        let mutexes = armci.create_mutexes(1000)?;
        let guard = (armci.rank() == 0).then(|| mutexes.lock(999, 3)).transpose()?;
        world.barrier()?;
        assert!(mutexes.try_lock(999, 3)?.is_none());
        assert!(mutexes.try_lock(998, armci.rank())?.is_some());
        world.barrier()?;
        drop(guard);
        world.barrier()?;
        let guard = mutexes.try_lock(999, 3)?;
        assert_eq!(world.allreduce(u32::from(guard.is_some()), transom::Op::Sum)?, 1);
        Ok(())
    })
}

#[test]
fn a_groups_set_takes_one_window_and_refuses_bad_numbers_ranks_and_relocking() -> Result<()> {
    with_armci(|world, armci| {
        let Some(group) = armci.world().subgroup(&[3, 1])? else { return Ok(()) };
        let windows = || {
            let (direct, generic) = world.raw().engine().windows_created();
            direct + generic
        };
        let before = windows();
        let mutexes = armci.create_mutexes_on(&group, armci.rank() - 1)?;
        assert_eq!((windows() - before, mutexes.count_on(3)?, mutexes.count_on(1)?), (1, 2, 0));
        assert_refused(
            mutexes.lock(2, 3),
            ErrorClass::Arg,
            &["no mutex 2 on rank 3, which hosts 2"],
        );
        assert_refused(mutexes.try_lock(0, 1), ErrorClass::Arg, &["no mutex 0 on rank 1"]);
        assert_refused(mutexes.lock(0, 0), ErrorClass::Rank, &["world rank 0 is not in the group"]);
        let _guard = mutexes.lock(1, 3)?;
        assert_refused(
            mutexes.lock(1, 3),
            ErrorClass::RmaSync,
            &["already holds mutex 1 of rank 3"],
        );
        Ok(())
    })
}

#[test]
fn a_waiter_gets_an_error_when_the_holder_is_lost() {
    let refused = AtomicUsize::new(0);
    let outcome = Simulation::new(2, 0).run(|world| {
        let armci = Armci::new(world)?;
        let mutexes = armci.create_mutexes(1)?;
        if armci.rank() == 0 {
            std::mem::forget(mutexes.lock(0, 1)?);
            world.barrier()?;
            // Any sooner, and the death could fail the waiter's barrier instead.
            world.receive::<u8>(1, 0)?;
            std::panic::resume_unwind(Box::new("the holder fails"));
        }
        world.barrier()?;
        world.send(0, 0, &[0u8])?;
        refused.fetch_add(usize::from(mutexes.lock(0, 1).is_err()), SeqCst);
        Ok(())
    });
    assert!(outcome.is_err());
    assert_eq!(refused.into_inner(), 1);
}
