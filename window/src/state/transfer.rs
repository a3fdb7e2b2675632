//! One operation on evenly spaced blocks, which is what every call and every packet comes down to.
//!
//! An element is guarded by the stripe of its first byte. So two accumulates on one element take
//! the same lock even where it straddles two stripes, and no one ever holds two.

use super::LocalMember;
use crate::kernel::{self, Strided};
use crate::{Element, Op, Result};
use std::ops::Range;
use transom_sync::Stripe;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Put,
    Get,
    Accumulate(Element, Op),
    FetchAccumulate(Element, Op),
    CompareSwap(Element),
}

impl Action {
    #[inline(always)]
    pub fn fetches(self) -> bool {
        !matches!(self, Self::Put | Self::Accumulate(..))
    }

    #[inline(always)]
    pub fn has_origin(self) -> bool {
        !matches!(
            self,
            Self::Get | Self::Accumulate(_, Op::NoOp) | Self::FetchAccumulate(_, Op::NoOp)
        )
    }

    /// The bytes that a block may not be cut within.
    #[inline(always)]
    pub fn grain(self) -> usize {
        match self {
            Self::Put | Self::Get => 1,
            Self::Accumulate(element, _)
            | Self::FetchAccumulate(element, _)
            | Self::CompareSwap(element) => element.size(),
        }
    }
}

/// `count` blocks of `len` bytes, neither of them zero, at the target, the origin and the result.
#[derive(Clone, Copy)]
pub(crate) struct Transfer {
    pub action: Action,
    /// Bytes from the target's base; in a dynamic window, an address.
    pub offset: usize,
    pub stride: isize,
    pub len: usize,
    pub count: usize,
    pub origin: Strided,
    pub result: Strided,
    /// The value that a compare-and-swap expects.
    pub expected: *const u8,
}

/// A signal that follows the data of a notified access.
pub(crate) enum Notification {
    Counter(usize),
    Update(Transfer),
}

impl Transfer {
    #[inline(always)]
    pub fn contiguous(
        action: Action,
        offset: usize,
        len: usize,
        origin: *const u8,
        result: *mut u8,
    ) -> Self {
        let block = |address| Strided { address, stride: 0 };
        let (origin, result) = (block(origin.cast_mut()), block(result));
        Self {
            action,
            offset,
            stride: 0,
            len,
            count: 1,
            origin,
            result,
            expected: std::ptr::null(),
        }
    }

    /// Whether a contiguous fetch would overwrite its operand before it has read it.
    #[inline(always)]
    pub fn result_overlaps_origin(&self) -> bool {
        self.action.fetches()
            && self.action.has_origin()
            && self.origin.address.addr().abs_diff(self.result.address.addr()) < self.len
    }

    /// The target offsets from the lowest block to the highest, unless they overflow.
    #[inline]
    pub fn span(&self) -> Option<Range<usize>> {
        let reach = self.stride.checked_mul(isize::try_from(self.count - 1).ok()?)?;
        let last = self.offset.checked_add_signed(reach)?;
        Some(self.offset.min(last)..self.offset.max(last).checked_add(self.len)?)
    }

    /// The target offsets of each block. The span must not overflow.
    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count).map(|block| self.part(block, 0).offset).map(|start| start..start + self.len)
    }

    /// The transfer cut into pieces of at most `limit` bytes, in order.
    #[inline]
    pub fn pieces(&self, limit: usize) -> impl Iterator<Item = Self> {
        let (mut block, mut byte) = (0, 0);
        std::iter::from_fn(move || {
            if block == self.count {
                return None;
            }
            let mut piece = self.part(block, byte);
            if self.len <= limit {
                piece.count = (self.count - block).min(limit / self.len);
                block += piece.count;
            } else {
                (piece.count, piece.len) =
                    (1, (self.len - byte).min(limit - limit % self.action.grain()));
                byte += piece.len;
                if byte == self.len {
                    (block, byte) = (block + 1, 0);
                }
            }
            Some(piece)
        })
    }

    /// The same transfer, starting `byte` bytes into its `block`th block.
    #[inline(always)]
    fn part(&self, block: usize, byte: usize) -> Self {
        let skip = |stride: isize| stride.wrapping_mul(block as isize).wrapping_add_unsigned(byte);
        let moved = |side: Strided| Strided {
            address: side.address.wrapping_offset(skip(side.stride)),
            ..side
        };
        let offset = self.offset.wrapping_add_signed(skip(self.stride));
        Self { offset, origin: moved(self.origin), result: moved(self.result), ..*self }
    }

    /// Does the operation on the memory of `member`, which lies at `base` in this process.
    /// `contend` takes a stripe that was found held.
    ///
    /// # Safety
    /// The blocks are valid at all three places, and the element allows the operation.
    #[inline(always)]
    pub unsafe fn apply(
        &self,
        member: &LocalMember,
        base: *mut u8,
        contend: impl Fn(&Stripe) -> Result<()>,
    ) -> Result<()> {
        let target = self.target(base);
        match self.action {
            Action::Put => kernel::copy_blocks(target, self.origin, self.len, self.count),
            Action::Get => {
                kernel::copy_blocks(self.result, target, self.len, self.count);
                // The get counts as complete on return, so nothing later may overtake it.
                transom_sync::after_signal();
            }
            action if self.count == 1 && self.len == action.grain() => {
                let stripe = take_stripe(member, self.offset, contend)?;
                self.update_one(target.address);
                stripe.unlock();
            }
            Action::Accumulate(element, op) if self.lies_in_one_stripe(member) => {
                let stripe = take_stripe(member, self.offset, contend)?;
                kernel::reduce_blocks(element, op, target, self.origin, self.len, self.count);
                stripe.unlock();
            }
            _ => return Self::update_by_stripes(*self, member, base, &contend),
        }
        Ok(())
    }

    /// The span must not overflow.
    #[inline(always)]
    pub(super) fn lies_in_one_stripe(&self, member: &LocalMember) -> bool {
        let last = self.part(self.count - 1, 0).offset;
        let (lowest, highest) = (self.offset.min(last), self.offset.max(last) + self.len - 1);
        (lowest ^ highest) >> member.stripes.shift == 0
    }

    #[inline(always)]
    pub fn target(&self, base: *mut u8) -> Strided {
        Strided { address: base.wrapping_add(self.offset), stride: self.stride }
    }

    #[inline(always)]
    unsafe fn update_one(&self, target: *mut u8) {
        let (origin, result, len) = (self.origin.address, self.result.address, self.len);
        // SAFETY: the blocks are valid, and the stripe keeps other accumulates out.
        unsafe {
            match self.action {
                Action::Accumulate(element, op) => kernel::reduce_one(element, op, target, origin),
                Action::FetchAccumulate(element, op) => {
                    kernel::reduce_one(element, Op::Replace, result, target);
                    kernel::reduce_one(element, op, target, origin);
                }
                _ => {
                    // Callers like to get the old value back in the place of the expected one.
                    let is_equal = kernel::equal(target, self.expected, len);
                    kernel::copy(result, target, len);
                    if is_equal {
                        kernel::copy(target, origin, len);
                    }
                }
            }
        }
    }

    unsafe fn update_by_stripes(
        self,
        member: &LocalMember,
        base: *mut u8,
        contend: &dyn Fn(&Stripe) -> Result<()>,
    ) -> Result<()> {
        let (Action::Accumulate(element, op) | Action::FetchAccumulate(element, op)) = self.action
        else {
            unreachable!("a compare-and-swap has one element");
        };
        let (mut block, mut byte) = (0, 0);
        while block < self.count {
            let mut part = self.part(block, byte);
            let before = part.offset & ((1 << member.stripes.shift) - 1);
            let room = (1 << member.stripes.shift) - before;
            if byte == 0 && self.len <= room {
                let slack = if self.stride < 0 { before } else { room - self.len };
                part.count = match self.count - block {
                    1 => 1,
                    left => left.min(
                        slack.checked_div(self.stride.unsigned_abs()).map_or(left, |more| more + 1),
                    ),
                };
                block += part.count;
            } else {
                (part.count, part.len) =
                    (1, (self.len - byte).min(room.next_multiple_of(element.size())));
                byte += part.len;
                if byte == self.len {
                    (block, byte) = (block + 1, 0);
                }
            }
            let stripe = take_stripe(member, part.offset, contend)?;
            let target = part.target(base);
            // SAFETY: the blocks are valid, and the stripe keeps other accumulates out.
            unsafe {
                if self.action.fetches() {
                    kernel::reduce_blocks(
                        element,
                        Op::Replace,
                        part.result,
                        target,
                        part.len,
                        part.count,
                    );
                }
                if op != Op::NoOp {
                    kernel::reduce_blocks(element, op, target, part.origin, part.len, part.count);
                }
            }
            stripe.unlock();
        }
        Ok(())
    }
}

/// Locks the stripe of the byte at `offset`.
#[inline(always)]
pub(super) fn take_stripe(
    member: &LocalMember,
    offset: usize,
    contend: impl Fn(&Stripe) -> Result<()>,
) -> Result<&Stripe> {
    let stripe = member.stripes.of(offset);
    if !stripe.try_lock() {
        contend(stripe)?;
    }
    Ok(stripe)
}
