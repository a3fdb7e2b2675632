//! What the ranks of one node show each other of their passive epochs.
//!
//! Each local member has a board behind its control words, which is plain data under one lock. An
//! origin publishes an access on its target's board when it issues it, and withdraws it before it
//! takes effect. Two accesses that are on a board together are therefore unordered, however the
//! program synchronises.

use super::access::Access;
use super::site::Site;
use crate::error::Result;
use crate::path::LocalWindow;
use crate::state::LocalMember;
use bytemuck::{Pod, Zeroable};
use std::cell::UnsafeCell;
use transom_sync::Stripe;

/// A lock that a rank holds or is waiting for.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Claim {
    pub origin: u32,
    pub site: u32,
    pub is_exclusive: u16,
    /// Whether it was asserted to meet no conflicting lock.
    pub is_unchecked: u16,
}

/// A vector that is empty when zeroed. What does not fit is left out, and so goes unchecked.
#[repr(C)]
pub(super) struct List<T, const N: usize> {
    len: usize,
    items: [T; N],
}

impl<T: Pod, const N: usize> List<T, N> {
    pub fn items(&self) -> &[T] {
        &self.items[..self.len]
    }

    pub fn add(&mut self, items: &[T]) {
        if let Some(room) = self.items.get_mut(self.len..self.len + items.len()) {
            room.copy_from_slice(items);
            self.len += items.len();
        }
    }

    /// It does not keep the order.
    pub fn retain(&mut self, mut is_kept: impl FnMut(&T) -> bool) {
        for index in (0..self.len).rev() {
            if !is_kept(&self.items[index]) {
                self.len -= 1;
                self.items[index] = self.items[self.len];
            }
        }
    }
}

#[repr(C)]
pub(super) struct Contents {
    /// How many searches of the accesses have found a conflict.
    pub conflicts: u32,
    pub accesses: List<Access, 512>,
    /// The locks on the board's own rank.
    pub claims: List<Claim, 256>,
    /// On the first member's board, the hashes of what this node has reported.
    pub reported: List<u64, 256>,
    /// The entries of the sites that the board's own rank has published anywhere.
    sites: List<u8, 16384>,
}

#[repr(C)]
pub(crate) struct Board {
    lock: Stripe,
    contents: UnsafeCell<Contents>,
}

impl Board {
    /// The member whose board has the accesses to `rank`, which may be on another node.
    pub(super) fn keeper(window: &LocalWindow, rank: usize) -> &LocalMember {
        let state = &*window.state;
        state.member(rank).unwrap_or_else(|| &state.members[rank % state.members.len()])
    }

    /// Lets `work`, which only computes, have a member's board to itself.
    pub(super) fn with<T>(
        window: &LocalWindow,
        member: &LocalMember,
        work: impl FnOnce(&mut Contents) -> T,
    ) -> Result<T> {
        // SAFETY: all ranks agree on checking, so each has allocated and zeroed a board there.
        let board = unsafe { &*member.stripes.end().cast::<Self>() };
        if !board.lock.try_lock() {
            window.progress().contend(&board.lock)?;
        }
        // SAFETY: the lock is held.
        let outcome = work(unsafe { &mut *board.contents.get() });
        board.lock.unlock();
        Ok(outcome)
    }

    pub(super) fn publish_site(window: &LocalWindow, site: Site) -> Result<()> {
        let entry = site.entry();
        Self::with(window, window.state.own_member(), |board| board.sites.add(entry.as_bytes()))
    }

    /// The text of a site that `origin` has published.
    pub(super) fn site_text(window: &LocalWindow, origin: u32, site: u32) -> String {
        let member = Self::keeper(window, origin as usize);
        let list = Self::with(window, member, |board| board.sites.items().to_vec());
        Site(site).text_in(&list.unwrap_or_default())
    }
}
