//! The windows behind global memory: always open, and addressed in bytes, since a pointer may be
//! cast to any type.

use std::ptr::NonNull;
use std::sync::Arc;

use crate::{Cells, Hints, OpenWindow, Plain, Result, World, raw};

/// Window memory and registered memory are aligned to this many bytes.
pub(super) const ALIGNMENT: usize = 64;

pub(super) type Window = OpenWindow<u8>;

/// The bytes in `len` elements. An overflow saturates, and the allocator then refuses it.
pub(super) fn bytes_of<T>(len: usize) -> usize {
    const {
        assert!(size_of::<T>() > 0, "elements must have a size");
        assert!(align_of::<T>() <= ALIGNMENT, "elements align to at most 64");
    }
    len.saturating_mul(size_of::<T>())
}

/// The same ranks without the program's hints, which describe its own windows.
pub(super) fn without_hints(ranks: &World) -> World {
    ranks.with_hints(Hints::default())
}

/// Collective. Zeroed memory that any rank may address at any time.
pub(super) fn allocate(ranks: &World, bytes: usize) -> Result<Window> {
    without_hints(ranks).allocate(bytes)?.into_open().inspect(follow_armci_rules)
}

/// Tells the checking mode that ARMCI's writes arrive in order, and without a flush.
pub(super) fn follow_armci_rules(window: &Window) {
    // SAFETY: these rules lend no origin.
    unsafe { raw(window).check_by(raw::Rules::Armci) }
}

/// Collective. Another thread that is waiting for a get frees the window when it lets go.
pub(super) fn free(window: Arc<Window>) -> Result<()> {
    Arc::into_inner(window).map_or(Ok(()), |window| window.close()?.free())
}

/// For operations on other types than bytes.
#[inline(always)]
pub(super) fn raw(window: &Window) -> &raw::Window {
    // SAFETY: ARMCI opens and closes no epoch through it, and does not free it.
    unsafe { window.raw() }
}

/// The whole elements in memory that is aligned to [`ALIGNMENT`].
pub(super) fn cast<T: Plain>(bytes: &Cells<u8>) -> &Cells<T> {
    let (base, len) = (NonNull::from(bytes).cast::<T>(), bytes.len() / bytes_of::<T>(1));
    assert!(len == 0 || base.is_aligned(), "global memory is aligned");
    // SAFETY: the elements are aligned and lie in those cells, and any bytes are a `T`.
    unsafe { Cells::at(if len == 0 { NonNull::dangling() } else { base }, len) }
}
