//! The packet protocol: formats, batches and credit, and the state at both ends.
//!
//! A rank's [`Protocol`] is behind one short lock. Nothing here waits for another rank or calls the
//! host: a step that cannot go on says so, and the wait loop tries it again.
//!
//! A target handles each origin's packets in order and answers in order, so the answer to a later
//! request completes everything before it. The one exception is a lock request that has to wait.
//! The target keeps it, together with the operations that piggyback on it, and has at most one for
//! each origin and window. An origin bounds the answers that it is owed, so a handler can always
//! queue one.

mod departure;
mod fetch;
mod handler;
mod issue;
mod list;
mod message;
mod one_sided;
mod origin_lock;
mod outbox;
mod packet;
mod probe;
mod question;
mod region;
mod stores;
mod target_lock;

pub(crate) use departure::DEPARTURE_GRACE;
pub use fetch::Request;
pub(crate) use handler::{BUDGET, Context};
pub(crate) use issue::Destination;
pub(crate) use list::List;
pub(crate) use message::{Envelope, Received, Sending};
pub(crate) use one_sided::{Begun, HostUse, KeyAnswer};
pub(crate) use origin_lock::thread_key;
pub(crate) use packet::{Header, Kind, MAX_DATA};
pub(crate) use question::Question;
pub(crate) use region::RegionAnswer;

use crate::error::{Error, ErrorClass, ErrorKind, Result};
use crate::state::{Regions, Transfer, WindowState};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use transom_channel::Channel;
use transom_sync::{Handshake, Want};

/// The protocol state of one rank, in one part for each job. Ranks here are world ranks.
pub(crate) struct Protocol {
    pub outbox: outbox::Outbox,
    pub fetches: fetch::Fetches,
    pub mailbox: message::Mailbox,
    pub probe: probe::Probe,
    pub transfers: one_sided::Transfers,
    pub departures: departure::Departures,
    question: Option<Question>,
    origin_locks: origin_lock::OriginLocks,
    waiting_locks: Vec<target_lock::WaitingLock>,
    pub windows: FxHashMap<u64, Box<ServedWindow>>,
    /// Why each failed window did, also for the requests that outlive it.
    failed_windows: FxHashMap<u64, Error>,
    /// By window and token, for whoever waits for that very fetch.
    refused_fetches: FxHashMap<(u64, u64), Error>,
}

/// A window's part of the protocol state. The maps hold only the ranks that were addressed.
pub(crate) struct ServedWindow {
    pub state: Arc<WindowState>,
    /// This rank's regions, in a dynamic window.
    pub regions: Regions,
    /// What this rank has told another, and a copy of what it was told.
    pub handshakes: FxHashMap<usize, [Handshake; 2]>,
    /// This rank's locks on remote targets.
    pub remote_locks: FxHashMap<usize, origin_lock::OriginLock>,
    /// The locks that this rank holds on behalf of remote origins.
    granted: FxHashMap<usize, Want>,
}

impl ServedWindow {
    /// The refusal for a transfer over `span`, if it misses this rank's memory.
    #[inline(always)]
    fn miss(&self, transfer: &Transfer, span: Range<usize>) -> Option<Error> {
        let member = self.state.own_member();
        let misses = match self.state.is_dynamic() {
            true => self.state.checks_attachments && !self.regions.hold(transfer, &span),
            false => span.end > member.size,
        };
        let (rank, address, len) = (member.rank, span.start, span.len());
        misses.then(|| ErrorKind::Unattached { rank, address, len }.into())
    }
}

impl Protocol {
    pub fn new(channel: &Channel) -> Self {
        Self {
            outbox: outbox::Outbox::new(channel.size()),
            probe: probe::Probe::new(channel.rank()),
            fetches: Default::default(),
            mailbox: Default::default(),
            transfers: Default::default(),
            departures: Default::default(),
            question: None,
            origin_locks: Default::default(),
            waiting_locks: Vec::new(),
            windows: FxHashMap::default(),
            failed_windows: FxHashMap::default(),
            refused_fetches: FxHashMap::default(),
        }
    }

    /// Whether there is work that no incoming frame will announce.
    #[inline(always)]
    pub fn has_backlog(&self) -> bool {
        self.outbox.has_unsent()
            | !self.waiting_locks.is_empty()
            | self.origin_locks.has_piggybacked
            | self.transfers.is_busy()
    }

    /// Whether nothing here will move unless another rank makes a call.
    pub fn needs_peer(&self) -> bool {
        !(self.outbox.has_unsent() || self.origin_locks.has_piggybacked)
            && self.are_waiting_locks_taken()
    }

    #[inline(always)]
    pub fn has_unsettled_locks(&self) -> bool {
        self.origin_locks.has_unsettled()
    }

    /// Starts to serve a window.
    pub fn open(&mut self, state: Arc<WindowState>) {
        let served = ServedWindow {
            state,
            regions: Default::default(),
            handshakes: Default::default(),
            remote_locks: Default::default(),
            granted: Default::default(),
        };
        self.windows.insert(served.state.id, Box::new(served));
    }

    /// Stops serving a window. No packet touches its memory afterwards.
    pub fn close(&mut self, window: u64) -> Option<Box<ServedWindow>> {
        self.waiting_locks.retain(|waiting| waiting.window != window);
        self.origin_locks.forget_window(window);
        self.departures.forget_failed_epochs(window);
        self.mailbox.collective.retain(|message| message.envelope.context != window);
        self.refused_fetches.retain(|&(id, _), _| id != window);
        self.windows.remove(&window)
    }

    /// Makes a window unusable. No answer touches the buffers of its fetches afterwards.
    pub fn poison(&mut self, window: u64, error: Error) {
        if let Some(served) = self.windows.get(&window) {
            self.failed_windows.insert(window, served.state.failure.get_or_init(|| error).clone());
            self.fetches.cancel(window);
        }
    }

    /// Poisons a window here and on all its other ranks, and closes it.
    pub fn abandon(&mut self, channel: &Channel, window: u64) -> Option<Box<ServedWindow>> {
        self.poison(window, ErrorKind::Poisoned { rank: channel.rank() }.into());
        let state = self.windows.get(&window)?.state.clone();
        // A rank that only follows another passes the blame on.
        let first = match state.failure.get().map(Error::kind) {
            Some(&ErrorKind::Poisoned { rank }) => rank,
            _ => channel.rank(),
        };
        let poison = Header::new(Kind::Poison, window, first as u64);
        self.tell_others(channel, state.group.iter(), poison);
        self.note_left(window, channel.rank(), true);
        self.close(window)
    }

    /// Sends a packet without data to each of `ranks` but this one, at once.
    fn tell_others(
        &mut self,
        channel: &Channel,
        ranks: impl Iterator<Item = usize>,
        header: Header,
    ) {
        for peer in ranks.filter(|&peer| peer != channel.rank()) {
            self.outbox.send(channel, peer, header, 0, &[]);
        }
        self.push_out(channel);
    }

    #[inline(always)]
    fn check_window(&self, window: u64) -> Result<()> {
        if self.failed_windows.is_empty() {
            return Ok(());
        }
        self.failed_windows.get(&window).cloned().map_or(Ok(()), Err)
    }

    /// Whether a request has been answered. After an error, its buffer is no longer written.
    #[inline(always)]
    pub fn is_done(&self, request: Request) -> Result<bool> {
        self.check_window(request.window).map(|()| self.fetches.is_done(request))
    }

    /// Whether the target refused a request that is done, or another operation on its window.
    #[inline(always)]
    pub fn outcome_of(&self, request: Request) -> Result<()> {
        let any =
            self.windows.get(&request.window).map_or(Ok(()), |served| served.state.take_refusal());
        self.refused_fetches.get(&(request.window, request.token)).cloned().map_or(any, Err)
    }

    #[inline]
    pub fn served(&mut self, window: u64) -> Result<&mut ServedWindow> {
        served_in(&mut self.windows, window)
    }
}

#[inline]
fn served_in(
    windows: &mut FxHashMap<u64, Box<ServedWindow>>,
    window: u64,
) -> Result<&mut ServedWindow> {
    match windows.get_mut(&window) {
        Some(served) => Ok(served),
        None => Err(Error::new(ErrorClass::Win, "the window has been freed or abandoned")),
    }
}
