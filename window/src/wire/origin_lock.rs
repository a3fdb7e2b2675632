//! The origin's side of a lock on another node, which is sent with the first operations.
//!
//! `lock` only takes a note. Operations gather behind that note, and go out inside the lock
//! request when something needs them to; if that is `unlock`, the whole epoch is one round trip.
//! Nothing more is sent until the lock is granted, which bounds what the target has to keep.

use super::outbox::{Fill, append_to};
use super::{Destination, Header, Kind, Protocol, Request, served_in};
use crate::Result;
use std::time::Duration;
use transom_channel::Channel;
use transom_sync::Want;

/// The most bytes of packets that piggyback on a lock.
const MAX_PIGGYBACKED: usize = 16 * 1024;
/// The most buffers that are kept for later locks, so that a steady loop allocates nothing.
const MAX_SPARES: usize = 16;

/// What an origin knows of its remote locks across windows. Each is named by window and target.
#[derive(Default)]
pub(super) struct OriginLocks {
    /// The locks that have not been asked for yet.
    unasked: Vec<(u64, usize)>,
    /// Whether operations may be waiting to piggyback on one of those.
    pub has_piggybacked: bool,
    /// The locks that must be held before their thread takes another.
    unsettled: Vec<(u64, usize)>,
    spare_buffers: Vec<Vec<u8>>,
}

impl OriginLocks {
    #[inline(always)]
    pub fn has_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }

    pub fn forget_window(&mut self, window: u64) {
        self.unasked.retain(|&(id, _)| id != window);
        self.unsettled.retain(|&(id, _)| id != window);
    }
}

/// This rank's lock on a remote target.
pub(crate) struct OriginLock {
    want: Want,
    flags: u8,
    /// The thread whose later locks must come after this one.
    thread: usize,
    piggybacked: Vec<u8>,
    /// Once it is asked for, the request that is done when it is granted.
    grant: Option<Request>,
}

/// Tells the living threads apart.
pub(crate) fn thread_key() -> usize {
    thread_local!(static KEY: u8 = const { 0 });
    KEY.with(|key| std::ptr::from_ref(key).addr())
}

fn lock_header(window: u64, want: Want, flags: u8) -> Header {
    let kind = match want {
        Want::Shared(_) => 0,
        Want::Exclusive(_) => 1,
        Want::All => 2,
    };
    let mut header = Header::new(Kind::Lock, window, 0);
    (header.flags, header.detail) = (flags, [kind, 0]);
    header
}

impl Protocol {
    /// Notes a lock, to be asked for later. The index in `want` is the target's to fill in.
    pub fn note_lock(&mut self, to: Destination, want: Want, holds_others: bool) -> Result<()> {
        let flags = if holds_others { Header::HOLDS_OTHERS } else { 0 };
        let piggybacked = self.origin_locks.spare_buffers.pop().unwrap_or_default();
        let lock = OriginLock { want, flags, thread: thread_key(), piggybacked, grant: None };
        self.served(to.window)?.remote_locks.insert(to.peer, lock);
        self.origin_locks.unasked.push((to.window, to.peer));
        if want != Want::All {
            self.origin_locks.unsettled.push((to.window, to.peer));
        }
        Ok(())
    }

    /// Asks for a lock that is refused unless it is free within `limit`. The answer sets
    /// `is_granted` to 1.
    ///
    /// # Safety
    /// As for [`ask`](Self::ask).
    pub unsafe fn try_lock(
        &mut self,
        channel: &Channel,
        to: Destination,
        (want, holds_others): (Want, bool),
        limit: Duration,
        is_granted: *mut [u8; 1],
    ) -> Request {
        let flags = Header::TRY | if holds_others { Header::HOLDS_OTHERS } else { 0 };
        let offset = limit.as_micros().try_into().unwrap_or(u64::MAX);
        let mut header = lock_header(to.window, want, flags);
        header.offset = offset;
        self.ask(channel, to, header, &[], is_granted)
    }

    /// Notes a lock that [`try_lock`](Self::try_lock) has got.
    pub fn note_held(&mut self, to: Destination, want: Want) -> Result<()> {
        let lock = OriginLock {
            want,
            flags: 0,
            thread: thread_key(),
            piggybacked: Vec::new(),
            grant: Some(Request::DONE),
        };
        self.served(to.window)?.remote_locks.insert(to.peer, lock);
        Ok(())
    }

    /// Lets a packet piggyback on the target's lock: `Some(true)` if it does, `Some(false)` if it may
    /// go on its own, and `None` if it has to wait for the grant.
    pub(super) fn try_piggyback(
        &mut self,
        channel: &Channel,
        to: Destination,
        len: usize,
        fill: impl Fill,
    ) -> Result<Option<bool>> {
        let Some(lock) = served_in(&mut self.windows, to.window)?.remote_locks.get_mut(&to.peer)
        else {
            return Ok(Some(false));
        };
        match lock.grant {
            Some(grant) => Ok(self.fetches.is_done(grant).then_some(false)),
            None if lock.piggybacked.len() + len <= MAX_PIGGYBACKED => {
                append_to(&mut lock.piggybacked, len, fill);
                self.origin_locks.has_piggybacked = true;
                Ok(Some(true))
            }
            None => self.ask_lock(channel, to, 0).map(|_| None),
        }
    }

    /// Asks for the target's lock if that is still to do. The request is done once the lock is
    /// granted and its piggybacked operations are complete.
    pub fn ask_lock(&mut self, channel: &Channel, to: Destination, flags: u8) -> Result<Request> {
        let Some(lock) = self.served(to.window)?.remote_locks.get_mut(&to.peer) else {
            return Ok(Request::DONE);
        };
        if let Some(grant) = lock.grant {
            return Ok(grant);
        }
        let (want, flags, mut piggybacked) =
            (lock.want, lock.flags | flags, std::mem::take(&mut lock.piggybacked));
        // SAFETY: the answer has no data.
        let grant = unsafe {
            self.ask(channel, to, lock_header(to.window, want, flags), &piggybacked, &mut [])
        };
        if self.origin_locks.spare_buffers.len() < MAX_SPARES {
            piggybacked.clear();
            self.origin_locks.spare_buffers.push(piggybacked);
        }
        self.served(to.window)?
            .remote_locks
            .entry(to.peer)
            .and_modify(|lock| lock.grant = Some(grant));
        self.origin_locks.unasked.retain(|&unasked| unasked != (to.window, to.peer));
        self.origin_locks.has_piggybacked &= !self.origin_locks.unasked.is_empty();
        Ok(grant)
    }

    pub(super) fn ask_piggybacked_locks(&mut self, channel: &Channel) {
        self.origin_locks.has_piggybacked = false;
        for (window, peer) in smallvec::SmallVec::<[_; 8]>::from_slice(&self.origin_locks.unasked) {
            if self.origin_lock(window, peer).is_some_and(|lock| !lock.piggybacked.is_empty()) {
                // It cannot fail: the window was just found.
                let _ = self.ask_lock(channel, Destination { window, peer, is_remote: true }, 0);
            }
        }
    }

    /// A lock that `thread` has called for and that is not yet known to be held.
    pub fn unsettled_lock_of(&self, thread: usize) -> Option<Destination> {
        let &(window, peer) = self.origin_locks.unsettled.iter().find(|&&(window, peer)| {
            self.origin_lock(window, peer).is_some_and(|lock| lock.thread == thread)
        })?;
        Some(Destination { window, peer, is_remote: true })
    }

    /// Releases the target's lock. `None` means that its grant has to come first. The request is
    /// done once the epoch's operations are complete there.
    pub fn try_unlock(&mut self, channel: &Channel, to: Destination) -> Result<Option<Request>> {
        let request = match self.origin_lock(to.window, to.peer).map(|lock| lock.grant) {
            Some(None) => self.ask_lock(channel, to, Header::THEN_UNLOCK)?,
            Some(Some(grant)) if !self.fetches.is_done(grant) => return Ok(None),
            Some(Some(_)) => {
                // SAFETY: the answer has no data.
                let request = unsafe {
                    self.ask(channel, to, Header::new(Kind::Unlock, to.window, 0), &[], &mut [])
                };
                let peer = self.outbox.peer(to.peer);
                (peer.is_dirty, peer.last) = (false, request);
                request
            }
            None => self.begin_flush(channel, to),
        };
        self.served(to.window)?.remote_locks.remove(&to.peer);
        self.settle_lock(to);
        Ok(Some(request))
    }

    /// Notes that a lock no longer holds up later ones.
    pub fn settle_lock(&mut self, to: Destination) {
        self.origin_locks.unsettled.retain(|&unsettled| unsettled != (to.window, to.peer));
    }

    fn origin_lock(&self, window: u64, peer: usize) -> Option<&OriginLock> {
        self.windows.get(&window)?.remote_locks.get(&peer)
    }
}
