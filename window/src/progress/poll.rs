//! What a rank's threads, its helper and its windows have in common, and the serving of packets.

use super::checking::Checking;
use super::goodbye::Goodbye;
use super::yielding::YieldPolicy;
use crate::error::{Error, ErrorKind, Result, unless_failed};
use crate::spin_lock::{Backoff, Held, SpinLock};
use crate::wire::{Context, HostUse, Protocol};
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;
use transom_channel::{Channel, LocalPeer};
use transom_sync::{Line, Stripe};

/// A program may be spinning on calls that never wait, such as flushes. One of them then does what a
/// wait would, after this many microseconds or this many calls. A host that has traffic to move, its
/// own or the engine's, needs that more often.
const POLL_PACE: (u64, u64) = (64, 1024);
const POLL_PACE_FOR_HOST: (u64, u64) = (4, 256);
/// Where ranks outnumber cores, a thread gives way after this many of them.
const CALLS_A_YIELD: u32 = 1024;
/// Microseconds between two looks for dead ranks, each of which makes system calls.
const DEATH_WATCH: u64 = 50_000;
/// A prime, so that evenly spaced stacks get different countdowns.
const COUNTDOWNS: usize = 61;

/// One thread's count of the calls that do not wait.
#[derive(Default)]
struct Countdown {
    left: AtomicU32,
    length: AtomicU32,
    since_yield: AtomicU32,
    /// When it last ran out, and when the thread last polled, on the host's clock.
    ran_out_at: AtomicU64,
    polled_at: AtomicU64,
    /// The rank's count of polls of the host at that time.
    host_polls: AtomicU32,
}

pub(crate) struct Progress {
    pub channel: Channel,
    pub checking: Checking,
    /// This rank among the channel's local peers.
    own: NonNull<LocalPeer>,
    /// Why nothing can be served or waited for any more.
    failure: OnceLock<Error>,
    /// Copies of what the protocol state says, for those who do not hold its lock.
    has_backlog: AtomicBool,
    has_unsettled_locks: AtomicBool,
    has_unneeded: AtomicBool,
    /// How many helper threads run.
    pub(super) helpers: AtomicUsize,
    /// How many waiters sleep where the host cannot wake them.
    pub(super) deaf_sleepers: AtomicU32,
    /// Rises whenever a thread asks the host for frames.
    pub(super) host_polls: Line<AtomicU32>,
    host_use: Arc<HostUse>,
    pub(super) goodbye: Goodbye,
    pub(crate) is_finishing: AtomicBool,
    pub(super) has_announced_finish: AtomicBool,
    pub(super) yielding: YieldPolicy,
    next_death_watch: AtomicU64,
    /// Rises whenever serving finds work.
    activity: Line<AtomicU64>,
    countdowns: [Line<Countdown>; COUNTDOWNS],
    host_traffic: super::host_traffic::HostTraffic,
    protocol: SpinLock<Protocol>,
    /// The buffer for the host's frames. Only its holder sends or receives through the host.
    pub(super) host_frame: SpinLock<Vec<u8>>,
}

// SAFETY: `own` points into the channel's own heap memory, which moves with it.
unsafe impl Send for Progress {}
// SAFETY: `own` is only read, and what it points to is `Sync`.
unsafe impl Sync for Progress {}

/// The protocol state, locked. Releasing it gives the host the frames that have become due.
pub(crate) struct ProtocolGuard<'a> {
    progress: &'a Progress,
    protocol: ManuallyDrop<Held<'a, Protocol>>,
    may_use_host: bool,
}

impl Progress {
    pub fn new(channel: Channel) -> Self {
        let protocol = Protocol::new(&channel);
        Self {
            own: channel.local_peer(channel.rank()).expect("a rank is on its own node").into(),
            checking: Checking::new(channel.settings().check),
            failure: OnceLock::new(),
            has_backlog: false.into(),
            has_unsettled_locks: false.into(),
            has_unneeded: false.into(),
            helpers: 0.into(),
            deaf_sleepers: 0.into(),
            host_polls: Line::default(),
            host_use: protocol.transfers.host_use.clone(),
            goodbye: Goodbye::default(),
            is_finishing: false.into(),
            has_announced_finish: false.into(),
            yielding: YieldPolicy::new(),
            next_death_watch: AtomicU64::new(0),
            activity: Line::default(),
            host_traffic: Default::default(),
            countdowns: std::array::from_fn(|_| Line::default()),
            protocol: SpinLock::new(protocol),
            host_frame: SpinLock::default(),
            channel,
        }
    }

    #[inline(always)]
    pub fn own(&self) -> &LocalPeer {
        // SAFETY: the channel keeps its local peers in place.
        unsafe { self.own.as_ref() }
    }

    #[inline(always)]
    pub fn protocol(&self) -> ProtocolGuard<'_> {
        self.guard(self.protocol.lock(), true)
    }

    pub fn protocol_without_host(&self) -> ProtocolGuard<'_> {
        self.guard(self.protocol.lock(), false)
    }

    #[inline(always)]
    pub fn protocol_if_idle(&self) -> Option<ProtocolGuard<'_>> {
        self.protocol.lock_if_idle().map(|protocol| self.guard(protocol, true))
    }

    pub(super) fn is_protocol_idle(&self) -> bool {
        self.protocol.lock_if_idle().is_some()
    }

    #[inline(always)]
    fn guard<'a>(&'a self, protocol: Held<'a, Protocol>, may_use_host: bool) -> ProtocolGuard<'a> {
        ProtocolGuard { progress: self, protocol: ManuallyDrop::new(protocol), may_use_host }
    }

    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        self.own().inbox().has_frame()
    }

    #[inline(always)]
    pub fn has_backlog(&self) -> bool {
        self.has_backlog.load(Relaxed)
    }

    #[inline(always)]
    pub fn has_unsettled_locks(&self) -> bool {
        self.has_unsettled_locks.load(Relaxed)
    }

    pub fn activity(&self) -> u64 {
        self.activity.load(Relaxed)
    }

    /// Serves whatever there may be, unless another thread is at it. True if it found work.
    #[inline(always)]
    pub fn poll(&self) -> bool {
        (self.has_frame() | self.has_backlog() | self.channel.spans_nodes()) && self.serve(true)
    }

    #[inline(never)]
    pub(super) fn serve(&self, may_use_host: bool) -> bool {
        let mut has_worked = false;
        if self.has_frame() | self.has_backlog()
            && let Some(protocol) = self.protocol.lock_if_idle()
        {
            has_worked = self.guard(protocol, may_use_host).serve();
        }
        if may_use_host {
            has_worked |= self.channel.spans_nodes() && self.exchange_with_host(true);
            // This may release further windows, which needs the host.
            self.drop_unneeded();
        }
        has_worked
    }

    /// Drops what windows have retained that all their ranks have released by now.
    #[inline(always)]
    pub fn drop_unneeded(&self) {
        #[cold]
        fn take_and_drop(progress: &Progress) {
            let unneeded = std::mem::take(&mut progress.protocol().departures.unneeded);
            drop(unneeded);
        }
        if self.has_unneeded.load(Relaxed) {
            take_and_drop(self);
        }
    }

    /// What every flush owes to the other windows. It is a few loads when nothing is waiting.
    #[inline(always)]
    pub fn poll_briefly(&self) -> Result<()> {
        if self.has_frame() | self.has_backlog() {
            self.serve(true);
        }
        self.count_poll()
    }

    /// Counts a call that does not wait. Now and then it serves, runs the host and looks for deaths.
    #[inline(always)]
    pub fn count_poll(&self) -> Result<()> {
        self.count_poll_then(|| Ok(()))
    }

    /// [`count_poll`](Self::count_poll), which also runs `check` now and then.
    #[inline(always)]
    pub fn count_poll_then(&self, check: impl FnOnce() -> Result<()>) -> Result<()> {
        // A thread's countdown is found by its stack, since in a shared library a thread-local costs
        // a call. Threads that share one only poll at other times.
        let stack = (&raw const self).addr() >> 21;
        let countdown = &self.countdowns[stack as u32 as usize % COUNTDOWNS];
        match countdown.left.load(Relaxed) {
            0 => self.poll_if_due(countdown).and_then(|()| check()),
            left => {
                countdown.left.store(left - 1, Relaxed);
                Ok(())
            }
        }
    }

    /// The countdown adapts to the loop's pace, so that a slow loop polls as often as a fast one.
    #[cold]
    fn poll_if_due(&self, countdown: &Countdown) -> Result<()> {
        let now = self.channel.host().clock();
        // Where cores are short, a host's progress yields, perhaps while this rank holds a lock.
        let drives_host = !self.channel.oversubscribed() && self.channel.host().needs_progress();
        let serves_host = self.channel.spans_nodes() || drives_host;
        let (interval, most_calls) = if serves_host { POLL_PACE_FOR_HOST } else { POLL_PACE };
        let elapsed = now.saturating_sub(countdown.ran_out_at.load(Relaxed));
        let calls = countdown.length.load(Relaxed) + 1;
        let fitting = u64::from(calls) * interval / elapsed.max(1);
        let length = fitting.clamp(1, most_calls) as u32 - 1;
        countdown.ran_out_at.store(now, Relaxed);
        countdown.length.store(length, Relaxed);
        countdown.left.store(length, Relaxed);
        if self.channel.oversubscribed() {
            let since_yield = countdown.since_yield.load(Relaxed) + calls;
            countdown.since_yield.store(since_yield % CALLS_A_YIELD, Relaxed);
            if since_yield >= CALLS_A_YIELD {
                std::thread::yield_now();
            }
        }
        // Between nodes, only a poll finds the host's frames.
        if now < countdown.polled_at.load(Relaxed) + interval && !self.channel.spans_nodes() {
            return Ok(());
        }
        countdown.polled_at.store(now, Relaxed);
        self.check()?;
        // A call that has waited for another node has asked the host already.
        if self.host_polls.load(Relaxed) == countdown.host_polls.load(Relaxed) {
            self.poll();
            let host = self.channel.host();
            match drives_host {
                true => self.host_traffic.drive(|| host.progress()),
                false => host.progress(),
            }
            if self.channel.oversubscribed() {
                // The others' turns must not make the next poll due, or every call would yield.
                let now = host.clock();
                countdown.ran_out_at.store(now, Relaxed);
                countdown.polled_at.store(now, Relaxed);
            }
        }
        countdown.host_polls.store(self.host_polls.load(Relaxed), Relaxed);
        self.drop_unneeded();
        self.wake_helpers(Instant::now());
        self.watch_for_deaths();
        self.check()
    }

    /// Wakes the helpers of local peers that keep this rank waiting.
    pub(super) fn wake_helpers(&self, now: Instant) {
        if let Some(mut protocol) = self.protocol_if_idle() {
            protocol.outbox.wake_helpers(&self.channel, now, false);
        }
    }

    /// Takes a stripe that was found held.
    #[cold]
    pub fn contend(&self, stripe: &Stripe) -> Result<()> {
        self.await_computation(|| stripe.looks_free() && stripe.try_lock())
    }

    /// Waits for a thread of any local rank that only computes, so nothing is served meanwhile.
    #[cold]
    pub fn await_computation(&self, mut is_over: impl FnMut() -> bool) -> Result<()> {
        let mut backoff = Backoff::default();
        loop {
            backoff.pause();
            if is_over() {
                return Ok(());
            }
            if backoff.has_slept() {
                self.watch_for_deaths();
                self.check()?;
            }
        }
    }

    /// Fails the engine if a rank has died. It looks only now and then.
    pub(super) fn watch_for_deaths(&self) {
        let now = self.channel.host().clock();
        if now >= self.next_death_watch.load(Relaxed) {
            self.next_death_watch.store(now + DEATH_WATCH, Relaxed);
            if self.goodbye.has_begun() {
                self.watch_goodbye();
            } else if let Some(rank) = self.channel.dead_rank() {
                self.fail(ErrorKind::PeerDied { rank }.into());
            }
        }
    }

    /// Ends all serving and all waits. The first reason stays.
    #[cold]
    pub fn fail(&self, error: Error) {
        self.failure.get_or_init(|| {
            // Whoever sees the failure may take back memory, which the host must have left by then.
            if self.host_use.end() && !self.goodbye.has_begun() && !self.channel.is_forked_child() {
                self.channel.give_up();
                self.channel.host().one_sided().inspect(|host| host.stop());
            }
            error
        });
    }

    /// Fails, and tells the peers, who would wait for ever for a rank that has stopped serving.
    #[cold]
    pub(super) fn stop_serving(&self, error: Error) {
        self.fail(
            self.channel.dead_rank().map_or(error, |rank| ErrorKind::PeerDied { rank }.into()),
        );
        self.channel.give_up();
    }

    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        unless_failed(&self.failure)
    }

    /// Like [`check`](Self::check), but also safe in a forked child, which has no shared memory.
    #[inline]
    pub fn check_process(&self) -> Result<()> {
        if self.channel.is_forked_child() {
            return Err(transom_channel::Error::Forked.into());
        }
        self.check()
    }
}

impl ProtocolGuard<'_> {
    /// Sends what is waiting and handles what local peers have sent. True if they had.
    pub fn serve(&mut self) -> bool {
        let inbox = self.progress.own().inbox();
        self.handle(|protocol, context| protocol.serve(context, inbox))
    }

    /// Runs handlers, unless the engine has failed. They say whether they found work.
    #[inline(always)]
    pub(super) fn handle(
        &mut self,
        run: impl FnOnce(&mut Protocol, Context) -> Result<bool>,
    ) -> bool {
        let progress = self.progress;
        if progress.failure.get().is_some() {
            return false;
        }
        let context =
            Context { channel: &progress.channel, contend: &|stripe| progress.contend(stripe) };
        let has_worked = run(&mut self.protocol, context).unwrap_or_else(|error| {
            progress.stop_serving(error);
            false
        });
        if has_worked {
            progress.activity.store(progress.activity() + 1, Relaxed);
            // A frame from a local peer rang the bell when it was sent. An answer in a slot did not,
            // but another thread sleeps through one only if its asker was descheduled.
            if progress.channel.spans_nodes() {
                progress.own().doorbell().ring();
            }
        }
        has_worked
    }
}

impl Deref for ProtocolGuard<'_> {
    type Target = Protocol;

    #[inline(always)]
    fn deref(&self) -> &Protocol {
        &self.protocol
    }
}

impl DerefMut for ProtocolGuard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Protocol {
        &mut self.protocol
    }
}

impl Drop for ProtocolGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Other threads read these at each flush, so they are written only when they change.
        let publish = |copy: &AtomicBool, value| {
            if copy.load(Relaxed) != value {
                copy.store(value, Relaxed);
            }
        };
        publish(&self.progress.has_backlog, self.protocol.has_backlog());
        publish(&self.progress.has_unsettled_locks, self.protocol.has_unsettled_locks());
        publish(&self.progress.has_unneeded, !self.protocol.departures.unneeded.is_empty());
        let uses_host = self.protocol.outbox.has_due() && self.may_use_host;
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.protocol) };
        if uses_host {
            self.progress.exchange_with_host(false);
        }
    }
}
