//! The one wait loop. It serves every window while it spins, then yields, then sleeps.

use super::deadlock::DeadlockWatch;
use super::yielding::shares_core;
use super::{Progress, ProtocolGuard};
use crate::Result;
use crate::state::WindowState;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Most waits end within this many looks, which cost neither a clock nor a locked instruction.
const HOT_LOOKS: u32 = 64;
const LOOKS_A_TURN: u32 = 16;
const SPIN: Duration = Duration::from_micros(30);
const YIELD: Duration = Duration::from_micros(500);
const HOST_PROGRESS: Duration = Duration::from_micros(8);
/// A host's progress that takes this long has found work or has yielded, so no yield follows it.
const HOST_TURN: Duration = Duration::from_micros(2);
/// A rank that has waited this long to finish tells the others, who may be waiting for it elsewhere.
const ANNOUNCE_FINISH: Duration = Duration::from_millis(100);
const SHORTEST_NAP: Duration = Duration::from_micros(100);
/// Bounds the time to notice a death.
const LONGEST_NAP: Duration = Duration::from_millis(8);
/// For changes that ring no bell: a plain store, or a frame from another node.
const POLLING_NAP: Duration = Duration::from_millis(1);

/// What is waited for, and for how long.
#[derive(Clone, Copy)]
pub(crate) struct Wait<'a> {
    /// Completes "has waited for …". It is called without the protocol's lock.
    pub what: &'a dyn Fn() -> String,
    pub limit: Option<Duration>,
    /// The window whose failure ends the wait.
    pub window: Option<&'a WindowState>,
    /// Whether the change rings this rank's doorbell.
    pub is_announced: bool,
    /// Whether it competes for a lock. Where cores are short, its turns only delay the holder.
    pub is_for_lock: bool,
    /// For a change that rings no bell: whether only another rank's call can bring it about now.
    pub needs_peer: &'a dyn Fn() -> bool,
}

impl<'a> Wait<'a> {
    #[inline(always)]
    pub fn on(what: &'a dyn Fn() -> String) -> Self {
        Self {
            what,
            limit: None,
            window: None,
            is_announced: true,
            is_for_lock: false,
            needs_peer: &|| false,
        }
    }
}

/// How much a look at the condition has to find out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Look {
    /// It may say no when it is unsure: another look follows at once.
    Quick,
    /// The last before a sleep, a time-out or an error.
    Thorough,
}

impl Progress {
    /// Waits until `look` says yes. False if the limit passed first.
    #[inline(always)]
    pub fn wait(&self, wait: Wait, mut look: impl FnMut(Look) -> Result<bool>) -> Result<bool> {
        if wait.limit.is_none() && self.may_spin() {
            for _ in 0..HOT_LOOKS {
                if look(Look::Quick)? {
                    return Ok(true);
                }
                if !self.poll() {
                    std::hint::spin_loop();
                }
            }
        } else if look(Look::Quick)? {
            return Ok(true);
        }
        self.wait_long(wait, &mut look)
    }

    /// Whether a wait may begin with looks that neither yield nor ask the host.
    #[inline(always)]
    pub(super) fn may_spin(&self) -> bool {
        !(self.channel.oversubscribed() | self.channel.spans_nodes())
    }

    /// Repeats `step`, which waits for something to arrive, until it gives a value.
    #[inline(always)]
    pub fn wait_for_arrival<T>(
        &self,
        wait: Wait,
        step: impl FnMut(&mut ProtocolGuard) -> Result<Option<T>>,
    ) -> Result<T> {
        self.repeat(wait, false, step)
    }

    /// Repeats `step`, which may wait for room at a peer, until it gives a value.
    #[inline(always)]
    pub fn wait_for_room<T>(
        &self,
        wait: Wait,
        mut step: impl FnMut(&mut ProtocolGuard) -> Result<Option<T>>,
    ) -> Result<T> {
        let value = step(&mut self.protocol())?;
        value.map_or_else(|| self.retry_for_room(wait, &mut step), Ok)
    }

    #[cold]
    fn retry_for_room<T>(
        &self,
        wait: Wait,
        step: &mut dyn FnMut(&mut ProtocolGuard) -> Result<Option<T>>,
    ) -> Result<T> {
        // No bell rings when a ring has room again.
        self.repeat(Wait { is_announced: false, ..wait }, true, step)
    }

    #[inline(always)]
    fn repeat<T>(
        &self,
        wait: Wait,
        is_polled: bool,
        mut step: impl FnMut(&mut ProtocolGuard) -> Result<Option<T>>,
    ) -> Result<T> {
        let (mut value, mut activity) = (None, None);
        self.wait(Wait { limit: None, ..wait }, |look| {
            let has_frame = self.has_frame();
            let protocol = match activity {
                Some(seen) if look == Look::Quick => {
                    let may_have_changed = is_polled || has_frame || seen != self.activity();
                    may_have_changed.then(|| self.protocol_if_idle()).flatten()
                }
                _ => Some(self.protocol()),
            };
            if let Some(mut protocol) = protocol {
                if has_frame {
                    protocol.serve();
                }
                activity = Some(self.activity());
                value = step(&mut protocol)?;
            }
            Ok(value.is_some())
        })?;
        self.drop_unneeded();
        Ok(value.expect("a wait without a limit ends with a value"))
    }

    #[inline(never)]
    fn wait_long(&self, wait: Wait, look: &mut dyn FnMut(Look) -> Result<bool>) -> Result<bool> {
        let _polling = Polling::begin(self);
        let is_oversubscribed = self.channel.oversubscribed();
        let is_try = wait.limit == Some(Duration::ZERO);
        let host = self.channel.host();
        let began = Instant::now();
        let (mut activity, mut active_at, mut progressed_at) = (self.activity(), began, began);
        let (mut looked_at, mut stays_up) = (began, Duration::ZERO);
        let mut has_reported = wait.limit.is_some();
        let mut watch = DeadlockWatch::default();
        loop {
            let host_is_busy = host.needs_progress();
            let is_slow = is_oversubscribed | is_try | self.channel.spans_nodes();
            for _ in 0..if is_slow { 1 } else { LOOKS_A_TURN } {
                match self.poll() {
                    // A round of the host's moves one message, so the rest of a turn would slow it.
                    _ if host_is_busy && !is_slow => host.progress(),
                    true => {}
                    false => std::hint::spin_loop(),
                }
                if look(Look::Quick)? {
                    return Ok(true);
                }
            }
            let now = Instant::now();
            if let Err(error) =
                self.check().and_then(|()| wait.window.map_or(Ok(()), WindowState::check))
            {
                // Whoever is serving finishes first: nothing may write to a fetch's buffer later.
                drop(self.protocol());
                return if look(Look::Thorough)? { Ok(true) } else { Err(error) };
            }
            let waited = now - began;
            if wait.limit.is_some_and(|limit| waited >= limit) {
                self.count_poll()?;
                return look(Look::Thorough);
            }
            self.wake_helpers(now);
            self.drop_unneeded();
            if host_is_busy || now - progressed_at >= HOST_PROGRESS {
                host.progress();
                progressed_at = now;
            }
            if waited >= YIELD {
                self.watch_for_deaths();
                if self.is_finishing.load(Relaxed)
                    && waited >= self.time_to_announce_finish()
                    && !self.has_announced_finish.swap(true, Relaxed)
                {
                    self.protocol().announce_finish(&self.channel);
                }
                if !has_reported && waited >= self.channel.settings().stuck_after {
                    has_reported = true;
                    self.report_stuck(&wait, waited);
                }
            }
            if wait.limit.is_none() && watch.turn(self, &wait, waited, look)? {
                return Ok(true);
            }
            if self.activity() != activity {
                (activity, active_at) = (self.activity(), now);
            }
            let idle = now - active_at;
            if host_is_busy {
                // The rank stays awake, but still does now and then what it would before a sleep.
                if now - looked_at >= SHORTEST_NAP {
                    looked_at = now;
                    if self.serve_and_look(look).1? {
                        return Ok(true);
                    }
                }
                if is_oversubscribed && now.elapsed() < HOST_TURN || idle >= YIELD {
                    std::thread::yield_now();
                }
                continue;
            }
            let sleeps_after = if is_oversubscribed && wait.is_for_lock { SPIN } else { YIELD };
            if idle >= sleeps_after
                || (is_oversubscribed || idle >= SPIN || shares_core())
                    && !self.yielding.try_yield(now)
            {
                let left = wait.limit.map_or(Duration::MAX, |limit| limit - waited);
                let length = self.nap_length(&wait, idle).min(left);
                if self.nap(length, look)? {
                    return Ok(true);
                }
                // The host may have woken it for a peer's transfer, which the engine never sees. The
                // longer such wakes keep coming, the longer it stays up after one.
                let is_woken = self.channel.is_alone_on_its_node() && now.elapsed() < length;
                if is_woken && idle >= YIELD {
                    active_at = Instant::now() + stays_up;
                    stays_up = (2 * stays_up + YIELD).min(LONGEST_NAP);
                } else {
                    stays_up = Duration::ZERO;
                }
            }
        }
    }

    /// Each rank's notice goes to all, so a larger job waits longer, by the square of its size.
    fn time_to_announce_finish(&self) -> Duration {
        ANNOUNCE_FINISH * (self.channel.size().div_ceil(32) as u32).pow(2)
    }

    fn nap_length(&self, wait: &Wait, idle: Duration) -> Duration {
        let is_announced = wait.is_announced && !self.channel.spans_nodes() && !self.has_backlog();
        match is_announced {
            // Dozens of ranks that wake by the clock would leave no core to the one that has work.
            true if self.channel.oversubscribed() => LONGEST_NAP,
            true => (idle / 8).clamp(SHORTEST_NAP, LONGEST_NAP),
            false => (idle / 8).clamp(SHORTEST_NAP, self.polling_nap(idle)),
        }
    }

    /// The longest nap between looks for a change that rings no bell. A look every millisecond
    /// costs 1% of a core, so on one node the naps of a long wait grow to a 128th of it.
    pub(super) fn polling_nap(&self, idle: Duration) -> Duration {
        match self.channel.spans_nodes() {
            true => POLLING_NAP,
            false => (idle / 128).clamp(POLLING_NAP, LONGEST_NAP),
        }
    }

    /// Sleeps unless a last look says yes, and gives that answer.
    fn nap(&self, length: Duration, look: &mut dyn FnMut(Look) -> Result<bool>) -> Result<bool> {
        let mut outcome = Ok(false);
        let is_deaf = self.channel.spans_nodes() && !self.channel.is_alone_on_its_node();
        if is_deaf {
            self.deaf_sleepers.fetch_add(1, Relaxed);
        }
        self.own().doorbell().sleep_unless(length, || {
            let has_worked;
            (has_worked, outcome) = self.serve_and_look(look);
            let is_awake = outcome != Ok(false) || has_worked || self.has_frame();
            // Only a rank that has no local peers to listen for can sleep in the host.
            is_awake
                || self.channel.is_alone_on_its_node() && self.channel.host().wait_for_frame(length)
        });
        if is_deaf {
            self.deaf_sleepers.fetch_sub(1, Relaxed);
        }
        outcome
    }

    /// Says whether there was work, and what a thorough look found after it.
    fn serve_and_look(&self, look: &mut dyn FnMut(Look) -> Result<bool>) -> (bool, Result<bool>) {
        let mut protocol = self.protocol();
        let has_worked = protocol.serve();
        protocol.outbox.wake_helpers(&self.channel, Instant::now(), true);
        drop(protocol);
        (has_worked | self.poll(), look(Look::Thorough))
    }

    #[cold]
    fn report_stuck(&self, wait: &Wait, waited: Duration) {
        let (rank, seconds) = (self.channel.rank(), waited.as_secs_f64());
        transom_channel::report_line(format_args!(
            "transom: rank {rank} has waited {seconds:.1} s for {}",
            (wait.what)()
        ));
    }
}

/// While it lives, senders leave this rank's helper asleep.
struct Polling<'a>(&'a Progress);

impl<'a> Polling<'a> {
    fn begin(progress: &'a Progress) -> Self {
        progress.own().pollers().enter();
        Self(progress)
    }
}

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        let progress = self.0;
        // Serving what was left is far cheaper than waking the helper for it.
        progress.own().pollers().leave(|| {
            progress.has_frame() && progress.protocol().serve() && progress.has_frame()
                || progress.has_backlog()
        });
    }
}
