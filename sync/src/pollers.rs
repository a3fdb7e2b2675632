//! Who serves a rank's inbox: its own waiting threads, or else its helper thread.
//!
//! A sender whose packet lies unanswered wakes the target's helper, but only if no
//! thread is waiting there. A thread that stops waiting looks at the inbox once more, so a packet
//! whose sender relied on that thread is handed over and never left behind.

use crate::doorbell::Doorbell;
use crate::primitives::{AtomicU32, Ordering, fence, fence_after_update};

/// The count of a rank's waiting threads, and the bell that its helper sleeps on.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Pollers {
    count: AtomicU32,
    helper: Doorbell,
}

impl Pollers {
    /// Promises that this thread serves the inbox until it calls [`leave`](Self::leave).
    pub fn enter(&self) {
        self.count.fetch_add(1, Ordering::Relaxed);
    }

    /// Ends the promise, and wakes the helper if `has_work` says that something was left.
    pub fn leave(&self, has_work: impl FnOnce() -> bool) {
        self.count.fetch_sub(1, Ordering::Relaxed);
        fence_after_update(); // [hand-over]
        if has_work() {
            self.helper.ring();
        }
    }

    /// Makes sure that the packets sent so far will be served.
    pub fn wake_helper(&self) {
        fence(Ordering::SeqCst); // [hand-over]
        if !self.has_any() {
            self.helper.ring();
        }
    }

    /// Whether one of the rank's own threads is serving the inbox.
    pub fn has_any(&self) -> bool {
        self.count.load(Ordering::Relaxed) != 0
    }

    /// The bell that the helper sleeps on.
    pub fn helper(&self) -> &Doorbell {
        &self.helper
    }
}
