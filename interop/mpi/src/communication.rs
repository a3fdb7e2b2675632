//! The ten communication calls.
//!
//! When every side of a call has the same count of one predefined type, it goes straight to the
//! engine's inlined contiguous form. All else, mistakes included, goes to [`crate::transfer`].

use crate::datatype::{cached_element, cached_op, cached_size};
use crate::failure::Outcome;
use crate::request::hand_out;
use crate::transfer::{self, Local, Remote};
use crate::window::Window;
use std::ffi::{c_int, c_void};
use std::hint::black_box;
use transom_mpi_host::sys::*;
use transom_window::{Op, Request};

impl Local {
    /// A copy that the compiler keeps apart, so that only the path that passes it on stores it.
    #[inline(always)]
    fn copy(self) -> Self {
        Self(black_box(self.0), self.1, self.2)
    }
}

impl Remote {
    /// As [`Local::copy`].
    #[inline(always)]
    fn copy(self) -> Self {
        Self(black_box(self.0), self.1, self.2, self.3)
    }

    /// The type of which both sides have the same count, if nothing else needs a look.
    #[inline(always)]
    fn matches(self, local: Local) -> Option<MPI_Datatype> {
        let (Self(rank, displacement, count, datatype), Local(address, local_count, local_type)) =
            (self, local);
        let alike = datatype == local_type && count == local_count && !address.is_null();
        // The limit on the count keeps the length in bytes from overflowing.
        let plain = (i64::from(rank) | displacement) >= 0 && (0..1 << 56).contains(&count);
        (alike && plain).then_some(datatype)
    }

    #[inline(always)]
    fn place(self) -> (usize, usize, usize) {
        (self.0 as usize, self.1 as usize, self.2 as usize)
    }
}

#[inline(always)]
unsafe fn put(window: &Window, origin: Local, target: Remote) -> Outcome<Request> {
    let Some(size) = target.matches(origin).and_then(cached_size) else {
        return transfer::put(&window.raw, origin.copy(), target.copy());
    };
    let (rank, displacement, count) = target.place();
    window.raw.put_bytes(origin.0.cast(), count * size, rank, displacement)?;
    Ok(Request::DONE)
}

#[inline(always)]
unsafe fn get(window: &Window, origin: Local, target: Remote) -> Outcome<Request> {
    let Some(size) = target.matches(origin).and_then(cached_size) else {
        return transfer::get(&window.raw, origin.copy(), target.copy());
    };
    let (rank, displacement, count) = target.place();
    Ok(window.raw.get_bytes(origin.0.cast_mut().cast(), count * size, rank, displacement)?)
}

#[inline(always)]
unsafe fn accumulate(
    window: &Window,
    origin: Local,
    target: Remote,
    op: MPI_Op,
) -> Outcome<Request> {
    if let (Some(element), Some(op)) =
        (target.matches(origin).and_then(cached_element), cached_op(op))
        && op.allows(element)
    {
        let (rank, displacement, count) = target.place();
        window.raw.accumulate_elements(origin.0.cast(), count, element, op, rank, displacement)?;
        return Ok(Request::DONE);
    }
    transfer::accumulate(&window.raw, origin.copy(), None, target.copy(), op)
}

#[inline(always)]
unsafe fn get_accumulate(
    window: &Window,
    origin: Local,
    result: Local,
    target: Remote,
    op: MPI_Op,
) -> Outcome<Request> {
    let raw = &window.raw;
    // `MPI_NO_OP` ignores the origin, which may be anything.
    if let (Some(element), Some(op)) =
        (target.matches(result).and_then(cached_element), cached_op(op))
        && op.allows(element)
        && (op == Op::NoOp || (origin.1, origin.2) == (result.1, result.2) && !origin.0.is_null())
    {
        let (rank, displacement, count) = target.place();
        let (from, to) = (origin.0.cast(), result.0.cast_mut().cast());
        return Ok(match count {
            1 => raw.fetch_and_op(from, to, element, op, rank, displacement),
            _ => raw.get_accumulate_elements(from, to, count, element, op, rank, displacement),
        }?);
    }
    transfer::accumulate(raw, origin.copy(), Some(result.copy()), target.copy(), op)
}

#[inline(always)]
unsafe fn compare_and_swap(
    window: &Window,
    new: *const c_void,
    old: *const c_void,
    result: Local,
    target: Remote,
) -> Outcome {
    let (element, rank, displacement) = match target.matches(result).and_then(cached_element) {
        Some(element) if element.can_compare_and_swap() && !new.is_null() && !old.is_null() => {
            (element, target.0 as usize, target.1 as usize)
        }
        _ => match transfer::check_swap([new, old, result.0], target.copy())? {
            Some(checked) => checked,
            None => return Ok(()),
        },
    };
    let to = result.0.cast_mut().cast();
    window.raw.compare_and_swap(new.cast(), old.cast(), to, element, rank, displacement)?;
    Ok(())
}

replace! {
    fn Put and Put_c(origin: *const c_void, origin_count: Count, origin_type: MPI_Datatype, rank: c_int,
                     displacement: MPI_Aint, count: Count, datatype: MPI_Datatype, win: MPI_Win) |call| {
        let origin = Local(origin, origin_count.into(), origin_type);
        call.on(win, |window| put(window, origin, Remote(rank, displacement, count.into(), datatype)).map(drop))
    }

    fn Rput and Rput_c(origin: *const c_void, origin_count: Count, origin_type: MPI_Datatype, rank: c_int,
                       displacement: MPI_Aint, count: Count, datatype: MPI_Datatype, win: MPI_Win,
                       request: *mut MPI_Request) |call| {
        let origin = Local(origin, origin_count.into(), origin_type);
        let target = Remote(rank, displacement, count.into(), datatype);
        call.on(win, |window| hand_out(window, request, || put(window, origin, target)))
    }

    fn Get and Get_c(origin: *mut c_void, origin_count: Count, origin_type: MPI_Datatype, rank: c_int,
                     displacement: MPI_Aint, count: Count, datatype: MPI_Datatype, win: MPI_Win) |call| {
        let origin = Local(origin, origin_count.into(), origin_type);
        call.on(win, |window| get(window, origin, Remote(rank, displacement, count.into(), datatype)).map(drop))
    }

    fn Rget and Rget_c(origin: *mut c_void, origin_count: Count, origin_type: MPI_Datatype, rank: c_int,
                       displacement: MPI_Aint, count: Count, datatype: MPI_Datatype, win: MPI_Win,
                       request: *mut MPI_Request) |call| {
        let origin = Local(origin, origin_count.into(), origin_type);
        let target = Remote(rank, displacement, count.into(), datatype);
        call.on(win, |window| hand_out(window, request, || get(window, origin, target)))
    }

    fn Accumulate and Accumulate_c(origin: *const c_void, origin_count: Count, origin_type: MPI_Datatype, rank: c_int,
                                   displacement: MPI_Aint, count: Count, datatype: MPI_Datatype, op: MPI_Op,
                                   win: MPI_Win) |call| {
        let origin = Local(origin, origin_count.into(), origin_type);
        let target = Remote(rank, displacement, count.into(), datatype);
        call.on(win, |window| accumulate(window, origin, target, op).map(drop))
    }

    fn Raccumulate and Raccumulate_c(origin: *const c_void, origin_count: Count, origin_type: MPI_Datatype,
                                     rank: c_int, displacement: MPI_Aint, count: Count, datatype: MPI_Datatype,
                                     op: MPI_Op, win: MPI_Win, request: *mut MPI_Request) |call| {
        let origin = Local(origin, origin_count.into(), origin_type);
        let target = Remote(rank, displacement, count.into(), datatype);
        call.on(win, |window| hand_out(window, request, || accumulate(window, origin, target, op)))
    }

    fn Get_accumulate and Get_accumulate_c(origin: *const c_void, origin_count: Count, origin_type: MPI_Datatype,
                                           result: *mut c_void, result_count: Count, result_type: MPI_Datatype,
                                           rank: c_int, displacement: MPI_Aint, count: Count, datatype: MPI_Datatype,
                                           op: MPI_Op, win: MPI_Win) |call| {
        let origin = Local(origin, origin_count.into(), origin_type);
        let result = Local(result, result_count.into(), result_type);
        let target = Remote(rank, displacement, count.into(), datatype);
        call.on(win, |window| get_accumulate(window, origin, result, target, op).map(drop))
    }

    fn Rget_accumulate and Rget_accumulate_c(origin: *const c_void, origin_count: Count, origin_type: MPI_Datatype,
                                             result: *mut c_void, result_count: Count, result_type: MPI_Datatype,
                                             rank: c_int, displacement: MPI_Aint, count: Count, datatype: MPI_Datatype,
                                             op: MPI_Op, win: MPI_Win, request: *mut MPI_Request) |call| {
        let origin = Local(origin, origin_count.into(), origin_type);
        let result = Local(result, result_count.into(), result_type);
        let target = Remote(rank, displacement, count.into(), datatype);
        call.on(win, |window| hand_out(window, request, || get_accumulate(window, origin, result, target, op)))
    }

    fn Fetch_and_op(origin: *const c_void, result: *mut c_void, datatype: MPI_Datatype, rank: c_int,
                    displacement: MPI_Aint, op: MPI_Op, win: MPI_Win) |call| {
        let [origin, result] = [origin, result].map(|buffer| Local(buffer, 1, datatype));
        call.on(win, |window| get_accumulate(window, origin, result, Remote(rank, displacement, 1, datatype), op).map(drop))
    }

    fn Compare_and_swap(origin: *const c_void, compare: *const c_void, result: *mut c_void, datatype: MPI_Datatype,
                        rank: c_int, displacement: MPI_Aint, win: MPI_Win) |call| {
        let (result, target) = (Local(result, 1, datatype), Remote(rank, displacement, 1, datatype));
        call.on(win, |window| compare_and_swap(window, origin, compare, result, target))
    }
}
