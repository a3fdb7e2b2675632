//! One global array spread over all ranks, in the manner of MPQC's memory groups, built on the
//! public window API.
//!
//! The array is each rank's local part, end to end in rank order. A rank obtains any range of it as
//! a private buffer and releases it again, or sums into it. Offsets and lengths count elements.
//!
//! ```
//! use transom::memory_group::MemoryGroup;
//!
//! let world = transom::init()?;
//! let array = MemoryGroup::<f64>::new(&world, 100)?;
//!
//! array.sum_reduction(&[1.0, 2.0], 10)?;
//! array.sync()?;
//!
//! let mut region = array.obtain_readwrite(10..12)?;
//! region.swap(0, 1);
//! region.release()?;
//! # Ok::<(), transom::Error>(())
//! ```

mod layout;
mod range_lock;
mod region;

use std::cell::{Cell, RefCell};
use std::fmt;
use std::ops::Range;

use crate::armci::Scalar;
use crate::raw::ErrorClass;
use crate::{Cells, Error, Hints, Op, OpenWindow, Plain, Result, World};
use layout::{Layout, Span};
use range_lock::RangeLocks;
use region::Pool;

pub use range_lock::MAX_LOCKED_REGIONS;
pub use region::{Region, RegionMut};

/// One rank's handle on a zeroed global array of `T`. It serves one thread at a time.
///
/// Dropping it gives up this rank's share without waiting, and after a drop in a panic the other
/// ranks get errors. It prints as a summary of who holds what.
pub struct MemoryGroup<T: Plain> {
    layout: Layout,
    data: OpenWindow<T>,
    locks: RangeLocks,
    pool: RefCell<Pool<T>>,
    /// The first failure of a release that a drop could not report.
    unreported: Cell<Option<Error>>,
}

impl<T: Plain> MemoryGroup<T> {
    /// Collective. Makes the array, with `local_len` elements on this rank. Lengths may differ, and
    /// may be zero.
    pub fn new(world: &World, local_len: usize) -> Result<Self> {
        // The program's hints describe its own windows.
        let world = world.with_hints(Hints::default());
        let data = world.allocate(local_len)?.into_open()?;
        let lens = (0..world.size()).map(|rank| data.len_of(rank));
        let lens: Vec<_> = lens.collect::<Result<_>>()?;
        Ok(Self {
            layout: Layout::new(lens.into_iter()),
            data,
            locks: RangeLocks::new(&world)?,
            pool: RefCell::default(),
            unreported: Cell::new(None),
        })
    }

    /// Collective. Gives this rank `local_len` elements. Each local part keeps its leading elements,
    /// and new ones are zero. If there is no memory for it, the array stays as it was.
    ///
    /// It cannot be called while a region is out:
    ///
    /// ```compile_fail,E0502
    /// # let world = transom::init()?;
    /// let mut array = transom::memory_group::MemoryGroup::<u8>::new(&world, 4)?;
    /// let region = array.obtain_readonly(0..4)?;
    /// array.resize(8)?;
    /// drop(region);
    /// # Ok::<(), transom::Error>(())
    /// ```
    pub fn resize(&mut self, local_len: usize) -> Result<()> {
        self.sync()?;
        let resized = Self::new(self.data.world(), local_len)?;
        let kept = self.local().len().min(local_len);
        resized.data.put(self.data.rank(), 0, &self.local()[..kept])?;
        resized.data.flush(self.data.rank())?;
        resized.pool.swap(&self.pool);
        // Freeing waits for all ranks, so every part is filled before anyone goes on.
        std::mem::replace(self, resized).free()
    }

    /// Collective. Frees the array.
    pub fn free(self) -> Result<()> {
        self.data.close()?.free()?;
        self.locks.free()?;
        self.unreported.take().map_or(Ok(()), Err)
    }

    /// Local. The number of elements in the whole array.
    pub fn total_len(&self) -> usize {
        self.layout.total_len()
    }

    /// Local. The global offsets of the part on `rank`.
    pub fn range_of(&self, rank: usize) -> Result<Range<usize>> {
        let size = self.data.world().size();
        if rank >= size {
            return Err(Error::new(
                ErrorClass::Rank,
                format!("there is no rank {rank} in a memory group of {size}"),
            ));
        }
        Ok(self.layout.range_of(rank))
    }

    /// Local. The global offsets of this rank's part.
    pub fn local_range(&self) -> Range<usize> {
        self.layout.range_of(self.data.rank())
    }

    /// Local. The rank that holds the element at `offset`, if there is such an element.
    pub fn owner_of(&self, offset: usize) -> Option<usize> {
        (offset < self.total_len()).then(|| self.layout.owner_of(offset))
    }

    /// Local. This rank's part. [`sync`](Self::sync) orders its use with other ranks' accesses.
    pub fn local(&self) -> &Cells<T> {
        self.data.local()
    }

    /// Collective. Waits for all ranks. Everything that they wrote or summed before is then visible.
    ///
    /// Also reports the failure of a region that this rank dropped instead of releasing.
    pub fn sync(&self) -> Result<()> {
        self.data.sync()?;
        self.data.barrier()?;
        self.data.sync()?;
        self.unreported.take().map_or(Ok(()), Err)
    }

    /// Starts `write` on each rank's piece of `values`, which fill `span`, and completes them all.
    #[inline(always)]
    fn scatter(
        &self,
        values: &[T],
        span: Span,
        write: impl Fn(usize, usize, &[T]) -> Result<()>,
    ) -> Result<()> {
        for piece in span.pieces() {
            let is_whole = piece.in_region.len() == values.len();
            write(piece.rank, piece.in_part, &values[piece.in_region])?;
            if is_whole {
                return self.data.flush(piece.rank);
            }
        }
        // One wait for all the owners.
        self.data.flush_all()
    }
}

impl<T: Scalar> MemoryGroup<T> {
    /// One-sided. Adds `values` to the elements from global `offset` on, and completes it.
    ///
    /// Each element's sum is atomic against all other sum reductions. It takes no region lock.
    pub fn sum_reduction(&self, values: &[T], offset: usize) -> Result<()> {
        let span = self.layout.span(offset..offset.saturating_add(values.len()))?;
        self.scatter(values, span, |rank, at, values| {
            self.data.accumulate(rank, at, values, Op::Sum)
        })
    }

    /// One-sided. As [`sum_reduction`](Self::sum_reduction), at `offset` within the part of `rank`.
    pub fn sum_reduction_on_node(&self, values: &[T], offset: usize, rank: usize) -> Result<()> {
        let (part, len) = (self.range_of(rank)?, values.len());
        if offset.saturating_add(len) > part.len() {
            return Err(Error::new(
                ErrorClass::RmaRange,
                format!(
                    "{len} elements at offset {offset} run past the end of rank {rank}'s part of {}",
                    part.len()
                ),
            ));
        }
        self.data.accumulate(rank, offset, values, Op::Sum)?;
        self.data.flush(rank)
    }
}

impl<T: Plain> fmt::Display for MemoryGroup<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (len, size, ranks) = (self.total_len(), size_of::<T>(), self.data.world().size());
        writeln!(f, "memory group: {len} elements of {size} bytes on {ranks} ranks")?;
        for rank in 0..ranks {
            let here = if rank == self.data.rank() { " (local)" } else { "" };
            writeln!(f, "  rank {rank}: {:?}{here}", self.layout.range_of(rank))?;
        }
        write!(f, "  {}", self.pool.borrow())
    }
}
