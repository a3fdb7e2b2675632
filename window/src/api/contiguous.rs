//! Operations on contiguous data. On the direct table they inline to the checks and the copy.

use super::Window;
use crate::datatype::Datatype;
use crate::error::{Error, ErrorClass, ErrorKind, Result};
use crate::kernel::{self, Element, Op};
use crate::state::{Action, Buffer, Target, Transfer};
use crate::wire::Request;
use smallvec::SmallVec;
use std::ops::Range;
use std::ptr::{null, null_mut};

/// The operations for one predefined type, the same on all sides. They are one-sided, and one that
/// fails its checks writes nothing. `displacement` counts the target's units, or is an address in a
/// dynamic window.
impl Window {
    /// `MPI_Put` of `len` bytes.
    ///
    /// # Safety
    /// `from` is readable for `len` bytes.
    #[inline(always)]
    pub unsafe fn put_bytes(
        &self,
        from: *const u8,
        len: usize,
        rank: usize,
        displacement: usize,
    ) -> Result<()> {
        self.contiguous(Action::Put, len, [from, null(), null()], rank, displacement).map(drop)
    }

    /// `MPI_Get` of `len` bytes.
    ///
    /// # Safety
    /// `to` is writable for `len` bytes, and left alone, until the operation is complete.
    #[inline(always)]
    pub unsafe fn get_bytes(
        &self,
        to: *mut u8,
        len: usize,
        rank: usize,
        displacement: usize,
    ) -> Result<Request> {
        self.contiguous(Action::Get, len, [null(), to, null()], rank, displacement)
    }

    /// `MPI_Accumulate` of an array of `count` elements.
    ///
    /// # Safety
    /// `from` is readable for them.
    #[inline(always)]
    pub unsafe fn accumulate_elements(
        &self,
        from: *const u8,
        count: usize,
        element: Element,
        op: Op,
        rank: usize,
        displacement: usize,
    ) -> Result<()> {
        let action = Action::Accumulate;
        self.update(action, (element, op), count, (from, null_mut()), rank, displacement).map(drop)
    }

    /// `MPI_Get_accumulate` of an array of `count` elements. [`Op::NoOp`] ignores `from`.
    ///
    /// # Safety
    /// `from` is readable for them; `to` is as for [`get_bytes`](Self::get_bytes). They may overlap.
    #[inline(always)]
    #[expect(clippy::too_many_arguments, reason = "they are MPI's")]
    pub unsafe fn get_accumulate_elements(
        &self,
        from: *const u8,
        to: *mut u8,
        count: usize,
        element: Element,
        op: Op,
        rank: usize,
        displacement: usize,
    ) -> Result<Request> {
        let action = Action::FetchAccumulate;
        self.update(action, (element, op), count, (from, to), rank, displacement)
    }

    /// `MPI_Fetch_and_op`.
    ///
    /// # Safety
    /// As for [`get_accumulate_elements`](Self::get_accumulate_elements) with one element.
    #[inline(always)]
    pub unsafe fn fetch_and_op(
        &self,
        from: *const u8,
        to: *mut u8,
        element: Element,
        op: Op,
        rank: usize,
        displacement: usize,
    ) -> Result<Request> {
        self.get_accumulate_elements(from, to, 1, element, op, rank, displacement)
    }

    /// `MPI_Compare_and_swap`.
    ///
    /// # Safety
    /// `new` and `expected` are readable for one element; `to` is as for
    /// [`get_bytes`](Self::get_bytes). They may overlap.
    #[inline(always)]
    pub unsafe fn compare_and_swap(
        &self,
        new: *const u8,
        expected: *const u8,
        to: *mut u8,
        element: Element,
        rank: usize,
        displacement: usize,
    ) -> Result<Request> {
        #[cold]
        fn refuse(element: Element) -> Error {
            Error::new(ErrorClass::Type, format!("compare-and-swap is not defined for {element:?}"))
        }
        if !element.can_compare_and_swap() {
            return Err(self.label(refuse(element)));
        }
        self.contiguous(
            Action::CompareSwap(element),
            element.size(),
            [new, to, expected],
            rank,
            displacement,
        )
    }

    /// # Safety
    /// The two arrays are as the action's public call asks.
    #[inline(always)]
    unsafe fn update(
        &self,
        action: impl Fn(Element, Op) -> Action,
        (element, op): (Element, Op),
        count: usize,
        (from, to): (*const u8, *mut u8),
        rank: usize,
        displacement: usize,
    ) -> Result<Request> {
        let buffers = [from, to, null()];
        // Counters and sums are most of all single updates. With constants they need no look-ups.
        match (count, op, element) {
            (1, Op::Sum, Element::I64 | Element::U64) => {
                return self.contiguous(action(Element::U64, op), 8, buffers, rank, displacement);
            }
            (1, Op::Sum, Element::F64) => {
                return self.contiguous(action(element, op), 8, buffers, rank, displacement);
            }
            _ => {}
        }
        let action = action(element, op);
        let is_gapless = count == 1 || element.size() == element.extent();
        match count.checked_mul(element.size()) {
            Some(len) if is_gapless && op.allows(element) => {
                self.contiguous(action, len, buffers, rank, displacement)
            }
            _ => {
                let datatype = Datatype::of(element);
                let [from, to] =
                    [from.cast_mut(), to].map(|address| Buffer { address, count, datatype });
                self.update_layouts(
                    from,
                    action.fetches().then_some(to),
                    Target { rank, displacement, count, datatype },
                    op,
                )
            }
        }
    }

    /// # Safety
    /// The origin, the result and the expected value are as the action's public call asks.
    #[inline(always)]
    pub(super) unsafe fn contiguous(
        &self,
        action: Action,
        len: usize,
        [origin, result, expected]: [*const u8; 3],
        rank: usize,
        displacement: usize,
    ) -> Result<Request> {
        let transfer = Transfer::contiguous(action, 0, len, origin, result.cast_mut());
        self.run_transfer(Transfer { expected, ..transfer }, rank, displacement)
    }

    #[inline(never)]
    pub(super) unsafe fn transfer_by_table(
        &self,
        transfer: &mut Transfer,
        rank: usize,
        displacement: usize,
    ) -> Result<Request> {
        self.labelled((|| {
            self.prefetch_target(transfer, rank, displacement);
            self.admit(rank)?;
            if transfer.len == 0 {
                return Ok(Request::DONE);
            }
            (transfer.offset, _) = self.locate(rank, displacement, 0..transfer.len as i128)?;
            // The checking table copies every origin itself.
            let issued = match transfer.result_overlaps_origin() && self.checker.is_none() {
                true => self.transfer_from_copy(transfer, rank),
                false => self.table.transfer(&self.local, rank, transfer),
            };
            issued.inspect_err(|error| self.end_fetches_after(error, transfer.action))
        })())
    }

    #[cold]
    unsafe fn transfer_from_copy(&self, transfer: &mut Transfer, rank: usize) -> Result<Request> {
        let mut operand = SmallVec::<[u8; 32]>::with_capacity(transfer.len);
        kernel::copy(operand.as_mut_ptr(), transfer.origin.address, transfer.len);
        transfer.origin.address = operand.as_mut_ptr();
        self.table.transfer(&self.local, rank, transfer)
    }

    /// An operation that fails half way gives its caller the result buffer back.
    #[cold]
    pub(super) fn end_fetches_after(&self, error: &Error, action: Action) {
        // A range is refused before anything is sent.
        if action.fetches() && error.class() != ErrorClass::RmaRange {
            self.end_fetches();
        }
    }

    /// The byte that `displacement` names at `rank`, and the bytes `span` from it, if the window has them.
    /// Whether those of a dynamic window are attached is for its table to find out.
    #[inline(always)]
    pub(super) fn locate(
        &self,
        rank: usize,
        displacement: usize,
        span: Range<i128>,
    ) -> Result<(usize, Range<usize>)> {
        let super::Shape { size, unit } = self.shape(rank);
        let overflow = || ErrorKind::Displacement { rank, displacement, unit };
        let offset = displacement.checked_mul(unit).ok_or_else(overflow)?;
        let (start, end) = (offset as i128 + span.start, offset as i128 + span.end);
        if end > isize::MAX as i128 {
            return Err(overflow().into());
        }
        if start < 0 || end > size as i128 && !self.state().is_dynamic() {
            return Err(ErrorKind::Range { rank, start, end, size }.into());
        }
        Ok((offset, start as usize..end as usize))
    }
}
