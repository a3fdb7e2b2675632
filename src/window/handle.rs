//! Counting who can reach a piece of memory, so as to know when it may become a slice.

use std::sync::Arc;
use std::sync::atomic::{
    AtomicBool, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};

use crate::{Result, raw};

struct Counts {
    /// The handles that the program or a live window has.
    in_use: AtomicUsize,
    /// Set if a window over the memory was abandoned, whose peers may write at any later time.
    is_tainted: AtomicBool,
}

/// Keeps memory alive. Clones are counted together.
pub(super) struct Handle {
    // This drops first, so that the last count to go finds the owner unshared.
    owner: Arc<dyn Send + Sync>,
    counts: Arc<Counts>,
    is_in_use: bool,
}

impl Handle {
    pub fn new(owner: Arc<dyn Send + Sync>) -> Self {
        let counts = Counts { in_use: 1.into(), is_tainted: false.into() };
        Self { owner, counts: Arc::new(counts), is_in_use: true }
    }

    /// Notes that its window has been dropped, so it goes by itself when the peers have done so too.
    pub fn retire(&mut self) {
        if std::mem::take(&mut self.is_in_use) {
            self.counts.in_use.fetch_sub(1, Release);
        }
    }

    pub fn taint(&self) {
        self.counts.is_tainted.store(true, Relaxed);
    }

    /// How many other handles are in use. If there are none, it waits until the retired ones are gone.
    #[inline]
    pub fn others(&self, window: &raw::Window) -> Result<usize> {
        let others = self.counts.in_use.load(Acquire) - 1;
        let is_last = || Arc::strong_count(&self.counts) == 1;
        if others == 0 && !is_last() {
            window.wait_for_peers("other ranks to drop a window over the same memory", is_last)?;
        }
        // Whoever dropped the last other handle has finished with the memory.
        std::sync::atomic::fence(Acquire);
        Ok(others)
    }

    /// Whether nothing reaches the memory except through this handle.
    #[inline]
    pub fn is_sole(&self, window: &raw::Window) -> Result<bool> {
        Ok(self.others(window)? == 0 && !self.counts.is_tainted.load(Relaxed))
    }
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        self.counts.in_use.fetch_add(1, Relaxed);
        Self { owner: self.owner.clone(), counts: self.counts.clone(), is_in_use: true }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.retire();
    }
}
