//! Fences and the window's barrier.
//!
//! MPI's fences are all alike, so a rank that leaves a loop early would pair its later fences with
//! the others' earlier ones. The fences of a *scoped* epoch say whether they open it, divide it or
//! close it, and so any such slip is an error on every rank. After an error the ranks meet once
//! more when they close, so that no operation outlasts the epoch.

use super::epoch::misplaced;
use super::{Assertions, Tolerance, Window};
use crate::collective::Call;
use crate::error::{Error, ErrorClass, Result};
use crate::path::Depth;
use crate::state::epoch::{ACTIVE, FENCED, NONE};
use crate::table::TableKind;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{
    AtomicBool, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

/// The state of a window's collective calls.
#[derive(Default)]
pub(super) struct Collectives {
    /// Two threads in them at once would confuse the rounds.
    is_in_call: AtomicBool,
    is_scoped: AtomicBool,
    /// Whether a round of the open scoped epoch has failed, as it then has on every rank.
    has_failed: AtomicBool,
    /// A hash of the last set of windows that this one led, which all ranks are known to share.
    last_joined: AtomicU64,
}

impl Window {
    /// `MPI_Win_fence`. Collective.
    #[inline]
    pub fn fence(&self, assertions: Assertions) -> Result<()> {
        let allowed = assertions.check("fence", Assertions::all() - Assertions::NO_CHECK);
        let checked = match self.tolerates(Tolerance::NO_EPOCHS) {
            true => allowed,
            false => allowed.and_then(|()| self.check_all_closed("fence", true)),
        };
        self.check_or_fail_barrier(checked)?;
        if let Some(checker) = &self.checker {
            checker.note_fence(assertions);
        }
        let outcome = self.synchronize(Call::Fence, &[self]);
        let is_last = outcome.is_err() || assertions.contains(Assertions::NO_SUCCEED);
        if !(self.is_inside_lock_all() || self.is_inside_start()) {
            self.set_whole_epoch(if is_last { NONE } else { FENCED });
        }
        self.labelled(outcome.and_then(|()| self.state().take_refusal()))
    }

    /// Returns when every rank has called it. It orders loads and stores, but completes no
    /// operation. Collective.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.labelled(self.synchronize(Call::Barrier, &[]))
    }

    /// Makes a collective call that is wrong on this rank fail on the others too.
    #[inline(always)]
    pub(super) fn check_or_fail_barrier(&self, check: Result<()>) -> Result<()> {
        self.labelled(self.state().check())?;
        self.labelled(check.map_err(|error| self.table.fail_barrier(&self.local, error)))
    }

    /// One barrier on this window, which is a fence for each of `fenced`.
    #[inline]
    pub(super) fn synchronize(&self, call: Call, fenced: &[&Self]) -> Result<()> {
        let Collectives { is_in_call, is_scoped, has_failed, .. } = &self.collectives;
        self.state().check()?;
        if is_in_call.swap(true, Acquire) {
            return Err(misplaced(
                Call::name(call as u8),
                "another thread is in a collective call",
            ));
        }
        let outcome = if has_failed.load(Relaxed) {
            Err(misplaced(Call::name(call as u8), "an earlier fence of this epoch has failed"))
        } else if let Some(checker) = &self.checker {
            self.meet_checked(checker, call, fenced)
        } else {
            self.meet(call, fenced)
        };
        if outcome.is_err() && is_scoped.load(Relaxed) {
            has_failed.store(true, Relaxed);
        }
        is_in_call.store(false, Release);
        outcome
    }

    #[inline(always)]
    pub(super) fn meet(&self, call: Call, fenced: &[&Self]) -> Result<()> {
        let prepared = fenced.iter().try_for_each(|window| {
            window.state().check().and_then(|()| window.table.prepare_fence(&window.local))
        });
        match prepared {
            Ok(()) => self.table.barrier(&self.local, call),
            Err(error) => Err(self.table.fail_barrier(&self.local, error)),
        }
    }
}

/// A fence epoch on one window, or on several with the same ranks, whose fences are one
/// synchronisation each. Every rank gives the same windows, in any order.
///
/// A rank that takes fewer steps than the others, or closes with an error, makes the epoch fail on
/// all. Dropping it without [`close`](Self::close) abandons the windows.
pub struct FenceEpoch<'a> {
    /// The window whose barrier serves them all.
    leader: &'a Window,
    windows: &'a [&'a Window],
}

impl<'a> FenceEpoch<'a> {
    /// Opens the epoch. Collective.
    #[inline]
    pub fn open(windows: &'a [&'a Window]) -> Result<Self> {
        // Only a barrier by messages follows the packets of a generic window.
        let precedence =
            |window: &&&Window| (window.table() == TableKind::Direct, window.state().id);
        let &leader = windows.iter().min_by_key(precedence).ok_or_else(no_windows)?;
        let joined = (windows.len() > 1).then(|| hash_of(windows));
        let call = match joined {
            None => Call::OpenFence,
            Some(hash) if hash == leader.collectives.last_joined.load(Relaxed) => {
                Call::OpenJointFence
            }
            Some(_) => Call::OpenNewJointFence,
        };
        let check = |window: &&Window| {
            if window.group() != leader.group()
                || !std::ptr::eq(window.progress(), leader.progress())
            {
                return Err(Error::new(
                    ErrorClass::Group,
                    "the windows of one fence need the same ranks and engine",
                ));
            }
            window.state().check().and_then(|()| window.check_all_closed("fence", false))
        };
        leader.check_or_fail_barrier(windows.iter().try_for_each(check))?;
        leader.labelled(leader.synchronize(call, windows))?;
        if let (Call::OpenNewJointFence, Some(hash)) = (call, joined) {
            let round = leader.local.ranks.round(call, Some(leader.state()))?;
            if round.greatest([hash, !hash])? != [hash, !hash] {
                let message = "the ranks gave different windows to one fence";
                return Err(leader.label(Error::new(ErrorClass::Win, message)));
            }
            leader.collectives.last_joined.store(hash, Relaxed);
        }
        leader.collectives.is_scoped.store(true, Relaxed);
        windows.iter().for_each(|window| window.set_whole_epoch(ACTIVE));
        Ok(Self { leader, windows })
    }

    /// Completes every rank's operations so far, and goes on with the epoch. Collective.
    #[inline]
    pub fn step(&self) -> Result<()> {
        self.leader.step_with(self.windows)
    }

    /// Whether a step has failed, as it then has on every rank. Local.
    pub fn has_failed(&self) -> bool {
        self.leader.collectives.has_failed.load(Relaxed)
    }

    /// Closes the epoch. An error that this rank gives is what the other ranks get. All operations
    /// are complete afterwards, or else the windows are abandoned. Collective.
    #[inline]
    pub fn close(self, error: Option<Error>) -> Result<()> {
        let Collectives { is_scoped, has_failed, .. } = &self.leader.collectives;
        // An error that comes after a failed round is only its consequence.
        let error = error.filter(|_| !has_failed.load(Relaxed));
        let call = if error.is_some() { Call::AbortFence } else { Call::CloseFence };
        let (progress, id) = (self.leader.progress(), self.leader.state().id);
        // Another rank may be waiting for this one inside the epoch, and not in a fence.
        if call == Call::AbortFence && progress.check_process().is_ok() {
            progress.protocol().announce_failing(&progress.channel, id);
        }
        let mut outcome = self.leader.synchronize(call, self.windows);
        if let Err(mismatch) = outcome {
            let cause =
                self.meet_after_failure(error).map_err(|failure| self.leader.label(failure))?;
            outcome = Err(cause.unwrap_or(mismatch));
        }
        if call == Call::AbortFence || outcome.is_err() {
            progress.protocol().close_failed_epoch(id);
        }
        is_scoped.store(false, Relaxed);
        has_failed.store(false, Relaxed);
        let Self { leader, windows } = *std::mem::ManuallyDrop::new(self);
        for window in windows {
            window.set_whole_epoch(NONE);
            outcome = outcome.and(window.state().take_refusal());
        }
        leader.labelled(outcome)
    }

    /// Completes all ranks' operations, and gives the error that the lowest rank had, if any had one.
    #[cold]
    fn meet_after_failure(&self, error: Option<Error>) -> Result<Option<Error>> {
        let leader = self.leader;
        for window in self.windows {
            window.state().check()?;
            window.table.flush(&window.local, None, Depth::Target)?;
        }
        leader.local.ranks.rendezvous(Call::AbortFence, Some(leader.state()))?;
        let round = leader.local.ranks.round(Call::Agree, Some(leader.state()))?;
        Ok(round.agree(error.map_or(Ok(()), Err)).err())
    }
}

impl Drop for FenceEpoch<'_> {
    #[cold]
    fn drop(&mut self) {
        self.windows.iter().for_each(|window| window.abandon());
    }
}

impl Window {
    /// [`FenceEpoch::step`], for those who have only the one window of such an epoch. Collective.
    #[inline]
    pub fn fence_step(&self) -> Result<()> {
        self.step_with(&[self])
    }

    #[inline]
    fn step_with(&self, windows: &[&Self]) -> Result<()> {
        let outcome = self.synchronize(Call::Fence, windows);
        self.labelled(
            outcome
                .and_then(|()| windows.iter().try_for_each(|window| window.state().take_refusal())),
        )
    }
}

/// It does not depend on the windows' order.
fn hash_of(windows: &[&Window]) -> u64 {
    let hash = |window: &&Window| {
        let mut hasher = DefaultHasher::new();
        window.state().id.hash(&mut hasher);
        hasher.finish()
    };
    windows.iter().map(hash).fold(0, u64::wrapping_add)
}

#[cold]
fn no_windows() -> Error {
    Error::new(ErrorClass::Arg, "a fence needs at least one window")
}
