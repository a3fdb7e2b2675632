//! Atomics and locks. These operations do not depend on a type's sign, nor fetch, set and swap on
//! its being an integer, so each works on the unsigned integer of its width.

use crate::rma::access;
use crate::team::Ctx;
use crate::types::bits;
use crate::{Routine, types};
use bytemuck::must_cast;
use std::ffi::c_int;
use transom::shmem::Lock;
use transom::{Integer, Op, Result};

/// `Op` cannot be a const parameter, so its place in `Op::ALL` is.
const fn op(code: usize) -> Op {
    Op::ALL[code]
}

#[inline(never)]
unsafe extern "C" fn update<T: Integer, const OP: usize>(
    dest: *mut T,
    value: T,
    pe: c_int,
    ctx: Ctx,
    routine: Routine,
) {
    access(routine, ctx, dest, 1, |dest| dest.accumulate(0, const { op(OP) }, value, pe as usize))
}

#[inline(never)]
unsafe extern "C" fn fetch<T: Integer, const OP: usize>(
    dest: *mut T,
    value: T,
    pe: c_int,
    ctx: Ctx,
    routine: Routine,
) -> T {
    access(routine, ctx, dest, 1, |dest| dest.fetch_and_op(0, const { op(OP) }, value, pe as usize))
}

#[inline(never)]
unsafe extern "C" fn fetch_nbi<T: Integer, const OP: usize>(
    old: *mut T,
    dest: *mut T,
    value: T,
    pe: c_int,
    ctx: Ctx,
    routine: Routine,
) {
    access(routine, ctx, dest, 1, |dest| {
        dest.fetch_and_op_nbi(old, 0, const { op(OP) }, value, pe as usize)
    })
}

#[inline(never)]
unsafe extern "C" fn compare_swap<T: Integer>(
    dest: *mut T,
    expected: T,
    new: T,
    pe: c_int,
    ctx: Ctx,
    routine: Routine,
) -> T {
    access(routine, ctx, dest, 1, |dest| dest.compare_swap(0, expected, new, pe as usize))
}

#[inline(never)]
unsafe extern "C" fn compare_swap_nbi<T: Integer>(
    old: *mut T,
    dest: *mut T,
    expected: T,
    new: T,
    pe: c_int,
    ctx: Ctx,
    routine: Routine,
) {
    access(routine, ctx, dest, 1, |dest| dest.compare_swap_nbi(old, 0, expected, new, pe as usize))
}

/// Exports `shmem_TYPE_{name}`: a current routine with its twin, or an old one, which has none.
macro_rules! named {
    (current $type:ident $name:expr, $($rest:tt)*) => {
        export_twins!([stringify!($type), "_atomic_", $name] $($rest)*);
    };
    (old $type:ident $name:expr, |$routine:ident, $ctx:ident $(, $arg:ident: $of:ty)*| $(-> $result:ty)? { $call:expr }) => {
        export!(["shmem_", stringify!($type), "_", $name] |$routine $(, $arg: $of)*| $(-> $result)? {{
            let $ctx = Ctx::DEFAULT;
            $call
        }});
    };
}

/// One routine. Its operand is the argument `value`, or else the number in `$operand`.
macro_rules! amo {
    ($age:ident update $type:ident $name:expr, $op:ident, $($value:ident)? => $operand:expr) => {
        named!($age $type $name, |routine, ctx, dest: *mut bits!($type) $(, $value: types::$type)?, pe: c_int| {
            update::<_, { Op::$op as usize }>(dest, $operand, pe, ctx, routine)
        });
    };
    ($age:ident fetch $type:ident $name:expr, $op:ident, $($value:ident)? => $operand:expr) => {
        named!($age $type $name, |routine, ctx, dest: *mut bits!($type) $(, $value: types::$type)?, pe: c_int| -> types::$type {
            must_cast(fetch::<_, { Op::$op as usize }>(dest, $operand, pe, ctx, routine))
        });
    };
    (current fetch_and_nbi $type:ident $name:expr, $op:ident, $($value:ident)? => $operand:expr) => {
        amo!(current fetch $type $name, $op, $($value)? => $operand);
        named!(current $type concat!($name, "_nbi"), |routine, ctx, old: *mut bits!($type), dest: *mut bits!($type)
            $(, $value: types::$type)?, pe: c_int| {
            fetch_nbi::<_, { Op::$op as usize }>(old, dest, $operand, pe, ctx, routine)
        });
    };
    ($age:ident compare_swap $type:ident $name:expr) => {
        named!($age $type $name, |routine, ctx, dest: *mut bits!($type), expected: types::$type, new: types::$type,
            pe: c_int| -> types::$type {
            must_cast(compare_swap(dest, must_cast(expected), must_cast(new), pe, ctx, routine))
        });
    };
}

macro_rules! combining {
    ($type:ident $name:literal $op:ident) => {
        amo!(current update $type $name, $op, value => must_cast(value));
        amo!(current fetch_and_nbi $type concat!("fetch_", $name), $op, value => must_cast(value));
    };
}

macro_rules! standard {
    ($type:ident) => {
        amo!(current update $type "inc", Sum, => 1);
        amo!(current fetch_and_nbi $type "fetch_inc", Sum, => 1);
        amo!(current compare_swap $type "compare_swap");
        named!(current $type "compare_swap_nbi", |routine, ctx, old: *mut bits!($type), dest: *mut bits!($type),
            expected: types::$type, new: types::$type, pe: c_int| {
            compare_swap_nbi(old, dest, must_cast(expected), must_cast(new), pe, ctx, routine)
        });
    };
}

macro_rules! extended {
    ($type:ident) => {
        amo!(current update $type "set", Replace, value => must_cast(value));
        amo!(current fetch_and_nbi $type "swap", Replace, value => must_cast(value));
        amo!(current fetch_and_nbi $type "fetch", NoOp, => 0);
    };
}

macro_rules! old_standard {
    ($type:ident) => {
        amo!(old update $type "add", Sum, value => must_cast(value));
        amo!(old fetch $type "fadd", Sum, value => must_cast(value));
        amo!(old update $type "inc", Sum, => 1);
        amo!(old fetch $type "finc", Sum, => 1);
        amo!(old compare_swap $type "cswap");
    };
}

macro_rules! old_extended {
    ($type:ident) => {
        amo!(old update $type "set", Replace, value => must_cast(value));
        amo!(old fetch $type "swap", Replace, value => must_cast(value));
        amo!(old fetch $type "fetch", NoOp, => 0);
    };
}

amo_types!(standard);
amo_types!(combining "add" Sum);
bitwise_amo_types!(combining "and" BitAnd);
bitwise_amo_types!(combining "or" BitOr);
bitwise_amo_types!(combining "xor" BitXor);
extended_amo_types!(extended);
signed_types!(old_standard);
old_extended_amo_types!(old_extended);

unsafe fn lock<R>(routine: Routine, word: *mut u64, body: fn(Lock<'static>) -> Result<R>) -> R {
    access(routine, Ctx::DEFAULT, word, 1, |word| body(Lock::new(word)?))
}

export!(["shmem_set_lock"] |routine, word: *mut u64| { lock(routine, word, Lock::set) });
export!(["shmem_clear_lock"] |routine, word: *mut u64| { lock(routine, word, Lock::clear) });
export!(["shmem_test_lock"] |routine, word: *mut u64| -> c_int { (!lock(routine, word, Lock::try_set)).into() });
