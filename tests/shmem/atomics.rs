use crate::{assert_refused, everywhere, everywhere_with, launched, next};
use transom::shmem::{Lock, Settings};
use transom::{ErrorClass, Op, Result};

#[test]
fn each_atomic_returns_the_old_value_and_leaves_the_new() -> Result<()> {
    everywhere(|shmem| {
        let (words, real, pe) = (shmem.allocate::<i32>(3)?, shmem.allocate::<f64>(1)?, next(shmem));
        words.set(1, 12, pe)?;
        shmem.fence()?;
        assert_eq!(words.fetch_add(1, -2, pe)?, 12);
        assert_eq!(words.compare_swap(1, 9, 1, pe)?, 10);
        assert_eq!(words.compare_swap(1, 10, 6, pe)?, 10);
        assert_eq!(words.fetch_and_op(1, Op::BitXor, 3, pe)?, 6);
        assert_eq!(words.swap(1, -1, pe)?, 5);
        assert_eq!((real.swap(0, 0.5, pe)?, real.fetch(0, pe)?), (0.0, 0.5));
        let mut old = [7; 2];
        // SAFETY: the results are left alone until the quiet.
        unsafe {
            words.fetch_and_op_nbi(&raw mut old[0], 1, Op::BitAnd, 8, pe)?;
            words.compare_swap_nbi(&raw mut old[1], 2, 0, 4, pe)?;
        }
        shmem.barrier_all()?;
        assert_eq!((old, words.to_vec()), ([-1, 0], vec![0, 8, 4]));
        assert_refused(real.accumulate(0, Op::BitOr, 1.0, pe), ErrorClass::Op, &["BitOr"]);
        Ok(())
    })
}

#[test]
fn an_atomic_on_an_array_reaches_all_its_numbers() -> Result<()> {
    everywhere(|shmem| {
        let (pairs, pe) = (shmem.allocate::<[u64; 2]>(2)?, next(shmem));
        pairs.set(1, [1, 2], pe)?;
        pairs.add(1, [10, 20], pe)?;
        shmem.fence()?;
        assert_eq!(pairs.fetch_add(1, [100, 200], pe)?, [11, 22]);
        assert_eq!(pairs.compare_swap(1, [111, 0], [3, 4], pe)?, [111, 222]);
        assert_eq!(pairs.compare_swap(1, [111, 222], [5, 6], pe)?, [111, 222]);
        assert_eq!(pairs.swap(1, [7, 8], pe)?, [5, 6]);
        assert_eq!([pairs.fetch(0, pe)?, pairs.fetch(1, pe)?], [[0, 0], [7, 8]]);
        Ok(())
    })
}

#[test]
fn no_ticket_is_handed_out_twice() -> Result<()> {
    everywhere(|shmem| {
        const EACH: usize = 200;
        let all = EACH * shmem.n_pes();
        let (counter, seen) = (shmem.allocate::<usize>(1)?, shmem.allocate::<u8>(all)?);
        (0..EACH).try_for_each(|_| seen.add(counter.fetch_add(0, 1, 0)?, 1, 0))?;
        shmem.barrier_all()?;
        assert_eq!(seen.to_vec(), vec![u8::from(shmem.my_pe() == 0); all]);
        Ok(())
    })
}

#[test]
fn a_lock_excludes_and_its_release_completes_puts() -> Result<()> {
    everywhere_with(&[1, 2, 2, 3, 3, 3, 4, 7], &Settings::default(), |shmem| {
        const ROUNDS: usize = 25;
        let (words, total) = (shmem.allocate::<u64>(2)?, shmem.allocate::<usize>(2)?);
        for round in 0..2 * ROUNDS {
            let (which, keeper) = (round % 2, shmem.n_pes() - 1);
            let lock = Lock::new(words.slice(which..which + 1)?)?;
            if round % 3 > 0 || !lock.try_set()? {
                lock.set()?;
            }
            total.put_nbi(which, &[total.get_one(which, keeper)? + 1], keeper)?;
            lock.clear()?;
        }
        shmem.barrier_all()?;
        assert_eq!(total.get_one(0, shmem.n_pes() - 1)?, ROUNDS * shmem.n_pes());
        assert_eq!(total.get_one(1, shmem.n_pes() - 1)?, ROUNDS * shmem.n_pes());
        assert_eq!(words.to_vec(), [0, 0]);
        Ok(())
    })
}

#[test]
fn a_held_lock_cannot_be_taken_nor_a_free_one_cleared() -> Result<()> {
    everywhere(|shmem| {
        let lock = Lock::new(shmem.allocate(1)?)?;
        assert_refused(lock.clear(), ErrorClass::RmaSync, &["does not hold"]);
        let holds = shmem.my_pe() == shmem.n_pes() - 1;
        assert!(!holds || lock.try_set()?);
        shmem.barrier_all()?;
        assert!(!lock.try_set()?);
        shmem.barrier_all()?;
        if !holds {
            while !lock.try_set()? {}
        }
        lock.clear()
    })
}

#[test]
fn a_lock_excludes_the_threads_of_one_pe_too() -> Result<()> {
    launched(|shmem| {
        let (lock, total) = (Lock::new(shmem.allocate(1)?)?, shmem.allocate::<usize>(1)?);
        let count = || {
            lock.set()?;
            total.put_one(0, total.get_one(0, 0)? + 1, 0)?;
            lock.clear()
        };
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..20).try_for_each(|_| count()).unwrap());
            }
        });
        shmem.barrier_all()?;
        assert_eq!(total.get_one(0, 0)?, 60 * shmem.n_pes());
        Ok(())
    })
}
