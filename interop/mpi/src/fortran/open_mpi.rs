//! For these four calls Open MPI's bindings work on its objects directly, so the bindings themselves are replaced.

use crate::failure::Outcome;
use crate::interpose::Call;
use crate::window::keyval::{self, Callback, Value};
use crate::window::{Slot, Window, errhandler};
use std::ffi::c_int;
use std::sync::Arc;
use transom_mpi_host::sys::*;

type Delete =
    unsafe extern "C" fn(&mut MPI_Fint, &mut MPI_Fint, &mut MPI_Aint, &mut MPI_Aint, &mut MPI_Fint);
type Handler = unsafe extern "C" fn(&mut MPI_Fint, &mut MPI_Fint);

/// Replaces a binding under every name that compilers and `mpi_f08` know it by. The body gives the
/// error code, and its `host()` calls the binding that was replaced.
macro_rules! binding {
    ($name:literal $upper:literal ($($arg:ident: $type:ty),*) |$host:ident| $body:block) => {
        export!([
            concat!("ompi_", $name, "_f"), concat!("MPI_", $upper), concat!("PMPI_", $upper),
            concat!("mpi_", $name), concat!("mpi_", $name, "_"), concat!("mpi_", $name, "__"),
            concat!("pmpi_", $name), concat!("pmpi_", $name, "_"), concat!("pmpi_", $name, "__")
        ], ($($arg: $type,)* error: Option<&mut MPI_Fint>) -> () {
            let $host = || {
                let mut code = MPI_SUCCESS;
                let error = &raw mut code;
                host!(concat!("ompi_", $name, "_f"), ($($arg: $type,)* error: *mut MPI_Fint));
                code
            };
            let code = $body;
            if let Some(error) = error {
                *error = code;
            }
        });
    };
}

fn on_window(
    name: &'static str,
    win: MPI_Fint,
    host: impl Fn() -> c_int,
    body: impl FnOnce(&Window) -> Outcome,
) -> c_int {
    match Slot::of_fortran(win) {
        Some(slot) => Call::new(name, host).on(slot.handle(), body),
        None => host(),
    }
}

fn call_fortran(callback: &Callback, slot: Slot, mut key: c_int, value: &Value) -> c_int {
    let (mut code, mut extra_state) = (MPI_SUCCESS, callback.extra_state as MPI_Aint);
    // SAFETY: `MPI_Win_create_keyval` was given a subroutine of this type.
    unsafe {
        let delete = std::mem::transmute::<usize, Delete>(callback.function);
        delete(
            &mut slot.fortran_handle(),
            &mut key,
            &mut value.for_fortran(),
            &mut extra_state,
            &mut code,
        );
    }
    code
}

binding!("win_get_attr" "WIN_GET_ATTR" (win: *const MPI_Fint, key: *const MPI_Fint, value: *mut MPI_Aint, flag: *mut c_int) |host| {
    on_window("MPI_Win_get_attr", *win, host, |window| window.attributes.get(*key, value, flag, |found| found.1))
});

binding!("win_set_attr" "WIN_SET_ATTR" (win: *const MPI_Fint, key: *const MPI_Fint, value: *const MPI_Aint) |host| {
    on_window("MPI_Win_set_attr", *win, host, |window| window.attributes.set(*key, Value::Integer(Arc::new(*value))))
});

binding!("win_create_keyval" "WIN_CREATE_KEYVAL" (copy: usize, delete: usize, key: *mut MPI_Fint, state: *const MPI_Aint) |host| {
    let code = host();
    if code == MPI_SUCCESS {
        keyval::register(*key, Callback { function: delete, extra_state: *state as usize, call: call_fortran, proxy: 0 });
    }
    code
});

binding!("win_create_errhandler" "WIN_CREATE_ERRHANDLER" (function: Handler, handler: *mut MPI_Fint) |host| {
    let code = host();
    if code == MPI_SUCCESS {
        let call = move |slot: Slot, mut code| function(&mut slot.fortran_handle(), &mut code);
        errhandler::register(PMPI_Errhandler_f2c(*handler), Arc::new(call));
    }
    code
});
