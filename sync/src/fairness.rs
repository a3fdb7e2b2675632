//! The bound on barging: a waiter that has starved for a millisecond claims the next turn.
//!
//! Conflicting attempts hold back while a claim stands. A claim carries its own deadline and is
//! followed by an equal pause, so a claimant that is stopped, or that waits for a holder which in
//! turn waits for the ranks held back, delays them and cannot block them. Its length grows with
//! the wait, so it outlasts long holders, and an older waiter's claim replaces a younger one's.
//!
//! This is advice alone: exclusion never depends on it. Times are microseconds of a clock that
//! the whole node shares.

use crate::lock::Want;
use crate::primitives::{AtomicU64, Ordering};

const STARVING: u64 = 1_000;
const LONGEST_CLAIM: u64 = 1_000_000;
/// The bits below the deadline: two for the kind of lock, the rest for its target.
const WANT_BITS: u32 = 16;

/// The claim of a node's oldest starving waiter, or zero.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Claim(AtomicU64);

/// One waiter's standing in the queue.
#[derive(Debug)]
pub struct Claimant {
    want: Want,
    since: u64,
    next_claim: u64,
    claimed: u64,
}

impl Claim {
    /// Whether anyone may be starving. If not, an attempt needs no clock and no [`Claimant`].
    #[inline(always)]
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed) != 0
    }

    /// Whether the starving waiter needs `held` to be released. Its holder must then not hold back,
    /// or each would wait for the other.
    pub fn waits_for(&self, held: Want) -> bool {
        let standing = self.0.load(Ordering::Relaxed);
        standing != 0 && conflict(standing, encode(held))
    }

    fn clear(&self, word: u64) {
        let _ = self.0.compare_exchange(word, 0, Ordering::Relaxed, Ordering::Relaxed);
    }
}

impl Claimant {
    /// A waiter that begins to wait `now`.
    pub fn new(want: Want, now: u64) -> Self {
        Self { want, since: now, next_claim: now + STARVING, claimed: 0 }
    }

    /// Whether this waiter may make an attempt. Claims a turn for it if it is starving.
    pub fn may_attempt(&mut self, claim: &Claim, now: u64) -> bool {
        if now >= self.next_claim {
            let length = (now - self.since).min(LONGEST_CLAIM);
            let mine = (now + length) << WANT_BITS | encode(self.want);
            if claim.0.fetch_max(mine, Ordering::Relaxed) < mine {
                (self.claimed, self.next_claim) = (mine, now + 2 * length);
            }
        }
        let standing = claim.0.load(Ordering::Relaxed);
        if standing != 0 && standing >> WANT_BITS <= now {
            claim.clear(standing);
            return true;
        }
        standing == 0 || standing == self.claimed || !conflict(standing, encode(self.want))
    }

    /// Withdraws this waiter's claim, once it has the lock or gives up.
    pub fn withdraw(&self, claim: &Claim) {
        if self.claimed != 0 {
            claim.clear(self.claimed);
        }
    }
}

const EXCLUSIVE: u64 = 1;
const ALL: u64 = 2;
const WANT: u64 = (1 << WANT_BITS) - 1;

fn encode(want: Want) -> u64 {
    match want {
        Want::Shared(target) => (target as u64) << 2 & WANT,
        Want::Exclusive(target) => (target as u64) << 2 & WANT | EXCLUSIVE,
        Want::All => ALL,
    }
}

fn conflict(a: u64, b: u64) -> bool {
    let overlap = (a | b) & ALL != 0 || (a ^ b) & WANT < 4;
    overlap && (a | b) & EXCLUSIVE != 0
}
