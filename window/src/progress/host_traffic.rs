//! Lets a polling call stay with a host for as long as that has messages of its own to move.
//!
//! A round of the host's progress moves about one message, and polls are microseconds apart. The
//! host does not say whether a round found work, but such a round takes longer than an idle one.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The longest that the host's traffic keeps the caller from its own work.
const LONGEST_STAY: Duration = Duration::from_micros(100);
/// The longest gap in a stream of messages that is waited out: a round trip to their sender.
const LONGEST_GAP: Duration = Duration::from_micros(2);
/// Open MPI does more in every eighth round, so only this many together take an even time.
const ROUNDS_A_BATCH: usize = 8;
/// A cold cache also slows a round. After a stay in vain, up to this many slow rounds are ignored.
const LONGEST_BACKOFF: u32 = 32;

#[derive(Default)]
pub(super) struct HostTraffic {
    idle_round: IdleTime,
    idle_batch: IdleTime,
    backoff: AtomicU32,
    ignored: AtomicU32,
}

/// The shortest time seen, in nanoseconds, or zero at first.
#[derive(Default)]
struct IdleTime(AtomicU64);

impl IdleTime {
    fn is_exceeded_by(&self, took: Duration) -> bool {
        let (idle, took) = (self.0.load(Relaxed), took.as_nanos() as u64);
        if idle == 0 || took < idle {
            self.0.store(took, Relaxed);
            return false;
        }
        took > idle + idle / 4 + 40
    }
}

impl HostTraffic {
    /// Calls `round` once, and goes on while that seems to find work.
    pub fn drive(&self, round: impl Fn()) {
        let began = Instant::now();
        round();
        if !self.idle_round.is_exceeded_by(began.elapsed()) {
            return;
        }
        let (backoff, ignored) = (self.backoff.load(Relaxed), self.ignored.load(Relaxed));
        if ignored < backoff {
            return self.ignored.store(ignored + 1, Relaxed);
        }
        let backoff = if self.stay(round) { 0 } else { LONGEST_BACKOFF.min(2 * backoff + 1) };
        self.backoff.store(backoff, Relaxed);
        self.ignored.store(0, Relaxed);
    }

    /// Says whether it found work more than once, which a cold cache or an interrupt does not explain.
    fn stay(&self, round: impl Fn()) -> bool {
        let began = Instant::now();
        let (mut stayed, mut worked_at, mut busy_batches) = (Duration::ZERO, Duration::ZERO, 0);
        while stayed < worked_at + LONGEST_GAP {
            (0..ROUNDS_A_BATCH).for_each(|_| round());
            let before = std::mem::replace(&mut stayed, began.elapsed());
            if self.idle_batch.is_exceeded_by(stayed - before) {
                (worked_at, busy_batches) = (stayed, busy_batches + 1);
            }
            if stayed >= LONGEST_STAY {
                // Idle rounds grow longer as a host connects to more peers, and must not pass for work.
                self.idle_batch.0.fetch_add(8, Relaxed);
                break;
            }
        }
        busy_batches > 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    fn spin(time: Duration) {
        let began = Instant::now();
        while began.elapsed() < time {}
    }

    #[test]
    fn a_backlog_takes_fewer_polls_than_it_has_messages() {
        let (traffic, left) = (HostTraffic::default(), Cell::new(0));
        let round = || {
            if left.get() > 0 {
                left.set(left.get() - 1);
                spin(Duration::from_micros(5));
            }
        };
        (0..100).for_each(|_| _ = traffic.stay(round));
        (0..100).for_each(|_| traffic.drive(round));
        left.set(2000);
        let polls = (1..).find(|_| {
            traffic.drive(round);
            left.get() == 0
        });
        assert!(polls < Some(1000), "{polls:?}");
    }
}
