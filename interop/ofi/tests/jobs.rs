//! Real jobs under the MPIs' launchers and `srun`, in network namespaces that the launch makes.
//!
//! Each test starts itself as the ranks. `.ci/ofi` installs what they need.

use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use transom::{Error, ErrorClass, Op, Result, World};
use transom_ofi::{OfiHost, Options};
use transom_testkit::conformance::{check, check_cases, check_host};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const ALONE: &str = "TRANSOM_RANKS_PER_NODE=1";

/// In a rank, runs `main` and exits as a program would.
fn in_each_rank(main: impl FnOnce() -> Result<()>) {
    if env::var_os("TRANSOM_TEST_IS_RANK").is_some() {
        let outcome =
            main().map_err(|error| transom::raw::report_line(format_args!("Error: {error}")));
        process::exit(outcome.is_err().into());
    }
}

/// Runs the calling test under `launcher`, and gives the status and all output. The ranks use the
/// system's libfabric, unless `settings` say otherwise.
fn launch(launcher: &str, settings: &[&str]) -> (Option<i32>, String) {
    let mut command = Command::new("timeout");
    command.current_dir(ROOT).args(["-k", "2", "90"]).args(launcher.split(' '));
    command.args(["env", "-u", "LD_LIBRARY_PATH", "TRANSOM_TEST_IS_RANK=1"]).args(settings);
    command.arg(env::current_exe().unwrap()).arg(thread::current().name().unwrap());
    let output = command.args(["--exact", "--nocapture", "--quiet"]).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into())
}

#[track_caller]
fn passes(launcher: &str, settings: &[&str]) -> String {
    let (status, output) = launch(launcher, settings);
    assert_eq!(status, Some(0), "{launcher} {settings:?}\n{output}");
    output
}

fn peers() -> String {
    env::var("RMA_PEERS").unwrap_or_else(|_| env::var("HOME").unwrap() + "/.cache/rma-peers")
}

fn on_loopback(mpi: &str, ranks: usize) -> String {
    format!("benches/yardstick/mpirun {mpi} {ranks}")
}

fn on_two_hosts(mpi: &str, ranks_per_host: usize) -> String {
    format!("interop/rsmpi/tests/jobs/two-hosts {}/{mpi}/bin/mpiexec {ranks_per_host}", peers())
}

fn on_slurm(protocol: &str, ranks: usize) -> String {
    format!("interop/ofi/tests/one-node-slurm --mpi={protocol} -n {ranks}")
}

/// Checks the host on a provider, with the modes that `TRANSOM_TEST_MODES` asks for.
fn check_provider() -> Result<()> {
    let mut options = Options::default();
    options.hardware_modes = env::var_os("TRANSOM_TEST_MODES").is_some();
    let host = OfiHost::with_options(&options).unwrap();
    assert!(host.provider().starts_with(&env::var("FI_PROVIDER").unwrap()), "{}", host.provider());
    let report = check_host(host)?;
    assert!(report.skipped.iter().all(|(_, why)| why.contains("ranks")), "{report}");
    Ok(())
}

#[test]
fn the_host_conforms_on_the_systems_tcp() {
    in_each_rank(check_provider);
    passes(&on_loopback("mpich", 3), &[]);
}

#[test]
fn the_host_conforms_on_the_tcp_of_libfabric_2() {
    in_each_rank(check_provider);
    passes(&on_loopback("mpich", 2), &[&format!("LD_LIBRARY_PATH={}/mpich/lib", peers())]);
}

#[test]
fn the_host_conforms_with_the_registration_modes_of_hardware() {
    in_each_rank(check_provider);
    passes(&on_loopback("mpich", 2), &["TRANSOM_TEST_MODES=1"]);
}

/// It addresses memory by virtual address, and has no descriptor to sleep on.
#[test]
fn the_host_conforms_on_the_shm_provider() {
    in_each_rank(check_provider);
    passes(
        &on_loopback("mpich", 2),
        &["FI_PROVIDER=shm", &format!("LD_LIBRARY_PATH={}/mpich/lib", peers())],
    );
}

#[test]
fn two_hosts_with_two_ranks_each_conform() {
    in_each_rank(|| {
        let world = transom::init()?;
        assert_eq!((world.size(), world.split_by_node()?.size()), (4, 2));
        check(&world)?;
        world.finish()
    });
    passes(&on_two_hosts("openmpi", 2), &[]);
}

#[test]
fn every_launcher_starts_a_job_that_can_start_again() {
    in_each_rank(|| {
        let world = transom::init()?;
        check_cases(&world, &["transfer::", "collectives::"])?;
        world.finish()?;
        // This one is finished at the exit.
        let world = transom::init()?;
        println!("sum {}", world.allreduce(world.rank() + 1, Op::Sum)?);
        Ok(())
    });
    for launcher in [
        on_loopback("mpich", 2),
        on_loopback("openmpi", 2),
        on_two_hosts("mpich", 1),
        on_slurm("pmi2", 2),
        on_slurm("pmix", 2),
    ] {
        let output = passes(&launcher, &[ALONE]);
        assert_eq!(output.matches("sum 3").count(), 2, "{launcher}\n{output}");
    }
}

#[test]
fn srun_without_pmi_says_what_is_missing() {
    in_each_rank(|| transom::init()?.finish());
    assert!(passes(&on_slurm("none", 2), &[]).contains("--mpi=pmix"));
}

#[test]
fn a_rank_without_a_provider_fails_the_start_on_all() {
    in_each_rank(|| {
        if env::var("PMI_RANK").unwrap() == "1" {
            // SAFETY: the harness's other thread only waits.
            unsafe { env::set_var("FI_PROVIDER", "pigeon") };
        }
        println!("{}", transom::init().unwrap_err());
        Ok(())
    });
    let output = passes(&on_loopback("mpich", 3), &[]);
    assert_eq!(
        output
            .matches("no provider with reliable datagrams and RMA for FI_PROVIDER=pigeon")
            .count(),
        3,
        "{output}"
    );
}

/// The victim is a shell's child, so the launcher sees no death and kills no one.
#[test]
fn a_death_on_another_node_is_an_error_on_those_that_wait() {
    in_each_rank(|| {
        let world = transom::init()?;
        world.barrier()?;
        if world.rank() == 2 {
            // SAFETY: it only ends this process.
            unsafe { libc::raise(libc::SIGKILL) };
        }
        // Only rank 3 probes the victim, and it stays out of the engine for now.
        if world.rank() == 3 {
            thread::sleep(Duration::from_secs(3));
        }
        let began = Instant::now();
        let error = world.receive::<u8>(2, 0).unwrap_err();
        println!("{error} (in time: {})", began.elapsed() < Duration::from_millis(2500));
        Ok(())
    });
    for library in [String::new(), format!("{}/mpich/lib", peers())] {
        let settings =
            [ALONE, &format!("LD_LIBRARY_PATH={library}"), "sh", "-c", r#""$@"; sleep 4"#, "sh"];
        let (_, output) = launch(&on_loopback("mpich", 4), &settings);
        let is_right =
            |line: &&str| line.contains("world rank 2 has died") && line.contains("in time: true");
        assert_eq!(output.lines().filter(is_right).count(), 3, "{output}");
    }
}

fn poll_for_ever(world: &World) -> Result<()> {
    world.raw().engine().wait_until("a value", None, || false).map(drop)
}

#[test]
fn an_error_from_main_is_shown_and_ends_the_job() {
    in_each_rank(|| {
        let world = transom::init()?;
        if world.rank() == 1 {
            Err(Error::new(ErrorClass::Other, "no such input"))
        } else {
            poll_for_ever(&world)
        }
    });
    for launcher in [on_loopback("mpich", 2), on_loopback("openmpi", 2), on_slurm("pmi2", 2)] {
        let (status, output) = launch(&launcher, &[ALONE]);
        assert!(
            !matches!(status, Some(0 | 124)) && output.contains("no such input"),
            "{status:?}\n{output}"
        );
    }
}

#[test]
fn one_rank_can_end_the_job_with_its_status() {
    in_each_rank(|| {
        if transom::init().inspect(|world| std::mem::forget(world.clone()))?.rank() == 1 {
            transom::exit_job(5);
        }
        loop {
            thread::park();
        }
    });
    for mpi in ["mpich", "openmpi"] {
        let (status, output) = launch(&on_loopback(mpi, 2), &[ALONE]);
        assert_eq!(status, Some(5), "{mpi}\n{output}");
    }
}
