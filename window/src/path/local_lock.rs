//! Locks on the ranks of this node, which are taken on shared words whichever path the data take.

use super::{LocalWindow, remote_lock};
use crate::error::Result;
use crate::progress::{Look, Wait};
use crate::state::epoch::held_locks;
use std::time::Duration;
use transom_sync::{Claimant, Holders, LockTable, Want};

/// The most looks that a waiter lets pass between attempts at a lock. Each attempt costs the
/// holder a cache line.
const LOOKS_AN_ATTEMPT: u32 = 64;
/// Where ranks outnumber cores, a waiter asks to be woken only after this many microseconds. Woken
/// at every unlock, the waiters would take the cores from the next holder and its target.
const WAKE_AFTER_OVERSUBSCRIBED: u64 = 1_000;

/// Takes a lock, or gives false after `limit`.
#[inline]
pub(crate) fn lock(window: &LocalWindow, want: Want, limit: Option<Duration>) -> Result<bool> {
    Ok(try_lock(window, want) || await_lock(window, want, limit)?)
}

/// Takes a lock if it is free and no one has an earlier right.
#[inline(always)]
pub(crate) fn try_lock(window: &LocalWindow, want: Want) -> bool {
    let (state, progress) = (&*window.state, window.progress());
    !(progress.has_unsettled_locks() | state.gate().claim.is_raised())
        && state.try_lock(want, progress.channel.rank() as u32)
}

#[cold]
fn await_lock(window: &LocalWindow, want: Want, limit: Option<Duration>) -> Result<bool> {
    let (state, progress) = (&*window.state, window.progress());
    remote_lock::settle_earlier(progress)?;
    let (channel, host) = (&progress.channel, progress.channel.host());
    let began = host.clock();
    let (claim, mut claimant) = (&state.gate().claim, Claimant::new(want, began));
    let wake_after = if channel.oversubscribed() { WAKE_AFTER_OVERSUBSCRIBED } else { 0 };
    let patience =
        if channel.oversubscribed() | channel.spans_nodes() { 1 } else { LOOKS_AN_ATTEMPT };
    let mut looks = 0;
    let what = || describe(window, want);
    // A claim that runs out rings no bell.
    let wait = Wait {
        limit,
        is_announced: false,
        is_for_lock: true,
        needs_peer: &|| state.holders(want).is_some(),
        ..window.waiting(&what)
    };
    let is_held = progress.wait(wait, |look| {
        looks += 1;
        match look {
            Look::Quick if looks < patience => return Ok(false),
            Look::Quick => looks = 0,
            Look::Thorough if host.clock() - began < wake_after => {}
            Look::Thorough => state.expect_wake(),
        }
        // A try must not fail merely to be fair, and a claim must not stall the rank that it waits for.
        let is_turn = limit == Some(Duration::ZERO)
            || claimant.may_attempt(claim, host.clock())
            || held_locks(state).any(|held| claim.waits_for(held));
        Ok(is_turn && state.holders(want).is_none() && state.try_lock(want, channel.rank() as u32))
    });
    claimant.withdraw(claim);
    is_held
}

fn describe(window: &LocalWindow, want: Want) -> String {
    let state = &*window.state;
    let lock = match want {
        Want::Shared(index) => format!("a shared lock on rank {}", state.members[index].rank),
        Want::Exclusive(index) => {
            format!("an exclusive lock on rank {}", state.members[index].rank)
        }
        Want::All => "lock_all".into(),
    };
    let holders = match state.holders(want) {
        Some(Holders::Writer(rank)) => format!("world rank {rank} holds an exclusive lock"),
        Some(Holders::Readers(count)) => format!("{count} ranks hold a shared lock"),
        Some(Holders::All(count)) => format!("{count} ranks are in lock_all"),
        None => "other ranks keep taking it".into(),
    };
    format!("{lock} of {}: {holders}", state.label())
}
