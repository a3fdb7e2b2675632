//! Windows: the calls of MPI's one-sided chapter, checked once above the function tables.

mod attach;
mod check;
mod constructors;
mod contiguous;
mod create;
mod datatypes;
mod epoch;
mod fence;
mod fetch;
mod free;
mod inline;
mod notify;
mod passive;
mod placement;
mod pscw;
mod queue_lock;
mod sharing;
mod strided;
mod tolerance;

pub use crate::state::epoch::Assertions;
pub use fence::FenceEpoch;
pub use notify::Signal;
pub use queue_lock::QueueLock;
pub use sharing::Segment;
pub use tolerance::Tolerance;

use crate::error::{Error, Result};
use crate::group::Group;
use crate::path::LocalWindow;
use crate::progress::{Engine, Progress};
use crate::spin_lock::SpinLock;
use crate::state::{Flavor, Hints, LocalMember, WindowState};
use crate::table::{Checker, Table, TableKind};
use create::Reason;
use placement::WindowMemory;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

/// A rank's size and displacement unit.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Shape {
    size: usize,
    unit: usize,
}

/// One rank's end of an MPI window. Ranks in its calls are ranks of its group.
///
/// Its memory model is the unified one. Threads share its epochs. Dropping it without
/// [`free`](Self::free) or [`release`](Self::release) abandons it. Memory that it allocated is released when it is dropped.
pub struct Window {
    /// The members if the table is the direct one, and otherwise none. One comparison thus checks
    /// both the rank and the table, after which the direct functions are inlined.
    direct_members: NonNull<[LocalMember]>,
    local: LocalWindow,
    table: Box<dyn Table>,
    /// The table once more, if it is the checking one.
    checker: Option<Arc<Checker>>,
    collectives: fence::Collectives,
    /// Whether the program has been given the address of another rank's memory.
    has_given_addresses: AtomicBool,
    /// Every rank's, or just one if they are all alike.
    shapes: Box<[Shape]>,
    reason: Reason,
    tolerance: Tolerance,
    hints: SpinLock<Hints>,
    life: AtomicU8,
    memory: WindowMemory,
}

// SAFETY: `direct_members` points into the state, whose members are `Send + Sync`, and the memory
// is only handed back to the engine.
unsafe impl Send for Window {}
// SAFETY: those pointers are only read through `&self`.
unsafe impl Sync for Window {}

/// Attributes. All of these are local.
impl Window {
    /// `MPI_WIN_BASE`; null in a dynamic window.
    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.state().own_member().base
    }

    /// `MPI_WIN_SIZE`, in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.state().own_member().size
    }

    /// `MPI_WIN_DISP_UNIT`.
    #[inline]
    pub fn unit(&self) -> usize {
        self.state().own_member().unit
    }

    /// The bytes that `rank` exposes.
    pub fn size_of(&self, rank: usize) -> Result<usize> {
        self.labelled(self.local.ranks.world_rank(rank))?;
        Ok(self.shape(rank).size)
    }

    /// `MPI_WIN_CREATE_FLAVOR`.
    #[inline]
    pub fn flavor(&self) -> Flavor {
        self.state().flavor
    }

    /// `MPI_Win_get_group`.
    pub fn group(&self) -> &Group {
        self.local.ranks.group()
    }

    /// A new communicator of its ranks, for a library that is built on the window. Its collectives,
    /// and those of its parts, fail once the window is abandoned or freed. Collective.
    pub fn communicator(&self) -> Result<crate::collective::Communicator> {
        self.labelled(self.local.ranks.duplicate_for(&self.local.state))
    }

    /// This rank's place in the group.
    #[inline]
    pub fn rank(&self) -> usize {
        self.local.ranks.rank()
    }

    /// The engine that it belongs to.
    #[inline(always)]
    pub fn engine(&self) -> &Engine {
        self.local.ranks.engine()
    }

    /// The function table that it got, which is the same on all its ranks.
    pub fn table(&self) -> TableKind {
        self.table.kind()
    }

    /// Why it got that table.
    pub fn table_reason(&self) -> String {
        self.reason.to_string()
    }

    /// `MPI_Win_get_name`.
    pub fn name(&self) -> String {
        self.state().name().clone()
    }

    /// `MPI_Win_set_name`. Errors and reports use the name.
    pub fn set_name(&self, name: &str) {
        name.clone_into(&mut self.state().name());
    }

    /// `MPI_Win_get_info`: the hints in force.
    pub fn hints(&self) -> Hints {
        self.hints.lock().clone()
    }

    /// `MPI_Win_set_info`. The hints that describe the window's creation stay as they are.
    pub fn set_hints(&self, hints: &Hints) -> Result<()> {
        self.labelled(self.state().check())?;
        self.hints.lock().update(hints);
        self.checker.as_ref().inspect(|checker| checker.note_hints(hints, [false; 2]));
        self.local.epochs.forbids_locks.store(hints.no_locks, Relaxed);
        Ok(())
    }

    /// Whether operations on `rank` are loads and stores, and so complete when they return.
    #[inline]
    pub fn is_mapped(&self, rank: usize) -> bool {
        self.checker.is_none() && self.state().member(rank).is_some_and(|member| member.is_mapped)
    }

    /// The error that has ended the window or its engine, if one has.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.labelled(self.progress().check().and_then(|()| self.state().check()))
    }
}

impl Window {
    #[inline(always)]
    fn state(&self) -> &WindowState {
        &self.local.state
    }

    #[inline(always)]
    fn progress(&self) -> &Progress {
        self.local.progress()
    }

    /// Fails in a forked child, and once the window has failed.
    #[inline]
    fn check_usable(&self) -> Result<()> {
        self.progress().check_process().and_then(|()| self.state().check())
    }

    #[inline]
    fn shape(&self, rank: usize) -> Shape {
        *self.shapes.get(rank).unwrap_or(&self.shapes[0])
    }

    #[inline(always)]
    fn labelled<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.label(error))
    }

    #[cold]
    fn label(&self, error: Error) -> Error {
        error.in_window(format!("{} on rank {}", self.state().label(), self.rank()))
    }
}

impl std::fmt::Debug for Window {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ({:?}, {:?})", self.state().label(), self.flavor(), self.table())
    }
}
