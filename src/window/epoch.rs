//! The operations of an open epoch.
//!
//! The engine is done with an origin buffer when the call returns. A result buffer is in use until
//! its request completes: a blocking fetch waits for that, and a deferred one borrows the buffer
//! for longer than the epoch.

use std::marker::PhantomData;
use std::ops::Deref;

use super::operand::{Operand, TargetElements};
use super::{Displacement, Endpoint, Invariant, Pending, Sink, Source, Target};
use crate::raw::Request;
use crate::{Plain, Result};

/// Marks the epoch of [`Window::fence`](super::Window::fence).
#[derive(Debug)]
pub enum Fence {}

/// Marks one window's part of a [`fence`](super::fence) over several.
#[derive(Debug)]
pub enum Joint {}

/// Marks the epoch of [`Window::access`](super::Window::access) and
/// [`Window::pscw`](super::Window::pscw).
#[derive(Debug)]
pub enum Access {}

/// Marks the epoch of a lock, which the target takes no part in.
#[derive(Debug)]
pub enum Passive {}

/// An open epoch, of kind [`Fence`], [`Access`] or [`Passive`]: the right to operate on targets.
///
/// Threads may share it. Every operation names the target's rank and then the place in its
/// window, counted in elements. An operation that fails its checks writes nothing.
///
/// Puts and accumulates are complete at the target after a [`flush`](Self::flush) or at the end of
/// the epoch. Fetches come in two forms. The blocking one returns with the data. The deferred one
/// returns a [`Pending`] at once, and keeps its buffer for `'env`, which outlasts the epoch:
///
/// ```compile_fail,E0503
/// let mut window = transom::init().unwrap().allocate::<u8>(1).unwrap();
/// let mut buffer = [0];
/// window.fence(|epoch| {
///     std::mem::forget(epoch.get_deferred(0, 0, &mut buffer)?);
///     Ok(buffer[0]) // too early
/// });
/// ```
///
/// ```compile_fail,E0597
/// let mut window = transom::init().unwrap().allocate::<u8>(1).unwrap();
/// window.fence(|epoch| {
///     let mut buffer = [0]; // gone before the epoch closes
///     epoch.get_deferred(0, 0, &mut buffer)?;
///     Ok(())
/// });
/// ```
#[repr(transparent)]
pub struct Epoch<'env, T: Plain, K = Passive> {
    endpoint: Endpoint<T>,
    env: Invariant<'env>,
    kind: PhantomData<fn() -> K>,
}

impl<'env, T: Plain, K> Epoch<'env, T, K> {
    /// # Safety
    /// Every fetch made through the result is completed or cancelled before `'env` ends.
    #[inline(always)]
    pub(super) unsafe fn of(endpoint: &Endpoint<T>) -> &Self {
        // SAFETY: `Epoch` is transparent.
        unsafe { &*std::ptr::from_ref(endpoint).cast() }
    }

    /// Copies `from` into `rank`'s window. `from` is free again on return. One-sided.
    #[inline(always)]
    pub fn put(&self, rank: usize, at: impl Target<T>, from: impl Source<T>) -> Result<()> {
        let (at, from) = (at.place(), from.readable());
        // SAFETY: `from` is readable for the call, and `buffer` keeps a layout inside it.
        unsafe {
            if at.is_run() && from.is_run() {
                let len = from.len * size_of::<T>();
                self.raw.put_bytes(from.address.cast(), len, rank, at.displacement)
            } else {
                self.raw.put(from.buffer()?, at.target(rank, from.count())?)
            }
        }
    }

    /// Fills `into` from `rank`'s window, and waits for the data. One-sided.
    #[inline(always)]
    pub fn get<'a>(
        &self,
        rank: usize,
        at: impl Target<T>,
        mut into: impl Sink<'a, T>,
    ) -> Result<()> {
        let into = into.writable();
        // SAFETY: `fetch_blocking` outlasts the fetch.
        self.raw.fetch_blocking(|_| unsafe { self.start_get(rank, at.place(), into) })
    }

    /// One element of `rank`'s window. Unlike [`load`](Self::load), it is not atomic. One-sided.
    #[inline(always)]
    pub fn get_value(&self, rank: usize, at: impl Displacement<T>) -> Result<T> {
        let mut value = [T::zeroed()];
        self.get(rank, at.displacement(), &mut value)?;
        Ok(value[0])
    }

    /// Starts to fill `into` from `rank`'s window. One-sided.
    #[inline(always)]
    pub fn get_deferred<B: Sink<'env, T>>(
        &self,
        rank: usize,
        at: impl Target<T>,
        into: B,
    ) -> Result<Pending<'_, B>> {
        // SAFETY: the buffer is lent for `'env`, and given back early only by a finished request.
        Pending::start(&self.raw, into, |into| unsafe {
            self.start_get(rank, at.place(), into.writable())
        })
    }

    /// # Safety
    /// `into` stays writable, and unused, until the request completes or the window is abandoned.
    #[inline(always)]
    unsafe fn start_get(
        &self,
        rank: usize,
        at: TargetElements<T>,
        into: Operand<T>,
    ) -> Result<Request> {
        if at.is_run() && into.is_run() {
            let len = into.len * size_of::<T>();
            self.raw.get_bytes(into.address.cast(), len, rank, at.displacement)
        } else {
            self.raw.get(into.buffer()?, at.target(rank, into.count())?)
        }
    }

    /// Runs `body` in the same epoch, and returns when every fetch is complete. So its deferred
    /// fetches need their buffers only for this call, and a function that is given an epoch can
    /// batch fetches into its own variables. One-sided.
    ///
    /// ```
    /// fn gather(epoch: &transom::Epoch<u32>, places: &[usize]) -> transom::Result<Vec<u32>> {
    ///     let mut values = vec![0; places.len()];
    ///     epoch.batch(|batch| {
    ///         for (&place, value) in places.iter().zip(values.chunks_mut(1)) {
    ///             batch.get_deferred(0, place, value)?;
    ///         }
    ///         Ok(())
    ///     })?;
    ///     Ok(values)
    /// }
    ///
    /// let mut window = transom::init()?.create(vec![5, 6, 7])?;
    /// assert_eq!(window.lock_all(|epoch| gather(epoch, &[2, 0]))?, [7, 5]);
    /// # Ok::<(), transom::Error>(())
    /// ```
    ///
    /// A buffer cannot be read before the batch has ended:
    ///
    /// ```compile_fail,E0503
    /// let window = transom::init().unwrap().allocate::<u8>(1).unwrap().into_open().unwrap();
    /// let mut buffer = [0];
    /// window.batch(|batch| {
    ///     batch.get_deferred(0, 0, &mut buffer)?;
    ///     Ok(buffer[0])
    /// });
    /// ```
    #[inline]
    pub fn batch<'batch, R>(
        &self,
        body: impl FnOnce(&Epoch<'batch, T, K>) -> Result<R>,
    ) -> Result<R> {
        let mut value = None;
        // SAFETY: `fetch_all` completes or cancels every fetch, and `'batch` outlasts this call.
        let batch = unsafe { Epoch::of(self) };
        self.raw.fetch_all(|_| body(batch).map(|result| value = Some(result)))?;
        Ok(value.expect("the body has run"))
    }
}

impl<T: Plain> Epoch<'_, T, Fence> {
    /// Ends one step and begins the next with a single synchronisation. Every rank's operations so
    /// far are complete on return, and the next step's may already be arriving, so alternate
    /// between two places. It fails if another rank has left the epoch. Collective.
    #[inline]
    pub fn fence(&self) -> Result<()> {
        self.raw.fence_step()
    }
}

impl<T: Plain> Epoch<'_, T, Passive> {
    /// Completes this rank's earlier operations on `rank`, there and here. One-sided.
    ///
    /// Only a lock's epoch has it:
    ///
    /// ```compile_fail,E0599
    /// let mut window = transom::init().unwrap().allocate::<u8>(1).unwrap();
    /// window.fence(|epoch| epoch.flush(0));
    /// ```
    #[inline(always)]
    pub fn flush(&self, rank: usize) -> Result<()> {
        self.raw.flush(rank)
    }

    /// [`flush`](Self::flush) for every target. One-sided.
    #[inline]
    pub fn flush_all(&self) -> Result<()> {
        self.raw.flush_all()
    }

    /// Completes this rank's earlier fetches from `rank`. One-sided.
    #[inline]
    pub fn flush_local(&self, rank: usize) -> Result<()> {
        self.raw.flush_local(rank)
    }

    /// [`flush_local`](Self::flush_local) for every target. One-sided.
    #[inline]
    pub fn flush_local_all(&self) -> Result<()> {
        self.raw.flush_local_all()
    }
}

impl<T: Plain, K> Deref for Epoch<'_, T, K> {
    type Target = Endpoint<T>;

    #[inline(always)]
    fn deref(&self) -> &Endpoint<T> {
        &self.endpoint
    }
}
