//! Ordered, bounded streams of messages over an endpoint that promises neither.
//!
//! Each message ends with a [`Trailer`]. Its sequence number restores the order. A sender has at
//! most [`WINDOW`] messages that the receiver has not taken, which the receiver's own messages tell
//! it, or else a receipt.

use std::collections::VecDeque;
use std::{io, mem};

use bytemuck::{Contiguous, Pod, Zeroable};
use rustc_hash::FxHashMap;

use crate::endpoint::{Endpoint, Region, started};
use crate::network::{Operation, Operations, Purpose};
use crate::sys::*;

/// Three of the engine's longest packets. It stays below the size at which providers turn to a
/// rendezvous.
pub(crate) const MAX_FRAME: usize = 97 << 10;
pub(crate) const LONGEST_MESSAGE: usize = MAX_FRAME + size_of::<Trailer>();
/// `FI_ADDR_UNSPEC`.
const ANY_ADDRESS: fi_addr_t = fi_addr_t::MAX;
const WINDOW: u16 = 32;
const POSTED_RECEIVES: usize = 32;
const SPARE_BUFFERS: usize = 32;
/// A longer message takes its buffer along, in place of being copied out of it.
const LONGEST_COPY: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq, Contiguous)]
#[repr(u8)]
pub(crate) enum Kind {
    Frame,
    /// Part of an allgather.
    Gather,
    /// Only its trailer matters. It also shows whether the peer is still there.
    Receipt,
    /// It holds the number of a rank that has failed.
    Failure,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Trailer {
    /// The receiver's, which only the job's ranks know.
    secret: u64,
    /// The kind is in the top byte.
    source: u32,
    /// For frames and parts of an allgather.
    sequence: u16,
    /// How many of those the sender has taken from the receiver.
    taken: u16,
}

/// The counts for one peer, all of which wrap.
#[derive(Clone, Copy, Default)]
struct Stream {
    secret: u64,
    sent: u16,
    /// How many of those the peer is known to have taken.
    acknowledged: u16,
    arrived: u16,
    taken: u16,
    /// The value of `taken` that the peer was last told.
    told: u16,
}

pub(crate) struct Messages {
    rank: usize,
    streams: Vec<Stream>,
    frames: VecDeque<(usize, Vec<u8>)>,
    gathered: VecDeque<(usize, Vec<u8>)>,
    /// Messages that overtook others, by source and sequence number.
    early: FxHashMap<(usize, u16), (Kind, Vec<u8>)>,
    /// The peers that need a receipt.
    unacknowledged: Vec<usize>,
    posted: usize,
    /// Operations with a buffer for any message.
    #[allow(clippy::vec_box, reason = "their addresses are what the provider knows")]
    idle: Vec<Box<Operation>>,
    spare: Vec<Vec<u8>>,
    /// The first failure that another rank has reported.
    pub reported_failure: Option<usize>,
}

impl Messages {
    pub fn new(rank: usize, secrets: &[u64]) -> Self {
        Self {
            rank,
            streams: secrets.iter().map(|&secret| Stream { secret, ..Stream::default() }).collect(),
            frames: VecDeque::new(),
            gathered: VecDeque::new(),
            early: FxHashMap::default(),
            unacknowledged: Vec::new(),
            posted: 0,
            idle: Vec::new(),
            spare: Vec::new(),
            reported_failure: None,
        }
    }

    /// False if the peer or the provider has no room now.
    pub fn try_send(
        &mut self,
        endpoint: &Endpoint,
        operations: &mut Operations,
        to: usize,
        kind: Kind,
        bytes: &[u8],
    ) -> io::Result<bool> {
        let (Stream { secret, sent, acknowledged, taken, .. }, peer) =
            (self.streams[to], endpoint.peers[to]);
        let is_counted = matches!(kind, Kind::Frame | Kind::Gather);
        if is_counted && sent.wrapping_sub(acknowledged) >= WINDOW {
            return Ok(false);
        }
        let source = self.rank as u32 | (kind as u32) << 24;
        let trailer = Trailer { secret, source, sequence: sent, taken };
        let mut operation = self.operation(endpoint, Purpose::Send { to })?;
        operation.buffer.extend_from_slice(bytes);
        operation.buffer.extend_from_slice(bytemuck::bytes_of(&trailer));
        let (data, len) = (operation.buffer.as_ptr().cast(), operation.buffer.len());
        // Only the kinds that are not counted need to hear of an error, or of having left.
        let is_sent = if is_counted && len <= endpoint.inject_size {
            // SAFETY: the provider copies the message before it returns.
            let code = unsafe { fi_inject(endpoint.handle.0, data, len, peer) };
            self.idle.push(operation);
            started("fi_inject", code)?
        } else {
            let descriptor = Region::descriptor(&operation.region);
            // SAFETY: the operation owns the buffer until it ends.
            let send = |context| unsafe {
                fi_send(endpoint.handle.0, data, len, descriptor, peer, context)
            };
            operations
                .start("fi_send", operation, send)?
                .map(|refused| self.idle.push(refused))
                .is_none()
        };
        if is_sent {
            let stream = &mut self.streams[to];
            (stream.sent, stream.told) = (sent.wrapping_add(is_counted.into()), taken);
        }
        Ok(is_sent)
    }

    fn operation(&mut self, endpoint: &Endpoint, purpose: Purpose) -> io::Result<Box<Operation>> {
        if let Some(mut operation) = self.idle.pop() {
            operation.purpose = purpose;
            operation.buffer.clear();
            return Ok(operation);
        }
        let buffer = Vec::with_capacity(LONGEST_MESSAGE);
        // SAFETY: a registered buffer never grows or leaves its operation, which drops the region first.
        let region = unsafe {
            endpoint.register_local(buffer.as_ptr(), LONGEST_MESSAGE, FI_SEND | FI_RECV)
        }?;
        Ok(Operation::new(purpose, region, buffer))
    }

    pub fn recycle(&mut self, operation: Box<Operation>) {
        if self.idle.len() < SPARE_BUFFERS {
            self.idle.push(operation);
        }
    }

    /// Posts receives, and sends the receipts that are due.
    pub fn replenish(
        &mut self,
        endpoint: &Endpoint,
        operations: &mut Operations,
    ) -> io::Result<()> {
        while self.posted < POSTED_RECEIVES {
            let mut operation = self.operation(endpoint, Purpose::Receive)?;
            let (place, descriptor) =
                (operation.buffer.as_mut_ptr().cast(), Region::descriptor(&operation.region));
            // SAFETY: the buffer has this capacity, and the operation owns it until it ends.
            let receive = |context| unsafe {
                fi_recv(endpoint.handle.0, place, LONGEST_MESSAGE, descriptor, ANY_ADDRESS, context)
            };
            if let Some(refused) = operations.start("fi_recv", operation, receive)? {
                self.idle.push(refused);
                break;
            }
            self.posted += 1;
        }
        for index in (0..self.unacknowledged.len()).rev() {
            let peer = self.unacknowledged[index];
            if !self.streams[peer].needs_receipt()
                || self.try_send(endpoint, operations, peer, Kind::Receipt, &[])?
            {
                self.unacknowledged.swap_remove(index);
            }
        }
        Ok(())
    }

    /// Takes in a receive that has ended with `len` bytes. What no rank of the job sent is dropped.
    pub fn received(&mut self, mut operation: Box<Operation>, len: usize) {
        self.posted -= 1;
        // SAFETY: the provider has written that many bytes, within the capacity that it was given.
        unsafe { operation.buffer.set_len(len) };
        if let Some((source, kind, sequence)) = self.read_trailer(&mut operation.buffer) {
            match kind {
                Kind::Receipt => {}
                Kind::Failure => {
                    let rank = operation.buffer[..].try_into().map_or(source, usize::from_ne_bytes);
                    self.reported_failure.get_or_insert(rank);
                }
                Kind::Frame | Kind::Gather => {
                    let mut bytes = self.spare.pop().unwrap_or_default();
                    bytes.clear();
                    if len > LONGEST_COPY && operation.region.is_none() {
                        bytes.reserve_exact(LONGEST_MESSAGE);
                        mem::swap(&mut bytes, &mut operation.buffer);
                    } else {
                        bytes.extend_from_slice(&operation.buffer);
                    }
                    self.put_in_order(source, sequence, (kind, bytes));
                }
            }
        }
        self.idle.push(operation);
    }

    fn read_trailer(&mut self, message: &mut Vec<u8>) -> Option<(usize, Kind, u16)> {
        let len = message.len().checked_sub(size_of::<Trailer>())?;
        let trailer: Trailer = bytemuck::pod_read_unaligned(&message[len..]);
        message.truncate(len);
        let (source, kind) = (
            trailer.source as usize & 0xff_ffff,
            Kind::from_integer((trailer.source >> 24) as u8)?,
        );
        let is_for_this_rank = trailer.secret == self.streams[self.rank].secret;
        let stream = self.streams.get_mut(source).filter(|_| is_for_this_rank)?;
        // A message that was overtaken brings an older count.
        if trailer.taken.wrapping_sub(stream.acknowledged)
            <= stream.sent.wrapping_sub(stream.acknowledged)
        {
            stream.acknowledged = trailer.taken;
        }
        Some((source, kind, trailer.sequence))
    }

    fn put_in_order(&mut self, source: usize, sequence: u16, message: (Kind, Vec<u8>)) {
        let arrived = &mut self.streams[source].arrived;
        if sequence != *arrived {
            self.early.insert((source, sequence), message);
            return;
        }
        let mut next = Some(message);
        while let Some((kind, bytes)) = next {
            let queue = if kind == Kind::Frame { &mut self.frames } else { &mut self.gathered };
            queue.push_back((source, bytes));
            *arrived = arrived.wrapping_add(1);
            next = self.early.remove(&(source, *arrived));
        }
    }

    pub fn has_frame(&self) -> bool {
        !self.frames.is_empty()
    }

    /// Exchanges `frame` for the next one, and gives its source.
    pub fn take_frame(&mut self, frame: &mut Vec<u8>) -> Option<usize> {
        let (source, bytes) = self.frames.pop_front()?;
        let used = mem::replace(frame, bytes);
        if self.spare.len() < SPARE_BUFFERS {
            self.spare.push(used);
        }
        self.count_taken(source);
        Some(source)
    }

    /// The next part of an allgather from `source`.
    pub fn take_gathered(&mut self, source: usize) -> Option<Vec<u8>> {
        let index = self.gathered.iter().position(|&(from, _)| from == source)?;
        self.count_taken(source);
        self.gathered.remove(index).map(|(_, bytes)| bytes)
    }

    fn count_taken(&mut self, source: usize) {
        let stream = &mut self.streams[source];
        let needed_receipt = stream.needs_receipt();
        stream.taken = stream.taken.wrapping_add(1);
        if stream.needs_receipt() && !needed_receipt {
            self.unacknowledged.push(source);
        }
    }

    /// The regions of the buffers that no operation is using.
    pub fn take_regions(&mut self) -> impl Iterator<Item = Region> {
        self.idle.iter_mut().filter_map(|operation| operation.region.take())
    }
}

impl Stream {
    fn needs_receipt(&self) -> bool {
        self.taken.wrapping_sub(self.told) >= WINDOW / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn arrive(messages: &mut Messages, secret: u64, sequence: u16, byte: u8) {
        let trailer = Trailer { secret, source: 1, sequence, taken: 0 };
        let buffer = [&[byte], bytemuck::bytes_of(&trailer)].concat();
        let len = buffer.len();
        messages.posted += 1;
        messages.received(Operation::new(Purpose::Receive, None, buffer), len);
    }

    fn frames(messages: &mut Messages) -> Vec<u8> {
        let mut frame = Vec::new();
        std::iter::from_fn(|| messages.take_frame(&mut frame).map(|_| frame[0])).collect()
    }

    #[test]
    fn frames_that_overtake_each_other_across_the_wrap_come_out_in_order() {
        let mut messages = Messages::new(0, &[7, 8]);
        messages.streams[1].arrived = u16::MAX - 1;
        for (sequence, byte) in [(1, 3), (u16::MAX, 1), (0, 2)] {
            arrive(&mut messages, 7, sequence, byte);
        }
        assert_eq!(frames(&mut messages), []);
        arrive(&mut messages, 7, u16::MAX - 1, 0);
        assert_eq!(frames(&mut messages), [0, 1, 2, 3]);
    }

    #[test]
    fn a_frame_without_this_ranks_secret_is_dropped() {
        let mut messages = Messages::new(0, &[7, 8]);
        arrive(&mut messages, 8, 0, 1);
        arrive(&mut messages, 7, 0, 2);
        assert_eq!(frames(&mut messages), [2]);
    }
}
