//! The `transom` command, `Launch` and the built-in host, with real processes.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use nix::sys::signal::{SigHandler, Signal, signal};
use transom::{Bind, Error, ErrorClass, Host, JobHost, Launch};
use transom_channel::machine;

use crate::job::{Job, TRANSOM, in_each_rank, ranks_of_this_test, run, this_test, transom};

fn shell(ranks: &str, script: &str) -> Command {
    transom(&["run", "-n", ranks, "sh", "-c", script])
}

#[test]
fn ranks_get_their_number_the_arguments_and_rank_0_the_input() {
    let script = r#"echo "$TRANSOM_RANK/$TRANSOM_SIZE $1 $(cat)""#;
    let mut job = Job::start(shell("3", script).args(["sh", "--bind"]));
    job.input().write_all(b"input").unwrap();
    assert_eq!(job.finish().succeeded(), ["0/3 --bind input", "1/3 --bind ", "2/3 --bind "]);
}

#[test]
fn the_first_failure_ends_the_job_with_its_status() {
    let ended = run(&mut shell("3", "test $TRANSOM_RANK = 1 && exit 7; exec sleep 600"));
    ended.failed(7, &["transom: rank 1 exited with status 7\n", "[0, 2]"]);
    run(&mut shell("1", "kill -KILL $$")).failed(137, &["rank 0 was killed by SIGKILL"]);
}

#[test]
fn what_cannot_start_is_refused_with_the_reason() {
    for (ranks, program, status, reason) in [
        ("2", "/no/such/program", 127, "cannot run /no/such/program"),
        ("2", "/dev/null", 126, "Permission denied"),
        ("0", "true", 1, "1 to 4096 ranks"),
        ("4097", "true", 1, "1 to 4096 ranks"),
    ] {
        run(&mut transom(&["run", "-n", ranks, program])).failed(status, &[reason]);
    }
}

#[test]
fn the_number_of_ranks_can_be_given_as_to_mpirun() {
    assert_eq!(run(&mut transom(&["run", "-np", "2", "echo", "-np"])).succeeded(), ["-np"; 2]);
}

#[test]
fn ranks_share_out_the_cores_while_there_are_enough() {
    let cores = machine::cores().len();
    let masks = |ranks: usize, bind| {
        let mut command = transom(&["run", "-n", &ranks.to_string(), "--bind", bind]);
        let mut masks =
            run(command.args(["grep", "Cpus_allowed_list", "/proc/self/status"])).succeeded();
        masks.dedup();
        masks.len()
    };
    assert_eq!(masks(cores, "cores"), cores);
    assert_eq!([masks(cores, "none"), masks(cores + 1, "cores")], [1, 1]);
}

#[test]
fn a_signal_to_the_launcher_reaches_the_ranks() {
    let script = "trap 'echo caught; exit' USR1; echo ready; while sleep 0.05; do :; done";
    let job = Job::start(&mut shell("2", script)).ready(2);
    job.signal(Signal::SIGUSR1);
    assert_eq!(job.finish().succeeded(), ["caught"; 2]);
}

#[test]
fn a_second_signal_ends_ranks_that_ignore_the_first() {
    let job = Job::start(&mut shell("2", "trap '' INT TERM; echo ready; exec sleep 600")).ready(2);
    job.signal_group(Signal::SIGINT);
    job.signal(Signal::SIGTERM);
    job.finish().failed(143, &["the job was ended by SIGTERM"]);
}

#[test]
fn a_hang_up_under_nohup_does_not_end_the_job() {
    let script = "trap 'exit 9' USR1; echo ready; while sleep 0.05; do :; done";
    let mut command = Command::new("nohup");
    let job = Job::start(command.args([TRANSOM, "run", "-n", "2", "sh", "-c", script])).ready(2);
    job.signal(Signal::SIGHUP);
    job.signal(Signal::SIGUSR1);
    job.finish().failed(9, &[]);
}

#[test]
fn a_launcher_that_inherits_an_ignored_sigchld_learns_how_its_ranks_end() {
    let mut command = shell("2", "exit $((TRANSOM_RANK * 7))");
    // SAFETY: `signal` may be called after a fork, and installs no handler.
    unsafe { command.pre_exec(|| Ok(signal(Signal::SIGCHLD, SigHandler::SigIgn).map(drop)?)) };
    run(&mut command).failed(7, &["rank 1 exited with status 7"]);
}

#[test]
fn a_program_that_ignores_sigchld_launches_ranks_and_still_ignores_it() {
    if env::var_os("TRANSOM_TEST_CHILD").is_none() {
        let [program, arguments @ ..] = this_test();
        run(Command::new(program).args(arguments).env("TRANSOM_TEST_CHILD", "1")).succeeded();
        return;
    }
    // SAFETY: it installs no handler.
    let ignore = || unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }.unwrap();
    ignore();
    Launch::new(2).run(|world| world.barrier()).unwrap();
    let message = Launch::new(1).run_main(|| process::exit(7)).unwrap_err().to_string();
    assert_eq!(message, "rank 0 exited with status 7");
    assert_eq!(ignore(), SigHandler::SigIgn);
}

#[test]
fn info_shows_the_settings_and_the_cores() {
    let lines = run(transom(&["info"]).env("TRANSOM_ROUTE", "Messages")).succeeded();
    for row in [["TRANSOM_ROUTE", "messages"], ["cores", &machine::cores().len().to_string()]] {
        assert!(lines.iter().any(|line| line.split_whitespace().take(2).eq(row)), "{lines:?}");
    }
}

#[test]
fn a_misspelt_setting_is_reported_once() {
    in_each_rank(|| transom::init()?.finish());
    for mut command in [transom(&["info"]), ranks_of_this_test(3)] {
        let ended = run(command.env("TRANSOM_LGO", "1"));
        assert_eq!((ended.status, ended.count("did you mean TRANSOM_LOG?")), (0, 1), "{ended}");
        let ended = run(command.env("TRANSOM_ROUTE", "fast"));
        assert_eq!((ended.status, ended.count("auto or messages")), (1, 1), "{ended}");
    }
}

#[test]
fn the_manual_lists_every_setting() {
    for variable in transom::Settings::VARIABLES {
        let row = format!("| `{}` |", variable.name);
        assert!(include_str!("../../docs/running.md").contains(&row), "{row}");
    }
}

#[test]
fn a_program_started_alone_is_a_world_of_one() {
    let world = transom::init().unwrap();
    assert_eq!((world.rank(), world.size()), (0, 1));
}

#[test]
fn a_world_of_one_under_an_mpi_launcher_says_so() {
    if env::var_os("PMI_SIZE").is_some() {
        return transom::init().unwrap().finish().unwrap();
    }
    let [program, arguments @ ..] = this_test();
    for (size, warnings) in [("4", 1), ("1", 0)] {
        let ended = run(Command::new(&program).args(&arguments).env("PMI_SIZE", size));
        assert_eq!((ended.status, ended.count("is a world of one")), (0, warnings), "{ended}");
    }
}

#[test]
fn each_launch_of_a_test_runs_its_own_closure() {
    for ranks in 1..=3 {
        let result = Launch::new(ranks).env("TRANSOM_TEST_RANKS", ranks.to_string()).run(|world| {
            assert_eq!(env::var("TRANSOM_TEST_RANKS").unwrap(), ranks.to_string());
            assert_eq!(
                world.allgather(world.rank() as u64)?,
                (0..ranks as u64).collect::<Vec<_>>()
            );
            if ranks == 2 { Err(Error::new(ErrorClass::Other, "as planned")) } else { Ok(()) }
        });
        assert_eq!(result.is_err(), ranks == 2, "{result:?}");
    }
}

#[test]
fn a_failed_launch_names_the_first_failure_and_shows_its_output() {
    let result = Launch::new(3).run(|world| {
        if world.rank() == 2 {
            println!("last words");
            panic!("out of luck");
        }
        world.barrier()
    });
    let message = result.unwrap_err().to_string();
    assert!(
        message.starts_with("rank 2 panicked: out of luck") && message.contains("last words"),
        "{message}"
    );
}

#[test]
fn a_rank_that_exits_early_with_status_0_has_failed() {
    let message = Launch::new(1).run(|_| process::exit(0)).unwrap_err().to_string();
    assert_eq!(message, "rank 0 exited without finishing its world");
    let message = Launch::new(1).run_main(|| process::exit(0)).unwrap_err().to_string();
    assert_eq!(message, "rank 0 exited before the end of the launched closure");
}

#[test]
fn a_rank_that_never_joins_fails_the_others_start() {
    let join_unless_1 = || {
        if env::var("TRANSOM_RANK").unwrap() == "1" { Ok(()) } else { transom::init().map(drop) }
    };
    let message = Launch::new(3).run_main(join_unless_1).unwrap_err().to_string();
    assert!(message.contains("rank 1 ended before the job had started"), "{message}");
}

#[test]
fn one_rank_can_end_the_whole_job_with_any_status() {
    let end_with = |status| {
        Launch::new(3).run(|world| match world.rank() {
            1 => transom::exit_job(status),
            _ => loop {
                thread::park();
            },
        })
    };
    end_with(0).unwrap();
    let message = end_with(5).unwrap_err().to_string();
    assert_eq!(message, "rank 1 ended the job with status 5");
}

#[test]
fn the_status_that_ends_the_job_outranks_the_failures_that_follow_from_it() {
    in_each_rank(|| {
        let world = transom::init()?;
        if world.rank() == 1 {
            transom::exit_job(0);
        }
        world.barrier()
    });
    // Like a profiler that writes its report, the shell outlasts rank 1, and rank 0 exits first.
    let script = r#""$@" || exit; exec sleep 600"#;
    run(shell("2", script).arg("sh").args(this_test())).succeeded();
}

#[test]
fn a_deadline_ends_a_job_that_hangs() {
    let launch = Launch::new(2).deadline(Duration::from_millis(200));
    let message = launch
        .run_main(|| {
            loop {
                thread::park()
            }
        })
        .unwrap_err()
        .to_string();
    assert!(message.contains("deadline of 200ms"), "{message}");
}

#[test]
fn a_rank_joins_once_and_its_children_not_at_all() {
    if env::var_os("TRANSOM_TEST_CHILD").is_some() {
        return assert!(
            transom::init().unwrap_err().to_string().contains("unset the variable to run alone")
        );
    }
    let result = Launch::new(2).run(|_| {
        assert!(transom::init().unwrap_err().to_string().contains("joined its job already"));
        assert!(Launch::new(1).run(|_| Ok(())).is_err());
        let [program, arguments @ ..] = this_test();
        let mut child = Command::new(program);
        child.args(arguments).env("TRANSOM_TEST_CHILD", "1");
        assert!(child.status().unwrap().success());
        Ok(())
    });
    result.unwrap();
}

#[test]
fn tests_are_bound_to_cores_only_on_request() {
    let cores = machine::cores().len();
    let expecting = |launch: Launch, expected: usize| {
        launch.env("TRANSOM_TEST_CORES", expected.to_string()).run_main(|| {
            assert_eq!(env::var("TRANSOM_TEST_CORES").unwrap(), machine::cores().len().to_string());
            Ok(())
        })
    };
    expecting(Launch::new(cores), cores).unwrap();
    expecting(Launch::new(cores).bind(Bind::Cores), 1).unwrap();
}

#[test]
fn the_built_in_host_gathers_long_parts_and_carries_frames_in_order() {
    let result = Launch::new(3).run_main(|| {
        let host = JobHost::from_env()?;
        let part = |rank: usize| (0..1500).map(move |index| (index * 7 + rank) as u8);
        let all = host.allgather(&part(host.rank()).collect::<Vec<_>>()).unwrap();
        assert!(all.into_iter().eq((0..3).flat_map(part)));

        let (mut sent, mut received, mut frame) = (0, 0, Vec::new());
        while sent < 200 || received < 200 {
            while sent < 200
                && host.try_send((host.rank() + 1) % 3, &vec![sent as u8; sent * 100]).unwrap()
            {
                sent += 1;
            }
            host.wait_for_frame(Duration::from_millis(1));
            while let Some(source) = host.try_receive(&mut frame).unwrap() {
                assert_eq!(
                    (source, &frame),
                    ((host.rank() + 2) % 3, &vec![received as u8; received * 100])
                );
                received += 1;
            }
        }
        host.ended(None);
        Ok(())
    });
    result.unwrap();
}
