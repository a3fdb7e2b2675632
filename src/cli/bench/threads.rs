//! Threads of rank 0 that share one epoch and split the puts between them.

use std::sync::Barrier;
use std::thread;

use nix::sched::{sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use transom::{Error, ErrorClass, Result};

use super::timing::{Bench, Outcome};

/// Elements between two threads' displacements: two cache lines, as they are fetched in pairs.
const APART: usize = 16;

/// An iteration is one 8-byte put and flush, by any of the threads.
pub fn put(bench: &Bench, threads: usize) -> Result<Outcome> {
    let (mut window, displacements) = bench.open::<u64>(threads * APART)?;
    let mut sent = vec![0; threads];
    let placed = Barrier::new(threads);
    let timing = window.lock_all(|epoch| {
        let work = |thread: usize, mut number: u64, n: u64| {
            // A thread starts on its parent's core, and could not leave while another ran there.
            let bound = take_own_core(thread);
            placed.wait();
            bound?;
            let at = displacements.at(1, thread * APART);
            for _ in (thread as u64..n).step_by(threads) {
                number += 1;
                epoch.put(1, at, &[number])?;
                epoch.flush(1)?;
            }
            Ok(number)
        };
        bench.time(|n| {
            if bench.world.rank() == 0 {
                sent = thread::scope(|scope| {
                    let start = |(thread, &number)| scope.spawn(move || work(thread, number, n));
                    let workers: Vec<_> = sent.iter().enumerate().map(start).collect();
                    workers
                        .into_iter()
                        .map(|worker| worker.join().expect("no panic"))
                        .collect::<Result<_>>()
                })?;
            }
            Ok(())
        })
    })?;
    bench.world.broadcast(0, &mut sent)?;
    bench.conclude((window, displacements), timing, |mine| {
        bench.world.rank() != 1 || mine.iter().step_by(APART).map(|cell| cell.get()).eq(sent)
    })
}

/// A rank is bound to its share of the cores, so each thread moves to one of the launcher's.
fn take_own_core(thread: usize) -> Result<()> {
    let failed =
        |cause| Error::new(ErrorClass::Other, format!("cannot bind a thread to a core: {cause}"));
    let allowed = sched_getaffinity(Pid::parent()).map_err(failed)?;
    let cores = (0..nix::sched::CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
    let mut own = nix::sched::CpuSet::new();
    own.set(cores.cycle().nth(thread).expect("the launcher runs somewhere")).map_err(failed)?;
    sched_setaffinity(Pid::from_raw(0), &own).map_err(failed)
}
