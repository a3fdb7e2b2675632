//! The epochs of locks.

use std::fmt::Display;
use std::time::Duration;

use smallvec::SmallVec;

use super::{Epoch, Passive, Window};
use crate::raw::{self, Assertions};
use crate::{Error, ErrorClass, LockKind, Plain, Result};

/// How long a rank first waits for a lock while it holds others. It doubles each time.
const FIRST_PATIENCE: Duration = Duration::from_millis(4);
const LONGEST_PATIENCE: Duration = Duration::from_secs(1);

impl<T: Plain, E: From<Error> + Display> Window<'_, T, E> {
    /// Holds a lock on `rank` while `body` runs. Its operations are complete on return. One-sided.
    ///
    /// ```
    /// let mut window = transom::init()?.allocate::<f64>(1)?;
    /// let new = window.lock(transom::LockKind::Exclusive, 0, |epoch| {
    ///     let new = epoch.get_value(0, 0)?.cos();
    ///     epoch.put(0, 0, &[new])?;
    ///     Ok(new)
    /// })?;
    /// assert!(new > 0.5);
    /// # Ok::<(), transom::Error>(())
    /// ```
    #[inline]
    pub fn lock<'env, R>(
        &mut self,
        kind: LockKind,
        rank: usize,
        body: impl FnOnce(&Epoch<'env, T, Passive>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.raw.lock_now(kind, rank)?;
        self.within(body, |raw, _| raw.unlock(rank))
    }

    /// [`lock`](Self::lock) as MPI has it: on another node, `body` starts at once and the lock
    /// travels with its operations, so a short epoch is one round trip. The lock then guards only
    /// those operations, and nothing else that `body` does. One-sided.
    #[inline]
    pub fn lock_lazily<'env, R>(
        &mut self,
        kind: LockKind,
        rank: usize,
        body: impl FnOnce(&Epoch<'env, T, Passive>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.raw.lock(kind, rank, Assertions::empty())?;
        self.within(body, |raw, _| raw.unlock(rank))
    }

    /// [`lock`](Self::lock), or `None` without running `body` if the lock is taken. One-sided.
    pub fn try_lock<'env, R>(
        &mut self,
        kind: LockKind,
        rank: usize,
        body: impl FnOnce(&Epoch<'env, T, Passive>) -> Result<R, E>,
    ) -> Result<Option<R>, E> {
        self.lock_within(kind, rank, Duration::ZERO, body)
    }

    /// [`lock`](Self::lock), or `None` without running `body` if that takes longer than `limit`.
    /// One-sided.
    pub fn lock_within<'env, R>(
        &mut self,
        kind: LockKind,
        rank: usize,
        limit: Duration,
        body: impl FnOnce(&Epoch<'env, T, Passive>) -> Result<R, E>,
    ) -> Result<Option<R>, E> {
        let held = self.raw.lock_within(kind, rank, limit)?;
        held.then(|| self.within(body, |raw, _| raw.unlock(rank))).transpose()
    }

    /// Holds several locks while `body` runs. They are taken in rank order, whatever the order
    /// given, and never kept through a long wait, so it cannot deadlock with another such call or
    /// with a `lock_all`. One-sided.
    pub fn lock_each<'env, R>(
        &mut self,
        locks: impl IntoIterator<Item = (LockKind, usize)>,
        body: impl FnOnce(&Epoch<'env, T, Passive>) -> Result<R, E>,
    ) -> Result<R, E> {
        let mut locks: SmallVec<[_; 8]> = locks.into_iter().collect();
        locks.sort_unstable_by_key(|&(_, rank)| rank);
        let raw = &*self.raw;
        let lock = |index: usize, limit| match (locks[index], limit) {
            ((kind, rank), None) => raw.lock_now(kind, rank).map(|()| true),
            ((kind, rank), Some(limit)) => raw.lock_within(kind, rank, limit),
        };
        take_all(locks.len(), lock, |index| raw.unlock(locks[index].1))?;
        // Without a lock there is no unlock to complete the fetches.
        self.within(body, |raw, _| {
            if locks.is_empty() { raw.fetch_all(|_| Ok(())) } else { release_each(raw, &locks) }
        })
    }

    /// Holds a shared lock on every rank while `body` runs. Its operations are complete on
    /// return. One-sided.
    ///
    /// ```
    /// let mut counter = transom::init()?.allocate::<u64>(1)?;
    /// let (one, other) = counter.lock_all(|epoch| {
    ///     std::thread::scope(|scope| {
    ///         let other = scope.spawn(|| epoch.fetch_add(0, 0, 1));
    ///         Ok((epoch.fetch_add(0, 0, 1)?, other.join().unwrap()?))
    ///     })
    /// })?;
    /// assert_ne!(one, other);
    /// # Ok::<(), transom::Error>(())
    /// ```
    ///
    /// A thread that could outlive the epoch cannot use it:
    ///
    /// ```compile_fail,E0521
    /// let mut counter = transom::init().unwrap().allocate::<u64>(1).unwrap();
    /// counter.lock_all(|epoch| Ok(std::thread::spawn(move || epoch.fetch_add(0, 0, 1))));
    /// ```
    #[inline]
    pub fn lock_all<'env, R>(
        &mut self,
        body: impl FnOnce(&Epoch<'env, T, Passive>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.raw.lock_all_now()?;
        self.within(body, |raw, _| raw.unlock_all())
    }

    /// [`lock_all`](Self::lock_all) as MPI has it: another node is locked only when an operation
    /// first addresses it, so the call costs nothing for the nodes that are not. One-sided.
    #[inline]
    pub fn lock_all_lazily<'env, R>(
        &mut self,
        body: impl FnOnce(&Epoch<'env, T, Passive>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.raw.lock_all(Assertions::empty())?;
        self.within(body, |raw, _| raw.unlock_all())
    }

    /// [`lock_all`](Self::lock_all), or `None` without running `body` if a rank is locked
    /// exclusively. One-sided.
    pub fn try_lock_all<'env, R>(
        &mut self,
        body: impl FnOnce(&Epoch<'env, T, Passive>) -> Result<R, E>,
    ) -> Result<Option<R>, E> {
        self.lock_all_within(Duration::ZERO, body)
    }

    /// [`lock_all`](Self::lock_all), or `None` without running `body` if that takes longer than
    /// `limit`. One-sided.
    pub fn lock_all_within<'env, R>(
        &mut self,
        limit: Duration,
        body: impl FnOnce(&Epoch<'env, T, Passive>) -> Result<R, E>,
    ) -> Result<Option<R>, E> {
        let held = self.raw.lock_all_within(limit)?;
        held.then(|| self.within(body, |raw, _| raw.unlock_all())).transpose()
    }
}

/// Takes `count` locks in order. The holder of the next may be waiting for an earlier one, so after
/// a while this rank lets go of everything and begins again.
pub(super) fn take_all(
    count: usize,
    lock: impl Fn(usize, Option<Duration>) -> Result<bool>,
    unlock: impl Fn(usize) -> Result<()>,
) -> Result<()> {
    let (mut held, mut patience) = (0, FIRST_PATIENCE);
    while held < count {
        let is_taken = lock(held, (held > 0).then_some(patience));
        if is_taken == Ok(true) {
            held += 1;
            continue;
        }
        is_taken.and((0..held).try_for_each(&unlock))?;
        lock(held, None).and_then(|_| unlock(held))?;
        (held, patience) = (0, LONGEST_PATIENCE.min(2 * patience));
    }
    Ok(())
}

fn release_each(raw: &raw::Window, locks: &[(LockKind, usize)]) -> Result<()> {
    let mut refusal = Ok(());
    for &(_, rank) in locks {
        match raw.unlock(rank) {
            Err(error) if error.class() == ErrorClass::RmaRange => refusal = Err(error),
            outcome => outcome?,
        }
    }
    refusal
}
