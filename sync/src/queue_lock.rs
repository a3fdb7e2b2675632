//! A first-come, first-served lock for ranks on any nodes: the queue of Mellor-Crummey and Scott.
//!
//! One rank holds the *tail*, which names the last rank in the queue. Each rank has a [`Link`] in
//! its own memory, and waits only on that. A rank is named by its number plus one, and no one by zero.
//!
//! | bits of a link | meaning | set by |
//! |---|---|---|
//! | 0..30 | the rank behind this one | that rank |
//! | 30 | the rank in front has handed the lock over | that rank |
//! | 31 | a thread of this rank holds the lock or waits for it | this rank |
//!
//! Other ranks add to a link only while its owner waits for that, and the owner changes it only
//! at other times. So the owner's atomics and the peers' need not be atomic against each other.

use crate::primitives::{AtomicU32, Ordering};

const NO_ONE: u32 = 0;
const NEXT: u32 = GRANTED - 1;
const GRANTED: u32 = 1 << 30;
const QUEUED: u32 = 1 << 31;

/// How a rank reaches the words of one lock that may lie on other nodes, and how it waits.
pub trait Peers {
    /// Why a peer could not be reached.
    type Error;
    /// This rank.
    fn rank(&self) -> usize;
    /// Replaces the tail and returns the old one, with acquire and release ordering.
    fn swap_tail(&self, new: u32) -> Result<u32, Self::Error>;
    /// Does the same if the tail is `expected`, and says whether it was.
    fn replace_tail(&self, expected: u32, new: u32) -> Result<bool, Self::Error>;
    /// Adds to the link of `rank` with release ordering, and wakes that rank.
    fn add_to_link(&self, rank: usize, value: u32) -> Result<(), Self::Error>;
    /// Waits until `is_ready`.
    fn wait(&self, whom: Awaited, is_ready: impl Fn() -> bool) -> Result<(), Self::Error>;
}

/// Whom a rank waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// Another of its own threads, which wakes no one when it unlocks.
    OwnThread,
    /// The rank in front of it, to unlock.
    InFront(usize),
    /// The rank that has joined the queue behind it, to give its name.
    Behind,
}

/// The tail, where all ranks reach it by loads and stores.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Tail(AtomicU32);

impl Tail {
    /// [`Peers::swap_tail`].
    #[inline]
    pub fn swap(&self, new: u32) -> u32 {
        self.0.swap(new, Ordering::AcqRel) // [queue-lock]
    }

    /// [`Peers::replace_tail`].
    #[inline]
    pub fn replace(&self, expected: u32, new: u32) -> bool {
        self.0.compare_exchange(expected, new, Ordering::AcqRel, Ordering::Relaxed).is_ok() // [queue-lock]
    }
}

/// One rank's place in the queue of one lock.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Link(AtomicU32);

impl Link {
    /// Waits for the lock and takes it.
    #[inline]
    pub fn lock<P: Peers>(&self, peers: &P) -> Result<(), P::Error> {
        while !self.occupy() {
            peers.wait(Awaited::OwnThread, || !self.is_occupied())?;
        }
        let name = peers.rank() as u32 + 1;
        let Some(in_front) = (peers.swap_tail(name)? as usize).checked_sub(1) else {
            return Ok(());
        };
        peers.add_to_link(in_front, name)?;
        peers.wait(Awaited::InFront(in_front), || self.read() & GRANTED != 0)
    }

    /// Takes the lock if it is free, and says whether it did.
    #[inline]
    pub fn try_lock<P: Peers>(&self, peers: &P) -> Result<bool, P::Error> {
        if !self.occupy() {
            return Ok(false);
        }
        let is_taken = peers.replace_tail(NO_ONE, peers.rank() as u32 + 1)?;
        if !is_taken {
            self.vacate();
        }
        Ok(is_taken)
    }

    /// Passes the lock, which this rank holds, to the next in the queue.
    #[inline]
    pub fn unlock<P: Peers>(&self, peers: &P) -> Result<(), P::Error> {
        if self.read() & NEXT == NO_ONE {
            if peers.replace_tail(peers.rank() as u32 + 1, NO_ONE)? {
                self.vacate();
                return Ok(());
            }
            peers.wait(Awaited::Behind, || self.read() & NEXT != NO_ONE)?;
        }
        let granted = peers.add_to_link((self.read() & NEXT) as usize - 1, GRANTED);
        self.vacate();
        granted
    }

    /// [`Peers::add_to_link`] without the wake-up, where all ranks reach the link by loads and stores.
    #[inline]
    pub fn add(&self, value: u32) {
        self.0.fetch_add(value, Ordering::Release); // [queue-lock]
    }

    /// Whether a thread of this rank holds the lock or waits for it.
    #[inline]
    pub fn is_occupied(&self) -> bool {
        self.0.load(Ordering::Relaxed) & QUEUED != 0
    }

    /// The tail orders the holders, also two threads of one rank, so this and `vacate` order nothing.
    #[inline]
    fn occupy(&self) -> bool {
        self.0.compare_exchange(0, QUEUED, Ordering::Relaxed, Ordering::Relaxed).is_ok()
    }

    #[inline]
    fn vacate(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    #[inline]
    fn read(&self) -> u32 {
        self.0.load(Ordering::Acquire) // [queue-lock]
    }
}
