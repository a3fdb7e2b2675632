//! The path of loads and stores. An operation is complete when its call returns.

use super::region::RegionGuard;
use super::{Depth, LocalWindow, Notification};
use crate::error::Result;
use crate::state::{Action, LocalMember, Operation, Series, Transfer, Walk};

/// A target's memory in this process. Nothing but computing may happen while this lives.
///
/// Its operations are unsafe: their target blocks must lie in that memory, and their buffers be valid.
pub(crate) struct Mapped<'a> {
    window: &'a LocalWindow,
    member: &'a LocalMember,
    /// Where the target's offset zero lies.
    base: *mut u8,
    /// Keeps a region of a dynamic window from being detached.
    _access: Option<RegionGuard<'a>>,
}

impl<'a> Mapped<'a> {
    #[inline(always)]
    pub fn whole(window: &'a LocalWindow, member: &'a LocalMember) -> Self {
        Self { window, member, base: member.base, _access: None }
    }

    #[inline(always)]
    pub(super) fn region(
        window: &'a LocalWindow,
        member: &'a LocalMember,
        base: *mut u8,
        access: RegionGuard<'a>,
    ) -> Self {
        Self { window, member, base, _access: Some(access) }
    }

    #[inline(always)]
    pub unsafe fn transfer(self, transfer: &Transfer) -> Result<()> {
        let window = self.window;
        transfer.apply(self.member, self.base, move |stripe| window.progress().contend(stripe))
    }

    #[inline(always)]
    pub unsafe fn walk(self, walk: &Walk) -> Result<()> {
        // With a constant action, the loop over short blocks is no more than their copies.
        match walk.action {
            Action::Put => self.walk_as(Action::Put, walk),
            Action::Get => self.walk_as(Action::Get, walk),
            action => self.walk_as(action, walk),
        }
    }

    #[inline(always)]
    unsafe fn walk_as(self, action: Action, walk: &Walk) -> Result<()> {
        let walk = Walk { action, ..walk.clone() };
        let (progress, mut series) = (self.window.progress(), Series::new(self.member, self.base));
        walk.visit(
            #[inline(always)]
            |transfer| series.apply(transfer, |stripe| progress.contend(stripe)),
        )
    }

    #[inline(always)]
    pub unsafe fn notify(self, notification: &Notification) -> Result<()> {
        let member = self.member;
        match notification {
            &Notification::Counter(index) => member.control().counters[index].raise(),
            Notification::Update(transfer) => {
                transom_sync::before_signal();
                self.transfer(transfer)?;
            }
        }
        member.doorbell().ring();
        Ok(())
    }

    #[inline(always)]
    pub fn flush(depth: Depth) {
        if depth == Depth::Target {
            transom_sync::flush_stores();
        }
    }
}
