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
        let (progress, member, base) = (self.window.progress(), self.member, self.base);
        let contend = move |stripe: &_| progress.contend(stripe);
        // With a constant action, the loop over short blocks is no more than their copies.
        match walk.action {
            Action::Put => walk.visit(
                #[inline(always)]
                move |block| {
                    Transfer { action: Action::Put, ..*block }.apply(member, base, contend)
                },
            ),
            Action::Get => walk.visit(
                #[inline(always)]
                move |block| {
                    Transfer { action: Action::Get, ..*block }.apply(member, base, contend)
                },
            ),
            _ => {
                let mut series = Series::new(member, base);
                walk.visit(
                    #[inline(always)]
                    |block| series.apply(block, contend),
                )
            }
        }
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
