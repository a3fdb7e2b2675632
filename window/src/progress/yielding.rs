//! Whether a waiting thread should yield or sleep.
//!
//! Among ranks that only wait, a yield is the cheapest way to take turns. Beside a process that
//! computes, it gives the core away for a whole time slice, whereas a thread that sleeps gets it
//! back as soon as it is woken. So yielding pauses, for ever longer, while it keeps losing slices.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

// All times are in microseconds.
const LOST_SLICE: u64 = 700;
/// A yield that finds no other thread ready returns sooner than this.
const SWITCH: u64 = 2;
const SHORTEST_PAUSE: u64 = 250;
const LONGEST_PAUSE: u64 = 64_000;

thread_local!(static SHARES_CORE: Cell<bool> = const { Cell::new(false) });

/// Whether this thread's last yield let another take a short turn. That may be the very rank that it
/// waits for, so spinning would only delay the answer.
pub(super) fn shares_core() -> bool {
    SHARES_CORE.get()
}

pub(super) struct YieldPolicy {
    started: Instant,
    pause: AtomicU64,
    pause_ends: AtomicU64,
}

impl YieldPolicy {
    pub fn new() -> Self {
        Self { started: Instant::now(), pause: AtomicU64::new(0), pause_ends: AtomicU64::new(0) }
    }

    /// Yields, unless it is better to sleep.
    pub fn try_yield(&self, now: Instant) -> bool {
        let before = now.saturating_duration_since(self.started).as_micros() as u64;
        let Some(since_pause) = before.checked_sub(self.pause_ends.load(Relaxed)) else {
            return false;
        };
        std::thread::yield_now();
        let lost = now.elapsed().as_micros() as u64;
        SHARES_CORE.set((SWITCH..LOST_SLICE).contains(&lost));
        if lost >= LOST_SLICE {
            let is_again = since_pause < lost;
            let pause = if is_again { 4 * self.pause.load(Relaxed) } else { 0 };
            let pause = pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            self.pause.store(pause, Relaxed);
            self.pause_ends.store(before + lost + pause, Relaxed);
        }
        true
    }
}
