//! The part of a window that its own threads and its packet handlers share.

use super::{Control, Stripes};
use crate::error::{Error, Result, unless_failed};
use crate::group::Group;
use crate::spin_lock::SpinLock;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use transom_channel::Attached;
use transom_sync::{Doorbell, Gate, Handshake, LockTable, RegionAccess, TargetLock};

/// The bits of a context that count; the rest name the rank that made it.
pub(crate) const CONTEXT_BITS: u32 = 40;

/// How a window was made: `MPI_WIN_CREATE_FLAVOR`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    /// Over the program's memory.
    Create,
    /// Over memory of its own.
    Allocate,
    /// Over memory of its own that all its ranks can load and store.
    Shared,
    /// Over whatever is attached to it.
    Dynamic,
}

/// A member of the window on this node, which may be this rank.
pub(crate) struct LocalMember {
    /// Its memory in this process, or null.
    pub base: *mut u8,
    pub size: usize,
    pub unit: usize,
    /// This rank's epoch towards it.
    pub epoch: AtomicU8,
    /// Whether operations reach `base` by loads and stores.
    pub is_mapped: bool,
    /// Whether it is treated as if it were on another node.
    pub is_remote: bool,
    /// Whether this rank has ever sent it an operation by packets. If not, a flush owes it none.
    pub has_packets: AtomicBool,
    /// Whether this rank is registered as a sharer in its slice lock.
    pub sharer: transom_sync::Sharer,
    pub stripes: Stripes,
    pub control: NonNull<Control>,
    pub doorbell: NonNull<Doorbell>,
    /// Its place among the members.
    pub index: usize,
    pub rank: usize,
}

// SAFETY: the pointers lead to atomic words and to window memory, which is only touched by the
// racing copies. The state and the engine keep them mapped.
unsafe impl Send for LocalMember {}
// SAFETY: the same words and copies are all that `&self` reaches.
unsafe impl Sync for LocalMember {}

impl LocalMember {
    #[inline(always)]
    pub fn control(&self) -> &Control {
        // SAFETY: the state that holds this member keeps the block attached.
        unsafe { self.control.as_ref() }
    }

    #[inline(always)]
    pub fn doorbell(&self) -> &Doorbell {
        // SAFETY: the channel outlives its windows.
        unsafe { self.doorbell.as_ref() }
    }
}

/// What one rank knows of a window, without its epochs and its table.
pub(crate) struct WindowState {
    pub id: u64,
    pub group: Group,
    /// The members on this node, by rank.
    pub members: Box<[LocalMember]>,
    pub own: usize,
    pub flavor: Flavor,
    /// False in a dynamic window that reaches memory which was never attached.
    pub checks_attachments: bool,
    /// Whether some rank has released the window, and whether all have.
    pub has_departures: AtomicBool,
    pub is_released_by_all: AtomicBool,
    /// The first operation that a target has refused and no call has reported yet.
    pub refusal: SpinLock<Option<Error>>,
    pub has_refusal: AtomicBool,
    /// How many fetches targets have refused.
    pub refused_fetches: AtomicU64,
    /// Why the window can no longer be used.
    pub failure: OnceLock<Error>,
    pub name: Mutex<String>,
    pub _mappings: Vec<Attached>,
}

impl WindowState {
    #[inline(always)]
    pub fn is_dynamic(&self) -> bool {
        self.flavor == Flavor::Dynamic
    }

    #[inline]
    pub fn own_member(&self) -> &LocalMember {
        &self.members[self.own]
    }

    /// The member of a rank on this node.
    #[inline]
    pub fn member(&self, rank: usize) -> Option<&LocalMember> {
        match self.members.get(rank.wrapping_sub(self.members[0].rank)) {
            Some(member) if member.rank == rank => Some(member),
            _ => self
                .members
                .binary_search_by_key(&rank, |member| member.rank)
                .ok()
                .map(|index| &self.members[index]),
        }
    }

    /// What `from` has told `to`.
    #[inline]
    pub fn handshake(&self, from: &LocalMember, to: &LocalMember) -> &Handshake {
        // Both directions share a line, so the read that brings it here also serves the reply.
        let (keeper, other) = if from.index <= to.index { (from, to) } else { (to, from) };
        &self.peer_words(keeper).0[other.index][usize::from(from.index > to.index)]
    }

    /// The accesses of `origin` to the regions of `target`.
    #[inline(always)]
    pub fn region_access(&self, origin: &LocalMember, target: &LocalMember) -> &RegionAccess {
        &self.peer_words(origin).1[target.index]
    }

    #[inline(always)]
    fn peer_words(&self, member: &LocalMember) -> (&[[Handshake; 2]], &[RegionAccess]) {
        // SAFETY: every local member sized its control block for these members, and `_mappings`
        // keeps it attached.
        unsafe { Control::peer_words(member.control, self.members.len()) }
    }

    /// Keeps a target's refusal for the next call that completes operations.
    #[cold]
    pub fn note_refusal(&self, error: Error) {
        let mut refusal = self.refusal.lock();
        refusal.get_or_insert(error);
        self.has_refusal.store(true, Relaxed);
    }

    /// Reports that refusal, once.
    #[inline(always)]
    pub fn take_refusal(&self) -> Result<()> {
        if !self.has_refusal.load(Relaxed) {
            return Ok(());
        }
        let mut refusal = self.refusal.lock();
        self.has_refusal.store(false, Relaxed);
        refusal.take().map_or(Ok(()), Err)
    }

    pub fn name(&self) -> MutexGuard<'_, String> {
        self.name.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What messages call the window. Its number is the same on all its ranks.
    pub fn label(&self) -> String {
        let number = self.id & ((1 << CONTEXT_BITS) - 1);
        match &**self.name() {
            "" => format!("window {}.{number}", self.group.world_rank(0)),
            name => format!("window {name:?}"),
        }
    }

    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        unless_failed(&self.failure)
    }
}

impl LockTable for WindowState {
    #[inline(always)]
    fn gate(&self) -> &Gate {
        &self.members[0].control().gate
    }

    #[inline(always)]
    fn targets(&self) -> usize {
        self.members.len()
    }

    #[inline(always)]
    fn target(&self, index: usize) -> &TargetLock {
        &self.members[index].control().lock
    }

    fn wake_waiters(&self) {
        Doorbell::ring_all(self.members.iter().map(LocalMember::doorbell));
    }
}
