//! No test here has a barrier between its collectives, and each rewrites its buffers at once.

use crate::{assert_refused, everywhere, everywhere_with, values};
use transom::shmem::{Settings, Shmem, Strides};
use transom::{Complex, ErrorClass, Op, Result};

/// In elements of four bytes: on both sides of what fits in a slot.
const LENS: [usize; 8] = [0, 1, 64, 65, 1014, 1015, 3, 9001];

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

#[test]
fn barrier_broadcast_and_collect_work() -> Result<()> {
    everywhere_with(&[1, 2, 9], &Settings::default(), |shmem| {
        barriers_complete_puts(shmem)?;
        broadcasts_come_from_any_root(shmem)?;
        collects_join_parts_of_any_lengths(shmem)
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
fn scans_sum_the_pes_before_also_in_place() -> Result<()> {
    everywhere(|shmem| {
        let (me, apart, source) = (shmem.my_pe(), shmem.allocate(9001)?, shmem.allocate(9001)?);
        for (round, len) in [3, 9001].into_iter().flat_map(|len| [len; 4]).enumerate() {
            let (dest, is_inclusive) = ([apart, source][round % 2], round / 2 % 2 == 0);
            source.write(0, &values(me, round, len))?;
            match is_inclusive {
                true => shmem.world().sum_inscan(dest, source.slice(0..len)?),
                false => shmem.world().sum_exscan(dest, source.slice(0..len)?),
            }?;
            let expected = (0..me + usize::from(is_inclusive)).fold(vec![0; len], |sum, pe| {
                sum.iter().zip(values(pe, round, len)).map(|(a, b)| a + b).collect()
            });
            assert_eq!(dest.slice(0..len)?.to_vec(), expected);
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
fn every_pair_of_different_collectives_fails_on_all_pes_and_the_team_goes_on() -> Result<()> {
    everywhere_with(&[2], &Settings::default(), |shmem| {
        let (array, team) = (shmem.allocate::<u32>(2000)?, shmem.world());
        let (short, pes) = (array.slice(0..4)?, shmem.n_pes());
        let calls: [&dyn Fn() -> Result<()>; 16] = [
            &|| shmem.barrier_all(),
            &|| team.split_strided(0, 1, pes).map(drop),
            &|| team.split_strided(0, 1, 1).map(drop),
            &|| team.split_2d(1).map(drop),
            &|| shmem.allocate::<u8>(1).map(drop),
            &|| shmem.reallocate(array, 2000).map(drop),
            &|| shmem.free(array),
            &|| team.broadcast(array, array, 0),
            &|| team.broadcast(array, array, 77),
            &|| team.collect(array, short).map(drop),
            &|| team.alltoall(array, array, 1),
            &|| team.reduce(Op::Sum, array, array),
            &|| team.reduce(Op::Sum, array, short),
            &|| team.reduce(Op::Max, array, short),
            &|| team.reduce(Op::Sum, array.slice(0..3)?, short),
            &|| team.sum_inscan(array, short),
        ];
        for (first, second) in
            (0..calls.len()).flat_map(|first| (0..first).map(move |second| (first, second)))
        {
            let outcome = calls[if shmem.my_pe() == second % pes { first } else { second }]();
            assert!(outcome.is_err(), "calls {first} and {second}");
        }
        let too_short = team.collect(if shmem.my_pe() == 0 { short } else { array }, short);
        assert_refused(too_short, ErrorClass::Truncate, &["do not fit into 16"]);
        shmem.barrier_all()
    })
}
