//! The transfers of one datatype walk, which keep a stripe from one short accumulate to the next.

use super::transfer::take_stripe;
use super::{Action, LocalMember, Transfer};
use crate::{Result, kernel};
use transom_sync::Stripe;

/// Nothing but computing may happen while it lives.
pub(crate) struct Series<'a> {
    member: &'a LocalMember,
    base: *mut u8,
    /// With the number of its stretch of the window.
    held: Option<(usize, &'a Stripe)>,
}

impl<'a> Series<'a> {
    pub fn new(member: &'a LocalMember, base: *mut u8) -> Self {
        Self { member, base, held: None }
    }

    /// # Safety
    /// As for [`Transfer::apply`], on the memory at the series' base.
    #[inline(always)]
    pub unsafe fn apply(
        &mut self,
        transfer: &Transfer,
        contend: impl Fn(&Stripe) -> Result<()>,
    ) -> Result<()> {
        let &Transfer { action, offset, len, count, origin, .. } = transfer;
        let (member, index) = (self.member, offset >> self.member.stripes.shift);
        match action {
            Action::Accumulate(element, op) if transfer.lies_in_one_stripe(member) => {
                if self.held.is_none_or(|(held, _)| held != index) {
                    self.release();
                    self.held = Some((index, take_stripe(member, offset, contend)?));
                }
                // SAFETY: the blocks are valid, and the stripe keeps other accumulates out.
                unsafe {
                    kernel::reduce_blocks(
                        element,
                        op,
                        transfer.target(self.base),
                        origin,
                        len,
                        count,
                    )
                };
                Ok(())
            }
            _ => {
                self.release();
                transfer.apply(member, self.base, contend)
            }
        }
    }

    #[inline(always)]
    fn release(&mut self) {
        if let Some((_, stripe)) = self.held.take() {
            stripe.unlock();
        }
    }
}

impl Drop for Series<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.release();
    }
}
