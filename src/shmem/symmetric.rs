//! The handle to symmetric memory, with its checks, its puts and its gets.

use super::segment::Segment;
use super::{Category, Context};
use crate::raw::{self, ErrorClass, Request, racing_copy};
use crate::{Error, Result};
use bytemuck::Pod;
use std::marker::PhantomData;
use std::ops::Range;
use std::ptr::NonNull;

/// An array that every PE has. An index and a PE name an element anywhere in the job.
///
/// Other PEs may write at any time, so even this PE's part is reached by copying.
///
/// ```
/// # fn main() -> transom::Result<()> {
/// # let world = transom::init()?;
/// # let shmem = transom::shmem::Shmem::init(&world)?;
/// let row = shmem.allocate::<f64>(4)?;
/// let next = (shmem.my_pe() + 1) % shmem.n_pes();
/// row.put(1, &[0.5, 1.5], next)?;
/// shmem.quiet()?;
/// assert_eq!(row.get_one(2, next)?, 1.5);
/// # shmem.finalize()
/// # }
/// ```
#[derive(Clone, Copy)]
pub struct Symmetric<'s, T> {
    pub(super) context: Context<'s>,
    pub(super) segment: &'s Segment,
    /// In bytes. From it on, `len` elements lie in the segment.
    pub(super) offset: usize,
    len: usize,
    element: PhantomData<T>,
}

/// How [`Symmetric::put_signal`] and [`Symmetric::signal`] change a signal word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Stores this value.
    Set(u64),
    /// Adds this value.
    Add(u64),
}

impl<'s, T: Pod> Symmetric<'s, T> {
    #[inline(always)]
    pub(super) fn new(
        context: Context<'s>,
        segment: &'s Segment,
        offset: usize,
        len: usize,
    ) -> Self {
        Self { context, segment, offset, len, element: PhantomData }
    }

    /// How many elements each PE has. Local.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no elements. Local.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The handle to some of the elements. Local.
    #[inline]
    pub fn slice(self, range: Range<usize>) -> Result<Self> {
        self.part("slice", range.start, range.end.wrapping_sub(range.start))
    }

    /// The same memory as elements of another type, as many as fit. Local.
    ///
    /// # Panics
    /// If the memory is not aligned for them. An allocation is aligned to 64 bytes.
    #[inline]
    pub fn cast<U: Pod>(self) -> Symmetric<'s, U> {
        assert!(self.as_ptr().cast::<U>().is_aligned(), "the memory is not aligned for that type");
        Symmetric::new(self.context, self.segment, self.offset, self.size() / size_of::<U>())
    }

    /// The handle to these elements and all symmetric memory that follows them without a gap, for
    /// a destination whose length is not known. Local.
    ///
    /// # Safety
    /// As for [`Context::locate`], for whatever is written.
    pub unsafe fn unbounded(self) -> Self {
        Self { len: (self.segment.len - self.offset) / size_of::<T>(), ..self }
    }

    /// The same elements, with PEs numbered as in `context`. Local.
    pub fn on<'c>(self, context: Context<'c>) -> Symmetric<'c, T>
    where
        's: 'c,
    {
        Symmetric { context: Context { shmem: self.context.shmem, ..context }, ..self }
    }

    /// The address of this PE's elements. Local.
    #[inline(always)]
    pub fn as_ptr(self) -> *mut T {
        self.segment.local(self.offset).cast()
    }

    /// Where the elements of `pe` can be loaded and stored: `None` unless it is on this node. Local.
    pub fn ptr(self, pe: usize) -> Result<Option<NonNull<T>>> {
        let pe = self.context.resolve("ptr", pe, self.segment.n_pes)?;
        let address = match pe == self.context.shmem.my_pe() {
            true => Some(self.segment.local(self.offset)),
            false => self.segment.mapped(self.offset, pe),
        };
        Ok(address.and_then(|address| NonNull::new(address.cast())))
    }

    /// A copy of this PE's elements. Local.
    pub fn to_vec(self) -> Vec<T> {
        let mut values = vec![T::zeroed(); self.len];
        self.read(0, &mut values).expect("both have the same length");
        values
    }

    /// Fills `values` from this PE's elements from `index` on. Local.
    #[inline]
    pub fn read(self, index: usize, values: &mut [T]) -> Result<()> {
        let from = self.segment.local(self.offset_of("read", index, values.len())?);
        // SAFETY: the range is checked, and any bytes are a `T`.
        unsafe { racing_copy(values.as_mut_ptr().cast(), from, size_of_val(values)) };
        Ok(())
    }

    /// Stores `values` in this PE's elements from `index` on. Local.
    #[inline]
    pub fn write(self, index: usize, values: &[T]) -> Result<()> {
        let offset = self.writable("write")?.offset_of("write", index, values.len())?;
        // SAFETY: the range is checked.
        unsafe {
            racing_copy(self.segment.local(offset), values.as_ptr().cast(), size_of_val(values))
        };
        Ok(())
    }

    /// Copies `values` to `pe` from `index` on. They have arrived after a quiet. One-sided.
    #[inline(always)]
    pub fn put(self, index: usize, values: &[T], pe: usize) -> Result<()> {
        let pe = self.start_put(index, values, pe)?;
        self.dispatch(pe)
    }

    /// Like [`put`](Self::put), but to another node it may be held back until the next fence,
    /// quiet or wait, and sent with others. One-sided.
    #[inline(always)]
    pub fn put_nbi(self, index: usize, values: &[T], pe: usize) -> Result<()> {
        self.start_put(index, values, pe).map(drop)
    }

    /// [`put_nbi`](Self::put_nbi) as C has it: the checking mode reports a change of `values`
    /// before the next quiet. One-sided.
    ///
    /// # Safety
    /// `values` stays readable until then.
    #[inline(always)]
    pub unsafe fn put_nbi_lent(self, index: usize, values: *const [T], pe: usize) -> Result<()> {
        let issue = || self.put_nbi(index, &*values, pe).map(|()| Default::default());
        self.writable("put")?.segment.window().lending(issue).map(drop)
    }

    /// Puts one element. One-sided.
    #[inline(always)]
    pub fn put_one(self, index: usize, value: T, pe: usize) -> Result<()> {
        self.put(index, &[value], pe)
    }

    /// Puts `values`, and once they have arrived changes the first word of `word` on the same PE,
    /// waking it if it waits. One-sided.
    pub fn put_signal(
        self,
        index: usize,
        values: &[T],
        word: Symmetric<'_, u64>,
        signal: Signal,
        pe: usize,
    ) -> Result<()> {
        word.writable("put_signal")?.offset_of("put_signal", 0, 1)?;
        let target = self.start_put(index, values, pe)?;
        // A notification is ordered only behind the packets of its own window.
        if !std::ptr::eq(self.segment, word.segment) && self.segment.is_asynchronous(target) {
            self.segment.window().flush(target)?;
        }
        word.on(self.context).signal(0, signal, pe)
    }

    /// Fills `values` from `pe`, from `index` on. One-sided.
    #[inline(always)]
    pub fn get(self, index: usize, values: &mut [T], pe: usize) -> Result<()> {
        // SAFETY: the buffer is borrowed until the request is finished.
        self.segment.finish(unsafe { self.start_get(index, values, pe) }?)
    }

    /// Starts a get, whose values are there after a quiet. One-sided.
    ///
    /// # Safety
    /// `values` stays valid and unused until a quiet succeeds or the [`Shmem`](super::Shmem) is gone.
    #[inline(always)]
    pub unsafe fn get_nbi(self, index: usize, values: *mut [T], pe: usize) -> Result<()> {
        self.start_get(index, values, pe).map(drop)
    }

    /// Gets one element. One-sided.
    #[inline(always)]
    pub fn get_one(self, index: usize, pe: usize) -> Result<T> {
        let mut value = [T::zeroed()];
        self.get(index, &mut value, pe)?;
        Ok(value[0])
    }

    /// Sends what is batched for `pe`: a program may compute, or spin, right after a blocking put.
    #[inline(always)]
    pub(super) fn dispatch(self, pe: usize) -> Result<()> {
        if self.context.is_batched { Ok(()) } else { self.segment.dispatch(pe) }
    }

    /// Returns the job's number for `pe`.
    #[inline(always)]
    fn start_put(self, index: usize, values: &[T], pe: usize) -> Result<usize> {
        let (offset, pe) = self.writable("put")?.target("put", index, values.len(), pe)?;
        self.trace(Category::Rma, "put", offset, values.len(), pe);
        // SAFETY: the range is checked.
        unsafe {
            self.segment.window().put_bytes(values.as_ptr().cast(), size_of_val(values), pe, offset)
        }?;
        Ok(pe)
    }

    #[inline(always)]
    pub(super) unsafe fn start_get(
        self,
        index: usize,
        values: *mut [T],
        pe: usize,
    ) -> Result<Request> {
        let (offset, pe) = self.target("get", index, values.len(), pe)?;
        self.trace(Category::Rma, "get", offset, values.len(), pe);
        // SAFETY: the range is checked, and the caller keeps the buffer valid.
        unsafe { self.segment.get(values.cast(), values.len() * size_of::<T>(), None, pe, offset) }
    }

    #[inline(always)]
    fn part(self, routine: &'static str, index: usize, len: usize) -> Result<Self> {
        Ok(Self { offset: self.offset_of(routine, index, len)?, len, ..self })
    }

    /// Where a collective may write `count` elements.
    #[inline]
    pub(super) fn destination(self, routine: &'static str, count: usize) -> Result<*mut u8> {
        Ok(self.segment.local(self.writable(routine)?.offset_of(routine, 0, count)?))
    }

    /// This PE's elements.
    #[inline(always)]
    pub(super) fn bytes(self) -> *mut [u8] {
        std::ptr::slice_from_raw_parts_mut(self.as_ptr().cast(), self.size())
    }

    /// The size in bytes.
    #[inline(always)]
    pub(super) fn size(self) -> usize {
        self.len * size_of::<T>()
    }

    #[inline(always)]
    pub(super) fn writable(self, routine: &'static str) -> Result<Self> {
        if self.segment.writable { Ok(self) } else { Err(read_only(routine, self.as_ptr().addr())) }
    }

    /// The offset in the segment of `count` elements from `index` on.
    #[inline(always)]
    pub(super) fn offset_of(
        self,
        routine: &'static str,
        index: usize,
        count: usize,
    ) -> Result<usize> {
        check_range(routine, index, count, self.len)?;
        Ok(self.offset + index * size_of::<T>())
    }

    /// That offset, and the job's number for `pe`.
    #[inline(always)]
    pub(super) fn target(
        self,
        routine: &'static str,
        index: usize,
        count: usize,
        pe: usize,
    ) -> Result<(usize, usize)> {
        let offset = self.offset_of(routine, index, count)?;
        Ok((offset, self.context.resolve(routine, pe, self.segment.n_pes)?))
    }

    #[inline(always)]
    pub(super) fn trace(
        self,
        category: Category,
        routine: &'static str,
        offset: usize,
        count: usize,
        pe: usize,
    ) {
        let (trace, size) = (&self.context.shmem.trace, count * size_of::<T>());
        // Asking first keeps the closure from being built on the fast path.
        if trace.selects(category) {
            let address = self.segment.local(offset);
            trace.event(category, move || {
                format!("{routine} of {size} bytes at {address:p} on PE {pe}")
            });
        }
    }
}

impl Symmetric<'_, u64> {
    /// Atomically changes the word at `index` on `pe`, and wakes that PE if it waits. One-sided.
    pub fn signal(self, index: usize, signal: Signal, pe: usize) -> Result<()> {
        let (displacement, pe) = self.writable("signal")?.target("signal", index, 1, pe)?;
        self.trace(Category::Atomic, "signal", displacement, 1, pe);
        let signal = match signal {
            Signal::Set(value) => raw::Signal::Set { displacement, value },
            Signal::Add(value) => raw::Signal::Add { displacement, value },
        };
        self.segment.window().notify(pe, signal)
    }
}

#[inline(always)]
pub(super) fn check_range(
    routine: &'static str,
    index: usize,
    count: usize,
    len: usize,
) -> Result<()> {
    if index <= len && count <= len - index {
        Ok(())
    } else {
        Err(out_of_range(routine, index, count, len))
    }
}

#[cold]
fn out_of_range(routine: &str, index: usize, count: usize, len: usize) -> Error {
    let message = format!(
        "{routine} needs {count} elements from index {index} on, but there are {len} in all"
    );
    Error::new(ErrorClass::RmaRange, message)
}

#[cold]
fn read_only(routine: &str, address: usize) -> Error {
    Error::new(
        ErrorClass::Base,
        format!("{routine} would write to {address:#x}, which is read-only"),
    )
}
