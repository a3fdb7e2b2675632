//! Post, start, complete and wait between one pair of ranks.
//!
//! Each rank counts its posts and its completes towards the other. The counts only rise, so a
//! post that comes early, or from outside the present start group, is kept for its own epoch.

use crate::primitives::{AtomicU64, Ordering};

/// What one rank has told one other. Each count has a single writer at a time.
#[derive(Debug, Default)]
#[repr(C, align(32))]
pub struct Handshake {
    posts: AtomicU64,
    completes: AtomicU64,
    /// The number of the last access epoch that ended with an error.
    aborted: AtomicU64,
}

impl Handshake {
    /// Exposes this rank's memory to the other for one more epoch.
    #[inline]
    pub fn post(&self) {
        let posts = self.posts.load(Ordering::Relaxed) + 1;
        self.posts.store(posts, Ordering::Release); // [post]
    }

    /// Ends this rank's access to the other's memory.
    #[inline]
    pub fn complete(&self) {
        let completes = self.completes.load(Ordering::Relaxed) + 1;
        self.completes.store(completes, Ordering::Release); // [complete]
    }

    /// [`complete`](Self::complete) for an epoch that failed. The epoch must have been posted, so
    /// that the other rank has seen any earlier abort.
    pub fn abort(&self) {
        self.aborted.store(self.completes.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
        self.complete();
    }

    /// Whether the other rank aborted the epoch that has just been [answered](Self::is_answered).
    #[inline]
    pub fn is_aborted(&self, theirs: &Self) -> bool {
        theirs.aborted.load(Ordering::Relaxed) == self.posts.load(Ordering::Relaxed)
    }

    /// Whether the other rank has posted the epoch that this one is in.
    #[inline]
    pub fn may_access(&self, theirs: &Self) -> bool {
        theirs.posts.load(Ordering::Acquire) > self.completes.load(Ordering::Relaxed) // [post]
    }

    /// Whether the other rank has completed every epoch that this one posted.
    #[inline]
    pub fn is_answered(&self, theirs: &Self) -> bool {
        theirs.completes.load(Ordering::Acquire) >= self.posts.load(Ordering::Relaxed) // [complete]
    }
}
