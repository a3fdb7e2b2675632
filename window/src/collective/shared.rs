//! The steps of a collective call, for ranks that all share memory.
//!
//! In a step each rank publishes its signature and its data, and waits for those of all the others.
//! So every rank sees a mismatch or a failure in the same step, and the next call starts afresh.
//! Short data lies in the slot. Longer data is read where it is, or from a copy in registered
//! memory, and a second step says that it is no longer needed.

use super::Communicator;
use super::messages::Messages;
use super::signature::{Call, GIVEN_UP, Signature};
use crate::error::{Error, ErrorClass, Result};
use crate::kernel::racing_copy;
use crate::progress::{Look, Progress, Wait};
use crate::state::WindowState;
use bytemuck::Zeroable;
use std::cell::{Cell, OnceCell, RefCell, UnsafeCell};
use std::ptr::{NonNull, slice_from_raw_parts};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use transom_channel::{Attached, Location};
use transom_sync::{Contributions, Counter, Doorbell, Line, Step};

/// The most data in a slot, which then fills 4 KiB.
pub(super) const SHORT: usize = 4096 - size_of::<u64>() - size_of::<Header>();

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
struct Header {
    signature: Signature,
    len: usize,
    /// The most bytes that the rank can receive.
    room: usize,
}

#[derive(Zeroable)]
#[repr(C)]
struct Contribution {
    header: Header,
    /// The data if it is short, and otherwise its [`Location`].
    data: [u8; SHORT],
}

type RankSlots = Contributions<UnsafeCell<Contribution>>;

/// The blocks that this rank allocated for communicators which it has dropped, each with the number
/// of ranks that must release it.
pub(super) type Retired = Arc<Mutex<Vec<(usize, u64)>>>;

/// A communicator's block, in its first rank's memory: a count of the ranks that have released it,
/// then each rank's slots.
pub(super) struct Block {
    progress: Arc<Progress>,
    mapping: Attached,
    size: usize,
    own: Box<Mutex<OwnState>>,
    /// On the first rank, where the block goes when it is dropped, and its address.
    owner: Option<(Retired, usize)>,
}

struct OwnState {
    step: Cell<Step>,
    /// A copy of this rank's contribution to that step.
    contribution: UnsafeCell<Contribution>,
    /// Why a step was cut short. Peers may still be in the one before, so no other can follow it.
    failure: OnceCell<Error>,
    /// The blocks that each rank's last two buffers lay in, since the next ones mostly do too.
    mappings: Box<[[RecentMapping; 2]]>,
}

type RecentMapping = RefCell<Option<(Location, Attached)>>;

impl Block {
    /// Gives `None` on every rank if one of them lacks the memory. Collective.
    pub fn attach(messages: &Messages, retired: &Retired) -> Result<Option<Self>> {
        let (progress, size) = (&messages.ranks.engine.progress, messages.ranks.size());
        let (arena, len) =
            (progress.channel.arena(), size_of::<Line<Counter>>() + size * size_of::<RankSlots>());
        let own = (messages.ranks.rank == 0).then(|| {
            free_released(progress, retired);
            arena.allocate_for_window(len, align_of::<RankSlots>(), true).ok()
        });
        let own = own.flatten();
        let location = own.and_then(|own| arena.locate(own.as_ptr(), len)).unwrap_or_default();
        let words: [u64; size_of::<Location>() / size_of::<u64>()] =
            messages.greatest(bytemuck::must_cast(location))?;
        let mapping = arena.attach(bytemuck::must_cast(words)).ok();
        let [has_any_failed] = messages.greatest([mapping.is_none().into()])?;
        let Some(mapping) = mapping.filter(|_| has_any_failed == 0) else {
            // SAFETY: no rank has touched the block, and now none will.
            own.map(|own| unsafe { arena.free(own) }).transpose()?;
            return Ok(None);
        };
        let owner = own.map(|own| (retired.clone(), own.as_ptr().expose_provenance()));
        let mappings = (0..size).map(|_| Default::default()).collect();
        let contribution = UnsafeCell::new(Contribution::zeroed());
        let own = Box::new(Mutex::new(OwnState {
            step: Cell::default(),
            contribution,
            failure: OnceCell::new(),
            mappings,
        }));
        Ok(Some(Self { progress: progress.clone(), mapping, size, own, owner }))
    }

    /// Begins a call. Two threads in one communicator's collectives would write the same slot.
    #[inline(always)]
    pub fn enter<'a>(
        &'a self,
        ranks: &'a Communicator,
        window: Option<&'a WindowState>,
    ) -> Result<Steps<'a>> {
        let own = match self.own.try_lock() {
            Ok(own) => own,
            Err(TryLockError::Poisoned(own)) => own.into_inner(),
            Err(TryLockError::WouldBlock) => {
                let message = "another thread is in a collective call of the same ranks";
                return Err(Error::new(ErrorClass::RmaSync, message));
            }
        };
        if let Some(error) = own.failure.get() {
            return Err(error.clone());
        }
        // SAFETY: the slots follow the count in the mapping, and began as zeros.
        let slots = unsafe {
            let first = self.mapping.address().add(size_of::<Line<Counter>>());
            NonNull::slice_from_raw_parts(first.cast(), self.size).as_ref()
        };
        Ok(Steps { ranks, window, slots, own })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.progress.channel.is_forked_child() {
            return;
        }
        // SAFETY: the mapping starts with the count.
        unsafe { self.mapping.address().cast::<Counter>().as_ref() }.raise();
        if let Some((retired, address)) = &self.owner {
            retired
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push((*address, self.size as u64));
        }
    }
}

fn free_released(progress: &Progress, retired: &Retired) {
    retired.lock().unwrap_or_else(PoisonError::into_inner).retain(|&(address, ranks)| {
        let count = std::ptr::with_exposed_provenance_mut::<Counter>(address);
        // SAFETY: a listed block is still allocated, and no rank uses one that it has released.
        unsafe {
            let is_in_use = (*count).read() < ranks;
            is_in_use
                || progress.channel.arena().free(NonNull::new_unchecked(count.cast())).is_err()
        }
    });
}

/// One rank's side of one call.
pub(super) struct Steps<'a> {
    ranks: &'a Communicator,
    slots: &'a [RankSlots],
    own: MutexGuard<'a, OwnState>,
    window: Option<&'a WindowState>,
}

/// Bytes that local peers can map: a caller's own, or a copy.
pub(super) struct Registered<'a> {
    pub address: *mut u8,
    pub location: Location,
    /// Present for a copy.
    steps: Option<&'a Steps<'a>>,
}

impl Drop for Registered<'_> {
    fn drop(&mut self) {
        // A peer may still be using the copy of a call that was cut short.
        if let Some(steps) = self.steps.filter(|steps| steps.own.failure.get().is_none()) {
            // SAFETY: it is this value's allocation, and every rank has reached the call's last step.
            let _ = unsafe {
                steps.progress().channel.arena().free(NonNull::new_unchecked(self.address))
            };
        }
    }
}

impl<'a> Steps<'a> {
    /// Publishes `pieces`, end to end, and runs `read` while every rank's [`part`](Self::part) is
    /// there. If any part is long, an error of `read` reaches every rank.
    ///
    /// # Safety
    /// The pieces are readable.
    #[inline(always)]
    pub unsafe fn share<R>(
        &self,
        signature: Signature,
        pieces: &[*const [u8]],
        room: usize,
        read: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let len = pieces.iter().map(|piece| piece.len()).sum();
        let _registered;
        let is_any_long = if len <= SHORT {
            self.step(Header { signature, len, room }, pieces)?
        } else {
            _registered = self.register(pieces).map_err(|error| self.give_up(error))?;
            self.step(
                Header { signature, len, room },
                &[bytemuck::bytes_of(&_registered.location)],
            )?
        };
        if is_any_long { self.close(signature, read()) } else { read() }
    }

    /// A step without data, in which a rank's error reaches all the others.
    #[inline(always)]
    pub fn close<R>(&self, signature: Signature, outcome: Result<R>) -> Result<R> {
        let value = outcome.map_err(|error| self.give_up(error))?;
        // SAFETY: there are no pieces.
        unsafe { self.step(Header { signature, len: 0, room: 0 }, &[]) }.map(|_| value)
    }

    /// Takes the place of this rank's next step, which then fails on every rank.
    #[cold]
    pub fn give_up(&self, error: Error) -> Error {
        if self.own.failure.get().is_some() {
            return error;
        }
        let mut reason = error.to_bytes();
        reason.truncate(SHORT);
        let header = Header { signature: Signature::of(GIVEN_UP), len: reason.len(), room: 0 };
        // SAFETY: a vector is readable.
        let _ = unsafe { self.step(header, &[reason.as_slice()]) };
        error
    }

    /// The data of `rank`, which is there until this rank's next step.
    #[inline]
    pub fn part(&self, rank: usize) -> Result<*const [u8]> {
        let Contribution { header, data } = self.contribution(rank);
        if header.len <= SHORT {
            return Ok(&data[..header.len]);
        }
        let location = bytemuck::pod_read_unaligned(&data[..size_of::<Location>()]);
        Ok(slice_from_raw_parts(self.attach(rank, 0, location)?, header.len))
    }

    /// Each rank's length and room in the present step.
    #[inline]
    pub fn sizes(&self) -> impl Iterator<Item = [usize; 2]> + Clone {
        let headers = (0..self.slots.len()).map(|rank| &self.contribution(rank).header);
        headers.map(|header| [header.len, header.room])
    }

    /// Maps the first or second buffer of `rank`, until the next call for the same two.
    pub fn attach(&self, rank: usize, buffer: usize, location: Location) -> Result<*mut u8> {
        let (mut known, block) =
            (self.own.mappings[rank][buffer].borrow_mut(), Location { offset: 0, ..location });
        let (_, mapping) = match &mut *known {
            Some(known) if known.0 == block => known,
            other => other.insert((block, self.progress().channel.arena().attach(block)?)),
        };
        Ok(mapping.address().as_ptr().wrapping_add(location.offset as usize))
    }

    /// The bytes themselves, if they are in registered memory.
    pub fn find(&self, bytes: *const [u8]) -> Option<Registered<'_>> {
        let location = self.progress().channel.arena().locate(bytes.cast(), bytes.len())?;
        Some(Registered { address: bytes.cast_mut().cast(), location, steps: None })
    }

    /// The pieces, end to end. They are copied only if need be.
    ///
    /// # Safety
    /// The pieces are readable.
    pub unsafe fn register(&self, pieces: &[*const [u8]]) -> Result<Registered<'_>> {
        if let &[whole] = pieces
            && let Some(found) = self.find(whole)
        {
            return Ok(found);
        }
        self.copy(pieces)
    }

    /// A copy of the pieces, end to end.
    ///
    /// # Safety
    /// The pieces are readable.
    pub unsafe fn copy(&self, pieces: &[*const [u8]]) -> Result<Registered<'_>> {
        let (arena, len) =
            (self.progress().channel.arena(), pieces.iter().map(|piece| piece.len()).sum());
        let address = arena.allocate_for_window(len, 1, false)?.as_ptr();
        concatenate(address, pieces);
        let location = arena.locate(address, len).expect("an allocation lies in a block");
        Ok(Registered { address, location, steps: Some(self) })
    }

    #[inline]
    fn progress(&self) -> &'a Progress {
        &self.ranks.engine.progress
    }

    #[inline]
    fn contribution(&self, rank: usize) -> &Contribution {
        let slot = match rank == self.ranks.rank {
            true => &self.own.contribution,
            false => self.slots[rank].read(self.own.step.get()).expect("the step is complete"),
        };
        // SAFETY: its owner writes it again only after this rank has published another step, and
        // no caller keeps the reference that long.
        unsafe { &*slot.get() }
    }

    /// Runs one step, and says whether any rank's data is long.
    ///
    /// # Safety
    /// The pieces are readable, and fit in a slot.
    #[inline(always)]
    unsafe fn step(&self, header: Header, pieces: &[*const [u8]]) -> Result<bool> {
        // The slot is written from the copy, so both are the same even if a peer writes the pieces.
        let (own, len) = (&self.own.contribution, pieces.iter().map(|piece| piece.len()).sum());
        (*own.get()).header = header;
        concatenate((&raw mut (*own.get()).data).cast(), pieces);
        self.own.step.set(self.slots[self.ranks.rank].publish(self.own.step.get(), |slot| {
            (*slot.get()).header = header;
            racing_copy(
                (&raw mut (*slot.get()).data).cast(),
                (&raw const (*own.get()).data).cast(),
                len,
            );
        }));
        self.complete(header.signature)
    }

    fn complete(&self, signature: Signature) -> Result<bool> {
        self.await_all(self.own.step.get(), signature)?;
        let mut is_any_long = false;
        for rank in 0..self.slots.len() {
            let theirs = &self.contribution(rank).header;
            if theirs.signature != signature {
                return Err(self.failure(signature, rank));
            }
            is_any_long |= theirs.len > SHORT;
        }
        Ok(is_any_long)
    }

    #[inline]
    fn await_all(&self, step: Step, signature: Signature) -> Result<()> {
        let (progress, group, next) = (self.progress(), &self.ranks.group, Cell::new(0));
        let is_complete = || {
            let has_arrived =
                |slots: &RankSlots| next.get() == self.ranks.rank || slots.read(step).is_some();
            while self.slots.get(next.get()).is_some_and(has_arrived) {
                next.set(next.get() + 1);
            }
            next.get() == self.slots.len()
        };
        if is_complete() {
            let peers = group.iter().filter_map(|member| progress.channel.local_peer(member));
            Doorbell::ring_all(peers.map(|peer| peer.doorbell()));
            progress.poll();
            return Ok(());
        }
        let missing = || group.world_rank(next.get().min(group.size() - 1));
        let what = || format!("world rank {} to arrive in {}", missing(), signature.name());
        let outcome = progress.wait(Wait { window: self.window, ..Wait::on(&what) }, |look| {
            if look == Look::Quick || signature.call() == Call::Finish as u8 || is_complete() {
                return Ok(is_complete());
            }
            let (awaited, window) = (next.get(), self.window.map(|window| window.id));
            let is_present = progress.protocol().check_present(missing(), window, false);
            // Its last step may have come between the look and its notice.
            is_present.or_else(|error| self.slots[awaited].read(step).map(drop).ok_or(error))?;
            Ok(false)
        });
        outcome.map(drop).map_err(|error| self.own.failure.get_or_init(|| error).clone())
    }

    /// Why a step failed in which `rank` differs. A rank's own error says more than a mismatch.
    #[cold]
    fn failure(&self, mine: Signature, rank: usize) -> Error {
        let has_given_up =
            |&rank: &usize| self.contribution(rank).header.signature.call() == GIVEN_UP;
        let Some(rank) = (0..self.slots.len()).find(has_given_up) else {
            return mine.mismatch(rank, self.contribution(rank).header.signature);
        };
        let Contribution { header, data } = self.contribution(rank);
        Error::from_peer(rank, &data[..header.len])
    }
}

/// # Safety
/// The pieces are readable, and `to` is writable for all of them.
#[inline(always)]
unsafe fn concatenate(mut to: *mut u8, pieces: &[*const [u8]]) {
    for piece in pieces {
        racing_copy(to, piece.cast(), piece.len());
        to = to.add(piece.len());
    }
}
