//! Puts and gets of evenly spaced elements or blocks of them.

use super::symmetric::check_range;
use super::{Category, Symmetric};
use crate::raw::Level;
use crate::{Error, ErrorClass, Result};
use bytemuck::Pod;

/// The distances between the starts of the elements or blocks of a strided transfer, in elements.
/// Both are at least as long as a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strides {
    /// Where they are written.
    pub dest: usize,
    /// Where they are read.
    pub source: usize,
}

impl Strides {
    /// No gaps on either side.
    pub const CONTIGUOUS: Self = Self { dest: 1, source: 1 };

    /// How many elements `count` of them span in the destination and in the source.
    pub fn spans(self, count: usize) -> Result<(usize, usize)> {
        self.spans_of(Blocks { len: 1, count })
    }

    /// How many elements `blocks` span in the destination and in the source.
    #[inline]
    pub fn spans_of(self, Blocks { len, count }: Blocks) -> Result<(usize, usize)> {
        let span = |stride: usize| match count.min(len) {
            0 => Some(0),
            _ => (count - 1).checked_mul(stride)?.checked_add(len),
        };
        let checked =
            |stride: usize| span(stride).filter(|_| stride >= len && stride as isize >= 0);
        checked(self.dest).zip(checked(self.source)).ok_or_else(|| {
            let (dest, source) = (self.dest as isize, self.source as isize);
            let message = format!(
                "strides must be at least {len} and fit in memory, but are {dest} and {source}, for {count} blocks"
            );
            Error::new(ErrorClass::Arg, message)
        })
    }
}

/// The blocks of a strided transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocks {
    /// The adjacent elements in each.
    pub len: usize,
    /// How many there are.
    pub count: usize,
}

impl<T: Pod> Symmetric<'_, T> {
    /// Puts `count` elements that lie `strides` apart, the first at `index`. One-sided.
    pub fn put_strided(
        self,
        index: usize,
        values: &[T],
        strides: Strides,
        count: usize,
        pe: usize,
    ) -> Result<()> {
        self.put_blocks(index, values, strides, Blocks { len: 1, count }, pe)
    }

    /// Gets `count` elements that lie `strides` apart, the first at `index`. One-sided.
    pub fn get_strided(
        self,
        index: usize,
        values: &mut [T],
        strides: Strides,
        count: usize,
        pe: usize,
    ) -> Result<()> {
        self.get_blocks(index, values, strides, Blocks { len: 1, count }, pe)
    }

    /// Puts blocks whose starts lie `strides` apart, the first at `index`. One-sided.
    #[inline]
    pub fn put_blocks(
        self,
        index: usize,
        values: &[T],
        strides: Strides,
        blocks: Blocks,
        pe: usize,
    ) -> Result<()> {
        let (there, here) = strides.spans_of(blocks)?;
        check_range("put_strided", 0, here, values.len())?;
        let (offset, pe) = self.writable("put_strided")?.target("put_strided", index, there, pe)?;
        self.trace(Category::Rma, "put_strided", offset, blocks.len * blocks.count, pe);
        let (from, level) =
            (values.as_ptr().cast(), level::<T>(blocks, strides.source, strides.dest));
        // SAFETY: the origin's span is checked, and it is only read.
        unsafe {
            self.segment.window().put_strided(from, blocks.size::<T>(), &[level], pe, offset)
        }?;
        self.dispatch(pe)
    }

    /// Gets blocks whose starts lie `strides` apart, the first at `index`. One-sided.
    #[inline]
    pub fn get_blocks(
        self,
        index: usize,
        values: &mut [T],
        strides: Strides,
        blocks: Blocks,
        pe: usize,
    ) -> Result<()> {
        let (here, there) = strides.spans_of(blocks)?;
        check_range("get_strided", 0, here, values.len())?;
        let (offset, pe) = self.target("get_strided", index, there, pe)?;
        self.trace(Category::Rma, "get_strided", offset, blocks.len * blocks.count, pe);
        let (to, level) =
            (values.as_mut_ptr().cast(), level::<T>(blocks, strides.dest, strides.source));
        // SAFETY: both spans are checked, and the buffer is borrowed until the request is finished.
        self.segment
            .finish(unsafe { self.segment.get(to, blocks.size::<T>(), Some(level), pe, offset) }?)
    }
}

impl Blocks {
    /// The bytes in one block. Only where there is no block can that overflow.
    #[inline]
    fn size<T>(self) -> usize {
        self.len.wrapping_mul(size_of::<T>())
    }
}

/// A stride that overflows in bytes has passed the checks only because it is never taken.
#[inline]
fn level<T>(blocks: Blocks, local: usize, remote: usize) -> Level {
    let [origin_stride, target_stride] =
        [local, remote].map(|stride| stride.wrapping_mul(size_of::<T>()) as isize);
    Level { count: if blocks.len == 0 { 0 } else { blocks.count }, origin_stride, target_stride }
}
