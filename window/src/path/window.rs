//! One rank's end of a window, as the tables and the paths see it.

use super::region::KnownRegions;
use crate::collective::{Call, Communicator};
use crate::error::Result;
use crate::group::Group;
use crate::progress::{Progress, Wait};
use crate::state::epoch::Epochs;
use crate::state::{LocalMember, WindowState};
use crate::wire::Destination;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) struct LocalWindow {
    pub epochs: Epochs,
    pub state: Arc<WindowState>,
    /// The window's ranks, with a context of its own.
    pub ranks: Communicator,
    /// Whether the locks of some other ranks are taken by packets.
    pub has_remote_ranks: bool,
    /// For each local member of a dynamic window.
    pub(super) known_regions: Box<[KnownRegions]>,
}

impl LocalWindow {
    pub fn new(state: Arc<WindowState>, ranks: Communicator) -> Self {
        let regions_of = state.members.iter().filter(|_| state.is_dynamic());
        Self {
            epochs: Epochs::default(),
            has_remote_ranks: state.members.len() < ranks.size()
                || state.members.iter().any(|member| member.is_remote),
            known_regions: regions_of.map(|_| KnownRegions::default()).collect(),
            state,
            ranks,
        }
    }

    #[inline(always)]
    pub fn progress(&self) -> &Progress {
        &self.ranks.engine().progress
    }

    /// A wait that the window's failure ends.
    #[inline(always)]
    pub fn waiting<'a>(&'a self, what: &'a dyn Fn() -> String) -> Wait<'a> {
        Wait { window: Some(&self.state), ..Wait::on(what) }
    }

    /// Where the packets for `rank` go.
    #[inline(always)]
    pub fn destination(&self, rank: usize) -> Destination {
        self.destination_of(rank, self.state.member(rank))
    }

    /// The same, for those who have looked the rank's member up.
    #[inline(always)]
    pub fn destination_of(&self, rank: usize, member: Option<&LocalMember>) -> Destination {
        let is_remote = member.is_none_or(|member| member.is_remote);
        Destination { window: self.state.id, peer: self.state.group.world_rank(rank), is_remote }
    }

    /// The window's ranks of those in `group` that are in the window.
    #[inline]
    pub fn ranks_of<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = usize> + Clone + 'a {
        group.iter().filter_map(|world_rank| self.state.group.rank_of(world_rank))
    }

    /// Fails if `has_called` says no of a member that will make no more calls.
    #[inline(always)]
    pub fn check_present(
        &self,
        member: &LocalMember,
        call: Option<Call>,
        has_called: impl FnOnce() -> bool,
    ) -> Result<()> {
        if !self.state.has_departures.load(Relaxed) {
            return Ok(());
        }
        let (peer, is_free) = (self.state.group.world_rank(member.rank), call == Some(Call::Free));
        let is_present =
            self.progress().protocol().check_present(peer, Some(self.state.id), is_free);
        // Its last call may have come between the caller's look and its notice.
        is_present.or_else(|error| if has_called() { Ok(()) } else { Err(error) })
    }
}
