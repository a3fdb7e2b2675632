//! OpenSHMEM 1.6's C API, over [`transom::shmem`]. `include/shmem.h` declares it.
//!
//! A typed routine is mostly a jump to one function for its operation and width, to which it hands its
//! name for error messages. That function is `extern "C"` too, since only then is the call a jump.
//!
//! # Safety
//! Every `unsafe fn` here has one contract, the specification's: local pointers are valid for the
//! counts given, handles are live, and no call runs beside `shmem_finalize`. Symmetric addresses and
//! PE numbers are checked.

#![allow(improper_ctypes_definitions, reason = "C never sees a `Routine`")]

include!(concat!(env!("OUT_DIR"), "/header.rs"));

/// Exports a function under the concatenated name, and for profilers with a `p` in front. `$call`
/// gets the name as `$routine`. Neither symbol calls the other, since a profiler replaces the first.
macro_rules! export {
    ([$($part:expr),*] |$routine:ident $(, $arg:ident: $type:ty)*| $(-> $result:ty)? { $call:expr }) => {
        const _: () = {
            #[inline(always)]
            #[allow(clippy::too_many_arguments, reason = "they are OpenSHMEM's")]
            unsafe fn body($($arg: $type),*) $(-> $result)? {
                let $routine: crate::Routine = &concat!($($part),*);
                $call
            }
            #[unsafe(export_name = concat!($($part),*))]
            unsafe extern "C" fn routine($($arg: $type),*) $(-> $result)? {
                body($($arg),*)
            }
            #[unsafe(export_name = concat!("p", $($part),*))]
            unsafe extern "C" fn shifted($($arg: $type),*) $(-> $result)? {
                body($($arg),*)
            }
        };
    };
}

/// Exports `shmem_NAME` and its twin `shmem_ctx_NAME`. `$call` gets the context too.
macro_rules! export_twins {
    ([$($part:expr),*] |$routine:ident, $ctx:ident $(, $arg:ident: $type:ty)*| $(-> $result:ty)? { $call:expr }) => {
        export!(["shmem_" $(, $part)*] |$routine $(, $arg: $type)*| $(-> $result)? {{
            let $ctx = crate::team::Ctx::DEFAULT;
            $call
        }});
        export!(["shmem_ctx_" $(, $part)*] |$routine, $ctx: crate::team::Ctx $(, $arg: $type)*| $(-> $result)? { $call });
    };
}

mod atomic;
mod collective;
mod heap;
mod job;
mod rma;
mod team;
mod types;
mod wait;

/// A C routine's name, in one register.
type Routine = &'static &'static str;
