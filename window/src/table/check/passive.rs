//! Comparing the operations and the locks of passive epochs with those of the local peers.

use super::access::{self, Access};
use super::board::{Board, Claim};
use super::complete::Pending;
use super::operation::{Deferred, Epoch};
use super::report::{self, Party};
use super::{Checker, Site};
use crate::error::Result;
use crate::path::LocalWindow;
use crate::state::LocalMember;
use crate::table::{Lock, LockKind};

/// The most accesses that one origin publishes for one target, so that others have room too.
const MOST_PUBLISHED: usize = 128;

/// Comparing costs an accumulate ten times what the accumulate does. So after its first uses, a site
/// that accumulates is compared only now and then.
const FIRST_USES: usize = 4096;
const SAMPLING_PERIOD: usize = 61;

impl Pending {
    pub fn publish(&mut self, window: &LocalWindow, operation: &mut Deferred) -> Result<()> {
        let uses = self.use_site(window, Site(operation.access.site))?;
        let is_skipped = operation.access.is_atomic()
            && uses > FIRST_USES
            && !uses.is_multiple_of(SAMPLING_PERIOD);
        if is_skipped || window.state.members.len() == 1 {
            operation.epoch = if is_skipped { Epoch::Unsampled } else { Epoch::Alone };
            return Ok(());
        }
        let rank = operation.access.target as usize;
        let published = &mut self.queues.entry(rank).or_default().published;
        if *published < MOST_PUBLISHED {
            self.accesses.clear();
            operation.add_target_accesses(&mut self.accesses);
            self.accesses.truncate(MOST_PUBLISHED - *published);
            *published += self.accesses.len();
            let conflicts = Board::with(window, Board::keeper(window, rank), |board| {
                board.accesses.add(&self.accesses);
                board.conflicts
            })?;
            operation.published_at = Some(conflicts);
        }
        Ok(())
    }

    /// Counts a use of a site, and publishes its text at the first.
    fn use_site(&mut self, window: &LocalWindow, site: Site) -> Result<usize> {
        let uses = self.site_uses.entry(site.0).or_default();
        *uses += 1;
        if *uses == 1 {
            Board::publish_site(window, site)?;
        }
        Ok(*uses)
    }

    /// Takes operations on one target off its board, and compares them with what the other origins
    /// have there. True if there has been a conflict on that board in their time.
    pub fn withdraw(&mut self, window: &LocalWindow, run: &[Deferred]) -> Result<bool> {
        let Access { target, origin, .. } = run[0].access;
        if run.iter().all(|operation| operation.epoch != Epoch::Shared) {
            return Ok(false);
        }
        let published = run.iter().filter(|operation| operation.published_at.is_some());
        let ids: smallvec::SmallVec<[u32; 8]> =
            published.map(|operation| operation.access.id).collect();
        let (accesses, needs_same_op, mut left) = (&mut self.accesses, self.needs_same_op, 0);
        accesses.clear();
        let (found, conflicts) =
            Board::with(window, Board::keeper(window, target as usize), |board| {
                board.accesses.retain(|access| {
                    if access.target != target {
                        return true;
                    }
                    if access.origin != origin {
                        accesses.push(*access);
                        return true;
                    }
                    let is_kept = !ids.contains(&access.id);
                    left += usize::from(is_kept);
                    is_kept
                });
                if !accesses.is_empty() {
                    run.iter().for_each(|operation| operation.add_target_accesses(accesses));
                }
                let is_pair = |a: &Access, b: &Access| (a.origin == origin) != (b.origin == origin);
                let found = access::conflicts(accesses, needs_same_op, is_pair);
                board.conflicts = board.conflicts.wrapping_add((!found.is_empty()).into());
                (found, board.conflicts)
            })?;
        self.queues.entry(target as usize).or_default().published = left;
        for found in &found {
            report::conflict(window, found, |access| {
                Board::site_text(window, access.origin, access.site)
            });
        }
        Ok(run.iter().any(|operation| operation.published_at.is_some_and(|at| at != conflicts)))
    }
}

/// The ranks on this node that a lock on one rank or all covers.
fn locked_members(window: &LocalWindow, rank: Option<usize>) -> &[LocalMember] {
    match rank {
        Some(rank) => window.state.member(rank).map_or(&[], std::slice::from_ref),
        None => &window.state.members,
    }
}

impl Checker {
    /// Publishes a lock before it is asked for, and reports it if it belies a `NO_CHECK`.
    pub fn claim(&self, window: &LocalWindow, lock: Lock, is_unchecked: bool) -> Result<()> {
        window.progress().checking.note_communication();
        let site = Site::here();
        self.pending.lock().use_site(window, site)?;
        let mine = Claim {
            origin: window.ranks.rank() as u32,
            site: site.0,
            is_exclusive: matches!(lock, Lock::One(LockKind::Exclusive, _)).into(),
            is_unchecked: is_unchecked.into(),
        };
        let belies = |other: &&Claim| {
            other.is_exclusive | mine.is_exclusive != 0
                && other.is_unchecked | mine.is_unchecked != 0
        };
        for member in locked_members(window, lock.rank()) {
            let rival = Board::with(window, member, |board| {
                let rival = board.claims.items().iter().find(belies).copied();
                board.claims.add(&[mine]);
                rival
            })?;
            if let Some(rival) = rival {
                let detail = format!("conflicting locks on rank {}", member.rank);
                let parties = [rival, mine].map(|claim| party(window, claim));
                report::report(window, "false assertion NOCHECK", &detail, &parties);
            }
        }
        Ok(())
    }

    pub fn end_claim(&self, window: &LocalWindow, rank: Option<usize>) -> Result<()> {
        let origin = window.ranks.rank() as u32;
        locked_members(window, rank).iter().try_for_each(|member| {
            Board::with(window, member, |board| board.claims.retain(|claim| claim.origin != origin))
        })
    }
}

fn party(window: &LocalWindow, claim: Claim) -> Party {
    let kind = if claim.is_exclusive != 0 { "exclusive" } else { "shared" };
    let assertion = if claim.is_unchecked != 0 { " with NOCHECK" } else { "" };
    let place = Board::site_text(window, claim.origin, claim.site);
    Party { call: format!("{kind} lock{assertion}"), rank: claim.origin, place }
}
