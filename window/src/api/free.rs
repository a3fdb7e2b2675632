//! The ends of a window: freed together, released rank by rank, or abandoned.

use super::{Tolerance, Window};
use crate::collective::Call;
use crate::error::{Error, ErrorClass, Result};
use crate::path::one_sided;
use crate::progress::Engine;
use crate::state::Flavor;
use crate::table::TableKind;
use std::sync::atomic::Ordering::Relaxed;

pub(super) const LIVE: u8 = 0;
const FREED: u8 = 1;
const ABANDONED: u8 = 2;

impl Window {
    /// `MPI_Win_free`. Collective, though other ranks may [`release`](Self::release) instead.
    ///
    /// With an epoch still open it fails on every rank and changes nothing. After any other failure
    /// the window is abandoned.
    pub fn free(&self) -> Result<()> {
        if let Err(error) = self.check_usable() {
            self.abandon();
            return Err(self.label(error));
        }
        if !self.tolerates(Tolerance::OPEN_FREE) {
            self.check_or_fail_barrier(self.check_all_closed("free", false))?;
        }
        let outcome = match self.synchronize(Call::Free, &[self]) {
            // A rank's words may be reused once it returns, so the last step is by messages.
            Ok(()) if self.table() == TableKind::Direct => {
                self.local.ranks.rendezvous(Call::Free, Some(self.state()))
            }
            Err(error) if error.class() == ErrorClass::Win => self.release_and_wait(),
            outcome => outcome,
        };
        if outcome.is_err() {
            self.abandon();
        } else if self.life.compare_exchange(LIVE, FREED, Relaxed, Relaxed).is_ok() {
            self.progress().protocol().close(self.state().id);
            one_sided::withdraw(&self.local, true);
            self.state().failure.get_or_init(|| Error::new(ErrorClass::Win, "it has been freed"));
            self.close_epochs();
        }
        self.labelled(outcome.and_then(|()| self.state().take_refusal()))
    }

    /// Joins ranks that have released the window.
    #[cold]
    fn release_and_wait(&self) -> Result<()> {
        let (progress, state) = (self.progress(), self.state());
        progress.protocol().announce_release(&progress.channel, state.id);
        let what = || format!("the other ranks to free or drop {}", state.label());
        progress.wait_for_arrival(self.local.waiting(&what), |protocol| {
            protocol.check_releases_will_come(state.id)?;
            Ok(state.is_released_by_all.load(Relaxed).then_some(()))
        })
    }

    /// Gives up this rank's share without waiting, so that ranks may end their windows in any order.
    /// The window goes on serving the others, and is freed when all have released it, in some later
    /// call of the engine's. With an epoch open, or at the engine's end, it is abandoned instead.
    /// Either way `on_end` then runs, and may drop the memory. It sends a packet to each rank. Local.
    pub fn release(self, on_end: impl FnOnce(&Self) + Send + 'static) {
        let is_live = self.check_usable();
        let is_live = is_live.and_then(|()| self.check_all_closed("release", false)).is_ok();
        if !is_live {
            self.abandon();
        }
        let (engine, id) = (self.engine().clone(), self.state().id);
        let (progress, released) =
            (&engine.progress, Released { window: self, on_end: Some(on_end) });
        if is_live {
            progress.protocol().announce_release(&progress.channel, id);
        }
        keep_until_all_have_left(&engine, id, released);
    }

    /// Gives the window up without waiting for anyone, and makes the other ranks' calls on it fail.
    /// Afterwards the engine touches neither its memory nor the buffers of its fetches. Where the host
    /// has one-sided transfers, it does wait for those, and for ranks that have used them on it. Local.
    #[cold]
    pub fn abandon(&self) {
        let channel = &self.progress().channel;
        if channel.is_forked_child() || self.life.load(Relaxed) != LIVE {
            return;
        }
        one_sided::drain(&self.local);
        let mut protocol = self.progress().protocol();
        let is_first = self.life.compare_exchange(LIVE, ABANDONED, Relaxed, Relaxed).is_ok();
        let served = is_first.then(|| protocol.abandon(channel, self.state().id)).flatten();
        drop(protocol);
        self.checker.as_ref().inspect(|checker| checker.await_other_threads());
        if !is_first {
            return;
        }
        one_sided::withdraw(&self.local, false);
        self.close_epochs();
        // Local peers go on loading and storing until they have heard.
        if self.memory.placement.location.is_some() {
            channel.arena().quarantine(self.base());
        }
        for region in served.iter().flat_map(|served| served.regions.iter()) {
            channel.arena().quarantine(std::ptr::without_provenance(region.addresses.start));
        }
    }

    /// Whether the window has ended in order, so that no peer touches its memory any more. Local.
    pub fn is_freed(&self) -> bool {
        self.life.load(Relaxed) == FREED || self.state().is_released_by_all.load(Relaxed)
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if self.is_freed() {
            return;
        }
        self.abandon();
        // Quarantined memory may turn to zeros. Those would open locks and complete epochs, or
        // wipe the other ranks' parts of a shared window.
        let is_shared = self.flavor() == Flavor::Shared;
        self.memory.control.is_kept = true;
        if let Some(mut block) = self.memory.placement.allocation.take() {
            block.is_kept = is_shared;
            keep_until_all_have_left(self.engine(), self.state().id, block);
        }
    }
}

fn keep_until_all_have_left(engine: &Engine, window: u64, memory: impl Send + 'static) {
    let progress = &engine.progress;
    if progress.channel.is_forked_child() {
        return;
    }
    let mut protocol = progress.protocol();
    // An engine that has ended would never drop it.
    if progress.check().is_ok() {
        protocol.departures.keep(window, Box::new(memory));
    }
    drop(protocol);
    progress.poll();
    progress.drop_unneeded();
}

struct Released<F: FnOnce(&Window)> {
    window: Window,
    on_end: Option<F>,
}

impl<F: FnOnce(&Window)> Drop for Released<F> {
    fn drop(&mut self) {
        if self.window.is_freed() {
            one_sided::withdraw(&self.window.local, true);
        } else {
            self.window.abandon();
        }
        if let Some(on_end) = self.on_end.take() {
            on_end(&self.window);
        }
    }
}
