//! A window over any kind of memory, with safe calls on 64-bit words, so that cases stay short.

use std::ops::Deref;
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst, fence};
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::Pod;

use super::memory::{Block, Memory};
use super::trial::{PATIENCE, Trial, ensure, same_items};
use transom::Result;
use transom::raw::{
    Assertions, Buffer, Datatype, Element, Hints, LockKind, Op, Request, TableKind, Target, Window,
    racing_copy,
};

/// No assertions.
pub(super) const NONE: Assertions = Assertions::empty();

/// The ways to open an access epoch to a neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Epoch {
    Fence,
    Pscw,
    Shared,
    Exclusive,
    LockAll,
}

impl Epoch {
    pub const ALL: [Self; 5] =
        [Self::Fence, Self::Pscw, Self::Shared, Self::Exclusive, Self::LockAll];
}

/// Where a fetching operation leaves its result.
pub(super) struct Fetch {
    words: Arc<[AtomicU64]>,
    pub request: Request,
}

impl Fetch {
    /// The result, once something has completed the operation.
    pub fn words(&self) -> Vec<u64> {
        self.words.iter().map(|word| word.load(Relaxed)).collect()
    }
}

pub(super) struct Fixture<'a> {
    // First, so that a failed case abandons the window before the memory below goes.
    window: Window,
    trial: &'a Trial<'a>,
    /// This rank's memory, if the window did not allocate it.
    block: Option<Block<'a>>,
    results: Mutex<Vec<Arc<[AtomicU64]>>>,
    bytes: usize,
    /// By rank: the displacement of its first byte. Empty unless the window is dynamic.
    addresses: Vec<u64>,
}

impl Deref for Fixture<'_> {
    type Target = Window;

    fn deref(&self) -> &Window {
        &self.window
    }
}

impl<'a> Fixture<'a> {
    /// Collective. A zeroed window of `bytes` bytes. A dynamic one ignores `unit`. It is named after
    /// the caller's place in the source, so that a stuck job says which case it is in.
    #[track_caller]
    pub fn new(
        trial: &'a Trial<'a>,
        memory: Memory,
        bytes: usize,
        unit: usize,
        hints: &Hints,
    ) -> Result<Self> {
        let communicator = trial.communicator;
        let block = match memory {
            Memory::Allocate | Memory::Shared => None,
            _ => Some(Block::new(trial.engine(), trial.stack, memory.at(trial.rank), bytes)?),
        };
        trial.barrier()?;
        let mut addresses = Vec::new();
        let window = match &block {
            None if memory == Memory::Shared => {
                Window::allocate_shared(communicator, bytes, unit, hints)?
            }
            None => Window::allocate_zeroed(communicator, bytes, unit, hints)?,
            Some(block) if memory.is_dynamic() => {
                let window = Window::create_dynamic(communicator, hints)?;
                // SAFETY: the block outlives the window.
                unsafe { window.attach(block.base, bytes) }?;
                addresses = trial.gather(&[block.base as u64])?;
                window
            }
            // SAFETY: the block outlives the window.
            Some(block) => unsafe { Window::create(communicator, block.base, bytes, unit, hints) }?,
        };
        window.set_name(&format!("{} memory, {}", memory.name(), Location::caller()));
        Ok(Self { window, trial, block, results: Mutex::default(), bytes, addresses })
    }

    /// This rank's part of `total` rounds of a race, or of many more where they are cheap.
    pub fn rounds(&self, total: usize) -> usize {
        self.trial.share(if self.table() == TableKind::Direct { 25 * total } else { total })
    }

    /// This rank's first byte.
    pub fn local(&self) -> *mut u8 {
        self.block.as_ref().map_or_else(|| self.window.base(), |block| block.base)
    }

    /// The displacement of a byte of `rank`, in a window whose unit is one byte.
    pub fn byte(&self, rank: usize, offset: usize) -> usize {
        self.addresses.get(rank).map_or(0, |&address| address as usize) + offset
    }

    /// The displacement of a word of `rank`, in a window whose unit is one byte.
    pub fn word(&self, rank: usize, word: usize) -> usize {
        self.byte(rank, word * 8)
    }

    /// `count` words of `rank`, from `word` on.
    pub fn target(&self, rank: usize, word: usize, count: usize) -> Target<'static> {
        let datatype = Datatype::of(Element::U64);
        Target { rank, displacement: self.word(rank, word), count, datatype }
    }

    /// Writes this rank's own memory, from its item `index` on.
    pub fn store<T: Pod>(&self, index: usize, items: &[T]) {
        let (offset, len) = (index * size_of::<T>(), size_of_val(items));
        assert!(offset + len <= self.bytes);
        // SAFETY: the range is inside this rank's memory.
        unsafe { racing_copy(self.local().add(offset), items.as_ptr().cast(), len) };
        fence(SeqCst);
    }

    /// Reads this rank's own memory, from its item `index` on.
    pub fn load<T: Pod>(&self, index: usize, count: usize) -> Vec<T> {
        let mut items = bytemuck::zeroed_vec::<T>(count);
        let (offset, len) = (index * size_of::<T>(), size_of_val(&*items));
        assert!(offset + len <= self.bytes);
        fence(SeqCst);
        // SAFETY: the range is inside this rank's memory, and any bytes are a `T`.
        unsafe { racing_copy(items.as_mut_ptr().cast(), self.local().add(offset), len) };
        items
    }

    /// Fails unless this rank's own memory has `expected` at `word`.
    #[track_caller]
    pub fn holds(&self, word: usize, expected: &[u64]) -> Result<()> {
        same_items(&self.load(word, expected.len()), expected)
    }

    /// Serves the peers until one has made this rank's `word` at least `value`.
    #[track_caller]
    pub fn await_word(&self, word: usize, value: u64) -> Result<()> {
        let arrived = || self.load::<u64>(word, 1)[0] >= value;
        let in_time = self.engine().wait_until("a peer's write", Some(PATIENCE), arrived)?;
        ensure(in_time, format_args!("word {word} never reached {value}"))
    }

    pub fn put_words(&self, rank: usize, word: usize, words: &[u64]) -> Result<()> {
        let (from, len) = (words.as_ptr().cast(), size_of_val(words));
        // SAFETY: the origin is a slice, and is free again on return.
        unsafe { self.put_bytes(from, len, rank, self.word(rank, word)) }
    }

    pub fn update(&self, op: Op, rank: usize, word: usize, words: &[u64]) -> Result<()> {
        let (from, at) = (words.as_ptr().cast(), self.word(rank, word));
        // SAFETY: the origin is a slice, and is free again on return.
        unsafe { self.accumulate_elements(from, words.len(), Element::U64, op, rank, at) }
    }

    /// Gives `operation` room for `count` words that lives as long as the window.
    pub fn fetch(
        &self,
        count: usize,
        operation: impl FnOnce(Buffer<'static>) -> Result<Request>,
    ) -> Result<Fetch> {
        let words: Arc<[AtomicU64]> = (0..count).map(|_| AtomicU64::new(u64::MAX)).collect();
        self.results.lock().unwrap_or_else(PoisonError::into_inner).push(Arc::clone(&words));
        let request = operation(buffer(&words))?;
        Ok(Fetch { words, request })
    }

    pub fn get_words(&self, rank: usize, word: usize, count: usize) -> Result<Fetch> {
        let at = self.word(rank, word);
        // SAFETY: the result has `count` words and outlives the window.
        self.fetch(count, |to| unsafe { self.get_bytes(to.address, count * 8, rank, at) })
    }

    pub fn get_update(&self, op: Op, rank: usize, word: usize, words: &[u64]) -> Result<Fetch> {
        let (from, count, at) = (words.as_ptr().cast(), words.len(), self.word(rank, word));
        // SAFETY: the origin is a slice; the result is as long and outlives the window.
        self.fetch(count, |to| unsafe {
            self.get_accumulate_elements(from, to.address, count, Element::U64, op, rank, at)
        })
    }

    /// Waits for the result.
    pub fn finish(&self, fetch: Fetch) -> Result<Vec<u64>> {
        self.engine().wait(fetch.request)?;
        Ok(fetch.words())
    }

    /// A get of one word, waited for.
    pub fn read(&self, rank: usize, word: usize) -> Result<u64> {
        Ok(self.finish(self.get_words(rank, word, 1)?)?[0])
    }

    /// A fetch-and-op, waited for.
    pub fn fetch_op(&self, op: Op, rank: usize, word: usize, value: u64) -> Result<u64> {
        let (from, at) = ((&raw const value).cast(), self.word(rank, word));
        // SAFETY: origin and result are one word each, and the result outlives the window.
        let fetch = self.fetch(1, |to| unsafe {
            self.fetch_and_op(from, to.address, Element::U64, op, rank, at)
        })?;
        Ok(self.finish(fetch)?[0])
    }

    /// A compare-and-swap, waited for. Gives the old value.
    pub fn swap_if(&self, rank: usize, word: usize, expected: u64, new: u64) -> Result<u64> {
        let (new, expected) = ((&raw const new).cast(), (&raw const expected).cast());
        let at = self.word(rank, word);
        // SAFETY: all three are one word each, and the result outlives the window.
        let fetch = self.fetch(1, |to| unsafe {
            self.compare_and_swap(new, expected, to.address, Element::U64, rank, at)
        })?;
        Ok(self.finish(fetch)?[0])
    }

    /// Runs `work` holding a lock on `rank`.
    pub fn locked<T>(
        &self,
        kind: LockKind,
        rank: usize,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.lock(kind, rank, NONE)?;
        let value = work()?;
        self.unlock(rank)?;
        Ok(value)
    }

    /// Collective. Runs `work` in an epoch in which it may address the next rank, or any rank with
    /// a fence or `lock_all`. It sees what the ranks did before, and on return they all see what it did.
    pub fn epoch<T>(&self, epoch: Epoch, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Trial { next, previous, .. } = *self.trial;
        match epoch {
            Epoch::Fence => self.fence(Assertions::NO_PRECEDE)?,
            Epoch::Pscw => {
                self.post(&self.trial.group([previous])?, NONE)?;
                self.start(&self.trial.group([next])?, NONE)?;
            }
            Epoch::Shared | Epoch::Exclusive | Epoch::LockAll => {
                self.barrier()?;
                match epoch {
                    Epoch::Shared => self.lock(LockKind::Shared, next, NONE)?,
                    Epoch::Exclusive => self.lock(LockKind::Exclusive, next, NONE)?,
                    _ => self.lock_all(NONE)?,
                }
            }
        }
        let value = work()?;
        match epoch {
            Epoch::Fence => self.fence(Assertions::NO_SUCCEED)?,
            Epoch::Pscw => self.complete().and_then(|()| self.wait())?,
            Epoch::Shared | Epoch::Exclusive => self.unlock(next).and_then(|()| self.barrier())?,
            Epoch::LockAll => self.unlock_all().and_then(|()| self.barrier())?,
        }
        Ok(value)
    }
}

/// `words` as an origin or result buffer.
pub(super) fn buffer<T>(words: &[T]) -> Buffer<'static> {
    let address = words.as_ptr().cast_mut().cast();
    Buffer { address, count: size_of_val(words) / 8, datatype: Datatype::of(Element::U64) }
}
