//! Post, start, complete and wait.

use super::epoch::misplaced;
use super::{Assertions, Window};
use crate::error::{Error, ErrorClass, Result};
use crate::group::Group;
use crate::state::Flavor;
use crate::state::epoch::{ACTIVE, NONE, STARTED};
use crate::table::PscwStep;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

impl Window {
    /// `MPI_Win_post`. The group is of world ranks. It does not wait for the origins.
    pub fn post(&self, origins: &Group, assertions: Assertions) -> Result<()> {
        self.labelled((|| {
            let epochs = &self.local.epochs;
            self.state().check()?;
            assertions
                .check("post", Assertions::NO_CHECK | Assertions::NO_STORE | Assertions::NO_PUT)?;
            self.check_members(origins)?;
            if epochs.is_exposed.load(Relaxed) {
                return Err(misplaced("post", "the epoch of an earlier post is open"));
            }
            epochs.is_exposed.store(true, Relaxed);
            self.checker.as_ref().inspect(|checker| checker.note_post(assertions));
            self.table.announce(&self.local, origins, PscwStep::Post)?;
            *epochs.origins.lock() = Some(origins.clone());
            Ok(())
        })())
    }

    /// `MPI_Win_start`. The group is of world ranks. Where the program may load and store another
    /// rank's memory, it waits for the posts. Otherwise the first operation on a target does.
    pub fn start(&self, targets: &Group, assertions: Assertions) -> Result<()> {
        self.labelled((|| {
            self.state().check()?;
            assertions.check("start", Assertions::NO_CHECK)?;
            self.check_members(targets)?;
            let is_nested = self.is_inside_lock_all();
            if !is_nested {
                self.check_access_closed("start", false)?;
                self.set_whole_epoch(STARTED);
            }
            self.local.ranks_of(targets).for_each(|rank| self.set_epoch_of(rank, STARTED));
            *self.local.epochs.targets.lock() = Some(targets.clone());
            self.tell_checker(|checker, local| checker.note_start(local, targets, assertions))?;
            let has_addresses =
                self.flavor() == Flavor::Shared || self.has_given_addresses.load(Relaxed);
            if (has_addresses || is_nested) && assertions.is_empty() {
                let mut others = self.local.ranks_of(targets).filter(|&rank| rank != self.rank());
                // An epoch that is half open could be neither used nor closed.
                others
                    .try_for_each(|rank| self.await_post(rank))
                    .inspect_err(|_| self.abandon())?;
            }
            Ok(())
        })())
    }

    /// `MPI_Win_complete`.
    pub fn complete(&self) -> Result<()> {
        self.labelled(self.end_access(PscwStep::Complete))
    }

    /// [`complete`](Self::complete) for an epoch that the program could not finish. Each target's
    /// [`wait`](Self::wait) then ends with an error. It waits for the posts.
    pub fn complete_with_error(&self) -> Result<()> {
        self.labelled(self.end_access(PscwStep::Abort))
    }

    #[inline]
    fn end_access(&self, step: PscwStep) -> Result<()> {
        self.state().check()?;
        let targets = self.local.epochs.targets.lock().take();
        let targets = targets.ok_or_else(|| misplaced("complete", "there was no start"))?;
        let ranks = self.local.ranks_of(&targets);
        let posted = match step {
            PscwStep::Abort => ranks.clone().try_for_each(|rank| self.await_post(rank)),
            _ => Ok(()),
        };
        let outcome = posted.and_then(|()| self.table.announce(&self.local, &targets, step));
        ranks.for_each(|rank| self.set_epoch_of(rank, NONE));
        if !self.is_inside_lock_all() {
            self.set_whole_epoch(NONE);
        }
        outcome
            .and_then(|()| self.state().take_refusal())
            .and_then(|()| self.progress().count_poll())
    }

    /// `MPI_Win_wait`.
    pub fn wait(&self) -> Result<()> {
        self.labelled(self.end_exposure("wait", true)).map(drop)
    }

    /// [`wait`](Self::wait) for a rank that has an error of its own to report. An origin may be waiting
    /// for this rank elsewhere, so after a second the window is abandoned instead.
    pub fn wait_after_error(&self) -> Result<()> {
        let mut outcome = Ok(false);
        let has_ended = self.wait_until("the origins", Some(Duration::from_secs(1)), || {
            outcome = self.test();
            outcome != Ok(false)
        });
        if has_ended != Ok(true) {
            self.abandon();
        }
        outcome.map(drop)
    }

    /// `MPI_Win_test`. Local.
    pub fn test(&self) -> Result<bool> {
        self.labelled(self.engine().progress().and_then(|()| self.end_exposure("test", false)))
    }

    /// Ends the exposure epoch if every origin has completed. One that did so with an error is
    /// reported only then.
    #[inline]
    fn end_exposure(&self, call: &'static str, waits: bool) -> Result<bool> {
        let epochs = &self.local.epochs;
        self.state().check()?;
        let origins =
            epochs.origins.lock().take().ok_or_else(|| misplaced(call, "there was no post"))?;
        let mut outcome = Ok(());
        for rank in self.local.ranks_of(&origins) {
            // An origin that is left behind could write at any later time.
            let announced = self.table.announced(&self.local, rank, PscwStep::Complete, waits);
            let Some(step) = announced.inspect_err(|_| self.abandon())? else {
                *epochs.origins.lock() = Some(origins.clone());
                return Ok(false);
            };
            outcome = outcome.and(step.outcome(rank));
        }
        epochs.is_exposed.store(false, Relaxed);
        self.tell_checker(|checker, local| checker.end_exposure(local, &origins))?;
        outcome.and_then(|()| self.progress().count_poll()).map(|()| true)
    }

    /// Whether the epoch of a post is open. Local.
    pub fn is_exposed(&self) -> bool {
        self.local.epochs.is_exposed.load(Relaxed)
    }

    pub(super) fn await_post(&self, rank: usize) -> Result<()> {
        self.table.announced(&self.local, rank, PscwStep::Post, true)?;
        self.set_epoch_of(rank, ACTIVE);
        Ok(())
    }

    #[inline]
    fn check_members(&self, group: &Group) -> Result<()> {
        match group.iter().find(|&world_rank| self.group().rank_of(world_rank).is_none()) {
            Some(rank) => Err(Error::new(
                ErrorClass::Group,
                format!("world rank {rank} is not in the window"),
            )),
            None => Ok(()),
        }
    }
}
