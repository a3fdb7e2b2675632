//! Puts, gets, fence and quiet. The elements of an array need no alignment.

use crate::job::{invalid, run};
use crate::team::Ctx;
use crate::types::bits;
use crate::{Routine, SHMEM_SIGNAL_ADD, SHMEM_SIGNAL_SET, types};
use bytemuck::{Pod, must_cast};
use std::ffi::c_int;
use std::ptr::slice_from_raw_parts_mut;
use std::slice;
use transom::Result;
use transom::shmem::{Blocks, Signal, Strides, Symmetric};

/// Runs the body of a one-sided routine on `len` elements at a symmetric address.
#[inline(always)]
pub unsafe fn access<T: Pod, R>(
    routine: Routine,
    ctx: Ctx,
    address: *const T,
    len: usize,
    body: impl FnOnce(Symmetric<'static, T>) -> Result<R>,
) -> R {
    run(
        routine,
        #[inline(always)]
        |shmem| body(ctx.context(shmem)?.locate(address, len)?),
    )
}

/// A local buffer, which may be null if it is empty.
#[inline(always)]
pub fn local<T>(address: *const T, len: usize) -> *mut [T] {
    let address = if len == 0 { std::ptr::dangling() } else { address };
    slice_from_raw_parts_mut(address.cast_mut(), len)
}

#[inline(never)]
unsafe extern "C" fn transfer<const PUT: bool, const BLOCKING: bool, const IS_DEFAULT: bool>(
    dest: *mut u8,
    source: *const u8,
    size: usize,
    pe: c_int,
    ctx: Ctx,
    routine: Routine,
) {
    // As a constant, the default context costs no look-up.
    let ctx = if IS_DEFAULT { Ctx::DEFAULT } else { ctx };
    let (symmetric, pe) = (if PUT { dest } else { source }, pe as usize);
    access(routine, ctx, symmetric, size, |theirs| match (PUT, BLOCKING) {
        (true, true) => theirs.put(0, &*local(source, size), pe),
        (true, false) => theirs.put_nbi_lent(0, local(source, size), pe),
        (false, true) => theirs.get(0, &mut *local(dest, size), pe),
        (false, false) => theirs.get_nbi(0, local(dest, size), pe),
    })
}

/// Inlined into each typed routine, where the default context is a constant.
#[inline(always)]
unsafe fn put_one<T: Pod>(dest: *mut T, value: T, pe: c_int, ctx: Ctx, routine: Routine) {
    access(
        routine,
        ctx,
        dest,
        1,
        #[inline(always)]
        |dest| dest.put_one(0, value, pe as usize),
    )
}

#[inline(always)]
unsafe fn get_one<T: Pod>(source: *const T, pe: c_int, ctx: Ctx, routine: Routine) -> T {
    access(
        routine,
        ctx,
        source,
        1,
        #[inline(always)]
        |source| source.get_one(0, pe as usize),
    )
}

/// The signal's address, value and operation.
type Signalling = (*mut u64, u64, c_int);

#[inline(never)]
unsafe fn put_signal(
    dest: *mut u8,
    source: *const u8,
    size: usize,
    signal: Signalling,
    pe: c_int,
    ctx: Ctx,
    routine: Routine,
) {
    let (word, value, op) = signal;
    run(routine, |shmem| {
        let signal = match op {
            SHMEM_SIGNAL_SET => Signal::Set(value),
            SHMEM_SIGNAL_ADD => Signal::Add(value),
            _ => return Err(invalid(format!("{op} is not a signal operation"))),
        };
        let context = ctx.context(shmem)?;
        let (dest, word) = (context.locate(dest, size)?, context.locate(word, 1)?);
        dest.put_signal(0, &*local(source, size), word, signal, pe as usize)
    })
}

#[inline(never)]
unsafe fn strided<const N: usize, const PUT: bool>(
    dest: *mut [u8; N],
    source: *const [u8; N],
    strides: Strides,
    blocks: Blocks,
    pe: c_int,
    ctx: Ctx,
    routine: Routine,
) {
    run(routine, |shmem| {
        let (context, (written, read)) = (ctx.context(shmem)?, strides.spans_of(blocks)?);
        match PUT {
            _ if written == 0 => Ok(()),
            true => {
                let source = slice::from_raw_parts(source, read);
                context.locate(dest, written)?.put_blocks(0, source, strides, blocks, pe as usize)
            }
            false => {
                let dest = slice::from_raw_parts_mut(dest, written);
                context.locate(source, read)?.get_blocks(0, dest, strides, blocks, pe as usize)
            }
        }
    })
}

unsafe fn signal(word: *mut u64, signal: Signal, pe: c_int, ctx: Ctx, routine: Routine) {
    access(routine, ctx, word, 1, |word| word.signal(0, signal, pe as usize))
}

unsafe fn quiet_pes(pes: *const c_int, count: usize, ctx: Ctx, routine: Routine) {
    run(routine, |shmem| match ctx.if_valid(shmem) {
        Some(context) => {
            (*local(pes, count)).iter().try_for_each(|&pe| context.quiet_pe(pe as usize))
        }
        None => Ok(()),
    })
}

/// The contiguous routines `{before}put{after}` and so on, for elements of `$size` bytes.
macro_rules! contiguous {
    ($before:expr, $after:expr, $size:expr) => {
        transfer!(true, true, [$before, "put", $after], $size);
        transfer!(false, true, [$before, "get", $after], $size);
        transfer!(true, false, [$before, "put", $after, "_nbi"], $size);
        transfer!(false, false, [$before, "get", $after, "_nbi"], $size);
        signalling!([$before, "put", $after, "_signal"], $size);
        signalling!([$before, "put", $after, "_signal_nbi"], $size);
    };
}

macro_rules! transfer {
    ($put:literal, $blocking:literal, $name:tt, $size:expr) => {
        export_twins!($name |routine, ctx, dest: *mut u8, source: *const u8, count: usize, pe: c_int| {
            match ctx == Ctx::DEFAULT {
                true => transfer::<$put, $blocking, true>(dest, source, count.saturating_mul($size), pe, ctx, routine),
                false => transfer::<$put, $blocking, false>(dest, source, count.saturating_mul($size), pe, ctx, routine),
            }
        });
    };
}

macro_rules! signalling {
    ($name:tt, $size:expr) => {
        export_twins!($name |routine, ctx, dest: *mut u8, source: *const u8, count: usize,
            word: *mut u64, value: u64, op: c_int, pe: c_int| {
            put_signal(dest, source, count.saturating_mul($size), (word, value, op), pe, ctx, routine)
        });
    };
}

/// With `$len`, the routine takes the length of a block.
macro_rules! strided {
    ($name:tt, $size:expr, $put:literal $(, $len:ident)?) => {
        export_twins!($name |routine, ctx, dest: *mut u8, source: *const u8, to: usize, from: usize
            $(, $len: usize)?, count: usize, pe: c_int| {{
            let (strides, blocks) = (Strides { dest: to, source: from }, Blocks { len: $($len *)? 1, count });
            strided::<{ $size }, $put>(dest.cast(), source.cast(), strides, blocks, pe, ctx, routine)
        }});
    };
}

macro_rules! arrays {
    ($type:ident) => {
        arrays!(concat!(stringify!($type), "_"), "", size_of::<types::$type>());
    };
    ($bits:literal) => {
        arrays!("", $bits, $bits / 8);
    };
    ($before:expr, $after:expr, $size:expr) => {
        contiguous!($before, $after, $size);
        strided!([$before, "iput", $after], $size, true);
        strided!([$before, "iget", $after], $size, false);
        strided!([$before, "ibput", $after], $size, true, len);
        strided!([$before, "ibget", $after], $size, false, len);
    };
}

macro_rules! single {
    ($type:ident) => {
        export_twins!([stringify!($type), "_p"] |routine, ctx, dest: *mut bits!($type), value: types::$type, pe: c_int| {
            put_one(dest, must_cast(value), pe, ctx, routine)
        });
        export_twins!([stringify!($type), "_g"] |routine, ctx, source: *const bits!($type), pe: c_int| -> types::$type {
            must_cast(get_one(source, pe, ctx, routine))
        });
    };
}

rma_types!(arrays);
arrays!(8);
arrays!(16);
arrays!(32);
arrays!(64);
arrays!(128);
contiguous!("", "mem", 1);
by_value_types!(single);
export_twins!(["signal_set"] |routine, ctx, word: *mut u64, value: u64, pe: c_int| {
    signal(word, Signal::Set(value), pe, ctx, routine)
});
export_twins!(["signal_add"] |routine, ctx, word: *mut u64, value: u64, pe: c_int| {
    signal(word, Signal::Add(value), pe, ctx, routine)
});
export_twins!(["pe_quiet"] |routine, ctx, pes: *const c_int, count: usize| { quiet_pes(pes, count, ctx, routine) });
export_twins!(
    ["fence"] | routine,
    _ctx | {
        run(
            routine,
            #[inline(always)]
            |shmem| shmem.fence(),
        )
    }
);
export_twins!(
    ["quiet"] | routine,
    _ctx | {
        run(
            routine,
            #[inline(always)]
            |shmem| shmem.quiet(),
        )
    }
);
