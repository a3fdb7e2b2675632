//! A team's collectives, which are those of its communicator on symmetric memory.
//!
//! Nothing touches a PE's buffers before it has entered the call or after it has left, so
//! collectives may follow each other on the same buffers with no barrier between.

use super::{Category, Strides, Symmetric, Team};
use crate::raw::{Communicator, ErrorClass, Reduction};
use crate::{Error, Number, Op, Result};
use bytemuck::Pod;
use std::sync::{Mutex, MutexGuard, TryLockError};

/// A collective that changes the heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Routine {
    Allocate,
    Reallocate,
    Free,
}

impl Routine {
    pub fn name(self) -> &'static str {
        match self {
            Self::Allocate => "allocate",
            Self::Reallocate => "reallocate",
            Self::Free => "free",
        }
    }

    /// Locks `state` for this collective, or fails if another thread's has it.
    #[inline]
    pub fn alone<T>(self, state: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
        match state.try_lock() {
            Ok(state) => Ok(state),
            Err(TryLockError::Poisoned(state)) => Ok(state.into_inner()),
            Err(TryLockError::WouldBlock) => {
                let message =
                    format!("{} was called while another thread changes the heap", self.name());
                Err(Error::new(ErrorClass::RmaSync, message))
            }
        }
    }
}

impl Team<'_> {
    /// Waits until all PEs of the team have called this. It completes no operation. Collective.
    pub fn sync(&self) -> Result<()> {
        self.begin("sync", 0).barrier()
    }

    /// A quiet, then a [`sync`](Self::sync). Collective.
    pub fn barrier(&self) -> Result<()> {
        self.shmem.quiet()?;
        self.sync()
    }

    /// Copies the `source` of the team's PE `root` to the start of `dest` on every PE. Collective.
    pub fn broadcast<T: Pod>(
        &self,
        dest: Symmetric<'_, T>,
        source: Symmetric<'_, T>,
        root: usize,
    ) -> Result<()> {
        let dest = self.require(dest.destination("broadcast", source.len()))?;
        // SAFETY: a handle's elements are mapped, and the destination is checked.
        unsafe { self.begin("broadcast", source.size()).broadcast_into(root, dest, source.bytes()) }
    }

    /// Like [`broadcast`](Self::broadcast), but the root's `dest` stays as it is. Collective.
    pub fn broadcast_to_others<T: Pod>(
        &self,
        dest: Symmetric<'_, T>,
        source: Symmetric<'_, T>,
        root: usize,
    ) -> Result<()> {
        if self.my_pe() != root {
            return self.broadcast(dest, source, root);
        }
        let (ranks, source) = (self.begin("broadcast", source.size()), source.bytes());
        // SAFETY: a handle's elements are mapped, and a root writes nothing over its own source.
        unsafe { ranks.broadcast_into(root, source.cast(), source) }
    }

    /// Joins the PEs' sources, in their order, at the start of `dest` on every PE, and returns how
    /// many elements that is. The sources may differ in length: this is both collect and fcollect.
    /// Collective.
    pub fn collect<T: Pod>(
        &self,
        dest: Symmetric<'_, T>,
        source: Symmetric<'_, T>,
    ) -> Result<usize> {
        let dest = self.require(dest.writable("collect"))?.bytes();
        // SAFETY: a handle's elements are mapped, and these may be written.
        let size =
            unsafe { self.begin("collect", source.size()).allgather_into(dest, source.bytes()) };
        Ok(size? / size_of::<T>())
    }

    /// Sends the j-th block of `count` elements of `source` to PE j, where the block from PE i
    /// becomes the i-th of `dest`. Collective.
    pub fn alltoall<T: Pod>(
        &self,
        dest: Symmetric<'_, T>,
        source: Symmetric<'_, T>,
        count: usize,
    ) -> Result<()> {
        self.alltoall_strided(dest, source, Strides::CONTIGUOUS, count)
    }

    /// Like [`alltoall`](Self::alltoall), for elements that lie `strides` apart. Collective.
    pub fn alltoall_strided<T: Pod>(
        &self,
        dest: Symmetric<'_, T>,
        source: Symmetric<'_, T>,
        strides: Strides,
        count: usize,
    ) -> Result<()> {
        let total = count.saturating_mul(self.n_pes());
        self.require(strides.spans(total).and_then(|(written, read)| {
            source.offset_of("alltoall", 0, read)?;
            dest.destination("alltoall", written)
        }))?;
        let size = count * size_of::<T>();
        // SAFETY: it is given arrays of `total` elements, of which the first may be written.
        let exchange = |to: *mut T, from: *const T| unsafe {
            self.begin("alltoall", size).alltoall_into(to.cast(), from.cast(), size)
        };
        if strides == Strides::CONTIGUOUS {
            return exchange(dest.as_ptr(), source.as_ptr());
        }
        let (context, me) = (self.shmem.context(), self.shmem.my_pe());
        let (mut sent, mut received) = (vec![T::zeroed(); total], vec![T::zeroed(); total]);
        self.require(source.on(context).get_strided(
            0,
            &mut sent,
            Strides { dest: 1, ..strides },
            total,
            me,
        ))?;
        exchange(received.as_mut_ptr(), sent.as_ptr())?;
        dest.on(context).put_strided(0, &received, Strides { source: 1, ..strides }, total, me)
    }

    /// Combines the PEs' sources, element by element, into the start of `dest` on every PE. All get
    /// the same bits. `dest` may be `source`. Collective.
    pub fn reduce<T: Number>(
        &self,
        op: Op,
        dest: Symmetric<'_, T>,
        source: Symmetric<'_, T>,
    ) -> Result<()> {
        self.combine("reduce", Reduction::All, op, dest, source)
    }

    /// Gives each PE the sums of the sources up to and including its own, at the start of `dest`,
    /// which may be `source`. Collective.
    pub fn sum_inscan<T: Number>(
        &self,
        dest: Symmetric<'_, T>,
        source: Symmetric<'_, T>,
    ) -> Result<()> {
        self.combine("sum_inscan", Reduction::Scan, Op::Sum, dest, source)
    }

    /// Like [`sum_inscan`](Self::sum_inscan), without the PE's own source. The first PE gets zeros.
    /// Collective.
    pub fn sum_exscan<T: Number>(
        &self,
        dest: Symmetric<'_, T>,
        source: Symmetric<'_, T>,
    ) -> Result<()> {
        self.combine("sum_exscan", Reduction::ExclusiveScan, Op::Sum, dest, source)?;
        if self.my_pe() == 0 { dest.write(0, &vec![T::zeroed(); source.len()]) } else { Ok(()) }
    }

    /// Passes a success on. An error takes the place of this PE's next collective of the team, which
    /// then fails on every PE. It is for a binding that checks a collective's arguments itself.
    #[inline]
    pub fn require<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.members.communicator.refuse(error))
    }

    /// The greatest of each number over all PEs. No PE returns before all have called.
    pub(super) fn greatest<const N: usize>(
        &self,
        routine: Routine,
        numbers: [usize; N],
    ) -> Result<[usize; N]> {
        let numbers = numbers.map(|number| number as u64);
        Ok(self
            .members
            .communicator
            .greatest(routine.name(), numbers)?
            .map(|number| number as usize))
    }

    fn combine<T: Number>(
        &self,
        routine: &'static str,
        reduction: Reduction,
        op: Op,
        dest: Symmetric<'_, T>,
        source: Symmetric<'_, T>,
    ) -> Result<()> {
        let dest = self.require(dest.destination(routine, source.len()))?;
        let ranks = self.begin(routine, source.size());
        // SAFETY: the destination is checked, and any PE may write to symmetric memory at any time.
        unsafe { ranks.reduce_into(reduction, dest, source.bytes(), T::ELEMENT, op) }
    }

    #[inline]
    fn begin(&self, routine: &str, size: usize) -> &Communicator {
        let describe = || format!("{routine} of {size} bytes among {} PEs", self.n_pes());
        self.shmem.trace.event(Category::Collective, describe);
        &self.members.communicator
    }
}
