//! Locks on ranks of other nodes, which their targets take on this rank's behalf.

use super::LocalWindow;
use crate::error::Result;
use crate::progress::{Progress, ProtocolGuard};
use crate::wire::{Destination, Request, thread_key};
use smallvec::SmallVec;
use std::time::Duration;
use transom_sync::Want;

pub(crate) type Destinations = SmallVec<[Destination; 4]>;

/// Notes a lock, which is asked for with the first operation or by [`await_grant`].
pub(crate) fn note(window: &LocalWindow, to: Destination, want: Want) -> Result<()> {
    settle_earlier(window.progress())?;
    let holds_others = window.epochs.locked_rank(&window.state).is_some();
    window.progress().protocol().note_lock(to, want, holds_others)
}

/// Waits for this thread's earlier locks, so that its locks are taken in the order of its calls.
#[inline]
pub(crate) fn settle_earlier(progress: &Progress) -> Result<()> {
    while progress.has_unsettled_locks() {
        let mut protocol = progress.protocol();
        let Some(to) = protocol.unsettled_lock_of(thread_key()) else { break };
        let grant = protocol.ask_lock(&progress.channel, to, 0)?;
        drop(protocol);
        // If its window has failed, that is for a call on that window to report.
        progress.await_request(grant).or_else(|_| progress.check())?;
        progress.protocol().settle_lock(to);
    }
    Ok(())
}

/// Within `lock_all`, notes the lock of a target on another node when it is first addressed.
#[inline]
pub(super) fn join_lock_all(
    window: &LocalWindow,
    protocol: &mut ProtocolGuard,
    to: Destination,
) -> Result<()> {
    let channel = &window.progress().channel;
    if !window.epochs.lock_all() || channel.local_peer(to.peer).is_some() {
        return Ok(());
    }
    let held = &protocol.served(to.window)?.remote_locks;
    if held.contains_key(&to.peer) {
        return Ok(());
    }
    let holds_its_node = held.keys().any(|&peer| channel.node_of(peer) == channel.node_of(to.peer));
    protocol.note_lock(to, Want::All, holds_its_node)
}

/// Waits until the target's lock, if there is one, is held, and what piggybacked on it is complete.
pub(crate) fn await_grant(window: &LocalWindow, to: Destination) -> Result<()> {
    let progress = window.progress();
    let grant = progress.protocol().ask_lock(&progress.channel, to, 0)?;
    if grant.is_known_done() { Ok(()) } else { progress.await_request(grant) }
}

/// [`await_grant`] for all the window's locks.
#[inline]
pub(super) fn await_grants(window: &LocalWindow) -> Result<()> {
    let (progress, locks) = (window.progress(), held(window)?);
    if locks.is_empty() {
        return Ok(());
    }
    // They are all asked for before the first is awaited.
    let (mut protocol, mut grants) = (progress.protocol(), smallvec::SmallVec::<[_; 4]>::new());
    for to in locks {
        let grant = protocol.ask_lock(&progress.channel, to, 0)?;
        if !protocol.is_done(grant)? {
            grants.push(grant);
        }
    }
    drop(protocol);
    grants.into_iter().try_for_each(|grant| progress.await_request(grant))
}

#[inline]
pub(crate) fn held(window: &LocalWindow) -> Result<Destinations> {
    if !window.has_remote_ranks {
        return Ok(Destinations::new());
    }
    let destination = |&peer| Destination { window: window.state.id, peer, is_remote: true };
    Ok(window
        .progress()
        .protocol()
        .served(window.state.id)?
        .remote_locks
        .keys()
        .map(destination)
        .collect())
}

/// Releases the locks side by side, and waits until their operations are complete.
pub(crate) fn unlock(window: &LocalWindow, locks: &[Destination]) -> Result<()> {
    let progress = window.progress();
    let mut requests = SmallVec::<[Request; 4]>::new();
    for &to in locks {
        let what = || format!("the lock of world rank {} on {}", to.peer, window.state.label());
        let unlock = |protocol: &mut ProtocolGuard| protocol.try_unlock(&progress.channel, to);
        requests.push(progress.wait_for_arrival(window.waiting(&what), unlock)?);
    }
    requests.into_iter().try_for_each(|request| progress.await_request(request))
}

/// Tries the locks side by side, and keeps those before the first that is taken. Gives their number.
pub(crate) fn try_in_order(
    window: &LocalWindow,
    locks: &[Destination],
    want: Want,
    limit: Duration,
) -> Result<usize> {
    let progress = window.progress();
    settle_earlier(progress)?;
    let holds_others = window.epochs.locked_rank(&window.state).is_some();
    let mut answers = SmallVec::<[[u8; 1]; 8]>::from_elem([0], locks.len());
    let ask = |(&to, answer): (_, &mut [u8; 1])| {
        // SAFETY: the waits end only when every answer has come, or when the window or the engine
        // has failed and none can be written.
        unsafe {
            progress.protocol().try_lock(&progress.channel, to, (want, holds_others), limit, answer)
        }
    };
    let requests: SmallVec<[Request; 4]> = locks.iter().zip(&mut answers).map(ask).collect();
    requests.into_iter().try_for_each(|request| progress.await_request(request))?;
    let kept = answers.iter().take_while(|&&answer| answer == [1]).count();
    let granted = locks.iter().zip(&answers).filter(|(_, answer)| **answer == [1]);
    let granted: Destinations = granted.map(|(&to, _)| to).collect();
    granted.iter().try_for_each(|&to| progress.protocol().note_held(to, want))?;
    unlock(window, &granted[kept..]).map(|()| kept)
}
