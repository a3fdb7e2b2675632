//! Private buffers from registered memory, with guard bytes around each and a ledger of them all.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::ptr::NonNull;

use super::Armci;
use super::window::{ALIGNMENT, bytes_of};
use crate::raw::ErrorClass;
use crate::{Error, Plain, Result};

/// Lies just before and just after each buffer.
const GUARD: [u8; ALIGNMENT] = [0xA5; ALIGNMENT];

/// The live buffers, by address.
pub(super) type Ledger = BTreeMap<usize, LiveBuffer>;

/// A [`LocalBuffer`] that has not been freed. It prints as one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LiveBuffer {
    /// The address of its first element.
    pub address: usize,
    /// Its size in bytes.
    pub bytes: usize,
    /// The call that allocated it.
    pub allocated_at: &'static Location<'static>,
}

impl LiveBuffer {
    /// The addresses of its guards, and the names of their sides.
    fn guards(&self) -> [(*mut [u8; ALIGNMENT], &'static str); 2] {
        [(self.address - GUARD.len(), "before"), (self.address + self.bytes, "after")]
            .map(|(address, side)| (std::ptr::with_exposed_provenance_mut(address), side))
    }
}

impl fmt::Display for LiveBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {:#x}, allocated at {}", self.bytes, self.address, self.allocated_at)
    }
}

/// A zeroed slice of registered memory, aligned to 64 bytes, that no global pointer reaches.
pub struct LocalBuffer<'a, T> {
    armci: &'a Armci,
    elements: NonNull<[T]>,
}

impl Armci {
    /// Local. Allocates `len` elements of registered memory.
    #[track_caller]
    pub fn malloc_local<T: Plain>(&self, len: usize) -> Result<LocalBuffer<'_, T>> {
        let bytes = bytes_of::<T>(len);
        let engine = self.engine();
        let block = engine.alloc_mem_zeroed(bytes.saturating_add(2 * GUARD.len()), ALIGNMENT)?;
        // SAFETY: the block holds a guard, the elements and another guard.
        let start = unsafe { block.add(GUARD.len()) };
        let live = LiveBuffer {
            address: start.as_ptr().expose_provenance(),
            bytes,
            allocated_at: Location::caller(),
        };
        for (guard, _) in live.guards() {
            // SAFETY: both guards lie in the new block.
            unsafe { guard.write(GUARD) };
        }
        self.ledger.borrow_mut().insert(live.address, live);
        Ok(LocalBuffer { armci: self, elements: NonNull::slice_from_raw_parts(start.cast(), len) })
    }

    /// Local. The local buffers that have not been freed, by address.
    pub fn live_buffers(&self) -> Vec<LiveBuffer> {
        self.ledger.borrow().values().copied().collect()
    }

    /// Local. Checks that unsafe or foreign code has not written just outside a local buffer.
    pub fn check_buffers(&self) -> Result<()> {
        for live in self.ledger.borrow().values() {
            for (guard, side) in live.guards() {
                // SAFETY: a buffer in the ledger is allocated, and no slice covers its guards.
                if unsafe { guard.read() } != GUARD {
                    return Err(Error::new(
                        ErrorClass::Other,
                        format!("memory was overwritten just {side} the local buffer of {live}"),
                    ));
                }
            }
        }
        Ok(())
    }
}

impl<T> Deref for LocalBuffer<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the elements are allocated, initialised and this buffer's alone.
        unsafe { self.elements.as_ref() }
    }
}

impl<T> DerefMut for LocalBuffer<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the elements are allocated and initialised, and `self` is borrowed exclusively.
        unsafe { self.elements.as_mut() }
    }
}

impl<T> Drop for LocalBuffer<'_, T> {
    fn drop(&mut self) {
        let start = self.elements.cast::<u8>();
        self.armci.ledger.borrow_mut().remove(&start.addr().get());
        let engine = self.armci.engine();
        // SAFETY: this is the block from `malloc_local`, and nothing borrows it any more.
        let _ = unsafe { engine.free_mem(start.sub(GUARD.len())) };
    }
}
