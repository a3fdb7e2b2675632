//! The direct table: loads and stores, and the protocols on shared words.
//!
//! Every rank is a local member, whose index is its rank.

use super::{Grant, Lock, PscwStep, Table, TableKind, direct_barrier};
use crate::collective::Call;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::path::{Depth, LocalWindow, Mapped, Notification, local_lock};
use crate::state::{LocalMember, Transfer, Walk};
use crate::wire::Request;
use transom_sync::{Arrival, Doorbell, LockTable};

pub(crate) struct Direct;

/// The entries that inline into their callers, who have found the target's member already.
impl Direct {
    #[inline(always)]
    pub unsafe fn transfer_to(
        window: &LocalWindow,
        member: &LocalMember,
        transfer: &Transfer,
    ) -> Result<Request> {
        Mapped::whole(window, member).transfer(transfer).map(|()| Request::DONE)
    }

    #[inline(always)]
    pub unsafe fn notify_at(
        window: &LocalWindow,
        member: &LocalMember,
        notification: &Notification,
    ) -> Result<()> {
        Mapped::whole(window, member).notify(notification)
    }

    /// The part of [`Table::lock`] that does not wait.
    #[inline(always)]
    pub fn try_lock(window: &LocalWindow, lock: Lock) -> bool {
        local_lock::try_lock(window, lock.want(lock.rank().unwrap_or(0)))
    }
}

impl Table for Direct {
    fn kind(&self) -> TableKind {
        TableKind::Direct
    }

    unsafe fn transfer(
        &self,
        window: &LocalWindow,
        rank: usize,
        transfer: &Transfer,
    ) -> Result<Request> {
        Self::transfer_to(window, &window.state.members[rank], transfer)
    }

    unsafe fn walk(&self, window: &LocalWindow, rank: usize, walk: &Walk) -> Result<Request> {
        Mapped::whole(window, &window.state.members[rank]).walk(walk).map(|()| Request::DONE)
    }

    unsafe fn notify(
        &self,
        window: &LocalWindow,
        rank: usize,
        notification: &Notification,
    ) -> Result<()> {
        Self::notify_at(window, &window.state.members[rank], notification)
    }

    #[inline(always)]
    fn order(&self, _: &LocalWindow) -> Result<()> {
        transom_sync::before_signal();
        Ok(())
    }

    #[inline(always)]
    fn flush(&self, _: &LocalWindow, _: Option<usize>, depth: Depth) -> Result<()> {
        Mapped::flush(depth);
        Ok(())
    }

    fn prepare_fence(&self, _: &LocalWindow) -> Result<()> {
        Ok(())
    }

    fn barrier(&self, window: &LocalWindow, call: Call) -> Result<()> {
        direct_barrier::barrier(window, call)
    }

    fn fail_barrier(&self, window: &LocalWindow, error: Error) -> Error {
        window.state.own_member().control().arrival.arrive(Arrival::FAILED);
        window.state.wake_waiters();
        error
    }

    fn announce(&self, window: &LocalWindow, group: &Group, step: PscwStep) -> Result<()> {
        let state = &*window.state;
        let members = window.ranks_of(group).map(|rank| &state.members[rank]);
        members
            .clone()
            .for_each(|member| step.announce(state.handshake(state.own_member(), member)));
        Doorbell::ring_all(members.map(LocalMember::doorbell));
        Ok(())
    }

    fn announced(
        &self,
        window: &LocalWindow,
        rank: usize,
        step: PscwStep,
        waits: bool,
    ) -> Result<Option<PscwStep>> {
        let state = &*window.state;
        let (own, member) = (state.own_member(), &state.members[rank]);
        let announced =
            || step.announced(state.handshake(own, member), state.handshake(member, own));
        let look = |_| match announced() {
            Some(_) => Ok(true),
            None => window.check_present(member, None, || announced().is_some()).map(|()| !waits),
        };
        window.progress().wait(window.waiting(&|| step.describe(window, rank)), look)?;
        Ok(announced())
    }

    fn lock(&self, window: &LocalWindow, lock: Lock, grant: Grant) -> Result<bool> {
        local_lock::lock(window, lock.want(lock.rank().unwrap_or(0)), grant.limit())
    }

    #[inline(always)]
    fn unlock(&self, window: &LocalWindow, lock: Lock) -> Result<()> {
        window.state.unlock(lock.want(lock.rank().unwrap_or(0)));
        Ok(())
    }
}
