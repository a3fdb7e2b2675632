//! Opening and closing epochs around closures: fences, and post, start, complete and wait.
//!
//! An epoch closes whatever its closure returns, except a peer's death. Then, or if the closure
//! panics or the close breaks off, the window is abandoned, so that no fetch can land in a buffer
//! whose borrow has ended.

use std::fmt::Display;
use std::marker::PhantomData;

use super::{Access, Endpoint, Epoch, Fence, Revoke, Window};
use crate::raw::{self, Assertions, FenceEpoch};
use crate::{Error, ErrorClass, ErrorKind, Group, Plain, Result};

impl<T: Plain, E: From<Error> + Display> Window<'_, T, E> {
    /// Runs `body` between two fences. Its operations start after their targets have entered, and
    /// all ranks' operations on this rank are complete on return. Collective.
    ///
    /// If `body` fails on one rank, the epoch ends with an error on all.
    ///
    /// For a loop, stay inside and call [`Epoch::fence`], which synchronises once a step.
    ///
    /// ```
    /// let world = transom::init()?;
    /// let mut ranks = world.allocate::<usize>(world.size())?;
    /// ranks.fence(|epoch| epoch.put(0, world.rank(), &[world.rank() + 1]))?;
    /// if world.rank() == 0 {
    ///     assert!(ranks.local().to_vec().into_iter().eq(1..=world.size()));
    /// }
    /// # Ok::<(), transom::Error>(())
    /// ```
    ///
    /// There is no operation outside an epoch:
    ///
    /// ```compile_fail,E0599
    /// let mut window = transom::init().unwrap().allocate::<u8>(1).unwrap();
    /// window.put(0, 0, &[1]);
    /// ```
    ///
    /// No epoch outlives its scope:
    ///
    /// ```compile_fail,E0521
    /// let mut window = transom::init().unwrap().allocate::<u8>(1).unwrap();
    /// let mut kept = None;
    /// window.fence(|epoch| Ok(kept = Some(epoch)));
    /// ```
    ///
    /// And epochs of one window do not overlap:
    ///
    /// ```compile_fail,E0499
    /// let mut window = transom::init().unwrap().allocate::<u8>(1).unwrap();
    /// window.fence(|_| window.lock_all(|_| Ok(())));
    /// ```
    #[inline]
    pub fn fence<'env, R>(
        &mut self,
        body: impl FnOnce(&Epoch<'env, T, Fence>) -> Result<R, E>,
    ) -> Result<R, E> {
        // SAFETY: the window is borrowed mutably, and `fenced` completes or cancels every fetch.
        unsafe { fenced(&[&self.raw], |_| body(Epoch::of(self))) }
    }

    /// Exposes this rank to `origins` and accesses `targets` while `body` runs: MPI's post, start,
    /// complete and wait. It synchronises with those ranks alone.
    ///
    /// ```
    /// let world = transom::init()?;
    /// let (rank, size) = (world.rank(), world.size());
    /// let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    /// let origins = world.group().include(&[previous])?;
    /// let targets = world.group().include(&[next])?;
    /// let mut window = world.allocate::<usize>(1)?;
    /// window.pscw(&origins, &targets, |epoch| epoch.put(next, 0, &[rank]))?;
    /// assert_eq!(window.local()[0].get(), previous);
    /// # Ok::<(), transom::Error>(())
    /// ```
    #[inline]
    pub fn pscw<'env, R>(
        &mut self,
        origins: &Group,
        targets: &Group,
        body: impl FnOnce(&Epoch<'env, T, Access>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.expose(origins, |exposure| exposure.access(targets, body))
    }

    /// Accesses `targets`, each of which [`expose`](Self::expose)s itself to this rank, while
    /// `body` runs: MPI's start and complete. It synchronises with those ranks alone, and if `body`
    /// fails, so do their exposures.
    #[inline]
    pub fn access<'env, R>(
        &mut self,
        targets: &Group,
        body: impl FnOnce(&Epoch<'env, T, Access>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.start(targets, body)
    }

    /// Lets `origins` access this rank, runs `body`, and waits until they have finished: MPI's
    /// post and wait. It synchronises with those ranks alone.
    #[inline]
    pub fn expose<R>(
        &mut self,
        origins: &Group,
        body: impl FnOnce(&mut Exposure<'_, T, E>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.raw.post(origins, Assertions::empty())?;
        let revoke = Revoke(&self.raw);
        let outcome = body(&mut Exposure { endpoint: self, error: PhantomData });
        // A wait that fails before every origin has finished abandons the window by itself.
        std::mem::forget(revoke);
        let closed = match (self.raw.is_exposed(), &outcome) {
            (false, _) => Ok(()),
            (true, Ok(_)) => self.raw.wait(),
            (true, Err(_)) => self.raw.wait_after_error(),
        };
        first_error(outcome, closed)
    }
}

/// Runs `body` in a fence epoch of `windows`.
///
/// # Safety
/// No cells of their peers are borrowed now, or when `body` has returned.
#[inline]
pub(super) unsafe fn fenced<R, E: From<Error> + Display>(
    windows: &[&raw::Window],
    body: impl FnOnce(&FenceEpoch) -> Result<R, E>,
) -> Result<R, E> {
    let end_sharing = || windows.iter().for_each(|window| window.end_sharing());
    end_sharing();
    let epoch = FenceEpoch::open(windows)?;
    let outcome = body(&epoch);
    end_sharing();
    let error =
        outcome.as_ref().err().map(|error| Error::new(ErrorClass::Other, error.to_string()));
    let has_failed_step = epoch.has_failed();
    match epoch.close(error) {
        // The step's error only says that some rank has left, whereas this one says why.
        Err(cause) if has_failed_step && matches!(cause.kind(), ErrorKind::Remote { .. }) => {
            Err(cause.into())
        }
        closed => first_error(outcome, closed),
    }
}

impl<T: Plain> Endpoint<T> {
    /// The window must be borrowed mutably.
    #[inline]
    fn start<'env, R, E: From<Error>>(
        &self,
        targets: &Group,
        body: impl FnOnce(&Epoch<'env, T, Access>) -> Result<R, E>,
    ) -> Result<R, E> {
        // SAFETY: the mutable borrow has ended all borrows of peers' cells, and so does the closure's end.
        let end_sharing = || unsafe { self.raw.end_sharing() };
        end_sharing();
        self.raw.start(targets, Assertions::empty())?;
        self.within(body, |raw, has_failed| {
            end_sharing();
            if has_failed { raw.complete_with_error() } else { raw.complete() }
        })
    }

    /// Runs `body` in the epoch just opened, and closes it. `'env` outlasts this call.
    #[inline(always)]
    pub(super) fn within<'env, K, R, E: From<Error>>(
        &self,
        body: impl FnOnce(&Epoch<'env, T, K>) -> Result<R, E>,
        close: impl FnOnce(&raw::Window, bool) -> Result<()>,
    ) -> Result<R, E> {
        // SAFETY: `closing` completes or cancels every fetch.
        closing(&self.raw, || body(unsafe { Epoch::of(self) }), close)
    }
}

/// Runs `body`, and then `close`, which is told whether it failed. Afterwards no fetch is in flight.
#[inline(always)]
pub(super) fn closing<R, E: From<Error>>(
    window: &raw::Window,
    body: impl FnOnce() -> Result<R, E>,
    close: impl FnOnce(&raw::Window, bool) -> Result<()>,
) -> Result<R, E> {
    let revoke = Revoke(window);
    let outcome = body();
    // A close would pass the half that a death has left off as the whole.
    if outcome.is_err() && window.check().is_err() {
        return outcome;
    }
    let closed = revoke.settle(close(window, outcome.is_err()));
    first_error(outcome, closed)
}

/// The closure's error comes first, as the likely cause of the other.
#[inline(always)]
fn first_error<R, E: From<Error>>(outcome: Result<R, E>, closed: Result<()>) -> Result<R, E> {
    outcome.and_then(|value| Ok(closed.map(|()| value)?))
}

/// The time in which this rank is open to a group of origins. See [`Window::expose`].
pub struct Exposure<'w, T: Plain, E = Error> {
    endpoint: &'w Endpoint<T>,
    error: PhantomData<fn() -> E>,
}

impl<T: Plain, E: From<Error>> Exposure<'_, T, E> {
    /// Whether every origin has finished, so that its data is here. Local.
    pub fn test(&mut self) -> Result<bool> {
        Ok(!self.raw.is_exposed() || self.raw.test()?)
    }

    /// [`Window::access`], while exposed. It synchronises with `targets` alone.
    #[inline]
    pub fn access<'env, R>(
        &mut self,
        targets: &Group,
        body: impl FnOnce(&Epoch<'env, T, Access>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.endpoint.start(targets, body)
    }
}

impl<T: Plain, E> std::ops::Deref for Exposure<'_, T, E> {
    type Target = Endpoint<T>;

    fn deref(&self) -> &Endpoint<T> {
        self.endpoint
    }
}
