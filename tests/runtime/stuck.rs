//! Programs that would hang: they get an error, or say what they wait for.

use std::env;
use std::io;
use std::time::Duration;

use transom::{Error, ErrorClass, Launch, LockKind, Result, Window, World};

use crate::job::{Job, in_each_rank, ranks_of_this_test};
use crate::{Memory, ROUTES};

type Call = fn(&World, &mut Window<u64>) -> Result<()>;

/// Ways to wait for rank 0, each with the word that a report uses for it.
const WAITS: [(&str, Call); 7] = [
    ("fence", |_, window| window.fence(|_| Ok(()))),
    ("barrier", |world, _| world.barrier()),
    ("allreduce", |world, _| world.allreduce(1u64, transom::Op::Sum).map(drop)),
    ("creation", |world, _| world.allocate::<u8>(1).map(drop)),
    ("message", |world, _| world.receive::<u8>(0, 0).map(drop)),
    ("post", |world, window| {
        window.access(&world.group().include(&[0])?, |epoch| epoch.load(0, 0).map(drop))
    }),
    ("complete", |world, window| window.expose(&world.group().include(&[0])?, |_| Ok(()))),
];

/// Each kind of memory on one node, and one of them on the other routes.
fn places() -> [(Memory, (&'static str, &'static str)); 4] {
    let [direct, messages, nodes] = ROUTES;
    [
        (Memory::Allocated, direct),
        (Memory::Heap, direct),
        (Memory::Heap, messages),
        (Memory::Allocated, nodes),
    ]
}

#[test]
fn a_long_wait_says_once_what_it_is_for_and_for_whom() {
    in_each_rank(|| {
        let case: usize = env::var("TRANSOM_TEST_CASE").unwrap().parse().unwrap();
        let world = transom::init()?;
        let mut window = places()[case % 4].0.window(&world, 1)?;
        window.set_name("ledger");
        let hold_up =
            || world.barrier().map(|()| io::read_to_string(io::stdin()).map(drop).unwrap());
        let outcome = match (world.rank(), WAITS.get(case / 4)) {
            (0, None) => window
                .lock(LockKind::Exclusive, 1, |epoch| epoch.load(1, 0).and_then(|_| hold_up())),
            (0, _) => hold_up(),
            (_, wait) => {
                world.barrier()?;
                println!("ready");
                match wait {
                    Some((_, wait)) => wait(&world, &mut window),
                    None => window.lock(LockKind::Shared, 1, |epoch| epoch.load(1, 0).map(drop)),
                }
            }
        };
        world.abandon();
        outcome
    });
    for (index, (_, (name, value))) in places().into_iter().enumerate() {
        let calls = WAITS.iter().map(|&(call, _)| call).chain(["lock"]);
        let jobs = calls.enumerate().map(|(wait, call)| {
            let mut command = ranks_of_this_test(2);
            command.env(name, value).env("TRANSOM_STUCK_AFTER", "400ms");
            (call, Job::start(command.env("TRANSOM_TEST_CASE", (wait * 4 + index).to_string())))
        });
        let jobs: Vec<_> = jobs.collect();
        for (call, job) in &jobs {
            job.line_with("ready");
            let report = job.line_with("transom: rank 1 has waited");
            assert!(report.contains(call), "{report}");
            assert!(report.contains("rank 0") || report.contains("ranks [0]"), "{report}");
            let is_on_window = ["fence", "post", "complete", "lock"].contains(call);
            assert_eq!(report.contains("ledger"), is_on_window, "{report}");
        }
        std::thread::sleep(Duration::from_millis(600));
        for (_, job) in jobs {
            let ended = job.finish();
            assert_eq!(ended.count("rank 1 has waited"), 0, "{ended}");
        }
    }
}

#[test]
fn a_rank_that_leaves_main_with_an_error_ends_every_wait_for_it() {
    let more: [(&str, Call); 2] = [
        ("receive from any", |world, _| world.receive::<u8>(None, None).map(drop)),
        ("counter", |_, window| window.wait_counter(0, 1)),
    ];
    for (memory, (name, value)) in places() {
        for (call, wait) in WAITS.into_iter().chain(more) {
            let launch = Launch::new(3).env(name, value).deadline(Duration::from_secs(20));
            let outcome = launch.run_main(|| {
                let world = transom::init()?;
                let mut window = memory.window(&world, 1)?;
                let _newer = memory.window(&world, 1)?;
                // A rank that is still in the creation would get its error there.
                if world.rank() == 0 {
                    (1..3).try_for_each(|rank| world.receive::<u8>(rank, 1).map(drop))?;
                    Err(Error::new(ErrorClass::Other, "no such input file"))?;
                }
                world.send(0, 1, &[0u8]).and_then(|()| wait(&world, &mut window)).unwrap_err();
                Ok(())
            });
            let message = outcome.unwrap_err().to_string();
            assert_eq!(
                message, "rank 0 failed: no such input file",
                "{call} on {memory:?}, {name}={value}"
            );
        }
    }
}

#[test]
fn mismatched_collectives_are_an_error_on_every_rank() {
    let pairs: [(Call, Call); 6] = [
        (WAITS[0].1, |_, window| window.barrier()),
        (WAITS[1].1, WAITS[2].1),
        (WAITS[1].1, WAITS[3].1),
        (WAITS[3].1, |world, _| world.create(vec![0u8]).map(drop)),
        (WAITS[2].1, |world, _| world.allgather(0u64).map(drop)),
        (|world, _| world.allgather(0u8).map(drop), |world, _| world.allgather(0u64).map(drop)),
    ];
    for (memory, (name, value)) in places() {
        for (index, pair) in pairs.into_iter().map(Some).chain([None]).enumerate() {
            let launch = Launch::new(3).env(name, value).deadline(Duration::from_secs(20));
            let outcome = launch.run_main(|| {
                let world = transom::init()?;
                let mut window = memory.window(&world, 1)?;
                let outcome = match (pair, world.rank()) {
                    (Some((call, _)), 1) | (Some((_, call)), _) => call(&world, &mut window),
                    (None, 1) => window.free(),
                    (None, _) => window.fence(|_| Ok(())),
                };
                println!("{}", outcome.unwrap_err());
                Ok(())
            });
            outcome.unwrap_or_else(|error| {
                panic!("pair {index} on {memory:?}, {name}={value}: {error}")
            });
        }
    }
}

#[test]
fn a_long_wait_at_start_up_names_a_rank_that_has_not_joined() {
    in_each_rank(|| {
        io::read_to_string(io::stdin()).unwrap();
        transom::init()?.finish()
    });
    let job = Job::start(ranks_of_this_test(2).env("TRANSOM_STUCK_AFTER", "100ms"));
    job.line_with("rank 1 has waited 100ms in init for rank 0");
    job.finish().succeeded();
}
