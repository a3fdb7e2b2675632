//! The generic table: operations take the path of their target, and synchronisation goes by messages.

use super::{Grant, Lock, PscwStep, Table, TableKind, generic_lock};
use crate::collective::Call;
use crate::error::{Error, Result};
use crate::group::Group;
use crate::path::{self, Depth, LocalWindow, Notification, Packets, Path, packets};
use crate::state::{Transfer, Walk};
use crate::wire::{Header, Kind, Request};
use smallvec::SmallVec;

pub(crate) struct Generic;

impl Table for Generic {
    fn kind(&self) -> TableKind {
        TableKind::Generic
    }

    unsafe fn transfer(
        &self,
        window: &LocalWindow,
        rank: usize,
        transfer: &Transfer,
    ) -> Result<Request> {
        path::transfer(window, rank, transfer)
    }

    unsafe fn walk(&self, window: &LocalWindow, rank: usize, walk: &Walk) -> Result<Request> {
        match path::choose(window, rank, walk)? {
            Path::Mapped(mapped) => mapped.walk(walk).map(|()| Request::DONE),
            Path::Packets(packets) => packets.walk(walk),
        }
    }

    unsafe fn notify(
        &self,
        window: &LocalWindow,
        rank: usize,
        notification: &Notification,
    ) -> Result<()> {
        let path = match notification {
            Notification::Counter(_) => path::of_rank(window, rank),
            Notification::Update(update) => path::choose(window, rank, update)?,
        };
        match path {
            // The data may have gone to another region by packets, so only a packet can follow them.
            Path::Mapped(mapped) if window.state.is_dynamic() => {
                drop(mapped);
                Packets::new(window, rank, window.state.member(rank))
                    .flushed_at_once()
                    .notify(notification)
            }
            Path::Mapped(mapped) => mapped.notify(notification),
            Path::Packets(packets) if rank == window.ranks.rank() => {
                packets.flushed_at_once().notify(notification)
            }
            Path::Packets(packets) => packets.notify(notification),
        }
    }

    fn order(&self, window: &LocalWindow) -> Result<()> {
        // Packets keep their order, but in a dynamic window a store could overtake them.
        if window.state.is_dynamic() {
            return path::flush(window, None, Depth::Target);
        }
        if path::one_sided::is_busy(window) {
            path::flush(window, None, Depth::Origin)?;
        }
        transom_sync::before_signal();
        Ok(())
    }

    fn flush(&self, window: &LocalWindow, rank: Option<usize>, depth: Depth) -> Result<()> {
        path::flush(window, rank, depth)
    }

    fn prepare_fence(&self, window: &LocalWindow) -> Result<()> {
        packets::prepare_fence(window)
    }

    fn barrier(&self, window: &LocalWindow, call: Call) -> Result<()> {
        window.ranks.rendezvous(call, Some(&window.state))?;
        window.progress().count_poll()
    }

    fn fail_barrier(&self, window: &LocalWindow, error: Error) -> Error {
        window.ranks.refuse(error)
    }

    fn announce(&self, window: &LocalWindow, group: &Group, step: PscwStep) -> Result<()> {
        let (progress, id) = (window.progress(), window.state.id);
        let kind = match step {
            PscwStep::Post => Kind::Post,
            PscwStep::Complete => Kind::Complete,
            PscwStep::Abort => Kind::Abort,
        };
        let mut protocol = progress.protocol();
        // A fetch that poison has cancelled must not pass for a complete one.
        window.state.check()?;
        let mut fetches = SmallVec::<[Request; 8]>::new();
        for peer in group.iter() {
            step.announce(&protocol.served(id)?.handshakes.entry(peer).or_default()[0]);
            protocol.outbox.send(&progress.channel, peer, Header::new(kind, id, 0), 0, &[]);
            protocol.outbox.send_batch(&progress.channel, peer);
            let last = protocol.outbox.peer(peer).last;
            if step != PscwStep::Post && !protocol.fetches.is_done(last) {
                fetches.push(Request { window: id, ..last });
            }
        }
        drop(protocol);
        group.iter().try_for_each(|peer| packets::await_sent(window, peer))?;
        fetches.iter().try_for_each(|&request| progress.await_request(request))
    }

    fn announced(
        &self,
        window: &LocalWindow,
        rank: usize,
        step: PscwStep,
        waits: bool,
    ) -> Result<Option<PscwStep>> {
        let (id, peer) = (window.state.id, window.state.group.world_rank(rank));
        let what = || step.describe(window, rank);
        window.progress().wait_for_arrival(window.waiting(&what), |protocol| {
            let pair = protocol.served(id)?.handshakes.get(&peer);
            match pair.and_then(|[mine, theirs]| step.announced(mine, theirs)) {
                None => {
                    protocol.check_present(peer, Some(id), false).map(|()| (!waits).then_some(None))
                }
                announced => Ok(Some(announced)),
            }
        })
    }

    fn lock(&self, window: &LocalWindow, lock: Lock, grant: Grant) -> Result<bool> {
        generic_lock::lock(window, lock, grant)
    }

    fn unlock(&self, window: &LocalWindow, lock: Lock) -> Result<()> {
        generic_lock::unlock(window, lock)
    }
}
