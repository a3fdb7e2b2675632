//! MPICH's bindings reach attributes and callbacks through these functions of its C library.

use crate::interpose::Call;
use crate::window::keyval::{self, Callback, Value};
use crate::window::{Slot, errhandler};
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use transom_mpi_host::sys::*;

/// MPICH's kinds of attribute value.
const POINTER: c_int = 0;
const ADDRESS_INTEGER: c_int = 1;

type DeleteProxy = unsafe extern "C" fn(usize, MPI_Win, c_int, c_int, MPI_Aint, usize) -> c_int;
type Handler = unsafe extern "C" fn(MPI_Win, c_int, usize);

export!(["MPII_Win_get_attr"], (win: MPI_Win, key: c_int, value: *mut MPI_Aint, flag: *mut c_int, kind: c_int) -> c_int {
    let host = || host!("MPII_Win_get_attr", (win: MPI_Win, key: c_int, value: *mut MPI_Aint, flag: *mut c_int, kind: c_int));
    // Fortran's predefined keys are one more than C's.
    let predefined = [MPI_WIN_BASE, MPI_WIN_SIZE, MPI_WIN_DISP_UNIT, MPI_WIN_CREATE_FLAVOR, MPI_WIN_MODEL];
    let key = predefined.into_iter().find(|in_c| in_c + 1 == key).unwrap_or(key);
    Call::new("MPI_Win_get_attr", host).on(win, |window| match kind {
        POINTER => window.attributes.get(key, value.cast(), flag, |found| found.0),
        _ => window.attributes.get(key, value, flag, |found| found.1),
    })
});

export!(["MPII_Win_set_attr"], (win: MPI_Win, key: c_int, value: MPI_Aint, kind: c_int) -> c_int {
    let host = || host!("MPII_Win_set_attr", (win: MPI_Win, key: c_int, value: MPI_Aint, kind: c_int));
    Call::new("MPI_Win_set_attr", host).on(win, |window| match kind {
        POINTER => window.attributes.set(key, Value::Pointer(value as usize)),
        _ => window.attributes.set(key, Value::Integer(Arc::new(value))),
    })
});

export!(["MPII_Keyval_set_proxy"], (key: c_int, copy: *const c_void, proxy: DeleteProxy) -> () {
    host!("MPII_Keyval_set_proxy", (key: c_int, copy: *const c_void, proxy: DeleteProxy));
    // This fails for the keyvals of communicators and datatypes, which are the host's alone.
    let _ = keyval::set_caller(key, call_through_proxy, proxy as usize);
});

fn call_through_proxy(delete: &Callback, slot: Slot, key: c_int, value: &Value) -> c_int {
    let kind = if matches!(value, Value::Pointer(_)) { POINTER } else { ADDRESS_INTEGER };
    // SAFETY: `MPII_Keyval_set_proxy` was given a function of this type, for this keyval.
    unsafe {
        let proxy = std::mem::transmute::<usize, DeleteProxy>(delete.proxy);
        proxy(delete.function, slot.handle(), key, kind, value.for_fortran(), delete.extra_state)
    }
}

export!(["MPIX_Win_create_errhandler_x", "PMPIX_Win_create_errhandler_x"],
        (function: Handler, destructor: *const c_void, state: usize, handler: *mut MPI_Errhandler) -> c_int {
    let code = host!("PMPIX_Win_create_errhandler_x",
        (function: Handler, destructor: *const c_void, state: usize, handler: *mut MPI_Errhandler));
    if code == MPI_SUCCESS {
        errhandler::register(*handler, Arc::new(move |slot, code| function(slot.handle(), code, state)));
    }
    code
});
