//! What a job holds, who else gets it, and what is left when its launcher goes.

use std::collections::BTreeSet;
use std::fs;
use std::process::{self, Command};

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill, raise};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, pause};
use transom::{Launch, LockKind, Op};

use crate::job::{Job, in_each_rank, ranks_of_this_test, this_test, transom};
use crate::{Memory, exchange, on_each_route};

fn open_files() -> BTreeSet<String> {
    let links = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    links.flat_map(fs::read_link).map(|file| file.display().to_string()).collect()
}

/// The kernel removes nameless memory with its last process, however that ends.
#[test]
fn a_job_holds_no_socket_and_nothing_with_a_name() {
    on_each_route(2, |world| {
        let _windows = [world.allocate::<u8>(100 << 20)?, world.create(vec![0])?];
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let shared: Vec<_> = maps.lines().filter(|line| line.contains(" rw-s ")).collect();
        assert!(
            shared.len() > 2 && shared.iter().all(|line| line.contains("/memfd:transom")),
            "{maps}"
        );
        Ok(())
    });
    let outcome = Launch::new(2).run_main(|| {
        let before = open_files();
        let world = transom::init()?;
        let _window = world.create(vec![0u8])?;
        let opened: Vec<_> = open_files().difference(&before).cloned().collect();
        assert_eq!(opened, ["/memfd:transom (deleted)"]);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn no_rank_outlives_its_launcher_even_behind_wrappers() {
    in_each_rank(|| {
        let world = transom::init()?;
        let mut window = world.create(vec![0u8])?;
        println!("ready");
        (0..).try_for_each(|_| window.fence(|_| Ok(())))
    });
    let mut wrapped =
        transom(&["run", "-n", "3", "sh", "-c", r#"sh -c '"$@"; true' sh "$@"; true"#, "sh"]);
    wrapped.args(this_test());
    for mut command in [ranks_of_this_test(3), wrapped] {
        let job = Job::start(&mut command).ready(3);
        job.signal(Signal::SIGKILL);
        job.finish().failed(-9, &[]);

        let job = Job::start(&mut command).ready(3);
        job.signal(Signal::SIGTERM);
        job.finish().failed(143, &["the job was ended by SIGTERM"]);

        let job = Job::start(&mut command).ready(3);
        job.signal_group(Signal::SIGINT);
        job.finish().failed(130, &["SIGINT"]);
    }
}

#[test]
fn a_stopped_rank_is_waited_for() {
    in_each_rank(|| {
        let world = transom::init()?;
        let mut window = world.allocate::<u8>(1)?;
        if world.rank() == 1 {
            window.lock(LockKind::Exclusive, 0, |_| {
                world.barrier()?;
                println!("{} stops", process::id());
                raise(Signal::SIGSTOP).unwrap();
                Ok(())
            })?;
        } else {
            world.barrier()?;
            window.lock(LockKind::Exclusive, 0, |_| Ok(()))?;
        }
        exchange(&world, 1)
    });
    // By the time of this report, a death would have been noticed.
    let job = Job::start(ranks_of_this_test(2).env("TRANSOM_STUCK_AFTER", "1.5"));
    let stopped = job.line_with("stops").split(' ').next().unwrap().parse().unwrap();
    job.line_with("lock");
    kill(Pid::from_raw(stopped), Signal::SIGCONT).unwrap();
    job.finish().succeeded();
}

#[test]
fn a_spawned_program_inherits_nothing_of_the_job() {
    on_each_route(2, |world| {
        let _windows = [world.allocate::<u8>(1)?, world.create(vec![0])?];
        let mut command = Command::new("sh");
        let listing =
            command.args(["-c", "ls -l /proc/$$/fd; cat /proc/$$/maps"]).output().unwrap();
        let listing = String::from_utf8(listing.stdout).unwrap();
        assert!(listing.contains("pipe:") && !listing.contains("memfd:transom"), "{listing}");
        exchange(world, 1)
    });
}

#[test]
fn a_forked_child_can_neither_use_nor_end_the_job() {
    for memory in Memory::BOTH {
        on_each_route(2, |world| {
            let mut window = memory.window(world, 1)?;
            let spare = memory.window(world, 1)?;
            // SAFETY: the child takes only the allocator's locks, which the C library resets.
            let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
                let refused = [
                    world.barrier().is_err(),
                    world.send(0, 0, &[1u8]).is_err(),
                    world.allocate::<u8>(1).is_err(),
                    world.alloc_mem::<u8>(1).is_err(),
                    spare.free().is_err(),
                    world.clone().finish().is_err(),
                ];
                let first_accepted = refused.iter().position(|&refused| !refused);
                process::exit(first_accepted.map_or(0, |index| index as i32 + 1));
            };
            assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));

            // SAFETY: the child takes only the allocator's locks, which the C library resets.
            let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
                // The child's epoch must not succeed, and its store must not reach the job.
                prctl::set_dumpable(false).unwrap();
                process::exit(window.lock_all(|epoch| epoch.store(0, 0, 99)).is_err().into());
            };
            assert_ne!(waitpid(child, None).unwrap(), WaitStatus::Exited(child, 0));

            window.fence(|epoch| epoch.accumulate(0, 0, &[1], Op::Sum))?;
            assert_eq!(window.fence(|epoch| epoch.load(0, 0))?, 2);
            spare.free()
        });
    }
}

/// The child holds copies of all the rank's descriptors. A shell stands between the rank and the launcher and stays.
#[test]
fn a_forked_child_does_not_hide_its_parents_death() {
    in_each_rank(|| {
        let world = transom::init()?;
        let child = match world.rank() {
            // SAFETY: the child only sleeps.
            1 => match unsafe { fork() }.unwrap() {
                ForkResult::Parent { child } => child.as_raw(),
                ForkResult::Child => loop {
                    pause();
                },
            },
            _ => 0,
        };
        let child = Pid::from_raw(world.allreduce(child, Op::Max)?);
        if world.rank() == 1 {
            raise(Signal::SIGKILL).unwrap();
        }
        let outcome = world.barrier();
        kill(child, Signal::SIGKILL).unwrap();
        outcome
    });
    let mut command = transom(&["run", "-n", "2", "sh", "-c", r#""$@"; exec sleep 600"#, "sh"]);
    let job = Job::start(command.args(this_test()));
    job.line_with("world rank 1 has died");
    job.signal(Signal::SIGTERM);
    job.finish().failed(143, &[]);
}
