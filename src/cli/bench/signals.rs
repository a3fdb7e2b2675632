//! Notified access: ranks 0 and 1 bounce a number, and an iteration is one round trip.

use transom::{Cells, Epoch, Result, Signal};

use super::timing::{Bench, Outcome};

/// The number is in element 0 and the flag beside it, in the same cache line.
const FLAG: usize = 1;

/// The target waits on a flag that the signal sets.
pub fn by_set(bench: &Bench) -> Result<Outcome> {
    pingpong(bench, |displacement, value| Signal::Set { displacement, value }, await_flag)
}

/// The target waits on a flag that the signal adds to.
pub fn by_add(bench: &Bench) -> Result<Outcome> {
    pingpong(bench, |displacement, _| Signal::Add { displacement, value: 1 }, await_flag)
}

/// The target waits on one of the window's counters.
pub fn by_counter(bench: &Bench) -> Result<Outcome> {
    pingpong(bench, |_, _| Signal::Counter(0), |epoch, _, round| epoch.wait_counter(0, round))
}

fn await_flag(epoch: &Epoch<u64>, mine: &Cells<u64>, round: u64) -> Result<()> {
    epoch.wait_until(&mine[FLAG], |flag| flag >= round).map(drop)
}

fn pingpong(
    bench: &Bench,
    signal: impl Fn(usize, u64) -> Signal,
    wait: impl Fn(&Epoch<u64>, &Cells<u64>, u64) -> Result<()>,
) -> Result<Outcome> {
    let (mut window, displacements) = bench.open::<u64>(FLAG + 1)?;
    let (rank, mine) = (bench.world.rank(), displacements.mine());
    let peer = usize::from(rank == 0);
    let (data, flag) = (displacements.at(peer, 0), displacements.at(peer, FLAG));
    let (mut round, mut right) = (0, true);
    let timing = window.lock_all(|epoch| {
        bench.time(|n| {
            for _ in 0..if rank < 2 { n } else { 0 } {
                round += 1;
                if rank == 0 {
                    epoch.put_notify(peer, data, &[round], signal(flag, round))?;
                }
                wait(epoch, mine, round)?;
                right &= mine[0].get() == round;
                if rank == 1 {
                    epoch.put_notify(peer, data, &[round], signal(flag, round))?;
                }
            }
            Ok(())
        })
    })?;
    bench.conclude((window, displacements), timing, |_| right)
}
