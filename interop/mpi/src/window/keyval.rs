//! The delete callbacks of window keyvals.
//!
//! The host makes each keyval, so that it serves the host's windows too, and frees it only when
//! Transom's windows are done with it.

use super::handle::Slot;
use crate::failure::{Failure, Outcome};
use crate::lock::Lock;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use transom_mpi_host::sys::*;

/// An attribute's value. C sees one that Fortran has set as a pointer to an integer.
#[derive(Clone)]
pub(crate) enum Value {
    Pointer(usize),
    #[cfg_attr(
        mpi_abi = "standard",
        expect(dead_code, reason = "that ABI has no Fortran bindings")
    )]
    Integer(Arc<MPI_Aint>),
}

impl Value {
    pub(crate) fn for_c(&self) -> *mut c_void {
        match self {
            Self::Pointer(address) => *address as *mut c_void,
            Self::Integer(integer) => (&raw const **integer).cast_mut().cast(),
        }
    }

    pub(crate) fn for_fortran(&self) -> MPI_Aint {
        match self {
            Self::Pointer(address) => *address as MPI_Aint,
            Self::Integer(integer) => **integer,
        }
    }
}

/// How to call the program's delete function.
#[derive(Clone, Copy)]
pub(crate) struct Callback {
    pub(crate) function: usize,
    pub(crate) extra_state: usize,
    /// Calls it in its own language.
    pub(crate) call: Caller,
    /// A function of the host's for `call` to go through, or zero.
    #[cfg_attr(
        not(mpi_abi = "mpich"),
        expect(dead_code, reason = "only MPICH's bindings have one")
    )]
    pub(crate) proxy: usize,
}

pub(crate) type Caller = fn(&Callback, Slot, c_int, &Value) -> c_int;

struct Keyval {
    delete: Callback,
    attributes: usize,
    freed: bool,
}

static KEYVALS: Lock<FxHashMap<c_int, Keyval>> = Lock::new(FxHashMap::with_hasher(FxBuildHasher));

pub(crate) fn register(key: c_int, delete: Callback) {
    KEYVALS.lock().insert(key, Keyval { delete, attributes: 0, freed: false });
}

/// Changes a keyval, and has the host free it if nothing needs it any more.
#[inline]
fn update<R>(key: c_int, change: impl FnOnce(&mut Keyval) -> R) -> Outcome<R> {
    let mut keyvals = KEYVALS.lock();
    let Some(keyval) = keyvals.get_mut(&key) else {
        return Err(Failure::new(
            MPI_ERR_KEYVAL,
            format_args!("{key:#x} is not a keyval from MPI_Win_create_keyval"),
        ));
    };
    let result = change(keyval);
    if keyval.freed && keyval.attributes == 0 {
        keyvals.remove(&key);
        drop(keyvals);
        // SAFETY: the host made this keyval, and has not been told to free it.
        unsafe { PMPI_Win_free_keyval(&mut { key }) };
    }
    Ok(result)
}

#[cfg(mpi_abi = "mpich")]
pub(crate) fn set_caller(key: c_int, call: Caller, proxy: usize) -> Outcome {
    update(key, |keyval| (keyval.delete.call, keyval.delete.proxy) = (call, proxy))
}

pub(super) fn check(key: c_int) -> Outcome {
    update(key, |_| ())
}

/// Counts a new attribute.
pub(super) fn retain(key: c_int) -> Outcome {
    update(key, |keyval| keyval.attributes += 1)
}

pub(super) fn release(key: c_int) -> Outcome {
    update(key, |keyval| keyval.attributes -= 1)
}

/// Calls the delete function with no lock held, since it may call MPI.
pub(super) fn delete(key: c_int, slot: Slot, value: &Value) -> Outcome {
    let delete = update(key, |keyval| keyval.delete)?;
    match if delete.function == 0 { MPI_SUCCESS } else { (delete.call)(&delete, slot, key, value) }
    {
        MPI_SUCCESS => Ok(()),
        code => Err(Failure::new(
            code,
            format_args!("the delete function of keyval {key:#x} returned {code}"),
        )),
    }
}

fn call_c(callback: &Callback, slot: Slot, key: c_int, value: &Value) -> c_int {
    type Delete = unsafe extern "C" fn(MPI_Win, c_int, *mut c_void, *mut c_void) -> c_int;
    // SAFETY: `MPI_Win_create_keyval` was given a function of this type.
    unsafe {
        let delete = std::mem::transmute::<usize, Delete>(callback.function);
        delete(slot.handle(), key, value.for_c(), callback.extra_state as *mut c_void)
    }
}

replace! {
    fn Win_create_keyval(copy: *const c_void, delete: *const c_void, key: *mut c_int, extra_state: *mut c_void) |call| {
        let code = call.host();
        if code == MPI_SUCCESS {
            register(*key, Callback { function: delete as usize, extra_state: extra_state as usize, call: call_c, proxy: 0 });
        }
        code
    }

    fn Win_free_keyval(key: *mut c_int) |call| {
        if key.is_null() || update(*key, |keyval| keyval.freed = true).is_err() {
            return call.host();
        }
        *key = MPI_KEYVAL_INVALID;
        MPI_SUCCESS
    }
}
