//! Non-blocking gets. The handle owns the buffer, so forgetting it leaks the buffer and harms nothing.

use std::sync::{Arc, Weak};

use super::LocalBuffer;
use super::motion::Get;
use super::window::{self, Window};
use crate::raw::{Engine, Request};
use crate::{Plain, Result};

mod sealed {
    pub trait Elements<T> {
        /// The elements, which stay where they are when their owner moves or is forgotten.
        fn elements(&mut self) -> *mut [T];
    }
}

/// A buffer that a non-blocking get can take over: a `Vec` or a [`LocalBuffer`].
pub trait OwnedBuffer<T>: sealed::Elements<T> {}

impl<T: Plain> OwnedBuffer<T> for Vec<T> {}

impl<T> sealed::Elements<T> for Vec<T> {
    fn elements(&mut self) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(self.as_mut_ptr(), self.len())
    }
}

impl<T: Plain> OwnedBuffer<T> for LocalBuffer<'_, T> {}

impl<T: Plain> sealed::Elements<T> for LocalBuffer<'_, T> {
    fn elements(&mut self) -> *mut [T] {
        &raw mut **self
    }
}

/// A get under way. Dropping it waits for the data and discards it.
#[must_use = "the data comes from `wait`"]
pub struct Pending<B> {
    // Dropped before the buffer that it writes to.
    fetches: Fetches,
    buffer: B,
}

impl<B> Pending<B> {
    pub(super) fn start<T>(
        buffer: B,
        start: impl FnOnce(Get<T>, &mut Fetches) -> Result<()>,
    ) -> Result<Self>
    where
        B: OwnedBuffer<T>,
    {
        let mut pending = Self { fetches: Fetches::default(), buffer };
        // SAFETY: nothing reaches or frees the buffer until the fetches beside it have ended.
        let get = unsafe { Get::new(pending.buffer.elements()) };
        start(get, &mut pending.fetches)?;
        Ok(pending)
    }

    /// Local. Whether the data has arrived, so that `wait` will not block.
    pub fn test(&mut self) -> Result<bool> {
        self.fetches.test()
    }

    /// Local. Waits for the data, and returns the buffer that holds it.
    pub fn wait(mut self) -> Result<B> {
        self.fetches.finish()?;
        Ok(self.buffer)
    }
}

/// Fetches under way. Once this has been dropped, none of them writes to its buffer any more.
#[derive(Default)]
pub(super) struct Fetches(Vec<Fetch>);

struct Fetch {
    /// A window that has ended has completed or cancelled its fetches, and the engine says which.
    window: Weak<Window>,
    engine: Engine,
    request: Request,
}

impl Fetches {
    #[inline(always)]
    pub fn push(&mut self, window: &Arc<Window>, request: Request) {
        if !request.is_known_done() {
            let engine = window::raw(window).engine().clone();
            self.0.push(Fetch { window: Arc::downgrade(window), engine, request });
        }
    }

    #[inline]
    pub fn finish(&mut self) -> Result<()> {
        while let Some(Fetch { window, engine, request }) = self.0.pop() {
            match window.upgrade() {
                Some(window) => window::raw(&window).finish_fetch(request),
                None => engine.wait(request),
            }?;
        }
        Ok(())
    }

    fn test(&mut self) -> Result<bool> {
        while let Some(fetch) = self.0.last() {
            if !fetch.engine.test(fetch.request)? {
                return Ok(false);
            }
            self.0.pop();
        }
        Ok(true)
    }
}

impl Drop for Fetches {
    #[inline]
    fn drop(&mut self) {
        // A fetch that fails has been cancelled, which serves as well.
        while self.finish().is_err() {}
    }
}
