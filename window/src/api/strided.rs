//! Operations on strided arrays, described in the call and not by a datatype.

use super::Window;
use crate::error::{Error, ErrorClass, ErrorKind, Result};
use crate::kernel::{Element, Op};
use crate::state::{Action, Blocks, Level, Walk};
use crate::wire::Request;

/// Each moves blocks of `len` bytes, repeated by `levels`, the fastest first. The blocks are applied
/// in order, so they may overlap. They are one-sided, and one that fails its checks writes nothing.
impl Window {
    /// A strided put.
    ///
    /// # Safety
    /// The blocks at `from` are readable.
    pub unsafe fn put_strided(
        &self,
        from: *const u8,
        len: usize,
        levels: &[Level],
        rank: usize,
        displacement: usize,
    ) -> Result<()> {
        self.strided(Action::Put, from.cast_mut(), len, levels, rank, displacement).map(drop)
    }

    /// A strided get.
    ///
    /// # Safety
    /// The blocks at `to` are writable, and left alone, until the operation is complete.
    pub unsafe fn get_strided(
        &self,
        to: *mut u8,
        len: usize,
        levels: &[Level],
        rank: usize,
        displacement: usize,
    ) -> Result<Request> {
        self.strided(Action::Get, to, len, levels, rank, displacement)
    }

    /// A strided accumulate. A block holds whole elements, without padding between them.
    ///
    /// # Safety
    /// The blocks at `from` are readable.
    #[expect(clippy::too_many_arguments, reason = "they are those of a put, and the update")]
    pub unsafe fn accumulate_strided(
        &self,
        from: *const u8,
        len: usize,
        levels: &[Level],
        element: Element,
        op: Op,
        rank: usize,
        displacement: usize,
    ) -> Result<()> {
        if !op.allows(element) {
            return Err(self.label(ErrorKind::Op { op, element }.into()));
        }
        if !len.is_multiple_of(element.size()) {
            let message = format!("{len} bytes are not a whole number of {element:?}");
            return Err(self.label(Error::new(ErrorClass::Count, message)));
        }
        self.strided(
            Action::Accumulate(element, op),
            from.cast_mut(),
            len,
            levels,
            rank,
            displacement,
        )
        .map(drop)
    }

    unsafe fn strided(
        &self,
        action: Action,
        local: *mut u8,
        len: usize,
        levels: &[Level],
        rank: usize,
        displacement: usize,
    ) -> Result<Request> {
        if levels.is_empty() {
            return self.contiguous(
                action,
                len,
                [local, local, std::ptr::null()],
                rank,
                displacement,
            );
        }
        self.labelled((|| {
            self.admit(rank)?;
            if len == 0 || levels.iter().any(|level| level.count == 0) {
                return Ok(Request::DONE);
            }
            let bytes = levels.iter().try_fold(len, |bytes, level| bytes.checked_mul(level.count));
            if bytes.is_none_or(|bytes| bytes > isize::MAX as usize) {
                return Err(Error::new(
                    ErrorClass::Count,
                    "the blocks together overflow the address space",
                ));
            }
            // The counts' product fits 63 bits, so these sums fit 128.
            let span = levels.iter().fold(0..len as i128, |span, level| {
                let reach = (level.count as i128 - 1) * level.target_stride as i128;
                span.start + reach.min(0)..span.end + reach.max(0)
            });
            let (offset, span) = self.locate(rank, displacement, span)?;
            self.run_walk(
                rank,
                &Walk { action, offset, span, blocks: Blocks::Levels { local, len, levels } },
            )
        })())
    }
}
