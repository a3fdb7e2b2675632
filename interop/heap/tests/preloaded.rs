//! Programs that run with the library preloaded.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, slice};

use transom::raw::{Hints, Window};
use transom::{Launch, TableKind};

/// Cargo leaves the library beside this executable.
fn library() -> PathBuf {
    env::current_exe().unwrap().with_file_name("libtransom_heap.so")
}

/// Runs one check of `programs/malloc.c`, after a shell command.
fn run(check: &str, setup: &str) -> Output {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
        let name = format!("malloc-{}", std::process::id());
        let [building, program] =
            [&name, "malloc"].map(|name| Path::new(env!("CARGO_TARGET_TMPDIR")).join(name));
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/malloc.c");
        let flags = ["-O1", "-fno-builtin", "-w", "-pthread", source, "-ldl", "-o"];
        assert!(Command::new("cc").args(flags).arg(&building).status().unwrap().success());
        std::fs::rename(building, &program).unwrap();
        program
    });
    let script = format!(r#"{setup}; LD_PRELOAD="$0" exec "$@""#);
    let mut command = Command::new("timeout");
    command.args(["60", "sh", "-c", &script]).args([&library(), &PROGRAM]).arg(check);
    command.output().unwrap()
}

fn passes(check: &str, setup: &str) {
    let output = run(check, setup);
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

macro_rules! checks {
    ($($name:ident),* $(,)?) => {$(
        #[test]
        fn $name() {
            passes(stringify!($name), ":");
        }
    )*};
}

checks!(
    contracts,
    threads_and_forks,
    forks_beside_streams,
    child_has_its_own_copy,
    freed_memory_goes_back,
    a_temporary_buffer_keeps_its_pages_until_a_trim,
    growing_blocks_seldom_move,
    ended_threads_leave_nothing,
    exec_and_dlopen,
    survives_closed_descriptors,
);

#[test]
fn limits_leave_a_working_malloc() {
    passes("overflows_into_the_c_library", "ulimit -v 1000000");
    passes("growing_blocks_seldom_move", "ulimit -f 4000000");
    passes("ended_threads_leave_nothing", "ulimit -f 1");
}

#[test]
fn a_second_free_ends_the_program_with_a_message() {
    for check in ["small_freed_twice", "large_freed_twice"] {
        let output = run(check, "ulimit -c 0");
        let printed = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && printed.contains("not allocated"), "{output:?}");
    }
}

#[test]
fn an_engine_elsewhere_in_the_process_maps_the_heap_and_the_statics() -> transom::Result<()> {
    static mut STATIC: [u64; 3] = [7; 3];
    let launch = Launch::new(2).deadline(Duration::from_secs(60));
    launch.env("LD_PRELOAD", library().to_str().unwrap()).run(|world| {
        let (mut small, mut large) = (vec![7u64; 3], vec![7u64; 5 << 20]);
        let peer = 1 - world.rank();
        for (base, len) in [
            (small.as_mut_ptr(), small.len()),
            (large.as_mut_ptr(), large.len()),
            ((&raw mut STATIC).cast(), 3),
        ] {
            // SAFETY: the memory outlives the window, and the barrier orders the store and the loads.
            unsafe {
                let window =
                    Window::create(world.raw(), base.cast(), 8 * len, 8, &Hints::default())?;
                assert_eq!(window.table(), TableKind::Direct);
                let theirs = window.shared_query(Some(peer))?.base.cast::<u64>();
                theirs.add(len - 1).write_volatile(peer as u64);
                world.barrier()?;
                assert_eq!(slice::from_raw_parts(base, len)[len - 2..], [7, world.rank() as u64]);
                window.free()?;
            }
        }
        Ok(())
    })
}
