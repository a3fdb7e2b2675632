//! Passive target: locks, flushes and sync.

use super::epoch::misplaced;
use super::{Assertions, Window};
use crate::error::Result;
use crate::path::Depth;
use crate::state::epoch::{EXCLUSIVE, FENCED, NONE, SHARED, UNCHECKED};
use crate::table::{Checker, Grant, Lock, LockKind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Locks. They are one-sided. On this rank or a local peer a lock is held on return. On another
/// node, MPI's forms take it with the first operation, still in the order of this thread's calls.
impl Window {
    /// `MPI_Win_lock`.
    #[inline(always)]
    pub fn lock(&self, kind: LockKind, rank: usize, assertions: Assertions) -> Result<()> {
        if assertions.is_empty() {
            return self.run_lock(kind, rank, Grant::Lazily).map(drop);
        }
        self.labelled(assertions.check("lock", Assertions::NO_CHECK))?;
        self.lock_by_table(None, rank, Grant::Lazily)?;
        self.tell_checker(|checker, local| checker.claim(local, Lock::One(kind, rank), true))
    }

    /// [`lock`](Self::lock), held on return also on another node.
    #[inline(always)]
    pub fn lock_now(&self, kind: LockKind, rank: usize) -> Result<()> {
        self.run_lock(kind, rank, Grant::OnReturn).map(drop)
    }

    /// [`lock_now`](Self::lock_now), or false if that takes longer than `limit`. Zero tries once.
    pub fn lock_within(&self, kind: LockKind, rank: usize, limit: Duration) -> Result<bool> {
        self.run_lock(kind, rank, Grant::Within(limit))
    }

    /// Without a kind, nothing is taken.
    #[inline(never)]
    pub(super) fn lock_by_table(
        &self,
        kind: Option<LockKind>,
        rank: usize,
        grant: Grant,
    ) -> Result<bool> {
        self.labelled(self.check_may_lock("lock").and_then(|()| self.begin_lock(kind, rank, grant)))
    }

    pub(super) fn begin_lock(
        &self,
        kind: Option<LockKind>,
        rank: usize,
        grant: Grant,
    ) -> Result<bool> {
        self.check_whole_closed("lock", false)?;
        self.local.ranks.world_rank(rank)?;
        if self.epoch_of(rank) != NONE {
            return Err(misplaced("lock", format!("rank {rank} is locked already")));
        }
        if !kind
            .map_or(Ok(true), |kind| self.table.lock(&self.local, Lock::One(kind, rank), grant))?
        {
            return Ok(false);
        }
        self.set_epoch_of(rank, kind.map_or(UNCHECKED, epoch_of));
        // Threads that lock different targets share these, so they are written only to change.
        if !self.local.epochs.may_hold_locks.load(Relaxed) || self.whole_epoch() == FENCED {
            self.local.epochs.may_hold_locks.store(true, Relaxed);
            self.set_whole_epoch(NONE);
        }
        Ok(true)
    }

    /// `MPI_Win_unlock`.
    #[inline(always)]
    pub fn unlock(&self, rank: usize) -> Result<()> {
        self.run_unlock(rank)
    }

    #[inline(never)]
    pub(super) fn unlock_by_table(&self, rank: usize) -> Result<()> {
        self.labelled((|| {
            self.local.ranks.world_rank(rank)?;
            self.state().check()?;
            let outcome = match self.epoch_of(rank) {
                UNCHECKED => self.end_unchecked(Some(rank)),
                epoch @ (SHARED | EXCLUSIVE) => {
                    self.table.unlock(&self.local, Lock::One(kind_of(epoch), rank))
                }
                _ => return Err(misplaced("unlock", format!("there was no lock of rank {rank}"))),
            };
            self.set_epoch_of(rank, NONE);
            outcome.and_then(|()| self.after_completion())
        })())
    }

    /// `MPI_Win_lock_all`. Another node is locked when it is first addressed.
    pub fn lock_all(&self, assertions: Assertions) -> Result<()> {
        self.labelled(assertions.check("lock_all", Assertions::NO_CHECK))?;
        self.labelled(self.begin_lock_all(assertions.is_empty().then_some(Grant::Lazily))).map(drop)
    }

    /// [`lock_all`](Self::lock_all), with every node locked on return.
    pub fn lock_all_now(&self) -> Result<()> {
        self.labelled(self.begin_lock_all(Some(Grant::OnReturn))).map(drop)
    }

    /// [`lock_all_now`](Self::lock_all_now), or false if that takes longer than `limit`. Zero tries once.
    pub fn lock_all_within(&self, limit: Duration) -> Result<bool> {
        self.labelled(self.begin_lock_all(Some(Grant::Within(limit))))
    }

    /// Without a grant, nothing is taken.
    #[inline]
    fn begin_lock_all(&self, grant: Option<Grant>) -> Result<bool> {
        self.check_may_lock("lock_all")?;
        self.check_access_closed("lock_all", false)?;
        let is_held =
            grant.map_or(Ok(true), |grant| self.table.lock(&self.local, Lock::All, grant))?;
        if is_held {
            self.set_whole_epoch(if grant.is_some() { SHARED } else { UNCHECKED });
        }
        if grant.is_none() {
            self.tell_checker(|checker, local| checker.claim(local, Lock::All, true))?;
        }
        Ok(is_held)
    }

    /// `MPI_Win_unlock_all`.
    pub fn unlock_all(&self) -> Result<()> {
        self.labelled((|| {
            self.state().check()?;
            let outcome = match self.whole_epoch() {
                UNCHECKED => self.end_unchecked(None),
                SHARED => self.table.unlock(&self.local, Lock::All),
                _ => return Err(misplaced("unlock_all", "there was no lock_all")),
            };
            self.set_whole_epoch(NONE);
            outcome.and_then(|()| self.after_completion())
        })())
    }

    /// Ends an epoch that took no lock.
    #[inline(always)]
    fn end_unchecked(&self, rank: Option<usize>) -> Result<()> {
        self.table.flush(&self.local, rank, Depth::Target)?;
        self.tell_checker(|checker, local| checker.end_claim(local, rank))
    }

    #[inline(always)]
    fn check_may_lock(&self, call: &'static str) -> Result<()> {
        self.state().check()?;
        if self.local.epochs.forbids_locks.load(Relaxed) {
            return Err(misplaced(call, "the window has the no_locks hint"));
        }
        Ok(())
    }

    #[inline(always)]
    fn after_completion(&self) -> Result<()> {
        self.state().take_refusal()?;
        self.progress().poll_briefly().and_then(|()| self.state().check())
    }
}

#[inline(always)]
pub(super) fn epoch_of(kind: LockKind) -> u8 {
    if kind == LockKind::Shared { SHARED } else { EXCLUSIVE }
}

#[inline(always)]
pub(super) fn kind_of(epoch: u8) -> LockKind {
    if epoch == SHARED { LockKind::Shared } else { LockKind::Exclusive }
}

/// Flushes. Each completes the operations that were issued before it, by any thread of this rank.
impl Window {
    /// `MPI_Win_flush`. One-sided.
    #[inline(always)]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.run_flush("flush", Some(rank), Depth::Target)
    }

    /// `MPI_Win_flush_local`. One-sided.
    #[inline(always)]
    pub fn flush_local(&self, rank: usize) -> Result<()> {
        self.run_flush("flush_local", Some(rank), Depth::Origin)
    }

    /// `MPI_Win_flush_all`. One-sided.
    #[inline]
    pub fn flush_all(&self) -> Result<()> {
        self.run_flush("flush_all", None, Depth::Target)
    }

    /// `MPI_Win_flush_local_all`. One-sided.
    #[inline]
    pub fn flush_local_all(&self) -> Result<()> {
        self.run_flush("flush_local_all", None, Depth::Origin)
    }

    /// Makes each target see this thread's earlier puts and accumulates before its later ones,
    /// without waiting for them as a flush does. One-sided.
    #[inline(always)]
    pub fn order(&self) -> Result<()> {
        self.run_order()
    }

    /// `MPI_Win_sync`: orders this thread's earlier loads and stores before its later ones. Local.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        let outcome =
            self.engine().progress().and_then(|()| self.tell_checker(Checker::count_poll));
        transom_sync::flush_stores();
        self.labelled(outcome.and_then(|()| self.state().check()))
    }

    #[inline(never)]
    pub(super) fn flush_by_table(
        &self,
        call: &'static str,
        rank: Option<usize>,
        depth: Depth,
    ) -> Result<()> {
        self.labelled((|| {
            self.check_passive(call, rank)?;
            self.table.flush(&self.local, rank, depth)?;
            self.state().take_refusal()?;
            // A local flush leaves batches to fill up.
            match depth == Depth::Target || self.progress().has_frame() {
                true => self.progress().poll_briefly(),
                false => self.progress().count_poll(),
            }
        })())
    }
}
