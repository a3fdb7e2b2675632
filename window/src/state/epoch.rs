//! Which epochs this rank has open on a window.
//!
//! One byte says so for the whole window, and one more for each target. An operation needs
//! [`OPEN`] in either, and a flush [`PASSIVE`], so each check is two loads. They are plain stores
//! too: two threads that open the same epoch at once break MPI's rules, but harm nothing else.

use super::{LocalMember, WindowState};
use crate::group::Group;
use crate::spin_lock::SpinLock;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use transom_sync::Want;

bitflags::bitflags! {
    /// MPI's assertions. A call refuses those that MPI does not define for it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Assertions: u8 {
        /// `MPI_MODE_NOCHECK`.
        const NO_CHECK = 1;
        /// `MPI_MODE_NOSTORE`.
        const NO_STORE = 2;
        /// `MPI_MODE_NOPUT`.
        const NO_PUT = 4;
        /// `MPI_MODE_NOPRECEDE`.
        const NO_PRECEDE = 8;
        /// `MPI_MODE_NOSUCCEED`.
        const NO_SUCCEED = 16;
    }
}

pub(crate) const OPEN: u8 = 0x80;
pub(crate) const PASSIVE: u8 = 0x40;

pub(crate) const NONE: u8 = 0;
/// After a fence and before any operation. Whether that began an epoch is not yet known.
pub(crate) const FENCED: u8 = 1;
/// For the window: between start and complete. For a target: likewise, and not known to have posted.
pub(crate) const STARTED: u8 = 2;
/// The window has been freed or abandoned.
pub(crate) const CLOSED: u8 = 3;
/// For the window: in a fence epoch. For a target: started and posted.
pub(crate) const ACTIVE: u8 = OPEN;
/// Locked with `NO_CHECK`, so nothing is held.
pub(crate) const UNCHECKED: u8 = OPEN | PASSIVE;
pub(crate) const SHARED: u8 = OPEN | PASSIVE | 1;
pub(crate) const EXCLUSIVE: u8 = OPEN | PASSIVE | 2;

#[derive(Default)]
pub(crate) struct Epochs {
    pub whole: AtomicU8,
    /// Set by each lock, and cleared by a search that finds none.
    pub may_hold_locks: AtomicBool,
    pub forbids_locks: AtomicBool,
    pub is_exposed: AtomicBool,
    /// The bytes of the targets on other nodes, unless they are `NONE`.
    remote: SpinLock<FxHashMap<usize, u8>>,
    /// The groups of the last start and the last post.
    pub targets: SpinLock<Option<Group>>,
    pub origins: SpinLock<Option<Group>>,
}

impl Epochs {
    /// Whether the epoch towards `member` has `bit`.
    #[inline(always)]
    pub fn allow(&self, member: &LocalMember, bit: u8) -> bool {
        (self.whole.load(Relaxed) | member.epoch.load(Relaxed)) & bit != 0
    }

    /// Whether `member` may be locked, with nothing to note but its own byte.
    #[inline(always)]
    pub fn are_between_locks(&self, member: &LocalMember) -> bool {
        (self.whole.load(Relaxed) | member.epoch.load(Relaxed) == NONE)
            & self.may_hold_locks.load(Relaxed)
            & !self.forbids_locks.load(Relaxed)
    }

    /// Whether other nodes' locks are to be taken as they are addressed.
    #[inline]
    pub fn lock_all(&self) -> bool {
        self.whole.load(Relaxed) == SHARED
    }

    #[inline]
    pub fn towards(&self, state: &WindowState, rank: usize) -> u8 {
        match state.member(rank) {
            Some(member) => member.epoch.load(Relaxed),
            None => self.remote.lock().get(&rank).copied().unwrap_or(NONE),
        }
    }

    #[inline]
    pub fn set_towards(&self, state: &WindowState, rank: usize, epoch: u8) {
        match state.member(rank) {
            Some(member) => member.epoch.store(epoch, Relaxed),
            None if epoch == NONE => _ = self.remote.lock().remove(&rank),
            None => _ = self.remote.lock().insert(rank, epoch),
        }
    }

    /// Some rank that is locked on its own, and not by `lock_all`.
    pub fn locked_rank(&self, state: &WindowState) -> Option<usize> {
        let is_locked = |&(_, epoch): &(usize, u8)| epoch & PASSIVE != 0;
        let mut local =
            state.members.iter().map(|member| (member.rank, member.epoch.load(Relaxed)));
        let remote =
            || self.remote.lock().iter().map(|(&rank, &epoch)| (rank, epoch)).find(is_locked);
        local.find(is_locked).or_else(remote).map(|(rank, _)| rank)
    }
}

/// The lock words on this node that this rank holds for single targets.
pub(crate) fn held_locks(state: &WindowState) -> impl Iterator<Item = Want> {
    state.members.iter().filter_map(|member| match member.epoch.load(Relaxed) {
        SHARED => Some(Want::Shared(member.index)),
        EXCLUSIVE => Some(Want::Exclusive(member.index)),
        _ => None,
    })
}
