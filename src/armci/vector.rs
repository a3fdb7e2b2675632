//! I/O vectors: lists of runs of elements, anywhere in global memory, that move in one call.
//!
//! Every segment is checked before the first one moves. Segments whose destinations are disjoint
//! go as one batch; the batch is completed only before a segment that overlaps one in it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::directory::{Place, Slice};
use super::motion::{Accumulate, Completion, Get, Kind, Motion, Put};
use super::pending::Fetches;
use super::{Armci, GlobalPtr, OwnedBuffer, Pending, Scalar, overlap};
use crate::{Error, ErrorClass, Plain, Result};

/// One run of an I/O vector. A vector's segments may lie in different allocations and ranks.
///
/// ```
/// use transom::armci::{Armci, IoSegment};
///
/// let world = transom::init()?;
/// let armci = Armci::new(&world)?;
/// let array = armci.malloc::<i32>(4)?;
/// let start = array.ptr(armci.rank())?;
/// let segments = [
///     IoSegment { local: 0, remote: start, len: 3 },
///     IoSegment { local: 3, remote: start.at(2), len: 2 },
/// ];
/// assert!(IoSegment::overlap_remotely(&segments));
///
/// armci.put_vector(&[1, 2, 3, 4, 5], &segments)?;
/// assert_eq!(array.local().to_vec(), [1, 2, 4, 5]);
/// # Ok::<(), transom::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct IoSegment<T> {
    /// The index of its first element in the local buffer.
    pub local: usize,
    /// Its first element in global memory.
    pub remote: GlobalPtr<T>,
    /// The number of elements.
    pub len: usize,
}

impl<T> IoSegment<T> {
    /// Local. Whether two of `segments` share an element of the local buffer, in O(n log n).
    pub fn overlap_locally(segments: &[Self]) -> bool {
        overlap::any(segments.iter().map(Self::local_range))
    }

    /// Local. Whether two of `segments` share a byte of global memory, in O(n log n).
    pub fn overlap_remotely(segments: &[Self]) -> bool {
        overlap::any(segments.iter().map(Self::remote_range))
    }

    fn local_range(&self) -> Range<usize> {
        self.local..self.local.saturating_add(self.len)
    }

    fn remote_range(&self) -> Range<(u64, u32, u64)> {
        let key = |ptr: GlobalPtr<T>| (ptr.allocation, ptr.rank, ptr.offset);
        key(self.remote)..key(self.remote.at(self.len))
    }
}

impl Armci {
    /// One-sided. Puts each segment of `from`. Where segments overlap, the later one wins.
    pub fn put_vector<T: Plain>(&self, from: &[T], segments: &[IoSegment<T>]) -> Result<()> {
        self.write_vector(Put(from), segments, Completion::Blocking)
    }

    /// One-sided. Gets each segment into `to`. Where segments overlap, the later one wins.
    pub fn get_vector<T: Plain>(&self, segments: &[IoSegment<T>], to: &mut [T]) -> Result<()> {
        Get::blocking(to, |get, fetches| {
            self.move_vector(get, segments, Completion::Blocking, fetches)
        })?;
        self.engine().progress()
    }

    /// One-sided. Adds `scale` times each segment of `from`, in order.
    pub fn acc_vector<T: Scalar>(
        &self,
        scale: T,
        from: &[T],
        segments: &[IoSegment<T>],
    ) -> Result<()> {
        self.write_vector(Accumulate(scale, from), segments, Completion::Blocking)
    }

    /// One-sided. Starts a [`put_vector`](Self::put_vector), which the next fence completes.
    pub fn nb_put_vector<T: Plain>(&self, from: &[T], segments: &[IoSegment<T>]) -> Result<()> {
        self.write_vector(Put(from), segments, Completion::AtFence)
    }

    /// One-sided. Starts a [`get_vector`](Self::get_vector).
    pub fn nb_get_vector<T: Plain, B: OwnedBuffer<T>>(
        &self,
        segments: &[IoSegment<T>],
        to: B,
    ) -> Result<Pending<B>> {
        Pending::start(to, |get, fetches| {
            self.move_vector(get, segments, Completion::AtFence, fetches)
        })
    }

    /// One-sided. Starts an [`acc_vector`](Self::acc_vector), which the next fence completes.
    pub fn nb_acc_vector<T: Scalar>(
        &self,
        scale: T,
        from: &[T],
        segments: &[IoSegment<T>],
    ) -> Result<()> {
        self.write_vector(Accumulate(scale, from), segments, Completion::AtFence)
    }

    fn write_vector<T: Plain>(
        &self,
        motion: impl Motion<T>,
        segments: &[IoSegment<T>],
        completion: Completion,
    ) -> Result<()> {
        self.move_vector(motion, segments, completion, &mut Fetches::default())
    }

    fn move_vector<T, M: Motion<T>>(
        &self,
        motion: M,
        segments: &[IoSegment<T>],
        completion: Completion,
        fetches: &mut Fetches,
    ) -> Result<()> {
        let directory = self.directory.borrow();
        let mut in_call_order = true;
        for (index, segment) in segments.iter().enumerate() {
            let place = check_local(segment.local_range().end, motion.local_len())
                .and_then(|()| directory.resolve(segment.remote, segment.len))
                .map_err(|cause| {
                    Error::new(cause.class(), format!("I/O segment {index}: {cause}"))
                })?;
            directory.needs_fence(place);
            in_call_order &= place.slice.is_mapped;
        }
        let cuts = match M::KIND {
            Kind::Put if !in_call_order => overlap::cuts(segments.iter().map(|s| s.remote_range())),
            Kind::Get if !in_call_order => overlap::cuts(segments.iter().map(|s| s.local_range())),
            // Windows keep one origin's accumulates in order.
            _ => Vec::new(),
        };
        let mut cuts = cuts.into_iter().peekable();
        let mut writes = Writes::default();
        for (index, segment) in segments.iter().enumerate() {
            if cuts.next_if_eq(&index).is_some() {
                fetches.finish()?;
                writes.complete()?;
            }
            let place = directory.resolve(segment.remote, segment.len)?;
            motion.run(segment.local, segment.len, place, fetches)?;
            if M::KIND != Kind::Get && !place.slice.is_mapped {
                writes.note(place);
            }
        }
        match completion {
            Completion::Blocking => writes.complete(),
            Completion::AtFence => Ok(()),
        }
    }
}

/// The slices that a batch has written to.
#[derive(Default)]
struct Writes<'a>(BTreeMap<*const Slice, Place<'a>>);

impl<'a> Writes<'a> {
    fn note(&mut self, place: Place<'a>) {
        self.0.entry(place.slice).or_insert(place);
    }

    fn complete(&mut self) -> Result<()> {
        while let Some((_, place)) = self.0.pop_first() {
            place.flush()?;
        }
        Ok(())
    }
}

#[inline]
pub(super) fn check_local(needed: usize, len: usize) -> Result<()> {
    if needed > len {
        return Err(Error::new(
            ErrorClass::Count,
            format!("the transfer needs {needed} elements of a local buffer that has {len}"),
        ));
    }
    Ok(())
}
