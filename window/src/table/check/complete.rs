//! Completing operations: the checks that their origin can make, and then their effect.

use super::access::{self, Access};
use super::issue::mapped_base;
use super::operation::{Deferred, Epoch};
use super::queue::{Due, Queue, Queues};
use super::{Checker, Rules, Site, report};
use crate::error::{ErrorClass, Result};
use crate::path::LocalWindow;
use crate::progress::{Deferring, Wait};
use crate::spin_lock::{Backoff, Held};
use crate::wire::Request;
use rustc_hash::FxHashMap;

/// A search of all incomplete operations costs one credit for each. This many are there at first,
/// and each operation earns a few, which keeps the time for each operation constant.
const FIRST_CREDIT: usize = 1 << 20;
const CREDIT_EARNED: usize = 4;
/// The program may be spinning until someone answers an operation that it has not flushed. After
/// this many calls that leave operations incomplete, they all take effect.
const MOST_POLLS: u32 = 4096;
/// The most accesses that one target is told of for one active epoch.
const LONGEST_LOG: usize = 1 << 16;
const MOST_ROOMS: usize = 8;

/// The origin's side of the checks.
#[derive(Default)]
pub(super) struct Pending {
    pub rules: Rules,
    pub needs_same_op: bool,
    /// The numbers are even, as those of deferred requests have to be.
    pub last_id: u32,
    /// The engine's count of communications when the last fence ended.
    pub fenced_at: u64,
    /// Whether a write has taken effect since then.
    pub has_written: bool,
    pub queues: Queues,
    count: usize,
    fetches: usize,
    pub memory: usize,
    /// How often each site that has been published has been used.
    pub site_uses: FxHashMap<u32, usize>,
    /// Whether there are operations that no search has seen.
    has_unsearched: bool,
    credit_spent: usize,
    polls: u32,
    /// The inner table's requests for fetches that have taken effect, by their operations' numbers.
    forwarded: FxHashMap<u32, Request>,
    /// Kept for their capacity.
    pub accesses: Vec<Access>,
    pub rooms: Vec<Vec<u8>>,
    spare: Vec<Deferred>,
}

/// Operations that are about to take effect, in runs by target. Their queues are busy meanwhile.
pub(super) struct Batch<'a> {
    checker: &'a Checker,
    operations: Vec<Deferred>,
    forwarded: Vec<(u32, Request)>,
}

impl Pending {
    #[inline(always)]
    pub fn add(&mut self, window: &LocalWindow, mut operation: Deferred) -> Result<()> {
        if operation.epoch == Epoch::Shared {
            self.publish(window, &mut operation)?;
        }
        (self.count, self.memory) = (self.count + 1, self.memory + operation.cost());
        self.credit_spent = self.credit_spent.saturating_sub(CREDIT_EARNED);
        self.fetches += usize::from(operation.action().fetches());
        self.has_unsearched |= operation.epoch != Epoch::Unsampled;
        self.queues.entry(operation.access.target as usize).or_default().push(operation);
        Ok(())
    }

    /// Takes the operations that are due out of their queues, and checks them.
    #[inline(always)]
    fn take(
        &mut self,
        window: &LocalWindow,
        rank: Option<usize>,
        due: Due,
    ) -> Result<Vec<Deferred>> {
        let mut taken = std::mem::take(&mut self.spare);
        // A search can wait for the first call that takes an operation away, or frees a buffer
        // that a result may overlap.
        let may_wait = due != Due::All && self.fetches == 0;
        let is_unsearched = self.has_unsearched && self.count > 1 && !may_wait;
        let searches_all = is_unsearched && self.credit_spent < FIRST_CREDIT;
        let mut reported = Vec::new();
        if searches_all {
            (self.has_unsearched, self.credit_spent) = (false, self.credit_spent + self.count);
            let all = self.queues.values().flat_map(Queue::iter);
            reported = search(window, all, &mut self.accesses, self.needs_same_op);
        }
        for queue in queues_of(&mut self.queues, rank) {
            queue.take(due, &mut taken, |operation| release_origin(window, operation, &reported));
        }
        if is_unsearched && !searches_all {
            reported = search(window, taken.iter(), &mut self.accesses, self.needs_same_op);
        }
        self.count -= taken.len();
        self.fetches -= taken.iter().filter(|operation| operation.action().fetches()).count();
        self.memory -= taken.iter().map(Deferred::cost).sum::<usize>();
        for run in taken.chunk_by_mut(|a, b| a.access.target == b.access.target) {
            let has_met_rival = self.withdraw(window, run)?;
            let (rank, mut log) = (run[0].access.target as usize, None);
            for operation in run {
                release_origin(window, operation, &reported);
                let is_reported = reported.contains(&operation.access.site);
                if let Some(freed) = operation.drop_unmapped_result() {
                    report::changed_buffer(window, "result buffer freed", operation.access, freed);
                } else if !is_reported
                    // SAFETY: the operation is incomplete and its window sound, so its result is valid.
                    && let Some(changed) = unsafe { operation.changed_result() }
                {
                    report::changed_buffer(
                        window,
                        "result buffer changed",
                        operation.access,
                        changed,
                    );
                }
                // SAFETY: the window keeps the target mapped, as it was when the operation began.
                let changed = mapped_base(window, rank)
                    .and_then(|base| unsafe { operation.changed_target(base) });
                let changed = changed.filter(|_| !(is_reported || has_met_rival));
                self.has_written |= operation.access.has(Access::WRITES);
                if matches!(operation.epoch, Epoch::Fence | Epoch::Start) {
                    // The target can tell whether another origin's operation was the cause.
                    operation.access.flags |=
                        if changed.is_some() { Access::SAW_CHANGE } else { 0 };
                    let log = log.get_or_insert_with(|| {
                        std::mem::take(&mut self.queues.entry(rank).or_default().log)
                    });
                    operation.add_target_accesses(log);
                    log.truncate(LONGEST_LOG);
                } else if let Some(bytes) = changed {
                    report::changed_target(
                        window,
                        &operation.access,
                        bytes,
                        Site(operation.access.site).text(),
                    );
                }
            }
            if let Some(log) = log {
                self.queues.entry(rank).or_default().log = log;
            }
        }
        self.polls = if self.count == 0 { 0 } else { self.polls + 1 };
        Ok(taken)
    }

    fn set_busy(&mut self, operations: &[Deferred], is_busy: bool) {
        for run in operations.chunk_by(|a, b| a.access.target == b.access.target) {
            self.queues.entry(run[0].access.target as usize).or_default().is_busy = is_busy;
        }
    }
}

#[inline(always)]
pub(super) fn queues_of(
    queues: &mut Queues,
    rank: Option<usize>,
) -> impl Iterator<Item = &mut Queue> {
    let (one, all) = match rank {
        Some(rank) => (queues.get_mut(&rank), None),
        None => (None, Some(queues.values_mut())),
    };
    one.into_iter().chain(all.into_iter().flatten())
}

/// Reports the conflicts among operations of this rank, and gives the sites that they have.
fn search<'a>(
    window: &LocalWindow,
    operations: impl Iterator<Item = &'a Deferred> + Clone,
    accesses: &mut Vec<Access>,
    needs_same_op: bool,
) -> Vec<u32> {
    let is_pair = |a: &Access, b: &Access| a.id != b.id;
    accesses.clear();
    operations.clone().for_each(|operation| operation.add_target_accesses(accesses));
    let mut found = access::conflicts(accesses, needs_same_op, is_pair);
    accesses.clear();
    operations.for_each(|operation| operation.add_local_accesses(accesses));
    found.extend(access::conflicts(accesses, false, is_pair));
    found
        .iter()
        .for_each(|found| report::conflict(window, found, |access| Site(access.site).text()));
    found.iter().flat_map(|found| found.pair.map(|access| access.site)).collect()
}

#[inline(always)]
fn release_origin(window: &LocalWindow, operation: &mut Deferred, reported: &[u32]) {
    if !std::mem::take(&mut operation.is_lent) {
        return;
    }
    if let Some(freed) = operation.unmapped_origin() {
        report::changed_buffer(window, "origin buffer freed", operation.access, freed);
    } else if !reported.contains(&operation.access.site)
        // SAFETY: the origin was lent until now.
        && let Some(changed) = unsafe { operation.changed_origin() }
    {
        report::changed_buffer(window, "origin buffer changed", operation.access, changed);
    }
}

impl Checker {
    pub(super) fn complete(
        &self,
        window: &LocalWindow,
        rank: Option<usize>,
        due: Due,
    ) -> Result<()> {
        let (batch, is_overdue) = self.take(window, rank, due)?;
        batch.run(window)?;
        if is_overdue { self.deliver(window) } else { Ok(()) }
    }

    /// Makes every operation take effect, since the program may wait for an answer to one.
    pub(super) fn deliver(&self, window: &LocalWindow) -> Result<()> {
        self.take(window, None, Due::All)?.0.run(window)
    }

    /// Counts a call that completes nothing, but in which the program may be spinning.
    pub fn count_poll(&self, window: &LocalWindow) -> Result<()> {
        self.complete(window, Some(usize::MAX), Due::Local)
    }

    /// Completes the operations on one rank or all, and exempts them from the rest of their epoch.
    pub(super) fn separate(&self, window: &LocalWindow, rank: Option<usize>) -> Result<()> {
        self.complete(window, rank, Due::All)?;
        let mut pending = self.pending.lock();
        queues_of(&mut pending.queues, rank).for_each(|queue| queue.log.clear());
        // A signal may be a write too.
        pending.has_written = true;
        Ok(())
    }

    /// Also says whether the other operations have waited too long.
    #[inline(always)]
    pub(super) fn take(
        &self,
        window: &LocalWindow,
        rank: Option<usize>,
        due: Due,
    ) -> Result<(Batch<'_>, bool)> {
        window.progress().checking.note_communication();
        let mut pending = self.lock_when_idle(window, rank)?;
        // The buffers of a window that has failed are the program's again.
        window.progress().check().and_then(|()| window.state.check())?;
        let mut operations = pending.take(window, rank, due)?;
        if operations.is_empty() {
            pending.spare = std::mem::take(&mut operations);
        }
        pending.set_busy(&operations, true);
        let batch = Batch { checker: self, operations, forwarded: Vec::new() };
        Ok((batch, pending.polls > MOST_POLLS))
    }

    /// Waits until no other thread is issuing operations on one rank or all.
    fn lock_when_idle(
        &self,
        window: &LocalWindow,
        rank: Option<usize>,
    ) -> Result<Held<'_, Pending>> {
        loop {
            if let Some(pending) = self.lock_if_idle(rank) {
                return Ok(pending);
            }
            let what = || format!("another thread's operations on {}", window.state.label());
            let wait = Wait { is_announced: false, ..window.waiting(&what) };
            let waited = window.progress().wait(wait, |_| Ok(self.lock_if_idle(rank).is_some()));
            waited.inspect_err(|_| self.await_other_threads())?;
        }
    }

    #[inline(always)]
    fn lock_if_idle(&self, rank: Option<usize>) -> Option<Held<'_, Pending>> {
        let mut pending = self.pending.lock();
        let is_idle = queues_of(&mut pending.queues, rank).all(|queue| !queue.is_busy);
        is_idle.then_some(pending)
    }

    /// After a failure, which ends their waits, no buffer is touched once this has returned.
    pub fn await_other_threads(&self) {
        let mut backoff = Backoff::default();
        while self.lock_if_idle(None).is_none() {
            backoff.pause();
        }
    }
}

impl Batch<'_> {
    #[inline(always)]
    pub fn run(mut self, window: &LocalWindow) -> Result<()> {
        for operation in self.operations.iter().filter(|operation| !operation.is_delivered) {
            let (rank, mut last) = (operation.access.target as usize, Request::DONE);
            let outcome = operation.visit(|piece| {
                // SAFETY: the range was checked, the origin is a copy, and the result is valid
                // until this request is done.
                let request = unsafe { self.checker.inner.transfer(window, rank, piece) }?;
                last = if request.is_known_done() { last } else { request };
                Ok(())
            });
            if operation.action().fetches() && !last.is_known_done() {
                self.forwarded.push((operation.access.id, last));
            }
            match outcome {
                // The memory has been detached since the call.
                Err(error) if error.class() == ErrorClass::RmaRange => {
                    window.state.note_refusal(error)
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        if self.operations.is_empty() {
            return;
        }
        let mut pending = self.checker.pending.lock();
        pending.set_busy(&self.operations, false);
        let rooms = self.operations.iter_mut().filter_map(Deferred::take_room);
        let wanted = MOST_ROOMS - pending.rooms.len();
        pending.rooms.extend(rooms.take(wanted));
        self.operations.clear();
        pending.spare = std::mem::take(&mut self.operations);
        let forwarded = &mut pending.forwarded;
        if !self.forwarded.is_empty()
            && forwarded.len() + self.forwarded.len() > forwarded.capacity()
        {
            let protocol = self.checker.twin.progress().protocol_without_host();
            forwarded.retain(|_, &mut request| !protocol.fetches.is_done(request));
            forwarded.reserve(forwarded.len() + 64);
        }
        forwarded.extend(self.forwarded.drain(..));
    }
}

impl Deferring for Checker {
    fn issue_all(&self) {
        _ = self.deliver(&self.twin);
    }

    fn resolve(&self, request: Request, rank: usize, id: u32) -> Result<Request> {
        let outcome = self.complete(&self.twin, Some(rank), Due::Request(id));
        if self.twin.state.check().is_err() {
            // The protocol knows whether the window was freed or has failed.
            self.await_other_threads();
            return Ok(request);
        }
        outcome.map(|()| self.pending.lock().forwarded.get(&id).copied().unwrap_or(request))
    }
}
