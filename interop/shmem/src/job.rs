//! The process's one PE: its start, its end, its queries, and how an error ends the job.

use crate::team::{self, TeamHandle};
use crate::{Routine, SHMEM_THREAD_MULTIPLE, SHMEM_THREAD_SINGLE};
use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::Duration;
use transom::shmem::{Context, Shmem, VERSION};
use transom::{Error, ErrorClass, Result, World};

/// Null outside init and finalize.
static SHMEM: AtomicPtr<Shmem> = AtomicPtr::new(null_mut());
static PHASE: Mutex<Phase> = Mutex::new(Phase::Fresh);
/// It is apart from the phase, whose lock a forked child may find held.
static FORKED: AtomicBool = AtomicBool::new(false);
/// Set by a global exit, after which exit handlers must wait for no PE.
static EXITING: AtomicBool = AtomicBool::new(false);

/// How long a PE leaves to the thread that exits for it, once another PE has ended the job.
const TIME_TO_EXIT: Duration = Duration::from_secs(1);

enum Phase {
    Fresh,
    /// With the number of inits that no finalize has matched yet.
    Running(World, usize),
    Finalized,
}

/// The PE, between init and finalize.
#[inline(always)]
pub fn running() -> Option<&'static Shmem> {
    // SAFETY: the pointer is a leaked box until finalize, beside which no call runs.
    unsafe { SHMEM.load(Ordering::Acquire).as_ref() }
}

/// Runs the body of a routine. An error ends the job.
#[inline(always)]
pub fn run<R>(routine: Routine, body: impl FnOnce(&'static Shmem) -> Result<R>) -> R {
    match running() {
        Some(shmem) => body(shmem).unwrap_or_else(|error| fail(routine, error)),
        None => not_running(routine),
    }
}

pub fn invalid(message: String) -> Error {
    Error::new(ErrorClass::Arg, message)
}

#[cold]
fn not_running(routine: Routine) -> ! {
    let when = match PHASE.try_lock().as_deref() {
        _ if FORKED.load(Ordering::Relaxed) => "in a process forked from a PE",
        Ok(Phase::Finalized) => "after shmem_finalize",
        _ => "before shmem_init",
    };
    fail(routine, invalid(format!("called {when}")))
}

/// Says on standard error why a routine failed.
#[cold]
pub fn report(routine: Routine, error: &Error) {
    let pe = running().map_or(String::new(), |shmem| format!("PE {}: ", shmem.my_pe()));
    transom::raw::report_line(format_args!("shmem: {pe}{routine}: {error}"));
}

/// The status of a routine that returns one. Only the loss of a PE ends the job.
#[inline]
pub fn status(routine: Routine, outcome: Result<()>) -> c_int {
    match outcome {
        Ok(()) => 0,
        Err(error) if error.class() == ErrorClass::ProcAborted => fail(routine, error),
        Err(error) => {
            report(routine, &error);
            1
        }
    }
}

#[cold]
fn fail(routine: Routine, error: Error) -> ! {
    let asked = transom::job_exit_status();
    if asked.is_none() {
        report(routine, &error);
    }
    flush_streams();
    if asked.is_some() {
        std::thread::sleep(TIME_TO_EXIT);
    }
    // SAFETY: `_exit` is always allowed. It skips the exit handlers, which might wait for other PEs.
    unsafe { libc::_exit(asked.unwrap_or(1)) }
}

fn flush_streams() {
    // SAFETY: a null pointer stands for all streams, each of which has a lock.
    unsafe { libc::fflush(null_mut()) };
}

fn phase() -> MutexGuard<'static, Phase> {
    PHASE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn init(routine: Routine) -> Result<()> {
    if FORKED.load(Ordering::Relaxed) {
        not_running(routine);
    }
    match &mut *phase() {
        Phase::Running(_, inits) => *inits += 1,
        phase => *phase = Phase::Running(start()?, 1),
    }
    Ok(())
}

fn start() -> Result<World> {
    static HANDLERS: Once = Once::new();
    let world = transom::init()?;
    let shmem = Box::new(Shmem::init(&world)?);
    // SAFETY: no earlier engine is left. The library's own threads write only to its own statics,
    // and the manual tells programs to start theirs later.
    unsafe { shmem.expose_globals() }?;
    transom::on_job_exit(follow_global_exit)?;
    // SAFETY: both handlers have the types that the C library expects, and take no argument's value.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(forked));
        on_exit(finalize_at_exit, null_mut());
    });
    SHMEM.store(Box::leak(shmem), Ordering::Release);
    Ok(world)
}

unsafe extern "C" {
    /// The GNU C library's `atexit` that also passes the status. The `libc` crate lacks it.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

extern "C" fn forked() {
    FORKED.store(true, Ordering::Relaxed);
    SHMEM.store(null_mut(), Ordering::Relaxed);
}

/// A PE that exits with an error waits for no one.
extern "C" fn finalize_at_exit(status: c_int, _: *mut c_void) {
    if status == 0 {
        finalize(&"exit", true);
    }
}

/// The streams go first, since an exit handler may never return beside the program's own threads.
fn follow_global_exit(status: i32) {
    EXITING.store(true, Ordering::Relaxed);
    flush_streams();
    // SAFETY: it is the normal termination that the specification asks for on every PE.
    unsafe { libc::exit(status) }
}

/// Matches the last init, or with `is_exit` all of them.
fn finalize(routine: Routine, is_exit: bool) {
    if FORKED.load(Ordering::Relaxed) || EXITING.load(Ordering::Relaxed) {
        return;
    }
    let mut phase = phase();
    match std::mem::replace(&mut *phase, Phase::Finalized) {
        Phase::Fresh => fail(routine, invalid("called before shmem_init".into())),
        Phase::Finalized => {}
        Phase::Running(world, inits @ 2..) if !is_exit => {
            *phase = Phase::Running(world, inits - 1);
            run(routine, Shmem::barrier_all);
        }
        Phase::Running(world, _) => {
            team::forget_all();
            // SAFETY: it is the box that `start` leaked, and nothing borrows from it any more.
            let shmem = unsafe { Box::from_raw(SHMEM.swap(null_mut(), Ordering::AcqRel)) };
            shmem
                .finalize()
                .and_then(|()| world.finish())
                .unwrap_or_else(|error| fail(routine, error));
        }
    }
}

/// Calls after the first do nothing.
fn start_pes(routine: Routine) {
    if running().is_none() {
        init(routine).unwrap_or_else(|error| fail(routine, error));
    }
}

unsafe fn init_thread(routine: Routine, requested: c_int, provided: *mut c_int) -> Result<()> {
    if !(SHMEM_THREAD_SINGLE..=SHMEM_THREAD_MULTIPLE).contains(&requested) {
        return Err(invalid(format!("{requested} is not a thread level")));
    }
    init(routine)?;
    store(provided, SHMEM_THREAD_MULTIPLE);
    Ok(())
}

/// Writes a result that the caller may have declined with a null pointer.
pub unsafe fn store<T>(to: *mut T, value: T) {
    if !to.is_null() {
        to.write(value);
    }
}

fn global_exit(routine: Routine, status: c_int) -> ! {
    run(routine, |_| Ok(()));
    EXITING.store(true, Ordering::Relaxed);
    transom::exit_job(status)
}

fn accessible(routine: Routine, address: *const u8, pe: c_int) -> c_int {
    run(routine, |shmem| {
        // SAFETY: nothing is written.
        let located = unsafe { shmem.context().locate(address, 1) };
        Ok(shmem.pe_accessible(pe as usize) && located.is_ok())
    })
    .into()
}

/// Null for whatever cannot be loaded and stored, even an address or a PE that does not exist.
unsafe fn ptr(routine: Routine, team: TeamHandle, address: *const u8, pe: c_int) -> *mut u8 {
    let find = |context: Context<'_>| context.locate(address, 1).ok()?.ptr(pe as usize).ok()?;
    let found = run(routine, |shmem| Ok(team.with(shmem, |team| find(team.context()))));
    found.flatten().map_or(null_mut(), |address| address.as_ptr())
}

fn my_pe(routine: Routine) -> c_int {
    run(routine, |shmem| Ok(shmem.my_pe() as c_int))
}

fn n_pes(routine: Routine) -> c_int {
    run(routine, |shmem| Ok(shmem.n_pes() as c_int))
}

/// Programs call this whether or not the library is running.
fn pcontrol(level: c_int) {
    if let Some(shmem) = running() {
        shmem.set_tracing(level > 0);
    }
}

export!(["shmem_init"] | routine | { init(routine).unwrap_or_else(|error| fail(routine, error)) });
export!(["start_pes"] |routine, _n_pes: c_int| { start_pes(routine) });
export!(["shmem_init_thread"] |routine, requested: c_int, provided: *mut c_int| -> c_int {
    status(routine, init_thread(routine, requested, provided))
});
export!(["shmem_query_thread"] |routine, provided: *mut c_int| {
    store(provided, run(routine, |_| Ok(SHMEM_THREAD_MULTIPLE)))
});
export!(["shmem_finalize"] | routine | { finalize(routine, false) });
export!(["shmem_query_initialized"] |_routine, answer: *mut c_int| { store(answer, running().is_some().into()) });
export!(["shmem_global_exit"] |routine, status: c_int| { global_exit(routine, status) });
export!(["shmem_my_pe"] |routine| -> c_int { my_pe(routine) });
export!(["_my_pe"] |routine| -> c_int { my_pe(routine) });
export!(["shmem_n_pes"] |routine| -> c_int { n_pes(routine) });
export!(["_num_pes"] |routine| -> c_int { n_pes(routine) });
export!(["shmem_pe_accessible"] |routine, pe: c_int| -> c_int {
    run(routine, |shmem| Ok(shmem.pe_accessible(pe as usize).into()))
});
export!(["shmem_addr_accessible"] |routine, address: *const u8, pe: c_int| -> c_int {
    accessible(routine, address, pe)
});
export!(["shmem_ptr"] |routine, address: *const u8, pe: c_int| -> *mut u8 {
    ptr(routine, TeamHandle::WORLD, address, pe)
});
export!(["shmem_team_ptr"] |routine, team: TeamHandle, address: *const u8, pe: c_int| -> *mut u8 {
    ptr(routine, team, address, pe)
});
export!(["shmem_info_get_version"] |_routine, major: *mut c_int, minor: *mut c_int| {{
    store(major, VERSION.0 as c_int);
    store(minor, VERSION.1 as c_int);
}});
export!(["shmem_info_get_name"] |_routine, name: *mut c_char| {{
    libc::strcpy(name, c"Transom".as_ptr());
}});
// The variadic arguments are the caller's to pass and to clear away.
export!(["shmem_pcontrol"] |_routine, level: c_int| { pcontrol(level) });
export!(["shmemx_wtime"] |routine| -> f64 { run(routine, |shmem| Ok(shmem.wtime())) });
