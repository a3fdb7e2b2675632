//! The engine's queue lock, in one symmetric word.

use super::{Category, Symmetric};
use crate::raw::{ErrorClass, QueueLock};
use crate::{Error, Result};

/// A lock that one thread of the whole job holds at a time. It is first come, first served.
///
/// ```
/// # use transom::shmem::{Lock, Shmem};
/// # fn main() -> transom::Result<()> {
/// # let world = transom::init()?;
/// # let shmem = Shmem::init(&world)?;
/// let lock = Lock::new(shmem.allocate(1)?)?;
/// let total = shmem.allocate::<f64>(1)?;
/// lock.set()?;
/// total.put_one(0, total.get_one(0, 0)? + 0.5, 0)?;
/// lock.clear()?;
/// # shmem.finalize()
/// # }
/// ```
#[derive(Clone, Copy)]
pub struct Lock<'s> {
    word: Symmetric<'s, u64>,
    queue: QueueLock<'s>,
}

impl<'s> Lock<'s> {
    /// The lock in the first element of `word`, which starts as zero on every PE. Local.
    #[inline]
    pub fn new(word: Symmetric<'s, u64>) -> Result<Self> {
        let offset = word.writable("lock")?.offset_of("lock", 0, 1)?;
        // Adjacent locks have their queues' ends on different PEs.
        let home = offset / size_of::<u64>() % word.context.shmem.n_pes();
        // SAFETY: a segment's memory stays for as long as the segment does.
        Ok(Self { word, queue: unsafe { word.segment.window().queue_lock(offset, home) }? })
    }

    /// Waits for the lock and takes it. One-sided.
    pub fn set(self) -> Result<()> {
        self.trace("set");
        self.queue.lock()
    }

    /// Takes the lock if it is free, and says whether it did. One-sided.
    pub fn try_set(self) -> Result<bool> {
        self.trace("try_set");
        self.queue.try_lock()
    }

    /// Completes this PE's operations and releases the lock. One-sided.
    pub fn clear(self) -> Result<()> {
        self.trace("clear");
        if !self.queue.is_requested() {
            let message = format!(
                "clear was given the lock at {:p}, which this PE does not hold",
                self.word.as_ptr()
            );
            return Err(Error::new(ErrorClass::RmaSync, message));
        }
        self.word.context.shmem.quiet()?;
        self.queue.unlock()
    }

    fn trace(self, routine: &str) {
        let trace = &self.word.context.shmem.trace;
        trace.event(Category::Lock, || format!("{routine} at {:p}", self.word.as_ptr()));
    }
}
