//! When a waiting rank counts as blocked, in the search for a deadlock.
//!
//! A process with a second thread is not blocked, since that thread may yet make the missing call,
//! unless the rank is finishing. Nor is a wait for the program's own condition.

use super::{Look, Progress, Wait};
use crate::error::{ErrorKind, Result};
use crate::wire::DEPARTURE_GRACE;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const BLOCKED_AFTER: Duration = Duration::from_millis(200);

/// One wait's part in the search.
#[derive(Default)]
pub(super) struct DeadlockWatch {
    is_blocked: bool,
    threads_counted_at: Duration,
}

impl DeadlockWatch {
    /// Passes the probe on if it is here, and fails the engine on its verdict. True if a look on
    /// the way has ended the wait.
    pub fn turn(
        &mut self,
        progress: &Progress,
        wait: &Wait,
        waited: Duration,
        look: &mut dyn FnMut(Look) -> Result<bool>,
    ) -> Result<bool> {
        // A wait for a rank that has dropped the window soon ends with an error of its own.
        let has_departures = wait.window.is_some_and(|window| window.has_departures.load(Relaxed));
        if has_departures && waited < DEPARTURE_GRACE + BLOCKED_AFTER {
            return Ok(false);
        }
        if waited < BLOCKED_AFTER || !(wait.is_announced || (wait.needs_peer)()) {
            return Ok(false);
        }
        if !self.is_blocked && waited - self.threads_counted_at >= BLOCKED_AFTER {
            self.threads_counted_at = waited;
            let own_threads =
                1 + progress.helpers.load(Relaxed) + progress.channel.host().bystander_threads();
            self.is_blocked = progress.is_finishing.load(Relaxed)
                || transom_channel::machine::threads() == Some(own_threads);
            progress.protocol().probe.waits += u64::from(self.is_blocked);
        }
        if !self.is_blocked {
            return Ok(false);
        }
        let protocol = progress.protocol();
        let (has_probe, is_deadlocked, activity) =
            (protocol.probe.is_here(), protocol.probe.is_deadlocked, progress.activity());
        drop(protocol);
        if is_deadlocked {
            progress.fail(ErrorKind::Deadlock { what: (wait.what)() }.into());
        } else if has_probe {
            if look(Look::Thorough)? {
                return Ok(true);
            }
            let mut protocol = progress.protocol();
            if progress.activity() == activity && protocol.needs_peer() {
                protocol.pass_probe(&progress.channel);
            }
        }
        Ok(false)
    }
}
