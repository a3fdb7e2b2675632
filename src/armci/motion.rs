//! The three ways in which data moves, behind one trait, so that the contiguous, strided and
//! vector forms are each written once.

use std::mem::MaybeUninit;

use super::Scalar;
use super::directory::Place;
use super::pending::Fetches;
use crate::raw::{self, Level, Op};
use crate::{Plain, Result};

/// The elements that are scaled at a time. They stay in the first-level cache.
const SCRATCH: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Put,
    Get,
    Accumulate,
}

/// An operation together with its local buffer.
pub(super) trait Motion<T> {
    const KIND: Kind;

    fn local_len(&self) -> usize;

    /// Starts to move `len` elements, from index `local` of the buffer.
    fn run(&self, local: usize, len: usize, place: Place, fetches: &mut Fetches) -> Result<()>;

    /// Starts to move rows of `len` elements, from the start of the buffer.
    ///
    /// # Safety
    /// The rows lie in the buffer, and the strides are whole elements and not negative.
    unsafe fn rows(
        &self,
        len: usize,
        levels: &[Level],
        place: Place,
        fetches: &mut Fetches,
    ) -> Result<()>;
}

pub(super) struct Put<'a, T>(pub &'a [T]);

impl<T: Plain> Motion<T> for Put<'_, T> {
    const KIND: Kind = Kind::Put;

    fn local_len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn run(&self, local: usize, len: usize, place: Place, _: &mut Fetches) -> Result<()> {
        let from = &self.0[local..][..len];
        // SAFETY: the slice is readable, and a put is done with it when the call returns.
        unsafe {
            place.raw().put_bytes(
                from.as_ptr().cast(),
                size_of_val(from),
                place.rank,
                place.displacement,
            )
        }
    }

    #[inline]
    unsafe fn rows(
        &self,
        len: usize,
        levels: &[Level],
        place: Place,
        _: &mut Fetches,
    ) -> Result<()> {
        let (from, len) = (self.0.as_ptr().cast(), len * size_of::<T>());
        place.raw().put_strided(from, len, levels, place.rank, place.displacement)
    }
}

/// A scale and the elements to scale.
pub(super) struct Accumulate<'a, T>(pub T, pub &'a [T]);

impl<T: Scalar> Motion<T> for Accumulate<'_, T> {
    const KIND: Kind = Kind::Accumulate;

    fn local_len(&self) -> usize {
        self.1.len()
    }

    #[inline(always)]
    fn run(&self, local: usize, len: usize, place: Place, _: &mut Fetches) -> Result<()> {
        let (scale, window, rank) = (self.0, place.raw(), place.rank);
        match &self.1[local..][..len] {
            from if scale == T::ONE => add(from, window, rank, place.displacement),
            [one] => add(&[one.times(scale)], window, rank, place.displacement),
            from => add_scaled(scale, from, window, rank, place.displacement),
        }
    }

    #[inline]
    unsafe fn rows(
        &self,
        len: usize,
        levels: &[Level],
        place: Place,
        _: &mut Fetches,
    ) -> Result<()> {
        match self.0 == T::ONE {
            true => add_rows(self.1, len, levels, place),
            false => add_scaled_rows(self.0, self.1, len, levels, place),
        }
    }
}

#[inline(always)]
fn add<T: Scalar>(from: &[T], window: &raw::Window, rank: usize, at: usize) -> Result<()> {
    // SAFETY: the slice holds that many such elements, and is free again when the call returns.
    unsafe {
        window.accumulate_elements(from.as_ptr().cast(), from.len(), T::ELEMENT, Op::Sum, rank, at)
    }
}

/// # Safety
/// The rows lie in `from`.
#[inline]
unsafe fn add_rows<T: Scalar>(
    from: &[T],
    len: usize,
    levels: &[Level],
    place: Place,
) -> Result<()> {
    let (from, len, Place { rank, displacement, .. }) =
        (from.as_ptr().cast(), len * size_of::<T>(), place);
    place.raw().accumulate_strided(from, len, levels, T::ELEMENT, Op::Sum, rank, displacement)
}

/// Takes plain values, so that the unscaled path does not lay a `Place` out in memory for it.
#[inline(never)]
fn add_scaled<T: Scalar>(
    scale: T,
    from: &[T],
    window: &raw::Window,
    rank: usize,
    at: usize,
) -> Result<()> {
    let mut scratch = [const { MaybeUninit::uninit() }; SCRATCH];
    from.chunks(SCRATCH).enumerate().try_for_each(|(index, chunk)| {
        let scaled = pack(scale, [chunk].into_iter(), &mut scratch);
        add(scaled, window, rank, at + index * size_of::<[T; SCRATCH]>())
    })
}

/// Short rows are scaled several at a time, and go to the window together.
fn add_scaled_rows<T: Scalar>(
    scale: T,
    from: &[T],
    len: usize,
    levels: &[Level],
    place: Place,
) -> Result<()> {
    let Some((&slowest, faster)) = levels.split_last() else {
        return add_scaled(scale, &from[..len], place.raw(), place.rank, place.displacement);
    };
    let from_step = |step: usize| &from[step * (slowest.origin_stride as usize / size_of::<T>())..];
    let place_of = |step: usize| place.skip::<u8>(step * slowest.target_stride as usize);
    if !faster.is_empty() || len > SCRATCH / 2 {
        return (0..slowest.count).try_for_each(|step| {
            add_scaled_rows(scale, from_step(step), len, faster, place_of(step))
        });
    }
    let (mut scratch, batch) = ([const { MaybeUninit::uninit() }; SCRATCH], SCRATCH / len);
    (0..slowest.count).step_by(batch).try_for_each(|first| {
        let count = batch.min(slowest.count - first);
        let scaled =
            pack(scale, (first..first + count).map(|row| &from_step(row)[..len]), &mut scratch);
        let packed = Level { count, origin_stride: (len * size_of::<T>()) as isize, ..slowest };
        // SAFETY: that many rows have just been packed.
        unsafe { add_rows(scaled, len, &[packed], place_of(first)) }
    })
}

/// Scales `rows` and packs them into `scratch`, which they fit in.
#[inline(always)]
fn pack<'r, 's, T: Scalar>(
    scale: T,
    rows: impl Iterator<Item = &'r [T]>,
    scratch: &'s mut [MaybeUninit<T>],
) -> &'s [T] {
    let mut len = 0;
    for row in rows {
        for (scaled, value) in scratch[len..][..row.len()].iter_mut().zip(row) {
            scaled.write(value.times(scale));
        }
        len += row.len();
    }
    // SAFETY: the loops have written that many elements.
    unsafe { std::slice::from_raw_parts(scratch.as_ptr().cast(), len) }
}

pub(super) struct Get<T>(*mut [T]);

impl<T> Get<T> {
    /// # Safety
    /// The buffer is writable, and left alone until every `Fetches` used with this has been dropped.
    pub unsafe fn new(buffer: *mut [T]) -> Self {
        Self(buffer)
    }

    /// Runs the fetches that `start` starts into `buffer`, to their end.
    #[inline]
    pub fn blocking(
        buffer: &mut [T],
        start: impl FnOnce(Self, &mut Fetches) -> Result<()>,
    ) -> Result<()> {
        let mut fetches = Fetches::default();
        start(Self(buffer), &mut fetches)?;
        fetches.finish()
    }
}

impl<T: Plain> Motion<T> for Get<T> {
    const KIND: Kind = Kind::Get;

    fn local_len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn run(&self, local: usize, len: usize, place: Place, fetches: &mut Fetches) -> Result<()> {
        assert!(local <= self.0.len() && len <= self.0.len() - local);
        let (to, len) = (self.0.cast::<T>().wrapping_add(local).cast(), len * size_of::<T>());
        // SAFETY: the range is in the buffer, which outlives `fetches`, and any bytes are a `T`.
        let request = unsafe { place.raw().get_bytes(to, len, place.rank, place.displacement) }?;
        fetches.push(&place.entry.window, request);
        Ok(())
    }

    #[inline]
    unsafe fn rows(
        &self,
        len: usize,
        levels: &[Level],
        place: Place,
        fetches: &mut Fetches,
    ) -> Result<()> {
        let (to, len) = (self.0.cast(), len * size_of::<T>());
        let request = place.raw().get_strided(to, len, levels, place.rank, place.displacement)?;
        fetches.push(&place.entry.window, request);
        Ok(())
    }
}

/// When a write has to be in place at its target.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Completion {
    /// Before this rank's next operation.
    Blocking,
    AtFence,
}

impl Completion {
    #[inline(always)]
    pub fn settle(self, kind: Kind, place: Place) -> Result<()> {
        if self == Self::Blocking && kind != Kind::Get && !place.slice.is_mapped {
            return place.flush();
        }
        Ok(())
    }
}
