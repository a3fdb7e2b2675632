//! Jobs without privileges and under limits. `.ci/faults` also runs these with a tiny and a read-only `/dev/shm`.

use std::collections::HashSet;
use std::process::Command;
use std::{env, fs};

use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl;
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{Pid, Uid, geteuid, setuid};
use transom::{ErrorClass, Launch, TableKind};
use transom_channel::machine;
use transom_testkit::assert_refused;

use crate::job::{Job, TRANSOM, in_each_rank, ranks_of_this_test, run, this_test};
use crate::{ROUTES, exchange};

const MIB: usize = 1 << 20;

fn is_rank(rank: &str) -> bool {
    env::var("TRANSOM_RANK").unwrap() == rank
}

fn give_up_root(user: u32) {
    if geteuid().is_root() {
        setuid(Uid::from_raw(user)).unwrap();
    }
}

/// Fails the calls that reach into another process, as container runtimes do.
fn refuse_access_to_other_processes() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![step(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for call in [
        libc::SYS_ptrace,
        libc::SYS_process_vm_readv,
        libc::SYS_process_vm_writev,
        libc::SYS_pidfd_getfd,
    ] {
        filter.push(step(BPF_JMP | BPF_JEQ, call as u32, 1));
        filter.push(step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0));
    }
    filter.push(step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    prctl::set_no_new_privs().unwrap();
    // SAFETY: the program outlives the call.
    let status = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    assert_eq!(status, 0);
}

#[test]
fn an_ordinary_user_without_ptrace_gets_the_direct_table_and_no_noise() {
    in_each_rank(|| {
        give_up_root(65534);
        refuse_access_to_other_processes();
        let world = transom::init()?;
        assert_eq!(world.allocate::<u8>(1)?.table(), TableKind::Direct);
        // More than a container's usual `/dev/shm`.
        exchange(&world, 5 * MIB)
    });
    assert_eq!(run(&mut ranks_of_this_test(2)).succeeded(), [""; 0]);
}

/// Only root can make ranks of two users. For anyone else this checks the opposite.
#[test]
fn ranks_share_memory_only_with_their_own_user() {
    let expected = if geteuid().is_root() { 1 } else { 2 };
    let outcome = Launch::new(2).run_main(|| {
        give_up_root(if is_rank("0") { 65533 } else { 65534 });
        let world = transom::init()?;
        let files = fs::read_to_string("/proc/self/maps").unwrap();
        let shared = files.lines().filter(|line| line.ends_with("/memfd:transom (deleted)"));
        let inodes: HashSet<_> = shared.map(|line| line.split_whitespace().nth(4)).collect();
        assert_eq!(inodes.len(), expected, "{files}");
        assert_eq!(world.split_by_node()?.size(), expected);
        exchange(&world, 1000)
    });
    outcome.unwrap();
}

#[test]
fn ranks_on_one_core_take_turns() {
    for (name, value) in ROUTES {
        let outcome = Launch::new(4).env(name, value).run_main(|| {
            let mut mask = CpuSet::new();
            mask.set(machine::cores()[0]).unwrap();
            sched_setaffinity(Pid::from_raw(0), &mask).unwrap();
            let world = transom::init()?;
            (0..20).try_for_each(|_| exchange(&world, 1000))
        });
        outcome.unwrap();
    }
}

#[test]
fn two_jobs_at_once_do_not_meet() {
    in_each_rank(|| {
        let (world, mark) =
            (transom::init()?, env::var("TRANSOM_TEST_MARK").unwrap().parse().unwrap());
        let mut window = world.allocate::<u32>(1)?;
        window.fence(|epoch| epoch.put(1 - world.rank(), 0, &[mark]))?;
        println!("ready");
        std::io::read_to_string(std::io::stdin()).unwrap();
        exchange(&world, 1000)?;
        assert_eq!(window.local()[0].get(), mark);
        Ok(())
    });
    let jobs =
        ["1", "2"].map(|mark| Job::start(ranks_of_this_test(2).env("TRANSOM_TEST_MARK", mark)));
    for job in jobs.map(|job| job.ready(2)) {
        job.finish().succeeded();
    }
}

#[test]
fn one_ranks_limit_fails_a_creation_on_all_by_name_and_the_job_goes_on() {
    let (memory, limit) = machine::memory();
    let beyond_memory = limit.to_string();
    for (resource, len, name) in [
        (Some((Resource::RLIMIT_FSIZE, 16 * MIB)), 64 * MIB, "ulimit -f"),
        (Some((Resource::RLIMIT_AS, 1024 * MIB)), 1024 * MIB, "ulimit -v"),
        (None, memory as usize + 1, &beyond_memory),
        (None, usize::MAX, &beyond_memory),
    ] {
        let outcome = Launch::new(3).run_main(|| {
            if let Some((resource, bytes)) = resource.filter(|_| is_rank("1")) {
                setrlimit(resource, bytes as u64, bytes as u64).unwrap();
            }
            let world = transom::init()?;
            let len = if world.rank() == 1 { len } else { 1 };
            assert_refused(world.allocate::<u8>(len), ErrorClass::NoMem, &[name]);
            // A shared window is one block, in the file of a rank that may have no limit on files.
            match world.allocate_shared::<u8>(len) {
                Ok(window) if name == "ulimit -f" => window.free()?,
                refused => assert_refused(refused, ErrorClass::NoMem, &[name]),
            }
            exchange(&world, 1000)
        });
        outcome.unwrap();
    }
}

#[test]
fn a_rank_that_cannot_map_a_peers_memory_reaches_it_by_messages() {
    let outcome = Launch::new(2).run_main(|| {
        if is_rank("0") {
            setrlimit(Resource::RLIMIT_AS, 1 << 30, 1 << 30).unwrap();
        }
        let world = transom::init()?;
        let mut window = world.allocate::<u8>(world.rank() << 30)?;
        assert!(window.table_reason().contains("could not map"), "{}", window.table_reason());
        window.fence(|epoch| epoch.accumulate(1, (1 << 30) - 1, &[3], transom::Op::Sum))?;
        assert_eq!(window.fence(|epoch| epoch.load(1, (1 << 30) - 1))?, 6);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn under_any_low_ulimit_a_job_works_or_names_the_limit() {
    in_each_rank(|| exchange(&transom::init()?, 1000));
    let descriptors = (6..=18).map(|limit| ("-n", limit)).chain([("-n", 64)]);
    let blocks = [0, 1000, 3000, 100_000].map(|limit| ("-f", limit));
    let mut outcomes = std::collections::BTreeSet::new();
    for (flag, limit) in descriptors.chain(blocks) {
        let limited =
            ["-c", &format!(r#"ulimit {flag} {limit}; exec "$@""#), "sh"].map(String::from);
        let launcher = [TRANSOM, "run", "-n", "4"];
        let (mut whole_job, mut ranks_only) = (Command::new("sh"), Command::new(TRANSOM));
        whole_job.args(&limited).args(launcher);
        ranks_only.args(&launcher[1..]).arg("sh").args(&limited);
        for mut command in [whole_job, ranks_only] {
            let ended = run(command.args(this_test()));
            if ended.status != 0 {
                ended.failed(1, &[&format!("ulimit {flag}")]);
                assert_eq!(
                    ended.count("Error: "),
                    ended
                        .lines
                        .iter()
                        .filter(|line| line.starts_with("Error: ") && line.contains("ulimit"))
                        .count(),
                    "{ended}"
                );
            }
            outcomes.insert((flag, ended.status));
        }
    }
    assert_eq!(outcomes.len(), 4, "each limit should both bite and not: {outcomes:?}");
}
