//! The wait and test families.

use crate::job::invalid;
use crate::rma::{access, local};
use crate::team::Ctx;
use crate::{
    Routine, SHMEM_CMP_EQ, SHMEM_CMP_GE, SHMEM_CMP_GT, SHMEM_CMP_LE, SHMEM_CMP_LT, SHMEM_CMP_NE,
    types,
};
use bytemuck::Pod;
use std::ffi::{c_int, c_long};
use transom::Result;

/// Which of less, equal and greater satisfy a `SHMEM_CMP_*`.
#[derive(Clone, Copy)]
struct Comparison([bool; 3]);

impl Comparison {
    fn new(code: c_int) -> Result<Self> {
        Ok(Self(match code {
            SHMEM_CMP_EQ => [false, true, false],
            SHMEM_CMP_NE => [true, false, true],
            SHMEM_CMP_GT => [false, false, true],
            SHMEM_CMP_GE => [false, true, true],
            SHMEM_CMP_LT => [true, false, false],
            SHMEM_CMP_LE => [true, true, false],
            _ => return Err(invalid(format!("{code} is not a SHMEM_CMP_* comparison"))),
        }))
    }

    fn holds<T: Ord>(self, found: T, wanted: T) -> bool {
        self.0[(found.cmp(&wanted) as isize + 1) as usize]
    }
}

#[inline(never)]
unsafe extern "C" fn wait_until<T: Pod + Ord>(
    variable: *mut T,
    code: c_int,
    wanted: T,
    routine: Routine,
) -> T {
    access(routine, Ctx::DEFAULT, variable, 1, |variable| {
        let comparison = Comparison::new(code)?;
        variable.wait_until(0, |found| comparison.holds(found, wanted))
    })
}

#[inline(never)]
unsafe extern "C" fn test<T: Pod + Ord>(
    variable: *mut T,
    code: c_int,
    wanted: T,
    routine: Routine,
) -> c_int {
    access(routine, Ctx::DEFAULT, variable, 1, |variable| {
        let comparison = Comparison::new(code)?;
        variable.test(0, |found| comparison.holds(found, wanted)).map(c_int::from)
    })
}

enum Wanted<T> {
    Same(T),
    Each(*const T),
}

enum Want {
    All,
    Any,
    /// Where the indices go.
    Some(*mut usize),
}

/// The arguments that describe a set of variables and their condition.
struct Set<T> {
    variables: *mut T,
    len: usize,
    status: *const c_int,
    code: c_int,
    wanted: Wanted<T>,
}

#[inline(never)]
unsafe fn watch<T: Pod + Ord>(set: Set<T>, want: Want, waits: bool, routine: Routine) -> usize {
    let Set { variables, len, status, code, wanted } = set;
    // SAFETY: the crate's contract; a watch passes only indices below `len`.
    unsafe {
        access(routine, Ctx::DEFAULT, variables, len, |variables| {
            let comparison = Comparison::new(code)?;
            let holds = |index, found| match wanted {
                Wanted::Same(wanted) => comparison.holds(found, wanted),
                Wanted::Each(wanted) => comparison.holds(found, *wanted.add(index)),
            };
            let skips = |index| !status.is_null() && *status.add(index) != 0;
            let watch = variables.watch(&holds).skipping(&skips);
            Ok(match want {
                Want::All if waits => watch.wait_all().map(|()| 1)?,
                Want::All => watch.test_all()?.into(),
                Want::Any => {
                    if waits { watch.wait_any() } else { watch.test_any() }?.unwrap_or(usize::MAX)
                }
                Want::Some(indices) => {
                    let found = if waits { watch.wait_some() } else { watch.test_some() }?;
                    (*local(indices, found.len())).copy_from_slice(&found);
                    found.len()
                }
            })
        })
    }
}

/// The `_all`, `_any` and `_some` routines. The `int` that a waiting `_all` returns goes unread.
macro_rules! watches {
    ($type:ident $verb:literal $waits:literal $suffix:literal $kind:ident $wanted:ty) => {
        export!(["shmem_", stringify!($type), $verb, "_all", $suffix] |routine, variables: *mut types::$type,
            len: usize, status: *const c_int, code: c_int, wanted: $wanted| -> c_int {
            watch(Set { variables, len, status, code, wanted: Wanted::$kind(wanted) }, Want::All, $waits, routine) as c_int
        });
        export!(["shmem_", stringify!($type), $verb, "_any", $suffix] |routine, variables: *mut types::$type,
            len: usize, status: *const c_int, code: c_int, wanted: $wanted| -> usize {
            watch(Set { variables, len, status, code, wanted: Wanted::$kind(wanted) }, Want::Any, $waits, routine)
        });
        export!(["shmem_", stringify!($type), $verb, "_some", $suffix] |routine, variables: *mut types::$type,
            len: usize, indices: *mut usize, status: *const c_int, code: c_int, wanted: $wanted| -> usize {
            watch(Set { variables, len, status, code, wanted: Wanted::$kind(wanted) }, Want::Some(indices), $waits, routine)
        });
    };
}

macro_rules! waits {
    ($type:ident) => {
        export!(["shmem_", stringify!($type), "_wait_until"] |routine, variable: *mut types::$type, code: c_int,
            wanted: types::$type| {{ wait_until(variable, code, wanted, routine); }});
        export!(["shmem_", stringify!($type), "_test"] |routine, variable: *mut types::$type, code: c_int,
            wanted: types::$type| -> c_int { test(variable, code, wanted, routine) });
        watches!($type "_wait_until" true "" Same types::$type);
        watches!($type "_wait_until" true "_vector" Each *const types::$type);
        watches!($type "_test" false "" Same types::$type);
        watches!($type "_test" false "_vector" Each *const types::$type);
    };
}

macro_rules! old_wait {
    ($type:ident) => {
        export!(["shmem_", stringify!($type), "_wait"] |routine, variable: *mut types::$type, old: types::$type| {{
            wait_until(variable, SHMEM_CMP_NE, old, routine);
        }});
    };
}

wait_types!(waits);
old_wait_types!(old_wait);
export!(["shmem_wait_until"] |routine, variable: *mut c_long, code: c_int, wanted: c_long| {{
    wait_until(variable, code, wanted, routine);
}});
export!(["shmem_wait"] |routine, variable: *mut c_long, old: c_long| {{
    wait_until(variable, SHMEM_CMP_NE, old, routine);
}});
export!(["shmem_signal_wait_until"] |routine, word: *mut u64, code: c_int, wanted: u64| -> u64 {
    wait_until(word, code, wanted, routine)
});
export!(["shmem_signal_fetch"] |routine, word: *mut u64| -> u64 {
    access(routine, Ctx::DEFAULT, word, 1, |word| word.peek(0))
});
