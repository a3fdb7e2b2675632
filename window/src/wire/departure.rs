//! Ranks that will not make the calls that others wait for.
//!
//! A rank says so when it has released or abandoned a window, when it is finishing, and while it
//! waits to close a fence epoch after an error. Its notice follows all its other packets, so whoever
//! has the notice and still waits for a call of that rank would wait for ever.
//!
//! A window's memory is kept until all its ranks have left it, in either way, since until then a
//! local peer may load it.

use super::{Header, Kind, Protocol};
use crate::error::{Error, ErrorClass, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use transom_channel::Channel;

/// A rank that leaves by an error releases its windows on the way. Its peers wait this long before
/// they complain of that, so that its own error is the first that the launcher hears of.
pub(crate) const DEPARTURE_GRACE: Duration = Duration::from_millis(500);

/// What keeps a window's memory alive.
type Kept = Box<dyn Send>;

#[derive(Default)]
pub(crate) struct Departures {
    finishing: FxHashSet<usize>,
    /// When each rank said that it waits to close a failed fence epoch, by window and rank.
    failing: FxHashMap<(u64, usize), Instant>,
    /// How many failed fence epochs this rank has closed, by window. Every rank counts alike.
    failed_epochs: FxHashMap<u64, u64>,
    /// The windows that some ranks have left, but not all.
    ending: FxHashMap<u64, Ending>,
    /// What ended windows had kept. It must be dropped outside the protocol's lock.
    pub unneeded: Vec<Kept>,
}

struct Ending {
    size: usize,
    is_abandoned: bool,
    /// When each rank's notice came.
    left: FxHashMap<usize, Instant>,
    kept: Vec<Kept>,
}

impl Departures {
    #[inline(always)]
    fn are_none(&self) -> bool {
        self.finishing.is_empty() & self.failing.is_empty() & self.ending.is_empty()
    }

    /// Keeps something until every rank has left a window that this one has left.
    pub fn keep(&mut self, window: u64, kept: Kept) {
        self.ending
            .get_mut(&window)
            .map_or(&mut self.unneeded, |ending| &mut ending.kept)
            .push(kept);
    }

    /// Stops keeping anything, at the engine's end.
    pub fn keep_nothing(&mut self) {
        self.unneeded.extend(self.ending.drain().flat_map(|(_, ending)| ending.kept));
    }

    fn failed_epochs_of(&self, window: u64) -> u64 {
        self.failed_epochs.get(&window).copied().unwrap_or(0)
    }

    /// A notice can come after its epoch has closed here, since the close need not hear from its
    /// sender directly.
    fn note_failing(&mut self, window: u64, rank: usize, epoch: u64) {
        if epoch >= self.failed_epochs_of(window) {
            self.failing.insert((window, rank), Instant::now());
        }
    }

    fn close_failed_epoch(&mut self, window: u64) {
        *self.failed_epochs.entry(window).or_default() += 1;
        self.failing.retain(|&(id, _), _| id != window);
    }

    pub(super) fn forget_failed_epochs(&mut self, window: u64) {
        self.failed_epochs.remove(&window);
        self.failing.retain(|&(id, _), _| id != window);
    }

    /// Fails if some rank has long been waiting for this one to leave a failed fence epoch.
    pub fn check_none_failing(&self) -> Result<()> {
        self.failing.keys().try_for_each(|&(_, rank)| self.check_not_failing(rank, None))
    }

    /// A wait on the failed epoch's own window may be for its close, which will come.
    fn check_not_failing(&self, peer: usize, window: Option<u64>) -> Result<()> {
        let blocks = |(&(id, rank), since): (&(u64, usize), &Instant)| {
            rank == peer && Some(id) != window && since.elapsed() >= DEPARTURE_GRACE
        };
        if !self.failing.iter().any(blocks) {
            return Ok(());
        }
        let message = format!(
            "world rank {peer} has left a fence epoch with an error, and waits for this rank to leave it"
        );
        Err(Error::new(ErrorClass::RmaSync, message))
    }
}

impl Protocol {
    /// Tells a window's ranks that this one has released it.
    pub fn announce_release(&mut self, channel: &Channel, window: u64) {
        let Some(group) = self.windows.get(&window).map(|served| served.state.group.clone()) else {
            return;
        };
        self.tell_others(channel, group.iter(), Header::new(Kind::Release, window, 0));
        self.note_left(window, channel.rank(), false);
    }

    /// Tells every rank that this one is finishing.
    pub fn announce_finish(&mut self, channel: &Channel) {
        self.tell_others(channel, 0..channel.size(), Header::new(Kind::Finishing, 0, 0));
    }

    /// Tells a window's ranks that this one waits to close a failed fence epoch.
    pub fn announce_failing(&mut self, channel: &Channel, window: u64) {
        if let Some(group) = self.windows.get(&window).map(|served| served.state.group.clone()) {
            let epoch = self.departures.failed_epochs_of(window);
            self.tell_others(channel, group.iter(), Header::new(Kind::Failing, window, epoch));
        }
    }

    /// Notes that this rank has closed a failed fence epoch, so that no one waits for it there.
    pub fn close_failed_epoch(&mut self, window: u64) {
        self.departures.close_failed_epoch(window);
        self.mark_windows();
    }

    /// Notes that a rank has released or abandoned a window, and ends the window after the last.
    pub(super) fn note_left(&mut self, window: u64, rank: usize, has_abandoned: bool) {
        let state = self.windows.get(&window).map(|served| served.state.clone());
        if let Some(state) = &state {
            state.has_departures.store(true, Relaxed);
            let new = || Ending {
                size: state.group.size(),
                is_abandoned: false,
                left: FxHashMap::default(),
                kept: Vec::new(),
            };
            self.departures.ending.entry(window).or_insert_with(new);
        }
        self.departures.failing.remove(&(window, rank));
        let Some(ending) = self.departures.ending.get_mut(&window) else { return };
        ending.left.insert(rank, Instant::now());
        ending.is_abandoned |= has_abandoned;
        let is_abandoned = ending.is_abandoned;
        if ending.left.len() == ending.size {
            self.departures.unneeded.append(&mut ending.kept);
            self.departures.ending.remove(&window);
            if let Some(state) = state {
                state.is_released_by_all.store(!is_abandoned, Relaxed);
                self.close(window);
            }
        }
    }

    pub(super) fn note_finishing(&mut self, rank: usize) {
        self.departures.finishing.insert(rank);
        self.mark_windows();
    }

    pub(super) fn note_failing(&mut self, window: u64, rank: usize, epoch: u64) {
        if self.windows.contains_key(&window) {
            self.departures.note_failing(window, rank, epoch);
            self.mark_windows();
        }
    }

    /// Tells the waits on shared words whether they have to ask [`check_present`](Self::check_present).
    fn mark_windows(&self) {
        let Departures { finishing, failing, ending, .. } = &self.departures;
        for (id, served) in &self.windows {
            let has_any = !finishing.is_empty() || !failing.is_empty() || ending.contains_key(id);
            served.state.has_departures.store(has_any, Relaxed);
        }
    }

    /// Fails if `peer` will never make the call that this rank waits for. A free meets a release in
    /// the ordinary course of things, so it hears of one at once.
    #[inline(always)]
    pub fn check_present(&self, peer: usize, window: Option<u64>, is_free: bool) -> Result<()> {
        if self.departures.are_none() {
            Ok(())
        } else {
            self.check_departures(peer, window, is_free)
        }
    }

    #[inline(never)]
    fn check_departures(&self, peer: usize, window: Option<u64>, is_free: bool) -> Result<()> {
        let left = window.and_then(|window| self.departures.ending.get(&window)?.left.get(&peer));
        if left.is_some_and(|time| is_free || time.elapsed() >= DEPARTURE_GRACE) {
            window.map_or(Ok(()), |window| self.check_window(window))?;
            let message =
                format!("this call waits for world rank {peer}, which has dropped the window");
            return Err(Error::new(ErrorClass::Win, message));
        }
        if left.is_none() && self.departures.finishing.contains(&peer) {
            let message = format!("this call waits for world rank {peer}, which has called finish");
            return Err(Error::new(ErrorClass::RmaSync, message));
        }
        self.departures.check_not_failing(peer, window)
    }

    /// Fails if some rank is finishing without having left a window.
    pub fn check_releases_will_come(&self, window: u64) -> Result<()> {
        let (Some(served), Some(ending)) =
            (self.windows.get(&window), self.departures.ending.get(&window))
        else {
            return Ok(());
        };
        let is_awaited = |rank: &&usize| {
            served.state.group.rank_of(**rank).is_some() && !ending.left.contains_key(rank)
        };
        let mut awaited = self.departures.finishing.iter().filter(is_awaited);
        awaited.try_for_each(|&rank| self.check_departures(rank, None, true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_holds_only_until_this_rank_closes_that_epoch() {
        let [mut before, mut after, mut next] = [(); 3].map(|()| Departures::default());
        before.note_failing(7, 1, 0);
        for departures in [&mut before, &mut after, &mut next] {
            departures.close_failed_epoch(7);
        }
        after.note_failing(7, 1, 0);
        next.note_failing(7, 1, 1);
        std::thread::sleep(DEPARTURE_GRACE);
        let holds = [before, after, next].map(|each| each.check_none_failing().is_err());
        assert_eq!(holds, [false, false, true]);
    }
}
