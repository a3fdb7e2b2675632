//! The local calls that read or change what a window has: memory, group, info, name, attributes and
//! error handler.

use super::keyval::Value;
use super::object::Window;
use super::synchronization::target;
use crate::failure::{Failure, Outcome, output, unsigned};
use std::ffi::{CStr, c_char, c_int, c_void};
use transom_mpi_host::sys::*;

replace! {
    fn Win_attach(win: MPI_Win, base: *mut c_void, size: MPI_Aint) |call| {
        call.on(win, |window| Ok(window.raw.attach(base.cast(), unsigned(size, "size", MPI_ERR_SIZE)?)?))
    }

    fn Win_detach(win: MPI_Win, base: *mut c_void) |call| { call.on(win, |window| Ok(window.raw.detach(base.cast())?)) }

    fn Win_shared_query(win: MPI_Win, rank: c_int, size: *mut MPI_Aint, unit: *mut c_int, base: *mut *mut c_void) |call| {
        call.on(win, |window| shared_query(window, rank, size, unit, base))
    }

    fn Win_get_group(win: MPI_Win, group: *mut MPI_Group) |call| {
        call.on(win, |window| output(group, "group").map(|group| _ = group.write(window.group.share())))
    }

    fn Win_get_info(win: MPI_Win, info: *mut MPI_Info) |call| {
        call.on(win, |window| {
            let given = window.info.lock().clone();
            given.encode(output(info, "info")?.as_mut_ptr())
        })
    }

    fn Win_set_info(win: MPI_Win, info: MPI_Info) |call| {
        call.on(win, |window| {
            let mut given = window.info.lock().clone();
            given.update(info)?;
            window.raw.set_hints(&given.for_engine())?;
            *window.info.lock() = given;
            Ok(())
        })
    }

    fn Win_set_name(win: MPI_Win, name: *const c_char) |call| {
        call.on(win, |window| {
            if name.is_null() {
                return Err(Failure::new(MPI_ERR_ARG, "the name is null"));
            }
            let name = CStr::from_ptr(name).to_bytes();
            let name = &name[..name.len().min(MPI_MAX_OBJECT_NAME as usize - 1)];
            name.clone_into(&mut window.name.lock());
            window.raw.set_name(&String::from_utf8_lossy(name));
            Ok(())
        })
    }

    fn Win_get_name(win: MPI_Win, name: *mut c_char, length: *mut c_int) |call| {
        call.on(win, |window| {
            let (_, length, text) = (output(name, "name")?, output(length, "length")?, window.name.lock());
            name.copy_from_nonoverlapping(text.as_ptr().cast(), text.len());
            *name.add(text.len()) = 0;
            length.write(text.len() as c_int);
            Ok(())
        })
    }

    fn Win_get_attr(win: MPI_Win, key: c_int, value: *mut *mut c_void, flag: *mut c_int) |call| {
        call.on(win, |window| window.attributes.get(key, value, flag, |found| found.0))
    }

    fn Win_set_attr(win: MPI_Win, key: c_int, value: *mut c_void) |call| {
        call.on(win, |window| window.attributes.set(key, Value::Pointer(value as usize)))
    }

    fn Win_delete_attr(win: MPI_Win, key: c_int) |call| { call.on(win, |window| window.attributes.delete(key)) }

    fn Win_set_errhandler(win: MPI_Win, handler: MPI_Errhandler) |call| {
        call.on(win, |window| window.errhandler.set(handler))
    }

    fn Win_get_errhandler(win: MPI_Win, handler: *mut MPI_Errhandler) |call| {
        call.on(win, |window| output(handler, "handler").map(|handler| _ = handler.write(window.errhandler.share())))
    }

    fn Win_call_errhandler(win: MPI_Win, code: c_int) |call| {
        call.on(win, |window| {
            window.errhandler.raise_code(window.slot, call.name, code);
            Ok(())
        })
    }
}

replace!(@export Win_shared_query_c or query_with_int_unit,
         (win: MPI_Win, rank: c_int, size: *mut MPI_Aint, unit: *mut MPI_Aint, base: *mut *mut c_void) |call| {
    call.on(win, |window| shared_query(window, rank, size, unit, base))
});

/// `MPI_Win_shared_query_c` on a host that has only the plain form.
unsafe extern "C" fn query_with_int_unit(
    win: usize,
    rank: usize,
    size: usize,
    wide: *mut MPI_Aint,
    base: usize,
) -> c_int {
    let mut narrow: c_int = 0;
    let unit = &raw mut narrow;
    let code = host!("PMPI_Win_shared_query", (win: usize, rank: usize, size: usize, unit: *mut c_int, base: usize));
    if !wide.is_null() {
        *wide = narrow.into();
    }
    code
}

#[inline(always)]
unsafe fn shared_query<Unit: TryFrom<usize>>(
    window: &Window,
    rank: c_int,
    size: *mut MPI_Aint,
    unit: *mut Unit,
    base: *mut *mut c_void,
) -> Outcome {
    let (size, unit, base) = (output(size, "size")?, output(unit, "unit")?, output(base, "base")?);
    let segment = window.raw.shared_query(target(rank)?)?;
    let too_wide =
        |_| Failure::new(MPI_ERR_DISP, format_args!("the unit {} is no int", segment.unit));
    unit.write(segment.unit.try_into().map_err(too_wide)?);
    size.write(segment.size as MPI_Aint);
    // As in MPICH, an empty part has an address only if it marks a place in one block.
    let is_nowhere = segment.size == 0 && window.info.lock().hints.noncontiguous;
    base.write(if is_nowhere { std::ptr::null_mut() } else { segment.base.cast() });
    Ok(())
}
