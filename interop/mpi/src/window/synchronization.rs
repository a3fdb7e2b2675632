//! The synchronization calls.

use crate::failure::{Failure, Outcome, output, unsigned};
use std::ffi::c_int;
use transom_mpi_host::sys::*;
use transom_window::{Assertions, LockKind};

/// `None` for `MPI_PROC_NULL`, to which nothing needs doing.
#[inline(always)]
pub(super) fn target(rank: c_int) -> Outcome<Option<usize>> {
    #[cold]
    fn negative(rank: c_int) -> Outcome<Option<usize>> {
        if rank == MPI_PROC_NULL {
            Ok(None)
        } else {
            unsigned(rank, "rank", MPI_ERR_RANK).map(Some)
        }
    }
    if rank >= 0 { Ok(Some(rank as usize)) } else { negative(rank) }
}

#[inline(always)]
fn to_target(
    rank: c_int,
    synchronize: impl FnOnce(usize) -> transom_window::Result<()>,
) -> Outcome {
    Ok(target(rank)?.map_or(Ok(()), synchronize)?)
}

#[inline(always)]
fn assertions(modes: c_int) -> Outcome<Assertions> {
    const KNOWN: [(c_int, Assertions); 5] = [
        (MPI_MODE_NOCHECK, Assertions::NO_CHECK),
        (MPI_MODE_NOSTORE, Assertions::NO_STORE),
        (MPI_MODE_NOPUT, Assertions::NO_PUT),
        (MPI_MODE_NOPRECEDE, Assertions::NO_PRECEDE),
        (MPI_MODE_NOSUCCEED, Assertions::NO_SUCCEED),
    ];
    #[inline(never)]
    fn translate(modes: c_int) -> Outcome<Assertions> {
        if KNOWN.iter().fold(modes, |rest, (mode, _)| rest & !mode) != 0 {
            return Err(Failure::new(
                MPI_ERR_ASSERT,
                format_args!("{modes:#x} is not a set of MPI_MODE_NO* assertions"),
            ));
        }
        Ok(KNOWN
            .iter()
            .filter(|(mode, _)| modes & mode != 0)
            .fold(Assertions::empty(), |all, &(_, one)| all | one))
    }
    if modes == 0 { Ok(Assertions::empty()) } else { translate(modes) }
}

#[inline(always)]
fn lock_kind(kind: c_int) -> Outcome<LockKind> {
    match kind {
        MPI_LOCK_EXCLUSIVE => Ok(LockKind::Exclusive),
        MPI_LOCK_SHARED => Ok(LockKind::Shared),
        _ => Err(Failure::new(
            MPI_ERR_LOCKTYPE,
            "the lock type is neither MPI_LOCK_EXCLUSIVE nor MPI_LOCK_SHARED",
        )),
    }
}

replace! {
    fn Win_fence(modes: c_int, win: MPI_Win) |call| { call.on(win, |window| Ok(window.raw.fence(assertions(modes)?)?)) }

    fn Win_post(origins: MPI_Group, modes: c_int, win: MPI_Win) |call| {
        call.on(win, |window| Ok(window.raw.post(&*window.part(origins)?, assertions(modes)?)?))
    }

    fn Win_start(targets: MPI_Group, modes: c_int, win: MPI_Win) |call| {
        call.on(win, |window| Ok(window.raw.start(&*window.part(targets)?, assertions(modes)?)?))
    }

    fn Win_complete(win: MPI_Win) |call| { call.on(win, |window| Ok(window.raw.complete()?)) }

    fn Win_wait(win: MPI_Win) |call| { call.on(win, |window| Ok(window.raw.wait()?)) }

    fn Win_test(win: MPI_Win, flag: *mut c_int) |call| {
        call.on(win, |window| {
            output(flag, "flag")?.write(window.raw.test()?.into());
            Ok(())
        })
    }

    fn Win_lock(kind: c_int, rank: c_int, modes: c_int, win: MPI_Win) |call| {
        call.on(win, |window| {
            let (kind, assertions) = (lock_kind(kind)?, assertions(modes)?);
            to_target(rank, |rank| window.raw.lock(kind, rank, assertions))
        })
    }

    fn Win_unlock(rank: c_int, win: MPI_Win) |call| { call.on(win, |window| to_target(rank, |rank| window.raw.unlock(rank))) }

    fn Win_lock_all(modes: c_int, win: MPI_Win) |call| { call.on(win, |window| Ok(window.raw.lock_all(assertions(modes)?)?)) }

    fn Win_unlock_all(win: MPI_Win) |call| { call.on(win, |window| Ok(window.raw.unlock_all()?)) }

    fn Win_flush(rank: c_int, win: MPI_Win) |call| { call.on(win, |window| to_target(rank, |rank| window.raw.flush(rank))) }

    fn Win_flush_all(win: MPI_Win) |call| { call.on(win, |window| Ok(window.raw.flush_all()?)) }

    fn Win_flush_local(rank: c_int, win: MPI_Win) |call| {
        call.on(win, |window| to_target(rank, |rank| window.raw.flush_local(rank)))
    }

    fn Win_flush_local_all(win: MPI_Win) |call| { call.on(win, |window| Ok(window.raw.flush_local_all()?)) }

    fn Win_sync(win: MPI_Win) |call| { call.on(win, |window| Ok(window.raw.sync()?)) }
}
