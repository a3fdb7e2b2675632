//! A rank leaves `main` without calling `finish`, with an error or without.

use std::time::{Duration, Instant};
use std::{env, fs, hint, thread};

use transom::{Error, ErrorClass, Launch, LockKind, Result, Window, World};

use crate::job::{Job, in_each_rank, ranks_of_this_test};
use crate::{Memory, ROUTES};

fn start_idle_thread() {
    thread::spawn(|| {
        loop {
            thread::park();
        }
    });
}

type Wait = fn(&World, &mut Window<u64>) -> Result<()>;

/// Ways to wait for a rank that will never act. No search for a deadlock can see most of them.
const WAITS: [Wait; 6] = [
    |world, _| world.barrier(),
    |_, window| window.fence(|_| Ok(())),
    |_, window| window.wait_counter(0, 1),
    |world, _| world.raw().engine().wait_until("a value", None, || false).map(drop),
    |_, window| loop {
        window.lock(LockKind::Exclusive, 0, |epoch| epoch.load(0, 0))?;
    },
    |_, _| loop {
        hint::spin_loop();
    },
];

#[test]
fn an_error_from_main_is_shown_and_ends_the_job_whatever_the_peers_wait_in() {
    in_each_rank(|| {
        let case: usize = env::var("TRANSOM_TEST_CASE").unwrap().parse().unwrap();
        start_idle_thread();
        let world = transom::init()?;
        let mut window = Memory::BOTH[case % 2].window(&world, 1)?;
        world.barrier()?;
        if world.rank() == 1 {
            return Err(Error::new(ErrorClass::Other, "no such input"));
        }
        WAITS[case](&world, &mut window)
    });
    for (case, (name, value)) in (0..WAITS.len()).zip(ROUTES.iter().cycle()) {
        let mut command = ranks_of_this_test(2);
        let job = Job::start(command.env(name, value).env("TRANSOM_TEST_CASE", case.to_string()));
        job.line_with("Error: no such input");
        let ended = job.finish();
        ended.failed(1, &["transom: rank 1 exited with status 1"]);
        // Only the rank that never calls the engine has to be killed.
        assert_eq!(ended.count("launcher killed"), usize::from(case == 5), "{ended}");
    }
}

#[test]
fn a_rank_that_returns_ok_early_lets_the_others_work_on() {
    for (name, value) in ROUTES {
        let outcome = Launch::new(3).env(name, value).run_main(|| {
            let world = transom::init()?;
            let rest = world.split(u32::from(world.rank() == 0), 0)?;
            if world.rank() == 0 {
                return world.send(1, 0, &vec![7u8; 1 << 20]);
            }
            // Long enough for the others to look for a dead rank several times.
            let began = Instant::now();
            while rest.allreduce(began.elapsed().as_millis() as u64, transom::Op::Min)? < 200 {}
            if world.rank() == 1 {
                assert!(world.receive::<u8>(0, 0)?.data == vec![7; 1 << 20]);
            }
            world.finish()
        });
        outcome.unwrap();
    }
}

#[test]
fn a_wait_for_a_rank_that_has_returned_ok_is_an_error() {
    let outcome = Launch::new(2).deadline(Duration::from_secs(20)).run_main(|| {
        let world = transom::init()?;
        if world.rank() == 0 {
            start_idle_thread();
            return Ok(());
        }
        world.receive::<u8>(0, 0).map(drop)
    });
    let message = outcome.unwrap_err().to_string();
    assert!(message.starts_with("rank 1 failed"), "{message}");
}

#[test]
fn a_rank_that_drops_its_world_and_runs_on_does_not_hold_up_the_others_finish() {
    let flag = env::temp_dir().join(format!("transom-finished-{}", std::process::id()));
    let launch = Launch::new(2).env("TRANSOM_TEST_FLAG", &flag).deadline(Duration::from_secs(20));
    let outcome = launch.run_main(|| {
        let (world, flag) = (transom::init()?, env::var("TRANSOM_TEST_FLAG").unwrap());
        if world.rank() == 0 {
            return world.finish().map(|()| fs::write(flag, "").unwrap());
        }
        drop(world);
        while fs::remove_file(&flag).is_err() {
            thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    });
    outcome.unwrap();
}
