//! Departures from MPI's rules that an MPI lets pass, and that its programs may therefore make.

use super::Window;
use crate::state::epoch::{PASSIVE, STARTED};
use crate::table::TableKind;

bitflags::bitflags! {
    /// What a window accepts beyond MPI's rules. A range outside the window is never accepted.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Tolerance: u8 {
        /// While any rank is locked, operations and flushes may address every rank.
        const UNLOCKED_TARGETS = 1;
        /// Operations and flushes need no epoch, a fence may come inside any epoch, and a lock or a
        /// start inside a fence epoch. It holds only for the direct table, where an operation is
        /// complete when it returns.
        const NO_EPOCHS = 2;
        /// The window may be freed with epochs open.
        const OPEN_FREE = 4;
        /// If the giving side is longer than the receiving one, the shorter length is moved.
        const TRUNCATION = 8;
    }
}

impl Window {
    /// Replaces what this rank's end of the window tolerates, which at first is nothing, and stays
    /// so with `TRANSOM_CHECK=on`. Local.
    pub fn tolerate(&mut self, mut tolerance: Tolerance) {
        if self.table() != TableKind::Direct {
            tolerance -= Tolerance::NO_EPOCHS;
        }
        if self.checker.is_none() {
            self.tolerance = tolerance;
        }
    }

    #[inline(always)]
    pub(super) fn tolerates(&self, departure: Tolerance) -> bool {
        self.tolerance.contains(departure)
    }

    /// Whether an operation or a flush may go to a rank towards which no epoch is open.
    pub(super) fn tolerates_closed_target(&self) -> bool {
        self.tolerates(Tolerance::NO_EPOCHS)
            || self.tolerates(Tolerance::UNLOCKED_TARGETS)
                && self.local.epochs.locked_rank(self.state()).is_some()
    }

    /// Whether a `lock_all` is open that a fence or a start leaves as it is.
    #[inline(always)]
    pub(super) fn is_inside_lock_all(&self) -> bool {
        self.tolerates(Tolerance::NO_EPOCHS) && self.whole_epoch() & PASSIVE != 0
    }

    /// Whether a start is open that a fence leaves as it is.
    #[inline(always)]
    pub(super) fn is_inside_start(&self) -> bool {
        self.tolerates(Tolerance::NO_EPOCHS) && self.whole_epoch() == STARTED
    }
}
