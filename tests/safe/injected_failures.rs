//! Random safe programs, with a failure at each of their steps in turn. A fetch that says `Ok` must
//! have brought the right data, and no buffer may change once its borrow has ended.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;

use transom::{Epoch, Error, ErrorClass, LockKind, Op, Result, Window, World};
use transom_testkit::simulation::Simulation;

const RANKS: usize = 3;
const STEPS: usize = 5;
/// Enough for a fetch to take several packets.
const LEN: usize = 12_000;
const RETURNED: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Failure {
    Mismatch,
    ClosureError,
    Panic,
    Death,
}

struct Rank<'a> {
    world: &'a World,
    random: fastrand::Rng,
    /// Every buffer whose borrow has ended, filled with `RETURNED`.
    returned: Vec<Vec<u64>>,
    faults: &'a Mutex<Vec<String>>,
}

impl Rank<'_> {
    /// Runs one epoch of the given kind, with a fetch from the next rank.
    fn step(&mut self, window: &mut Window<u64>, kind: u8, failure: Option<Failure>) -> Result<()> {
        let (world, rank) = (self.world, self.world.rank());
        let (next, previous) = ((rank + 1) % RANKS, (rank + RANKS - 1) % RANKS);
        let mut buffer = vec![0; self.random.usize(1..=LEN)];
        let fetch = Fetch { world, next, form: self.random.u8(0..4), failure };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| match kind {
            _ if failure == Some(Failure::Mismatch) => window.barrier().and(Err(injected())),
            0 => window.fence(|epoch| fetch.run(epoch, &mut buffer)),
            1 => window.fence(|epoch| fetch.run(epoch, &mut buffer).and_then(|()| epoch.fence())),
            2 => {
                let group = |rank| world.group().include(&[rank]);
                window.pscw(&group(previous)?, &group(next)?, |epoch| fetch.run(epoch, &mut buffer))
            }
            3 => window.lock(LockKind::Shared, next, |epoch| fetch.run(epoch, &mut buffer)),
            4 => {
                window.lock_lazily(LockKind::Exclusive, next, |epoch| fetch.run(epoch, &mut buffer))
            }
            5 => window.lock_all_lazily(|epoch| fetch.run(epoch, &mut buffer)),
            _ => window.lock_each([], |epoch| fetch.run(epoch, &mut buffer)),
        }));
        let outcome = outcome.unwrap_or_else(|_| Err(injected()));
        if outcome.is_ok() && buffer.iter().any(|&word| word != next as u64 + 1) {
            self.faults
                .lock()
                .unwrap()
                .push(format!("rank {rank} got wrong data in a step of kind {kind}"));
        }
        buffer.fill(RETURNED);
        self.returned.push(buffer);
        outcome
    }
}

struct Fetch<'a> {
    world: &'a World,
    next: usize,
    form: u8,
    failure: Option<Failure>,
}

impl Fetch<'_> {
    fn run<'env, K>(&self, epoch: &Epoch<'env, u64, K>, buffer: &'env mut [u64]) -> Result<()> {
        match self.form {
            0 => epoch.get(self.next, 0, buffer)?,
            1 => _ = epoch.get_deferred(self.next, 0, buffer)?,
            2 => _ = epoch.get_accumulate_deferred(self.next, 0, &[], buffer, Op::NoOp)?,
            _ => epoch.batch(|batch| {
                batch.get_deferred(self.next, 0, buffer).and_then(|_| self.fail())
            })?,
        }
        self.fail()
    }

    fn fail(&self) -> Result<()> {
        match self.failure {
            Some(Failure::ClosureError) => Err(injected()),
            Some(Failure::Panic) => panic::resume_unwind(Box::new(())),
            Some(Failure::Death) => {
                self.world.clone().abandon();
                Err(injected())
            }
            _ => Ok(()),
        }
    }
}

fn injected() -> Error {
    Error::new(ErrorClass::Other, "injected")
}

/// What went wrong, and how many buffers were watched.
fn run(seed: u64, failure: Failure, failing_step: usize) -> (Vec<String>, usize) {
    let (faults, watched) = (Mutex::new(Vec::new()), Mutex::new(0));
    let mut random = fastrand::Rng::with_seed(seed);
    let mut kinds: Vec<u8> = (0..STEPS).map(|_| random.u8(0..6)).collect();
    if failure == Failure::Mismatch {
        kinds[failing_step] %= 2;
    }
    let failing_rank = random.usize(..RANKS);
    let program = |world: &World| {
        let random = fastrand::Rng::with_seed(seed + world.rank() as u64);
        let mut rank = Rank { world, random, returned: Vec::new(), faults: &faults };
        let mut window = world.create(vec![world.rank() as u64 + 1; LEN])?;
        let here = |step| ((step, world.rank()) == (failing_step, failing_rank)).then_some(failure);
        let outcome =
            (0..STEPS).try_for_each(|step| rank.step(&mut window, kinds[step], here(step)));
        // A program may go on after an error, with epochs that need no other rank.
        for kind in (3..=6).rev().filter(|_| outcome.is_err()) {
            let _ = rank.step(&mut window, kind, None);
        }
        // The window stays until the late answers are in.
        let outcome = if outcome.is_ok() { window.barrier() } else { outcome };
        let _ = outcome.map_err(|_| window.lock_all(|epoch| epoch.flush_all()));
        window.abandon();
        let _ = (world.barrier(), world.barrier());
        *watched.lock().unwrap() += rank.returned.len();
        if rank.returned.iter().flatten().any(|&word| word != RETURNED) {
            faults
                .lock()
                .unwrap()
                .push(format!("a buffer of rank {} changed after its borrow", world.rank()));
        }
        Ok(())
    };
    let ranks_per_node = [1, RANKS][seed as usize % 2];
    let job = Simulation::new(RANKS, seed).ranks_per_node(ranks_per_node).run(program);
    let mut faults = faults.into_inner().unwrap();
    faults.extend(job.err().filter(|_| failure != Failure::Death).map(|error| error.to_string()));
    (faults, watched.into_inner().unwrap())
}

#[test]
fn no_failure_at_any_step_gives_wrong_data_or_a_late_write() {
    for failure in [Failure::Mismatch, Failure::ClosureError, Failure::Panic, Failure::Death] {
        for (seed, step) in (0..6).flat_map(|seed| (0..STEPS).map(move |step| (seed, step))) {
            let (faults, watched) = run(seed, failure, step);
            assert!(faults.is_empty(), "{failure:?} at step {step} of seed {seed}: {faults:?}");
            assert!(watched > step, "{failure:?} at step {step} of seed {seed} ran nothing");
        }
    }
}
