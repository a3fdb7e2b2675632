//! Put, get, accumulate and read-modify-write, in each form, against serial models.

use std::fmt::Debug;

use transom::armci::{Allocation, Armci, IoSegment, Patch, Scalar};
use transom::{Complex, ErrorClass, Result};

use crate::{RANKS, assert_refused, next, random, with_armci};

#[test]
fn blocking_operations_on_a_location_take_effect_in_order() -> Result<()> {
    with_armci(|world, armci| {
        let array = armci.malloc::<i64>(20_000)?;
        let ptr = array.ptr(next(world))?;
        for round in 0..10 {
            armci.put(&vec![round; 20_000], ptr)?;
            let last = ptr.at(19_999);
            armci.acc(3, &[5], last)?;
            assert_eq!(armci.fetch_add(last, 1)?, round + 15);
            assert_eq!(armci.swap(last, -1)?, round + 16);
            armci.put_value(8, last)?;
            assert_eq!(armci.get_value(last)?, 8);
        }
        Ok(())
    })
}

#[test]
fn scaled_accumulates_from_all_ranks_sum_exactly_for_every_type() -> Result<()> {
    fn check<T: Scalar + Debug>(armci: &Armci, scale: T, value: T, total: T) -> Result<()> {
        for len in [1, 2500] {
            let array = armci.malloc::<T>(len + 1)?;
            armci.acc(scale, &vec![value; len], array.ptr(3)?)?;
            armci.nb_acc(scale, &vec![value; len], array.ptr(3)?)?;
            armci.barrier()?;
            let found = armci.nb_get(array.ptr(3)?, vec![value; len + 1])?.wait()?;
            assert_eq!((&found[..len], found[len]), (&vec![total; len][..], T::zeroed()));
        }
        Ok(())
    }
    with_armci(|_, armci| {
        check(armci, -2_i32, 3, -48)?;
        check(armci, 1_u32, 3, 24)?;
        check(armci, 1_i64 << 40, 3, 24 << 40)?;
        check(armci, u64::MAX, 2, u64::MAX - 15)?;
        check(armci, 0.5_f32, 3.0, 12.0)?;
        check(armci, 0.25_f64, 3.0, 6.0)?;
        check(armci, Complex::new(0.0_f32, 1.0), Complex::new(1.0, 2.0), Complex::new(-16.0, 8.0))?;
        check(armci, Complex::new(1.0_f64, 1.0), Complex::new(1.0, 2.0), Complex::new(-8.0, 24.0))
    })
}

#[test]
fn fetch_add_and_swap_hand_out_each_value_once() -> Result<()> {
    with_armci(|world, armci| {
        let words = armci.malloc::<u32>(2)?;
        let (mut tickets, mut swapped) = (Vec::new(), Vec::new());
        for _ in 0..50 {
            let ticket = armci.fetch_add(words.ptr(0)?, 1)?;
            tickets.push(ticket);
            swapped.push(armci.swap(words.ptr(0)?.at(1), ticket + 1)?);
        }
        armci.barrier()?;
        let mut tickets = world.allgather_slices(&tickets)?.concat();
        let mut swapped = world.allgather_slices(&swapped)?.concat();
        swapped.push(armci.get_value(words.ptr(0)?.at(1))?);
        tickets.sort();
        swapped.sort();
        assert!(tickets.into_iter().eq(0..200) && swapped.into_iter().eq(0..=200));
        Ok(())
    })
}

#[test]
fn a_fence_completes_writes_for_a_third_rank_to_see() -> Result<()> {
    with_armci(|world, armci| {
        let (first, second) = (armci.malloc::<usize>(1)?, armci.malloc::<usize>(1)?);
        for round in 1..5 {
            if armci.rank() == 0 {
                armci.nb_put(&[round], first.ptr(2)?)?;
                armci.nb_put(&[round], second.ptr(2)?)?;
                if round % 2 == 0 { armci.fence(2) } else { armci.all_fence() }?;
                world.send(3, 0, &[round])?;
            } else if armci.rank() == 3 {
                world.receive::<usize>(0, 0)?;
                assert_eq!(
                    [armci.get_value(first.ptr(2)?)?, armci.get_value(second.ptr(2)?)?],
                    [round; 2]
                );
            }
            world.barrier()?;
        }
        Ok(())
    })
}

#[test]
fn a_pending_get_may_be_polled_dropped_forgotten_or_outlive_its_allocation() -> Result<()> {
    with_armci(|world, armci| {
        let array = armci.malloc::<u64>(10_000)?;
        array.local().fill(9);
        armci.barrier()?;
        let ptr = array.ptr(next(world))?;

        let mut polled = armci.nb_get(ptr, armci.malloc_local(10_000)?)?;
        while !polled.test()? {
            std::thread::yield_now();
        }
        assert_eq!(polled.wait()?[..], [9; 10_000]);

        drop(armci.nb_get(ptr, vec![0; 10_000])?);
        std::mem::forget(armci.nb_get(ptr, vec![0; 10_000])?);
        // Likely to reuse the dropped buffer's memory, where a late reply would show.
        let reused = vec![1_u64; 10_000];
        let late = armci.nb_get(ptr, vec![0; 10_000])?;
        array.free()?;
        assert_eq!((late.wait()?, reused), (vec![9; 10_000], vec![1; 10_000]));
        Ok(())
    })
}

const LEN: usize = 3700;

/// The three operations of one form, blocking or not.
trait Form {
    fn put(&self, from: &[i64], blocking: bool) -> Result<()>;
    fn acc(&self, scale: i64, from: &[i64], blocking: bool) -> Result<()>;
    fn get(&self, to: Vec<i64>, blocking: bool) -> Result<Vec<i64>>;
}

/// Checks `form` against moving each of `pairs`, a local and a remote index, in order.
fn check_form(
    armci: &Armci,
    array: &Allocation<i64>,
    rank: usize,
    form: &impl Form,
    pairs: &[(usize, usize)],
    round: usize,
) -> Result<()> {
    let (blocking, scale) = (round.is_multiple_of(2), [1, -3][round / 2 % 2]);
    let source: Vec<i64> = (1..=LEN as i64).collect();
    let mut model: Vec<i64> = source.iter().map(|value| value << 20).collect();
    armci.put(&model, array.ptr(rank)?)?;

    let mut expected = vec![-1; LEN];
    pairs.iter().for_each(|&(local, remote)| expected[local] = model[remote]);
    assert!(form.get(vec![-1; LEN], blocking)? == expected, "get, in round {round}");

    form.put(&source, blocking)?;
    if !blocking {
        armci.fence(rank)?;
    }
    form.acc(scale, &source, blocking)?;
    if !blocking {
        armci.all_fence()?;
    }
    pairs.iter().for_each(|&(local, remote)| model[remote] = source[local]);
    pairs.iter().for_each(|&(local, remote)| model[remote] += scale * source[local]);
    armci.get(array.ptr(rank)?, &mut expected)?;
    assert!(expected == model, "put and accumulate, in round {round}");
    Ok(())
}

impl Form for (&Armci, transom::armci::GlobalPtr<i64>, Patch) {
    fn put(&self, from: &[i64], blocking: bool) -> Result<()> {
        (if blocking { Armci::put_strided } else { Armci::nb_put_strided })(
            self.0, from, self.1, &self.2,
        )
    }

    fn acc(&self, scale: i64, from: &[i64], blocking: bool) -> Result<()> {
        (if blocking { Armci::acc_strided } else { Armci::nb_acc_strided })(
            self.0, scale, from, self.1, &self.2,
        )
    }

    fn get(&self, mut to: Vec<i64>, blocking: bool) -> Result<Vec<i64>> {
        if blocking {
            return self.0.get_strided(self.1, &mut to, &self.2).map(|()| to);
        }
        self.0.nb_get_strided(self.1, to, &self.2)?.wait()
    }
}

impl Form for (&Armci, Vec<IoSegment<i64>>) {
    fn put(&self, from: &[i64], blocking: bool) -> Result<()> {
        (if blocking { Armci::put_vector } else { Armci::nb_put_vector })(self.0, from, &self.1)
    }

    fn acc(&self, scale: i64, from: &[i64], blocking: bool) -> Result<()> {
        (if blocking { Armci::acc_vector } else { Armci::nb_acc_vector })(
            self.0, scale, from, &self.1,
        )
    }

    fn get(&self, mut to: Vec<i64>, blocking: bool) -> Result<Vec<i64>> {
        if blocking {
            return self.0.get_vector(&self.1, &mut to).map(|()| to);
        }
        self.0.nb_get_vector(&self.1, to)?.wait()
    }
}

#[test]
fn patches_of_up_to_eight_dimensions_move_as_their_elements_would() -> Result<()> {
    let shapes: [(&[usize], &[usize], &[usize]); 12] = [
        (&[5], &[], &[]),
        (&[3, 4], &[3], &[10]),
        (&[1, 300], &[2], &[7]),
        // Rows that touch on both sides; more than is scaled at a time; rows too long to batch.
        (&[7, 200, 2], &[7, 1500], &[7, 1450]),
        (&[5, 250], &[6], &[11]),
        (&[520, 7], &[0], &[521]),
        (&[2, 9, 1, 11], &[2, usize::MAX, 20], &[3, 0, 30]),
        (&[2; 8], &[2, 4, 8, 16, 32, 64, 128], &[3, 7, 15, 31, 63, 127, 255]),
        // Empty; transposed; and with rows that overlap on either side.
        (&[4, 0, 3], &[4, 4], &[4, 4]),
        (&[1, 9, 9], &[1, 9], &[9, 1]),
        (&[4, 70], &[4], &[1]),
        (&[4, 70], &[0], &[5]),
    ];
    with_armci(|world, armci| {
        let array = armci.malloc::<i64>(LEN)?;
        for (counts, local, remote) in shapes {
            let mut pairs: Vec<_> = (0..counts[0]).map(|k| (k, 5 + k)).collect();
            for (level, &count) in counts[1..].iter().enumerate() {
                let step = |k: usize| {
                    pairs
                        .iter()
                        .map(move |pair| (pair.0 + k * local[level], pair.1 + k * remote[level]))
                };
                pairs = (0..count).flat_map(step).collect();
            }
            let form = (armci, array.ptr(next(world))?.at(5), Patch::new(counts, local, remote)?);
            (0..4).try_for_each(|round| {
                check_form(armci, &array, next(world), &form, &pairs, round)
            })?;
        }
        Ok(())
    })
}

#[test]
fn vectors_give_the_in_order_result_whether_or_not_segments_overlap() -> Result<()> {
    with_armci(|world, armci| {
        let array = armci.malloc::<i64>(LEN)?;
        let (start, mut below) = (array.ptr(next(world))?, random(armci.rank()));
        for round in 0..8 {
            let overlapping = round >= 4;
            let mut place = |k| if overlapping { below(600) } else { k * 17 % 60 * 40 };
            let runs: Vec<_> = (0..60).map(|k| (place(k), place(k + 1), k * 7 % 41)).collect();
            let pairs =
                runs.iter().flat_map(|&(local, remote, len)| (local..local + len).zip(remote..));
            let segments: Vec<_> = runs
                .iter()
                .map(|&(local, at, len)| IoSegment { local, remote: start.at(at), len })
                .collect();
            assert_eq!(IoSegment::overlap_locally(&segments), overlapping);
            assert_eq!(IoSegment::overlap_remotely(&segments), overlapping);
            check_form(
                armci,
                &array,
                next(world),
                &(armci, segments),
                &pairs.collect::<Vec<_>>(),
                round,
            )?;
        }
        Ok(())
    })
}

#[test]
fn one_vector_reaches_several_allocations_and_ranks() -> Result<()> {
    with_armci(|_, armci| {
        let arrays = [armci.malloc::<u64>(1)?, armci.malloc(1)?];
        let segment = |local: usize| {
            Ok(IoSegment { local, remote: arrays[local % 2].ptr(local / 2)?, len: 1 })
        };
        let segments = (0..2 * RANKS).map(segment).collect::<Result<Vec<_>>>()?;
        assert!(!IoSegment::overlap_remotely(&segments));
        armci.acc_vector(1, &[1, 2, 3, 4, 5, 6, 7, 8], &segments)?;
        armci.barrier()?;
        let mut found = [0; 8];
        armci.get_vector(&segments, &mut found)?;
        assert_eq!(found, [4, 8, 12, 16, 20, 24, 28, 32]);
        Ok(())
    })
}

#[test]
fn a_disjoint_vector_goes_as_one_batch() -> Result<()> {
    let simulation = transom_testkit::simulation::Simulation::new(2, 0);
    let outcome = simulation.run(|world| {
        let armci = Armci::new(world)?;
        let array = armci.malloc::<u64>(200)?;
        if armci.rank() == 0 {
            let start = array.ptr(1)?;
            let segments: Vec<_> = (0..200)
                .map(|k| IoSegment { local: k, remote: start.at(k * 7 % 200), len: 1 })
                .collect();
            let before = simulation.sent_by(0).frames;
            armci.put_vector(&[1; 200], &segments)?;
            let frames = simulation.sent_by(0).frames - before;
            assert!(frames < 10, "200 segments took {frames} frames");
        }
        Ok(())
    });
    outcome.map(drop)
}

#[test]
fn a_bad_patch_or_segment_is_refused_before_anything_moves() -> Result<()> {
    with_armci(|world, armci| {
        let array = armci.malloc::<u8>(10)?;
        let ptr = array.ptr(next(world))?;
        assert_refused(Patch::new(&[1; 9], &[1; 8], &[1; 8]), ErrorClass::Arg, &["not 9 counts"]);
        assert_refused(Patch::new(&[], &[], &[]), ErrorClass::Arg, &["not 0 counts"]);
        assert_refused(Patch::new(&[2, 2], &[2], &[]), ErrorClass::Arg, &["0 remote strides"]);
        assert_refused(
            Patch::new(&[2, 3], &[2], &[usize::MAX / 2]),
            ErrorClass::Count,
            &["overflows"],
        );
        let patch = Patch::new(&[2, 3], &[2], &[4])?;
        assert_refused(
            armci.put_strided(&[1; 5], ptr, &patch),
            ErrorClass::Count,
            &["needs 6 elements"],
        );
        assert_refused(
            armci.put_strided(&[1; 6], ptr.at(1), &patch),
            ErrorClass::RmaRange,
            &["past the end"],
        );

        let good = IoSegment { local: 0, remote: ptr, len: 2 };
        let put = |bad| armci.put_vector(&[1; 2], &[good, bad]);
        assert_refused(
            put(IoSegment { remote: ptr.at(9), ..good }),
            ErrorClass::RmaRange,
            &["segment 1"],
        );
        assert_refused(
            put(IoSegment { local: usize::MAX, ..good }),
            ErrorClass::Count,
            &["segment 1"],
        );
        armci.barrier()?;
        assert_eq!(array.local().to_vec(), [0; 10]);
        Ok(())
    })
}

#[test]
fn a_rank_that_polls_its_own_memory_serves_the_put_that_it_waits_for() -> Result<()> {
    crate::simulated(2, |world| {
        let armci = Armci::new(world)?;
        let flag = armci.malloc::<u8>(1)?;
        if armci.rank() == 1 {
            return armci.put_value(1, flag.ptr(0)?);
        }
        let mut polls = (0..100_000_000).map(|_| armci.get_value(flag.ptr(0)?));
        assert_eq!(polls.find(|found| *found != Ok(0)), Some(Ok(1)));
        Ok(())
    })
}

#[test]
fn no_piece_of_a_long_get_lands_after_it_has_failed() -> Result<()> {
    // More than the answers that a rank may be owed, so that the get waits for room.
    const LEN: usize = 1 << 20;
    (0..4).try_for_each(|seed| {
        let job = |world: &transom::World| {
            let armci = transom::armci::Armci::new(world)?;
            let (array, mut buffer) = (armci.malloc::<u32>(LEN)?, vec![0; LEN]);
            let (from, patch) = (array.ptr(1)?, Patch::new(&[LEN / 4, 2], &[LEN / 4], &[LEN / 2])?);
            let get = |buffer: &mut [u32]| match seed % 3 {
                0 => armci.get(from, buffer),
                1 => armci.get_strided(from, buffer, &patch),
                _ => armci.get_vector(&[IoSegment { local: 0, remote: from, len: LEN }; 2], buffer),
            };
            match world.rank() {
                0 => while get(&mut buffer).is_ok() {},
                1 => {}
                // It unwinds in the middle of a get, which abandons the window.
                _ => {
                    (0..=3 * seed).try_for_each(|_| armci.get_value(from).map(drop))?;
                    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                        let _dropped = array;
                        std::panic::resume_unwind(Box::new(()))
                    }));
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
