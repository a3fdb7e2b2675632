use crate::{assert_refused, everywhere, everywhere_with, launched, next, previous, values};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use transom::shmem::Settings;
use transom::{ErrorClass, Result};

#[test]
fn blocks_are_zeroed_aligned_symmetric_and_apart_however_the_heap_grows() -> Result<()> {
    everywhere(|shmem| {
        let mut live = Vec::new();
        for round in 1..40usize {
            let (len, alignment) = (1 << (round * 7 % 19), 1 << (round * 5 % 23));
            let len = if round % 13 == 0 { round << 20 } else { len };
            let block = shmem.allocate_aligned::<usize>(len, alignment)?;
            assert!(block.as_ptr().addr().is_multiple_of(alignment));
            for index in [0, len - 1] {
                assert_eq!(block.get_one(index, next(shmem))?, 0);
            }
            [0, len - 1]
                .into_iter()
                .try_for_each(|index| block.put_one(index, round, next(shmem)))?;
            live.push((block, round));
            if round % 3 == 0 {
                shmem.free(live.swap_remove(round % live.len()).0)?;
            }
        }
        shmem.barrier_all()?;
        assert_eq!(shmem.allocations().len(), live.len());
        for (block, round) in live {
            assert_eq!((block.peek(0)?, block.peek(block.len() - 1)?), (round, round));
        }
        Ok(())
    })
}

#[test]
fn reallocation_keeps_what_was_put_and_zeroes_the_rest() -> Result<()> {
    everywhere(|shmem| {
        let dirty = shmem.allocate::<u32>(500)?;
        dirty.write(0, &[9; 500])?;
        let block = shmem.allocate::<u32>(10)?;
        shmem.free(dirty)?;
        block.put_nbi(0, &values(shmem.my_pe(), 0, 10), next(shmem))?;
        let block = shmem.reallocate(block, 400)?;
        assert_eq!(block.to_vec(), [values(previous(shmem), 0, 10), vec![0; 390]].concat());
        let block = shmem.reallocate(block, 3)?;
        assert_eq!(block.get_one(2, next(shmem))?, values(shmem.my_pe(), 0, 3)[2]);
        let [listed] = shmem.allocations()[..] else { panic!("one block is live") };
        assert_eq!((listed.address, listed.size), (block.as_ptr().addr(), 12));
        Ok(())
    })
}

#[test]
fn blocks_that_grow_in_steps_seldom_move() -> Result<()> {
    everywhere_with(&[2], &Settings::default(), |shmem| {
        let mut blocks = [shmem.allocate::<u8>(1)?, shmem.allocate::<u8>(1)?];
        let mut moves = 0;
        for step in 1..=200 {
            for block in &mut blocks {
                let (before, len) = (block.as_ptr(), step * 10_000);
                *block = shmem.reallocate(*block, len)?;
                moves += usize::from(block.as_ptr() != before);
                assert_eq!(block.peek(len - 1)?, 0);
                shmem.barrier_all()?;
                block.put_one(len - 1, step as u8, next(shmem))?;
            }
        }
        assert!(moves < 40, "{moves} moves");
        shmem.barrier_all()?;
        for (block, step) in blocks.iter().flat_map(|block| (1..=200).map(move |it| (block, it))) {
            assert_eq!(block.peek(step * 10_000 - 1)?, step as u8);
        }
        Ok(())
    })
}

#[test]
fn a_bad_request_fails_on_every_pe_and_leaves_the_heap_usable() -> Result<()> {
    everywhere_with(&[2], &Settings::default(), |shmem| {
        let (first, second) = (shmem.allocate::<u8>(100)?, shmem.allocate::<u8>(100)?);
        let odd_one = shmem.my_pe() == 1;
        assert_refused(shmem.allocate::<u64>(usize::MAX), ErrorClass::NoMem, &["allocate"]);
        assert_refused(shmem.reallocate(first, 1 << 50), ErrorClass::NoMem, &[]);
        assert_refused(
            shmem.allocate_aligned::<u8>(1, if odd_one { 24 } else { 8 }),
            ErrorClass::Arg,
            &["power of two"],
        );
        assert_refused(shmem.free(first.slice(1..2)?), ErrorClass::Base, &["no live allocation"]);
        assert_refused(
            shmem.free(if odd_one { first } else { second }),
            ErrorClass::Base,
            &["different"],
        );
        shmem.free(first)?;
        assert_refused(shmem.free(first), ErrorClass::Base, &["no live allocation"]);
        assert_eq!(shmem.allocate::<u8>(shmem.my_pe() + 1)?.len(), shmem.n_pes());
        Ok(())
    })
}

#[test]
fn a_large_block_takes_memory_only_while_it_is_used() -> Result<()> {
    fn resident_mib() -> usize {
        let statistics = std::fs::read_to_string("/proc/self/statm").unwrap();
        let pages: usize = statistics.split(' ').nth(1).unwrap().parse().unwrap();
        (pages * transom_channel::machine::page_size()) >> 20
    }
    launched(|shmem| {
        let before = resident_mib();
        let block = shmem.allocate::<u8>(1 << 30)?;
        assert!(resident_mib() < before + 8);
        block.write(0, &vec![1; 24 << 20])?;
        assert!(resident_mib() > before + 16);
        shmem.free(block)?;
        assert!(resident_mib() < before + 8);
        Ok(())
    })
}

#[test]
fn threads_that_allocate_at_once_get_separate_blocks_or_an_error() -> Result<()> {
    transom::Launch::new(1).run(|world| {
        for _ in 0..200 {
            let shmem = transom::shmem::Shmem::init(world)?;
            let ready = AtomicUsize::new(0);
            let grow = |len: usize| {
                ready.fetch_add(1, Relaxed);
                while ready.load(Relaxed) < 2 {
                    std::thread::yield_now();
                }
                shmem.allocate_unzeroed::<u8>(len, 64).map(|block| block.as_ptr().addr())
            };
            let blocks = std::thread::scope(|scope| {
                let other = scope.spawn(|| grow(40 << 20));
                [grow(40 << 20), other.join().unwrap()]
            });
            match blocks {
                [Ok(one), Ok(other)] => assert_ne!(one, other),
                [Ok(_), refused] | [refused, _] => {
                    assert_refused(refused, ErrorClass::RmaSync, &["another thread"])
                }
            }
            shmem.finalize()?;
        }
        Ok(())
    })
}
