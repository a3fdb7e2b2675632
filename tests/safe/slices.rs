//! Window memory as a plain slice, and everything that must keep away from it.

use std::hint::black_box;
use std::mem;
use std::panic::{self, AssertUnwindSafe};

use transom::{ErrorClass, LockKind, Op};

use crate::{assert_refused, neighbours, on_both_tables, on_every_route, on_ranks};

#[test]
fn a_slice_serves_between_the_steps_of_a_halo_loop() {
    on_every_route(3, |world| {
        let (next, previous) = neighbours(world);
        for mut window in [world.allocate::<usize>(2)?, world.create(vec![0; 2])?] {
            for step in 0..30 {
                window.local_mut()?[0] = 10 * step + world.rank();
                window.fence(|epoch| epoch.put(next, 1, &epoch.local()[..1]))?;
                assert_eq!(window.local_mut()?[1], 10 * step + previous);
            }
        }
        Ok(())
    });
}

#[test]
fn no_peer_that_locks_changes_a_slice_or_sees_it_half_written() {
    on_every_route(3, |world| {
        for mut window in [world.allocate::<u64>(512)?, world.create(vec![0; 512])?] {
            let mut seen = [0; 512];
            for _ in 0..40 {
                match world.rank() {
                    0 => {
                        let mut slice = window.local_mut()?;
                        let first = slice[0];
                        slice[..256].iter_mut().for_each(|word| *word += 1);
                        std::thread::yield_now();
                        black_box(&mut *slice)[256..].iter_mut().for_each(|word| *word += 1);
                        assert_eq!(*slice, [first + 1; 512]);
                    }
                    1 => window
                        .lock_all_lazily(|epoch| epoch.accumulate(0, 0, &[1; 512], Op::Sum))?,
                    _ => window
                        .lock_lazily(LockKind::Exclusive, 0, |epoch| epoch.get(0, 0, &mut seen))?,
                }
                assert_eq!(seen, [seen[0]; 512]);
            }
            world.barrier()?;
            assert_eq!(window.local_mut()?[511], if world.rank() == 0 { 80 } else { 0 });
        }
        Ok(())
    });
}

#[test]
fn a_slice_is_refused_while_anything_else_has_the_memory() {
    on_both_tables::<u8>(2, 4, |world, window| {
        let mut owned = [world.allocate::<u8>(4)?, world.create(world.alloc_mem(4)?)?];
        for window in &mut owned {
            let handle = window.memory();
            assert_refused(window.local_mut(), ErrorClass::Win, &["another handle"]);
            let mut part = world.create(handle.part(1..))?;
            drop(handle);
            assert_refused(window.local_mut(), ErrorClass::Win, &[]);
            assert_refused(part.local_mut(), ErrorClass::Win, &[]);
            // The peer may use its part until it has dropped it too, so this waits for that.
            drop(part);
            window.local_mut()?.fill(1);
            world.create(window.memory())?.abandon();
            assert_refused(window.local_mut(), ErrorClass::Win, &["abandoned"]);
        }
        window.local_mut().map(drop)
    });
}

#[test]
fn a_slice_is_refused_until_a_peer_gives_its_address_back() {
    on_ranks(2, |world| {
        let (peer, mut window) = (1 - world.rank(), world.allocate_shared::<u8>(1)?);
        window.shared(peer)?[0].set(5);
        world.barrier()?;
        assert_refused(window.local_mut(), ErrorClass::RmaSync, &["shared"]);
        world.barrier()?;
        window.fence(|epoch| epoch.shared(peer).map(|cells| cells[0].set(6)))?;
        assert_eq!(*window.local_mut()?, [6]);
        Ok(())
    });
}

#[test]
fn a_peers_address_waits_for_a_slice_to_end() {
    on_ranks(2, |world| {
        let mut window = world.allocate::<u8>(1)?;
        if world.rank() == 0 {
            let mut slice = window.local_mut()?;
            world.barrier()?;
            std::thread::sleep(std::time::Duration::from_millis(30));
            slice[0] = 7;
        } else {
            world.barrier()?;
            assert_eq!(window.shared(0)?[0].get(), 7);
        }
        Ok(())
    });
}

#[test]
fn a_forgotten_slice_keeps_its_lock_and_a_panic_poisons_the_window() {
    on_ranks(2, |world| {
        let (mut forgotten, mut poisoned) = (world.allocate::<u8>(1)?, world.allocate::<u8>(1)?);
        if world.rank() == 0 {
            mem::forget(forgotten.local_mut()?);
            assert_refused(forgotten.local_mut(), ErrorClass::RmaSync, &["locked"]);
            let unwind = || poisoned.local_mut().map(|_slice| panic::resume_unwind(Box::new(())));
            assert!(panic::catch_unwind(AssertUnwindSafe(unwind)).is_err());
        }
        world.barrier()?;
        if world.rank() == 1 {
            assert_eq!(forgotten.try_lock(LockKind::Shared, 0, |_| Ok(()))?, None);
            assert_refused(
                poisoned.lock(LockKind::Shared, 0, |_| Ok(())),
                ErrorClass::ProcAborted,
                &[],
            );
        }
        world.barrier()
    });
}

#[test]
fn a_slice_follows_the_drop_of_an_alias_and_of_a_sharer() {
    on_ranks(2, |world| {
        let mut window = world.allocate::<u8>(1)?;
        for round in 0..40 {
            let alias = world.create(window.memory())?;
            std::thread::sleep(std::time::Duration::from_micros(100 * round * world.rank() as u64));
            drop(alias);
            window.local_mut()?[0] += 1;
        }
        world.barrier()?;
        if world.rank() == 1 {
            assert_eq!(window.shared(0)?[0].get(), 40);
            drop(window);
            return world.barrier();
        }
        world.barrier().and_then(|()| window.local_mut().map(drop))
    });
}

#[test]
fn locking_two_windows_does_not_deadlock_with_two_slices() {
    on_ranks(2, |world| {
        let (mut first, mut second) = (world.allocate::<u8>(1)?, world.allocate::<u8>(1)?);
        if world.rank() == 0 {
            return world
                .barrier()
                .and_then(|()| transom::lock_all((&mut first, &mut second), |_| Ok(())));
        }
        let _held = second.local_mut()?;
        world.barrier()?;
        std::thread::sleep(std::time::Duration::from_millis(2));
        first.local_mut().map(drop)
    });
}
