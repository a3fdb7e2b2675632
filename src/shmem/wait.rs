//! Waiting for, and testing, this PE's own symmetric elements, which other PEs write.

use super::{Category, Symmetric};
use crate::Result;
use atomic::{Atomic, Ordering};
use bytemuck::Pod;
use std::cell::Cell;

impl<'s, T: Pod> Symmetric<'s, T> {
    /// Waits until this PE's element at `index` satisfies `holds`, and returns it. Local.
    ///
    /// The element is a number of at most 8 bytes.
    #[inline]
    pub fn wait_until(self, index: usize, holds: impl Fn(T) -> bool) -> Result<T> {
        self.offset_of("wait_until", index, 1)?;
        let mut value = T::zeroed();
        self.wait("shmem wait_until", || {
            value = self.load(index);
            holds(value)
        })?;
        Ok(value)
    }

    /// Whether this PE's element at `index` satisfies `holds` now. Local.
    #[inline]
    pub fn test(self, index: usize, holds: impl Fn(T) -> bool) -> Result<bool> {
        self.peek(index).map(holds)
    }

    /// This PE's element at `index`, read whole. What was put before it is visible. Local.
    #[inline]
    pub fn peek(self, index: usize) -> Result<T> {
        self.offset_of("peek", index, 1)?;
        self.look(|| self.load(index))
    }

    /// Watches all of this PE's elements, for a condition on each one's index and value. Local.
    ///
    /// ```
    /// # fn main() -> transom::Result<()> {
    /// # let world = transom::init()?;
    /// # let shmem = transom::shmem::Shmem::init(&world)?;
    /// let flags = shmem.allocate::<u32>(shmem.n_pes())?;
    /// (0..shmem.n_pes()).try_for_each(|pe| flags.set(shmem.my_pe(), 1, pe))?;
    /// flags.watch(&|_, flag| flag == 1).wait_all()?;
    /// # shmem.finalize()
    /// # }
    /// ```
    pub fn watch<'w>(self, holds: &'w dyn Fn(usize, T) -> bool) -> Watch<'w, T>
    where
        's: 'w,
    {
        Watch { elements: self, holds, skips: &|_| false }
    }

    /// Reads an element whose index is checked. What was put before it was written is visible.
    #[inline(always)]
    fn load(self, index: usize) -> T {
        const { assert!(Atomic::<T>::is_lock_free(), "only small, aligned elements can be awaited") };
        // SAFETY: the element is aligned and mapped, and `Atomic<T>` has the layout of `T`.
        unsafe { &*self.as_ptr().add(index).cast::<Atomic<T>>() }.load(Ordering::Acquire)
    }

    #[inline]
    fn wait(self, what: &'static str, ready: impl FnMut() -> bool) -> Result<()> {
        let shmem = self.context.shmem;
        shmem.trace.event(Category::Sync, move || format!("{what} at {:#x}", self.as_ptr().addr()));
        shmem.segments.wait_until(what, ready)
    }

    /// A loop of tests has to send and serve packets, as a wait does.
    #[inline]
    fn look<R>(self, look: impl FnOnce() -> R) -> Result<R> {
        self.context.shmem.engine().progress()?;
        Ok(look())
    }
}

/// A condition on a set of this PE's elements, from [`Symmetric::watch`].
pub struct Watch<'w, T> {
    elements: Symmetric<'w, T>,
    holds: &'w dyn Fn(usize, T) -> bool,
    skips: &'w dyn Fn(usize) -> bool,
}

impl<'w, T: Pod> Watch<'w, T> {
    /// Leaves out of the set the indices for which `skips` is true. Local.
    pub fn skipping(self, skips: &'w dyn Fn(usize) -> bool) -> Self {
        Self { skips, ..self }
    }

    /// Whether every element satisfies the condition. Local.
    pub fn test_all(&self) -> Result<bool> {
        self.elements.look(|| self.indices().all(|index| self.satisfied(index)))
    }

    /// The index of one element that satisfies it. Over many calls, none is passed over. Local.
    pub fn test_any(&self) -> Result<Option<usize>> {
        self.elements.look(|| self.any())
    }

    /// The indices of the elements that satisfy it. Local.
    pub fn test_some(&self) -> Result<Vec<usize>> {
        self.elements.look(|| self.some())
    }

    /// Waits until every element has been seen to satisfy the condition. Local.
    pub fn wait_all(&self) -> Result<()> {
        let mut indices = self.indices().peekable();
        self.elements.wait("shmem wait_all", || {
            while indices.next_if(|&index| self.satisfied(index)).is_some() {}
            indices.peek().is_none()
        })
    }

    /// Waits until [`test_any`](Self::test_any) finds one. `None` if the set is empty. Local.
    pub fn wait_any(&self) -> Result<Option<usize>> {
        let mut found = None;
        self.elements.wait("shmem wait_any", || {
            found = self.any();
            found.is_some() || self.indices().next().is_none()
        })?;
        Ok(found)
    }

    /// Waits until [`test_some`](Self::test_some) finds some, unless the set is empty. Local.
    pub fn wait_some(&self) -> Result<Vec<usize>> {
        let mut found = Vec::new();
        self.elements.wait("shmem wait_some", || {
            found = self.some();
            !found.is_empty() || self.indices().next().is_none()
        })?;
        Ok(found)
    }

    fn indices(&self) -> impl Iterator<Item = usize> {
        (0..self.elements.len()).filter(|&index| !(self.skips)(index))
    }

    fn satisfied(&self, index: usize) -> bool {
        (self.holds)(index, self.elements.load(index))
    }

    fn some(&self) -> Vec<usize> {
        self.indices().filter(|&index| self.satisfied(index)).collect()
    }

    fn any(&self) -> Option<usize> {
        thread_local!(static TURN: Cell<u64> = const { Cell::new(0) });
        // Steps of the golden ratio visit every start, also when calls alternate between arrays.
        let turn = TURN.replace(TURN.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
        let len = self.elements.len();
        let first = ((u128::from(turn) * len as u128) >> 64) as usize;
        (first..len).chain(0..first).find(|&index| !(self.skips)(index) && self.satisfied(index))
    }
}
