//! The last exchange of a job that spans nodes.
//!
//! A rank that has finished may close its connections, which a host can only take for a death. So
//! the closing barrier is followed by a second one, and no rank leaves before every other has begun
//! that. A rank that has begun it is owed nothing more, so it has no death to report.

use super::{Progress, Wait};
use crate::error::{Error, ErrorClass, Result};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long a rank stays, for the others' sake, once the host has lost a peer or takes no frames.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Goodbye {
    has_begun: AtomicBool,
    peer_lost_at: OnceLock<Instant>,
}

impl Goodbye {
    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }

    /// Whether an error of the host's is only that of a peer that has left.
    pub fn excuses_error(&self) -> bool {
        let has_begun = self.has_begun();
        if has_begun {
            self.peer_lost_at.get_or_init(Instant::now);
        }
        has_begun
    }
}

impl Progress {
    /// Returns when this rank may leave the job. Collective.
    pub(super) fn say_goodbye(&self, barrier: impl Fn() -> Result<()>) -> Result<()> {
        if !self.channel.spans_nodes() || self.channel.is_forked_child() {
            return barrier();
        }
        let what = || "its last transfers and frames to leave".to_owned();
        self.wait_for_room(Wait::on(&what), |protocol| {
            Ok((!protocol.transfers.is_busy()).then_some(()))
        })?;
        barrier()?;
        self.goodbye.has_begun.store(true, Relaxed);
        self.has_announced_finish.store(true, Relaxed);
        let sending = Wait { limit: Some(PATIENCE), is_announced: false, ..Wait::on(&what) };
        let is_sent = |_| Ok(self.protocol().outbox.send_batches(&self.channel, |_| true));
        let _ = barrier().and_then(|()| self.wait(sending, is_sent));
        Ok(())
    }

    /// Ends the second barrier if it cannot end by itself.
    pub(super) fn watch_goodbye(&self) {
        if self.channel.dead_rank().is_some() {
            self.goodbye.peer_lost_at.get_or_init(Instant::now);
        }
        if self.goodbye.peer_lost_at.get().is_some_and(|since| since.elapsed() >= PATIENCE) {
            self.fail(Error::new(ErrorClass::Other, "the engine has finished"));
        }
    }
}
