//! Notified access: signals that follow their data, and the target's waits for them.

use super::Window;
use crate::error::{Error, ErrorClass, Result};
use crate::kernel::{Element, Op};
use crate::path::{self, Notification};
use crate::progress::{Look, Wait};
use crate::state::{Action, COUNTERS, Transfer};
use crate::table::Checker;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use transom_sync::Counter;

/// What [`Window::notify`] does at the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Adds one to the counter with this number, which is below [`COUNTERS`].
    Counter(usize),
    /// Atomically adds to a `u64` in the window.
    Add {
        /// Where it is.
        displacement: usize,
        /// What is added, wrapping.
        value: u64,
    },
    /// Atomically replaces a `u64` in the window.
    Set {
        /// Where it is.
        displacement: usize,
        /// The new value.
        value: u64,
    },
}

impl Window {
    /// Raises a signal at `rank`, which sees it only after this thread's earlier puts and
    /// accumulates there. It is sent at once, and wakes a waiter. It needs an epoch. One-sided.
    #[inline(always)]
    pub fn notify(&self, rank: usize, signal: Signal) -> Result<()> {
        // SAFETY: the signal's value outlives the call, and `prepare_signal` checks its range.
        self.labelled(unsafe { self.run_notify(rank, || self.prepare_signal(rank, &signal)) })
    }

    /// Fails if [`notify`](Self::notify) would refuse the signal itself. It is for a call that must
    /// not write its data then. Only the target can check an address in a dynamic window on another
    /// node. One-sided.
    #[inline(always)]
    pub fn check_signal(&self, rank: usize, signal: Signal) -> Result<()> {
        self.labelled(self.local.ranks.world_rank(rank))?;
        self.labelled(match self.prepare_signal(rank, &signal) {
            Ok(Notification::Update(update)) if self.state().is_dynamic() => {
                self.admit(rank).and_then(|()| path::choose(&self.local, rank, &update).map(drop))
            }
            prepared => prepared.map(drop),
        })
    }

    #[inline(always)]
    fn prepare_signal(&self, rank: usize, signal: &Signal) -> Result<Notification> {
        let (op, displacement, value) = match signal {
            &Signal::Counter(index) => return check_counter(index).map(Notification::Counter),
            Signal::Add { displacement, value } => (Op::Sum, displacement, value),
            Signal::Set { displacement, value } => (Op::Replace, displacement, value),
        };
        let (offset, _) = self.locate(rank, *displacement, 0..8)?;
        let (action, value) = (Action::Accumulate(Element::U64, op), std::ptr::from_ref(value));
        let update = Transfer::contiguous(action, offset, 8, value.cast(), std::ptr::null_mut());
        Ok(Notification::Update(update))
    }

    /// How often this rank's counter `index` has been raised. Local.
    #[inline]
    pub fn counter(&self, index: usize) -> Result<u64> {
        let counter = self.own_counter(index)?;
        self.labelled(
            self.engine().progress().and_then(|()| self.tell_checker(Checker::count_poll)),
        )?;
        Ok(counter.read())
    }

    /// Waits until this rank's counter `index` reaches `at_least`, or gives false after `limit`.
    /// Local.
    #[inline]
    pub fn wait_counter(
        &self,
        index: usize,
        at_least: u64,
        limit: Option<Duration>,
    ) -> Result<bool> {
        let counter = self.own_counter(index)?;
        let what = || {
            format!(
                "counter {index} of {} to rise from {} to {at_least}",
                self.state().label(),
                counter.read()
            )
        };
        self.wait_for(Wait { limit, ..self.local.waiting(&what) }, || counter.read() >= at_least)
    }

    /// [`Engine::wait_until`](crate::Engine::wait_until), which also ends if the window fails. Local.
    #[inline]
    pub fn wait_until(
        &self,
        what: &str,
        limit: Option<Duration>,
        ready: impl FnMut() -> bool,
    ) -> Result<bool> {
        let what = || format!("{what} on {}", self.state().label());
        self.wait_for(Wait { limit, is_announced: false, ..self.local.waiting(&what) }, ready)
    }

    /// [`wait_until`](Self::wait_until) for something that only another rank's call brings about. It
    /// fails if all ranks wait for each other. Local.
    #[inline]
    pub fn wait_for_peers(&self, what: &str, ready: impl FnMut() -> bool) -> Result<()> {
        let what = || format!("{what} on {}", self.state().label());
        let wait = Wait { is_announced: false, needs_peer: &|| true, ..self.local.waiting(&what) };
        self.wait_for(wait, ready).map(drop)
    }

    #[inline(always)]
    fn wait_for(&self, wait: Wait, mut ready: impl FnMut() -> bool) -> Result<bool> {
        let progress = self.progress();
        progress.checking.before_waiting();
        let is_ready = progress.wait(wait, |look| {
            let is_ready = ready();
            if !is_ready && look == Look::Thorough && self.state().has_departures.load(Relaxed) {
                progress.protocol().departures.check_none_failing()?;
            }
            Ok(is_ready)
        });
        transom_sync::after_signal();
        self.labelled(is_ready.and_then(|is_ready| progress.count_poll().map(|()| is_ready)))
    }

    #[inline(always)]
    fn own_counter(&self, index: usize) -> Result<&Counter> {
        Ok(&self.state().own_member().control().counters[self.labelled(check_counter(index))?])
    }
}

#[inline(always)]
fn check_counter(index: usize) -> Result<usize> {
    #[cold]
    fn refuse(index: usize) -> Error {
        Error::new(ErrorClass::Arg, format!("there is no counter {index} among {COUNTERS}"))
    }
    if index < COUNTERS { Ok(index) } else { Err(refuse(index)) }
}
