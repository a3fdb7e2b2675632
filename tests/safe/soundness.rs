//! Panics, `mem::forget`, forks and peers that break the rules.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::process::Command;
use std::time::Duration;

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork};
use transom::{ErrorClass, LockKind, Op, Result};

use crate::{assert_refused, launch, on_both_tables, on_ranks};

/// Runs `body`, which ends in [`unwind`].
fn catch<R>(body: impl FnOnce() -> R) {
    let payload = panic::catch_unwind(AssertUnwindSafe(body)).err().expect("no panic");
    assert!(payload.is::<()>(), "another panic");
}

/// A panic that prints nothing.
fn unwind() -> Result<()> {
    panic::resume_unwind(Box::new(()))
}

#[test]
fn a_panic_in_an_epoch_is_an_error_at_the_peers() {
    on_ranks(2, |world| {
        for mut window in [world.allocate::<u8>(1)?, world.create(vec![0])?] {
            if world.rank() == 0 {
                catch(|| window.fence(|_| unwind()));
                assert!(window.lock_all(|epoch| epoch.load(1, 0)).is_err());
                window.local()[0].set(1);
            } else {
                assert_refused(window.fence(|_| Ok(())), ErrorClass::ProcAborted, &["0"]);
            }
        }
        world.barrier()
    });
}

#[test]
fn a_panic_under_a_lock_does_not_leave_a_peer_waiting() {
    on_ranks(2, |world| {
        let mut window = world.allocate::<u8>(1)?;
        if world.rank() == 0 {
            catch(|| {
                window.lock(LockKind::Exclusive, 1, |_| world.barrier().and_then(|()| unwind()))
            });
        } else {
            world.barrier()?;
            assert_refused(
                window.lock(LockKind::Exclusive, 1, |_| Ok(())),
                ErrorClass::ProcAborted,
                &[],
            );
        }
        Ok(())
    });
}

#[test]
fn unwinding_past_a_window_ends_a_peers_wait_for_a_signal() {
    on_ranks(2, |world| {
        for window in [world.allocate::<u64>(1)?, world.create(vec![0])?] {
            let _outlives_the_window = window.memory();
            if world.rank() == 0 {
                catch(move || (window, unwind()));
            } else {
                assert_refused(
                    window.wait_until(&window.local()[0], |flag| flag != 0),
                    ErrorClass::ProcAborted,
                    &[],
                );
            }
        }
        Ok(())
    });
}

#[test]
fn no_fetch_lands_after_a_panic_has_returned_its_buffer() {
    const LEN: usize = 1 << 20;
    on_ranks(2, |world| {
        let mut window = world.create(vec![1u8; LEN])?;
        let mut buffer = vec![0; LEN];
        if world.rank() == 0 {
            catch(|| {
                window
                    .lock_all(|epoch| epoch.get_deferred(1, 0, &mut buffer).and_then(|_| unwind()))
            });
            buffer.fill(2);
        }
        // The peer's answer, if any, is ahead of these in the queue.
        (0..20).try_for_each(|_| world.allgather(0u8).map(drop))?;
        assert!(world.rank() != 0 || buffer.iter().all(|&byte| byte == 2));
        Ok(())
    });
}

#[test]
fn no_fetch_lands_after_another_thread_has_abandoned_its_window() {
    const LEN: usize = 4 << 20;
    let landed = |buffer: &[u8]| buffer.iter().step_by(4096).filter(|&&byte| byte == 1).count();
    on_ranks(3, |world| {
        for round in 0..20 {
            let mut window = world.create(vec![1u8; LEN])?;
            let mut buffer = vec![0; 16 * LEN];
            if world.rank() == 0 {
                let _ = window.lock_all(|epoch| {
                    std::thread::scope(|scope| {
                        // A blocking fetch that fails abandons the window.
                        scope.spawn(|| {
                            while epoch.get_value(0, 0).is_ok() {
                                let _ = epoch.sync();
                            }
                        });
                        world.send(2, 0, &[0u8])?;
                        let mut parts = buffer.chunks_mut(LEN);
                        parts.try_for_each(|part| epoch.get_deferred(1, 0, part).map(drop))
                    })
                });
            } else if world.rank() == 2 {
                world.receive::<u8>(0, 0)?;
                std::thread::sleep(Duration::from_micros(round % 20 * 100));
                // SAFETY: it is not freed, and has no epoch.
                unsafe { window.raw() }.abandon();
            }
            let before = landed(&buffer);
            (0..3).try_for_each(|_| world.barrier())?;
            assert_eq!(landed(std::hint::black_box(&buffer)), before, "round {round}");
            window.abandon();
        }
        Ok(())
    });
}

#[test]
fn a_peer_cannot_write_borrowed_memory_after_a_panic_has_returned_it() {
    on_ranks(2, |world| {
        let mut memory = [0u64; 64];
        if world.rank() == 0 {
            catch(|| {
                world.with_window(&mut memory, |window| {
                    window.wait_counter(0, 1).and_then(|()| unwind())
                })
            });
            memory.fill(2);
        } else {
            let flood = world.with_window(&mut memory, |window| {
                window.lock_all(|epoch| -> Result<()> {
                    loop {
                        epoch.put_notify(0, 0, &[1; 64], transom::Signal::Counter(0))?;
                        epoch.flush(0)?;
                    }
                })
            });
            assert_refused(flood, ErrorClass::ProcAborted, &[]);
        }
        world.barrier()?;
        assert!(world.rank() != 0 || memory == [2; 64]);
        Ok(())
    });
}

#[test]
fn a_forgotten_window_keeps_its_memory_for_the_peers() {
    on_ranks(2, |world| {
        let mut window = world.create(vec![5u64; 512])?;
        if world.rank() == 0 {
            mem::forget(window);
            let would_reuse_it = vec![6u64; 512];
            world.barrier()?;
            world.barrier()?;
            assert_eq!(would_reuse_it, [6; 512]);
        } else {
            world.barrier()?;
            let mut old = [0; 512];
            window.lock(LockKind::Shared, 0, |epoch| {
                epoch.get_accumulate(0, 0, &[7; 512], &mut old, Op::Replace)
            })?;
            assert_eq!(old, [5; 512]);
            world.barrier()?;
            window.abandon();
        }
        Ok(())
    });
}

#[test]
fn a_drop_on_one_rank_against_a_fence_is_an_error_and_not_a_hang() {
    on_ranks(2, |world| {
        for mut window in [world.allocate::<u8>(1)?, world.create(vec![0])?] {
            if world.rank() == 1 {
                assert!(window.fence(|epoch| epoch.put(0, 0, &[1])).is_err());
            }
        }
        world.barrier()
    });
}

#[test]
fn a_rank_that_panics_ends_the_job() {
    let job = launch(2).run(|world| {
        let _window = world.allocate::<u8>(1)?;
        if world.rank() == 1 {
            unwind()?;
        }
        world
            .raw()
            .engine()
            .wait_until("nothing", Some(Duration::from_secs(60)), || false)
            .map(drop)
    });
    assert!(job.unwrap_err().to_string().contains("rank 1"));
}

#[test]
fn a_child_process_leaves_the_windows_alone() {
    on_both_tables::<u32>(2, 1, |world, window| {
        let extra = world.allocate::<u32>(1)?;
        extra.local()[0].set(3);
        // SAFETY: the child takes only the allocator's locks, which glibc resets, and then exits.
        match unsafe { fork() }.unwrap() {
            ForkResult::Child => {
                let refused = extra.free().is_err();
                // SAFETY: it ends the child without running the test harness's exit code.
                unsafe { libc::_exit(i32::from(!refused)) }
            }
            ForkResult::Parent { child } => {
                assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)))
            }
        }
        assert!(Command::new("true").status().unwrap().success());
        window.fence(|epoch| epoch.accumulate(0, 0, extra.local(), Op::Sum))?;
        assert_eq!(window.fence(|epoch| epoch.load(0, 0))?, 6);
        extra.free()
    });
}

#[test]
fn an_error_that_one_rank_returns_past_its_window_ends_the_job() {
    let job = launch(2).run(|world| {
        let mut window = world.allocate::<u8>(1)?;
        window.lock_all(|epoch| epoch.put(0, world.rank(), &[1]))?;
        world.barrier()
    });
    let report = job.unwrap_err().to_string();
    assert!(report.contains("bytes 1..2 lie outside"), "{report}");
}

#[test]
fn a_shared_window_keeps_the_survivors_parts_when_its_first_rank_abandons_it() {
    on_ranks(2, |world| {
        let window = world.allocate_shared::<u64>(1 << 16)?;
        window.local()[0].set(5);
        world.barrier()?;
        if world.rank() == 0 {
            window.abandon();
            return world.barrier();
        }
        world.barrier()?;
        assert_eq!(window.local()[0].get(), 5);
        Ok(())
    });
}

#[test]
fn a_get_from_a_window_that_its_owner_has_abandoned_gives_its_data_or_an_error() {
    on_ranks(2, |world| {
        let (mut window, done) = (world.allocate::<u8>(40 << 20)?, world.allocate::<u8>(1)?);
        window.local_mut()?[0] = 7;
        let window = window.into_open()?;
        // Opening a window that is already abandoned would fail.
        world.barrier()?;
        if world.rank() == 0 {
            catch(move || (window, unwind()));
            done.shared(1)?[0].set(1);
        } else {
            // This rank reads no packet meanwhile, so it has not heard.
            while done.local()[0].get() == 0 {
                std::thread::yield_now();
            }
            assert!(matches!(window.get_value(0, 0), Ok(7) | Err(_)));
        }
        Ok(())
    });
}
