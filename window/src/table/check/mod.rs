//! The checking table, which stands around another and reports the program's mistakes.
//!
//! An operation waits at its origin until a call has to complete it, and is compared with others
//! just before it takes effect. No one can have seen the effect of an operation that is still
//! waiting, so two that wait at the same time are certainly unordered. Every report rests on such a
//! fact, and where a bound on time or memory is reached, accesses go unchecked.
//!
//! | pair | compared by |
//! |---|---|
//! | of one origin | the origin, in [`complete`] |
//! | of two origins in a fence or exposure epoch | the target, in [`active`] |
//! | of two origins on one node in passive epochs | the first to complete, on a [`board`] |

mod access;
mod active;
mod board;
mod complete;
mod issue;
mod operation;
mod passive;
mod queue;
mod report;
mod site;

pub(crate) use board::Board;
pub use issue::Rules;

use super::{Grant, Lock, PscwStep, Table, TableKind};
use crate::collective::Call;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::path::{Depth, LocalWindow, Notification};
use crate::spin_lock::SpinLock;
use crate::state::{Hints, Transfer, Walk};
use crate::wire::Request;
use queue::Due;
use report::{Party, report};
use site::Site;
use std::sync::Arc;

pub(crate) struct Checker {
    inner: Box<dyn Table>,
    /// A second end of the window, for the waits on requests, which are given only the engine.
    twin: LocalWindow,
    pending: SpinLock<complete::Pending>,
    exposure: SpinLock<active::ExposureEpoch>,
}

impl Checker {
    pub fn around(inner: Box<dyn Table>, window: &LocalWindow) -> Arc<Self> {
        let twin = LocalWindow::new(window.state.clone(), window.ranks.clone());
        let checker = Arc::new(Self {
            inner,
            twin,
            pending: Default::default(),
            exposure: Default::default(),
        });
        window.progress().checking.register(window.state.id, Arc::<Self>::downgrade(&checker));
        checker
    }

    /// Takes note of the hints, and compares them with whether the ranks' sizes and units differ.
    pub fn note_hints(&self, hints: &Hints, [sizes_differ, units_differ]: [bool; 2]) {
        self.pending.lock().needs_same_op = hints.accumulates_use_same_op;
        let hints = [
            (hints.same_size && sizes_differ, "false hint same_size", "the ranks' sizes differ"),
            (
                hints.same_unit && units_differ,
                "false hint same_disp_unit",
                "the ranks' units differ",
            ),
        ];
        for (_, rule, detail) in hints.into_iter().filter(|&(is_false, ..)| is_false) {
            report(&self.twin, rule, detail, &[Party::own(&self.twin, "creation", Site::here())]);
        }
    }
}

impl Drop for Checker {
    fn drop(&mut self) {
        self.twin.progress().checking.unregister(self.twin.state.id);
    }
}

impl Table for Arc<Checker> {
    fn kind(&self) -> TableKind {
        self.inner.kind()
    }

    unsafe fn transfer(
        &self,
        window: &LocalWindow,
        rank: usize,
        transfer: &Transfer,
    ) -> Result<Request> {
        self.issue(window, rank, transfer)
    }

    unsafe fn walk(&self, window: &LocalWindow, rank: usize, walk: &Walk) -> Result<Request> {
        self.issue(window, rank, walk)
    }

    unsafe fn notify(
        &self,
        window: &LocalWindow,
        rank: usize,
        notification: &Notification,
    ) -> Result<()> {
        self.separate(window, Some(rank))?;
        self.inner.notify(window, rank, notification)
    }

    fn order(&self, window: &LocalWindow) -> Result<()> {
        self.separate(window, None)?;
        self.inner.order(window)
    }

    fn flush(&self, window: &LocalWindow, rank: Option<usize>, depth: Depth) -> Result<()> {
        self.complete(window, rank, if depth == Depth::Target { Due::All } else { Due::Local })?;
        self.inner.flush(window, rank, depth)
    }

    fn prepare_fence(&self, window: &LocalWindow) -> Result<()> {
        self.complete(window, None, Due::All)?;
        self.inner.prepare_fence(window)
    }

    fn barrier(&self, window: &LocalWindow, call: Call) -> Result<()> {
        window.progress().checking.note_communication();
        self.inner.barrier(window, call)
    }

    fn fail_barrier(&self, window: &LocalWindow, error: Error) -> Error {
        self.inner.fail_barrier(window, error)
    }

    fn announce(&self, window: &LocalWindow, group: &Group, step: PscwStep) -> Result<()> {
        if step != PscwStep::Post {
            self.end_access(window, group)?;
        }
        self.inner.announce(window, group, step)
    }

    fn announced(
        &self,
        window: &LocalWindow,
        rank: usize,
        step: PscwStep,
        waits: bool,
    ) -> Result<Option<PscwStep>> {
        window.progress().checking.note_communication();
        self.inner.announced(window, rank, step, waits)
    }

    fn lock(&self, window: &LocalWindow, lock: Lock, grant: Grant) -> Result<bool> {
        self.claim(window, lock, false)?;
        let is_held = self.inner.lock(window, lock, grant);
        if is_held != Ok(true) {
            self.end_claim(window, lock.rank())?;
        }
        is_held
    }

    fn unlock(&self, window: &LocalWindow, lock: Lock) -> Result<()> {
        self.complete(window, lock.rank(), Due::All)?;
        self.end_claim(window, lock.rank())?;
        self.inner.unlock(window, lock)
    }
}
