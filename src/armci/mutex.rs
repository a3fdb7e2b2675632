//! Sets of mutexes in one window, in which each rank has a word for every mutex's queue lock.

use super::window::{self, Window, bytes_of};
use super::{Armci, Group};
use crate::raw::{ErrorClass, QueueLock};
use crate::{Error, Result};

/// Mutexes hosted by the members of a group, each addressed by its number and its host's world rank.
///
/// Dropping it gives up this rank's share. The mutexes that it hosts work until all members have.
///
/// ```
/// # let world = transom::init()?;
/// # let armci = transom::armci::Armci::new(&world)?;
/// let total = armci.malloc::<f64>(1)?;
/// let mutexes = armci.create_mutexes(1)?;
///
/// let guard = mutexes.lock(0, 0)?;
/// let old = armci.get_value(total.ptr(0)?)?;
/// armci.put_value(2.0 * old + 1.0, total.ptr(0)?)?;
/// guard.unlock()?;
/// # Ok::<(), transom::Error>(())
/// ```
pub struct MutexSet<'a> {
    armci: &'a Armci,
    group: Group,
    window: Window,
    /// For each member, and for the end, the number of mutexes on the members before it.
    hosted_before: Vec<usize>,
}

impl Armci {
    /// Collective. Creates a set with `count` mutexes on this rank. Counts may differ, and be zero.
    pub fn create_mutexes(&self, count: usize) -> Result<MutexSet<'_>> {
        self.create_mutexes_on(&self.world, count)
    }

    /// Collective on `group`. As [`create_mutexes`](Self::create_mutexes), for its members alone.
    pub fn create_mutexes_on(&self, group: &Group, count: usize) -> Result<MutexSet<'_>> {
        let mut hosted_before = vec![0];
        let mut total = 0_usize;
        for hosted in group.ranks().allgather(count)? {
            total = total.saturating_add(hosted);
            hosted_before.push(total);
        }
        let bytes = bytes_of::<u64>(total);
        Ok(MutexSet {
            armci: self,
            group: group.clone(),
            window: window::allocate(group.ranks(), bytes)?,
            hosted_before,
        })
    }
}

impl MutexSet<'_> {
    /// Local. The number of mutexes that `world_rank` hosts.
    pub fn count_on(&self, world_rank: usize) -> Result<usize> {
        Ok(self.hosted_by(self.host(world_rank)?))
    }

    /// One-sided. Waits its turn for mutex `number` of `world_rank`. Asking for a mutex that this
    /// rank holds is an error.
    pub fn lock(&self, number: usize, world_rank: usize) -> Result<MutexGuard<'_>> {
        let queue = self.queue(number, world_rank)?;
        if queue.is_requested() {
            return Err(Error::new(
                ErrorClass::RmaSync,
                format!(
                    "this rank already holds mutex {number} of rank {world_rank}, and would wait for itself"
                ),
            ));
        }
        queue.lock()?;
        Ok(MutexGuard { armci: self.armci, queue })
    }

    /// One-sided. Takes mutex `number` of `world_rank` if no one holds it.
    pub fn try_lock(&self, number: usize, world_rank: usize) -> Result<Option<MutexGuard<'_>>> {
        let queue = self.queue(number, world_rank)?;
        Ok(queue.try_lock()?.then(|| MutexGuard { armci: self.armci, queue }))
    }

    /// Collective on the set's group. Frees the set.
    pub fn destroy(self) -> Result<()> {
        self.window.close()?.free()
    }

    fn hosted_by(&self, host: usize) -> usize {
        self.hosted_before[host + 1] - self.hosted_before[host]
    }

    fn host(&self, world_rank: usize) -> Result<usize> {
        self.group.rank_of(world_rank).ok_or_else(|| {
            Error::new(
                ErrorClass::Rank,
                format!("world rank {world_rank} is not in the group of this mutex set"),
            )
        })
    }

    fn queue(&self, number: usize, world_rank: usize) -> Result<QueueLock<'_>> {
        let host = self.host(world_rank)?;
        let count = self.hosted_by(host);
        if number >= count {
            return Err(Error::new(
                ErrorClass::Arg,
                format!("there is no mutex {number} on rank {world_rank}, which hosts {count}"),
            ));
        }
        // SAFETY: the window owns its memory, and the lock borrows the set.
        unsafe {
            window::raw(&self.window)
                .queue_lock(bytes_of::<u64>(self.hosted_before[host] + number), host)
        }
    }
}

/// A held mutex. Dropping it unlocks.
#[must_use = "the mutex is unlocked when this is dropped"]
pub struct MutexGuard<'a> {
    armci: &'a Armci,
    queue: QueueLock<'a>,
}

impl MutexGuard<'_> {
    /// One-sided. Completes this rank's operations, and passes the mutex to the next in line.
    pub fn unlock(self) -> Result<()> {
        std::mem::ManuallyDrop::new(self).release()
    }

    fn release(&self) -> Result<()> {
        // The next holder must see this one's writes. It gets the mutex even if some have failed.
        let fenced = self.armci.all_fence();
        self.queue.unlock().and(fenced)
    }
}

impl Drop for MutexGuard<'_> {
    fn drop(&mut self) {
        // This fails only when a peer is lost, which the next call on it reports as well.
        let _ = self.release();
    }
}
