//! The path of packets, through a local peer's ring or through the host.

use super::{Depth, LocalWindow, Notification, remote_lock};
use crate::error::Result;
use crate::progress::ProtocolGuard;
use crate::state::{LocalMember, Operation, Transfer, Walk};
use crate::wire::{Destination, List, MAX_DATA, Request};
use smallvec::SmallVec;
use std::sync::atomic::Ordering::Relaxed;

const SHORTEST_PIECE: usize = 8 << 10;

/// A target that is reached by packets.
///
/// Its operations are unsafe: their origins must be readable, and their results stay valid until
/// the request is done or the window has failed.
#[derive(Clone, Copy)]
pub(crate) struct Packets<'a> {
    window: &'a LocalWindow,
    to: Destination,
    is_flushed_at_once: bool,
}

impl<'a> Packets<'a> {
    #[inline(always)]
    pub fn new(window: &'a LocalWindow, rank: usize, member: Option<&LocalMember>) -> Self {
        if let Some(member) = member.filter(|member| !member.has_packets.load(Relaxed)) {
            member.has_packets.store(true, Relaxed);
        }
        Self { window, to: window.destination_of(rank, member), is_flushed_at_once: false }
    }

    /// For bytes that a later operation may reach by loads and stores, and so overtake these packets.
    pub fn flushed_at_once(self) -> Self {
        Self { is_flushed_at_once: true, ..self }
    }

    #[inline(always)]
    pub unsafe fn transfer(self, transfer: &Transfer) -> Result<Request> {
        let (progress, local) =
            (self.window.progress(), Destination { is_remote: false, ..self.to });
        if !(self.to.is_remote | self.is_flushed_at_once)
            && transfer.fits_in(SHORTEST_PIECE)
            && let Some(request) =
                progress.protocol().try_transfer(&progress.channel, local, transfer)?
        {
            // Field by field, since a copy of the whole would wait for the stores that made it.
            return Ok(match request.token {
                0 => Request::DONE,
                token => Request { token, window: local.window },
            });
        }
        self.transfer_in_pieces(transfer)
    }

    #[inline(never)]
    unsafe fn transfer_in_pieces(self, transfer: &Transfer) -> Result<Request> {
        let request = self.send_in_pieces(transfer)?;
        self.conclude().map(|()| request)
    }

    #[inline(never)]
    pub unsafe fn walk(self, walk: &Walk) -> Result<Request> {
        let (list, mut last) = (&mut List::new(walk.action), Request::DONE);
        // Answers come in order, so the last one that is awaited stands for all.
        let mut note =
            |request: Request| last = if request.is_known_done() { last } else { request };
        walk.visit(
            #[inline(always)]
            |transfer| {
                // Blocks keep their order, so that even overlapping ones end as by loads and stores.
                let joins = List::suits(transfer);
                if list.is_full() || !(joins || list.is_empty()) {
                    note(self.send_list(list)?);
                }
                if !joins {
                    // A copy, so that the loop keeps its own in registers.
                    return self.send_in_pieces(&{ *transfer }).map(&mut note);
                }
                list.push(transfer);
                Ok(())
            },
        )?;
        if !list.is_empty() {
            note(self.send_list(list)?);
        }
        self.conclude().map(|()| last)
    }

    pub unsafe fn notify(self, notification: &Notification) -> Result<()> {
        let (Self { window, to, .. }, channel) = (self, &self.window.progress().channel);
        issue(window, to, |protocol| protocol.try_notify(channel, to, notification))?;
        if to.is_remote {
            remote_lock::await_grant(window, to)?;
        }
        await_sent(window, to.peer)?;
        self.conclude()
    }

    /// The target works on one piece while this rank writes the next.
    #[inline(never)]
    unsafe fn send_in_pieces(self, transfer: &Transfer) -> Result<Request> {
        let (Self { window, to, .. }, channel) = (self, &self.window.progress().channel);
        let limit = match channel.local_peer(to.peer) {
            Some(_) => (transfer.len * transfer.count / 8).clamp(SHORTEST_PIECE, MAX_DATA),
            None => MAX_DATA,
        };
        transfer.pieces(limit).try_fold(Request::DONE, |_, piece| {
            issue(window, to, |protocol| protocol.try_transfer(channel, to, &piece))
        })
    }

    /// Sends a list and empties it.
    unsafe fn send_list(self, list: &mut List) -> Result<Request> {
        let channel = &self.window.progress().channel;
        issue(self.window, self.to, |protocol| protocol.try_list(channel, self.to, list))
    }

    #[inline(always)]
    fn conclude(self) -> Result<()> {
        if self.is_flushed_at_once { flush(self.window, self.to, Depth::Target) } else { Ok(()) }
    }
}

/// Repeats `step`, which needs room for a packet, until it has had it.
#[inline(always)]
fn issue<T>(
    window: &LocalWindow,
    to: Destination,
    mut step: impl FnMut(&mut ProtocolGuard) -> Result<Option<T>>,
) -> Result<T> {
    let what = || format!("world rank {} to take packets for {}", to.peer, window.state.label());
    window.progress().wait_for_room(
        window.waiting(&what),
        #[inline(always)]
        |protocol| {
            if to.is_remote {
                remote_lock::join_lock_all(window, protocol, to)?;
            }
            step(protocol)
        },
    )
}

/// Waits until the packets for a world rank have left this one.
#[inline]
pub(crate) fn await_sent(window: &LocalWindow, peer: usize) -> Result<()> {
    if !window.progress().has_backlog() {
        return Ok(());
    }
    issue(window, Destination { window: window.state.id, peer, is_remote: false }, |protocol| {
        Ok(protocol.outbox.send_batch(&window.progress().channel, peer).then_some(()))
    })
}

/// Sends what a flush of one peer needs, and gives the request that ends it.
#[inline(always)]
fn begin_flush(
    window: &LocalWindow,
    protocol: &mut ProtocolGuard,
    to: Destination,
    depth: Depth,
) -> Request {
    let request = match depth {
        Depth::Target => protocol.begin_flush(&window.progress().channel, to),
        Depth::Origin => protocol.outbox.peer(to.peer).last,
    };
    Request { window: to.window, ..request }
}

#[inline]
pub(super) fn flush(window: &LocalWindow, to: Destination, depth: Depth) -> Result<()> {
    if to.is_remote {
        remote_lock::await_grant(window, to)?;
    }
    let (progress, mut protocol) = (window.progress(), window.progress().protocol());
    if depth == Depth::Target {
        protocol.add_flush(&progress.channel, to);
    }
    let question = progress.try_ask(&mut protocol, to.peer);
    let request = begin_flush(window, &mut protocol, to, depth);
    drop(protocol);
    progress.await_answer(question, request, |_| Ok(()))
}

/// Flushes the window's ranks that this one has anything under way with.
pub(super) fn flush_all(window: &LocalWindow, depth: Depth) -> Result<()> {
    remote_lock::await_grants(window)?;
    let mut protocol = window.progress().protocol();
    // Poison that came since the caller looked has cancelled fetches, which now look complete.
    window.state.check()?;
    let is_member = |&peer: &usize| window.state.group.rank_of(peer).is_some();
    let peers: SmallVec<[usize; 8]> =
        protocol.outbox.active().iter().copied().filter(is_member).collect();
    let mut requests = SmallVec::<[Request; 8]>::new();
    for peer in peers {
        let to = Destination { window: window.state.id, peer, is_remote: false };
        let request = begin_flush(window, &mut protocol, to, depth);
        if !protocol.is_done(request)? {
            requests.push(request);
        }
    }
    drop(protocol);
    requests.into_iter().try_for_each(|request| window.progress().await_request(request))
}

/// Completes or sends as much as a barrier by messages needs in order to be a fence.
///
/// A ring keeps one order for all its senders, so on one node no answers are needed: whatever was
/// sent before the barrier lies ahead of its last message.
pub(crate) fn prepare_fence(window: &LocalWindow) -> Result<()> {
    use crate::state::Flavor::{Dynamic, Shared};
    let (progress, group) = (window.progress(), &window.state.group);
    // Between two ranks the barrier's message follows every packet, so it completes them itself.
    // But it brings back no refusal, and a load from a shared window could overtake it.
    let needs_answers = group.size() > 2 || matches!(window.state.flavor, Dynamic | Shared);
    let may_be_overtaken = window.has_remote_ranks && needs_answers;
    flush_all(window, if may_be_overtaken { Depth::Target } else { Depth::Origin })?;
    if !progress.has_backlog() {
        return Ok(());
    }
    // The barrier's first message goes to the next rank, and takes that one's batch along.
    let next =
        (group.size() > 1).then(|| group.world_rank((window.ranks.rank() + 1) % group.size()));
    let is_due = |peer| Some(peer) != next && group.rank_of(peer).is_some();
    let what = || format!("room for the packets of a fence on {}", window.state.label());
    progress.wait_for_room(window.waiting(&what), |protocol| {
        Ok(protocol.outbox.send_batches(&progress.channel, is_due).then_some(()))
    })
}
