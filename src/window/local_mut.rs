//! This rank's window memory as a plain slice, for a time in which no one else can touch it.
//!
//! Four things could touch it, and each is ruled out. This rank's own cells and epochs borrow the
//! window, which is borrowed mutably. Other handles and windows on the same memory are counted. A
//! peer's operation needs a lock, or an epoch that this rank is in too. A peer's plain loads and
//! stores need it to be registered as a sharer.

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::Window;
use crate::{Error, ErrorClass, Plain, Result, raw};

/// This rank's memory as a `[T]`. See [`Window::local_mut`].
pub struct LocalMut<'w, T> {
    window: &'w raw::Window,
    /// Not a reference, which would have to stay unique until the end of `drop`.
    elements: std::ptr::NonNull<[T]>,
    borrow: std::marker::PhantomData<&'w mut [T]>,
}

// SAFETY: it stands for a `&mut [T]`, and any thread may release a window's lock.
unsafe impl<T: Plain> Send for LocalMut<'_, T> {}
// SAFETY: `&self` gives only a `&[T]`.
unsafe impl<T: Plain> Sync for LocalMut<'_, T> {}

impl<T: Plain, E> Window<'_, T, E> {
    /// This rank's memory as a plain slice, to compute on in place. Local.
    ///
    /// It holds an exclusive lock on this rank until it is dropped, so it waits for peers that have
    /// this rank locked, and their locks wait for it. It is refused while another handle or window
    /// has the same memory, or a peer has it from [`shared`](super::Endpoint::shared). If this rank has
    /// dropped such a window, it waits until the other ranks have too.
    ///
    /// ```
    /// let mut window = transom::init()?.allocate::<f64>(4)?;
    /// window.local_mut()?.fill(2.0);
    /// window.fence(|epoch| epoch.put(0, 0, &[3.0]))?;
    /// assert_eq!(window.local_mut()?.iter().sum::<f64>(), 9.0);
    /// # Ok::<(), transom::Error>(())
    /// ```
    ///
    /// No epoch opens while the slice lives:
    ///
    /// ```compile_fail,E0499
    /// let mut window = transom::init().unwrap().allocate::<u8>(1).unwrap();
    /// let mut slice = window.local_mut().unwrap();
    /// window.fence(|_| Ok(()));
    /// slice[0] = 1;
    /// ```
    ///
    /// No cell is kept beside it:
    ///
    /// ```compile_fail,E0502
    /// let mut window = transom::init().unwrap().allocate::<u8>(1).unwrap();
    /// let cells = window.local();
    /// let slice = window.local_mut().unwrap();
    /// cells[0].set(slice[0]);
    /// ```
    ///
    /// And the slice does not outlive the lock:
    ///
    /// ```compile_fail,E0716
    /// let mut window = transom::init().unwrap().allocate::<u8>(1).unwrap();
    /// let slice: &[u8] = &window.local_mut().unwrap().split_at(1).0;
    /// println!("{slice:?}");
    /// ```
    #[inline]
    pub fn local_mut(&mut self) -> Result<LocalMut<'_, T>> {
        let window: &raw::Window = &self.raw;
        let is_sole = match &self.parts.endpoint.memory {
            Some(memory) => !memory.is_of_window && memory.handle.is_sole(window)?,
            None => self.parts.handle.is_sole(window)?,
        };
        if !is_sole {
            return Err(aliased(self.rank()));
        }
        window.begin_slice()?;
        let elements = std::ptr::NonNull::slice_from_raw_parts(self.base, self.len);
        Ok(LocalMut { window, elements, borrow: std::marker::PhantomData })
    }
}

#[cold]
fn aliased(rank: usize) -> Error {
    let message = format!(
        "rank {rank} cannot have its window's memory as a slice, since another handle or window has \
         the same memory, or an abandoned window had it"
    );
    Error::new(ErrorClass::Win, message)
}

impl<T> Deref for LocalMut<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: nothing else touches the memory while `self` lives, as the module's docs show.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> DerefMut for LocalMut<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: nothing else touches the memory while `self` lives, as the module's docs show.
        unsafe { self.elements.as_mut() }
    }
}

impl<T> Drop for LocalMut<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if std::thread::panicking() {
            // The peers must not take a half-written array for a whole one.
            return self.window.abandon();
        }
        // SAFETY: every slice was borrowed from `self`. A failure stays with the window for its next call.
        let _ = unsafe { self.window.end_slice() };
    }
}

impl<T: fmt::Debug> fmt::Debug for LocalMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
