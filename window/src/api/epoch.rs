//! MPI's rules on epochs: which call is allowed in which.

use super::{Tolerance, Window};
use crate::error::{Error, ErrorClass, ErrorKind, Result};
use crate::state::epoch::{ACTIVE, Assertions, CLOSED, FENCED, NONE, OPEN, PASSIVE, STARTED};
use std::sync::atomic::Ordering::Relaxed;

impl Assertions {
    #[inline(always)]
    pub(super) fn check(self, call: &'static str, allowed: Self) -> Result<()> {
        #[cold]
        fn refuse(call: &str, foreign: Assertions) -> Error {
            Error::new(ErrorClass::Assert, format!("{call} does not take {foreign:?}"))
        }
        if allowed.contains(self) { Ok(()) } else { Err(refuse(call, self - allowed)) }
    }
}

#[cold]
pub(super) fn misplaced(call: &'static str, problem: impl Into<String>) -> Error {
    ErrorKind::Epoch { call, problem: problem.into() }.into()
}

impl Window {
    #[inline(always)]
    pub(super) fn whole_epoch(&self) -> u8 {
        self.local.epochs.whole.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn set_whole_epoch(&self, epoch: u8) {
        self.local.epochs.whole.store(epoch, Relaxed);
    }

    #[inline]
    pub(super) fn epoch_of(&self, rank: usize) -> u8 {
        self.local.epochs.towards(self.state(), rank)
    }

    #[inline]
    pub(super) fn set_epoch_of(&self, rank: usize, epoch: u8) {
        self.local.epochs.set_towards(self.state(), rank, epoch);
    }

    /// Checks that an operation may address `rank` now, and waits for its post if need be.
    #[inline(always)]
    pub(super) fn admit(&self, rank: usize) -> Result<()> {
        self.local.ranks.world_rank(rank)?;
        self.state().check()?;
        match self.whole_epoch() {
            whole if whole & OPEN != 0 => {}
            FENCED => self.set_whole_epoch(ACTIVE),
            _ => match self.epoch_of(rank) {
                epoch if epoch & OPEN != 0 => {}
                STARTED => self.await_post(rank)?,
                _ if self.tolerates_closed_target() => {}
                _ => {
                    return Err(misplaced(
                        "an operation",
                        format!("no epoch is open towards rank {rank}"),
                    ));
                }
            },
        }
        Ok(())
    }

    /// Checks that `rank`, or any rank, is locked.
    #[inline]
    pub(super) fn check_passive(&self, call: &'static str, rank: Option<usize>) -> Result<()> {
        rank.map(|rank| self.local.ranks.world_rank(rank)).transpose()?;
        self.state().check()?;
        let is_locked = || match rank {
            Some(rank) => self.epoch_of(rank) & PASSIVE != 0,
            None => self.local.epochs.locked_rank(self.state()).is_some(),
        };
        if self.whole_epoch() & PASSIVE != 0 || is_locked() || self.tolerates_closed_target() {
            return Ok(());
        }
        let problem =
            rank.map_or("no rank is locked".into(), |rank| format!("rank {rank} is not locked"));
        Err(misplaced(call, problem))
    }

    /// Checks that the window as a whole is in no access epoch.
    #[inline(always)]
    pub(super) fn check_whole_closed(&self, call: &'static str, allows_fence: bool) -> Result<()> {
        match self.whole_epoch() {
            NONE | FENCED => Ok(()),
            ACTIVE if allows_fence || self.tolerates(Tolerance::NO_EPOCHS) => Ok(()),
            ACTIVE => {
                Err(misplaced(call, "a fence epoch has operations that no fence has completed"))
            }
            STARTED => Err(misplaced(call, "the epoch of a start is open")),
            CLOSED => self.state().check(),
            _ => Err(misplaced(call, "the epoch of a lock_all is open")),
        }
    }

    /// Checks that no access epoch is open, towards any target.
    #[inline(always)]
    pub(super) fn check_access_closed(&self, call: &'static str, allows_fence: bool) -> Result<()> {
        self.check_whole_closed(call, allows_fence)?;
        if self.local.epochs.may_hold_locks.load(Relaxed) {
            if let Some(rank) = self.local.epochs.locked_rank(self.state()) {
                return Err(misplaced(call, format!("rank {rank} is locked")));
            }
            self.local.epochs.may_hold_locks.store(false, Relaxed);
        }
        Ok(())
    }

    /// Checks that no access or exposure epoch is open.
    #[inline(always)]
    pub(super) fn check_all_closed(&self, call: &'static str, allows_fence: bool) -> Result<()> {
        self.check_access_closed(call, allows_fence)?;
        if self.local.epochs.is_exposed.load(Relaxed) {
            return Err(misplaced(call, "the epoch of a post is open"));
        }
        Ok(())
    }

    /// Sends every later call down the path that finds the window's failure.
    pub(super) fn close_epochs(&self) {
        self.set_whole_epoch(CLOSED);
        self.state().members.iter().for_each(|member| member.epoch.store(NONE, Relaxed));
    }
}
