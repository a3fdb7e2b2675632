//! Taking an operation in.

use super::access::Access;
use super::operation::{Deferred, Epoch, REUSED};
use super::queue::Due;
use super::report::{self, Party};
use super::{Checker, Site};
use crate::error::Result;
use crate::path::{self, LocalWindow};
use crate::state::epoch::{ACTIVE, EXCLUSIVE, PASSIVE};
use crate::state::{Operation, Transfer};
use crate::wire::Request;
use smallvec::SmallVec;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

/// A window's operations take effect early once they take this much memory.
const MOST_MEMORY: usize = 32 << 20;

/// Whose rules the checking table holds a window's program to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rules {
    /// MPI's, except that an origin buffer is free when its call returns.
    #[default]
    Transom,
    /// An origin buffer is in use until its operation is complete.
    Mpi,
    /// A write whose origin is not lent arrives without a flush. If it is of at most eight bytes,
    /// its target may be waiting for it, so it counts as complete.
    OpenShmem,
    /// A write whose origin is not lent arrives without a flush, and counts as complete.
    Armci,
}

/// What a thread has said about the origin of its next operation.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    AsUsual,
    /// It is the engine's own copy, which does not outlive the call.
    Temporary,
    /// With the request of the operation, once there has been one.
    Lent(Request),
}

thread_local! {
    static ORIGIN: Cell<Origin> = const { Cell::new(Origin::AsUsual) };
}

impl Checker {
    pub fn set_rules(&self, rules: Rules) {
        self.pending.lock().rules = rules;
    }

    pub fn begin_lending(&self) {
        ORIGIN.set(Origin::Lent(Request::DONE));
    }

    /// The request of the operation whose origin was lent, if one was.
    pub fn end_lending(&self) -> Option<Request> {
        match ORIGIN.replace(Origin::AsUsual) {
            Origin::Lent(request) if !request.is_known_done() => Some(request),
            _ => None,
        }
    }

    pub fn note_temporary_origin(&self) {
        ORIGIN.set(Origin::Temporary);
    }

    /// # Safety
    /// As for the table's entries. A lent origin stays readable until the operation is complete.
    pub(super) unsafe fn issue(
        &self,
        window: &LocalWindow,
        rank: usize,
        operation: &impl Operation,
    ) -> Result<Request> {
        let origin = ORIGIN.get();
        if origin == Origin::Temporary {
            ORIGIN.set(Origin::AsUsual);
        }
        if window.state.is_dynamic() {
            // A range that is known to be wrong is refused before anything is written.
            path::choose(window, rank, operation)?;
        }
        let mut pieces = SmallVec::<[Transfer; 1]>::new();
        operation.visit(|piece| {
            pieces.push(*piece);
            Ok(())
        })?;
        let Some(action) = pieces.first().map(|piece| piece.action) else {
            return Ok(Request::DONE);
        };
        let (site, epoch) = (Site::here(), self.epoch_towards(window, rank));

        let mut pending = self.pending.lock();
        pending.last_id = pending.last_id.wrapping_add(2);
        let (id, rules) = (pending.last_id, pending.rules);
        let mut access = Access::new(action, window.ranks.rank(), site, id);
        access.target = rank as u32;
        access.flags = if action.has_origin() { Access::WRITES } else { 0 };
        if epoch == Epoch::Fence && pending.fenced_at == window.progress().checking.communications()
        {
            access.flags |= Access::FOLLOWS_FENCE;
        }
        let mut deferred = Deferred::new(access, epoch, pieces);
        deferred.is_lent = action.has_origin()
            && (matches!(origin, Origin::Lent(_))
                || origin == Origin::AsUsual && rules == Rules::Mpi);
        if deferred.is_lent && deferred.is_in_place() {
            deferred.is_lent = false;
            let detail = format!("the origin and the result of one operation on rank {rank}");
            report::report(
                window,
                "overlapping local buffers",
                &detail,
                &[Party::of(&access, site.text())],
            );
        }
        if matches!(rules, Rules::OpenShmem | Rules::Armci)
            && !(action.fetches() || deferred.is_lent)
        {
            deferred.is_delivered = true;
            if rules == Rules::OpenShmem && deferred.bytes() > 8 {
                pending.add(window, deferred)?;
            }
            let is_full = pending.memory > MOST_MEMORY;
            drop(pending);
            operation.visit(|piece| self.inner.transfer(window, rank, piece).map(drop))?;
            return self.complete_if(is_full, window).map(|()| Request::DONE);
        }
        if action.has_origin()
            && REUSED.contains(&deferred.bytes())
            && let Some(room) = pending.rooms.pop()
        {
            deferred.reuse(room);
        }
        deferred.hold(mapped_base(window, rank));
        pending.add(window, deferred)?;
        let is_full = pending.memory > MOST_MEMORY;
        drop(pending);

        let request = Request::deferred(window.state.id, rank, id);
        if let Origin::Lent(_) = origin {
            ORIGIN.set(Origin::Lent(request));
        }
        self.complete_if(is_full, window)?;
        Ok(if action.fetches() { request } else { Request::DONE })
    }

    fn complete_if(&self, is_full: bool, window: &LocalWindow) -> Result<()> {
        if is_full { self.complete(window, None, Due::All) } else { Ok(()) }
    }

    fn epoch_towards(&self, window: &LocalWindow, rank: usize) -> Epoch {
        let whole = window.epochs.whole.load(Relaxed);
        // The paths look there for a `lock_all` that another node has yet to join.
        self.twin.epochs.whole.store(whole, Relaxed);
        if whole == ACTIVE {
            return Epoch::Fence;
        }
        match if whole & PASSIVE != 0 { whole } else { window.epochs.towards(&window.state, rank) }
        {
            EXCLUSIVE => Epoch::Alone,
            ACTIVE => Epoch::Start,
            _ => Epoch::Shared,
        }
    }
}

/// The memory of `rank`, if it can be watched from here. A lock on it is held once it returns.
pub(super) fn mapped_base(window: &LocalWindow, rank: usize) -> Option<*mut u8> {
    window.state.member(rank).filter(|member| member.is_mapped).map(|member| member.base)
}
