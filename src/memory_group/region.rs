//! Regions: private copies of a range of the global array, in buffers from a pool.

use std::fmt;
use std::ops::{Deref, DerefMut, Range};

use super::MemoryGroup;
use super::layout::Span;
use crate::raw::{ErrorClass, Request};
use crate::{Error, Plain, Result};

/// Buffers that are not in use. It grows to the most regions that were ever out at once.
pub(super) struct Pool<T> {
    idle: Vec<Vec<T>>,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { idle: Vec::new() }
    }
}

impl<T: Plain> Pool<T> {
    /// A buffer of at least `len` elements, which hold anything: the smallest that fits, or else
    /// a new one in place of the largest.
    #[inline(always)]
    fn take(&mut self, len: usize) -> Result<Vec<T>> {
        match self.idle.pop_if(|last| last.len() == len) {
            Some(buffer) => Ok(buffer),
            None => self.search(len),
        }
    }

    fn search(&mut self, len: usize) -> Result<Vec<T>> {
        let misfit = |index: &usize| {
            let size = self.idle[*index].len();
            (size < len, size.abs_diff(len))
        };
        let best = (0..self.idle.len()).min_by_key(misfit);
        match best.map(|index| self.idle.swap_remove(index)) {
            Some(buffer) if buffer.len() >= len => Ok(buffer),
            _ => bytemuck::try_zeroed_vec(len).map_err(|()| {
                Error::new(
                    ErrorClass::NoMem,
                    format!(
                        "no memory for a region of {} bytes",
                        len.saturating_mul(size_of::<T>())
                    ),
                )
            }),
        }
    }
}

impl<T> fmt::Display for Pool<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes: usize = self.idle.iter().map(|buffer| size_of_val(&buffer[..])).sum();
        write!(f, "pool: {} idle buffers, {bytes} bytes", self.idle.len())
    }
}

/// A copy of a range of the array, to read. Dropping it releases it.
pub struct Region<'a, T: Plain> {
    group: &'a MemoryGroup<T>,
    span: Span<'a>,
    buffer: Vec<T>,
}

/// A range of the array, to write. Dropping it writes it back, like [`release`](Self::release),
/// except during a panic, when the array is left as it was.
#[must_use = "the region is released when this is dropped"]
pub struct RegionMut<'a, T: Plain> {
    region: Region<'a, T>,
    to_write_back: bool,
    locked: bool,
}

impl<T: Plain> MemoryGroup<T> {
    /// One-sided. Copies `range` for reading. It takes no lock.
    pub fn obtain_readonly(&self, range: Range<usize>) -> Result<Region<'_, T>> {
        let mut region = self.region(range)?;
        region.fetch()?;
        Ok(region)
    }

    /// One-sided. Gives a zeroed buffer that replaces all of `range` when it is released. It takes
    /// no lock.
    pub fn obtain_writeonly(&self, range: Range<usize>) -> Result<RegionMut<'_, T>> {
        let mut region =
            RegionMut { region: self.region(range)?, to_write_back: true, locked: false };
        region.fill(T::zeroed());
        Ok(region)
    }

    /// One-sided. Locks `range` against overlapping read-write regions until it is released, and
    /// copies it. To overlap one that this rank holds is an error.
    pub fn obtain_readwrite(&self, range: Range<usize>) -> Result<RegionMut<'_, T>> {
        let mut region =
            RegionMut { region: self.region(range)?, to_write_back: false, locked: false };
        if !region.is_empty() {
            self.locks.acquire(&self.data, region.region.span)?;
            region.locked = true;
        }
        region.region.fetch()?;
        region.to_write_back = true;
        Ok(region)
    }

    #[inline(always)]
    fn region(&self, range: Range<usize>) -> Result<Region<'_, T>> {
        let span = self.layout.span(range)?;
        let buffer = self.pool.borrow_mut().take(span.len())?;
        Ok(Region { group: self, span, buffer })
    }
}

impl<T: Plain> Region<'_, T> {
    /// Local. The global offsets that it covers.
    pub fn range(&self) -> Range<usize> {
        self.span.start..self.span.end
    }

    /// Asks all owners at once, and then waits for them.
    #[inline(always)]
    fn fetch(&mut self) -> Result<()> {
        let (buffer, span) = (self.buffer.as_mut_ptr(), self.span);
        // SAFETY: no epoch changes. The pieces lie in the buffer, any bytes are a `T`, and nothing
        // writes to it once the wait has ended.
        unsafe {
            self.group.data.raw().fetch_blocking(
                #[inline(always)]
                |data| {
                    let mut is_under_way = false;
                    for piece in span.pieces() {
                        let (to, len) = (
                            buffer.add(piece.in_region.start),
                            piece.in_region.len() * size_of::<T>(),
                        );
                        is_under_way |= !data
                            .get_bytes(to.cast(), len, piece.rank, piece.in_part)?
                            .is_known_done();
                    }
                    if is_under_way {
                        data.fetch_all(|_| Ok(()))?;
                    }
                    Ok(Request::DONE)
                },
            )
        }
    }
}

impl<T: Plain> Deref for Region<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.buffer[..self.span.len()]
    }
}

impl<T: Plain> Drop for Region<'_, T> {
    fn drop(&mut self) {
        self.group.pool.borrow_mut().idle.push(std::mem::take(&mut self.buffer));
    }
}

impl<T: Plain> RegionMut<'_, T> {
    /// Local. The global offsets that it covers.
    pub fn range(&self) -> Range<usize> {
        self.region.range()
    }

    /// One-sided. Writes the region back, completes that, and unlocks it.
    pub fn release(mut self) -> Result<()> {
        self.finish()
    }

    fn finish(&mut self) -> Result<()> {
        let Region { group, span, .. } = self.region;
        let mut written = Ok(());
        if std::mem::take(&mut self.to_write_back) {
            written = group
                .scatter(&self.region, span, |rank, at, values| group.data.put(rank, at, values));
        }
        if std::mem::take(&mut self.locked) {
            group.locks.release(&group.data, span)?;
        }
        written
    }
}

impl<T: Plain> Deref for RegionMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.region
    }
}

impl<T: Plain> DerefMut for RegionMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.region.buffer[..self.region.span.len()]
    }
}

impl<T: Plain> Drop for RegionMut<'_, T> {
    fn drop(&mut self) {
        self.to_write_back &= !std::thread::panicking();
        if let Err(failure) = self.finish() {
            let unreported = &self.region.group.unreported;
            unreported.set(unreported.take().or(Some(failure)));
        }
    }
}
