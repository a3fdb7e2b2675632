//! The engine's life inside the host's. `MPI_Init` starts it, and it ends when the host's own
//! windows would: after the finalize callbacks, and after the last session.
//!
//! Windows that span nodes are the host's, so each node gets an engine of its own. Only
//! `TRANSOM_ROUTE=messages` starts one engine for the whole job.

use crate::failure::{self, Failure, Outcome, check, say};
use crate::handle_cache::Handle;
use crate::lock::set_calls_take_turns;
use crate::node_host::{self, NodeHost};
use crate::runtime::{self, Declined, HOST_WINDOWS, Runtime, SESSIONS};
use crate::{group, request};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use transom_mpi_host::sys::*;
use transom_mpi_host::{MpiHost, ProgressHook, library};
use transom_window::{Engine, Route, Settings, Windows};

/// The host of an engine for the whole job.
static JOB_HOST: OnceLock<Arc<MpiHost>> = OnceLock::new();
static REPORTS: AtomicBool = AtomicBool::new(false);
/// Set while the engine lives on for a session, on this rank or another.
static OUTLIVES_WORLD: AtomicBool = AtomicBool::new(false);
/// The calls of `MPI_Session_finalize` that are under way, whose callbacks may still use windows.
static CLOSING_SESSIONS: Mutex<usize> = Mutex::new(0);

replace! {
    fn Init(argc: *mut c_int, argv: *mut *mut *mut c_char) |call| { initialize(|| call.host()) }

    fn Init_thread(argc: *mut c_int, argv: *mut *mut *mut c_char, required: c_int, provided: *mut c_int) |call| {
        initialize(|| call.host())
    }

    fn Finalize() |call| {
        // MPICH waits for its hooks to end before it runs any callback.
        if cfg!(not(mpi_abi = "openmpi")) {
            runtime::remove_hook();
        }
        JOB_HOST.get().inspect(|host| host.begin_finalizing());
        end_after(call.host())
    }

    fn Session_init(info: MPI_Info, handler: MPI_Errhandler, session: *mut c_void) |call| {
        // A session has a thread level of its own.
        set_calls_take_turns(false);
        let code = call.host();
        SESSIONS.fetch_add((code == MPI_SUCCESS).into(), Relaxed);
        code
    }

    fn Session_finalize(session: *mut c_void) |call| {
        *closing_sessions() += 1;
        let count = SESSIONS.fetch_update(Relaxed, Relaxed, |open| open.checked_sub(1));
        if count == Ok(1) && OUTLIVES_WORLD.load(Relaxed) {
            leave_host();
        }
        let code = call.host();
        SESSIONS.fetch_add((code != MPI_SUCCESS && count.is_ok()).into(), Relaxed);
        *closing_sessions() -= 1;
        end_after(code)
    }
}

fn closing_sessions() -> MutexGuard<'static, usize> {
    CLOSING_SESSIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn stop(reason: impl Display) -> ! {
    say(reason);
    std::process::exit(1)
}

unsafe fn initialize(host_init: impl FnOnce() -> c_int) -> c_int {
    let settings = Settings::from_env().unwrap_or_else(|error| stop(error));
    let code = host_init();
    if code != MPI_SUCCESS {
        return code;
    }
    let (mut rank, mut level) = (0, MPI_THREAD_MULTIPLE);
    PMPI_Comm_rank(MPI_COMM_WORLD, &mut rank);
    PMPI_Query_thread(&mut level);
    set_calls_take_turns(level != MPI_THREAD_MULTIPLE && SESSIONS.load(Relaxed) == 0);
    failure::IS_LOGGING.store(settings.log, Relaxed);
    REPORTS.store(settings.report && rank == 0, Relaxed);
    match agree_on(&settings) {
        Err(reason) => runtime::close(reason),
        // The report is printed here, with the host's share.
        Ok(()) => start(Settings { report: false, ..settings }, rank),
    }
    // The host deletes these attributes in reverse order, those of `MPI_COMM_SELF` first. Open MPI
    // gets to the world's only when its windows are gone.
    let last = if cfg!(mpi_abi = "openmpi") { MPI_COMM_SELF } else { MPI_COMM_WORLD };
    let mut key = group::communicator_key(after_callbacks);
    PMPI_Comm_set_attr(last, key, std::ptr::null_mut());
    PMPI_Comm_free_keyval(&mut key)
}

/// Stops the job if its ranks have different settings, and says whether any window is taken. Collective.
unsafe fn agree_on(settings: &Settings) -> Result<(), Declined> {
    let shared = [
        ("TRANSOM_ROUTE", settings.route as u64),
        ("TRANSOM_WINDOWS", settings.windows as u64),
        ("TRANSOM_CHECK", settings.check.into()),
        ("TRANSOM_RANKS_PER_NODE", settings.ranks_per_node.unwrap_or(0) as u64),
    ];
    // A bit that is set both in a value and in its complement differs between two ranks.
    let mine = (shared.map(|(_, value)| [value, !value]), u64::from(has_gpu_support()));
    let mut any = mine;
    let (from, to) = ((&raw const mine).cast(), (&raw mut any).cast());
    PMPI_Allreduce(from, to, size_of_val(&mine) as c_int, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
    for ((name, _), [ones, zeros]) in shared.into_iter().zip(any.0) {
        if ones & zeros != 0 {
            stop(format_args!("{name} must have the same value on every rank"));
        }
    }
    if settings.windows == Windows::None {
        Err("TRANSOM_WINDOWS is none")
    } else if any.1 != 0 && settings.route != Route::Messages {
        Err("its GPU support is on")
    } else {
        Ok(())
    }
}

/// With GPU support on, any buffer may be device memory, which loads and stores cannot reach.
unsafe fn has_gpu_support() -> bool {
    const QUERIES: [&CStr; 4] = [
        c"MPIX_Query_cuda_support",
        c"MPIX_Query_hip_support",
        c"MPIX_Query_rocm_support",
        c"MPIX_Query_ze_support",
    ];
    QUERIES.iter().any(|name| {
        let query = library::find_variable(name.as_ptr());
        std::mem::transmute::<*mut c_void, Option<extern "C" fn() -> c_int>>(query)
            .is_some_and(|is_on| is_on() != 0)
    })
}

/// Starts the engine on all of its ranks or on none. Collective.
unsafe fn start(settings: Settings, world_rank: c_int) {
    let declines_generic = match settings.windows {
        Windows::Direct => Some(
            "it would be generic, and TRANSOM_WINDOWS is direct; \
             `transom preload --share-heap` makes a window over the heap direct",
        ),
        _ if settings.check || settings.route == Route::Messages => None,
        _ if ProgressHook::is_supported() => None,
        // Without a hook, a target that waits in the host is served by waking a thread. That beats
        // Intel MPI's own windows, and not those of an older MPICH.
        _ if library::find(c"I_MPI_Check_image_status").is_some() => None,
        _ => Some(
            "it would be generic, and that library has no progress hook; \
             `transom preload --share-heap` makes a window over the heap direct",
        ),
    };
    let (mut comm, mut rank, mut group) = (MPI_COMM_WORLD, world_rank, MPI_GROUP_NULL);
    let engine = match settings.route {
        Route::Messages => start_for_job(settings),
        _ => split_by_node(settings.ranks_per_node, &mut comm).and_then(|()| {
            PMPI_Comm_rank(comm, &mut rank);
            start_for_node(comm, Settings { ranks_per_node: None, ..settings })
        }),
    };
    match engine {
        Ok(engine) => {
            let mut size = 0;
            PMPI_Comm_size(MPI_COMM_WORLD, &mut size);
            failure::RANKS_COUNT_BY_NODE.store(engine.world().size() != size as usize, Relaxed);
            PMPI_Comm_group(comm, &mut group);
            request::initialize();
            runtime::set(Runtime { engine, group: group.bits(), declines_generic });
        }
        Err(failure) => {
            runtime::close("the engine could not start");
            if rank == 0 {
                say(format_args!("every window is left to the MPI library: {failure}"));
            }
        }
    }
    if comm != MPI_COMM_WORLD {
        PMPI_Comm_free(&mut comm);
    }
}

unsafe fn start_for_job(settings: Settings) -> Outcome<Engine> {
    let host = MpiHost::inside_mpi_calls(MPI_COMM_WORLD);
    let host = Arc::new(host.map_err(|error| Failure::new(MPI_ERR_OTHER, error))?);
    Ok(Engine::start(JOB_HOST.get_or_init(|| host).clone(), settings)?)
}

unsafe fn start_for_node(node: MPI_Comm, settings: Settings) -> Outcome<Engine> {
    let engine = Engine::start(NodeHost::new(node)?, settings)?;
    match engine.spans_nodes() {
        true => Err(Failure::new(MPI_ERR_OTHER, "the ranks of a node cannot share memory")),
        false => Ok(engine),
    }
}

unsafe fn split_by_node(ranks_per_node: Option<usize>, node: &mut MPI_Comm) -> Outcome {
    check(PMPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, node))?;
    if let Some(ranks) = ranks_per_node {
        let (mut machine, mut rank) = (*node, 0);
        check(PMPI_Comm_rank(machine, &mut rank))?;
        check(PMPI_Comm_split(machine, (rank as usize / ranks) as c_int, 0, node))?;
        check(PMPI_Comm_free(&mut machine))?;
    }
    Ok(())
}

unsafe extern "C" fn after_callbacks(
    _: MPI_Comm,
    _: c_int,
    _: *mut c_void,
    _: *mut c_void,
) -> c_int {
    runtime::close("MPI_Finalize has been called");
    let has_session = SESSIONS.load(Relaxed) > 0;
    // An engine that spans nodes needs the world's communicator, and has no window of a session.
    let engine = runtime::get().map(|runtime| &runtime.engine);
    let is_over = match engine.filter(|engine| !engine.spans_nodes()) {
        // MPICH runs this callback only in the call that ends a rank's last session. Open MPI runs
        // it in `MPI_Finalize`, which a rank with a session cannot leave while another waits here.
        Some(engine) if cfg!(mpi_abi = "openmpi") => engine.agree_to_finish(!has_session),
        Some(_) => Ok(!has_session),
        None => Ok(true),
    };
    let code = match is_over {
        Ok(false) => {
            OUTLIVES_WORLD.store(true, Relaxed);
            MPI_SUCCESS
        }
        Ok(true) => end(),
        Err(error) => Failure::from(error).abort("MPI_Finalize"),
    };
    if !(has_session && OUTLIVES_WORLD.load(Relaxed)) {
        leave_host();
    }
    code
}

unsafe fn leave_host() {
    runtime::remove_hook();
    node_host::stop_progress();
}

/// Ends an engine that has outlived the world, if the host's call has ended MPI on this rank. Before
/// that call, the wait for the other ranks could keep them from finishing theirs.
fn end_after(code: c_int) -> c_int {
    let closing = closing_sessions();
    let is_last = code == MPI_SUCCESS && *closing == 0 && SESSIONS.load(Relaxed) == 0;
    drop(closing);
    if is_last && OUTLIVES_WORLD.swap(false, Relaxed) { end() } else { code }
}

fn end() -> c_int {
    let engine = runtime::get().map(|runtime| &runtime.engine);
    if REPORTS.load(Relaxed) {
        let (direct, generic) = engine.map_or((0, 0), Engine::windows_created);
        let host = HOST_WINDOWS.load(Relaxed);
        say(format_args!("windows: {direct} direct, {generic} generic, {host} host"));
    }
    match engine.map_or(Ok(()), Engine::finish) {
        Ok(()) => MPI_SUCCESS,
        Err(error) => Failure::from(error).abort("MPI_Finalize"),
    }
}
