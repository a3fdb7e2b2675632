//! The one guard behind which the direct table's entries inline into their callers.
//!
//! Each call here makes the checks that the common case needs, and runs the direct table's entry.
//! Any other table, and any check that fails, takes the call out of line, where it is checked in
//! full and goes through the window's table.

use super::Window;
use super::passive::{epoch_of, kind_of};
use crate::error::Result;
use crate::kernel;
use crate::path::{Depth, Notification};
use crate::state::epoch::{EXCLUSIVE, NONE, OPEN, PASSIVE, SHARED};
use crate::state::{Action, LocalMember, Transfer};
use crate::table::{Direct, Grant, Lock, LockKind, Table};
use crate::wire::Request;
use std::sync::atomic::Ordering::Relaxed;

impl Window {
    /// The member that `rank` names, if there is such a rank and the window has the direct table.
    #[inline(always)]
    fn direct(&self, rank: usize) -> Option<&LocalMember> {
        // SAFETY: the window's state keeps its members in place.
        unsafe { self.direct_members.as_ref() }.get(rank)
    }

    /// Likewise, if the epoch towards it has `bit`.
    #[inline(always)]
    fn direct_in(&self, rank: usize, bit: u8) -> Option<&LocalMember> {
        self.direct(rank).filter(|member| self.local.epochs.allow(member, bit))
    }

    /// Runs a contiguous transfer, whose offset is yet to be set.
    #[inline(always)]
    pub(super) unsafe fn run_transfer(
        &self,
        transfer: Transfer,
        rank: usize,
        displacement: usize,
    ) -> Result<Request> {
        if let Some(member) = self.direct_in(rank, OPEN)
            && let Some(offset) = displacement.checked_mul(member.unit)
            && offset < member.size
            && transfer.len.wrapping_sub(1) < member.size - offset
            && !transfer.result_overlaps_origin()
        {
            return self.labelled(Direct::transfer_to(
                &self.local,
                member,
                &Transfer { offset, ..transfer },
            ));
        }
        // A copy, so that the path above keeps its own in registers.
        self.transfer_by_table(&mut Transfer { ..transfer }, rank, displacement)
    }

    /// The first operation of an epoch may have to wait for a post. Its line travels meanwhile.
    #[inline(always)]
    pub(super) fn prefetch_target(&self, transfer: &Transfer, rank: usize, displacement: usize) {
        if let Some(member) = self.direct(rank).filter(|_| transfer.action != Action::Get) {
            kernel::claim_line(member.base.wrapping_add(displacement.wrapping_mul(member.unit)));
        }
    }

    /// Runs the notification that `prepare` makes once the epoch has been checked.
    #[inline(always)]
    pub(super) unsafe fn run_notify(
        &self,
        rank: usize,
        prepare: impl FnOnce() -> Result<Notification>,
    ) -> Result<()> {
        let member = self.direct_in(rank, OPEN);
        if member.is_none() {
            self.admit(rank)?;
        }
        let notification = prepare()?;
        match member {
            Some(member) => Direct::notify_at(&self.local, member, &notification),
            None => self.table.notify(&self.local, rank, &notification),
        }
    }

    #[inline(always)]
    pub(super) fn run_order(&self) -> Result<()> {
        match self.direct(0) {
            Some(_) => Direct.order(&self.local),
            None => self.labelled(self.table.order(&self.local)),
        }
    }

    #[inline(always)]
    pub(super) fn run_flush(
        &self,
        call: &'static str,
        rank: Option<usize>,
        depth: Depth,
    ) -> Result<()> {
        match self.direct_in(rank.unwrap_or(0), PASSIVE) {
            Some(_) => Direct.flush(&self.local, rank, depth).and_then(|()| self.poll_briefly()),
            None => self.flush_by_table(call, rank, depth),
        }
    }

    #[inline(always)]
    pub(super) fn run_lock(&self, kind: LockKind, rank: usize, grant: Grant) -> Result<bool> {
        if let Some(member) = self.direct(rank)
            && self.local.epochs.are_between_locks(member)
            && self.state().failure.get().is_none()
            && Direct::try_lock(&self.local, Lock::One(kind, rank))
        {
            member.epoch.store(epoch_of(kind), Relaxed);
            return Ok(true);
        }
        self.lock_by_table(Some(kind), rank, grant)
    }

    #[inline(always)]
    pub(super) fn run_unlock(&self, rank: usize) -> Result<()> {
        if let Some(member) = self.direct(rank)
            && let epoch @ (SHARED | EXCLUSIVE) = member.epoch.load(Relaxed)
        {
            member.epoch.store(NONE, Relaxed);
            Direct.unlock(&self.local, Lock::One(kind_of(epoch), rank))?;
            return self.poll_briefly();
        }
        self.unlock_by_table(rank)
    }

    #[inline(always)]
    fn poll_briefly(&self) -> Result<()> {
        self.labelled(self.progress().poll_briefly().and_then(|()| self.state().check()))
    }
}
