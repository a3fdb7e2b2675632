//! One run of one case on one kind of memory, and how its failure reaches every rank.
//!
//! A rank that fails drops its windows, which ends its peers' waits on them, and goes to the verdict.
//! [`Trial::barrier`] is a verdict too, so peers that wait there meet it. A case therefore starts
//! every other collective of the communicator with a barrier, as the helpers here do.

use std::fmt::{Debug, Display};
use std::panic::Location;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use super::fixture::Fixture;
use super::memory::{Memory, Stack};
use transom::raw::{Communicator, Element, Engine, ErrorClass, Group, Hints, Op};
use transom::{Error, Result};

/// How long a case waits for what must happen. Generous, because ranks may outnumber cores.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Trial<'a> {
    pub communicator: &'a Communicator,
    pub memory: Memory,
    pub rank: usize,
    pub size: usize,
    /// This rank's neighbours in a ring.
    pub next: usize,
    pub previous: usize,
    pub stack: &'a Stack,
    /// Every rank of the communicator has learnt of a failure.
    settled: AtomicBool,
}

impl<'a> Trial<'a> {
    pub fn new(communicator: &'a Communicator, memory: Memory, stack: &'a Stack) -> Self {
        let (rank, size) = (communicator.rank(), communicator.size());
        let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
        Self { communicator, memory, rank, size, next, previous, stack, settled: false.into() }
    }

    /// Collective. Runs `case`, and gives every rank the same outcome.
    pub fn run(&self, case: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let outcome = case(self);
        if self.settled.load(Relaxed) {
            return outcome;
        }
        let rank = self.communicator.group().world_rank(self.rank);
        let named = |error: Error| Error::new(error.class(), format!("rank {rank}: {error}"));
        verdict(self.communicator, outcome.map_err(named))
    }

    pub fn engine(&self) -> &Engine {
        self.communicator.engine()
    }

    /// Collective. Fails if another rank has failed.
    pub fn barrier(&self) -> Result<()> {
        verdict(self.communicator, Ok(())).inspect_err(|_| self.settled.store(true, Relaxed))
    }

    /// Collective. All ranks' `words`, in rank order.
    pub fn gather(&self, words: &[u64]) -> Result<Vec<u64>> {
        self.barrier()?;
        let gathered = self.communicator.allgather_varying(bytemuck::cast_slice(words))?;
        Ok(bytemuck::pod_collect_to_vec(&gathered.concat()))
    }

    /// Collective. A zeroed window of `words` 64-bit words, whose displacement unit is one byte.
    #[track_caller]
    pub fn window(&self, words: usize) -> Result<Fixture<'_>> {
        Fixture::new(self, self.memory, words * 8, 1, &Hints::default())
    }

    /// The group of these ranks of the communicator; they may repeat.
    pub fn group(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Group> {
        let mut ranks: Vec<usize> = ranks.into_iter().collect();
        ranks.sort_unstable();
        ranks.dedup();
        self.communicator.group().include(&ranks)
    }

    /// Whether this rank shares a node with `rank` of the communicator.
    pub fn is_local(&self, rank: usize) -> bool {
        self.node_of(rank) == self.node_of(self.rank)
    }

    pub fn node_of(&self, rank: usize) -> usize {
        self.engine().node_of(self.communicator.group().world_rank(rank))
    }

    /// This rank's part of `total` rounds of work, so that a case's cost does not grow with the job.
    pub fn share(&self, total: usize) -> usize {
        total.div_ceil(self.size)
    }

    /// Repeats `attempt` until it gives true. Serves no one itself.
    #[track_caller]
    pub fn repeat_until(&self, mut attempt: impl FnMut() -> Result<bool>) -> Result<()> {
        let started = Instant::now();
        while !attempt()? {
            ensure(started.elapsed() < PATIENCE, format_args!("no success in {PATIENCE:?}"))?;
            thread::yield_now();
        }
        Ok(())
    }

    /// Lets the peers get ahead, in real and in simulated time, while serving them.
    pub fn dawdle(&self) {
        for _ in 0..3 {
            thread::sleep(Duration::from_micros(200));
            for _ in 0..4 {
                self.engine().poll();
            }
        }
    }
}

/// Collective. Gives all ranks one rank's error, preferring a cause to the aborts that followed it.
pub(super) fn verdict(communicator: &Communicator, outcome: Result<()>) -> Result<()> {
    let weight = match &outcome {
        Ok(()) => 0,
        Err(error) if error.class() == ErrorClass::ProcAborted => 1,
        Err(_) => 2,
    };
    let mut heaviest = [weight];
    communicator.allreduce(&mut heaviest, Element::U8, Op::Max)?;
    if heaviest == [0] {
        return Ok(());
    }
    let mine = outcome.err().filter(|_| heaviest == [weight]).map(|error| error.to_string());
    let all = communicator.allgather_varying(mine.unwrap_or_default().as_bytes())?;
    let first = all.into_iter().find(|message| !message.is_empty()).unwrap_or_default();
    Err(Error::new(ErrorClass::Other, String::from_utf8_lossy(&first)))
}

/// Fails, naming the check's place in the source, unless `holds`.
#[track_caller]
pub(super) fn ensure(holds: bool, otherwise: impl Display) -> Result<()> {
    if holds {
        return Ok(());
    }
    Err(Error::new(ErrorClass::Other, format!("{otherwise} ({})", Location::caller())))
}

#[track_caller]
pub(super) fn same<T: PartialEq + Debug>(found: T, expected: T) -> Result<()> {
    ensure(found == expected, format_args!("found {found:?} instead of {expected:?}"))
}

/// Like [`same`], but names only the first item that differs.
#[track_caller]
pub(super) fn same_items<T: PartialEq + Debug>(found: &[T], expected: &[T]) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    let index = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
    let (found, expected) = (found.get(index), expected.get(index));
    ensure(false, format_args!("item {index} is {found:?} instead of {expected:?}"))
}

/// Fails unless `outcome` is an error of `class` whose message has all of `numbers`.
#[track_caller]
pub(super) fn refused<T>(outcome: Result<T>, class: ErrorClass, numbers: &[usize]) -> Result<()> {
    let Err(error) = outcome else {
        return ensure(false, format_args!("a call succeeded that must fail with {class:?}"));
    };
    let (message, found) = (error.to_string(), error.class());
    ensure(found == class, format_args!("\"{message}\" is {found:?} instead of {class:?}"))?;
    let names = |number: &usize| {
        let mut words = message.split(|letter: char| !letter.is_ascii_alphanumeric());
        words.any(|word| word == number.to_string() || word == format!("{number:#x}"))
    };
    ensure(numbers.iter().all(names), format_args!("\"{message}\" lacks one of {numbers:?}"))
}

/// `words` words that differ from those of any other `seed`, and from zero.
pub(super) fn pattern(seed: usize, words: usize) -> Vec<u64> {
    let first = (seed as u64 + 1) << 32;
    (first..first + words as u64).map(|word| word.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect()
}
