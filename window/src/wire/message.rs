//! Two-sided messages, for the collectives and for tagged send and receive.
//!
//! Messages go out at once and wait in the receiver's mailbox. Collectives keep ranks in step by
//! themselves; a rank's tagged messages are held back once too many lie unreceived.

use super::packet::{Incoming, Outgoing};
use super::{Header, Kind, MAX_DATA, Protocol};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use transom_channel::Channel;

/// A send waits while this many bytes of earlier ones lie unreceived at its destination.
const CREDIT: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Envelope {
    pub context: u64,
    pub tag: u64,
    pub is_collective: bool,
}

pub(crate) struct Received {
    pub source: usize,
    pub envelope: Envelope,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Mailbox {
    pub collective: VecDeque<Received>,
    tagged: VecDeque<Received>,
    /// The parts so far of long messages, by source and serial number.
    partial: FxHashMap<(usize, u64), Vec<u8>>,
    /// The credit not yet given back to each source.
    received: FxHashMap<usize, usize>,
    /// The number of the last long message. It is too wide to wrap.
    serial: u64,
}

fn cost(len: usize) -> usize {
    len + 64
}

impl Mailbox {
    pub(super) fn deliver(&mut self, source: usize, packet: &Incoming) {
        let (key, Incoming { header, data, .. }) = ((source, packet.token), packet);
        if header.flags & Header::MORE != 0 {
            self.partial.entry(key).or_default().extend_from_slice(data);
            return;
        }
        let earlier = (packet.kind == Kind::MessagePart).then(|| self.partial.remove(&key));
        let mut bytes = earlier.flatten().unwrap_or_default();
        bytes.extend_from_slice(data);
        let is_collective = header.flags & Header::COLLECTIVE != 0;
        let envelope = Envelope { context: header.subject, tag: header.offset, is_collective };
        let messages = if is_collective { &mut self.collective } else { &mut self.tagged };
        messages.push_back(Received { source, envelope, bytes });
    }
}

/// A message that is being sent.
pub(crate) struct Sending<'a> {
    to: usize,
    envelope: Envelope,
    /// `None` once the last part is written.
    rest: Option<&'a [u8]>,
    serial: Option<u64>,
}

impl<'a> Sending<'a> {
    pub fn new(to: usize, envelope: Envelope, bytes: &'a [u8]) -> Self {
        Self { to, envelope, rest: Some(bytes), serial: None }
    }
}

impl Protocol {
    /// Sends as much of a message as there is room for. True once all of it has left this rank.
    pub fn try_send(&mut self, channel: &Channel, sending: &mut Sending) -> bool {
        let (to, envelope) = (sending.to, sending.envelope);
        while let Some(rest) = sending.rest {
            if sending.serial.is_none() && !envelope.is_collective {
                let peer = self.outbox.peer(to);
                if peer.unreceived >= CREDIT {
                    return false;
                }
                peer.unreceived += cost(rest.len());
            }
            // Zero stands for a message that fits in one packet.
            let serial = *sending.serial.get_or_insert_with(|| {
                self.mailbox.serial += u64::from(rest.len() > MAX_DATA);
                if rest.len() > MAX_DATA { self.mailbox.serial } else { 0 }
            });
            let (part, more) = rest.split_at(rest.len().min(MAX_DATA));
            let kind = if serial == 0 { Kind::Message } else { Kind::MessagePart };
            let mut header = message_header(kind, envelope);
            header.flags |= if more.is_empty() { 0 } else { Header::MORE };
            let packet = Outgoing::new(header, serial, part);
            // SAFETY: `try_write` gives the room, and the body is a slice.
            let fill = move |place, stores| unsafe { packet.write(place, stores) };
            if !self.outbox.try_write(channel, to, packet.len(), fill) {
                return false;
            }
            sending.rest = Some(more).filter(|more| !more.is_empty());
        }
        self.outbox.send_batch(channel, to)
    }

    /// Sends a short message without waiting for room.
    pub fn send_now(&mut self, channel: &Channel, to: usize, envelope: Envelope, bytes: &[u8]) {
        self.outbox.send(channel, to, message_header(Kind::Message, envelope), 0, bytes);
        self.outbox.send_batch(channel, to);
    }

    /// Takes the oldest tagged message that `is_wanted` picks.
    pub fn take_tagged(
        &mut self,
        channel: &Channel,
        is_wanted: impl Fn(&Received) -> bool,
    ) -> Option<Received> {
        let message =
            self.mailbox.tagged.remove(self.mailbox.tagged.iter().position(is_wanted)?)?;
        let received = self.mailbox.received.entry(message.source).or_default();
        *received += cost(message.bytes.len());
        if *received >= CREDIT / 16 {
            let header = Header::new(Kind::Credit, 0, std::mem::take(received) as u64);
            self.outbox.send(channel, message.source, header, 0, &[]);
            self.outbox.send_batch(channel, message.source);
        }
        Some(message)
    }
}

fn message_header(kind: Kind, envelope: Envelope) -> Header {
    let mut header = Header::new(kind, envelope.context, envelope.tag);
    header.flags = if envelope.is_collective { Header::COLLECTIVE } else { 0 };
    header
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Context;
    use std::io;

    struct Alone;

    impl transom_channel::Host for Alone {
        fn rank(&self) -> usize {
            0
        }
        fn size(&self) -> usize {
            1
        }
        fn allgather(&self, mine: &[u8]) -> io::Result<Vec<u8>> {
            Ok(mine.to_vec())
        }
        fn try_send(&self, _: usize, _: &[u8]) -> io::Result<bool> {
            unreachable!("there is no other node")
        }
        fn try_receive(&self, _: &mut Vec<u8>) -> io::Result<Option<usize>> {
            unreachable!("there is no other node")
        }
        fn allows_second_thread(&self) -> bool {
            false
        }
    }

    #[test]
    fn a_long_message_keeps_its_bytes_however_many_others_pass_it() {
        let channel = &Channel::open(Box::new(Alone), Default::default()).unwrap();
        let (mut protocol, long) = (Protocol::new(channel), vec![1; 4 << 20]);
        let serve = |protocol: &mut Protocol| {
            let context = Context { channel, contend: &|_| Ok(()) };
            while protocol.serve(context, channel.local_peer(0).unwrap().inbox()).unwrap() {}
        };
        let envelope = Envelope { context: 0, tag: 0, is_collective: true };
        protocol.mailbox.serial = u64::from(u32::MAX) - 1;
        let mut sending = Sending::new(0, envelope, &long);
        assert!(!protocol.try_send(channel, &mut sending), "the ring holds the whole message");
        serve(&mut protocol);
        for bytes in std::iter::repeat_n(&[7][..], 70_000).chain([&long[..MAX_DATA + 1]; 2]) {
            assert!(protocol.try_send(channel, &mut Sending::new(0, envelope, bytes)));
            serve(&mut protocol);
            assert_eq!(protocol.mailbox.collective.pop_front().unwrap().bytes, bytes);
        }
        while !protocol.try_send(channel, &mut sending) {
            serve(&mut protocol);
        }
        serve(&mut protocol);
        assert!(protocol.mailbox.collective.pop_front().unwrap().bytes == long);
    }
}
