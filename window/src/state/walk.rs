//! Cutting an operation on datatypes, or on strided arrays, into transfers.

use super::{Action, Transfer};
use crate::datatype::{Datatype, Run, View, zip_unordered};
use crate::error::Result;
use crate::kernel::Strided;
use smallvec::SmallVec;
use std::ops::Range;
use std::ptr::null;

/// An origin or result buffer.
#[derive(Clone, Copy, Debug)]
pub struct Buffer<'a> {
    /// What the datatype's offsets count from. Null is `MPI_BOTTOM`.
    pub address: *mut u8,
    /// How many items of the datatype it holds.
    pub count: usize,
    /// Their layout.
    pub datatype: &'a Datatype,
}

/// A place in a target's window.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// The target.
    pub rank: usize,
    /// In the target's units, or an address in a dynamic window.
    pub displacement: usize,
    /// How many items of the datatype lie there.
    pub count: usize,
    /// Their layout.
    pub datatype: &'a Datatype,
}

/// One dimension of a strided operation. The strides are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Level {
    /// How often the dimensions below it repeat.
    pub count: usize,
    /// From one repetition to the next in the local buffer, also if that is the result.
    pub origin_stride: isize,
    /// From one repetition to the next in the window.
    pub target_stride: isize,
}

/// What a path needs to know of an operation, be it one transfer or many.
pub(crate) trait Operation {
    /// The target offsets from its lowest byte to its highest.
    fn target_span(&self) -> Range<usize>;
    /// Shows its transfers to `visit`, until that fails.
    fn visit(&self, visit: impl FnMut(&Transfer) -> Result<()>) -> Result<()>;
    /// Whether it is one transfer of at most `len` bytes.
    fn fits_in(&self, _len: usize) -> bool {
        false
    }
}

impl Operation for Transfer {
    #[inline(always)]
    fn target_span(&self) -> Range<usize> {
        self.span().expect("the window has checked that the range does not overflow")
    }

    #[inline(always)]
    fn visit(&self, mut visit: impl FnMut(&Transfer) -> Result<()>) -> Result<()> {
        visit(self)
    }

    #[inline(always)]
    fn fits_in(&self, len: usize) -> bool {
        self.len * self.count <= len
    }
}

/// An operation of several transfers, whose target starts `offset` bytes into the window.
pub(crate) struct Walk<'a> {
    pub action: Action,
    pub offset: usize,
    pub span: Range<usize>,
    pub blocks: Blocks<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Blocks<'a> {
    /// The sides are walked in step, until the shortest ends.
    Datatypes {
        view: View,
        origin: Option<Buffer<'a>>,
        result: Option<Buffer<'a>>,
        target: Target<'a>,
    },
    /// Blocks of `len` bytes, in order. There is at least one level, fastest first, and none is empty.
    Levels { local: *mut u8, len: usize, levels: &'a [Level] },
}

impl Operation for Walk<'_> {
    #[inline(always)]
    fn target_span(&self) -> Range<usize> {
        self.span.clone()
    }

    #[inline(always)]
    fn visit(&self, mut visit: impl FnMut(&Transfer) -> Result<()>) -> Result<()> {
        let (view, origin, result, target) = match self.blocks {
            Blocks::Datatypes { view, origin, result, target } => (view, origin, result, target),
            Blocks::Levels { local, len, levels } => {
                return self.visit_levels(local, len, levels, visit);
            }
        };
        let target = &mut target.datatype.cursor(target.count, view);
        let transfer = self.transfers();
        let place = |side: Buffer, run: Run| Strided {
            address: side.address.wrapping_offset(run.offset),
            stride: run.stride,
        };
        match (origin, result) {
            (Some(origin), Some(result)) => zip_unordered(
                [
                    target,
                    &mut origin.datatype.cursor(origin.count, view),
                    &mut result.datatype.cursor(result.count, view),
                ],
                |[at, from, to]| visit(&transfer(at, place(origin, from), place(result, to))),
            ),
            (Some(side), None) | (None, Some(side)) => zip_unordered(
                [target, &mut side.datatype.cursor(side.count, view)],
                #[inline(always)]
                move |[at, run]| visit(&transfer(at, place(side, run), place(side, run))),
            ),
            (None, None) => Ok(()),
        }
    }
}

impl Walk<'_> {
    /// The fastest level makes one transfer, and the others count like the digits of a number.
    #[inline(always)]
    fn visit_levels(
        &self,
        local: *mut u8,
        len: usize,
        levels: &[Level],
        mut visit: impl FnMut(&Transfer) -> Result<()>,
    ) -> Result<()> {
        let (Level { count, origin_stride, target_stride }, outer) = (levels[0], &levels[1..]);
        let mut run = Run { offset: 0, len, stride: target_stride, count };
        let mut local = Strided { address: local, stride: origin_stride };
        let mut digits = SmallVec::<[usize; 8]>::from_elem(0, outer.len());
        'transfers: loop {
            visit(&self.transfers()(run, local, local))?;
            for (digit, level) in digits.iter_mut().zip(outer) {
                let carries = *digit + 1 == level.count;
                let steps = if carries { (*digit as isize).wrapping_neg() } else { 1 };
                *digit = digit.wrapping_add_signed(steps);
                run.offset = run.offset.wrapping_add(steps.wrapping_mul(level.target_stride));
                local.address =
                    local.address.wrapping_offset(steps.wrapping_mul(level.origin_stride));
                if !carries {
                    continue 'transfers;
                }
            }
            return Ok(());
        }
    }

    /// Makes the transfer of a run. It has its own copies, which a loop can keep in registers.
    #[inline(always)]
    fn transfers(&self) -> impl Fn(Run, Strided, Strided) -> Transfer + Copy {
        let (action, start) = (self.action, self.offset);
        move |Run { offset, len, stride, count }, origin, result| {
            let offset = start.wrapping_add_signed(offset);
            Transfer { action, offset, stride, len, count, origin, result, expected: null() }
        }
    }
}
