//! Collectives, on a team or on an active set.

use crate::Routine;
use crate::job::{invalid, run, status};
use crate::team::TeamHandle;
use crate::types;
use std::ffi::{c_int, c_long};
use transom::shmem::{Shmem, Strides, Symmetric, Team};
use transom::{Number, Op, Plain, Result};

/// The PEs that take part.
enum Among {
    Team(TeamHandle),
    /// Start, logarithm of the stride, and size.
    ActiveSet(c_int, c_int, c_int),
}

impl Among {
    /// A team's collective returns a status. An active set's cannot, so its error ends the job.
    unsafe fn run(
        self,
        routine: Routine,
        body: &dyn Fn(&'static Shmem, &Team<'static>) -> Result<()>,
    ) -> c_int {
        run(routine, |shmem| match self {
            Self::Team(team) => {
                let outcome = team.with(shmem, |team| body(shmem, team));
                let invalid = || Err(invalid("the team is SHMEM_TEAM_INVALID".into()));
                Ok(status(routine, outcome.unwrap_or_else(invalid)))
            }
            Self::ActiveSet(start, log_stride, size) => {
                let set = shmem.active_set(start as usize, log_stride as usize, size as usize)?;
                body(shmem, &set).map(|()| 0)
            }
        })
    }
}

/// A collective's destination and source.
#[derive(Clone, Copy)]
struct Buffers(*mut u8, *const u8);

type Located<T> = (Symmetric<'static, T>, Symmetric<'static, T>);

impl Buffers {
    unsafe fn locate<T: Plain>(
        self,
        shmem: &'static Shmem,
        written: usize,
        read: usize,
    ) -> Result<Located<T>> {
        Ok((
            shmem.context().locate(self.0.cast(), written)?,
            shmem.context().locate(self.1.cast(), read)?,
        ))
    }
}

#[inline(never)]
unsafe fn broadcast(
    among: Among,
    buffers: Buffers,
    size: usize,
    root: c_int,
    routine: Routine,
) -> c_int {
    let to_root = matches!(among, Among::Team(_));
    among.run(routine, &|shmem, team| {
        let (dest, source) = team.require(buffers.locate::<u8>(shmem, size, size))?;
        let how = if to_root { Team::broadcast } else { Team::broadcast_to_others };
        how(team, dest, source, root as usize)
    })
}

#[inline(never)]
unsafe fn collect(
    among: Among,
    Buffers(dest, source): Buffers,
    size: usize,
    routine: Routine,
) -> c_int {
    among.run(routine, &|shmem, team| {
        let context = shmem.context();
        // How much the other PEs bring is not known yet.
        let dest = match dest.is_null() {
            true => team.require(context.locate(dest, size))?,
            false => team.require(context.locate(dest, 1))?.unbounded(),
        };
        team.collect(dest, team.require(context.locate(source, size))?).map(drop)
    })
}

#[inline(never)]
unsafe fn alltoall<const N: usize>(
    among: Among,
    buffers: Buffers,
    strides: Strides,
    count: usize,
    routine: Routine,
) -> c_int {
    among.run(routine, &|shmem, team| {
        let (written, read) = team.require(strides.spans(count.saturating_mul(team.n_pes())))?;
        let (dest, source) = team.require(buffers.locate::<[u8; N]>(shmem, written, read))?;
        team.alltoall_strided(dest, source, strides, count)
    })
}

#[inline(never)]
unsafe fn reduce<T: Number>(
    among: Among,
    buffers: Buffers,
    count: usize,
    op: Op,
    routine: Routine,
) -> c_int {
    among.run(routine, &|shmem, team| {
        let (dest, source) = team.require(buffers.locate::<T>(shmem, count, count))?;
        team.reduce(op, dest, source)
    })
}

#[inline(never)]
unsafe fn scan<T: Number>(
    among: Among,
    buffers: Buffers,
    count: usize,
    is_inclusive: bool,
    routine: Routine,
) -> c_int {
    among.run(routine, &|shmem, team| {
        let (dest, source) = team.require(buffers.locate::<T>(shmem, count, count))?;
        if is_inclusive { team.sum_inscan(dest, source) } else { team.sum_exscan(dest, source) }
    })
}

/// Exports a collective on a team or on an active set. The latter's last arguments, `pWrk` and
/// `pSync`, go unread.
macro_rules! on {
    (team $name:tt |$routine:ident, $among:ident, $buffers:ident $(, $arg:ident: $type:ty)*| $call:expr) => {
        export!($name |$routine, team: TeamHandle, dest: *mut u8, source: *const u8 $(, $arg: $type)*| -> c_int {{
            let ($among, $buffers) = (Among::Team(team), Buffers(dest, source));
            $call
        }});
    };
    (active_set $name:tt |$routine:ident, $among:ident, $buffers:ident $(, $arg:ident: $type:ty)*| $call:expr) => {
        export!($name |$routine, dest: *mut u8, source: *const u8 $(, $arg: $type)*,
            start: c_int, log_stride: c_int, size: c_int| {{
            let ($among, $buffers) = (Among::ActiveSet(start, log_stride, size), Buffers(dest, source));
            $call;
        }});
    };
}

/// The collectives `{before}broadcast{after}` and so on, for elements of `$size` bytes.
macro_rules! moves {
    ($type:ident) => {
        moves!(team concat!(stringify!($type), "_"), "", size_of::<types::$type>());
    };
    ($on:ident $before:expr, $after:expr, $size:expr) => {
        on!($on ["shmem_", $before, "broadcast", $after] |routine, among, buffers, count: usize, root: c_int|
            broadcast(among, buffers, count.saturating_mul($size), root, routine));
        on!($on ["shmem_", $before, "collect", $after] |routine, among, buffers, count: usize|
            collect(among, buffers, count.saturating_mul($size), routine));
        on!($on ["shmem_", $before, "fcollect", $after] |routine, among, buffers, count: usize|
            collect(among, buffers, count.saturating_mul($size), routine));
        on!($on ["shmem_", $before, "alltoall", $after] |routine, among, buffers, count: usize|
            alltoall::<1>(among, buffers, Strides::CONTIGUOUS, count.saturating_mul($size), routine));
        on!($on ["shmem_", $before, "alltoalls", $after] |routine, among, buffers, to: usize, from: usize, count: usize|
            alltoall::<{ $size }>(among, buffers, Strides { dest: to, source: from }, count, routine));
    };
}

macro_rules! reduction {
    ($type:ident team $($name:literal $op:ident)*) => {$(
        on!(team ["shmem_", stringify!($type), "_", $name, "_reduce"] |routine, among, buffers, count: usize|
            reduce::<types::$type>(among, buffers, count, Op::$op, routine));
    )*};
    ($type:ident active_set $($name:literal $op:ident)*) => {$(
        on!(active_set ["shmem_", stringify!($type), "_", $name, "_to_all"] |routine, among, buffers, count: c_int|
            reduce::<types::$type>(among, buffers, count as usize, Op::$op, routine));
    )*};
}

macro_rules! scan {
    ($type:ident $name:literal $is_inclusive:literal) => {
        on!(team ["shmem_", stringify!($type), "_sum_", $name] |routine, among, buffers, count: usize|
            scan::<types::$type>(among, buffers, count, $is_inclusive, routine));
    };
}

rma_types!(moves);
moves!(team "", "mem", 1);
moves!(active_set "", 32, 4);
moves!(active_set "", 64, 8);
bitwise_reduce_types!(reduction team "and" BitAnd "or" BitOr "xor" BitXor);
rma_types!(reduction team "max" Max "min" Min);
arithmetic_reduce_types!(reduction team "sum" Sum "prod" Product);
arithmetic_reduce_types!(scan "inscan" true);
arithmetic_reduce_types!(scan "exscan" false);
bitwise_to_all_types!(reduction active_set "and" BitAnd "or" BitOr "xor" BitXor);
ordered_to_all_types!(reduction active_set "max" Max "min" Min);
arithmetic_to_all_types!(reduction active_set "sum" Sum "prod" Product);

export!(["shmem_barrier_all"] | routine | { run(routine, Shmem::barrier_all) });
export!(["shmem_sync_all"] | routine | { run(routine, |shmem| shmem.world().sync()) });
export!(["shmem_team_sync"] |routine, team: TeamHandle| -> c_int { Among::Team(team).run(routine, &|_, team| team.sync()) });
export!(["shmem_barrier"] |routine, start: c_int, log_stride: c_int, size: c_int, _sync: *mut c_long| {{
    Among::ActiveSet(start, log_stride, size).run(routine, &|_, team| team.barrier());
}});
export!(["shmem_sync"] |routine, start: c_int, log_stride: c_int, size: c_int, _sync: *mut c_long| {{
    Among::ActiveSet(start, log_stride, size).run(routine, &|_, team| team.sync());
}});
