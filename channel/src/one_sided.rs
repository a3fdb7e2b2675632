//! What a host offers if it can move data straight between a buffer and another rank's memory.

use std::io;
use std::ops::RangeInclusive;

/// What other ranks need to reach a registered range. Its meaning is the host's.
pub type RemoteKey = [u64; 2];

/// Which way a [`RemoteTransfer`] moves its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the local buffer into the peer's memory.
    Write,
    /// From the peer's memory into the local buffer.
    Read,
}

/// One contiguous write or read.
#[derive(Clone, Copy, Debug)]
pub struct RemoteTransfer {
    /// Names the transfer in its completions. No two that are under way have the same.
    pub id: u64,
    /// Whether it writes or reads.
    pub direction: Direction,
    /// The rank that registered the memory.
    pub peer: usize,
    /// What [`OneSided::register`] gave that rank.
    pub key: RemoteKey,
    /// Where the bytes start in the registered range, which holds all of them.
    pub offset: usize,
    /// The local buffer, which is not registered.
    pub buffer: *mut u8,
    /// Not zero, and at most the longest of the host's [`lengths`](OneSided::lengths).
    pub len: usize,
}

/// How far a transfer has come. Each transfer ends with one `Remote`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completion {
    /// The buffer of this write is free again. A host may skip this step.
    Local(u64),
    /// The bytes of this write are in the peer's memory, or those of this read are in the buffer.
    Remote(u64),
}

/// One-sided transfers between nodes, for long puts and gets. See [`Host::one_sided`](crate::Host::one_sided).
///
/// Transfers need keep no order, among themselves or with frames. They may depend on the peer's
/// calls of [`try_receive`](crate::Host::try_receive), but on nothing else that the peer does.
///
/// `try_start` and `try_complete` never overlap with each other, `try_send` or `try_receive`, and
/// their errors end the job in the same way. The other methods may be called at any time, on any
/// thread, also after [`ended`](crate::Host::ended) and under the engine's lock. They must not call
/// the engine.
///
/// # Safety
/// The host touches a buffer only until it has reported the completion that frees it, and
/// registered memory only until `deregister`. After [`stop`](Self::stop) it touches neither.
pub unsafe trait OneSided {
    /// The lengths in bytes that are worth a transfer, and fit in one. Shorter data go in frames,
    /// and longer data in several transfers. Local.
    fn lengths(&self) -> RangeInclusive<usize>;

    /// Lets other ranks write and read a range. Ranges may overlap. After an `Err`, the engine
    /// reaches that range by frames. Local.
    ///
    /// # Safety
    /// The range is not empty, and stays readable and writable until `deregister` or `stop`.
    unsafe fn register(&self, base: *mut u8, len: usize) -> io::Result<RemoteKey>;

    /// Ends a registration. Every transfer on it has completed at its origin. Local.
    fn deregister(&self, key: RemoteKey);

    /// Starts a transfer without blocking. Returns `false` if there is no room now. Local.
    ///
    /// # Safety
    /// The buffer stays valid until a completion frees it, or until `stop`.
    unsafe fn try_start(&self, transfer: &RemoteTransfer) -> io::Result<bool>;

    /// The next completion of a transfer that this rank started, in any order. It does not block.
    /// Local.
    fn try_complete(&self) -> io::Result<Option<Completion>>;

    /// The job has failed: gives up every transfer and every registration, and takes no new ones.
    /// It follows `ended`. Local.
    fn stop(&self);
}
