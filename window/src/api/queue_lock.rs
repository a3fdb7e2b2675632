//! A first-come, first-served lock in one word of each rank's window memory.

use super::{Signal, Window};
use crate::error::{Error, ErrorClass, Result};
use crate::kernel::{Element, Op};
use crate::progress::Wait;
use crate::table::TableKind;
use transom_sync::{Awaited, Link, Peers, Tail};

/// A lock that one thread of a window's ranks holds at a time, on any nodes. Waiters are served in
/// the order of their arrival, and each waits on its own memory.
///
/// It guards whatever the program says. Flush those accesses before [`unlock`](Self::unlock).
#[derive(Clone, Copy)]
pub struct QueueLock<'w> {
    window: &'w Window,
    /// The word's first half is the tail, on the home rank alone, and its second half is the link.
    displacement: usize,
    home: usize,
    link: &'w Link,
    /// The tail, if every rank uses the processor's atomics on the words, and none the window's.
    tail: Option<&'w Tail>,
}

impl Window {
    /// The queue lock in the aligned 8 bytes at `displacement`, which begin as zeros on every rank
    /// and serve nothing else. All ranks name the same `home`, which holds the end of the queue. The
    /// lock's calls need an epoch on every rank, such as `lock_all`. Local.
    ///
    /// # Safety
    /// The window's memory stays valid while the lock is used.
    #[inline]
    pub unsafe fn queue_lock(&self, displacement: usize, home: usize) -> Result<QueueLock<'_>> {
        let word = self
            .word_of(self.rank(), displacement)
            .ok_or_else(|| no_word(self.rank(), displacement))?;
        let tail = match self.table() == TableKind::Direct && self.is_mapped(home) {
            true => {
                Some(self.word_of(home, displacement).ok_or_else(|| no_word(home, displacement))?)
            }
            false => None,
        };
        let (link, tail) = (&*word.cast::<Link>().add(1), tail.map(|tail| &*tail.cast::<Tail>()));
        Ok(QueueLock { window: self, displacement, home, link, tail })
    }

    /// The aligned word at `displacement` of a rank whose memory is mapped here, if there is one.
    #[inline]
    fn word_of(&self, rank: usize, displacement: usize) -> Option<*mut u64> {
        let member = self.state().member(rank)?;
        let offset = displacement.checked_mul(member.unit)?;
        let word = member.base.wrapping_add(offset).cast::<u64>();
        (offset.checked_add(size_of::<u64>())? <= member.size && word.is_aligned()).then_some(word)
    }
}

impl QueueLock<'_> {
    /// Waits for the lock and takes it. One-sided.
    #[inline]
    pub fn lock(self) -> Result<()> {
        self.link.lock(&Words(self))
    }

    /// Takes the lock if it is free, and says whether it did. One-sided.
    #[inline]
    pub fn try_lock(self) -> Result<bool> {
        // Programs spin on this.
        self.window.engine().progress()?;
        self.link.try_lock(&Words(self))
    }

    /// Passes the lock to the next in line. Any thread of the rank that holds it may. One-sided.
    #[inline]
    pub fn unlock(self) -> Result<()> {
        if !self.is_requested() {
            return Err(Error::new(ErrorClass::RmaSync, "this rank does not hold the lock"));
        }
        self.link.unlock(&Words(self))
    }

    /// Whether a thread of this rank holds the lock or waits for it. Local.
    #[inline]
    pub fn is_requested(self) -> bool {
        self.link.is_occupied()
    }
}

#[cold]
fn no_word(rank: usize, displacement: usize) -> Error {
    let message = format!(
        "a queue lock needs an aligned word, but rank {rank} has none at displacement {displacement}"
    );
    Error::new(ErrorClass::RmaRange, message)
}

struct Words<'w>(QueueLock<'w>);

impl Peers for Words<'_> {
    type Error = Error;

    #[inline]
    fn rank(&self) -> usize {
        self.0.window.rank()
    }

    #[inline]
    fn swap_tail(&self, new: u32) -> Result<u32> {
        if let Some(tail) = self.0.tail {
            return self.0.window.check().map(|()| tail.swap(new));
        }
        let (QueueLock { window, displacement, home, .. }, mut old) = (self.0, 0);
        let (new, to) = ((&raw const new).cast(), (&raw mut old).cast());
        // SAFETY: both are `u32`s, and nothing writes to `old` once the wait has ended.
        window.fetch_blocking(|window| unsafe {
            window.fetch_and_op(new, to, Element::U32, Op::Replace, home, displacement)
        })?;
        Ok(old)
    }

    #[inline]
    fn replace_tail(&self, expected: u32, new: u32) -> Result<bool> {
        if let Some(tail) = self.0.tail {
            return self.0.window.check().map(|()| tail.replace(expected, new));
        }
        let (QueueLock { window, displacement, home, .. }, mut old) = (self.0, 0_u32);
        let [new, test] = [&raw const new, &raw const expected].map(<*const u32>::cast);
        let to = (&raw mut old).cast();
        // SAFETY: all three are `u32`s, and nothing writes to `old` once the wait has ended.
        window.fetch_blocking(|window| unsafe {
            window.compare_and_swap(new, test, to, Element::U32, home, displacement)
        })?;
        Ok(old == expected)
    }

    fn add_to_link(&self, rank: usize, value: u32) -> Result<()> {
        let QueueLock { window, displacement, tail, .. } = self.0;
        if let Some(member) = tail.and_then(|_| window.state().member(rank)) {
            let word =
                window.word_of(rank, displacement).ok_or_else(|| no_word(rank, displacement))?;
            // SAFETY: the word is aligned and mapped, and its second half is that rank's link.
            unsafe { &*word.cast::<Link>().add(1) }.add(value);
            member.doorbell().ring();
            return Ok(());
        }
        // A link never overflows, so the tail beside it stays as it is.
        let value = bytemuck::must_cast([0, value]);
        window.notify(rank, Signal::Add { displacement, value })
    }

    fn wait(&self, whom: Awaited, is_ready: impl Fn() -> bool) -> Result<()> {
        let window = self.0.window;
        let what = || match whom {
            Awaited::OwnThread => format!("this rank to release a queue lock of {window:?}"),
            Awaited::InFront(rank) => format!("rank {rank} to release a queue lock of {window:?}"),
            Awaited::Behind => format!("the next in line for a queue lock of {window:?}"),
        };
        let wait = Wait { is_announced: whom != Awaited::OwnThread, ..window.local.waiting(&what) };
        window.progress().wait(wait, |_| Ok(is_ready())).map(drop)
    }
}
