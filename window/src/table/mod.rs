//! The function tables. Each window gets one when it is created, and keeps it.
//!
//! What reaches a table has been checked: the rank exists, the epoch allows the call, and the
//! range is inside the target's window.

mod check;
mod direct;
mod direct_barrier;
mod generic;
mod generic_lock;

pub use check::Rules;
pub(crate) use check::{Board, Checker};
pub(crate) use direct::Direct;
pub(crate) use generic::Generic;

use crate::collective::Call;
use crate::error::{Error, ErrorClass, Result};
use crate::group::Group;
use crate::path::{Depth, LocalWindow, Notification};
use crate::state::{Transfer, Walk};
use crate::wire::Request;
use std::time::Duration;
use transom_sync::{Handshake, Want};

/// Which function table a window has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableKind {
    /// Loads and stores, since every rank has mapped every other's memory.
    Direct,
    /// Packets, except to the targets whose memory this rank has mapped.
    Generic,
}

impl std::fmt::Display for TableKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Direct => "direct",
            Self::Generic => "generic",
        })
    }
}

/// Every operation and synchronisation of a window.
///
/// The unsafe entries need their origins to be readable during the call, and their results to stay
/// valid until the request is done or the window has failed.
pub(crate) trait Table: Send + Sync {
    fn kind(&self) -> TableKind;

    unsafe fn transfer(
        &self,
        window: &LocalWindow,
        rank: usize,
        transfer: &Transfer,
    ) -> Result<Request>;

    unsafe fn walk(&self, window: &LocalWindow, rank: usize, walk: &Walk) -> Result<Request>;

    unsafe fn notify(
        &self,
        window: &LocalWindow,
        rank: usize,
        notification: &Notification,
    ) -> Result<()>;

    /// Makes each target see this thread's earlier operations before its later ones.
    fn order(&self, window: &LocalWindow) -> Result<()>;

    /// Completes the operations towards one rank or all.
    fn flush(&self, window: &LocalWindow, rank: Option<usize>, depth: Depth) -> Result<()>;

    /// After this and a barrier, all operations from and to this rank are complete. The barrier may
    /// be that of another window with the same ranks, if that is generic or this one is direct.
    fn prepare_fence(&self, window: &LocalWindow) -> Result<()>;

    fn barrier(&self, window: &LocalWindow, call: Call) -> Result<()>;

    /// Makes the barrier that the other ranks will call fail, and returns the error.
    fn fail_barrier(&self, window: &LocalWindow, error: Error) -> Error;

    /// Tells a group of a post, or completes the operations towards it and tells it so.
    fn announce(&self, window: &LocalWindow, group: &Group, step: PscwStep) -> Result<()>;

    /// What `rank` has announced of a post or a complete. If it `waits`, that is never nothing.
    fn announced(
        &self,
        window: &LocalWindow,
        rank: usize,
        step: PscwStep,
        waits: bool,
    ) -> Result<Option<PscwStep>>;

    /// Takes a lock. False if it is not to be had within its limit.
    fn lock(&self, window: &LocalWindow, lock: Lock, grant: Grant) -> Result<bool>;

    /// Completes the epoch's operations, and releases its lock.
    fn unlock(&self, window: &LocalWindow, lock: Lock) -> Result<()>;
}

/// What one rank tells another in post, start, complete and wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PscwStep {
    Post,
    Complete,
    /// A complete after an error.
    Abort,
}

impl PscwStep {
    #[inline]
    fn announce(self, mine: &Handshake) {
        match self {
            Self::Post => mine.post(),
            Self::Complete => mine.complete(),
            Self::Abort => mine.abort(),
        }
    }

    #[inline]
    fn announced(self, mine: &Handshake, theirs: &Handshake) -> Option<Self> {
        match self {
            Self::Post => mine.may_access(theirs).then_some(self),
            _ if !mine.is_answered(theirs) => None,
            _ => Some(if mine.is_aborted(theirs) { Self::Abort } else { Self::Complete }),
        }
    }

    fn describe(self, window: &LocalWindow, rank: usize) -> String {
        let step = if self == Self::Post { "post" } else { "complete" };
        format!("rank {rank} to {step} on {}", window.state.label())
    }

    /// What an announced complete of `rank` means to its target.
    pub fn outcome(self, rank: usize) -> Result<()> {
        if self != Self::Abort {
            return Ok(());
        }
        Err(Error::new(
            ErrorClass::Other,
            format!("rank {rank} left its access epoch with an error"),
        ))
    }
}

/// `MPI_LOCK_SHARED` or `MPI_LOCK_EXCLUSIVE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockKind {
    /// It excludes exclusive locks.
    Shared,
    /// It excludes all other locks.
    Exclusive,
}

/// A lock on one rank of a window, or on all.
#[derive(Clone, Copy)]
pub(crate) enum Lock {
    One(LockKind, usize),
    All,
}

impl Lock {
    /// The same in terms of the lock words, where the target is the local member `index`.
    #[inline(always)]
    fn want(self, index: usize) -> Want {
        match self {
            Self::One(LockKind::Shared, _) => Want::Shared(index),
            Self::One(LockKind::Exclusive, _) => Want::Exclusive(index),
            Self::All => Want::All,
        }
    }

    #[inline(always)]
    pub fn rank(self) -> Option<usize> {
        match self {
            Self::One(_, rank) => Some(rank),
            Self::All => None,
        }
    }
}

/// When a lock must be held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grant {
    /// Before the first operation takes effect, as MPI allows.
    Lazily,
    OnReturn,
    /// On return, unless that takes longer than this. Zero tries once.
    Within(Duration),
}

impl Grant {
    #[inline(always)]
    fn limit(self) -> Option<Duration> {
        match self {
            Self::Within(limit) => Some(limit),
            _ => None,
        }
    }
}
