//! The step that all collectives on one node are made of: each rank publishes a contribution, and
//! reads those of all the others.
//!
//! As in the fence barrier, each rank writes its own word and reads everyone else's. The data lies
//! beside the word, so a short contribution arrives in the very cache line that announces it. Steps
//! alternate between two slots. A rank that has seen everyone arrive in a step knows that they have
//! finished reading the step before, so it may overwrite that one's slot.
//!
//! A rank never reads its own slots, since a reader's core may have taken their cache lines away.

use crate::line::Line;
use crate::primitives::{AtomicU64, Ordering, fence};

#[derive(Debug, Default)]
#[repr(C)]
struct Slot<T> {
    step: AtomicU64,
    data: T,
}

/// One rank's contributions to its last two steps. `T` is written through a shared reference.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Contributions<T>([Line<Slot<T>>; 2]);

/// The step that a rank is in. The default is the one before the first. Its 64 bits never wrap.
#[derive(Clone, Copy, Debug, Default)]
pub struct Step(u64);

impl<T> Contributions<T> {
    /// Enters the step after `last`, in which this rank has [read](Self::read) every other.
    ///
    /// Of the ranks that read once right after this, at least one finds all contributions. Each
    /// that does must ring the others' doorbells.
    #[inline(always)]
    pub fn publish(&self, last: Step, write: impl FnOnce(&T)) -> Step {
        let step = last.0 + 1;
        let slot = &self.0[step as usize % 2];
        write(&slot.data);
        slot.step.store(step, Ordering::Release); // [contribution]
        fence(Ordering::SeqCst); // [barrier-last]
        Step(step)
    }

    /// The owner's contribution to `step`, once it is there. It stays until the reader publishes again.
    #[inline(always)]
    pub fn read(&self, step: Step) -> Option<&T> {
        let slot = &self.0[step.0 as usize % 2];
        (slot.step.load(Ordering::Acquire) == step.0).then_some(&slot.data) // [contribution]
    }
}
