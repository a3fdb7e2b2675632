//! How a rank's part in the job ended, so that its peers can tell leaving from dying.
//!
//! The kernel shows whether a rank's process still exists. A rank that leaves in order says so here
//! first, so a peer that finds the process gone and then reads no ending knows that it died.

use crate::set_once::SetOnce;

const LEFT: u32 = 0;
/// The rank to blame is added to it.
const FAILED: u32 = 1;

/// A rank's ending, which it records at most once.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Liveness {
    ending: SetOnce,
}

impl Liveness {
    /// Records that the rank has left, or has given up because of `failed_rank`. Returns false, and
    /// changes nothing, if an ending is recorded already.
    pub fn end(&self, failed_rank: Option<usize>) -> bool {
        self.ending.set(failed_rank.map_or(LEFT, |rank| FAILED + rank as u32))
    }

    /// If the rank, whose number is `rank`, has died or given up: the rank whose failure came first.
    /// `exists` asks the kernel.
    pub fn failure(&self, rank: usize, exists: impl FnOnce() -> bool) -> Option<usize> {
        // In the other order, a rank could leave and exit between the two looks, and seem dead.
        let exists = exists();
        match self.ending.get() {
            None => (!exists).then_some(rank),
            Some(LEFT) => None,
            Some(failed) => Some((failed - FAILED) as usize),
        }
    }
}
