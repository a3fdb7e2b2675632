//! Waiting for fetches in such a way that no buffer is written after the wait, however it ends.

use super::Window;
use crate::error::{Error, ErrorClass, Result};
use crate::path::Depth;
use crate::wire::Request;
use std::sync::atomic::Ordering::Relaxed;

/// Abandons a window if its thread unwinds, since a panic must not wait for other ranks.
struct AbandonOnPanic<'a>(&'a Window);

impl Drop for AbandonOnPanic<'_> {
    #[cold]
    fn drop(&mut self) {
        self.0.abandon();
    }
}

impl Window {
    /// Lets `issue` start fetches on this window, and waits for the request that it returns.
    /// After an error or a panic, no fetch that the window had begun writes anything more. One-sided.
    #[inline(always)]
    pub fn fetch_blocking(&self, issue: impl FnOnce(&Self) -> Result<Request>) -> Result<()> {
        let guard = AbandonOnPanic(self);
        let outcome = issue(self).and_then(|request| self.await_fetch(request));
        std::mem::forget(guard);
        outcome.inspect_err(|_| self.end_fetches())
    }

    /// [`fetch_blocking`](Self::fetch_blocking) for a fetch that was started earlier. Local.
    #[inline(always)]
    pub fn finish_fetch(&self, request: Request) -> Result<()> {
        self.fetch_blocking(|_| Ok(request))
    }

    /// [`fetch_blocking`](Self::fetch_blocking), which waits for every fetch that this rank has started
    /// on the window, in any kind of epoch. One-sided.
    pub fn fetch_all(&self, issue: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let refused = self.state().refused_fetches.load(Relaxed);
        self.fetch_blocking(|window| {
            issue(window)?;
            let flushed = self.table.flush(&self.local, None, Depth::Origin);
            self.labelled(flushed.and_then(|()| self.state().take_refusal()))?;
            // Another thread's wait may have reported the refusal, but the data are missing all the same.
            if self.state().refused_fetches.load(Relaxed) != refused {
                let message = "a target has refused a fetch from memory that is not attached";
                return Err(self.label(Error::new(ErrorClass::RmaRange, message)));
            }
            Ok(Request::DONE)
        })
    }

    #[inline(always)]
    fn await_fetch(&self, request: Request) -> Result<()> {
        if !request.is_known_done() {
            self.engine().wait_for_answer(request)?;
        }
        // The program may be spinning on this fetch.
        self.labelled(self.progress().count_poll_then(|| self.state().check()))
    }

    /// Lets the window's fetches finish, or cancels them by abandoning it if they cannot.
    #[cold]
    pub(super) fn end_fetches(&self) {
        let is_usable = self.check_usable();
        if is_usable.and_then(|()| self.table.flush(&self.local, None, Depth::Origin)).is_err() {
            self.abandon();
        }
    }
}
