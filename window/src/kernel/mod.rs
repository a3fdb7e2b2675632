//! Copies and reductions on memory that other ranks may be reading or writing.
//!
//! Both function tables and the packet handlers move data with these functions and no others.
//! They take any alignment, and they lock nothing: excluding other accumulates is the caller's job.
//! Every access to the caller's memory goes through [`racing`].

mod combine;
mod copy;
mod element;
mod instruction_set;
mod long_double;
mod racing;
mod reduce;
mod soft_float;
mod stream;
#[cfg(test)]
mod tests;
mod value;

pub use copy::racing_copy;
pub(crate) use copy::{copy, copy_blocks, equal};
pub use element::{Element, Op};
pub(crate) use reduce::{reduce_blocks, reduce_one};
pub(crate) use stream::{claim_line, prefetch_lines, stream};
pub use value::{racing_read, racing_write};

/// Evenly spaced blocks: where the first starts, and the bytes from each start to the next.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Strided {
    pub address: *mut u8,
    pub stride: isize,
}

/// Calls `visit` with the start of each of `count` pairs of blocks, in order.
#[inline(always)]
fn for_each_block(
    to: Strided,
    from: Strided,
    count: usize,
    mut visit: impl FnMut(*mut u8, *const u8),
) {
    let (mut to_block, mut from_block) = (to.address, from.address);
    let mut left = count;
    while left > 0 {
        visit(to_block, from_block);
        to_block = to_block.wrapping_offset(to.stride);
        from_block = from_block.wrapping_offset(from.stride);
        left -= 1;
    }
}

/// As [`for_each_block`], for a `visit` so short that the loop would cost as much.
#[inline(always)]
fn for_each_small_block(
    mut to: Strided,
    mut from: Strided,
    mut count: usize,
    visit: impl Fn(*mut u8, *const u8) + Copy,
) {
    while count >= 4 {
        for_each_block(to, from, 4, visit);
        to.address = to.address.wrapping_offset(to.stride.wrapping_mul(4));
        from.address = from.address.wrapping_offset(from.stride.wrapping_mul(4));
        count -= 4;
    }
    for_each_block(to, from, count, visit);
}
