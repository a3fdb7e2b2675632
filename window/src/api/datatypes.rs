//! Operations with datatypes: the sides are checked, then walked in step as strided transfers.

use super::{Tolerance, Window};
use crate::datatype::{Datatype, View};
use crate::error::{Error, ErrorClass, ErrorKind, Result};
use crate::kernel::{self, Element, Op};
use crate::state::{Action, Blocks, Buffer, Operation, Target, Transfer, Walk};
use crate::wire::Request;
use std::ops::Range;

/// MPI's communication calls. They are one-sided, and one that fails its checks writes nothing.
/// The side that receives may be longer than the one that gives. Datatypes may be dropped on return.
impl Window {
    /// `MPI_Put`.
    ///
    /// # Safety
    /// The origin's bytes are readable.
    pub unsafe fn put(&self, origin: Buffer, target: Target) -> Result<()> {
        self.labelled(self.walk(Action::Put, View::Bytes, Some(origin), None, target)).map(drop)
    }

    /// `MPI_Get`.
    ///
    /// # Safety
    /// The result's bytes are writable, and left alone, until the operation is complete.
    pub unsafe fn get(&self, result: Buffer, target: Target) -> Result<Request> {
        self.labelled(self.walk(Action::Get, View::Bytes, None, Some(result), target))
    }

    /// `MPI_Accumulate`.
    ///
    /// # Safety
    /// As for [`put`](Self::put).
    pub unsafe fn accumulate(&self, origin: Buffer, target: Target, op: Op) -> Result<()> {
        self.update_layouts(origin, None, target, op).map(drop)
    }

    /// `MPI_Get_accumulate`. [`Op::NoOp`] ignores the origin.
    ///
    /// # Safety
    /// As for [`put`](Self::put) and [`get`](Self::get). The two buffers may overlap.
    pub unsafe fn get_accumulate(
        &self,
        origin: Buffer,
        result: Buffer,
        target: Target,
        op: Op,
    ) -> Result<Request> {
        self.update_layouts(origin, Some(result), target, op)
    }

    /// `MPI_Rput`, which needs a passive epoch.
    ///
    /// # Safety
    /// As for [`put`](Self::put).
    pub unsafe fn rput(&self, origin: Buffer, target: Target) -> Result<Request> {
        self.labelled(self.check_passive("rput", Some(target.rank)))?;
        self.put(origin, target).map(|()| Request::DONE)
    }

    /// `MPI_Rget`, which needs a passive epoch.
    ///
    /// # Safety
    /// As for [`get`](Self::get).
    pub unsafe fn rget(&self, result: Buffer, target: Target) -> Result<Request> {
        self.labelled(self.check_passive("rget", Some(target.rank)))?;
        self.get(result, target)
    }

    /// `MPI_Raccumulate`, which needs a passive epoch.
    ///
    /// # Safety
    /// As for [`put`](Self::put).
    pub unsafe fn raccumulate(&self, origin: Buffer, target: Target, op: Op) -> Result<Request> {
        self.labelled(self.check_passive("raccumulate", Some(target.rank)))?;
        self.accumulate(origin, target, op).map(|()| Request::DONE)
    }

    /// `MPI_Rget_accumulate`, which needs a passive epoch.
    ///
    /// # Safety
    /// As for [`get_accumulate`](Self::get_accumulate).
    pub unsafe fn rget_accumulate(
        &self,
        origin: Buffer,
        result: Buffer,
        target: Target,
        op: Op,
    ) -> Result<Request> {
        self.labelled(self.check_passive("rget_accumulate", Some(target.rank)))?;
        self.get_accumulate(origin, result, target, op)
    }

    /// # Safety
    /// As for [`get_accumulate`](Self::get_accumulate).
    pub(super) unsafe fn update_layouts(
        &self,
        origin: Buffer,
        result: Option<Buffer>,
        target: Target,
        op: Op,
    ) -> Result<Request> {
        self.labelled((|| {
            let origin = (op != Op::NoOp).then_some(origin);
            let sides =
                [origin, result].into_iter().flatten().map(|side| (side.count, side.datatype));
            let mut elements = sides
                .chain([(target.count, target.datatype)])
                .filter(|&(count, datatype)| count > 0 && datatype.size() > 0)
                .map(|(_, datatype)| datatype.element());
            let Some(first) = elements.next() else {
                return self.admit(target.rank).map(|()| Request::DONE);
            };
            let Some(element) = first.filter(|_| elements.all(|other| other == first)) else {
                return Err(Error::new(
                    ErrorClass::Type,
                    "an accumulate needs one and the same predefined type on all sides",
                ));
            };
            if !op.allows(element) {
                return Err(ErrorKind::Op { op, element }.into());
            }
            let (Some(origin), Some(result)) = (origin, result) else {
                let action =
                    if result.is_some() { Action::FetchAccumulate } else { Action::Accumulate };
                return self.walk(action(element, op), View::Elements, origin, result, target);
            };
            let operand = overlap(origin, result).then(|| packed(origin, element)).transpose()?;
            let origin = operand.as_ref().map_or(origin, |operand| Buffer {
                address: operand.as_ptr().cast_mut(),
                count: operand.len() / element.extent(),
                datatype: Datatype::of(element),
            });
            let fetch = |op, origin| {
                self.walk(
                    Action::FetchAccumulate(element, op),
                    View::Elements,
                    origin,
                    Some(result),
                    target,
                )
            };
            // The elements beyond a short origin are only read. The update's own results come later,
            // and replace those of this read.
            let len = |count, datatype: &Datatype| datatype.stream_len(count, View::Elements);
            let is_short = len(origin.count, origin.datatype) < len(target.count, target.datatype);
            if is_short {
                self.fetch_blocking(|_| fetch(Op::NoOp, None))?;
            }
            if let (Some(checker), Some(_)) = (&self.checker, &operand) {
                checker.note_temporary_origin();
            }
            fetch(op, Some(origin))
        })())
    }

    #[inline(always)]
    unsafe fn walk(
        &self,
        action: Action,
        view: View,
        origin: Option<Buffer>,
        result: Option<Buffer>,
        target: Target,
    ) -> Result<Request> {
        let Target { rank, displacement, count, datatype } = target;
        self.admit(rank)?;
        let len = moved_len(view, origin, result, target, self.tolerance)?;
        if len == 0 {
            return Ok(Request::DONE);
        }
        let span = datatype.span(count).ok_or_else(|| too_many(count))?;
        let (offset, span) =
            self.locate(rank, displacement, span.start as i128..span.end as i128)?;
        let dense = |side: Option<Buffer>| match side {
            Some(side) => side.datatype.dense().map(|start| side.address.wrapping_offset(start)),
            None => Some(std::ptr::null_mut()),
        };
        if let (Some(_), Some(origin), Some(result)) =
            (datatype.dense(), dense(origin), dense(result))
        {
            let transfer = Transfer::contiguous(action, span.start, len, origin, result);
            let issued = self.table.transfer(&self.local, rank, &transfer);
            return issued.inspect_err(|error| self.end_fetches_after(error, action));
        }
        let blocks = Blocks::Datatypes { view, origin, result, target };
        self.run_walk(rank, &Walk { action, offset, span, blocks })
    }

    #[inline(always)]
    pub(super) unsafe fn run_walk(&self, rank: usize, walk: &Walk) -> Result<Request> {
        self.table
            .walk(&self.local, rank, walk)
            .inspect_err(|error| self.end_fetches_after(error, walk.action))
    }
}

/// Whether the bytes from the first to the last of one buffer meet those of the other.
fn overlap(one: Buffer, other: Buffer) -> bool {
    let addresses = |side: Buffer| -> Range<usize> {
        let span = side.datatype.span(side.count).unwrap_or_default();
        side.address.wrapping_offset(span.start).addr()
            ..side.address.wrapping_offset(span.end).addr()
    };
    let (one, other) = (addresses(one), addresses(other));
    one.start.max(other.start) < one.end.min(other.end)
}

/// A buffer's elements as an array. The buffer must be readable.
#[cold]
unsafe fn packed(buffer: Buffer, element: Element) -> Result<Vec<u8>> {
    let len = buffer.datatype.stream_len(buffer.count, View::Elements);
    let count = len.ok_or_else(|| too_many(buffer.count))? / element.size();
    let mut array = vec![0; count * element.extent()];
    let target = Target { rank: 0, displacement: 0, count, datatype: Datatype::of(element) };
    let blocks =
        Blocks::Datatypes { view: View::Elements, origin: Some(buffer), result: None, target };
    Walk { action: Action::Put, offset: 0, span: 0..array.len(), blocks }.visit(|transfer| {
        kernel::copy_blocks(
            transfer.target(array.as_mut_ptr()),
            transfer.origin,
            transfer.len,
            transfer.count,
        );
        Ok(())
    })?;
    Ok(array)
}

#[cold]
fn too_many(count: usize) -> Error {
    Error::new(
        ErrorClass::Count,
        format!("{count} items of the datatype overflow the address space"),
    )
}

/// The bytes that an operation moves, if each side has room for what it gets.
#[inline(always)]
fn moved_len(
    view: View,
    origin: Option<Buffer>,
    result: Option<Buffer>,
    target: Target,
    tolerance: Tolerance,
) -> Result<usize> {
    let len = |count, datatype: &Datatype| {
        datatype.stream_len(count, view).ok_or_else(|| too_many(count))
    };
    let fit = |from: usize, to| match from <= to || tolerance.contains(Tolerance::TRUNCATION) {
        true => Ok(from.min(to)),
        false => Err(Error::from(ErrorKind::Truncate { from, to })),
    };
    let at_target = len(target.count, target.datatype)?;
    let given =
        origin.map(|origin| fit(len(origin.count, origin.datatype)?, at_target)).transpose()?;
    let fetched =
        result.map(|result| fit(at_target, len(result.count, result.datatype)?)).transpose()?;
    match (given, fetched) {
        // An update is never cut short for its result's sake.
        (Some(from), Some(to)) if from > to => Err(ErrorKind::Truncate { from, to }.into()),
        _ => Ok(given.or(fetched).unwrap_or(0)),
    }
}
