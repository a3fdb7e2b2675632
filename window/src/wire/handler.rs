//! The target's side: taking frames in and doing what their packets say.
//!
//! A handler trusts nothing in a packet and never waits for another rank's calls. An operation
//! that is well formed but misses the window is refused, and its origin gets an error. A packet
//! that no correct rank would send ends the engine.

use super::packet::{self, Incoming, packet_len};
use super::{Header, Kind, Protocol};
use crate::state::{Action, COUNTERS, Transfer};
use crate::{Error, ErrorClass, ErrorKind, Result};
use transom_channel::Channel;
use transom_sync::{Frame, Stripe};

/// The most frames taken in at one go, so that a flood cannot keep a waiter from its own business.
pub(crate) const BUDGET: usize = 64;
/// Beyond this, asking for all lines at once is slower than the processor's own prefetching.
const PREFETCHED: usize = 8192 + 128;

/// What a handler needs from the engine.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub channel: &'a Channel,
    /// Takes a stripe that another thread or rank is computing under.
    pub contend: &'a dyn Fn(&Stripe) -> Result<()>,
}

/// Why a frame could not be handled.
pub(super) enum Fault {
    Packet(&'static str),
    Own(Error),
}

impl Fault {
    pub fn blame(self, rank: usize) -> Error {
        match self {
            Self::Packet(problem) => ErrorKind::BadPacket { rank, problem }.into(),
            Self::Own(error) => error,
        }
    }
}

impl From<&'static str> for Fault {
    fn from(problem: &'static str) -> Self {
        Self::Packet(problem)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Own(error)
    }
}

#[inline(always)]
fn check_source(context: Context, source: usize) -> Result<usize> {
    let is_valid = source < context.channel.size();
    is_valid.then_some(source).ok_or_else(|| Fault::Packet("has no valid source").blame(source))
}

impl Protocol {
    /// Pushes out what is waiting and handles what local peers have sent. True if anything had.
    pub fn serve(&mut self, context: Context, inbox: &transom_sync::Ring) -> Result<bool> {
        let channel = context.channel;
        self.push_out(channel);
        let (mut frames, mut has_answer) = (0, false);
        while frames < BUDGET {
            // SAFETY: the protocol's lock is held, and only its holder receives.
            let frame = unsafe { inbox.next_frame() };
            // An answer that was given before this frame was sent is visible now, and comes first.
            has_answer |= self.take_answer(context)?;
            let Some(frame) = frame else { break };
            self.handle_local_frame(context, frame)?;
            frames += 1;
        }
        let has_granted = !self.waiting_locks.is_empty() && self.retry_waiting_locks(context)?;
        self.push_out(channel);
        Ok(frames > 0 || has_answer || has_granted)
    }

    #[inline(always)]
    fn handle_local_frame(&mut self, context: Context, frame: Frame) -> Result<()> {
        let source = check_source(context, frame.source() as usize)?;
        let peer = self.outbox.peer(source);
        peer.popped = peer.popped.wrapping_add(1);
        // What goes in the slot can overtake third ranks' frames, on whose order a fence relies. So it
        // must be only what the handlers add now, and none of this rank's own packets.
        let sends_only_answers = peer.is_idle();
        self.handle_bytes(context, source, frame.bytes())?;
        if self.outbox.has_unsent()
            && !(sends_only_answers && self.outbox.try_answer(source, frame))
        {
            self.outbox.send_batch(context.channel, source);
        }
        Ok(())
    }

    /// Handles a frame from another node.
    #[inline]
    pub fn handle_frame(&mut self, context: Context, source: usize, frame: &[u8]) -> Result<()> {
        self.handle_bytes(context, check_source(context, source)?, frame)?;
        if self.outbox.has_unsent() {
            self.outbox.send_batch(context.channel, source);
        }
        Ok(())
    }

    #[inline(always)]
    fn handle_bytes(&mut self, context: Context, source: usize, frame: &[u8]) -> Result<()> {
        // Each packet's place is known only from the one before, so they would miss one by one.
        crate::kernel::prefetch_lines(&frame[..frame.len().min(PREFETCHED)]);
        self.probe.received = self.probe.received.wrapping_add(1);
        self.handle_packets(context, source, frame, &|_| true).map_err(|fault| fault.blame(source))
    }

    pub(super) fn handle_packets(
        &mut self,
        context: Context,
        source: usize,
        mut packets: &[u8],
        is_allowed: &impl Fn(Kind) -> bool,
    ) -> Result<(), Fault> {
        while !packets.is_empty() {
            let packet = packet::decode(&mut packets)?;
            if !is_allowed(packet.kind) {
                return Err("cannot piggyback on a lock".into());
            }
            match (&packet.transfer, packet.kind) {
                (Some(transfer), _) => self.handle_transfer(context, source, &packet, transfer)?,
                (_, Kind::Flush) => self.answer(context, source, packet.header.subject, &[]),
                (_, Kind::Answer) => {
                    self.finish_fetch(source, packet.header.subject, Some(packet.data))?
                }
                _ => self.handle_control(context, source, &packet)?,
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn handle_transfer(
        &mut self,
        context: Context,
        source: usize,
        packet: &Incoming,
        transfer: &Transfer,
    ) -> Result<(), Fault> {
        let Some(served) = self.windows.get(&packet.header.subject) else {
            return self.refuse_unknown(context, source, packet);
        };
        let member = served.state.own_member();
        let span = transfer.span().ok_or("has a range that overflows")?;
        if let Some(error) = served.miss(transfer, span) {
            self.refuse(context, source, packet, &error);
            return Ok(());
        }
        if packet.kind == Kind::Signal {
            transom_sync::before_signal();
        }
        if !transfer.action.fetches() {
            // SAFETY: the target blocks were just checked, and the decoder checked the origin's.
            return Ok(unsafe { transfer.apply(member, member.base, context.contend) }?);
        }
        let bytes = transfer.len * transfer.count;
        let (applied, len) = (std::cell::Cell::new(Ok(())), packet_len(0, bytes));
        self.outbox.write(context.channel, source, len, |start, stores| {
            let (mut transfer, mut header) =
                (*transfer, Header::new(Kind::Answer, packet.token, 0));
            header.len = bytes as u32;
            // SAFETY: the target blocks were checked above, and `write` gives room for the header, the result and its padding.
            unsafe {
                start.add(len - 8).cast::<u64>().write_unaligned(0);
                transfer.result.address = start.add(size_of::<Header>());
                if transfer.action == Action::Get {
                    stores.pack(
                        transfer.result.address,
                        transfer.target(member.base),
                        transfer.len,
                        transfer.count,
                    );
                } else if let Err(error) = transfer.apply(member, member.base, context.contend) {
                    applied.set(Err(error));
                    // The place is taken, but it must not pass for data.
                    start.write_bytes(0, len);
                    let poison = Header::new(Kind::Poison, packet.header.subject, 0);
                    header = poison;
                    header.len = bytes as u32;
                }
                start.cast::<Header>().write_unaligned(header);
            }
        });
        Ok(applied.into_inner()?)
    }

    fn handle_control(
        &mut self,
        context: Context,
        source: usize,
        packet: &Incoming,
    ) -> Result<(), Fault> {
        let Header { subject, offset, .. } = packet.header;
        match packet.kind {
            Kind::PutList | Kind::AccumulateList | Kind::GetList => {
                self.handle_list(context, source, packet)?
            }
            Kind::Message | Kind::MessagePart => self.mailbox.deliver(source, packet),
            Kind::Release => self.note_left(subject, source, false),
            Kind::Failing => self.note_failing(subject, source, offset),
            Kind::Finishing => self.note_finishing(source),
            Kind::FindRegions => self.handle_find_regions(context, source, packet)?,
            Kind::FindKey => self.handle_find_key(context, source, packet)?,
            Kind::ReturnKey => self.handle_return_key(context, source, packet)?,
            Kind::Credit => {
                let peer = self.outbox.peer(source);
                peer.unreceived = peer.unreceived.saturating_sub(offset as usize);
            }
            Kind::Probe => self.probe.take_in(&packet.header, packet.data)?,
            Kind::Lock => self.handle_lock(context, source, packet)?,
            Kind::Unlock => self.handle_unlock(context, source, packet)?,
            Kind::Poison => {
                // The sender may only be giving up because of a death.
                let cause = context.channel.dead_rank().map(|rank| ErrorKind::PeerDied { rank });
                let first = ErrorKind::Poisoned { rank: offset as usize };
                self.poison_after_transfers(subject, cause.unwrap_or(first).into());
                self.note_left(subject, source, true);
            }
            Kind::Refusal if offset != 0 => {
                self.finish_fetch(source, offset, None)?;
                self.handle_in_window(context, source, packet)?;
            }
            _ => self.handle_in_window(context, source, packet)?,
        }
        Ok(())
    }

    fn handle_in_window(
        &mut self,
        context: Context,
        source: usize,
        packet: &Incoming,
    ) -> Result<(), Fault> {
        let Header { subject, offset, .. } = packet.header;
        let Some(served) = self.windows.get_mut(&subject) else {
            return self.refuse_unknown(context, source, packet);
        };
        let rank = served.state.group.rank_of(source).ok_or("comes from outside its window")?;
        match packet.kind {
            Kind::Post => served.handshakes.entry(source).or_default()[1].post(),
            Kind::Complete => served.handshakes.entry(source).or_default()[1].complete(),
            Kind::Abort => served.handshakes.entry(source).or_default()[1].abort(),
            Kind::Refusal => {
                let error = Error::from_peer(rank, packet.data);
                if offset != 0 {
                    served.state.refused_fetches.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
                    self.refused_fetches.insert((subject, offset), error.clone());
                }
                served.state.note_refusal(error);
            }
            Kind::Notify if offset < COUNTERS as u64 => {
                served.state.own_member().control().counters[offset as usize].raise();
            }
            _ => return Err("names no counter".into()),
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn finish_fetch(
        &mut self,
        source: usize,
        token: u64,
        data: Option<&[u8]>,
    ) -> Result<(), Fault> {
        let cost = self.fetches.finish(source, token, data)?;
        let peer = self.outbox.peer(source);
        peer.owed -= cost;
        if peer.owed == 0 {
            peer.last_len = 0;
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn answer(&mut self, context: Context, source: usize, token: u64, data: &[u8]) {
        self.outbox.send(context.channel, source, Header::new(Kind::Answer, token, 0), 0, data);
    }

    /// The window was abandoned here, and its poison is on the way: only a token needs an answer.
    #[cold]
    pub(super) fn refuse_unknown(
        &mut self,
        context: Context,
        source: usize,
        packet: &Incoming,
    ) -> Result<(), Fault> {
        if packet.token != 0 {
            self.refuse(
                context,
                source,
                packet,
                &Error::new(ErrorClass::Win, "the window is gone"),
            );
        }
        Ok(())
    }

    #[cold]
    pub(super) fn refuse(
        &mut self,
        context: Context,
        source: usize,
        packet: &Incoming,
        error: &Error,
    ) {
        let header = Header::new(Kind::Refusal, packet.header.subject, packet.token);
        self.outbox.send(context.channel, source, header, 0, &error.to_bytes());
    }
}
