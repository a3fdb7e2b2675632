use bytemuck::{Pod, Zeroable};
use transom::{Complex, ErrorClass, Layout, Located, Logical, Number, Op, Pending, Result, World};

use crate::{assert_refused, neighbours, on_both_tables, on_ranks};

#[test]
fn blocking_fetches_return_the_old_values() {
    on_both_tables::<i32>(2, 3, |world, window| {
        let (peer, _) = neighbours(world);
        window.fence(|epoch| {
            epoch.store(peer, 1, 5)?;
            assert_eq!(epoch.fetch_add(peer, 1, 2)?, 5);
            assert_eq!(epoch.compare_and_swap(peer, 1, 6, 0)?, 7);
            assert_eq!(epoch.compare_and_swap(peer, 1, 7, 8)?, 7);
            assert_eq!(epoch.swap(peer, 1, 9)?, 8);
            let mut old = [-1; 3];
            epoch.get_accumulate(peer, 0, &[4, 4, -4], &mut old, Op::Max)?;
            assert_eq!(old, [0, 9, 0]);
            epoch.get_accumulate(peer, 0, &[], &mut old, Op::NoOp)?;
            assert_eq!(old, [4, 9, 0]);
            Ok(())
        })
    });
}

#[test]
fn deferred_fetches_are_there_after_a_wait_or_the_close() {
    on_both_tables::<u64>(2, 4, |world, window| {
        let (peer, _) = neighbours(world);
        window.local().write(&[10, 11, 12, 13]);
        world.barrier()?;
        let (mut reused, mut each, mut late) = (vec![0], [[0]; 3], [0; 2]);
        let (mut added, mut swapped) = (0, 0);
        window.lock_all(|epoch| {
            let mut buffer = &mut reused;
            for index in 0..4 {
                buffer = epoch.get_deferred(peer, index, buffer)?.wait()?;
                assert_eq!(buffer[0], 10 + index as u64);
            }

            let fetches =
                (0..).zip(&mut each).map(|(index, into)| epoch.get_deferred(peer, index, into));
            let mut fetches = fetches.collect::<Result<Vec<_>>>()?;
            let index = Pending::wait_any(&fetches)?.unwrap();
            assert!(fetches[index].test()? && Pending::test_any(&fetches)?.is_some());
            epoch.flush_local_all()?;
            assert!(Pending::test_all(&fetches)?);
            assert_eq!(Pending::wait_all(fetches.drain(..))?, [&[10], &[11], &[12]]);
            assert_eq!((Pending::wait_any(&fetches)?, Pending::test_any(&fetches)?), (None, None));

            epoch.fetch_and_op_deferred(peer, 0, 5, &mut added, Op::Sum)?;
            epoch.compare_and_swap_deferred(peer, 1, 11, 1, &mut swapped)?;
            epoch.get_accumulate_deferred(peer, 0, &[1, 1], &mut late, Op::Sum)?;
            Ok(())
        })?;
        assert_eq!((added, swapped, late), (10, 11, [15, 1]));
        Ok(())
    });
}

#[test]
fn layouts_select_elements_on_every_side() {
    on_both_tables::<u32>(2, 12, |world, window| {
        let (peer, _) = neighbours(world);
        let patch = Layout::subarray([3, 4], [2, 2], [1, 1])?;
        let backwards = Layout::strided(4, 1, -2)?;
        window.fence(|epoch| epoch.put(peer, patch.at(0), backwards.of(&[1, 0, 2, 0, 3, 0, 4])))?;
        assert_eq!(window.local().to_vec(), [0, 0, 0, 0, 0, 4, 3, 0, 0, 2, 1, 0]);

        let (runs, mut old) = (Layout::indexed([4..6, 9..9, 0..2])?, [9; 6]);
        window.fence(|epoch| {
            epoch.get_accumulate(peer, patch.at(0), &[10; 4], runs.of(&mut old), Op::Sum)
        })?;
        assert_eq!(old, [2, 1, 9, 9, 4, 3]);

        // The layout is dropped while the fetch is in flight.
        window.fence(|epoch| {
            let columns = Layout::strided(2, 1, 4)?.repeat(2, 1)?;
            epoch.get_deferred(peer, columns.at(5), runs.of(&mut old)).map(drop)
        })?;
        assert_eq!(old, [13, 11, 9, 9, 14, 12]);
        Ok(())
    });
}

#[test]
fn plain_structs_move_whole_and_between_windows() {
    #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
    #[repr(C)]
    struct Particle {
        position: [f32; 2],
        id: u32,
    }

    on_both_tables::<Particle>(2, 6, |world, window| {
        let (peer, _) = neighbours(world);
        let particle = |id| Particle { position: [id as f32, 0.5], id };
        window.local()[4..].write(&[particle(1), particle(2)]);
        let corner = Layout::subarray([2, 2], [2, 1], [0, 1])?;
        window.fence(|epoch| epoch.put(peer, corner.at(0), &epoch.local()[4..]))?;

        let copy = world.alloc_mem(4)?;
        window.fence(|epoch| epoch.get_deferred(peer, 0, &copy).map(drop))?;
        assert_eq!(
            copy.to_vec(),
            [Particle::zeroed(), particle(1), Particle::zeroed(), particle(2)]
        );
        Ok(())
    });
}

/// Two elements, so that a wrong element size shows.
fn combine<T: Number>(world: &World, first: T, second: T, op: Op) -> Result<T> {
    let (peer, mut window) = (neighbours(world).0, world.create(vec![first; 2])?);
    window.fence(|epoch| epoch.accumulate(peer, 0, &[second; 2], op))?;
    Ok(window.local()[1].get())
}

#[test]
fn each_class_of_number_reduces_as_itself() {
    on_ranks(2, |world| {
        assert_eq!(combine(world, 200u8, 100, Op::Sum)?, 44);
        assert_eq!(combine(world, -1isize, 1, Op::Min)?, -1);
        assert_eq!(combine(world, u128::MAX, 1, Op::Max)?, u128::MAX);
        assert_eq!(combine(world, 1.5f32, 3.0, Op::Product)?, 4.5);
        assert_eq!(
            combine(world, Complex::<f64>::I, Complex::I, Op::Product)?,
            Complex::new(-1.0, 0.0)
        );
        assert!(!bool::from(combine(world, Logical::from(true), true.into(), Op::LogicalXor)?));
        assert_eq!(
            combine(world, Located::new(1.0, 4), Located::new(2.0, 6), Op::MaxLoc)?,
            Located::new(2.0, 6)
        );
        assert_eq!(
            combine(world, Located::new(1, 4), Located::new(1, 2), Op::MinLoc)?,
            Located::new(1, 2)
        );
        Ok(())
    });
}

#[test]
fn a_refused_operation_writes_nothing_and_the_window_goes_on() {
    on_both_tables::<f64>(2, 8, |world, window| {
        let (peer, _) = neighbours(world);
        let (column, mut into) = (Layout::strided(3, 1, 3)?, [5.0; 3]);
        window.lock_all(|epoch| {
            assert_refused(
                epoch.put(peer, 0, column.of(&[1.0; 6])),
                ErrorClass::Count,
                &["7", "6"],
            );
            assert_refused(
                epoch.get(peer, 0, column.of(&mut into)),
                ErrorClass::Count,
                &["7", "3"],
            );
            assert_refused(
                epoch.put(peer, column.at(0), &[1.0; 2]),
                ErrorClass::Count,
                &["2", "3"],
            );
            assert_refused(
                epoch.get_accumulate(peer, 0, &[1.0], &mut into, Op::Sum),
                ErrorClass::Count,
                &["1", "3"],
            );
            assert_refused(epoch.put(peer, column.at(2), &[1.0; 3]), ErrorClass::RmaRange, &[]);
            assert_refused(epoch.get(peer, 6, &mut into), ErrorClass::RmaRange, &[]);
            assert_refused(epoch.get_value(2, 0), ErrorClass::Rank, &["2"]);
            assert_refused(epoch.fetch_and_op(peer, 0, 1.0, Op::BitOr), ErrorClass::Op, &[]);
            assert_refused(epoch.load(peer, usize::MAX), ErrorClass::RmaRange, &["overflows"]);
            Ok(())
        })?;
        window.fence(|_| Ok(()))?;
        assert_eq!((window.local().to_vec(), into), (vec![0.0; 8], [5.0; 3]));
        Ok(())
    });
}

#[test]
fn a_layout_that_overflows_or_leaves_its_array_is_refused() {
    assert!(Layout::<u64>::strided(usize::MAX, 1, 2).is_err());
    assert!(Layout::<u64>::strided(2, 1, isize::MIN).is_err());
    assert!(Layout::<[u8; 3]>::strided(1, usize::MAX / 2, 1).is_err());
    assert!(Layout::<u64>::indexed([0..1, usize::MAX - 1..usize::MAX]).is_err());
    assert!(Layout::<u8>::subarray([4, 4], [2, 2], [0, 3]).is_err());
    assert!(Layout::<u8>::subarray([1 << 40; 2], [1, 1], [0, 0]).is_err());
    assert!(Layout::<u8>::strided(0, 5, -7).unwrap().is_empty());
}
