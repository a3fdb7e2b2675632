//! Ranks that do not make the same calls, or not in the same order.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use transom::{Error, ErrorClass, Result};

use crate::{assert_refused, neighbours, on_both_tables, on_every_route, on_ranks};

fn diverged<T>() -> Result<T> {
    Err(Error::new(ErrorClass::Other, "diverged"))
}

#[test]
fn a_failed_fence_opens_no_epoch() {
    on_both_tables::<u8>(2, 1, |world, window| {
        let failed = if world.rank() == 0 { window.fence(|_| Ok(())) } else { window.barrier() };
        assert_refused(failed, ErrorClass::RmaSync, &[]);
        assert_refused(
            window.lock_each([], |epoch| epoch.put(0, 0, &[1])),
            ErrorClass::RmaSync,
            &["no epoch"],
        );
        Ok(())
    });
}

#[test]
fn a_rank_that_leaves_a_chain_of_fences_early_fails_it_everywhere() {
    on_every_route(3, |world| {
        let (next, _) = neighbours(world);
        for mut window in [world.allocate::<u64>(2)?, world.create(vec![0; 2])?] {
            for (solve, leaves) in [Some(diverged()), Some(Ok(0)), None].into_iter().enumerate() {
                let sum = window.fence(|epoch| {
                    let mut sum = 0;
                    for step in 0..4 {
                        if let Some(early) =
                            leaves.clone().filter(|_| (world.rank(), step) == (1, 2))
                        {
                            return early;
                        }
                        epoch.put(next, step % 2, &[(100 * solve + step) as u64])?;
                        epoch.fence()?;
                        sum += epoch.local()[step % 2].get();
                    }
                    Ok(sum)
                });
                assert_eq!(sum.ok(), leaves.is_none().then_some(806));
            }
        }
        Ok(())
    });
}

#[test]
fn the_error_of_a_fences_closure_reaches_every_rank_with_its_text() {
    on_both_tables::<u8>(3, 1, |world, window| {
        let outcome = window.fence(|_| if world.rank() == 2 { diverged() } else { Ok(()) });
        assert_refused(outcome, ErrorClass::Other, &["diverged"]);
        window.fence(|_| Ok(()))
    });
}

#[test]
fn a_failed_epoch_does_not_fail_a_later_long_wait() {
    on_every_route(3, |world| {
        let mut window = world.allocate::<u8>(1)?;
        assert!(window.fence(|_| if world.rank() == 2 { diverged() } else { Ok(()) }).is_err());
        if world.rank() == 2 {
            std::thread::sleep(std::time::Duration::from_millis(600));
        }
        world.barrier()
    });
}

#[test]
fn an_error_that_the_closure_swallows_still_fails_the_epoch() {
    on_both_tables::<u8>(2, 1, |world, window| {
        let outcome = window.fence(|epoch| match world.rank() {
            0 => diverged(),
            _ => Ok([epoch.fence(), epoch.fence()].map(|step| assert!(step.is_err()))),
        });
        assert_refused(outcome, ErrorClass::Other, &["diverged"]);
        Ok(())
    });
}

#[test]
fn the_error_of_an_access_epoch_reaches_its_targets_in_that_epoch_alone() {
    on_both_tables::<u8>(3, 1, |world, window| {
        let (next, previous) = neighbours(world);
        let (origins, targets) =
            (world.group().include(&[previous])?, world.group().include(&[next])?);
        for fails in [false, true, false] {
            let body = |_: &_| if fails && world.rank() == 0 { diverged() } else { Ok(()) };
            let outcome = window.pscw(&origins, &targets, |epoch| body(&epoch.rank()));
            assert_eq!(outcome.is_err(), fails && world.rank() < 2);
        }
        Ok(())
    });
}

#[test]
fn the_error_of_a_borrowed_windows_closure_reaches_every_rank() {
    on_ranks(2, |world| {
        let outcome =
            world.with_window(&mut [0u8], |_| if world.rank() == 0 { diverged() } else { Ok(()) });
        assert!(outcome.is_err());
        world.barrier()
    });
}

#[test]
fn windows_of_different_element_types_are_refused_on_every_rank() {
    on_ranks(3, |world| {
        let outcomes = match world.rank() {
            1 => [
                world.allocate::<f64>(4).err(),
                world.create(vec![0f32]).err(),
                world.create_dynamic::<u8>().err(),
            ],
            _ => [
                world.allocate::<u64>(4).err(),
                world.create(vec![0u32]).err(),
                world.create_dynamic::<i8>().err(),
            ],
        };
        for (error, name) in outcomes.into_iter().zip(["f64", "f32", "u8"]) {
            assert_refused(error.map_or(Ok(()), Err), ErrorClass::Type, &["rank 1", name]);
        }
        Ok(())
    });
}

#[test]
fn windows_drop_in_any_order_and_serve_until_all_have() {
    on_every_route(3, |world| {
        let make = |name: usize| {
            if name.is_multiple_of(2) { world.allocate(1) } else { world.create(vec![0]) }
        };
        let mut windows =
            (0..12).map(|name| Ok((name, make(name)?))).collect::<Result<HashMap<_, _>>>()?;
        windows.values().for_each(|window| window.local()[0].set(world.rank() + 1));
        world.barrier()?;
        if world.rank() != 0 {
            windows.clear();
        }
        world.barrier()?;
        for window in windows.values_mut() {
            assert_eq!(window.lock_all(|epoch| epoch.get_value(2, 0))?, 3);
        }
        drop(windows);
        world.barrier()
    });
}

#[test]
fn a_free_meets_a_drop() {
    on_every_route(4, |world| {
        for window in [
            world.allocate::<u8>(1)?,
            world.create(vec![0])?,
            world.allocate_shared(0).or_else(|_| world.allocate(0))?,
        ] {
            if world.rank() != 2 {
                window.free()?;
            }
        }
        world.barrier()
    });
}

#[test]
fn a_released_window_ends_only_when_every_rank_has_released_it() {
    on_every_route(3, |world| {
        let window = transom::raw::Window::allocate(world.raw(), 8, 8, &Default::default())?;
        let has_ended = Arc::new(AtomicBool::new(false));
        let (flag, mut window) = (has_ended.clone(), Some(window));
        let mut release = || {
            let flag = flag.clone();
            window
                .take()
                .map(|window| window.release(move |window| flag.store(window.is_freed(), Relaxed)))
        };
        if world.rank() != 1 {
            release();
        }
        world.barrier()?;
        assert!(!has_ended.load(Relaxed));
        world.barrier()?;
        release();
        world.raw().engine().wait_until("the end", None, || has_ended.load(Relaxed)).map(drop)
    });
}

/// With it, the search for deadlocks does not count this rank as waiting.
fn start_idle_thread() {
    std::thread::spawn(|| {
        loop {
            std::thread::park()
        }
    });
}

#[test]
fn a_wait_for_a_rank_that_is_finishing_fails_whatever_threads_there_are() {
    on_every_route(2, |world| {
        start_idle_thread();
        let (mut direct, mut generic) = (world.allocate::<u8>(1)?, world.create(vec![0u8])?);
        let (other, first) = (world.duplicate()?, world.group().include(&[0])?);
        if world.rank() == 0 {
            return world.clone().finish();
        }
        for outcome in [
            direct.fence(|_| Ok(())),
            generic.fence(|_| Ok(())),
            direct.expose(&first, |_| Ok(())),
            generic.expose(&first, |_| Ok(())),
            other.barrier(),
            world.receive::<u8>(0, 0).map(drop),
        ] {
            assert_refused(outcome, ErrorClass::RmaSync, &["finish"]);
        }
        Ok(())
    });
}

#[test]
fn many_ranks_fence_fail_and_free_as_a_few_do() {
    on_ranks(11, |world| {
        let ((next, previous), mut window) = (neighbours(world), world.allocate::<usize>(1)?);
        for failing in 0..=world.size() {
            let outcome = window.fence(|epoch| {
                epoch.put(next, 0, &[failing + world.rank()])?;
                if world.rank() == failing { diverged() } else { epoch.fence() }
            });
            assert_eq!(
                (outcome.is_ok(), window.local()[0].get()),
                (failing == 11, failing + previous)
            );
        }
        if world.rank() == 9 { Ok(()) } else { window.free() }
    });
}

#[test]
fn an_error_in_an_epoch_reaches_a_rank_that_waits_inside_it() {
    on_both_tables::<u8>(2, 1, |world, window| {
        start_idle_thread();
        for waits_for_value in [false, true] {
            let outcome = window.fence(|epoch| match (world.rank(), waits_for_value) {
                (0, _) => diverged(),
                (_, true) => epoch.wait_until(&epoch.local()[0], |value| value != 0),
                (_, false) => world.receive::<u8>(0, 0).map(|_| 0),
            });
            assert!(outcome.is_err());
        }
        window.fence(|_| Ok(()))?;
        let other = world.group().include(&[1 - world.rank()])?;
        assert_refused(
            world.allocate::<u8>(1)?.expose(&other, |_| diverged::<()>()),
            ErrorClass::Other,
            &["diverged"],
        );
        Ok(())
    });
}

#[test]
fn a_start_that_fails_half_way_leaves_no_epoch_open() {
    on_ranks(3, |world| {
        let mut window = world.allocate_shared::<u8>(1)?;
        match world.rank() {
            0 => {
                assert!(window.access(&world.group().include(&[1, 2])?, |_| Ok(())).is_err());
                assert!(window.lock_each([], |epoch| epoch.get_value(1, 0)).is_err());
            }
            1 => assert!(window.expose(&world.group().include(&[0])?, |_| Ok(())).is_err()),
            _ => drop(window),
        }
        Ok(())
    });
}
