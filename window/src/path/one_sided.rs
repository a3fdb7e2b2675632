//! The path of the host's one-sided transfers, for long contiguous puts and gets to other nodes.
//!
//! Accumulates and locks stay packets, so that the target's processor is the only one that updates
//! its memory atomically. `wire::one_sided` keeps the two paths in order.

use super::{Depth, LocalWindow, Packets, packets, remote_lock};
use crate::error::Result;
use crate::progress::Wait;
use crate::state::{Action, Transfer};
use crate::wire::{Begun, Destination, Header, KeyAnswer, Kind, Request};
use bytemuck::Zeroable;
use transom_channel::{Direction, RemoteKey, RemoteTransfer, Route};

/// A target that has given its key.
pub(crate) struct OneSided<'a> {
    window: &'a LocalWindow,
    rank: usize,
    to: Destination,
    key: RemoteKey,
    /// The offset or address in the window at which the registered range starts.
    start: usize,
    longest: usize,
}

impl<'a> OneSided<'a> {
    /// This path, if `transfer` suits it and its target has a key to give. It then holds the
    /// target's lock, if there is one.
    #[inline(always)]
    pub(super) fn reach(
        window: &'a LocalWindow,
        rank: usize,
        transfer: &Transfer,
    ) -> Result<Option<Self>> {
        let suits = window.has_remote_ranks
            && transfer.count == 1
            && matches!(transfer.action, Action::Put | Action::Get);
        if suits {
            Self::reach_remote(window, rank, transfer.offset, transfer.len)
        } else {
            Ok(None)
        }
    }

    #[inline(never)]
    fn reach_remote(
        window: &'a LocalWindow,
        rank: usize,
        offset: usize,
        len: usize,
    ) -> Result<Option<Self>> {
        let (progress, channel) = (window.progress(), &window.progress().channel);
        let Some(lengths) = channel.host().one_sided().map(|host| host.lengths()) else {
            return Ok(None);
        };
        let to = window.destination(rank);
        if len < *lengths.start()
            || channel.local_peer(to.peer).is_some()
            || channel.settings().route == Route::Messages
        {
            return Ok(None);
        }
        remote_lock::join_lock_all(window, &mut progress.protocol(), to)?;
        remote_lock::await_grant(window, to)?;
        let start = if window.state.is_dynamic() { offset } else { 0 };
        let key = find_key(window, to, offset, len)?;
        Ok(key.map(|key| Self { window, rank, to, key, start, longest: (*lengths.end()).max(1) }))
    }

    /// # Safety
    /// As for [`Packets::transfer`].
    pub unsafe fn transfer(self, transfer: &Transfer) -> Result<Request> {
        // Transfers are retired in order, so the last one stands for all.
        let request = transfer
            .pieces(self.longest)
            .try_fold(Request::DONE, |_, piece| self.move_piece(&piece));
        if self.window.state.is_dynamic() {
            let progress = self.window.progress();
            progress.protocol().return_key(&progress.channel, self.to, self.key);
        }
        request
    }

    unsafe fn move_piece(&self, piece: &Transfer) -> Result<Request> {
        let (&Self { window, to, key, .. }, progress) = (self, self.window.progress());
        let (direction, buffer) = match piece.action {
            Action::Put => (Direction::Write, piece.origin.address),
            _ => (Direction::Read, piece.result.address),
        };
        let offset = piece.offset - self.start;
        let transfer =
            RemoteTransfer { id: 0, direction, peer: to.peer, key, offset, buffer, len: piece.len };
        let what =
            || format!("world rank {} to take a transfer on {}", to.peer, window.state.label());
        let begin = || {
            progress.wait_for_room(window.waiting(&what), |protocol| {
                protocol.try_begin_transfer(&progress.channel, to, piece.offset, transfer)
            })
        };
        let mut begun = begin()?;
        if let Begun::AfterPackets = begun {
            packets::flush(window, to, Depth::Target)?;
            begun = begin()?;
        }
        // Another thread may keep sending packets, and this one is not to wait for it to stop.
        let Begun::Yes(request) = begun else {
            return Packets::new(window, self.rank, None).transfer(piece);
        };
        progress.poll();
        if direction == Direction::Read {
            return Ok(request);
        }
        // Only the engine's failure, which stops the host, may end this wait early.
        progress.wait_for_arrival(Wait::on(&what), |protocol| {
            Ok((!protocol.transfers.holds_buffer(to.peer, request)).then_some(Request::DONE))
        })
    }
}

/// The key of the target's whole memory, or in a dynamic window one that is lent for this range.
fn find_key(
    window: &LocalWindow,
    to: Destination,
    offset: usize,
    len: usize,
) -> Result<Option<RemoteKey>> {
    let progress = window.progress();
    let mut protocol = progress.protocol();
    if let Some(&key) =
        protocol.transfers.windows.get(&to.window).and_then(|keys| keys.known.get(&to.peer))
    {
        return Ok(key);
    }
    let (header, mut answer) =
        (Header::new(Kind::FindKey, to.window, offset as u64), KeyAnswer::zeroed());
    let len = (len as u64).to_ne_bytes();
    // SAFETY: the wait ends only when the answer has come or can no longer be written.
    let request = unsafe {
        protocol.ask(&progress.channel, to, header, &len, bytemuck::bytes_of_mut(&mut answer))
    };
    drop(protocol);
    progress.await_request(request)?;
    let key = (answer.is_given != 0).then_some(answer.key);
    if !window.state.is_dynamic() {
        progress
            .protocol()
            .transfers
            .windows
            .entry(to.window)
            .or_default()
            .known
            .insert(to.peer, key);
    }
    Ok(key)
}

/// Whether this rank has transfers under way on the window, which keep no order among themselves.
#[inline]
pub(crate) fn is_busy(window: &LocalWindow) -> bool {
    let progress = window.progress();
    window.has_remote_ranks
        && progress.has_backlog()
        && progress.protocol().transfers.is_busy_on(window.state.id)
}

/// Returns when no origin holds the key to a part of the region that has just been detached.
pub(crate) fn await_leases(window: &LocalWindow, region: usize) -> Result<()> {
    if !window.has_remote_ranks {
        return Ok(());
    }
    let what =
        || format!("transfers to a region that is being detached from {}", window.state.label());
    window.progress().wait_for_arrival(window.waiting(&what), |protocol| {
        let keys = protocol.transfers.windows.get(&window.state.id);
        Ok(keys.is_none_or(|keys| !keys.has_lent(region)).then_some(()))
    })
}

/// Lets no more of this rank's transfers begin on a window that is to be abandoned, and waits until
/// the host has none of their buffers. If the engine fails meanwhile, the host has been stopped.
pub(crate) fn drain(window: &LocalWindow) {
    if !window.has_remote_ranks || window.progress().channel.host().one_sided().is_none() {
        return;
    }
    let what = || format!("its transfers on {}, which it abandons", window.state.label());
    let _ = window.progress().wait_for_room(Wait::on(&what), |protocol| {
        protocol.transfers.windows.entry(window.state.id).or_default().is_closing = true;
        Ok((!protocol.transfers.is_busy_on(window.state.id)).then_some(()))
    });
}

/// Deregisters the memory of a window that has been closed. After an orderly end every transfer is
/// complete. Otherwise each holder of a key has been sent the poison, and is waited for.
#[inline]
pub(crate) fn withdraw(window: &LocalWindow, is_orderly: bool) {
    let (progress, channel) = (window.progress(), &window.progress().channel);
    let Some(host) = window.has_remote_ranks.then(|| channel.host().one_sided()).flatten() else {
        return;
    };
    let Some(keys) = progress.protocol().transfers.windows.remove(&window.state.id) else { return };
    if !is_orderly && progress.check().is_ok() {
        let ask = |&holder: &usize| progress.protocol().ask_for_completion(channel, holder);
        let answers: Vec<Request> = keys.holders.iter().map(ask).collect();
        let _ = answers.into_iter().try_for_each(|answer| progress.await_request(answer));
    }
    keys.registrations().for_each(|key| host.deregister(key));
}
