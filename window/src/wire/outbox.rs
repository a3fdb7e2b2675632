//! Packets on their way out: batched for each peer, then pushed into its ring or left for the host.
//!
//! Origins use [`Outbox::try_write`], which pushes back when the peer is congested. Handlers may
//! not wait, so [`Outbox::write`] queues instead; the credit that origins keep bounds that queue.
//!
//! The host is never called here, since the protocol's lock is held. A remote peer is only noted as
//! due, and whoever releases the lock takes its frames to the host.

use super::Request;
use super::packet::{self, Outgoing};
use super::stores::{StoreTimings, Stores};
use crate::state::Transfer;
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use transom_channel::{Channel, MAX_FRAME};
use transom_sync::{Frame, Sent};

/// A batch for a ring goes out at this size, so that the target works while the origin does.
const RING_BATCH: usize = 4096 + 512;
/// Within a stream, a longer packet goes straight into the ring. A lone one of up to a batch is
/// copied once more, so that it travels in one frame with its flush.
const LONG_PACKET: usize = 2048 + 64;
/// The most buffers that are kept for later frames, so that a steady loop allocates nothing.
const MAX_SPARE_FRAMES: usize = 4;
/// How long a peer may leave its inbox untouched before its helper is woken.
const PATIENCE: Duration = Duration::from_micros(2);

/// Writes a whole packet, with its padding, at an address.
pub(crate) trait Fill: Fn(*mut u8, Stores) + Copy {}

impl<F: Fn(*mut u8, Stores) + Copy> Fill for F {}

/// What this rank has under way with one other.
#[derive(Default)]
pub(crate) struct Peer {
    batch: Vec<u8>,
    /// Full frames that found no room. They go before the batch.
    queued: VecDeque<Vec<u8>>,
    batch_limit: usize,
    /// Where the batch's last packet starts.
    last_packet: usize,
    /// The length of the last long packet, until an answer leaves it owing none.
    pub last_len: usize,
    timings: StoreTimings,
    is_unsent: bool,
    /// Whether the host is to get the batch too, and not only the queue.
    is_batch_due: bool,
    is_due: bool,
    /// Whether its frames wait for one-sided transfers, which they must not overtake.
    pub is_held: bool,
    is_active: bool,
    /// Whether the last push found no room.
    is_congested: bool,
    /// Whether operations were sent after `last`.
    pub is_dirty: bool,
    /// The latest request that it answers in order.
    pub last: Request,
    /// The bytes of answers that it owes.
    pub owed: usize,
    /// The bytes of messages that it has not yet received.
    pub unreceived: usize,
    /// The frames that this rank has put in its ring, and those that it has taken from it.
    pushed: u16,
    pub popped: u16,
    /// Its count of received frames, and when that was first seen.
    last_seen: Option<(u64, Instant)>,
}

impl Peer {
    /// Whether nothing waits to be sent to it.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.queued.is_empty() && self.batch.is_empty()
    }
}

pub(crate) struct Outbox {
    peers: Vec<Option<Box<Peer>>>,
    /// The peers that may have a batch or a queue.
    unsent: Vec<usize>,
    /// The peers that may be dirty, congested or owe an answer.
    active: Vec<usize>,
    /// The remote peers whose frames are to be offered to the host.
    due: VecDeque<usize>,
    spare_frames: Vec<Vec<u8>>,
    /// The frames that have left this rank.
    pub sent: u64,
}

impl Outbox {
    pub fn new(ranks: usize) -> Self {
        let peers = std::iter::repeat_with(|| None).take(ranks).collect();
        Self {
            peers,
            unsent: Vec::new(),
            active: Vec::new(),
            due: VecDeque::new(),
            spare_frames: Vec::new(),
            sent: 0,
        }
    }

    #[inline(always)]
    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    #[inline(always)]
    pub fn peer(&mut self, rank: usize) -> &mut Peer {
        self.peers[rank].get_or_insert_default()
    }

    /// The peer, noted as one that this rank may have to flush or to wake.
    #[inline(always)]
    pub fn activate(&mut self, rank: usize) -> &mut Peer {
        let peer = self.peers[rank].get_or_insert_default();
        if !peer.is_active {
            peer.is_active = true;
            self.active.push(rank);
        }
        peer
    }

    /// The peers that are dirty, congested or owe an answer.
    pub fn active(&mut self) -> &[usize] {
        self.active.retain(|&rank| {
            let peer = self.peers[rank].get_or_insert_default();
            peer.is_active = peer.is_dirty || peer.is_congested || peer.owed != 0;
            peer.is_active
        });
        &self.active
    }

    /// Has `fill` write a packet of `len` bytes for `to`, unless that peer is congested.
    #[inline(always)]
    pub fn try_write(&mut self, channel: &Channel, to: usize, len: usize, fill: impl Fill) -> bool {
        let peer = self.peer(to);
        if peer.batch.len() + len > peer.batch_limit || !peer.queued.is_empty() {
            // A copy, so that the usual path keeps the packet in registers.
            return self.try_write_anew(channel, to, len, &{ fill });
        }
        self.append(to, len, fill);
        true
    }

    /// Sends the batch first. A long packet then goes straight into the ring.
    #[inline(never)]
    fn try_write_anew(
        &mut self,
        channel: &Channel,
        to: usize,
        len: usize,
        fill: &dyn Fn(*mut u8, Stores),
    ) -> bool {
        let Some(local) = channel.local_peer(to) else {
            let peer = self.peer(to);
            peer.batch_limit = channel.host().max_frame();
            let has_room = peer.queued.is_empty();
            if has_room && !peer.batch.is_empty() {
                self.queue_batch(to);
            }
            if !self.peer(to).queued.is_empty() {
                self.make_due(to);
            }
            if has_room {
                self.append(to, len, fill);
            }
            return has_room;
        };
        let peer = self.peer(to);
        let is_lone = peer.is_idle() && peer.last_len == 0;
        if !self.send_batch(channel, to) {
            return false;
        }
        if len <= if is_lone { RING_BATCH } else { LONG_PACKET } {
            self.peer(to).batch_limit = RING_BATCH;
            self.append(to, len, fill);
            return true;
        }
        let peer = self.activate(to);
        peer.batch_limit = LONG_PACKET;
        let is_pushed = peer.timings.run(len, |stores| {
            let is_pushed = local
                .inbox()
                .try_push_with(channel.rank() as u32, len, |place| fill(place, stores));
            local.doorbell().ring();
            is_pushed
        });
        (peer.is_congested, peer.last_len) = (!is_pushed, len);
        peer.pushed = peer.pushed.wrapping_add(is_pushed.into());
        self.sent = self.sent.wrapping_add(is_pushed.into());
        is_pushed
    }

    /// Adds a contiguous put to the batch's last packet, if that is a put which ends where this
    /// one starts.
    ///
    /// # Safety
    /// The transfer's origin is readable.
    #[inline(always)]
    pub unsafe fn try_combine(&mut self, to: usize, window: u64, put: &Transfer) -> bool {
        let peer = self.peer(to);
        let has_room = peer.batch.len() + put.len.next_multiple_of(8) <= peer.batch_limit;
        // SAFETY: the origin is readable, and `last_packet` starts a packet unless the batch is empty.
        has_room && unsafe { packet::extend_put(&mut peer.batch, peer.last_packet, window, put) }
    }

    /// Has `fill` write a packet of `len` bytes for `to`, which is queued if need be.
    #[inline(always)]
    pub fn write(&mut self, channel: &Channel, to: usize, len: usize, fill: impl Fill) {
        if !self.try_write(channel, to, len, fill) {
            let peer = self.peer(to);
            if peer.batch.len() + len > MAX_FRAME.max(peer.batch_limit) {
                self.queue_batch(to);
            }
            self.append(to, len, fill);
        }
    }

    /// Sends a packet whose body is plain bytes, which is queued if need be.
    #[inline(always)]
    pub fn send(
        &mut self,
        channel: &Channel,
        to: usize,
        header: super::Header,
        token: u64,
        bytes: &[u8],
    ) {
        let packet = Outgoing::new(header, token, bytes);
        // SAFETY: `write` gives the room, and the body is a slice.
        let fill = inlined(
            #[inline(always)]
            move |place, stores| unsafe { packet.write(place, stores) },
        );
        self.write(channel, to, packet.len(), fill);
    }

    #[inline(always)]
    fn append(&mut self, to: usize, len: usize, fill: impl Fill) {
        let peer = self.peers[to].get_or_insert_default();
        peer.last_packet = peer.batch.len();
        append_to(&mut peer.batch, len, fill);
        if !peer.is_unsent {
            peer.is_unsent = true;
            self.unsent.push(to);
        }
    }

    fn queue_batch(&mut self, to: usize) {
        let spare = self.spare_frames.pop().unwrap_or_default();
        let peer = self.peer(to);
        peer.queued.push_back(std::mem::replace(&mut peer.batch, spare));
    }

    fn make_due(&mut self, to: usize) {
        if !std::mem::replace(&mut self.peer(to).is_due, true) {
            self.due.push_back(to);
        }
    }

    #[inline(always)]
    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Lends out the next frame for the host. An empty one keeps its place in the queue until
    /// [`return_frame`](Self::return_frame), which must come before the next call.
    pub fn next_due(&mut self) -> Option<(usize, Vec<u8>)> {
        while let Some(&to) = self.due.front() {
            let peer = self.peer(to);
            if peer.is_held {
                peer.is_due = false;
                self.due.pop_front();
                continue;
            }
            if peer.queued.is_empty()
                && std::mem::take(&mut peer.is_batch_due)
                && !peer.batch.is_empty()
            {
                self.queue_batch(to);
            }
            let peer = self.peer(to);
            if let Some(frame) = peer.queued.front_mut() {
                return Some((to, std::mem::take(frame)));
            }
            peer.is_due = false;
            if peer.batch.is_empty() && std::mem::take(&mut peer.is_unsent) {
                self.unsent.retain(|&rank| rank != to);
            }
            self.due.pop_front();
        }
        None
    }

    /// Takes back the frame that was lent out. If the host had no room, a later poll offers it again.
    pub fn return_frame(&mut self, to: usize, mut frame: Vec<u8>, is_sent: bool) {
        let peer = self.peer(to);
        peer.is_congested = !is_sent;
        if !is_sent {
            (peer.queued[0], peer.is_due) = (frame, false);
            self.due.pop_front();
            self.activate(to);
            return;
        }
        peer.queued.pop_front();
        frame.clear();
        // A peer keeps the buffer that has grown to suit its traffic.
        if peer.batch.is_empty() {
            std::mem::swap(&mut peer.batch, &mut frame);
        }
        self.sent = self.sent.wrapping_add(1);
        if self.spare_frames.len() < MAX_SPARE_FRAMES {
            self.spare_frames.push(frame);
        }
    }

    /// Pushes out what waits for `to`. True if all of it has gone.
    pub fn send_batch(&mut self, channel: &Channel, to: usize) -> bool {
        let peer = self.peers[to].get_or_insert_default();
        let Some(local) = channel.local_peer(to) else {
            let is_sent = peer.is_idle();
            if !is_sent {
                peer.is_batch_due = true;
                self.make_due(to);
            }
            return is_sent;
        };
        let mut push = |frame: &[u8]| {
            let is_pushed = local.inbox().try_push(channel.rank() as u32, frame);
            local.doorbell().ring();
            self.sent = self.sent.wrapping_add(is_pushed.into());
            peer.pushed = peer.pushed.wrapping_add(is_pushed.into());
            is_pushed
        };
        while peer.queued.front().is_some_and(|frame| push(frame)) {
            peer.queued.pop_front();
        }
        let is_sent = peer.queued.is_empty() && (peer.batch.is_empty() || push(&peer.batch));
        if is_sent {
            self.clear_batch(to);
        } else {
            self.activate(to).is_congested = true;
        }
        is_sent
    }

    #[inline(always)]
    fn clear_batch(&mut self, to: usize) {
        let peer = self.peers[to].get_or_insert_default();
        peer.is_congested = false;
        peer.batch.clear();
        if self.unsent.last() == Some(&to) {
            self.unsent.pop();
            peer.is_unsent = false;
        }
    }

    /// Pushes out a local peer's batch if its last packet asks for `request`. It gives the frame if
    /// that has become a question.
    #[inline(always)]
    pub(super) fn try_ask(
        &mut self,
        channel: &Channel,
        to: usize,
        request: Request,
        tag: u16,
    ) -> Option<Sent> {
        let (local, peer) = (channel.local_peer(to)?, self.peer(to));
        let last = peer.batch.get(peer.last_packet..).and_then(packet::token_of);
        if last != Some(request.token) || !peer.queued.is_empty() {
            return None;
        }
        let frame = local.inbox().try_ask(channel.rank() as u32, &peer.batch, Some(tag))?;
        local.doorbell().ring();
        peer.pushed = peer.pushed.wrapping_add(1);
        self.sent = self.sent.wrapping_add(1);
        self.clear_batch(to);
        frame.is_question().then_some(frame)
    }

    /// Puts the batch for the source of a frame in that frame's slot, if it may go there.
    #[inline(always)]
    pub(super) fn try_answer(&mut self, to: usize, frame: Frame) -> bool {
        let peer = self.peer(to);
        let is_answered = peer.queued.is_empty()
            && !peer.batch.is_empty()
            && frame.try_answer(peer.pushed, &peer.batch);
        if is_answered {
            self.clear_batch(to);
        }
        is_answered
    }

    /// Pushes out what waits for the peers that `is_wanted` picks. True if all of that went.
    #[inline]
    pub fn send_batches(&mut self, channel: &Channel, is_wanted: impl Fn(usize) -> bool) -> bool {
        let mut is_all_sent = true;
        for index in (0..self.unsent.len()).rev() {
            let to = self.unsent[index];
            if !is_wanted(to) {
                continue;
            }
            if !self.send_batch(channel, to) {
                is_all_sent = false;
            } else if std::mem::take(&mut self.peer(to).is_unsent) {
                self.unsent.swap_remove(index);
            }
        }
        is_all_sent
    }

    /// Wakes the helpers of local peers that keep this rank waiting. Unless `is_urgent`, as it is
    /// before a sleep, it spares those that are seen to be working through their inboxes.
    pub fn wake_helpers(&mut self, channel: &Channel, now: Instant, is_urgent: bool) {
        for index in 0..self.active().len() {
            let rank = self.active[index];
            let peer = self.peer(rank);
            let Some(local) =
                channel.local_peer(rank).filter(|_| peer.owed != 0 || peer.is_congested)
            else {
                continue;
            };
            // One frame can be much work: it may be long, or ask for long answers.
            let patience = PATIENCE + Duration::from_nanos((peer.owed + peer.last_len) as u64 / 2);
            let is_stalled = match peer.last_seen {
                Some((_, since)) if now.saturating_duration_since(since) < patience => false,
                earlier => {
                    let received = local.inbox().received();
                    peer.last_seen = Some((received, now));
                    earlier.is_some_and(|(before, _)| before == received)
                        && local.inbox().has_frame()
                }
            };
            if is_urgent || is_stalled {
                local.pollers().wake_helper();
            }
        }
    }
}

/// Has `fill` write `len` more bytes of `batch`.
#[inline(always)]
pub(super) fn append_to(batch: &mut Vec<u8>, len: usize, fill: impl Fill) {
    batch.reserve(len);
    fill(batch.spare_capacity_mut().as_mut_ptr().cast(), Stores::Cached);
    // SAFETY: the room was reserved, and `fill` writes a whole packet with its padding.
    unsafe { batch.set_len(batch.len() + len) };
}

/// Lets a closure that is kept in a variable carry `#[inline(always)]`.
#[inline(always)]
pub(super) fn inlined<F: Fill>(fill: F) -> F {
    fill
}
