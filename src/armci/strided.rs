//! Strided transfers: a patch of a local array to or from a patch of a global one.

use smallvec::SmallVec;

use super::motion::{Accumulate, Completion, Get, Motion, Put};
use super::pending::Fetches;
use super::vector::check_local;
use super::{Armci, GlobalPtr, OwnedBuffer, Pending, Scalar};
use crate::raw::Level;
use crate::{Error, ErrorClass, Plain, Result};

/// The most dimensions that a [`Patch`] can have.
pub const MAX_DIMENSIONS: usize = 8;

/// Indexes the pairs that hold a figure for each side of a transfer.
const LOCAL: usize = 0;
const REMOTE: usize = 1;

/// The shape of a strided transfer, on both sides.
///
/// ```
/// use transom::armci::{Armci, Patch};
///
/// let world = transom::init()?;
/// let armci = Armci::new(&world)?;
/// let matrix = armci.malloc::<i32>(3 * 3)?;
///
/// // Two packed rows of two, into the lower right corner.
/// let corner = matrix.ptr(armci.rank())?.at(3 + 1);
/// armci.put_strided(&[1, 2, 3, 4], corner, &Patch::new(&[2, 2], &[2], &[3])?)?;
/// assert_eq!(matrix.local().to_vec(), [0, 0, 0, 0, 1, 2, 0, 3, 4]);
/// # Ok::<(), transom::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Patch {
    row_len: usize,
    /// The outer dimensions, fastest first, without those of one step.
    levels: [Dimension; MAX_DIMENSIONS - 1],
    depth: usize,
    /// For each side, the elements from its first to its last.
    span: [usize; 2],
}

#[derive(Clone, Copy, Debug)]
struct Dimension {
    count: usize,
    stride: [usize; 2],
}

impl Patch {
    /// Local. `counts[0]` adjacent elements make a row. Dimension `d` above it has `counts[d]`
    /// steps, of `local_strides[d - 1]` elements in the local buffer and `remote_strides[d - 1]`
    /// in global memory.
    #[inline]
    pub fn new(
        counts: &[usize],
        local_strides: &[usize],
        remote_strides: &[usize],
    ) -> Result<Self> {
        let strides = [local_strides.len(), remote_strides.len()];
        if counts.len() > MAX_DIMENSIONS || strides.map(|len| len + 1) != [counts.len(); 2] {
            return Err(misshapen(counts.len(), strides));
        }
        let empty = counts.contains(&0);
        let row_len = if empty { 0 } else { counts[0] };
        let mut patch = Self {
            row_len,
            levels: [Dimension { count: 1, stride: [0; 2] }; MAX_DIMENSIONS - 1],
            depth: 0,
            span: [row_len; 2],
        };
        for (level, &count) in counts[1..].iter().enumerate() {
            let stride = [local_strides[level], remote_strides[level]];
            if !empty && count > 1 && patch.push(Dimension { count, stride }).is_none() {
                return Err(Error::new(
                    ErrorClass::Count,
                    format!(
                        "a patch of {counts:?} with strides {local_strides:?} and {remote_strides:?} overflows"
                    ),
                ));
            }
        }
        Ok(patch)
    }

    #[inline]
    fn push(&mut self, level: Dimension) -> Option<()> {
        for side in [LOCAL, REMOTE] {
            let reach = level.stride[side].checked_mul(level.count - 1)?;
            self.span[side] = self.span[side].checked_add(reach)?;
        }
        // Rows that are adjacent on both sides are one longer row.
        if self.depth == 0 && level.stride == [self.row_len; 2] {
            self.row_len = self.span[LOCAL];
            return Some(());
        }
        self.levels[self.depth] = level;
        self.depth += 1;
        Some(())
    }
}

#[cold]
fn misshapen(counts: usize, [local, remote]: [usize; 2]) -> Error {
    Error::new(
        ErrorClass::Arg,
        format!(
            "a patch takes 1 to {MAX_DIMENSIONS} counts and one stride fewer on each side, \
             not {counts} counts with {local} local and {remote} remote strides"
        ),
    )
}

impl Armci {
    /// One-sided. Puts a patch of `from`. Where rows overlap, the later one wins.
    pub fn put_strided<T: Plain>(&self, from: &[T], to: GlobalPtr<T>, patch: &Patch) -> Result<()> {
        self.write_patch(Put(from), to, patch, Completion::Blocking)
    }

    /// One-sided. Gets a patch into `to`. Where rows overlap, the later one wins.
    pub fn get_strided<T: Plain>(
        &self,
        from: GlobalPtr<T>,
        to: &mut [T],
        patch: &Patch,
    ) -> Result<()> {
        Get::blocking(to, |get, fetches| {
            self.move_patch(get, from, patch, Completion::Blocking, fetches)
        })?;
        self.engine().progress()
    }

    /// One-sided. Adds `scale` times a patch of `from`, atomically for each element.
    pub fn acc_strided<T: Scalar>(
        &self,
        scale: T,
        from: &[T],
        to: GlobalPtr<T>,
        patch: &Patch,
    ) -> Result<()> {
        self.write_patch(Accumulate(scale, from), to, patch, Completion::Blocking)
    }

    /// One-sided. Starts a [`put_strided`](Self::put_strided), which the next fence completes.
    pub fn nb_put_strided<T: Plain>(
        &self,
        from: &[T],
        to: GlobalPtr<T>,
        patch: &Patch,
    ) -> Result<()> {
        self.write_patch(Put(from), to, patch, Completion::AtFence)
    }

    /// One-sided. Starts a [`get_strided`](Self::get_strided).
    pub fn nb_get_strided<T: Plain, B: OwnedBuffer<T>>(
        &self,
        from: GlobalPtr<T>,
        to: B,
        patch: &Patch,
    ) -> Result<Pending<B>> {
        Pending::start(to, |get, fetches| {
            self.move_patch(get, from, patch, Completion::AtFence, fetches)
        })
    }

    /// One-sided. Starts an [`acc_strided`](Self::acc_strided), which the next fence completes.
    pub fn nb_acc_strided<T: Scalar>(
        &self,
        scale: T,
        from: &[T],
        to: GlobalPtr<T>,
        patch: &Patch,
    ) -> Result<()> {
        self.write_patch(Accumulate(scale, from), to, patch, Completion::AtFence)
    }

    fn write_patch<T>(
        &self,
        motion: impl Motion<T>,
        to: GlobalPtr<T>,
        patch: &Patch,
        completion: Completion,
    ) -> Result<()> {
        self.move_patch(motion, to, patch, completion, &mut Fetches::default())
    }

    fn move_patch<T, M: Motion<T>>(
        &self,
        motion: M,
        remote: GlobalPtr<T>,
        patch: &Patch,
        completion: Completion,
        fetches: &mut Fetches,
    ) -> Result<()> {
        check_local(patch.span[LOCAL], motion.local_len())?;
        let directory = self.directory.borrow();
        let place = directory.resolve(remote, patch.span[REMOTE])?;
        directory.needs_fence(place);
        // Both spans fit in memory, so no stride overflows in bytes.
        let mut levels = SmallVec::<[Level; MAX_DIMENSIONS - 1]>::new();
        for &Dimension { count, stride } in &patch.levels[..patch.depth] {
            let [origin_stride, target_stride] =
                stride.map(|stride| (stride * size_of::<T>()) as isize);
            levels.push(Level { count, origin_stride, target_stride });
        }
        // SAFETY: the local span has been checked against the buffer.
        unsafe { motion.rows(patch.row_len, &levels, place, fetches) }?;
        completion.settle(M::KIND, place)
    }
}
