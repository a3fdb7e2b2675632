use std::thread;
use std::time::Duration;

use transom::{Error, ErrorClass, LockKind, Op, Result, Signal};

use crate::{assert_refused, neighbours, on_both_tables};

const BRIEFLY: Duration = Duration::from_millis(5);

#[test]
fn local_access_between_fence_scopes_never_meets_a_peers_operation() {
    on_both_tables::<usize>(3, 2, |world, window| {
        let (next, _) = neighbours(world);
        for step in 1..30 {
            window.local()[1].set(step);
            let seen = window.fence(|epoch| {
                epoch.put(next, 0, &[step]).and_then(|()| epoch.get_value(next, 1))
            })?;
            thread::yield_now();
            assert_eq!((seen, window.local()[0].get()), (step, step));
        }
        Ok(())
    });
}

#[test]
fn each_fence_of_a_chain_completes_its_step() {
    on_both_tables::<usize>(3, 2, |world, window| {
        window.fence(|epoch| {
            for step in 1..30 {
                epoch.put(neighbours(world).0, step % 2, &[step])?;
                epoch.fence()?;
                assert_eq!(epoch.local()[step % 2].get(), step);
            }
            Ok(())
        })
    });
}

#[test]
fn an_exposure_ends_by_a_test_or_with_its_scope() {
    on_both_tables::<u8>(2, 1, |world, window| {
        let peer = world.group().exclude(&[world.rank()])?;
        if world.rank() == 0 {
            world.barrier()?;
            return [1, 2]
                .into_iter()
                .try_for_each(|value| window.access(&peer, |epoch| epoch.put(1, 0, &[value])));
        }
        window.expose(&peer, |exposure| {
            assert!(!exposure.test()?);
            world.barrier()?;
            while !exposure.test()? {
                thread::yield_now();
            }
            assert!(exposure.test()? && exposure.local()[0].get() == 1);
            Ok(())
        })?;
        window.expose(&peer, |_| Ok(()))?;
        assert_eq!(window.local()[0].get(), 2);
        Ok(())
    });
}

#[test]
fn locks_named_in_opposite_orders_do_not_deadlock() {
    on_both_tables::<u32>(2, 1, |world, window| {
        let ranks = [world.rank(), 1 - world.rank()];
        for _ in 0..50 {
            window.lock_each(ranks.map(|rank| (LockKind::Exclusive, rank)), |epoch| {
                ranks
                    .iter()
                    .try_for_each(|&rank| epoch.put(rank, 0, &[epoch.get_value(rank, 0)? + 1]))
            })?;
        }
        world.barrier()?;
        assert_eq!(window.local()[0].get(), 100);

        let bad = window.lock_each([0, 9].map(|rank| (LockKind::Exclusive, rank)), |_| Ok(()));
        assert_refused(bad, ErrorClass::Rank, &["9"]);
        window.lock(LockKind::Exclusive, 0, |_| Ok(()))
    });
}

#[test]
fn try_and_time_out_forms_skip_the_closure_while_the_lock_is_held() {
    on_both_tables::<u8>(2, 1, |world, window| {
        let attempts = |window: &mut transom::Window<u8>| -> Result<_> {
            Ok([
                window.try_lock(LockKind::Shared, 0, |_| Ok(1))?,
                window.lock_within(LockKind::Exclusive, 0, BRIEFLY, |_| Ok(2))?,
                window.try_lock_all(|_| Ok(3))?,
                window.lock_all_within(BRIEFLY, |_| Ok(4))?,
            ])
        };
        if world.rank() == 0 {
            window
                .lock(LockKind::Exclusive, 0, |_| world.barrier().and_then(|()| world.barrier()))?;
            return world.barrier();
        }
        world.barrier()?;
        assert_eq!(attempts(window)?, [None; 4]);
        world.barrier()?;
        world.barrier()?;
        assert_eq!(attempts(window)?, [1, 2, 3, 4].map(Some));
        Ok(())
    });
}

#[test]
fn an_epoch_closes_when_its_closure_fails() {
    on_both_tables::<u8>(2, 1, |world, window| {
        let (peer, all) = (neighbours(world).0, world.group());
        fn add_then_fail<K>(epoch: &transom::Epoch<u8, K>, peer: usize) -> Result<()> {
            epoch.accumulate(peer, 0, &[1], Op::Sum)?;
            Err(Error::new(ErrorClass::Arg, "mine"))
        }
        for outcome in [
            window.lock(LockKind::Exclusive, peer, |epoch| add_then_fail(epoch, peer)),
            window.lock_all(|epoch| add_then_fail(epoch, peer)),
            window.fence(|epoch| add_then_fail(epoch, peer)),
            window.pscw(all, all, |epoch| add_then_fail(epoch, peer)),
        ] {
            assert_refused(outcome, ErrorClass::Arg, &["mine"]);
        }
        assert_eq!(window.fence(|epoch| epoch.load(peer, 0))?, 4);
        Ok(())
    });
}

#[test]
fn threads_share_a_passive_epoch() {
    on_both_tables::<u64>(2, 1, |world, window| {
        let mut tickets = [[0; 100]; 3];
        window.lock_all(|epoch| {
            thread::scope(|scope| {
                for mine in &mut tickets {
                    scope.spawn(|| mine.fill_with(|| epoch.fetch_add(0, 0, 1).unwrap()));
                }
            });
            Ok(())
        })?;
        let mut all = world.allgather(tickets)?.concat().concat();
        all.sort();
        assert!(all.into_iter().eq(0..600));
        Ok(())
    });
}

#[test]
fn data_with_a_bad_signal_are_not_written() {
    on_both_tables::<u64>(2, 2, |world, window| {
        let (peer, _) = neighbours(world);
        window.fence(|epoch| {
            for signal in [Signal::Counter(8), Signal::Set { displacement: 2, value: 1 }] {
                assert!(epoch.put_notify(peer, 0, &[7], signal).is_err());
                assert!(epoch.accumulate_notify(peer, 1, &[5], Op::Sum, signal).is_err());
            }
            Ok(())
        })?;
        assert_eq!(window.local().to_vec(), [0, 0]);
        Ok(())
    });
}

#[test]
fn a_signal_arrives_after_its_data() {
    on_both_tables::<u64>(2, 1001, |world, window| {
        let (peer, _) = neighbours(world);
        window.lock_all(|epoch| {
            let (data, flag) = (&epoch.local()[..1000], &epoch.local()[1000]);
            assert!(!epoch.wait_counter_within(1, 1, BRIEFLY)?);
            assert_eq!(epoch.wait_until_within(flag, Duration::ZERO, |flag| flag != 0)?, None);
            world.barrier()?;

            epoch.put_notify(peer, 0, &[3; 1000], Signal::Counter(1))?;
            epoch.wait_counter(1, 1)?;
            assert_eq!(
                (data.to_vec(), epoch.counter(1)?, epoch.counter(0)?),
                (vec![3; 1000], 1, 0)
            );
            world.barrier()?;

            epoch.accumulate_notify(
                peer,
                0,
                &[4; 1000],
                Op::Sum,
                Signal::Add { displacement: 1000, value: 5 },
            )?;
            assert_eq!(epoch.wait_until(flag, |flag| flag != 0)?, 5);
            assert_eq!(data.to_vec(), [7; 1000]);
            Ok(())
        })
    });
}
