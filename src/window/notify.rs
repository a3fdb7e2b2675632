//! Notified access: operations that tell their target, and the target's waits.

use std::time::Duration;

use super::{Cell, Endpoint, Epoch, Source, Target};
use crate::{Number, Op, Plain, Result, Signal};

impl<T: Plain, K> Epoch<'_, T, K> {
    /// Raises `signal` at `rank`, which sees it only after this thread's earlier puts and
    /// accumulates there. It is sent at once and wakes a waiter. [`Signal::Add`] and
    /// [`Signal::Set`] treat the 8 bytes at their displacement as a `u64`. One-sided.
    #[inline(always)]
    pub fn notify(&self, rank: usize, signal: Signal) -> Result<()> {
        self.raw.notify(rank, signal)
    }

    /// [`put`](Self::put), then [`notify`](Self::notify). One-sided.
    ///
    /// ```
    /// let world = transom::init()?;
    /// let next = (world.rank() + 1) % world.size();
    /// world.allocate::<u8>(5)?.lock_all(|epoch| {
    ///     epoch.put_notify(next, 0, b"hello", transom::Signal::Counter(0))?;
    ///     epoch.wait_counter(0, 1)?;
    ///     assert_eq!(epoch.local().to_vec(), b"hello");
    ///     Ok(())
    /// })?;
    /// # Ok::<(), transom::Error>(())
    /// ```
    #[inline(always)]
    pub fn put_notify(
        &self,
        rank: usize,
        at: impl Target<T>,
        from: impl Source<T>,
        signal: Signal,
    ) -> Result<()> {
        self.raw.check_signal(rank, signal)?;
        self.put(rank, at, from)?;
        self.notify(rank, signal)
    }
}

impl<T: Number, K> Epoch<'_, T, K> {
    /// [`accumulate`](Self::accumulate), then [`notify`](Self::notify). One-sided.
    #[inline(always)]
    pub fn accumulate_notify(
        &self,
        rank: usize,
        at: impl Target<T>,
        from: impl Source<T>,
        op: Op,
        signal: Signal,
    ) -> Result<()> {
        self.raw.check_signal(rank, signal)?;
        self.accumulate(rank, at, from, op)?;
        self.notify(rank, signal)
    }
}

impl<T: Plain> Endpoint<T> {
    /// How often this rank's counter `index`, below [`COUNTERS`](crate::COUNTERS), has been raised.
    /// Local.
    #[inline]
    pub fn counter(&self, index: usize) -> Result<u64> {
        self.raw.counter(index)
    }

    /// Waits until counter `index` reaches `at_least`. Local.
    #[inline]
    pub fn wait_counter(&self, index: usize, at_least: u64) -> Result<()> {
        self.raw.wait_counter(index, at_least, None).map(drop)
    }

    /// Whether counter `index` reaches `at_least` within `limit`; zero only looks. Local.
    #[inline]
    pub fn wait_counter_within(
        &self,
        index: usize,
        at_least: u64,
        limit: Duration,
    ) -> Result<bool> {
        self.raw.wait_counter(index, at_least, Some(limit))
    }

    /// Waits until `ready` accepts the value of `cell`, and returns that value. What was put before
    /// the [`Signal`] that wrote it is then visible. Local.
    #[inline]
    pub fn wait_until(&self, cell: &Cell<T>, ready: impl FnMut(T) -> bool) -> Result<T> {
        let value = self.watch(cell, None, ready)?;
        Ok(value.expect("a wait without a limit does not time out"))
    }

    /// [`wait_until`](Self::wait_until), or `None` after `limit`; zero only looks. Local.
    #[inline]
    pub fn wait_until_within(
        &self,
        cell: &Cell<T>,
        limit: Duration,
        ready: impl FnMut(T) -> bool,
    ) -> Result<Option<T>> {
        self.watch(cell, Some(limit), ready)
    }

    #[inline]
    fn watch(
        &self,
        cell: &Cell<T>,
        limit: Option<Duration>,
        mut ready: impl FnMut(T) -> bool,
    ) -> Result<Option<T>> {
        let mut value = T::zeroed();
        let accepted = self.raw.wait_until("an element", limit, || {
            value = cell.get();
            ready(value)
        })?;
        Ok(accepted.then_some(value))
    }
}
