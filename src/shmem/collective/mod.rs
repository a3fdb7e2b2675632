//! A team's collectives.
//!
//! Little data travels in the team's mailbox. More is read in place from the PE that has it, between
//! a message that it is ready and one that it is no longer needed. Either way nothing touches a
//! PE's buffers before it has entered the call or after it has left, so collectives may follow each
//! other on the same buffers with no barrier between.

mod alltoall;
mod broadcast;
mod collect;
mod reduce;
mod tree;

use super::mailbox::{Call, Routine};
use super::{Algorithm, Category, Symmetric, Team};
use crate::Result;
use crate::raw::Request;
use crate::raw::algorithms::{Exchange, barrier};
use tree::Tree;

type Bytes<'s> = Symmetric<'s, u8>;

/// Up to this many PEs, a barrier is fastest in one round, in which each tells every other.
const ALL_TO_ALL_PES: usize = 4;

impl Team<'_> {
    /// Waits until all PEs of the team have called this. It completes no operation. Collective.
    pub fn sync(&self) -> Result<()> {
        self.sync_in(Routine::Sync)
    }

    /// A sync that fails against one of another routine.
    pub(super) fn sync_in(&self, routine: Routine) -> Result<()> {
        self.call(routine, 0, &[], |call| self.synchronize(call))
    }

    /// A quiet, then a [`sync`](Self::sync). Collective.
    pub fn barrier(&self) -> Result<()> {
        self.shmem.quiet()?;
        self.sync()
    }

    /// Runs a collective on `size` bytes, whose `arguments` all PEs must give alike.
    #[inline]
    fn call<R>(
        &self,
        routine: Routine,
        size: usize,
        arguments: &[usize],
        body: impl FnOnce(&Call<'_>) -> Result<R>,
    ) -> Result<R> {
        let describe = || format!("{} of {size} bytes among {} PEs", routine.name(), self.n_pes());
        self.shmem.trace.event(Category::Collective, describe);
        self.members.mailbox.call(routine, arguments, body)
    }

    fn synchronize(&self, call: &Call<'_>) -> Result<()> {
        let tree = match self.shmem.settings.barrier {
            Algorithm::Auto if call.size() <= ALL_TO_ALL_PES => {
                call.others().try_for_each(|pe| call.send(pe, &[]))?;
                return call.others().try_for_each(|pe| call.receive(pe, &mut []));
            }
            Algorithm::Auto if !self.members.is_crowded => return barrier(call),
            algorithm => Tree::new(call.rank(), call.size(), algorithm != Algorithm::Tree, 0),
        };
        tree.children().try_for_each(|child| call.receive(child, &mut []))?;
        if let Some(parent) = tree.parent() {
            call.send(parent, &[])?;
            call.receive(parent, &mut [])?;
        }
        tree.children().try_for_each(|child| call.send(child, &[]))
    }

    /// Starts to copy `source`, as the team's `pe` has it, to `at` in this PE's `dest`.
    fn start_pull(
        &self,
        dest: Bytes<'_>,
        at: usize,
        source: Bytes<'_>,
        pe: usize,
    ) -> Result<Request> {
        let offset = dest.writable("a collective")?.offset_of("a collective", at, source.len())?;
        let (to, pe) = (dest.segment.local(offset), self.members.pes.world_rank(pe));
        // SAFETY: both ranges are checked, and symmetric memory outlives any request.
        unsafe { source.segment.get(to, source.offset, source.len(), pe) }
    }

    fn pull(&self, dest: Bytes<'_>, at: usize, source: Bytes<'_>, pe: usize) -> Result<()> {
        source.segment.finish(self.start_pull(dest, at, source, pe)?)
    }

    fn finish_all(&self, gets: impl Iterator<Item = Result<Request>>) -> Result<()> {
        let pending = gets.filter(|get| !get.as_ref().is_ok_and(|get| get.is_known_done()));
        let pending: Vec<_> = pending.collect::<Result<_>>()?;
        if pending.is_empty() { Ok(()) } else { self.shmem.engine().wait_all(&pending) }
    }
}

/// Sends this PE's `source`, which fits in a message.
#[inline]
fn mail(call: &Call<'_>, to: usize, source: Bytes<'_>) -> Result<()> {
    // SAFETY: a handle's bytes are mapped.
    unsafe { call.send_from(to, source.as_ptr(), source.len()) }
}

/// Fills this PE's `dest` from a message.
#[inline]
fn collect_mail(call: &Call<'_>, from: usize, dest: Bytes<'_>) -> Result<()> {
    // SAFETY: a writable handle's bytes are mapped for writing.
    unsafe { call.receive_into(from, dest.writable("a collective")?.as_ptr(), dest.len()) }
}
