//! The direct table's barrier, on the ranks' arrival words.
//!
//! A few ranks each read all the others' words, which takes one step. More ranks form a tree: each
//! arrives when its children have, and all wait for the root. A rank then touches the same few cache
//! lines however many ranks there are.

use crate::collective::Call;
use crate::error::{Error, ErrorKind, Result};
use crate::path::LocalWindow;
use crate::state::LocalMember;
use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use transom_sync::{Arrived, Doorbell, LockTable};

const MOST_WITHOUT_TREE: usize = 8;
const CHILDREN: usize = 4;

fn children_of(index: usize, size: usize) -> Range<usize> {
    (CHILDREN * index + 1).min(size)..(CHILDREN * (index + 1) + 1).min(size)
}

pub(super) fn barrier(window: &LocalWindow, call: Call) -> Result<()> {
    let (members, own) = (&window.state.members[..], window.state.own);
    let arrival = &members[own].control().arrival;
    if members.len() <= MOST_WITHOUT_TREE {
        let round = Round::new(window, call, arrival.arrive(call as u8), members);
        if round.have_arrived().inspect_err(|error| round.fail(error))? {
            window.state.wake_waiters();
            return window.progress().poll_briefly();
        }
        round.wait().inspect_err(|error| round.fail(error))?;
        return window.progress().count_poll();
    }
    let children = &members[children_of(own, members.len())];
    let round = Round::new(window, call, arrival.next_ticket(call as u8), children);
    round.wait().inspect_err(|error| round.fail(error))?;
    let ticket = arrival.arrive(call as u8);
    if own != 0 {
        members[(own - 1) / CHILDREN].doorbell().ring();
    }
    let round = Round::new(window, call, ticket, &members[..1]);
    round.wait().inspect_err(|error| round.fail(error))?;
    Doorbell::ring_all(children.iter().map(LocalMember::doorbell));
    window.progress().poll_briefly()
}

/// A wait for some members to arrive in the round of a ticket.
struct Round<'a> {
    window: &'a LocalWindow,
    call: Call,
    ticket: u64,
    missing: Cell<&'a [LocalMember]>,
}

impl<'a> Round<'a> {
    fn new(window: &'a LocalWindow, call: Call, ticket: u64, awaited: &'a [LocalMember]) -> Self {
        Self { window, call, ticket, missing: Cell::new(awaited) }
    }

    #[inline(always)]
    fn check(&self, member: &LocalMember) -> Arrived {
        member.control().arrival.check(self.ticket)
    }

    #[inline(always)]
    fn have_arrived(&self) -> Result<bool> {
        while let [member, rest @ ..] = self.missing.get() {
            match self.check(member) {
                Arrived::Yes => self.missing.set(rest),
                Arrived::No => return Ok(false),
                Arrived::InCall(theirs) => return Err(self.call.mismatch(member.rank, theirs)),
            }
        }
        Ok(true)
    }

    #[inline(always)]
    fn wait(&self) -> Result<()> {
        let state = &self.window.state;
        let what = || {
            let missing = state.members.iter().filter(|member| self.check(member) == Arrived::No);
            let missing: Vec<_> = missing.map(|member| member.rank).collect();
            format!(
                "ranks {missing:?} to arrive in {} on {}",
                Call::name(self.call as u8),
                state.label()
            )
        };
        // Each rank looks for departures itself, since the root may be waiting for one.
        let is_present = |member| {
            self.window.check_present(member, Some(self.call), || self.check(member) != Arrived::No)
        };
        self.window
            .progress()
            .wait(self.window.waiting(&what), |_| {
                let have_arrived = self.have_arrived()?;
                if !have_arrived && state.has_departures.load(Relaxed) {
                    state.members.iter().try_for_each(is_present)?;
                }
                Ok(have_arrived)
            })
            .map(drop)
    }

    /// Spreads a mismatch. The others hear of a death, of poison or of a departure by themselves.
    #[cold]
    fn fail(&self, error: &Error) {
        if matches!(error.kind(), ErrorKind::Mismatch { .. }) {
            self.window.state.own_member().control().arrival.fail(self.ticket);
            self.window.state.wake_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rank_but_the_root_is_the_child_of_one_that_has_at_most_four() {
        for size in [9, 64, 128] {
            let children = (0..size).map(|index| children_of(index, size));
            assert!(children.clone().all(|children| children.len() <= 4));
            assert!(children.flatten().eq(1..size));
        }
    }
}
