//! A rank leaves `main` without calling `finish`, with an error or without.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use transom::Launch;

use crate::ROUTES;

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
