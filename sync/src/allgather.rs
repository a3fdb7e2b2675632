//! The step that all collectives on one node are made of: each rank publishes a contribution, and
//! reads those of all the others.
//!
//! It is the fence barrier with data beside each word, so a short contribution arrives in the very
//! cache line that announces it. Steps alternate between two slots. A rank that has seen everyone
//! arrive in a step knows that they have finished reading the step before, so it may overwrite
//! that one's slot.

use crate::barrier::{Arrival, Arrived};
use crate::line::Line;

#[derive(Debug, Default)]
#[repr(C)]
struct Slot<T> {
    arrival: Arrival,
    data: T,
}

/// One rank's contributions to its last two steps. `T` is written through a shared reference.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Contributions<T>([Line<Slot<T>>; 2]);

/// The step that a rank is in. The default is the one before the first.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    is_odd: bool,
    ticket: u64,
}

impl<T> Contributions<T> {
    /// Enters the step after `last`, in which this rank has [read](Self::read) every rank.
    ///
    /// Of the ranks that read once right after this, at least one finds all contributions. Each
    /// that does must ring the others' doorbells.
    #[inline]
    pub fn publish(&self, last: Step, write: impl FnOnce(&T)) -> Step {
        let is_odd = !last.is_odd;
        let slot = &self.0[usize::from(is_odd)];
        write(&slot.data);
        Step { is_odd, ticket: slot.arrival.arrive(0) }
    }

    /// The owner's contribution to `step`, once it is there. It stays until the reader publishes again.
    #[inline]
    pub fn read(&self, step: Step) -> Option<&T> {
        let slot = &self.0[usize::from(step.is_odd)];
        (slot.arrival.check(step.ticket) == Arrived::Yes).then_some(&slot.data)
    }
}
