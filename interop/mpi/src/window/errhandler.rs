//! Error handlers of windows. The host makes each one, and this module remembers its function.

use super::handle::Slot;
use crate::failure::{Failure, Outcome, is_fatal, is_logging};
use crate::handle_cache::{ExtraReferences, Handle, HandleMap};
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use transom_mpi_host::sys::*;

/// Calls the program's function, in its own language, with a window and an error code.
pub(crate) type Function = Arc<dyn Fn(Slot, c_int) + Send + Sync>;

/// An entry stays when its handler is freed, since one of the host's windows may hand that out again.
static FUNCTIONS: HandleMap<Function> = HandleMap::new();
static REFERENCES: ExtraReferences = ExtraReferences::new();

pub(crate) fn register(handler: MPI_Errhandler, function: Function) {
    FUNCTIONS.insert(handler, function);
}

/// A window's handler, with a reference to it.
pub(super) struct Errhandler(AtomicUsize);

impl Errhandler {
    pub(super) fn fatal() -> Self {
        // SAFETY: the handle is a constant.
        Self(REFERENCES.add(unsafe { MPI_ERRORS_ARE_FATAL }).bits().into())
    }

    fn get(&self) -> MPI_Errhandler {
        self.0.load(Relaxed) as MPI_Errhandler
    }

    /// A reference for the program to free.
    pub(super) fn share(&self) -> MPI_Errhandler {
        REFERENCES.add(self.get())
    }

    pub(super) fn set(&self, handler: MPI_Errhandler) -> Outcome {
        if handler == self.get() {
            return Ok(());
        }
        // SAFETY: the handle is a constant.
        let is_predefined = is_fatal(handler) || handler == unsafe { MPI_ERRORS_RETURN };
        if !is_predefined && FUNCTIONS.get(handler).is_none() {
            return Err(Failure::new(MPI_ERR_ARG, "the error handler is not one for windows"));
        }
        drop(Self(self.0.swap(REFERENCES.add(handler).bits(), Relaxed).into()));
        Ok(())
    }

    /// Gives a failure to the handler, and the code to return if that comes back.
    pub(super) fn raise(&self, slot: Slot, call: &str, failure: Failure) -> c_int {
        if is_fatal(self.get()) {
            failure.abort(call);
        }
        let code = failure.log(call);
        self.call_function(slot, code);
        code
    }

    /// `MPI_Win_call_errhandler`, which needs no text unless someone is to read it.
    pub(super) fn raise_code(&self, slot: Slot, call: &str, code: c_int) {
        if is_fatal(self.get()) || is_logging() {
            let failure = Failure::new(code, format_args!("the program raised error {code}"));
            self.raise(slot, call, failure);
        } else {
            self.call_function(slot, code);
        }
    }

    fn call_function(&self, slot: Slot, code: c_int) {
        if let Some(function) = FUNCTIONS.get(self.get()) {
            function(slot, code);
        }
    }
}

impl Drop for Errhandler {
    fn drop(&mut self) {
        if !REFERENCES.release(self.get()) {
            // SAFETY: the program has freed its references, and this was the last.
            unsafe { PMPI_Errhandler_free(&mut self.get()) };
        }
    }
}

type CFunction = unsafe extern "C" fn(*mut MPI_Win, *mut c_int, ...);

replace! {
    fn Win_create_errhandler(function: *const c_void, handler: *mut MPI_Errhandler) |call| {
        let code = call.host();
        if code == MPI_SUCCESS && !function.is_null() {
            let function = std::mem::transmute::<*const c_void, CFunction>(function);
            // Both hosts pass a text and a null after the standard's arguments.
            let (text, end) = (c"a one-sided call", std::ptr::null::<c_void>);
            register(*handler, Arc::new(move |slot, mut code| function(&mut slot.handle(), &mut code, text.as_ptr(), end())));
        }
        code
    }

    fn Errhandler_free(handler: *mut MPI_Errhandler) |call| {
        if handler.is_null() || !REFERENCES.release(*handler) {
            return call.host();
        }
        *handler = MPI_ERRHANDLER_NULL;
        MPI_SUCCESS
    }
}
