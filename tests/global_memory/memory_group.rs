//! The memory group's layout, regions, sums and pool.

use transom::memory_group::MemoryGroup;
use transom::{ErrorClass, Result, World};

use crate::heap;
use crate::{RANKS, assert_refused, on_every_route};

/// Twelve elements, on the first and third of four ranks.
fn gappy<T: transom::Plain>(world: &World) -> Result<MemoryGroup<T>> {
    MemoryGroup::new(world, [5, 0, 7, 0][world.rank()])
}

#[test]
fn every_region_reads_what_the_local_parts_hold() -> Result<()> {
    on_every_route(|world| {
        let array = gappy::<usize>(world)?;
        assert_eq!((array.total_len(), array.range_of(1)?, array.range_of(2)?), (12, 5..5, 5..12));
        assert_eq!([4, 5, 12].map(|offset| array.owner_of(offset)), [Some(0), Some(2), None]);
        array.local().write(&array.local_range().collect::<Vec<_>>());
        array.sync()?;
        for (start, end) in (0..=12).flat_map(|start| (start..=12).map(move |end| (start, end))) {
            assert!(array.obtain_readonly(start..end)?.iter().copied().eq(start..end));
        }
        let summary = array.to_string();
        assert!(
            summary.contains("12 elements of 8 bytes on 4 ranks")
                && summary.contains("rank 2: 5..12"),
            "{summary}"
        );
        array.free()
    })
}

#[test]
fn a_write_only_region_starts_zeroed_and_is_written_back() -> Result<()> {
    on_every_route(|world| {
        let array = gappy::<u8>(world)?;
        array.local().fill(9);
        array.sync()?;
        if world.rank() == 3 {
            // Leaves nines in the pool's buffer.
            assert_eq!(array.obtain_readonly(0..12)?[..], [9; 12]);
            let mut region = array.obtain_writeonly(3..7)?;
            assert_eq!((&region[..], region.range()), (&[0; 4][..], 3..7));
            region[1..].copy_from_slice(&[1, 2, 3]);
            drop(region);
            std::mem::forget(array.obtain_writeonly(0..12)?);
        }
        array.sync()?;
        assert_eq!(array.obtain_readonly(2..8)?[..], [9, 0, 1, 2, 3, 9]);
        Ok(())
    })
}

#[test]
fn both_kinds_of_sum_reduction_are_atomic_against_each_other() -> Result<()> {
    on_every_route(|world| {
        let array = gappy::<f64>(world)?;
        for _ in 0..100 {
            array.sum_reduction(&[1.0; 4], 3)?;
            array.sum_reduction_on_node(&[0.5; 2], 1, 2)?;
        }
        array.sync()?;
        assert_eq!(array.obtain_readonly(2..9)?[..], [0.0, 400.0, 400.0, 400.0, 600.0, 200.0, 0.0]);
        Ok(())
    })
}

#[test]
fn bad_regions_and_sums_are_refused_and_change_nothing() -> Result<()> {
    on_every_route(|world| {
        let array = gappy::<i32>(world)?;
        let past = "runs past the end of a memory group of 12 elements";
        assert_refused(array.obtain_readonly(10..13), ErrorClass::RmaRange, &[past]);
        assert_refused(array.obtain_writeonly(0..usize::MAX), ErrorClass::RmaRange, &[past]);
        assert_refused(array.obtain_readwrite(13..13), ErrorClass::RmaRange, &[past]);
        assert_refused(
            array.obtain_readwrite(array.total_len()..2),
            ErrorClass::Arg,
            &["ends before it starts"],
        );
        assert_refused(array.sum_reduction(&[1; 13], 0), ErrorClass::RmaRange, &[past]);
        assert_refused(array.sum_reduction(&[1], usize::MAX), ErrorClass::RmaRange, &[past]);
        assert_refused(
            array.sum_reduction_on_node(&[1; 2], 4, 0),
            ErrorClass::RmaRange,
            &["rank 0's part of 5"],
        );
        assert_refused(
            array.sum_reduction_on_node(&[1], 0, RANKS),
            ErrorClass::Rank,
            &["no rank 4"],
        );
        array.sync()?;
        assert_eq!(array.obtain_readonly(0..12)?[..], [0; 12]);
        Ok(())
    })
}

#[test]
fn resizing_keeps_leading_elements_and_drops_forgotten_locks() -> Result<()> {
    on_every_route(|world| {
        let mut array = gappy::<usize>(world)?;
        array.local().fill(world.rank() + 1);
        if world.rank() == 0 {
            std::mem::forget(array.obtain_readwrite(0..12)?);
        }
        assert!(array.resize(if world.rank() == 1 { usize::MAX } else { 1 }).is_err());
        assert_eq!(array.total_len(), 12);
        array.resize([2, 1, 8, 0][world.rank()])?;
        assert_eq!(array.obtain_readwrite(0..11)?[..], [1, 1, 0, 3, 3, 3, 3, 3, 3, 3, 0]);
        array.resize(0)?;
        array.obtain_readwrite(0..0)?.release()
    })
}

#[test]
fn a_steady_loop_of_regions_allocates_nothing() -> Result<()> {
    on_every_route(|world| {
        let array = MemoryGroup::<u64>::new(world, 100)?;
        let round = || {
            let read = array.obtain_readonly(50..350)?;
            array.obtain_writeonly(0..10)?.release()?;
            array.obtain_readwrite(190..210)?[0] += read[0];
            Ok(())
        };
        if world.rank() == 0 {
            (0..20).try_for_each(|_| -> Result<()> { round() })?;
            let before = heap::usage().allocations;
            (0..50).try_for_each(|_| round())?;
            assert_eq!(heap::usage().allocations - before, 0);
            assert!(array.to_string().contains("2 idle buffers"), "{array}");
            return (1..world.size()).try_for_each(|rank| world.send(rank, 0, &[0_u8]));
        }
        // Silent until then, as no collective is, so that rank 0 has no early message to store.
        world.receive::<u8>(0, 0).map(drop)
    })
}
