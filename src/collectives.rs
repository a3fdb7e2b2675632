//! A world's collectives, on typed values and on slices of them.
//!
//! Ranks that differ in the call, the root, the type, the operation or a length that must be the
//! same all get an error, and the world stays usable.

use std::slice;

use crate::raw::Reduction;
use crate::{Number, Op, Plain, Result, World};

impl World {
    /// Returns when every rank has called it. Collective.
    pub fn barrier(&self) -> Result<()> {
        self.raw().barrier()
    }

    /// Copies `root`'s data over everyone else's, which has the same length. Collective.
    pub fn broadcast<T: Plain>(&self, root: usize, data: &mut [T]) -> Result<()> {
        self.raw().broadcast_items(root, data)
    }

    /// Every rank's value, in rank order. Collective.
    pub fn allgather<T: Plain>(&self, mine: T) -> Result<Vec<T>> {
        self.raw().allgather_items(&[mine])
    }

    /// Every rank's slice, in rank order. The lengths may differ. Collective.
    pub fn allgather_slices<T: Plain>(&self, mine: &[T]) -> Result<Vec<Vec<T>>> {
        self.raw().allgather_varying_items(mine)
    }

    /// Gives `root` every rank's value, in rank order, and the other ranks `None`. Collective.
    pub fn gather<T: Plain>(&self, root: usize, mine: T) -> Result<Option<Vec<T>>> {
        Ok(self.raw().gather(root, &[Single(mine)])?.map(values))
    }

    /// Gives `root` every rank's slice, in rank order. The lengths may differ. Collective.
    pub fn gather_slices<T: Plain>(&self, root: usize, mine: &[T]) -> Result<Option<Vec<Vec<T>>>> {
        self.raw().gather(root, mine)
    }

    /// Gives each rank its own among `root`'s values. Those of the other ranks are ignored, and may
    /// be empty. Collective.
    pub fn scatter<T: Plain>(&self, root: usize, values: &[T]) -> Result<T> {
        Ok(self.raw().scatter(root, &singles(values))?[0].0)
    }

    /// Gives each rank its own among `root`'s parts, whose lengths may differ. Those of the other
    /// ranks are ignored. Collective.
    pub fn scatter_slices<T: Plain>(
        &self,
        root: usize,
        parts: &[impl AsRef<[T]>],
    ) -> Result<Vec<T>> {
        self.raw().scatter(root, parts)
    }

    /// Sends each rank its own among `mine`, and returns the value that each sent here. Collective.
    pub fn alltoall<T: Plain>(&self, mine: &[T]) -> Result<Vec<T>> {
        self.raw().alltoall(&singles(mine)).map(values)
    }

    /// Sends each rank its own among `parts`, whose lengths may differ, and returns the part that
    /// each sent here. Collective.
    ///
    /// ```
    /// let world = transom::init()?;
    /// let mut outgoing = vec![Vec::new(); world.size()];
    /// for key in [17, 4, 9] {
    ///     outgoing[key % world.size()].push(key);
    /// }
    /// let incoming = world.alltoall_slices(&outgoing)?;
    /// assert!(incoming.concat().iter().all(|key| key % world.size() == world.rank()));
    /// # Ok::<(), transom::Error>(())
    /// ```
    pub fn alltoall_slices<T: Plain>(&self, parts: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        self.raw().alltoall(parts)
    }

    /// Every rank's value, combined by `op`. All ranks get the same bits. Collective.
    pub fn allreduce<T: Number>(&self, mut mine: T, op: Op) -> Result<T> {
        self.allreduce_slice(slice::from_mut(&mut mine), op)?;
        Ok(mine)
    }

    /// Replaces each element by the combination of every rank's. Collective.
    pub fn allreduce_slice<T: Number>(&self, data: &mut [T], op: Op) -> Result<()> {
        self.combine(Reduction::All, data, op)
    }

    /// Gives `root` every rank's value, combined by `op`, and the other ranks `None`. Collective.
    pub fn reduce<T: Number>(&self, root: usize, mut mine: T, op: Op) -> Result<Option<T>> {
        self.reduce_slice(root, slice::from_mut(&mut mine), op)?;
        Ok((self.rank() == root).then_some(mine))
    }

    /// Replaces each of `root`'s elements by the combination of every rank's. Those of the other
    /// ranks stay as they are. Collective.
    pub fn reduce_slice<T: Number>(&self, root: usize, data: &mut [T], op: Op) -> Result<()> {
        self.combine(Reduction::To(root), data, op)
    }

    /// The values of the ranks up to and including this one, combined by `op`. Collective.
    pub fn scan<T: Number>(&self, mut mine: T, op: Op) -> Result<T> {
        self.scan_slice(slice::from_mut(&mut mine), op)?;
        Ok(mine)
    }

    /// Replaces each element by its [`scan`](Self::scan). Collective.
    pub fn scan_slice<T: Number>(&self, data: &mut [T], op: Op) -> Result<()> {
        self.combine(Reduction::Scan, data, op)
    }

    /// The values of the ranks before this one, combined by `op`. Rank 0 gets `None`. Collective.
    ///
    /// ```
    /// let world = transom::init()?;
    /// let first_row = world.exclusive_scan(100, transom::Op::Sum)?.unwrap_or(0);
    /// assert_eq!(first_row, 100 * world.rank());
    /// # Ok::<(), transom::Error>(())
    /// ```
    pub fn exclusive_scan<T: Number>(&self, mut mine: T, op: Op) -> Result<Option<T>> {
        self.exclusive_scan_slice(slice::from_mut(&mut mine), op)?;
        Ok((self.rank() > 0).then_some(mine))
    }

    /// Replaces each element by its [`exclusive_scan`](Self::exclusive_scan). Those of rank 0 stay
    /// as they are. Collective.
    pub fn exclusive_scan_slice<T: Number>(&self, data: &mut [T], op: Op) -> Result<()> {
        self.combine(Reduction::ExclusiveScan, data, op)
    }

    fn combine<T: Number>(&self, reduction: Reduction, data: &mut [T], op: Op) -> Result<()> {
        self.raw().reduce(reduction, bytemuck::cast_slice_mut(data), T::ELEMENT, op)
    }
}

/// A part of exactly one value. As a type of its own, it does not match another rank's slice.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
struct Single<T>(T);

fn singles<T: Plain>(values: &[T]) -> Vec<[Single<T>; 1]> {
    values.iter().map(|&value| [Single(value)]).collect()
}

fn values<T: Plain>(parts: Vec<Vec<Single<T>>>) -> Vec<T> {
    parts.into_iter().flatten().map(|single| single.0).collect()
}
