//! Fetches in flight: MPI's requests, each holding the buffer that it fills.

use std::fmt;
use std::mem::MaybeUninit;

use crate::Result;
use crate::raw::{self, Request};

/// A deferred fetch into the buffer `B`.
///
/// [`wait`](Self::wait) gives the buffer back, filled, inside the epoch. Or drop the `Pending`,
/// and read the buffer when the epoch has closed.
///
/// ```
/// let mut window = transom::init()?.create(vec![1, 2, 3])?;
/// let mut buffer = [0; 2];
/// window.lock_all(|epoch| {
///     let pending = epoch.get_deferred(0, 1, &mut buffer)?;
///     assert_eq!(pending.wait()?, &[2, 3]);
///     Ok(())
/// })?;
/// # Ok::<(), transom::Error>(())
/// ```
pub struct Pending<'e, B> {
    window: &'e raw::Window,
    request: Request,
    /// Always a reference or a view of one. Wrapped, so that moving it does not claim the memory
    /// that the engine is writing.
    buffer: MaybeUninit<B>,
}

impl<'e, B> Pending<'e, B> {
    #[inline(always)]
    pub(super) fn start(
        window: &'e raw::Window,
        buffer: B,
        fetch: impl FnOnce(&mut B) -> Result<Request>,
    ) -> Result<Self> {
        let mut buffer = MaybeUninit::new(buffer);
        // SAFETY: initialised just above.
        let request = fetch(unsafe { buffer.assume_init_mut() })?;
        Ok(Pending { window, request, buffer })
    }

    /// Waits for the data and gives the buffer back. Local.
    #[inline(always)]
    pub fn wait(self) -> Result<B> {
        self.window.finish_fetch(self.request)?;
        // SAFETY: initialised by `start`, and the engine is done with it.
        Ok(unsafe { self.buffer.assume_init() })
    }

    /// Whether [`wait`](Self::wait) would return at once. Local.
    #[inline]
    pub fn test(&self) -> Result<bool> {
        self.window.engine().test(self.request)
    }

    /// Waits for all the fetches and gives their buffers back, in order. Local.
    pub fn wait_all(fetches: impl IntoIterator<Item = Self>) -> Result<Vec<B>> {
        // All are started before the first is awaited.
        let fetches: Vec<_> = fetches.into_iter().collect();
        fetches.into_iter().map(Self::wait).collect()
    }

    /// Whether all the fetches are complete. Local.
    pub fn test_all(fetches: &[Self]) -> Result<bool> {
        fetches.iter().try_fold(true, |all, fetch| Ok(all && fetch.test()?))
    }

    /// Waits until one of the fetches is complete and gives its index; `None` if there are none.
    /// Local.
    pub fn wait_any(fetches: &[Self]) -> Result<Option<usize>> {
        let wait = |first: &Self| first.window.engine().wait_any(&Self::requests(fetches));
        fetches.first().map(wait).transpose()
    }

    /// The index of a complete fetch, if there is one. Local.
    pub fn test_any(fetches: &[Self]) -> Result<Option<usize>> {
        let test = |first: &Self| first.window.engine().test_any(&Self::requests(fetches));
        fetches.first().map_or(Ok(None), test)
    }

    fn requests(fetches: &[Self]) -> Vec<Request> {
        fetches.iter().map(|fetch| fetch.request).collect()
    }
}

impl<B> fmt::Debug for Pending<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
