//! A window whose epoch is always open, for a data structure to own.

use std::fmt;
use std::ops::Deref;

use super::{Epoch, Passive, Revoke, Window};
use crate::raw::Assertions;
use crate::{Plain, Result};

/// A window in a `lock_all` epoch that lasts until it is closed or dropped.
///
/// It dereferences to that [`Epoch`], so every operation takes `&self` and costs what it does in a
/// closure. Exclusive locks and slices of other ranks wait while it is open. Deferred fetches go in a [`batch`](Epoch::batch).
///
/// ```
/// struct Tickets(transom::OpenWindow<u64>);
///
/// impl Tickets {
///     fn draw(&self) -> transom::Result<u64> {
///         self.0.fetch_add(0, 0, 1)
///     }
/// }
///
/// let tickets = Tickets(transom::init()?.allocate(1)?.into_open()?);
/// assert!(tickets.draw()? < tickets.draw()?);
/// # Ok::<(), transom::Error>(())
/// ```
///
/// Nothing but a batch would complete a deferred fetch in time, so outside one it does not compile:
///
/// ```compile_fail,E0597
/// let window = transom::init().unwrap().allocate::<u8>(1).unwrap().into_open().unwrap();
/// let mut buffer = [0];
/// window.get_deferred(0, 0, &mut buffer);
/// ```
pub struct OpenWindow<T: Plain>(Option<Window<'static, T>>);

impl<T: Plain> Window<'static, T> {
    /// Opens an epoch that can be stored, as [`lock_all_lazily`](Self::lock_all_lazily) does for a
    /// closure. No operation reaches a rank before that rank has called it too, so each may fill its
    /// memory first. Collective.
    pub fn into_open(self) -> Result<OpenWindow<T>> {
        self.raw.barrier()?;
        self.raw.lock_all(Assertions::empty())?;
        Ok(OpenWindow(Some(self)))
    }
}

impl<T: Plain> OpenWindow<T> {
    /// Completes this rank's operations, closes the epoch and gives the window back. One-sided.
    pub fn close(mut self) -> Result<Window<'static, T>> {
        let window = self.0.take().expect("only a close takes the window");
        Revoke(&window.raw).settle(window.raw.unlock_all()).map(|()| window)
    }
}

impl<T: Plain> Deref for OpenWindow<T> {
    type Target = Epoch<'static, T, Passive>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        // SAFETY: `close` consumes `self` when it takes the window, and a fetch into a buffer that
        // is borrowed for `'static` needs no completing.
        unsafe { Epoch::of(self.0.as_ref().unwrap_unchecked()) }
    }
}

impl<T: Plain> Drop for OpenWindow<T> {
    fn drop(&mut self) {
        // In a panic the window abandons itself.
        if let Some(window) = self.0.as_ref().filter(|_| !std::thread::panicking())
            && window.raw.unlock_all().is_err()
        {
            // No caller is left to hear that operations were lost, so the peers must.
            window.raw.abandon();
        }
    }
}

impl<T: Plain> fmt::Debug for OpenWindow<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OpenWindow").field(&***self).finish()
    }
}
