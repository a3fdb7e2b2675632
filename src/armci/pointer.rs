//! Global pointers: plain data that names an element of some rank's slice, on any rank.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

/// The place of a `T` in global memory.
///
/// It means the same on every rank, and is [`Pod`], so it can be put, broadcast or sent like any
/// other data. It is checked at each use: a pointer that is out of range, or whose allocation is
/// gone, gives an error.
#[repr(C)]
pub struct GlobalPtr<T> {
    /// Never reused within a job. Zero is the null pointer.
    pub(super) allocation: u64,
    pub(super) rank: u32,
    /// The same rank in the allocation's window, which saves each use a look-up.
    pub(super) member: u32,
    /// Bytes from the start of the rank's slice. It sticks at `u64::MAX` once it has overflowed.
    pub(super) offset: u64,
    element: PhantomData<fn() -> T>,
}

impl<T> GlobalPtr<T> {
    /// Points nowhere. Zeroed memory holds this.
    pub const NULL: Self = Self::new(0, 0, 0);

    pub(super) const fn new(allocation: u64, rank: usize, member: usize) -> Self {
        Self {
            allocation,
            rank: rank as u32,
            member: member as u32,
            offset: 0,
            element: PhantomData,
        }
    }

    /// The start of the same slice.
    pub(super) fn start(self) -> Self {
        Self { offset: 0, ..self }
    }

    /// Local. The world rank whose memory this points into.
    #[inline]
    pub fn rank(self) -> usize {
        self.rank as usize
    }

    /// Local. The pointer `index` elements further on.
    #[inline]
    #[must_use]
    pub fn at(self, index: usize) -> Self {
        let bytes = index.saturating_mul(size_of::<T>()) as u64;
        Self { offset: self.offset.saturating_add(bytes), ..self }
    }

    /// Local. The pointer `elements` further on, or back. One that steps before the start of its
    /// slice stays invalid.
    #[must_use]
    pub fn offset(self, elements: isize) -> Self {
        let moved = elements
            .checked_mul(size_of::<T>() as isize)
            .and_then(|bytes| self.offset.checked_add_signed(bytes as i64))
            .filter(|_| self.offset != u64::MAX);
        Self { offset: moved.unwrap_or(u64::MAX), ..self }
    }

    /// Local. The same place, holding another type.
    pub fn cast<U>(self) -> GlobalPtr<U> {
        GlobalPtr {
            offset: self.offset,
            ..GlobalPtr::new(self.allocation, self.rank(), self.member as usize)
        }
    }
}

impl<T> Clone for GlobalPtr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for GlobalPtr<T> {}

impl<T> PartialEq for GlobalPtr<T> {
    fn eq(&self, other: &Self) -> bool {
        (self.allocation, self.rank, self.offset) == (other.allocation, other.rank, other.offset)
    }
}

impl<T> Eq for GlobalPtr<T> {}

impl<T> fmt::Debug for GlobalPtr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (allocation, rank, offset) = (self.allocation, self.rank, self.offset);
        write!(f, "GlobalPtr({allocation:#x}, rank {rank}, byte {offset})")
    }
}

// SAFETY: integers without padding; every use checks their values.
unsafe impl<T> Zeroable for GlobalPtr<T> {}
// SAFETY: it is `repr(C)` and `Copy`, and any bits are valid for its integers.
unsafe impl<T: 'static> Pod for GlobalPtr<T> {}

/// The slice that a pointer lies in, from [`Armci::lookup`](super::Armci::lookup).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent<T> {
    /// The slice's first element.
    pub start: GlobalPtr<T>,
    /// The number of whole elements in the slice.
    pub len: usize,
    /// The number of whole elements before the pointer.
    pub index: usize,
}
