//! The generic table's locks: on shared words for this node, and by packets for the others.

use super::{Grant, Lock};
use crate::error::Result;
use crate::path::{self, Depth, LocalWindow, local_lock, remote_lock};
use crate::progress::Wait;
use crate::state::{Flavor, LocalMember};
use crate::wire::Destination;
use std::time::{Duration, Instant};
use transom_sync::{LockTable, Want};

/// The shortest pause between the attempts of a timed lock.
const RETRY: Duration = Duration::from_micros(50);

/// The member whose words hold a lock, unless it is taken by packets.
fn local_holder(window: &LocalWindow, lock: Lock) -> Option<&LocalMember> {
    match lock.rank() {
        Some(rank) => window.state.member(rank).filter(|member| !member.is_remote),
        None => Some(window.state.own_member()),
    }
}

pub(super) fn lock(window: &LocalWindow, lock: Lock, grant: Grant) -> Result<bool> {
    let spans_nodes = window.state.members.len() < window.ranks.size();
    match (lock, local_holder(window, lock)) {
        (Lock::All, _) if spans_nodes && grant != Grant::Lazily => {
            lock_every_node(window, grant.limit())
        }
        (_, Some(member)) => local_lock::lock(window, lock.want(member.index), grant.limit()),
        (_, None) => {
            let (to, want) = (window.destination(lock.rank().unwrap_or(0)), lock.want(0));
            if let Grant::Within(limit) = grant {
                // The target counts the time on its own clock, which may run ahead of this one.
                return retry(window, limit, |left| {
                    Ok(remote_lock::try_in_order(window, &[to], want, left)? == 1)
                });
            }
            remote_lock::note(window, to, want)?;
            // The program may follow the lock of a shared window with loads and stores.
            if grant == Grant::OnReturn || window.state.flavor == Flavor::Shared {
                remote_lock::await_grant(window, to)?;
            }
            Ok(true)
        }
    }
}

pub(super) fn unlock(window: &LocalWindow, lock: Lock) -> Result<()> {
    let Some(member) = local_holder(window, lock) else {
        return remote_lock::unlock(window, &[window.destination(lock.rank().unwrap_or(0))]);
    };
    if lock.rank().is_none() {
        remote_lock::unlock(window, &remote_lock::held(window)?)?;
    }
    // An epoch that has failed must not pass for a whole one, so its lock stays held.
    path::flush(window, lock.rank(), Depth::Target)?;
    window.state.check().and_then(|()| window.progress().check())?;
    window.state.unlock(lock.want(member.index));
    Ok(())
}

/// Takes the lock-all of every node. It waits for a node only while it holds no later one, so it
/// adds no deadlock among ranks that take their locks in the order of the nodes.
fn lock_every_node(window: &LocalWindow, limit: Option<Duration>) -> Result<bool> {
    let channel = &window.progress().channel;
    let node = |to: &Destination| channel.node_of(to.peer);
    let remote = (0..window.ranks.size()).filter(|&rank| window.state.member(rank).is_none());
    let mut nodes: Vec<Destination> = remote.map(|rank| window.destination(rank)).collect();
    nodes.sort_by_key(node);
    nodes.dedup_by_key(|to| node(to));
    let Some(limit) = limit else {
        let own = channel.node_of(channel.rank());
        let (before, after) = nodes.split_at(nodes.partition_point(|to| node(to) < own));
        await_nodes(window, before)?;
        local_lock::lock(window, Want::All, None)?;
        return await_nodes(window, after).map(|()| true);
    };
    retry(window, limit, |_| {
        if !local_lock::lock(window, Want::All, Some(Duration::ZERO))? {
            return Ok(false);
        }
        let held = remote_lock::try_in_order(window, &nodes, Want::All, Duration::ZERO)?;
        if held < nodes.len() {
            window.state.unlock(Want::All);
            remote_lock::unlock(window, &nodes[..held])?;
        }
        Ok(held == nodes.len())
    })
}

/// Nodes that are free cost one round trip together.
fn await_nodes(window: &LocalWindow, mut nodes: &[Destination]) -> Result<()> {
    while let [taken, rest @ ..] =
        &nodes[remote_lock::try_in_order(window, nodes, Want::All, Duration::ZERO)?..]
    {
        remote_lock::note(window, *taken, Want::All)?;
        remote_lock::await_grant(window, *taken)?;
        nodes = rest;
    }
    Ok(())
}

fn retry(
    window: &LocalWindow,
    limit: Duration,
    mut attempt: impl FnMut(Duration) -> Result<bool>,
) -> Result<bool> {
    let began = Instant::now();
    while !attempt(limit.saturating_sub(began.elapsed()))? {
        let Some(left) = limit.checked_sub(began.elapsed()) else { return Ok(false) };
        let pause = RETRY.max(began.elapsed() / 8).min(left);
        window
            .progress()
            .wait(Wait { limit: Some(pause), ..window.waiting(&String::new) }, |_| Ok(false))?;
    }
    Ok(true)
}
