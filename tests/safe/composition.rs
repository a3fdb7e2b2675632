//! What larger programs need: several windows at once, stored epochs, their own errors and types.

use transom::{Address, Error, ErrorClass, Layout, Op, Result};
use transom_testkit::simulation::Simulation;

use crate::{assert_refused, neighbours, on_both_tables, on_every_route, on_ranks};

#[test]
fn one_fence_completes_windows_of_every_kind() {
    on_every_route(3, |world| {
        let (next, previous) = neighbours(world);
        let (mut direct, mut heap) = (world.allocate::<usize>(2)?, world.create(vec![0u16; 2])?);
        let mut list = [world.create(vec![0u8])?, world.allocate(1)?];
        let mut fetched = [0];
        for round in 0..10 {
            let list = list.iter_mut().collect::<Vec<_>>();
            transom::fence((&mut direct, &mut heap, list), |(direct, heap, list), fence| {
                for step in 0..2 {
                    direct.put(next, step, &[100 * round + world.rank()])?;
                    heap.put(previous, step, &[round as u16])?;
                    fence.step()?;
                    assert_eq!(direct.local()[step].get(), 100 * round + previous);
                    assert_eq!(heap.local()[step].get(), round as u16);
                }
                heap.get_deferred(next, 1, &mut fetched)?;
                list.iter().try_for_each(|epoch| epoch.accumulate(next, 0, &[1], Op::Sum))
            })?;
            assert_eq!(fetched, [round as u16]);
        }
        assert_eq!(list.each_ref().map(|window| window.local()[0].get()), [10, 10]);
        Ok(())
    });
}

#[test]
fn a_fence_over_four_windows_sends_no_more_frames_than_one_over_two() {
    let frames = |windows: usize| {
        let program = |world: &transom::World| {
            let mut all = (0..4).map(|_| world.allocate::<u8>(1)).collect::<Result<Vec<_>>>()?;
            let some: Vec<_> = all.iter_mut().take(windows).collect();
            transom::fence(some, |_, fence| (0..50).try_for_each(|_| fence.step()))?;
            all.into_iter().try_for_each(transom::Window::free)
        };
        Simulation::new(4, 1).run(program).unwrap().sent.iter().map(|sent| sent.frames).sum::<u64>()
    };
    assert!(frames(4) < frames(2) + 50);
}

#[test]
fn ranks_that_give_different_windows_to_one_fence_get_an_error() {
    on_ranks(2, |world| {
        let [mut a, mut b, mut c] =
            [world.allocate::<u8>(1)?, world.allocate(1)?, world.allocate(1)?];
        for _ in 0..2 {
            let other = if world.rank() == 0 { &mut b } else { &mut c };
            assert!(transom::fence([&mut a, other], |_, _| Ok(())).is_err());
            let both = if world.rank() == 0 { [&mut a, &mut b] } else { [&mut b, &mut a] };
            transom::fence(both, |_, _| Ok(()))?;
        }
        let mut alone = world.split(world.rank() as u32, 0)?.allocate::<u8>(1)?;
        assert_refused(
            transom::fence([&mut a, &mut alone], |_, _| Ok(())),
            ErrorClass::Group,
            &["same ranks"],
        );
        Ok(())
    });
}

#[test]
fn threads_share_a_stored_epoch_and_batch_their_own_fetches() {
    on_every_route(3, |world| {
        let window = world.create(vec![0u64])?.into_open()?;
        let draw = || -> Result<Vec<u64>> {
            let mut tickets = vec![0; 20];
            window.batch(|batch| {
                tickets.iter_mut().try_for_each(|ticket| {
                    batch.fetch_and_op_deferred(0, 0, 1, ticket, Op::Sum).map(drop)
                })
            })?;
            Ok(tickets)
        };
        let (first, second) = std::thread::scope(|scope| {
            let other = scope.spawn(draw);
            (draw(), other.join().unwrap())
        });
        let mut all = world.allgather_slices(&[first?, second?].concat())?.concat();
        all.sort_unstable();
        assert!(all.into_iter().eq(0..120));
        window.close()?.free()
    });
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Transom(#[from] Error),
    #[error("no number: {0}")]
    Parse(#[from] std::num::ParseIntError),
}

#[test]
fn a_closure_returns_the_programs_own_error() {
    on_both_tables::<u32>(2, 1, |world, window| {
        let text = ["7", "seven"][world.rank()];
        let outcome =
            window.with_error::<Failure>().fence(|epoch| Ok(epoch.put(0, 0, &[text.parse()?])?));
        match (world.rank(), outcome) {
            (0, Err(Failure::Transom(error))) => assert!(error.to_string().contains("no number")),
            (1, Err(Failure::Parse(_))) => {}
            other => panic!("{other:?}"),
        }
        Ok(())
    });
}

#[test]
fn arrays_accumulate_number_by_number() {
    on_both_tables::<[f64; 3]>(2, 4, |world, window| {
        let (every_other, force) = (Layout::strided(2, 1, 2)?, [1.0, 2.0, 3.0]);
        window.fence(|epoch| {
            epoch.accumulate(0, 0, &[force], Op::Sum)?;
            epoch.accumulate(0, every_other.at(1), &[force, [5.0; 3]], Op::Sum)?;
            epoch.fetch_add(0, 2, force).map(drop)
        })?;
        let mut seen = [[0.0; 3]; 4];
        window.fence(|epoch| {
            epoch.get_accumulate(0, every_other.at(1), &[], every_other.of(&mut seen), Op::NoOp)
        })?;
        assert_eq!((seen[0], seen[2]), ([2.0, 4.0, 6.0], [10.0; 3]));
        assert!(world.rank() != 0 || window.local()[..3].to_vec() == [[2.0, 4.0, 6.0]; 3]);
        Ok(())
    });
}

#[test]
fn addresses_are_swapped_atomically_into_a_list() {
    on_every_route(3, |world| {
        let head = world.allocate::<Address<u8>>(1)?.into_open()?;
        let name = world.create_dynamic::<u8>()?.attach(vec![0; 4])? + world.rank();
        let (mut seen, null) = (head.load(0, 0)?, bytemuck::Zeroable::zeroed());
        while let old = head.compare_and_swap(0, 0, seen, name)?
            && old != seen
        {
            seen = old;
        }
        // Each name was replaced once, except the last.
        let (mut names, replaced) = (world.allgather(name)?, world.allgather(seen)?);
        names.push(null);
        for address in replaced.into_iter().chain([head.load(0, 0)?]) {
            names.remove(names.iter().position(|&name| name == address).expect("a lost swap"));
        }
        Ok(())
    });
}

#[test]
fn a_fetch_may_return_its_result_in_the_place_of_its_operand() {
    const LEN: usize = 20_000;
    on_both_tables::<u64>(2, LEN, |world, window| {
        let (peer, buffer) = (1 - world.rank(), world.alloc_mem::<u64>(2 * LEN)?);
        let every_other = Layout::strided(LEN, 1, 2)?;
        for (len, shift) in [(1, 0), (LEN, 0), (LEN, 5_000), (0, 0)] {
            window.local().fill(100);
            buffer.fill(5);
            window.fence(|epoch| match len {
                0 => {
                    epoch.get_accumulate(peer, 0, every_other.of(&buffer), &buffer[..LEN], Op::Sum)
                }
                _ => epoch.get_accumulate(
                    peer,
                    0,
                    &buffer[..len],
                    &buffer[shift..shift + len],
                    Op::Sum,
                ),
            })?;
            let len = if len == 0 { LEN } else { len };
            assert_eq!(buffer[shift..shift + len].to_vec(), vec![100; len]);
            assert_eq!(window.local()[..len].to_vec(), vec![105; len]);
        }
        Ok(())
    });
}

#[test]
fn stores_between_start_and_complete_wait_for_the_post() {
    on_ranks(2, |world| {
        let (peer, group) = (1 - world.rank(), world.group().include(&[1 - world.rank()])?);
        for mut window in [world.allocate_shared::<u32>(1)?, world.allocate(1)?] {
            for step in 1..=200 {
                window.pscw(&group, &group, |epoch| {
                    epoch.shared(peer).map(|cells| cells[0].set(step))
                })?;
                if world.rank() == 1 && step % 20 == 0 {
                    std::thread::sleep(std::time::Duration::from_millis(2));
                }
                assert_eq!(window.local()[0].get(), step);
            }
        }
        Ok(())
    });
}
