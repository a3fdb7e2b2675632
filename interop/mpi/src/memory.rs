//! `MPI_Alloc_mem` from the engine's shared blocks, so that a window over it is a direct one.

use crate::failure::{Failure, Outcome, output, unsigned};
use crate::{info, runtime};
use std::ffi::c_void;
use std::ptr::NonNull;
use transom_mpi_host::sys::*;
use transom_window::{Engine, ErrorClass};

replace! {
    fn Alloc_mem(size: MPI_Aint, info: MPI_Info, base: *mut *mut c_void) |call| {
        let Some(runtime) = runtime::get() else { return call.host() };
        match allocate(&runtime.engine, size, info, base) {
            Ok(()) => MPI_SUCCESS,
            Err(failure) => failure.raise(call.name),
        }
    }

    fn Free_mem(base: *mut c_void) |call| {
        let (Some(runtime), Some(memory)) = (runtime::get(), NonNull::new(base)) else { return call.host() };
        match runtime.engine.free_mem(memory.cast()) {
            Ok(()) => MPI_SUCCESS,
            // Allocated by the host, before `MPI_Init`.
            Err(error) if error.class() == ErrorClass::Base && !runtime.engine.is_shared(memory.as_ptr().cast(), 1) => {
                call.host()
            }
            Err(error) => Failure::from(error).raise(call.name),
        }
    }
}

#[inline(always)]
unsafe fn allocate(
    engine: &Engine,
    size: MPI_Aint,
    info: MPI_Info,
    base: *mut *mut c_void,
) -> Outcome {
    let (size, base) = (unsigned(size, "size", MPI_ERR_SIZE)?, output(base, "address")?);
    base.write(engine.alloc_mem(size, info::alignment(info)?)?.as_ptr().cast());
    Ok(())
}
