//! No test here has a barrier between its collectives, and each rewrites its buffers at once.

use crate::{assert_refused, everywhere, everywhere_with, values};
use transom::shmem::{Algorithm, Settings, Shmem, Strides};
use transom::{Complex, ErrorClass, Op, Result};

/// In elements of four bytes: on both sides of what fits in a message.
const LENS: [usize; 8] = [0, 1, 248, 249, 254, 255, 3, 9001];

fn with_algorithm(algorithm: Algorithm, body: impl Fn(&Shmem) -> Result<()> + Sync) -> Result<()> {
    let settings = Settings {
        barrier: algorithm,
        broadcast: algorithm,
        collect: algorithm,
        ..Settings::default()
    };
    everywhere_with(&[1, 2, 6, 9], &settings, body)
}

fn barriers_complete_puts(shmem: &Shmem) -> Result<()> {
    let (me, pes) = (shmem.my_pe(), shmem.n_pes());
    let rounds = shmem.allocate::<usize>(pes)?;
    for round in 1..12 {
        (0..pes).try_for_each(|pe| rounds.put_nbi(me, &[round], pe))?;
        shmem.barrier_all()?;
        assert!(rounds.to_vec().iter().all(|&theirs| theirs == round || theirs == round + 1));
    }
    Ok(())
}

fn broadcasts_come_from_any_root(shmem: &Shmem) -> Result<()> {
    let (me, dest, source) = (shmem.my_pe(), shmem.allocate(9002)?, shmem.allocate(9001)?);
    for (round, len) in LENS.into_iter().cycle().take(18).enumerate() {
        let (root, to_root) = (round % shmem.n_pes(), round % 3 > 0);
        source.write(0, &values(me, round, len))?;
        dest.write(0, &vec![0; len + 1])?;
        match to_root {
            true => shmem.world().broadcast(dest, source.slice(0..len)?, root),
            false => shmem.world().broadcast_to_others(dest, source.slice(0..len)?, root),
        }?;
        let expected = if me == root && !to_root { vec![0; len] } else { values(root, round, len) };
        assert_eq!(dest.slice(0..len + 1)?.to_vec(), [expected, vec![0]].concat());
        assert_eq!(source.slice(0..len)?.to_vec(), values(me, round, len));
    }
    Ok(())
}

fn collects_join_parts_of_any_lengths(shmem: &Shmem) -> Result<()> {
    let (me, pes) = (shmem.my_pe(), shmem.n_pes());
    let (dest, source) = (shmem.allocate(9001 * pes)?, shmem.allocate(9001 + pes)?);
    for round in 0..2 * LENS.len() {
        let part = |pe| values(pe, round, LENS[(round + pe * (round / LENS.len())) % LENS.len()]);
        let source = source.slice(me..me + part(me).len())?;
        source.write(0, &part(me))?;
        let total = shmem.world().collect(dest, source)?;
        assert_eq!(dest.slice(0..total)?.to_vec(), (0..pes).map(part).collect::<Vec<_>>().concat());
    }
    Ok(())
}

fn tunable_collectives_work(algorithm: Algorithm) -> Result<()> {
    with_algorithm(algorithm, |shmem| {
        barriers_complete_puts(shmem)?;
        broadcasts_come_from_any_root(shmem)?;
        collects_join_parts_of_any_lengths(shmem)
    })
}

#[test]
fn barrier_broadcast_and_collect_work_by_default() -> Result<()> {
    tunable_collectives_work(Algorithm::Auto)
}

#[test]
fn barrier_broadcast_and_collect_work_linearly() -> Result<()> {
    tunable_collectives_work(Algorithm::Linear)
}

#[test]
fn barrier_broadcast_and_collect_work_along_trees() -> Result<()> {
    tunable_collectives_work(Algorithm::Tree)
}

#[test]
fn a_root_that_runs_ahead_overwrites_no_message() -> Result<()> {
    everywhere(|shmem| {
        let word = shmem.allocate::<usize>(1)?;
        // More messages than their numbers can tell apart, with answers at uneven distances.
        for round in 0..600 {
            word.write(0, &[round + shmem.my_pe()])?;
            shmem.world().broadcast(word, word, 0)?;
            assert_eq!(word.to_vec(), [round]);
            if round.isqrt().pow(2) == round {
                shmem.world().sync()?;
            }
        }
        Ok(())
    })
}

#[test]
fn alltoall_transposes_blocks() -> Result<()> {
    everywhere(|shmem| {
        let (me, pes) = (shmem.my_pe(), shmem.n_pes());
        let (dest, source) = (shmem.allocate(9001 * pes)?, shmem.allocate(9001 * pes)?);
        for len in LENS {
            source
                .write(0, &(0..pes).map(|to| values(me, to, len)).collect::<Vec<_>>().concat())?;
            shmem.world().alltoall(dest, source, len)?;
            let expected: Vec<_> = (0..pes).flat_map(|from| values(from, me, len)).collect();
            assert_eq!(dest.slice(0..len * pes)?.to_vec(), expected);
        }
        source.write(0, &values(me, 0, 4 * pes))?;
        dest.write(0, &vec![0; 6 * pes])?;
        shmem.world().alltoall_strided(dest, source, Strides { dest: 3, source: 2 }, 2)?;
        let block =
            |from| [4 * me, 4 * me + 2].map(|index| [values(from, 0, 4 * pes)[index], 0, 0]);
        assert_eq!(
            dest.slice(0..6 * pes)?.to_vec(),
            (0..pes).flat_map(block).flatten().collect::<Vec<_>>()
        );
        Ok(())
    })
}

#[test]
fn reductions_match_a_serial_fold_also_in_place() -> Result<()> {
    type Fold = fn(u32, u32) -> u32;
    let folds: [(Op, Fold); 3] =
        [(Op::Product, u32::wrapping_mul), (Op::Min, u32::min), (Op::BitXor, |a, b| a ^ b)];
    everywhere(|shmem| {
        let (apart, source) = (shmem.allocate(70_001)?, shmem.allocate(70_001)?);
        for (round, len) in LENS.into_iter().chain([70_001, 255]).enumerate() {
            let ((op, fold), dest) = (folds[round % 3], [apart, source][round % 2]);
            source.write(0, &values(shmem.my_pe(), round, len))?;
            shmem.world().reduce(op, dest, source.slice(0..len)?)?;
            let parts = (0..shmem.n_pes()).map(|pe| values(pe, round, len));
            let expected = parts.reduce(|a, b| a.iter().zip(b).map(|(&a, b)| fold(a, b)).collect());
            assert_eq!(Some(dest.slice(0..len)?.to_vec()), expected);
        }
        Ok(())
    })
}

#[test]
fn every_pe_gets_the_same_bits_of_an_inexact_sum() -> Result<()> {
    everywhere(|shmem| {
        for len in [3, 500] {
            let sums = shmem.allocate::<Complex<f64>>(len)?;
            let term = |pe: usize| Complex::new(0.1 * (pe + 1) as f64, 1e9 / (pe + 3) as f64);
            sums.write(0, &vec![term(shmem.my_pe()); len])?;
            shmem.world().reduce(Op::Sum, sums, sums)?;
            shmem.barrier_all()?;
            let first = sums.get_one(len - 1, 0)?;
            assert_eq!(sums.to_vec(), vec![first; len]);
            assert!((first - (0..shmem.n_pes()).map(term).sum::<Complex<f64>>()).norm() < 1e-5);
        }
        Ok(())
    })
}

#[test]
fn a_collective_that_pes_disagree_on_fails_on_all_and_spares_other_teams() -> Result<()> {
    everywhere_with(&[2, 5], &Settings::default(), |shmem| {
        let (array, odd_one) = (shmem.allocate::<u32>(2000)?, shmem.my_pe() == 1);
        for case in 0..5 {
            let team = shmem.world().split_strided(0, 1, shmem.n_pes())?.expect("all are in it");
            let sum = |len| team.reduce(Op::Sum, array, array.slice(0..len)?);
            let outcome = match case {
                0 if odd_one => team.sync(),
                1 if odd_one => sum(2000),
                2 if odd_one => team.reduce(Op::Max, array, array.slice(0..4)?),
                3 if odd_one => team.reduce(Op::Sum, array.slice(0..3)?, array.slice(0..4)?),
                4 => team.broadcast(array, array, 77),
                _ => sum(4),
            };
            assert!(outcome.is_err(), "case {case}");
            if case == 4 {
                assert_refused(team.sync(), ErrorClass::Rank, &["unusable", "broadcast", "PE 77"]);
            }
            shmem.barrier_all()?;
        }
        Ok(())
    })
}
