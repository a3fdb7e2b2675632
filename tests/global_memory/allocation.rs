//! Allocations, pointers, groups, topology and local buffers.

use std::panic::{AssertUnwindSafe, catch_unwind};

use transom::armci::{Armci, Extent, GlobalPtr};
use transom::{ErrorClass, Result, Route};

use crate::{RANKS, assert_refused, next, on_every_route, with_armci};

#[test]
fn slices_may_be_unequal_or_empty_and_are_zeroed_and_aligned() -> Result<()> {
    with_armci(|world, armci| {
        for lens in [[3, 0, 1001, 0], [0; RANKS], [7, 5, 3, 1]] {
            let array = armci.malloc::<u8>(lens[armci.rank()])?;
            assert_eq!(array.local().to_vec(), vec![0; lens[armci.rank()]]);
            assert_eq!(array.len_of(next(world))?, lens[next(world)]);
            assert!(array.local().is_empty() || array.local().as_ptr().addr() % 64 == 0);
            armci.barrier()?;
            armci.put(&vec![next(world) as u8 + 1; lens[next(world)]], array.ptr(next(world))?)?;
            armci.barrier()?;
            assert_eq!(array.local().to_vec(), vec![armci.rank() as u8 + 1; lens[armci.rank()]]);
            array.free()?;
        }
        Ok(())
    })
}

#[test]
fn a_pointer_sent_to_another_rank_finds_its_allocation_among_many() -> Result<()> {
    with_armci(|world, armci| {
        let arrays = (0..20).map(|k| armci.malloc::<u32>(10 + k)).collect::<Result<Vec<_>>>()?;
        let mailbox = armci.malloc::<GlobalPtr<u32>>(1)?;
        arrays[13].local()[6].set(100 + armci.rank() as u32);
        armci
            .put_value(arrays[13].ptr(armci.rank())?.at(9).offset(-3), mailbox.ptr(next(world))?)?;
        armci.barrier()?;

        let (received, sender) = (mailbox.local()[0].get(), (armci.rank() + RANKS - 1) % RANKS);
        assert_eq!(received.rank(), sender);
        assert_eq!(armci.get_value(received)?, 100 + sender as u32);
        assert_eq!(
            armci.lookup(received)?,
            Extent { start: arrays[13].ptr(sender)?, len: 23, index: 6 }
        );
        assert_eq!(armci.lookup(received.cast::<u8>())?.index, 24);
        assert!(arrays[13].owns(received) && !arrays[12].owns(received));
        Ok(())
    })
}

#[test]
fn freed_foreign_null_and_stray_pointers_are_refused() -> Result<()> {
    with_armci(|world, armci| {
        let freed = armci.malloc::<u64>(4)?;
        let dangling = freed.ptr(next(world))?;
        armci.nb_put(&[1], dangling)?;
        freed.free()?;
        let array = armci.malloc::<u64>(4)?;
        let ptr = array.ptr(1)?;

        assert_refused(armci.put(&[1], dangling), ErrorClass::Base, &["freed or foreign"]);
        assert_refused(armci.lookup(dangling), ErrorClass::Base, &["freed or foreign"]);
        assert_refused(Armci::new(world)?.get_value(ptr), ErrorClass::Base, &["freed or foreign"]);
        assert_refused(armci.fetch_add(GlobalPtr::NULL, 1), ErrorClass::Base, &["null"]);
        assert_refused(
            armci.put(&[1, 2], ptr.at(3)),
            ErrorClass::RmaRange,
            &["16 bytes at byte 24 run past the end of rank 1's slice of 32"],
        );
        for stray in
            [ptr.offset(-1), ptr.offset(-1).offset(-1), ptr.offset(-1).at(1), ptr.at(1 << 61)]
        {
            assert_refused(armci.get_value(stray), ErrorClass::RmaRange, &["offset out of"]);
        }
        assert_refused(array.ptr(RANKS), ErrorClass::Rank, &["world rank 4"]);
        assert_refused(armci.fence(RANKS), ErrorClass::Rank, &["no rank 4"]);
        armci.barrier()?;
        assert_eq!(array.local().to_vec(), [0; 4]);
        Ok(())
    })
}

#[test]
fn one_ranks_impossible_allocation_fails_on_all() -> Result<()> {
    with_armci(|_, armci| {
        for huge in [1 << 50, usize::MAX] {
            assert!(armci.malloc::<f64>(if armci.rank() == 2 { huge } else { 1 }).is_err());
            assert!(armci.malloc_local::<f64>(huge).is_err());
            assert!(armci.memget::<f64>(huge).is_err());
            assert!(armci.create_mutexes(huge).is_err());
        }
        armci.malloc::<f64>(1)?.free()
    })
}

#[test]
fn groups_translate_ranks_and_allocate_among_their_members() -> Result<()> {
    with_armci(|world, armci| {
        let mut ptr = [GlobalPtr::<usize>::NULL];
        let group = armci.world().subgroup(&[3, 0, 2])?;
        assert_eq!(group.is_some(), armci.rank() != 1);
        let array = group.as_ref().map(|group| armci.malloc_on::<usize>(group, 1)).transpose()?;
        if let Some((group, array)) = group.as_ref().zip(array.as_ref()) {
            assert_eq!(
                (group.size(), group.world_rank(0)?, group.rank_of(2), group.rank_of(1)),
                (3, 3, Some(2), None)
            );
            assert_refused(group.world_rank(3), ErrorClass::Rank, &["no rank 3 in a group of 3"]);
            assert_refused(array.ptr(1), ErrorClass::Rank, &["world rank 1 has no slice"]);
            let after = group.world_rank((group.rank() + 1) % 3)?;
            armci.nb_put(&[after + 10], array.ptr(after)?)?;
            armci.barrier_on(group)?;
            assert_eq!(array.local()[0].get(), armci.rank() + 10);
            if let Some(child) = group.subgroup(&[2, 0])? {
                assert_eq!([child.world_rank(0)?, child.world_rank(1)?], [2, 3]);
            }
            ptr = [array.ptr(3)?];
        }
        world.broadcast(0, &mut ptr)?;
        assert_eq!(armci.get_value(ptr[0]).ok(), (armci.rank() != 1).then_some(13));
        Ok(())
    })
}

#[test]
fn a_bad_list_of_members_fails_on_all_ranks() -> Result<()> {
    with_armci(|_, armci| {
        let on_rank_1 = |odd_one: &[usize]| {
            armci.world().subgroup(if armci.rank() == 1 { odd_one } else { &[0, 1] })
        };
        assert!(on_rank_1(&[1, 1]).is_err());
        assert!(on_rank_1(&[1, 9]).is_err());
        assert_refused(on_rank_1(&[1, 0]), ErrorClass::Group, &["did not all pass that list"]);
        Ok(())
    })
}

#[test]
fn armci_on_a_part_of_the_job_numbers_ranks_within_that_part() -> Result<()> {
    on_every_route(|world| {
        let part = world.split(world.rank() as u32 % 2, -(world.rank() as i64))?;
        let armci = Armci::new(&part)?;
        let array = armci.malloc::<usize>(1)?;
        armci.put_value(world.rank(), array.ptr(next(&part))?)?;
        armci.barrier()?;
        assert_eq!(array.local()[0].get(), world.rank() ^ 2);
        assert_eq!(armci.topology().node_of(0), Some(0));
        Ok(())
    })
}

#[test]
fn local_peers_are_known_and_reached_directly() -> Result<()> {
    with_armci(|world, armci| {
        let settings = world.raw().engine().settings();
        let (per_node, mapped) =
            (settings.ranks_per_node.unwrap_or(RANKS), settings.route != Route::Messages);
        let (topology, peer) = (armci.topology(), armci.rank() ^ 1);
        assert_eq!(
            (topology.node_count(), topology.node()),
            (RANKS / per_node, armci.rank() / per_node)
        );
        assert_eq!(topology.ranks_on(0), Some(&[0, 1, 2, 3][..per_node]));
        assert_eq!((topology.node_of(RANKS), topology.ranks_on(2)), (None, None));
        assert_eq!(armci.world().uses_shared_memory(), mapped && per_node == RANKS);
        let pair = armci.world().subgroup(&[armci.rank() & 2, armci.rank() | 1])?;
        assert_eq!(pair.unwrap().uses_shared_memory(), mapped);

        let array = armci.malloc::<usize>(2)?;
        for rank in (0..RANKS).filter(|&rank| rank != armci.rank()) {
            assert_eq!(topology.same_node(rank), rank / per_node == topology.node());
            assert_eq!(array.direct(rank)?.is_some(), mapped && topology.same_node(rank));
        }
        if let Some(cells) = array.direct(peer)? {
            cells.write(&[7, peer]);
        }
        armci.barrier()?;
        assert_eq!(array.local().to_vec(), if mapped { [7, armci.rank()] } else { [0, 0] });
        Ok(())
    })
}

#[test]
fn local_buffers_are_registered_listed_and_checked_for_overruns() -> Result<()> {
    with_armci(|_, armci| {
        let (mut buffer, line) = (armci.malloc_local::<u8>(5)?, line!());
        let empty = armci.malloc_local::<f64>(0)?;
        assert_eq!((&buffer[..], buffer.as_ptr().addr() % 64), (&[0; 5][..], 0));
        buffer.fill(1);
        assert_eq!(armci.live_buffers().len(), 2);
        drop(empty);
        let dump = armci.live_buffers()[0].to_string();
        assert!(
            dump.starts_with("5 bytes at") && dump.contains(&format!("allocation.rs:{line}")),
            "{dump}"
        );

        for (index, side) in [(5, "just after"), (-1, "just before")] {
            armci.check_buffers()?;
            let stray = buffer.as_mut_ptr().wrapping_offset(index);
            // SAFETY: the byte is one of the buffer's guards, which nothing else is using.
            let guard = unsafe { stray.replace(0) };
            assert_refused(armci.check_buffers(), ErrorClass::Other, &[side]);
            // SAFETY: the byte is in a guard, which is part of the buffer's allocation.
            unsafe { stray.write(guard) };
        }
        Ok(())
    })
}

#[test]
fn a_panic_on_one_rank_gives_the_others_an_error_in_place_of_a_hang() -> Result<()> {
    with_armci(|_, armci| {
        let array = armci.malloc::<u8>(1)?;
        armci.barrier()?;
        if armci.rank() == 1 {
            let unwound = catch_unwind(AssertUnwindSafe(move || {
                let _owned = array;
                std::panic::resume_unwind(Box::new(()))
            }));
            assert!(unwound.is_err());
        } else {
            assert_eq!(array.free().unwrap_err().class(), ErrorClass::ProcAborted);
        }
        Ok(())
    })
}

#[test]
fn more_allocations_than_the_directory_has_slots_stay_apart() -> Result<()> {
    transom::Launch::new(1).run(|world| {
        let armci = Armci::new(world)?;
        let mut arrays = Vec::new();
        for k in 0..1500 {
            let array = armci.malloc::<usize>(1)?;
            armci.put_value(k, array.ptr(0)?)?;
            arrays.push((array.ptr(0)?, Some(array)));
        }
        arrays.iter_mut().step_by(3).for_each(|(_, array)| *array = None);
        armci.fence(0)?;
        for (k, (ptr, array)) in arrays.iter().enumerate() {
            assert_eq!(armci.get_value(*ptr).ok(), array.as_ref().map(|_| k));
        }
        Ok(())
    })
}

#[test]
fn a_pointer_of_damaged_bytes_is_refused() -> Result<()> {
    with_armci(|_, armci| {
        let array = armci.malloc::<u8>(1)?;
        for byte in 0..size_of::<GlobalPtr<u8>>() {
            let mut ptr = array.ptr(2)?;
            bytemuck::bytes_of_mut(&mut ptr)[byte] ^= 1;
            assert!(armci.put_value(1, ptr).is_err(), "{ptr:?}");
        }
        Ok(())
    })
}

#[test]
fn ranks_may_drop_their_allocations_and_mutexes_in_different_orders() -> Result<()> {
    with_armci(|world, armci| {
        let mut handles: Vec<Box<dyn Fn() -> usize>> = Vec::new();
        for _ in 0..RANKS {
            let both = (armci.malloc::<u8>(1)?, armci.create_mutexes(1)?);
            handles.push(Box::new(move || both.0.local().len()));
        }
        let kept = armci.malloc::<usize>(1)?;
        armci.nb_put(&[world.rank()], kept.ptr(crate::next(world))?)?;
        handles.rotate_left(world.rank());
        drop(handles);
        armci.barrier()?;
        assert_eq!((kept.local()[0].get() + 1) % RANKS, world.rank());
        kept.free()
    })
}
