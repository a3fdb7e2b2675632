//! C programs, built against the header and the library and run as real jobs.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};
use transom::Launch;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");
/// PEs, route, and PEs on a node.
type Route = (usize, &'static str, &'static str);
const ROUTES: [Route; 3] = [(2, "auto", "2"), (2, "messages", "2"), (4, "auto", "3")];

/// Cargo leaves the library beside this executable.
fn library() -> PathBuf {
    env::current_exe().unwrap().with_file_name("libtransom_shmem.so")
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn cc() -> Command {
    let mut command = Command::new("cc");
    command.args(["-Wall", "-Wextra", "-Werror", "-I", &format!("{CRATE}/include")]);
    command
}

/// Builds `programs/{source}.c`. Each test gives a `name` of its own.
fn build(source: &str, name: &str, flags: &[&str]) -> PathBuf {
    let program = Path::new(SCRATCH).join(name);
    let search = format!("-Wl,-rpath,{}", library().parent().unwrap().display());
    let source = format!("{CRATE}/tests/programs/{source}.c");
    output(
        cc().args(flags).args([&source, &search, "-pthread", "-o"]).args([&program, &library()]),
    );
    program
}

/// The job's exit status, and all that it printed.
fn run(program: &Path, route: Route, argument: &str, settings: &[(&str, &str)]) -> (u8, String) {
    let log = program.with_extension("log");
    fs::write(&log, "").unwrap();
    let launch = Launch::new(route.0).deadline(Duration::from_secs(60));
    let launch = launch.env("TRANSOM_ROUTE", route.1).env("TRANSOM_RANKS_PER_NODE", route.2);
    let launch = settings.iter().fold(launch, |launch, (name, value)| launch.env(name, value));
    let [program, path] = [program, &log].map(|path| path.to_str().unwrap());
    let outcome =
        launch.run_program("sh", &["-c", r#"exec "$0" "$1" >>"$2" 2>&1"#, program, argument, path]);
    (outcome.map_or_else(|failure| failure.status(), |()| 0), fs::read_to_string(log).unwrap())
}

fn passes_on_every_route(program: &Path) {
    for route in ROUTES {
        assert_eq!(run(program, route, "", &[]), (0, "passed\n".repeat(route.0)), "{route:?}");
    }
}

#[test]
fn the_header_declares_exactly_what_the_library_exports() {
    let headers = ["-include", "shmemx.h", &format!("{CRATE}/include/pshmem.h")];
    let header = output(cc().args(["-E", "-P"]).args(headers));
    let before_brackets = header.split('(').filter_map(|text| text.rsplit([' ', '*', '\n']).next());
    let is_ours = |name: &&str| {
        let name = name.strip_prefix('p').unwrap_or(name);
        name.starts_with("sh") || ["start_pes", "_my_pe", "_num_pes"].contains(&name)
    };
    let is_inline = |name: &&str| name.ends_with("longdouble_p") || name.ends_with("longdouble_g");
    let declared: BTreeSet<_> =
        before_brackets.filter(is_ours).filter(|name| !is_inline(name)).collect();
    let symbols = output(Command::new("nm").args(["-D", "--defined-only", "-j"]).arg(library()));
    let exported: BTreeSet<_> = symbols.lines().collect();
    assert!(declared.contains("pshmem_ctx_uint64_atomic_fetch_xor_nbi"));
    assert_eq!(declared.symmetric_difference(&exported).collect::<Vec<_>>(), [] as [&&str; 0]);
}

#[test]
fn the_header_is_strict_c99_and_c11() {
    for standard in ["-std=c99", "-std=c11"] {
        for header in ["mpp/shmem.h", "pshmem.h"].map(|name| format!("{CRATE}/include/{name}")) {
            output(cc().args([standard, "-pedantic", "-fsyntax-only", "-xc", &header]));
        }
    }
}

#[test]
fn every_typed_routine_works_on_its_type() {
    passes_on_every_route(&build("typed", "typed", &[]));
}

#[test]
fn the_generic_forms_handles_and_threads_work() {
    passes_on_every_route(&build("handles", "handles", &[]));
}

#[test]
fn the_routines_of_version_1_6_work_in_each_life_of_the_library() {
    passes_on_every_route(&build("version_1_6", "version_1_6", &[]));
}

#[test]
fn oshcc_links_only_when_asked_and_oshrun_translates_its_options() {
    let prefix = Path::new(SCRATCH).join("a prefix");
    let _ = fs::remove_dir_all(&prefix);
    fs::create_dir_all(prefix.join("lib")).unwrap();
    output(Command::new("cp").arg("-a").args(["bin", "include"]).arg(&prefix).current_dir(CRATE));
    symlink(library(), prefix.join("lib/libtransom_shmem.so")).unwrap();
    let tool = |name: &str| {
        let mut command = Command::new(prefix.join("bin").join(name));
        command.current_dir(&prefix);
        command
    };
    output(tool("oshcc").arg("-v"));
    output(tool("oshcc").args(["-c", &format!("{CRATE}/tests/programs/version_1_6.c")]));
    output(tool("oshcc").args(["version_1_6.o", "-o", "program"]));
    assert_eq!(output(&mut Command::new(prefix.join("program"))), "passed\n");
    let shown = output(tool("oshc++").args(["--showme", "-c", "a.cc"]));
    assert!(shown.starts_with("c++ ") && !shown.contains("-ltransom_shmem"), "{shown}");

    symlink("/bin/echo", prefix.join("bin/transom")).unwrap();
    assert_eq!(output(tool("oshrun").args(["-np", "3", "./a", "-np"])), "run -n 3 -- ./a -np\n");
    let refusal = tool("oshrun").args(["--hostfile", "hosts", "./a"]).output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("no option --hostfile"));
}

#[test]
fn globals_are_symmetric_in_every_kind_of_executable() {
    for flags in [
        &["-fPIE", "-pie", "-s", "-O2"][..],
        &["-fno-pie", "-no-pie", "-Wl,-z,norelro"],
        &["-Wl,-z,now"],
        &["-fsanitize=address"],
    ] {
        passes_on_every_route(&build("globals", "globals", flags));
    }
}

#[test]
fn a_mistake_ends_the_job_and_names_the_routine_and_the_value() {
    let program = build("endings", "mistakes", &[]);
    for (mistake, message) in [
        ("before_init", "shmem_long_p: called before shmem_init"),
        ("after_finalize", "shmem_n_pes: called after shmem_finalize"),
        (
            "not_symmetric",
            "PE 0: shmem_putmem: cannot locate 8 bytes at 0x1000: they are not symmetric",
        ),
        (
            "bad_pe",
            "shmem_long_atomic_fetch_inc: fetch_and_op was given PE -3, but the PEs are 0 to 1",
        ),
        ("read_only", "which is read-only"),
        ("bad_comparison", "shmem_long_wait_until: 42 is not a SHMEM_CMP_* comparison"),
        ("bad_free", "shmem_free: free was given 0x"),
        ("one_starts_again", "rank 1 ended before the job had started"),
        ("awaits_a_pe_that_exited", "every rank is waiting for another"),
        ("different_teams", "every rank is waiting for another"),
        ("mismatch", "this rank called"),
    ] {
        let (status, printed) = run(&program, ROUTES[0], mistake, &[]);
        assert!(status == 1 && printed.contains(message), "{mistake}: {status}: {printed}");
    }
}

#[test]
fn a_routine_that_returns_a_status_reports_a_mistake_on_every_pe_and_goes_on() {
    let program = build("endings", "statuses", &[]);
    for route in ROUTES {
        let (status, printed) = run(&program, route, "statuses", &[]);
        assert_eq!((status, printed.matches("not symmetric").count()), (0, route.0), "{printed}");
    }
}

#[test]
fn global_exit_ends_every_pe_with_its_status() {
    let program = build("endings", "exits", &[]);
    for route in ROUTES {
        assert_eq!(run(&program, route, "exit_0", &[]), (0, "flushed".into()));
        assert_eq!(run(&program, route, "exit_9", &[]), (9, "flushed".into()));
        let (status, printed) = run(&program, route, "exit_beside_output", &[]);
        let counts = ["kept ", "goodbye ", " "].map(|word| printed.matches(word).count());
        assert_eq!((status, counts), (5, [route.0, route.0, 2 * route.0]), "{printed}");
    }
}

#[test]
fn a_pe_that_exits_with_0_finalizes_and_serves_the_others_until_then() {
    let program = build("endings", "unfinalized", &[]);
    for route in ROUTES {
        assert_eq!(run(&program, route, "start_pes", &[]), (0, String::new()));
        assert_eq!(run(&program, route, "no_finalize", &[]), (0, String::new()));
    }
}

#[test]
fn a_dead_or_late_pe_is_named_by_those_that_wait_for_it() {
    let program = build("endings", "deaths", &[]);
    for route in ROUTES {
        for (death, expected) in [("killed_with_a_lock", 137), ("returns_early", 3)] {
            let (status, printed) = run(&program, route, death, &[]);
            let told = printed.matches("world rank 0 has died").count();
            assert_eq!((status, told), (expected, route.0 - 1), "{death}, {route:?}: {printed}");
        }
    }
    let (status, printed) = run(&program, ROUTES[0], "late", &[("TRANSOM_STUCK_AFTER", "100ms")]);
    assert!(status == 0 && printed.contains("transom: rank 1 has waited"), "{printed}");
}

#[test]
fn reports_come_on_request() {
    let program = build("endings", "reports", &[]);
    let printed = |name, value| run(&program, ROUTES[0], "leak", &[(name, value)]).1;
    assert_eq!(printed("SHMEM_TRACE", ""), "");
    assert!(printed("SHMEM_VERSION", "1").ends_with("OpenSHMEM 1.6, 2 PEs\n"));
    assert!(printed("SMA_INFO", "1").contains("SHMEM_SYMMETRIC_SIZE"));
    assert!(printed("SHMEM_LEAKS", "1").starts_with("shmem: never freed: allocation 1, 123 bytes"));
    assert!(printed("SHMEM_DEBUG", "1").contains("shmem: PE 1: memory: freed allocation 0"));
    assert!(printed("SHMEM_SYMMETRIC_SIZE", "x").contains("shmem_init: "));
    let trace = printed("SHMEM_TRACE", "rma");
    assert!(trace.lines().count() == 2 && trace.contains("PE 1: rma: put of 8 bytes"), "{trace}");
    assert!(run(&program, ROUTES[0], "dump", &[]).1.contains("PE 1: allocation 0, 77 bytes"));
}
