//! The messages of one collective call, for ranks that do not all share memory.
//!
//! Each carries the call's number on its communicator and the kind of call. A rank that receives
//! the same number with another kind has found a mismatch, and tells all the others.

use super::Communicator;
use super::signature::{Call, GIVEN_UP, Signature};
use crate::error::{Error, ErrorClass, Result};
use crate::progress::{ProtocolGuard, Wait};
use crate::state::WindowState;
use crate::wire::{Envelope, Received, Sending};
use transom_channel::collective::{self, Exchange};

pub(super) struct Messages<'a> {
    pub ranks: &'a Communicator,
    pub call: Call,
    /// The call that the program made, for a report on a stuck rank.
    pub purpose: Call,
    pub number: u64,
    /// Its failure ends the call.
    pub window: Option<&'a WindowState>,
}

impl Messages<'_> {
    /// Makes the call fail on every other rank too, without waiting for them.
    #[cold]
    pub fn give_up(&self, error: Error) -> Error {
        self.tell_all(&mut self.ranks.engine.progress.protocol(), error)
    }

    #[cold]
    fn tell_all(&self, protocol: &mut ProtocolGuard, error: Error) -> Error {
        let (ranks, reason) = (self.ranks, error.to_bytes());
        for peer in ranks.group.iter().filter(|&peer| peer != ranks.engine.progress.channel.rank())
        {
            protocol.send_now(
                &ranks.engine.progress.channel,
                peer,
                self.envelope(GIVEN_UP),
                &reason,
            );
        }
        error
    }

    /// The same messages, each with `signature` in front. In an algorithm where every rank depends
    /// on every other, none then succeeds unless all have given the same one.
    pub fn signed(&self, signature: Signature) -> impl Exchange<Error = Error> {
        Signed { messages: self, signature }
    }

    /// Fails unless all ranks give the same signature. It sends the same messages as a signed
    /// allreduce, so it also meets a rank that chose one for its shorter data.
    pub fn compare(&self, signature: Signature) -> Result<()> {
        collective::allreduce(&self.signed(signature), &mut [], |_, _| ())
    }

    /// Sends each other rank its part, and returns what each sent, with this rank's own part.
    pub fn alltoall<'p>(&self, part_for: impl Fn(usize) -> &'p [u8]) -> Result<Vec<Vec<u8>>> {
        let (rank, size) = (self.rank(), self.size());
        // Each starts with its neighbour, so that not all turn to the same rank first.
        (rank + 1..size).chain(0..rank).try_for_each(|to| self.send(to, part_for(to)))?;
        let part = |from| if from == rank { Ok(part_for(rank).into()) } else { self.next(from) };
        (0..size).map(part).collect()
    }

    /// Receives the next message from a rank, whatever its length.
    #[inline]
    pub fn next(&self, from: usize) -> Result<Vec<u8>> {
        let peer = self.ranks.group.world_rank(from);
        let what = || self.describe(peer);
        let wait = Wait { window: self.window, ..Wait::on(&what) };
        Ok(self
            .ranks
            .engine
            .progress
            .wait_for_arrival(wait, |protocol| self.take(protocol, peer))?
            .bytes)
    }

    #[inline]
    fn fill(&self, bytes: &mut [u8], message: &[u8], from: usize) -> Result<()> {
        if message.len() != bytes.len() {
            let (call, mine, theirs) = (Call::name(self.call as u8), bytes.len(), message.len());
            let message = format!(
                "the ranks' lengths differ in {call}: expected {mine} bytes from rank {from}, not {theirs}"
            );
            return Err(self.give_up(Error::new(ErrorClass::Count, message)));
        }
        bytes.copy_from_slice(message);
        Ok(())
    }

    #[inline]
    fn envelope(&self, call: u8) -> Envelope {
        Envelope {
            context: self.ranks.context,
            tag: self.number << 8 | u64::from(call),
            is_collective: true,
        }
    }

    #[cold]
    fn describe(&self, peer: usize) -> String {
        let place = self.window.map_or(String::new(), |window| format!(" on {}", window.label()));
        let call = Call::name(self.purpose as u8);
        format!("world rank {peer}, or a rank that it waits for, to arrive in {call}{place}")
    }

    /// The next message of this call from `peer`, if it has come.
    #[inline]
    fn take(&self, protocol: &mut ProtocolGuard, peer: usize) -> Result<Option<Received>> {
        let expected = self.envelope(self.call as u8);
        let mut index = 0;
        while let Some(&Received { source, envelope, .. }) = protocol.mailbox.collective.get(index)
        {
            if envelope == expected && source == peer {
                return Ok(protocol.mailbox.collective.remove(index));
            }
            if envelope == expected
                || envelope.context != expected.context
                || envelope.tag >> 8 > self.number
            {
                index += 1;
                continue;
            }
            // It is left from a call that failed, or makes this one fail.
            let message = protocol.mailbox.collective.remove(index);
            if let Some(message) = message.filter(|_| envelope.tag >> 8 == self.number) {
                let rank = self.ranks.group.rank_of(source).unwrap_or(source);
                return Err(match envelope.tag as u8 {
                    GIVEN_UP => Error::from_peer(rank, &message.bytes),
                    theirs => self.tell_all(protocol, self.call.mismatch(rank, theirs)),
                });
            }
        }
        if self.purpose != Call::Finish {
            let window = self.window.map(|window| window.id);
            let is_present = protocol.check_present(peer, window, self.call == Call::Free);
            is_present.map_err(|error| self.tell_all(protocol, error))?;
        }
        Ok(None)
    }
}

impl Exchange for Messages<'_> {
    type Error = Error;

    #[inline]
    fn rank(&self) -> usize {
        self.ranks.rank
    }

    #[inline]
    fn size(&self) -> usize {
        self.ranks.size()
    }

    #[inline]
    fn send(&self, to: usize, bytes: &[u8]) -> Result<()> {
        let (peer, channel) =
            (self.ranks.group.world_rank(to), &self.ranks.engine.progress.channel);
        let mut sending = Sending::new(peer, self.envelope(self.call as u8), bytes);
        let what = || self.describe(peer);
        let wait = Wait { window: self.window, ..Wait::on(&what) };
        self.ranks.engine.progress.wait_for_room(wait, |protocol| {
            Ok(protocol.try_send(channel, &mut sending).then_some(()))
        })
    }

    #[inline]
    fn receive(&self, from: usize, bytes: &mut [u8]) -> Result<()> {
        self.fill(bytes, &self.next(from)?, from)
    }
}

struct Signed<'a> {
    messages: &'a Messages<'a>,
    signature: Signature,
}

impl Exchange for Signed<'_> {
    type Error = Error;

    fn rank(&self) -> usize {
        self.messages.rank()
    }

    fn size(&self) -> usize {
        self.messages.size()
    }

    fn send(&self, to: usize, bytes: &[u8]) -> Result<()> {
        self.messages.send(to, &[bytemuck::bytes_of(&self.signature), bytes].concat())
    }

    fn receive(&self, from: usize, bytes: &mut [u8]) -> Result<()> {
        let message = self.messages.next(from)?;
        let (head, rest) = message.split_at(size_of::<Signature>().min(message.len()));
        let theirs = bytemuck::try_pod_read_unaligned(head).unwrap_or(Signature::of(GIVEN_UP));
        if theirs != self.signature {
            return Err(self.messages.give_up(self.signature.mismatch(from, theirs)));
        }
        self.messages.fill(bytes, rest, from)
    }
}
