//! Reductions.

use super::Bytes;
use crate::raw::algorithms::{Exchange, allreduce};
use crate::raw::{Element, reduce_local};
use crate::shmem::mailbox::{Call, MAX_MESSAGE, Routine};
use crate::shmem::{Symmetric, Team};
use crate::{ErrorKind, Number, Op, Result};
use smallvec::SmallVec;

/// A large reduction works in pieces that stay in the first-level cache.
const PIECE: usize = 16 << 10;
/// Between nodes, a piece must also be worth its round trip.
const REMOTE_PIECE: usize = 256 << 10;

/// An operation on a type that allows it.
#[derive(Clone, Copy)]
struct Reduction(Element, Op);

impl Reduction {
    /// # Safety
    /// `from` is readable for as many bytes as `into` has.
    unsafe fn combine(self, into: &mut [u8], from: *const u8) {
        let Self(element, op) = self;
        // SAFETY: by the caller's promise, and the type allows the operation.
        unsafe { reduce_local(element, op, into.as_mut_ptr(), from, into.len() / element.extent()) }
    }

    fn by_mail(self, call: &Call<'_>, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the slicing checks the length.
        allreduce(call, bytes, |into, from| unsafe {
            self.combine(into, from[..into.len()].as_ptr())
        })
    }
}

impl Team<'_> {
    /// Combines the PEs' sources, element by element, into the start of `dest` on every PE. All get
    /// the same bits. `dest` may be `source`. Collective.
    pub fn reduce<T: Number>(
        &self,
        op: Op,
        dest: Symmetric<'_, T>,
        source: Symmetric<'_, T>,
    ) -> Result<()> {
        self.reduce_bytes(T::ELEMENT, op, dest.cast(), source.cast())
    }

    /// The greatest of each number over all PEs. No PE returns before all have called.
    pub(in crate::shmem) fn greatest(
        &self,
        routine: Routine,
        numbers: [usize; 2],
    ) -> Result<[usize; 2]> {
        let mut numbers = numbers.map(|number| number as u64);
        self.members.mailbox.call(routine, &[], |call| {
            Reduction(Element::U64, Op::Max).by_mail(call, bytemuck::cast_slice_mut(&mut numbers))
        })?;
        Ok(numbers.map(|number| number as usize))
    }

    fn reduce_bytes(
        &self,
        element: Element,
        op: Op,
        dest: Bytes<'_>,
        source: Bytes<'_>,
    ) -> Result<()> {
        let size = source.len();
        self.call(Routine::Reduce, size, &[size, element as usize, op as usize], |call| {
            let dest = dest.writable("reduce")?.part("reduce", 0, size)?;
            if !op.allows(element) {
                return Err(ErrorKind::Op { op, element }.into());
            }
            if size > MAX_MESSAGE {
                self.synchronize(call)?;
                self.reduce_share(call, Reduction(element, op), dest, source)?;
                return self.synchronize(call);
            }
            let mut bytes = SmallVec::<[u8; 64]>::from_elem(0, size);
            source.read(0, &mut bytes)?;
            Reduction(element, op).by_mail(call, &mut bytes)?;
            dest.write(0, &bytes)
        })
    }

    /// Reduces this PE's share of the elements, and writes the result to all.
    fn reduce_share(
        &self,
        call: &Call<'_>,
        reduction: Reduction,
        dest: Bytes<'_>,
        source: Bytes<'_>,
    ) -> Result<()> {
        let (size, pes) = (source.len(), &self.members.pes);
        let (dest, source) = (dest.on(self.shmem.context()), source.on(self.shmem.context()));
        // Whole cache lines, which also hold whole elements.
        let share = size.div_ceil(call.size()).next_multiple_of(64);
        let (start, end) = (size.min(call.rank() * share), size.min((call.rank() + 1) * share));
        let longest = if self.members.on_one_node { PIECE } else { REMOTE_PIECE };
        let (mut result, mut fetched) = (vec![0; longest.min(end - start)], Vec::new());
        for at in (start..end).step_by(longest) {
            let result = &mut result[..longest.min(end - at)];
            source.get(at, result, pes.world_rank(0))?;
            for pe in pes.iter().skip(1) {
                let theirs = match source.segment.mapped(source.offset + at, pe) {
                    Some(theirs) => theirs,
                    None => {
                        fetched.resize(result.len(), 0);
                        source.get(at, &mut fetched, pe)?;
                        fetched.as_mut_ptr()
                    }
                };
                // SAFETY: either way the piece is there.
                unsafe { reduction.combine(result, theirs) };
            }
            pes.iter().try_for_each(|pe| dest.put_nbi(at, result, pe))?;
        }
        dest.segment.window().flush_all()
    }
}
