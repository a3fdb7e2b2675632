//! The messages of one collective call.
//!
//! Each carries the call's number on its communicator and the kind of call. A rank that receives
//! the same number with another kind has found a mismatch, and tells all the others.

use super::Communicator;
use crate::progress::{ProtocolGuard, Wait};
use crate::state::WindowState;
use crate::wire::{Envelope, Received, Sending};
use crate::{Error, ErrorClass, ErrorKind, Result};
use bytemuck::Contiguous;
use std::sync::atomic::Ordering::Relaxed;
use transom_channel::collective::Exchange;

#[derive(Clone, Copy, PartialEq, Eq, Contiguous)]
#[repr(u8)]
pub(crate) enum Call {
    Barrier,
    Broadcast,
    Allgather,
    Allreduce,
    Agree,
    Split,
    Subgroup,
    Create,
    Fence,
    OpenFence,
    OpenJointFence,
    OpenNewJointFence,
    CloseFence,
    AbortFence,
    Free,
    Finish,
}

/// In place of a call: the message holds the error with which its sender gave the call up.
const GIVEN_UP: u8 = transom_sync::Arrival::FAILED;

impl Call {
    pub fn name(code: u8) -> &'static str {
        match Self::from_integer(code) {
            Some(Self::Barrier) => "barrier",
            Some(Self::Broadcast) => "broadcast",
            Some(Self::Allgather) => "allgather",
            Some(Self::Allreduce) => "allreduce",
            Some(Self::Agree) => "agree",
            Some(Self::Split) => "split",
            Some(Self::Subgroup) => "subgroup",
            Some(Self::Create) => "the creation of a window",
            Some(Self::Fence) => "fence",
            Some(Self::OpenFence) => "the fence that opens an epoch",
            Some(Self::OpenJointFence) => "the fence that opens the same windows as last time",
            Some(Self::OpenNewJointFence) => "the fence that opens several windows",
            Some(Self::CloseFence) => "the fence that closes an epoch",
            Some(Self::AbortFence) => "the fence that closes an epoch after an error",
            Some(Self::Free) => "free",
            Some(Self::Finish) => "finish",
            None => "something that failed or did not match",
        }
    }

    pub fn mismatch(self, rank: usize, theirs: u8) -> Error {
        ErrorKind::Mismatch { mine: Self::name(self as u8), rank, theirs: Self::name(theirs) }
            .into()
    }
}

pub(crate) struct Round<'a> {
    ranks: &'a Communicator,
    call: Call,
    number: u64,
    window: Option<&'a WindowState>,
}

impl Communicator {
    /// Begins this rank's next collective call. The failure of `window` ends it.
    #[inline]
    pub(crate) fn round<'a>(
        &'a self,
        call: Call,
        window: Option<&'a WindowState>,
    ) -> Result<Round<'a>> {
        self.engine.progress.check_process()?;
        Ok(Round { ranks: self, call, number: self.calls.fetch_add(1, Relaxed), window })
    }
}

impl Round<'_> {
    /// Makes the call fail on every other rank too, without waiting for them.
    #[cold]
    pub fn give_up(&self, protocol: &mut ProtocolGuard, error: Error) -> Error {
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
        let call = Call::name(self.call as u8);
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
                    theirs => self.give_up(protocol, self.call.mismatch(rank, theirs)),
                });
            }
        }
        if self.call != Call::Finish {
            let window = self.window.map(|window| window.id);
            let is_present = protocol.check_present(peer, window, self.call == Call::Free);
            is_present.map_err(|error| self.give_up(protocol, error))?;
        }
        Ok(None)
    }
}

impl Exchange for Round<'_> {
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
        let peer = self.ranks.group.world_rank(from);
        let what = || self.describe(peer);
        let wait = Wait { window: self.window, ..Wait::on(&what) };
        let message = self
            .ranks
            .engine
            .progress
            .wait_for_arrival(wait, |protocol| self.take(protocol, peer))?;
        if message.bytes.len() != bytes.len() {
            let (call, mine, theirs) =
                (Call::name(self.call as u8), bytes.len(), message.bytes.len());
            let message = format!(
                "the ranks' lengths differ in {call}: expected {mine} bytes from rank {from}, not {theirs}"
            );
            return Err(self.give_up(
                &mut self.ranks.engine.progress.protocol(),
                Error::new(ErrorClass::Count, message),
            ));
        }
        bytes.copy_from_slice(&message.bytes);
        Ok(())
    }
}
