//! Racing loads and stores of one typed value. One of up to 8 bytes stays in a register.

use bytemuck::{Pod, cast};

use super::racing::Word;
use super::racing_copy;

/// Reads a value that other threads or processes may be writing. Local.
///
/// # Safety
/// As for the source of [`racing_copy`].
#[inline(always)]
pub unsafe fn racing_read<T: Pod>(from: *const T) -> T {
    let from = from.cast();
    // SAFETY: the ranges are valid, and each word is as long as the value.
    unsafe {
        match size_of::<T>() {
            1 => cast(u8::load(from)),
            2 => cast(u16::load(from)),
            4 => cast(u32::load(from)),
            8 => cast(u64::load(from)),
            len => {
                let mut value = T::zeroed();
                racing_copy((&raw mut value).cast(), from, len);
                value
            }
        }
    }
}

/// Writes a value that other threads or processes may be reading or writing. Local.
///
/// # Safety
/// As for the destination of [`racing_copy`].
#[inline(always)]
pub unsafe fn racing_write<T: Pod>(to: *mut T, value: T) {
    let to = to.cast();
    // SAFETY: the ranges are valid, and each word is as long as the value.
    unsafe {
        match size_of::<T>() {
            1 => cast::<T, u8>(value).store(to),
            2 => cast::<T, u16>(value).store(to),
            4 => cast::<T, u32>(value).store(to),
            8 => cast::<T, u64>(value).store(to),
            len => racing_copy(to, (&raw const value).cast(), len),
        }
    }
}
