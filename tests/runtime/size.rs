//! Many windows, many operations, large transfers, and what the runtime itself costs.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use nix::sys::resource::{UsageWho, getrusage};
use nix::time::{ClockId, clock_gettime};
use transom::{Launch, LockKind, Op, Result, Settings};

use crate::{Memory, ROUTES, exchange, on_each_route};

const MIB: usize = 1 << 20;

fn scaled(full: usize, quick: usize) -> usize {
    if env::var_os("TRANSOM_TEST_FULL").is_some() { full } else { quick }
}

/// This process's private memory and its share of the shared, without the program's code.
fn resident() -> usize {
    let rollup = fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let rows =
        rollup.lines().filter(|row| row.starts_with("Pss_Anon") || row.starts_with("Pss_Shmem"));
    let bytes = rows
        .map(|row| row.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10)
        .sum();
    assert!(bytes > 0, "this kernel has other rows: {rollup}");
    bytes
}

/// Repeats `step`. After the first tenth has filled the queues, memory may grow by a mebibyte at most.
fn assert_flat(steps: usize, mut step: impl FnMut() -> Result<()>) -> Result<()> {
    (0..steps / 10).try_for_each(|_| step())?;
    let before = resident();
    (steps / 10..steps).try_for_each(|_| step())?;
    let growth = resident().saturating_sub(before);
    println!("{steps} steps: grew by {} KiB", growth >> 10);
    assert!(growth < MIB);
    Ok(())
}

#[test]
fn ten_thousand_windows_live_at_once() {
    on_each_route(2, |world| {
        let (before, other) = (resident(), 1 - world.rank());
        let windows = (0..10_000).map(|index| Memory::BOTH[index % 2].window(world, 1));
        let mut windows = windows.take(scaled(10_000, 1000)).collect::<Result<Vec<_>>>()?;
        for (mark, window) in (0..).zip(&mut windows) {
            window.fence(|epoch| epoch.put(other, 0, &[mark]))?;
        }
        println!("{} bytes a window", (resident() - before) / windows.len());
        assert!((0..).zip(&windows).all(|(mark, window)| window.local()[0].get() == mark));
        Ok(())
    });
}

#[test]
fn creating_and_freeing_keeps_memory_flat() {
    on_each_route(2, |world| {
        let mut memories = Memory::BOTH.iter().cycle();
        let is_default = *world.raw().engine().settings() == Settings::default();
        let cycles = scaled(if is_default { 1_000_000 } else { 100_000 }, 2000);
        assert_flat(cycles, || memories.next().unwrap().window(world, 64)?.free())
    });
}

#[test]
fn one_endless_epoch_keeps_memory_flat() {
    let rounds = scaled(25_000_000, 50_000);
    on_each_route(2, |world| {
        // With both ranks' puts and accumulates, that is 100 million operations.
        let (mut window, other) = (world.allocate::<u64>(2)?, 1 - world.rank());
        window.fence(|epoch| {
            assert_flat(rounds, || {
                epoch.put(other, 1, &[7]).and(epoch.accumulate(other, 0, &[1], Op::Sum))
            })
        })?;
        assert_eq!(window.local().to_vec(), [rounds as u64, 7]);
        Ok(())
    });
}

#[test]
fn a_put_of_5_gib_lands_in_a_window_of_8() {
    let eighth = scaled(1 << 30, 4 * MIB) / 8;
    let (start, len) = (3 * eighth - 1, 5 * eighth);
    let marks = || (0..len).step_by(100_003).chain([len - 1]);
    for (memory, (name, value)) in
        [(Memory::Allocated, ROUTES[0]), (Memory::Heap, ROUTES[0]), (Memory::Allocated, ROUTES[1])]
    {
        let outcome = Launch::new(2).env(name, value).run(|world| {
            let mut window = memory.window(world, world.rank() * 8 * eighth)?;
            // Pages that are only read take no memory.
            let mut source = vec![0; (1 - world.rank()) * len];
            window.fence(|epoch| match world.rank() {
                0 => {
                    marks().for_each(|index| source[index] = index as u64 + 1);
                    epoch.put(1, start, &source)
                }
                _ => Ok(()),
            })?;
            if world.rank() == 1 {
                let at = |index: usize| window.local()[index].get();
                assert!(marks().all(|index| at(start + index) == index as u64 + 1));
                assert_eq!([at(start - 1), at(start + len)], [0, 0]);
            }
            Ok(())
        });
        outcome.unwrap();
    }
}

/// How often this process wakes in the second half of the coming two seconds, and the share of a
/// core that it uses then.
fn settled_load() -> [f64; 2] {
    let used = || {
        let time = Duration::from(clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).unwrap());
        let sleeps = getrusage(UsageWho::RUSAGE_SELF).unwrap().voluntary_context_switches();
        [sleeps as f64, time.as_secs_f64()]
    };
    thread::sleep(Duration::from_secs(1));
    let (start, before) = (Instant::now(), used());
    thread::sleep(Duration::from_secs(1));
    let (after, seconds) = (used(), start.elapsed().as_secs_f64());
    [0, 1].map(|index| (after[index] - before[index]) / seconds)
}

/// Rank 0 idles with a lock, and each other rank waits for it in another way.
#[test]
fn idle_and_waiting_ranks_leave_the_cores_alone() {
    on_each_route(5, |world| {
        let (mut window, direct) = (world.create(vec![0u64])?, world.allocate::<u64>(1)?);
        let load = thread::spawn(settled_load);
        if world.rank() == 0 {
            window.lock(LockKind::Exclusive, 0, |_| {
                world.barrier().map(|()| thread::sleep(Duration::from_millis(2100)))
            })?;
            world.send(2, 0, &[0u8])?;
            window.lock_all(|epoch| epoch.store(3, 0, 1))?;
        } else {
            world.barrier()?;
        }
        match world.rank() {
            1 => _ = window.lock(LockKind::Shared, 0, |epoch| epoch.load(0, 0))?,
            2 => _ = world.receive::<u8>(0, 0)?,
            3 => _ = window.wait_until(&window.local()[0], |flag| flag != 0)?,
            _ => {}
        }
        direct.barrier()?;
        let [wakes, load] = world.allreduce(load.join().unwrap(), Op::Max)?;
        if world.rank() == 0 {
            println!("at most {wakes:.0} wakes a second and {:.2}% of a core", load * 100.0);
        }
        let spans_nodes = world.raw().engine().spans_nodes();
        // The naps last about 8 ms on one node, and 1 ms in each of two threads between nodes.
        assert!(wakes < if spans_nodes { 4000.0 } else { 400.0 });
        // What a wake costs depends on the machine and the build, so the quick run only rules out
        // spinning between the wakes. The full run, which is optimised, holds the stated limit.
        let percent = if spans_nodes { scaled(5, 25) } else { scaled(1, 5) };
        assert!(load * 100.0 < percent as f64);
        Ok(())
    });
}

#[test]
fn the_runtime_takes_at_most_4_mib_and_little_for_each_peer() {
    for ranks in [2, 8, 64].into_iter().take(scaled(3, 1)) {
        for (name, value) in ROUTES {
            let outcome = Launch::new(ranks).env(name, value).run_main(|| {
                let before = resident();
                let world = transom::init()?;
                // Enough traffic between each pair to touch all of every ring.
                let mut window = Memory::Heap.window(&world, 512)?;
                window.lock_all(|epoch| {
                    (0..4096).try_for_each(|to| epoch.put(to % ranks, 0, &[1; 512]))
                })?;
                exchange(&world, 1)?;
                let most = world.allreduce((resident() - before) as u64, Op::Max)? as usize;
                if world.rank() == 0 {
                    println!("{ranks} ranks, {name}={value}: {} KiB a rank", most >> 10);
                }
                // Each peer on another node has its own buffers.
                assert!(most <= 4 * MIB + (ranks - 2) * (64 << 10));
                Ok(())
            });
            outcome.unwrap();
        }
    }
}
