use crate::{assert_refused, everywhere, next, previous, values};
use transom::shmem::{Signal, Strides};
use transom::{ErrorClass, Result};

#[test]
fn puts_and_gets_move_exactly_their_elements() -> Result<()> {
    everywhere(|shmem| {
        for len in [0, 1, 2, 17, 1000, 70_001] {
            let array = shmem.allocate::<u32>(len + 2)?;
            let mine = values(shmem.my_pe(), 0, len);
            array.put(1, &mine, next(shmem))?;
            shmem.barrier_all()?;
            assert_eq!(
                array.to_vec(),
                [vec![0], values(previous(shmem), 0, len), vec![0]].concat()
            );
            let mut back = vec![0; len];
            array.get(1, &mut back, next(shmem))?;
            assert_eq!(back, mine);
            shmem.free(array)?;
        }
        Ok(())
    })
}

#[test]
fn a_source_can_be_reused_at_once_and_quiet_completes_the_rest() -> Result<()> {
    everywhere(|shmem| {
        const LEN: usize = 30_000;
        let array = shmem.allocate::<u32>(2 * LEN)?;
        let mut source = vec![1; LEN];
        array.put(0, &source, next(shmem))?;
        source.fill(2);
        array.put_nbi(LEN, &source, next(shmem))?;
        shmem.quiet()?;
        let mut back = vec![0; 2 * LEN];
        // SAFETY: the buffer is left alone until the quiet.
        unsafe { array.get_nbi(0, back.as_mut_slice(), next(shmem)) }?;
        shmem.quiet()?;
        assert_eq!(back, [[1; LEN], [2; LEN]].concat());
        Ok(())
    })
}

#[test]
fn strided_transfers_leave_the_gaps_alone() -> Result<()> {
    everywhere(|shmem| {
        let array = shmem.allocate::<u16>(8)?;
        array.put_strided(1, &[1, 9, 2, 9, 3], Strides { dest: 3, source: 2 }, 3, next(shmem))?;
        shmem.barrier_all()?;
        assert_eq!(array.to_vec(), [0, 1, 0, 0, 2, 0, 0, 3]);
        let mut back = [7; 3];
        array.get_strided(4, &mut back, Strides { dest: 2, source: 3 }, 2, next(shmem))?;
        assert_eq!(back, [2, 7, 3]);
        Ok(())
    })
}

#[test]
fn a_flag_never_overtakes_its_data_even_in_another_part_of_the_heap() -> Result<()> {
    everywhere(|shmem| {
        const LEN: usize = 5000;
        let flags = shmem.allocate::<u64>(2)?;
        let (near, far) = (shmem.allocate(LEN)?, shmem.allocate::<u32>(10 << 20)?.slice(0..LEN)?);
        for round in 1..=12 {
            let (data, mine) = ([near, far][round % 2], values(shmem.my_pe(), round, LEN));
            match round % 3 {
                0 => data.put_signal(0, &mine, flags, Signal::Add(1), next(shmem))?,
                1 => data.put_signal(0, &mine, flags, Signal::Set(round as u64), next(shmem))?,
                _ => {
                    data.put_nbi(0, &mine, next(shmem))?;
                    shmem.fence()?;
                    flags.put_one(0, round as u64, next(shmem))?;
                }
            }
            flags.wait_until(0, |flag| flag == round as u64)?;
            assert_eq!(data.to_vec(), values(previous(shmem), round, LEN));
            shmem.world().sync()?;
        }
        Ok(())
    })
}

#[test]
fn exactly_the_pes_of_the_shared_team_have_pointers() -> Result<()> {
    everywhere(|shmem| {
        let word = shmem.allocate::<usize>(1)?;
        word.write(0, &[100 + shmem.my_pe()])?;
        shmem.barrier_all()?;
        assert_eq!(word.ptr(shmem.my_pe())?.map(|mine| mine.as_ptr()), Some(word.as_ptr()));
        for pe in 0..shmem.n_pes() {
            // SAFETY: no PE writes the word any more.
            let found = word.ptr(pe)?.map(|theirs| unsafe { theirs.read() });
            assert_eq!(found, shmem.world().translate_pe(pe, &shmem.shared()).map(|_| 100 + pe));
        }
        if std::env::var("TRANSOM_ROUTE").is_ok_and(|route| route == "auto")
            && std::env::var("TRANSOM_RANKS_PER_NODE").is_ok_and(|node| node == "all")
        {
            assert_eq!(shmem.shared().n_pes(), 4);
        }
        Ok(())
    })
}

#[test]
fn a_bad_argument_is_named_and_writes_nothing() -> Result<()> {
    everywhere(|shmem| {
        let (array, pes) = (shmem.allocate::<u32>(4)?, shmem.n_pes());
        assert_refused(array.put(3, &[1, 2], 0), ErrorClass::RmaRange, &["put", "index 3"]);
        assert_refused(array.get_one(usize::MAX, 0), ErrorClass::RmaRange, &["get"]);
        assert_refused(array.put_one(0, 1, pes), ErrorClass::Rank, &["put", &format!("PE {pes}")]);
        assert_refused(array.fetch_add(0, 1, pes), ErrorClass::Rank, &["fetch_and_op"]);
        let strided = |dest| array.put_strided(0, &[1, 2], Strides { dest, source: 1 }, 2, 0);
        assert_refused(strided(0), ErrorClass::Arg, &["strides"]);
        assert_refused(strided(4), ErrorClass::RmaRange, &["put_strided"]);
        let (context, private) = (shmem.context(), 0u32);
        // SAFETY: no handle comes of these.
        let (stack, crooked) =
            unsafe { (context.locate(&private, 1), context.locate(array.as_ptr().byte_add(1), 1)) };
        assert_refused(stack, ErrorClass::Base, &["not symmetric", &format!("{:p}", &private)]);
        assert_refused(crooked, ErrorClass::Base, &["not aligned"]);
        shmem.barrier_all()?;
        assert_eq!(array.to_vec(), [0; 4]);
        Ok(())
    })
}

#[test]
fn no_piece_of_a_long_get_lands_after_it_has_failed() -> Result<()> {
    // More than the answers that a rank may be owed, so that the get waits for room.
    const LEN: usize = 1 << 20;
    (0..4).try_for_each(|seed| {
        let job = |world: &transom::World| {
            let shmem = transom::shmem::Shmem::init(world)?;
            let (array, mut buffer) = (shmem.allocate::<u32>(LEN)?, vec![0; LEN]);
            let strides = Strides { dest: 1, source: 2 };
            let get = |buffer: &mut [u32]| match seed % 2 {
                0 => array.get(0, buffer, 1),
                _ => array.get_strided(0, buffer, strides, LEN / 2, 1),
            };
            match world.rank() {
                0 => while get(&mut buffer).is_ok() {},
                1 => {}
                // It drops out in the middle of a get, which abandons the window.
                _ => {
                    (0..=3 * seed).try_for_each(|_| array.get_one(0, 1).map(drop))?;
                    drop(shmem);
                }
            }
            buffer.fill(7);
            (0..20).try_for_each(|_| world.barrier())?;
            assert!(buffer.iter().all(|&value| value == 7), "seed {seed}");
            Ok(())
        };
        transom_testkit::simulation::Simulation::new(3, seed).run(job).map(drop)
    })
}
