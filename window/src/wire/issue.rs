//! The origin's side: turning transfers, questions and flushes into packets.

use super::fetch::ResultBuffer;
use super::outbox::inlined;
use super::packet::Outgoing;
use super::{Header, Kind, Protocol, Request};
use crate::Result;
use crate::state::{Action, Notification, Transfer};
use transom_channel::Channel;

/// The most answer bytes that one peer may owe. Half a ring, so they seldom have to queue.
const RING_CREDIT: usize = 512 * 1024;
/// A network needs more under way to stay busy.
const HOST_CREDIT: usize = 2 * 1024 * 1024;

/// Where a packet goes.
#[derive(Clone, Copy)]
pub(crate) struct Destination {
    pub window: u64,
    pub peer: usize,
    /// Whether the target's locks are taken by packets too.
    pub is_remote: bool,
}

impl Protocol {
    /// Sends a transfer that fits in one packet. `None` means that it must be tried again later.
    ///
    /// # Safety
    /// Its origin is readable, and its result stays valid as [`Fetches::begin`](super::fetch::Fetches::begin) asks.
    #[inline(always)]
    pub unsafe fn try_transfer(
        &mut self,
        channel: &Channel,
        to: Destination,
        transfer: &Transfer,
    ) -> Result<Option<Request>> {
        // On another node, a bad address in one put would take the other down with it.
        let may_combine = transfer.action == Action::Put && transfer.count == 1 && !to.is_remote;
        if may_combine && self.outbox.try_combine(to.peer, to.window, transfer) {
            return Ok(Some(Request::DONE));
        }
        let buffer = transfer.action.fetches().then_some(ResultBuffer {
            place: transfer.result,
            len: transfer.len,
            count: transfer.count,
            padded: match transfer.action {
                Action::FetchAccumulate(element @ crate::Element::ShortInt, _) => Some(element),
                _ => None,
            },
        });
        self.try_issue(channel, to, Outgoing::transfer(to.window, transfer), buffer)
    }

    /// Sends a notification at once.
    ///
    /// # Safety
    /// An update's origin is readable.
    pub unsafe fn try_notify(
        &mut self,
        channel: &Channel,
        to: Destination,
        notification: &Notification,
    ) -> Result<Option<Request>> {
        let packet = match notification {
            Notification::Update(transfer) => Outgoing::transfer(to.window, transfer).into_signal(),
            &Notification::Counter(index) => {
                Outgoing::new(Header::new(Kind::Notify, to.window, index as u64), 0, &[])
            }
        };
        let issued = self.try_issue(channel, to, packet, None);
        self.push_out(channel);
        issued
    }

    /// # Safety
    /// As for [`try_transfer`](Self::try_transfer).
    #[inline(always)]
    pub(super) unsafe fn try_issue(
        &mut self,
        channel: &Channel,
        to: Destination,
        mut packet: Outgoing,
        buffer: Option<ResultBuffer>,
    ) -> Result<Option<Request>> {
        if let Some(buffer) = buffer {
            // Poison has cancelled only the fetches that existed, so no later one may begin.
            self.check_window(to.window)?;
            let credit =
                if channel.local_peer(to.peer).is_some() { RING_CREDIT } else { HOST_CREDIT };
            if self.outbox.peer(to.peer).owed + buffer.cost() > credit
                && self.expects_credit(channel, to)?
            {
                self.push_out(channel);
                return Ok(None);
            }
            packet.token = self.fetches.next_token();
        }
        let fill = inlined(
            #[inline(always)]
            move |place, stores| packet.write(place, stores),
        );
        let is_piggybacked = match to.is_remote {
            false => false,
            true => match self.try_piggyback(channel, to, packet.len(), fill)? {
                Some(is_piggybacked) => is_piggybacked,
                None => return Ok(None),
            },
        };
        if !is_piggybacked && !self.outbox.try_write(channel, to.peer, packet.len(), fill) {
            return Ok(None);
        }
        let request = buffer.map(|buffer| self.await_answer(to, buffer));
        if !is_piggybacked {
            let peer = self.outbox.activate(to.peer);
            peer.is_dirty = request.is_none();
            peer.last = request.unwrap_or(peer.last);
        }
        Ok(Some(request.unwrap_or(Request::DONE)))
    }

    /// Whether answers will come that give credit back. Those that piggyback on the lock of another
    /// window do not count: that lock may be waiting for this very operation.
    #[cold]
    fn expects_credit(&mut self, channel: &Channel, to: Destination) -> Result<bool> {
        let (grant, last) = (self.ask_lock(channel, to, 0)?, self.outbox.peer(to.peer).last);
        Ok(!(self.fetches.is_done(grant) && self.fetches.is_done(last)))
    }

    /// # Safety
    /// As for [`Fetches::begin`](super::fetch::Fetches::begin).
    #[inline(always)]
    pub(super) unsafe fn await_answer(&mut self, to: Destination, buffer: ResultBuffer) -> Request {
        self.outbox.activate(to.peer).owed += buffer.cost();
        self.fetches.begin(to.peer, to.window, buffer)
    }

    /// Sends a question at once. Its answer fills `answer`.
    ///
    /// # Safety
    /// `answer` stays valid until the request is done or the window is poisoned.
    pub unsafe fn ask(
        &mut self,
        channel: &Channel,
        to: Destination,
        header: Header,
        data: &[u8],
        answer: *mut [u8],
    ) -> Request {
        let request = self.await_answer(to, ResultBuffer::bytes(answer.cast(), answer.len()));
        if self.check_window(to.window).is_err() {
            self.fetches.cancel(to.window);
        }
        self.outbox.send(channel, to.peer, header, request.token, data);
        self.outbox.send_batch(channel, to.peer);
        request
    }

    /// Pushes out what waits for a peer, and returns the request that completes all of it there.
    #[inline]
    pub fn begin_flush(&mut self, channel: &Channel, to: Destination) -> Request {
        self.add_flush(channel, to);
        self.outbox.send_batch(channel, to.peer);
        self.outbox.peer(to.peer).last
    }

    /// Adds a request for an answer to a peer's batch, unless its last operation has one.
    #[inline(always)]
    pub fn add_flush(&mut self, channel: &Channel, to: Destination) {
        if std::mem::take(&mut self.outbox.peer(to.peer).is_dirty) {
            // SAFETY: the answer has no data.
            let request = unsafe { self.await_answer(to, ResultBuffer::NOWHERE) };
            self.outbox.send(channel, to.peer, Header::new(Kind::Flush, request.token, 0), 0, &[]);
            self.outbox.peer(to.peer).last = request;
        }
    }

    /// Pushes out every batch, and every lock that has operations waiting to piggyback on it.
    #[inline]
    pub fn push_out(&mut self, channel: &Channel) {
        if self.origin_locks.has_piggybacked {
            self.ask_piggybacked_locks(channel);
        }
        self.outbox.send_batches(channel, |_| true);
    }
}
