//! Put, get and accumulate of one run of elements, and the read-modify-write operations.
//!
//! One rank's blocking operations take effect in order. Loads and stores do so by themselves; where
//! messages may be used, a blocking write is completed before it returns.

use super::motion::{Accumulate, Completion, Get, Motion, Put};
use super::pending::Fetches;
use super::{Armci, GlobalPtr, OwnedBuffer, Pending, Scalar};
use crate::{Integer, Op, Plain, Result};

impl Armci {
    /// One-sided. Copies `from` to `to`. Other ranks see it after a fence or a barrier.
    #[inline(always)]
    pub fn put<T: Plain>(&self, from: &[T], to: GlobalPtr<T>) -> Result<()> {
        self.write_run(Put(from), to, Completion::Blocking)
    }

    /// One-sided. Fills `to` with the elements at `from`.
    #[inline(always)]
    pub fn get<T: Plain>(&self, from: GlobalPtr<T>, to: &mut [T]) -> Result<()> {
        let directory = self.directory.borrow();
        let place = directory.resolve(from, to.len())?;
        let (address, len) = (to.as_mut_ptr().cast(), size_of_val(to));
        // SAFETY: any bytes are a `T`, and nothing writes to the slice once the wait has ended.
        place.raw().fetch_blocking(
            #[inline(always)]
            |window| unsafe { window.get_bytes(address, len, place.rank, place.displacement) },
        )
    }

    /// One-sided. Adds `scale` times `from` to the elements at `to`, atomically for each element.
    #[inline(always)]
    pub fn acc<T: Scalar>(&self, scale: T, from: &[T], to: GlobalPtr<T>) -> Result<()> {
        self.write_run(Accumulate(scale, from), to, Completion::Blocking)
    }

    /// One-sided. Puts one element.
    #[inline(always)]
    pub fn put_value<T: Plain>(&self, value: T, to: GlobalPtr<T>) -> Result<()> {
        self.put(&[value], to)
    }

    /// One-sided. Gets one element.
    #[inline(always)]
    pub fn get_value<T: Plain>(&self, from: GlobalPtr<T>) -> Result<T> {
        let mut value = [T::zeroed()];
        self.get(from, &mut value)?;
        Ok(value[0])
    }

    /// One-sided. Starts a put, which the next fence completes. `from` is free again at once.
    #[inline(always)]
    pub fn nb_put<T: Plain>(&self, from: &[T], to: GlobalPtr<T>) -> Result<()> {
        self.write_run(Put(from), to, Completion::AtFence)
    }

    /// One-sided. Starts an accumulate, which the next fence completes. `from` is free again at once.
    #[inline(always)]
    pub fn nb_acc<T: Scalar>(&self, scale: T, from: &[T], to: GlobalPtr<T>) -> Result<()> {
        self.write_run(Accumulate(scale, from), to, Completion::AtFence)
    }

    /// One-sided. Starts to fill `to`, which [`Pending::wait`] hands back.
    ///
    /// ```
    /// # let world = transom::init()?;
    /// # let armci = transom::armci::Armci::new(&world)?;
    /// let array = armci.malloc::<u8>(3)?;
    /// armci.put(&[7, 8, 9], array.ptr(0)?)?;
    /// let pending = armci.nb_get(array.ptr(0)?, vec![0; 3])?;
    /// assert_eq!(pending.wait()?, [7, 8, 9]);
    /// # Ok::<(), transom::Error>(())
    /// ```
    pub fn nb_get<T: Plain, B: OwnedBuffer<T>>(
        &self,
        from: GlobalPtr<T>,
        to: B,
    ) -> Result<Pending<B>> {
        Pending::start(to, |get: Get<T>, fetches| {
            let directory = self.directory.borrow();
            let place = directory.resolve(from, get.local_len())?;
            directory.needs_fence(place);
            get.run(0, get.local_len(), place, fetches)
        })
    }

    /// One-sided. Adds `value` to the element at `at`, and returns what it held. Atomic against
    /// accumulates and swaps.
    #[inline(always)]
    pub fn fetch_add<T: Integer>(&self, at: GlobalPtr<T>, value: T) -> Result<T> {
        self.read_modify_write(Op::Sum, at, value)
    }

    /// One-sided. Stores `value` at `at`, and returns what it held. Atomic against accumulates and
    /// fetch-and-adds.
    #[inline(always)]
    pub fn swap<T: Integer>(&self, at: GlobalPtr<T>, value: T) -> Result<T> {
        self.read_modify_write(Op::Replace, at, value)
    }

    #[inline(always)]
    fn read_modify_write<T: Integer>(&self, op: Op, at: GlobalPtr<T>, value: T) -> Result<T> {
        let directory = self.directory.borrow();
        let place = directory.resolve(at, 1)?;
        directory.needs_fence(place);
        let mut old = T::zeroed();
        let (from, to) = ((&raw const value).cast(), (&raw mut old).cast());
        place.raw().fetch_blocking(
            #[inline(always)]
            |window| {
                // SAFETY: both are elements of this type, and nothing writes to `old` once the wait has ended.
                unsafe {
                    window.fetch_and_op(from, to, T::ELEMENT, op, place.rank, place.displacement)
                }
            },
        )?;
        Ok(old)
    }

    #[inline(always)]
    fn write_run<T, M: Motion<T>>(
        &self,
        motion: M,
        to: GlobalPtr<T>,
        completion: Completion,
    ) -> Result<()> {
        let directory = self.directory.borrow();
        let place = directory.resolve(to, motion.local_len())?;
        directory.needs_fence(place);
        // A write leaves no fetch behind, so there is nothing to drop.
        let mut none = std::mem::ManuallyDrop::new(Fetches::default());
        motion.run(0, motion.local_len(), place, &mut none)?;
        completion.settle(M::KIND, place)
    }
}
