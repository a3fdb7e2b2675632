//! Reductions and scans.
//!
//! Short data goes to every rank that needs it, and each combines it for itself. Of longer data
//! each rank combines one share for all. Either way the order of the operands does not depend on
//! who combines them, so all ranks get the same bits.

use super::messages::Messages;
use super::round::{Medium, Round};
use super::shared::{Registered, SHORT, Steps};
use super::signature::Call;
use super::{Communicator, sections, subslice, to_vec};
use crate::error::{Error, ErrorClass, ErrorKind, Result};
use crate::kernel::{self, Element, Op, Strided, racing_copy};
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::slice_from_raw_parts;
use transom_channel::{Location, collective};
use transom_sync::Line;

/// A share is combined in pieces that stay in the first-level cache.
const PIECE: usize = 16 << 10;
/// Data counts as short while a rank would receive at most this much.
const SHORT_TOTAL: usize = 32 << 10;
/// Shares are whole cache lines, which also hold whole elements.
const LINE: usize = 64;

/// Which ranks get the result of a reduction, and whose data is in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    /// `MPI_Allreduce`: every rank gets the combination of all.
    All,
    /// `MPI_Reduce`: only this rank gets it.
    To(usize),
    /// `MPI_Scan`: each rank gets the combination of the ranks up to itself.
    Scan,
    /// `MPI_Exscan`: each rank but the first gets the combination of the ranks before it.
    ExclusiveScan,
}

impl Reduction {
    /// How many ranks, from the first on, make up the result of `rank`.
    #[inline]
    fn operands(self, rank: usize, size: usize) -> usize {
        match self {
            Self::To(root) if root != rank => 0,
            Self::All | Self::To(_) => size,
            Self::Scan => rank + 1,
            Self::ExclusiveScan => rank,
        }
    }
}

impl Communicator {
    /// Replaces each element in `bytes` by the combination of every rank's. All ranks get the same
    /// bits. Collective.
    pub fn allreduce(&self, bytes: &mut [u8], element: Element, op: Op) -> Result<()> {
        self.reduce(Reduction::All, bytes, element, op)
    }

    /// Replaces the elements in `bytes` by this rank's result, if it gets one. Ranks that differ in
    /// the reduction, the length, the element or the operation get an error. Collective.
    pub fn reduce(
        &self,
        reduction: Reduction,
        bytes: &mut [u8],
        element: Element,
        op: Op,
    ) -> Result<()> {
        let bytes: *mut [u8] = bytes;
        // SAFETY: the slice is borrowed for the call, and no peer is given its address to write to.
        unsafe {
            self.run_reduction(
                Plan { reduction, element, op, is_dest_exposed: false },
                bytes.cast(),
                bytes,
            )
        }
    }

    /// [`reduce`](Self::reduce) from `source` to `dest`, which may be the same memory, and which
    /// peers may access meanwhile. On one node it copies nothing that is in registered memory.
    /// Collective.
    ///
    /// # Safety
    /// `source` is readable, and `dest` is writable for as many bytes. After a rank has died or
    /// dropped out, the others on this node may go on writing to a `dest` in registered memory.
    pub unsafe fn reduce_into(
        &self,
        reduction: Reduction,
        dest: *mut u8,
        source: *const [u8],
        element: Element,
        op: Op,
    ) -> Result<()> {
        self.run_reduction(Plan { reduction, element, op, is_dest_exposed: true }, dest, source)
    }

    /// # Safety
    /// As for [`reduce_into`](Self::reduce_into). So it is for the functions below.
    unsafe fn run_reduction(&self, plan: Plan, dest: *mut u8, source: *const [u8]) -> Result<()> {
        let mut round = match plan.reduction {
            Reduction::All => self.round(Call::Allreduce, None),
            Reduction::To(root) => self.rooted_round(Call::Reduce, root),
            Reduction::Scan => self.round(Call::Scan, None),
            Reduction::ExclusiveScan => self.round(Call::ExclusiveScan, None),
        }?;
        round.require(plan.check(source.len()))?;
        round.signature =
            round.signature.with_len(source.len()).with_reduction(plan.element, plan.op);
        sections(source.len()).try_for_each(|range| {
            let (dest, source) = (dest.wrapping_add(range.start), subslice(source, range));
            match &round.medium {
                Medium::Shared(steps) => plan.in_shared_memory(&round, steps, dest, source),
                Medium::Messages(messages) => plan.by_messages(&round, messages, dest, source),
            }
        })
    }
}

#[derive(Clone, Copy)]
struct Plan {
    reduction: Reduction,
    element: Element,
    op: Op,
    /// Whether peers may write straight to the destination.
    is_dest_exposed: bool,
}

impl Plan {
    #[inline]
    fn check(self, len: usize) -> Result<()> {
        let Self { element, op, .. } = self;
        if !op.allows(element) || matches!(op, Op::Replace | Op::NoOp) {
            return Err(ErrorKind::Op { op, element }.into());
        }
        if !len.is_multiple_of(element.extent()) {
            let message = format!("{len} bytes are not a whole number of {element:?}");
            return Err(Error::new(ErrorClass::Count, message));
        }
        Ok(())
    }

    unsafe fn in_shared_memory(
        self,
        round: &Round,
        steps: &Steps,
        dest: *mut u8,
        source: *const [u8],
    ) -> Result<()> {
        let (rank, size, len) = (round.ranks.rank, round.ranks.size(), source.len());
        let operands = self.reduction.operands(rank, size);
        if len <= SHORT && is_short(len, size) {
            return steps.share(round.signature, &[source], 0, || {
                (0..operands).try_for_each(|from| {
                    steps.part(from).map(|part| self.fold_in(dest, part.cast(), len, from))
                })
            });
        }
        let exposed =
            self.is_dest_exposed.then(|| steps.find(slice_from_raw_parts(dest, len))).flatten();
        // A result that cannot go straight to its destination replaces a copy of the source.
        let needs_copy = operands > 0 && exposed.is_none();
        let input = round.require(if needs_copy {
            steps.copy(&[source])
        } else {
            steps.register(&[source])
        })?;
        let output: &Registered = exposed.as_ref().unwrap_or(&input);
        let locations = [input.location, output.location];
        steps.share(round.signature, &[bytemuck::bytes_of(&locations)], 0, || Ok(()))?;
        let share = share_of(rank, size, len);
        let addresses = (0..size).map(|from| {
            let [input, output] = steps.part(from)?.cast::<[Location; 2]>().read_unaligned();
            Ok([steps.attach(from, 0, input)?, steps.attach(from, 1, output)?]
                .map(|start| start.add(share.start)))
        });
        let outcome = addresses.collect::<Result<SmallVec<[_; 16]>>>().map(|addresses| {
            self.combine_share(
                size,
                share.len(),
                |rank| addresses[rank][0],
                |rank| addresses[rank][1],
            );
        });
        steps.close(round.signature, outcome)?;
        if needs_copy {
            racing_copy(dest, output.address, len);
        }
        Ok(())
    }

    unsafe fn by_messages(
        self,
        round: &Round,
        messages: &Messages,
        dest: *mut u8,
        source: *const [u8],
    ) -> Result<()> {
        let (rank, size, len) = (round.ranks.rank, round.ranks.size(), source.len());
        let (operands, mut bytes) = (self.reduction.operands(rank, size), to_vec::<u8>(source));
        if matches!(self.reduction, Reduction::All | Reduction::To(_)) && len <= SHORT_TOTAL {
            collective::allreduce(
                &messages.signed(round.signature),
                &mut bytes,
                |lower, higher| {
                    self.combine(lower.as_mut_ptr(), higher.as_ptr(), len);
                },
            )?;
            racing_copy(dest, bytes.as_ptr(), if operands > 0 { len } else { 0 });
            return Ok(());
        }
        messages.compare(round.signature)?;
        if is_short(len, size) {
            let all = round.gather_bytes(&bytes)?;
            (0..operands)
                .for_each(|from| self.fold_in(dest, all[from * len..].as_ptr(), len, from));
            return Ok(());
        }
        let share = |rank| share_of(rank, size, len);
        let mut parts = messages.alltoall(|to| &bytes[share(to)])?;
        round.check_lengths(&parts, |_| share(rank).len())?;
        let addresses: Vec<_> = parts.iter_mut().map(|part| part.as_mut_ptr()).collect();
        self.combine_share(size, share(rank).len(), |rank| addresses[rank], |rank| addresses[rank]);
        let has_result = |rank| self.reduction.operands(rank, size) > 0;
        let results = messages.alltoall(|to| if has_result(to) { &parts[to] } else { &[] })?;
        round.check_lengths(&results, |from| if operands > 0 { share(from).len() } else { 0 })?;
        for (from, result) in results.iter().enumerate() {
            racing_copy(dest.wrapping_add(share(from).start), result.as_ptr(), result.len());
        }
        Ok(())
    }

    /// Combines `len` bytes of every rank's input, and writes each rank's result to its output,
    /// which may be its input.
    #[inline(never)]
    unsafe fn combine_share(
        self,
        size: usize,
        len: usize,
        input: impl Fn(usize) -> *mut u8,
        output: impl Fn(usize) -> *mut u8,
    ) {
        let mut scratch = MaybeUninit::<[Line<[u8; PIECE]>; 2]>::uninit();
        let total = scratch.as_mut_ptr().cast::<u8>();
        let saved = total.add(PIECE);
        for at in (0..len).step_by(PIECE) {
            let len = PIECE.min(len - at);
            let store = |rank| racing_copy(output(rank).add(at), total, len);
            for rank in 0..size {
                let mut operand = input(rank).add(at);
                if self.reduction == Reduction::ExclusiveScan && rank > 0 {
                    racing_copy(saved, operand, len);
                    operand = saved;
                    store(rank);
                }
                self.fold_in(total, operand, len, rank);
                if self.reduction == Reduction::Scan {
                    store(rank);
                }
            }
            match self.reduction {
                Reduction::All => (0..size).for_each(store),
                Reduction::To(root) => store(root),
                Reduction::Scan | Reduction::ExclusiveScan => {}
            }
        }
    }

    /// Takes the operand of `rank` into a total of the ranks before it.
    #[inline]
    unsafe fn fold_in(self, total: *mut u8, operand: *const u8, len: usize, rank: usize) {
        if rank == 0 { racing_copy(total, operand, len) } else { self.combine(total, operand, len) }
    }

    #[inline]
    unsafe fn combine(self, to: *mut u8, from: *const u8, len: usize) {
        reduce_local(self.element, self.op, to, from, len / self.element.extent());
    }
}

fn is_short(len: usize, size: usize) -> bool {
    len <= LINE || len * size <= SHORT_TOTAL
}

/// The bytes that `rank` combines for all.
fn share_of(rank: usize, size: usize, len: usize) -> Range<usize> {
    let share = len.div_ceil(size).next_multiple_of(LINE);
    len.min(rank * share)..len.min((rank + 1) * share)
}

/// `MPI_Reduce_local`: combines `count` elements of `from` into those of `to`. Local.
///
/// # Safety
/// Both are valid for `count` elements, `element.extent()` bytes apart, and `op` allows `element`.
#[inline]
pub unsafe fn reduce_local(element: Element, op: Op, to: *mut u8, from: *const u8, count: usize) {
    let array = |address| Strided { address, stride: element.extent() as isize };
    let (len, blocks) = match element.size() {
        size if size == element.extent() => (size * count, count.min(1)),
        size => (size, count),
    };
    kernel::reduce_blocks(element, op, array(to), array(from.cast_mut()), len, blocks);
}
