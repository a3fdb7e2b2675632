//! The fence barrier: each rank writes its own word and reads others'.
//!
//! No word has two writers, the reads overlap, and a waiter can tell who is missing. A word also
//! says which call its rank is in, so a fence against a free is seen and not waited for. A round
//! then fails on every rank, and the next one starts afresh.
//!
//! | bits | meaning |
//! |---|---|
//! | 0..8 | the call, or [`Arrival::FAILED`] |
//! | 8..32 | how many rounds in a row failed just before this one |
//! | 32..64 | the round, wrapping |
//!
//! A rank cannot pass a round without the others, but it can fail any number. So a rank that is
//! ahead has passed my round exactly if its run of failures does not reach back to it.

use crate::primitives::{AtomicU64, Ordering, fence};

const CALL: u64 = 0xff;
const ONE_FAILURE: u64 = 1 << 8;
const FAILURES: u64 = 0xffff_ff00;
const ONE_ROUND: u64 = 1 << 32;

/// One rank's word.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Arrival(AtomicU64);

/// Where another rank stands in this rank's round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrived {
    /// It has not reached the round.
    No,
    /// It made the same call; what it wrote before is visible.
    Yes,
    /// It reached the round in this other call. The round has failed.
    InCall(u8),
}

impl Arrival {
    /// The call of a rank that has given the round up.
    pub const FAILED: u8 = 0xff;

    /// Enters the next round, and returns the ticket to [`check`](Self::check) the others with.
    ///
    /// Of the ranks that check once right after this, at least one finds that all have arrived.
    /// Each that does must ring the others' doorbells.
    #[inline]
    pub fn arrive(&self, call: u8) -> u64 {
        let ticket = self.next_ticket(call);
        self.0.store(ticket, Ordering::Release); // [barrier-data]
        fence(Ordering::SeqCst); // [barrier-last]
        ticket
    }

    /// The ticket that [`arrive`](Self::arrive) will give. A rank that checks others with it before it
    /// arrives speaks for them too, so ranks can form a tree in which all check only the root.
    #[inline]
    pub fn next_ticket(&self, call: u8) -> u64 {
        let last = self.0.load(Ordering::Relaxed);
        let failures = match last as u8 {
            Self::FAILED => ((last & FAILURES) + ONE_FAILURE).min(FAILURES),
            _ => 0,
        };
        (last & !(FAILURES | CALL)).wrapping_add(ONE_ROUND) | failures | u64::from(call)
    }

    /// Gives up the round of `ticket`, which cannot pass. The
    /// others' doorbells must be rung.
    pub fn fail(&self, ticket: u64) {
        // A rank still in the previous round gets its data through the fence in that round's `arrive`.
        self.0.store(ticket | u64::from(Self::FAILED), Ordering::Relaxed);
    }

    /// Whether the owner of this word has joined the round of `ticket`.
    #[inline]
    pub fn check(&self, ticket: u64) -> Arrived {
        let theirs = self.0.load(Ordering::Acquire); // [barrier-data]
        let failures = ((theirs & FAILURES) / ONE_FAILURE) as i32;
        match ((theirs >> 32) as i32).wrapping_sub((ticket >> 32) as i32) {
            ..0 => Arrived::No,
            0 if theirs as u8 == ticket as u8 => Arrived::Yes,
            0 => Arrived::InCall(theirs as u8),
            ahead if ahead > failures => Arrived::Yes,
            _ => Arrived::InCall(Self::FAILED),
        }
    }
}

#[cfg(test)]
impl Arrival {
    /// A word that is `rounds` short of the wrap.
    #[allow(dead_code, reason = "only the models use it")]
    pub(crate) fn before_wrap(rounds: u32) -> Self {
        Self(AtomicU64::new(u64::from(rounds.wrapping_neg()) * ONE_ROUND))
    }
}
