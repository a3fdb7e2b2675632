//! Ranks that have released a window, or that are finishing.
//!
//! Such a rank still serves, but makes no more calls. Its notice follows all its other packets, so
//! whoever has the notice and still waits for a call of that rank would wait for ever. A window
//! that all its ranks have released is closed, and what it kept alive is dropped.

use super::{Header, Kind, Protocol};
use crate::error::{Error, ErrorClass, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use transom_channel::Channel;

/// A rank that leaves by an error releases its windows on the way. Its peers wait this long before
/// they complain of that, so that its own error is the first that the launcher hears of.
pub(crate) const DEPARTURE_GRACE: Duration = Duration::from_millis(500);

/// What a released window keeps alive while peers may still use it.
type Retained = Box<dyn Send>;

#[derive(Default)]
pub(crate) struct Departures {
    /// Whether any rank has ever departed, which spares the others' waits all look-ups.
    has_any: bool,
    finishing: FxHashSet<usize>,
    /// What closed windows had retained. It must be dropped outside the protocol's lock.
    pub unneeded: Vec<Retained>,
}

/// One window's part.
#[derive(Default)]
pub(super) struct Releases {
    /// When each rank's notice came.
    times: FxHashMap<usize, Instant>,
    retained: Option<Retained>,
}

impl Protocol {
    /// Tells a window's ranks that this one has released it.
    pub fn release(&mut self, channel: &Channel, window: u64, retained: Retained) {
        let Some(served) =
            self.windows.get_mut(&window).filter(|served| served.state.check().is_ok())
        else {
            return self.departures.unneeded.push(retained);
        };
        served.releases.retained = Some(retained);
        let group = served.state.group.clone();
        self.tell_others(channel, group.iter(), Header::new(Kind::Release, window, 0));
        self.note_release(window, channel.rank());
    }

    /// Tells every rank that this one is finishing.
    pub fn announce_finish(&mut self, channel: &Channel) {
        self.tell_others(channel, 0..channel.size(), Header::new(Kind::Finishing, 0, 0));
    }

    pub(super) fn note_release(&mut self, window: u64, rank: usize) {
        let Some(served) = self.windows.get_mut(&window) else { return };
        served.releases.times.insert(rank, Instant::now());
        served.state.has_departures.store(true, Relaxed);
        self.departures.has_any = true;
        if served.releases.times.len() == served.state.group.size() {
            served.state.is_released_by_all.store(true, Relaxed);
            self.let_go(window);
            self.close(window);
        }
    }

    pub(super) fn note_finishing(&mut self, rank: usize) {
        self.departures.finishing.insert(rank);
        self.departures.has_any = true;
        self.windows.values().for_each(|served| served.state.has_departures.store(true, Relaxed));
    }

    /// Stops retaining what a released window has kept alive.
    pub(super) fn let_go(&mut self, window: u64) {
        let retained =
            self.windows.get_mut(&window).and_then(|served| served.releases.retained.take());
        self.departures.unneeded.extend(retained);
    }

    /// [`let_go`](Self::let_go) for every window, at the engine's end.
    pub fn let_all_go(&mut self) {
        let retained =
            self.windows.values_mut().filter_map(|served| served.releases.retained.take());
        self.departures.unneeded.extend(retained);
    }

    /// Fails if `peer` will never make the call that this rank waits for. A free meets a release in
    /// the ordinary course of things, so it hears of one at once.
    #[inline(always)]
    pub fn check_present(&self, peer: usize, window: Option<u64>, is_free: bool) -> Result<()> {
        if self.departures.has_any { self.check_departures(peer, window, is_free) } else { Ok(()) }
    }

    #[inline(never)]
    fn check_departures(&self, peer: usize, window: Option<u64>, is_free: bool) -> Result<()> {
        let released =
            window.and_then(|window| self.windows.get(&window)?.releases.times.get(&peer));
        if released.is_some_and(|time| is_free || time.elapsed() >= DEPARTURE_GRACE) {
            let message =
                format!("this call waits for world rank {peer}, which has dropped the window");
            return Err(Error::new(ErrorClass::Win, message));
        }
        if released.is_none() && self.departures.finishing.contains(&peer) {
            let message = format!("this call waits for world rank {peer}, which has called finish");
            return Err(Error::new(ErrorClass::RmaSync, message));
        }
        Ok(())
    }

    /// Fails if some rank is finishing without having released a window.
    pub fn check_releases_will_come(&self, window: u64) -> Result<()> {
        let Some(served) = self.windows.get(&window) else { return Ok(()) };
        let is_awaited = |rank: &&usize| {
            served.state.group.rank_of(**rank).is_some()
                && !served.releases.times.contains_key(rank)
        };
        let mut awaited = self.departures.finishing.iter().filter(is_awaited);
        awaited.try_for_each(|&rank| self.check_departures(rank, None, true))
    }
}
