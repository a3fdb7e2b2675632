//! The locks on read-write regions.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use transom::memory_group::{MAX_LOCKED_REGIONS, MemoryGroup};
use transom::{ErrorClass, Op, Result, World};

use crate::{assert_refused, on_every_route, random, simulated, simulated_on_nodes};

/// Ranks add one to every element of random regions, most of which span ranks and overlap.
fn increment_random_regions(world: &World) -> Result<()> {
    let array = MemoryGroup::<u32>::new(world, if world.rank() == 1 { 0 } else { 4 })?;
    let (len, mut below) = (array.total_len(), random(world.rank()));
    let mut expected = vec![0_u32; len];
    for _ in 0..20 {
        let mut ends = [(); 4].map(|()| below(len + 1));
        ends.sort();
        // Two at a time, in ascending order, as with any locks.
        let mut regions =
            [array.obtain_readwrite(ends[0]..ends[1])?, array.obtain_readwrite(ends[2]..ends[3])?];
        for region in &mut regions {
            region.iter_mut().for_each(|value| *value += 1);
            expected[region.range()].iter_mut().for_each(|value| *value += 1);
        }
    }
    world.allreduce_slice(&mut expected, Op::Sum)?;
    assert_eq!(array.obtain_readonly(0..len)?[..], expected);
    Ok(())
}

#[test]
fn overlapping_regions_exclude_each_other_between_processes() -> Result<()> {
    on_every_route(increment_random_regions)
}

#[test]
fn overlapping_regions_exclude_each_other_under_simulated_schedules() -> Result<()> {
    simulated_on_nodes(increment_random_regions)
}

#[test]
fn adjacent_regions_are_held_at_the_same_time() -> Result<()> {
    on_every_route(|world| {
        let array = MemoryGroup::<u8>::new(world, [0, 7, 0, 5][world.rank()])?;
        let mut region = array.obtain_readwrite(3 * world.rank()..3 * world.rank() + 3)?;
        region.fill(world.rank() as u8);
        world.barrier()?;
        region.release()?;
        array.sync()?;
        assert_eq!(array.obtain_readonly(0..12)?[..], [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3]);
        Ok(())
    })
}

/// Rank 0 holds 4..6, and rank 1 waits for all of 0..8, while the others do as `body` says.
fn with_a_wide_waiter(
    body: impl Fn(&World, &MemoryGroup<u8>, &dyn Fn() -> Result<()>) -> Result<()> + Sync,
) -> Result<()> {
    simulated(4, |world| {
        let array = MemoryGroup::<u8>::new(world, 2)?;
        let held = std::cell::Cell::new(
            (world.rank() == 0).then(|| array.obtain_readwrite(4..6)).transpose()?,
        );
        world.barrier()?;
        if world.rank() == 1 {
            return array.obtain_readwrite(0..8).map(|mut region| region.fill(1));
        }
        // Enough round trips for rank 1 to have joined the line.
        (0..150).try_for_each(|_| array.obtain_readonly(2..3).map(drop))?;
        body(world, &array, &|| held.take().map_or(Ok(()), |region| region.release()))
    })
}

#[test]
fn a_waiter_holds_up_no_one_for_good() -> Result<()> {
    with_a_wide_waiter(|world, array, release| match world.rank() {
        0 => {
            array.obtain_readwrite(0..1)?.release()?;
            world.receive::<u8>(2, 0)?;
            release()
        }
        2 => world.send(0, 0, &array.obtain_readwrite(1..3)?),
        _ => Ok(()),
    })
}

#[test]
fn a_wide_waiter_is_not_starved_by_narrow_regions() -> Result<()> {
    with_a_wide_waiter(|world, array, release| {
        release()?;
        let own = 2 * world.rank()..2 * world.rank() + 2;
        for _ in 0..12 {
            let region = array.obtain_readwrite(own.clone())?;
            if region[0] == 1 {
                return Ok(());
            }
            // Holds it for most of the time, so that the three are seldom all free at once.
            (0..20).try_for_each(|_| array.obtain_readonly(2..3).map(drop))?;
        }
        panic!("the wide region was passed over twelve times")
    })
}

#[test]
fn a_panic_unlocks_a_region_without_writing_it_back() -> Result<()> {
    on_every_route(|world| {
        let array = MemoryGroup::<u8>::new(world, 1)?;
        let mut region = array.obtain_readwrite(0..4)?;
        assert_eq!(region[..], [0; 4]);
        let unwound = catch_unwind(AssertUnwindSafe(move || {
            region.fill(1);
            resume_unwind(Box::new(()))
        }));
        assert!(unwound.is_err());
        array.sync()
    })
}

#[test]
fn a_rank_may_not_overlap_itself_or_pass_the_limit() -> Result<()> {
    on_every_route(|world| {
        let array = MemoryGroup::<u8>::new(world, MAX_LOCKED_REGIONS + 1)?;
        let mut offsets = array.local_range();
        let last = offsets.next_back().unwrap();
        let held =
            offsets.map(|at| array.obtain_readwrite(at..at + 1)).collect::<Result<Vec<_>>>()?;
        assert_refused(
            array.obtain_readwrite(held[0].range()),
            ErrorClass::RmaSync,
            &["which this rank holds"],
        );
        assert_refused(
            array.obtain_readwrite(last..last + 1),
            ErrorClass::NoMem,
            &["256 read-write regions"],
        );
        Ok(())
    })
}
