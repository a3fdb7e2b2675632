//! The workloads of `benches/yardstick/yardstick.c`, with the same data and the same checks.
//!
//! Rank 0 is the origin and rank 1 the target, except where every rank takes part. Each flush
//! of the C program is here too, although a blocking fetch has its data without one.

use transom::{Cells, Epoch, Layout, LockKind, Op, Plain, Result, Window};

use super::fixture::Displacements;
use super::timing::{Bench, Outcome, Timing};

const TARGET: usize = 1;
const BURST: usize = 256;

/// A window whose first half takes writes and starts zeroed, and whose second holds `source`.
fn prepare<T: Plain + From<u8>>(
    bench: &Bench,
    len: usize,
) -> Result<(Window<'static, T>, Displacements<T>, Vec<T>)> {
    let source: Vec<T> = (0..len).map(|k| T::from((k % 251 + 1) as u8)).collect();
    let (mut window, displacements) = bench.open::<T>(2 * len)?;
    window.lock(LockKind::Exclusive, bench.world.rank(), |_| {
        // Writing the zeros again makes the owner touch its pages first.
        displacements.mine()[..len].fill(T::zeroed());
        displacements.mine()[len..].write(&source);
        Ok(())
    })?;
    bench.world.barrier()?;
    Ok((window, displacements, source))
}

fn holds(cells: &Cells<f64>, expected: impl Fn(usize) -> f64) -> bool {
    cells.iter().enumerate().all(|(k, cell)| cell.get() == expected(k))
}

/// Times a copy, given the source and a sink, then repeats it with fresh data, which must have
/// arrived each time. `arrived` looks at the source, the sink and the first half of the window.
fn copy(
    bench: &Bench,
    len: usize,
    step: impl Fn(&Epoch<f64>, &Displacements<f64>, &[f64], &mut [f64]) -> Result<()>,
    arrived: impl Fn(&[f64], &[f64], &Cells<f64>) -> bool,
) -> Result<Outcome> {
    let (mut window, displacements, mut source) = prepare::<f64>(bench, len)?;
    let mut sink = vec![0.0; len];
    let mut right = true;
    let timing = window.lock_all(|epoch| {
        let run = |n, source: &[f64], sink: &mut [f64]| {
            bench.at_origin(n).try_for_each(|_| step(epoch, &displacements, source, sink))
        };
        let timing = bench.time(|n| run(n, &source, &mut sink))?;
        for _ in 0..3 {
            source.iter_mut().for_each(|value| *value += 1.0);
            displacements.mine()[len..].write(&source);
            epoch.sync()?;
            bench.world.barrier()?;
            run(1, &source, &mut sink)?;
            bench.world.barrier()?;
            epoch.sync()?;
            right &= arrived(&source, &sink, &displacements.mine()[..len]);
        }
        Ok(timing)
    })?;
    bench.conclude((window, displacements), timing, |mine| {
        right && arrived(&source, &sink, &mine[..len])
    })
}

fn target_holds_source(bench: &Bench) -> impl Fn(&[f64], &[f64], &Cells<f64>) -> bool {
    |source, _, mine| bench.world.rank() != TARGET || holds(mine, |k| source[k])
}

pub fn put(bench: &Bench, bytes: usize) -> Result<Outcome> {
    let step =
        |epoch: &Epoch<f64>, displacements: &Displacements<f64>, source: &[f64], _: &mut [f64]| {
            epoch.put(TARGET, displacements.at(TARGET, 0), source)?;
            epoch.flush(TARGET)
        };
    copy(bench, bytes / 8, step, target_holds_source(bench))
}

pub fn put_burst(bench: &Bench) -> Result<Outcome> {
    let step =
        |epoch: &Epoch<f64>, displacements: &Displacements<f64>, source: &[f64], _: &mut [f64]| {
            let (start, step) = (displacements.at(TARGET, 0), displacements.step());
            for (k, value) in source.iter().enumerate() {
                epoch.put(TARGET, start + k * step, std::slice::from_ref(value))?;
            }
            epoch.flush(TARGET)
        };
    copy(bench, BURST, step, target_holds_source(bench))
}

/// 1024 doubles, one every 64 bytes.
pub fn put_column(bench: &Bench) -> Result<Outcome> {
    let column = Layout::strided(1024, 1, 8)?;
    let step =
        |epoch: &Epoch<f64>, displacements: &Displacements<f64>, source: &[f64], _: &mut [f64]| {
            epoch.put(TARGET, column.at(displacements.at(TARGET, 0)), &source[..1024])?;
            epoch.flush(TARGET)
        };
    copy(bench, 8 * 1024, step, |source, _, mine| {
        bench.world.rank() != TARGET
            || holds(mine, |k| if k % 8 == 0 { source[k / 8] } else { 0.0 })
    })
}

pub fn get(bench: &Bench, bytes: usize) -> Result<Outcome> {
    let step =
        |epoch: &Epoch<f64>, displacements: &Displacements<f64>, _: &[f64], sink: &mut [f64]| {
            epoch.get(TARGET, displacements.at(TARGET, sink.len()), sink)?;
            epoch.flush(TARGET)
        };
    copy(bench, bytes / 8, step, |source, sink, _| bench.world.rank() != 0 || sink == source)
}

/// Times a sum. `addend` is what one iteration adds to an element of the target.
fn sum(
    bench: &Bench,
    len: usize,
    step: impl Fn(&Epoch<f64>, usize, &[f64]) -> Result<()>,
    addend: impl Fn(&[f64], usize) -> f64,
) -> Result<Outcome> {
    let (mut window, displacements, source) = prepare::<f64>(bench, len)?;
    let start = displacements.at(TARGET, 0);
    let timing = window.lock_all(|epoch| {
        bench.time(|n| {
            bench.at_origin(n).try_for_each(|_| {
                step(epoch, start, &source)?;
                epoch.flush(TARGET)
            })
        })
    })?;
    bench.conclude((window, displacements), timing, |mine| {
        bench.world.rank() != TARGET
            || holds(&mine[..len], |k| timing.iterations as f64 * addend(&source, k))
    })
}

pub fn accumulate(bench: &Bench, bytes: usize) -> Result<Outcome> {
    sum(
        bench,
        bytes / 8,
        |epoch, start, source| epoch.accumulate(TARGET, start, source, Op::Sum),
        |source, k| source[k],
    )
}

/// A 64 x 64 corner of a 128 x 128 matrix, its layout built for each call as ARMCI-MPI does.
pub fn accumulate_patch(bench: &Bench) -> Result<Outcome> {
    let step = |epoch: &Epoch<f64>, start: usize, source: &[f64]| {
        let patch = Layout::subarray([128, 128], [64, 64], [0, 0])?;
        epoch.accumulate(TARGET, patch.at(start), &source[..64 * 64], Op::Sum)
    };
    sum(bench, 128 * 128, step, |source, k| match (k / 128, k % 128) {
        (row @ ..64, column @ ..64) => source[row * 64 + column],
        _ => 0.0,
    })
}

/// What a rank has seen of a rising number.
#[derive(Default)]
struct Ticket {
    next: i64,
    faults: u64,
}

/// Times `origins` ranks raising one counter at the target, whose displacement `time` is given.
fn count(
    bench: &Bench,
    origins: usize,
    time: impl FnOnce(&mut Window<i64>, usize, &mut Ticket) -> Result<Timing>,
) -> Result<Outcome> {
    let (mut window, displacements, _) = prepare::<i64>(bench, 1)?;
    let mut ticket = Ticket::default();
    let timing = time(&mut window, displacements.at(TARGET, 0), &mut ticket)?;
    let total = timing.iterations as i64 * origins as i64;
    bench.conclude((window, displacements), timing, |mine| {
        ticket.faults == 0 && (bench.world.rank() != TARGET || mine[0].get() == total)
    })
}

fn take_tickets(
    bench: &Bench,
    epoch: &Epoch<i64>,
    at: usize,
    ticket: &mut Ticket,
    n: u64,
) -> Result<()> {
    for _ in bench.at_origin(n) {
        ticket.faults += u64::from(epoch.fetch_add(TARGET, at, 1)? != ticket.next);
        epoch.flush(TARGET)?;
        ticket.next += 1;
    }
    Ok(())
}

pub fn fetch_add(bench: &Bench) -> Result<Outcome> {
    count(bench, 1, |window, at, ticket| {
        window.lock_all(|epoch| bench.time(|n| take_tickets(bench, epoch, at, ticket, n)))
    })
}

pub fn busy_target(bench: &Bench) -> Result<Outcome> {
    count(bench, 1, |window, at, ticket| {
        window.lock_all(|epoch| {
            bench.time_beside_busy_target(|n| take_tickets(bench, epoch, at, ticket, n))
        })
    })
}

pub fn compare_swap(bench: &Bench) -> Result<Outcome> {
    count(bench, 1, |window, at, ticket| {
        window.lock_all(|epoch| {
            bench.time(|n| {
                for _ in bench.at_origin(n) {
                    let old = epoch.compare_and_swap(TARGET, at, ticket.next, ticket.next + 1)?;
                    epoch.flush(TARGET)?;
                    ticket.faults += u64::from(old != ticket.next);
                    ticket.next += 1;
                }
                Ok(())
            })
        })
    })
}

pub fn fetch_add_contended(bench: &Bench) -> Result<Outcome> {
    count(bench, bench.world.size(), |window, at, ticket| {
        window.lock_all(|epoch| {
            bench.time(|n| {
                for _ in 0..n {
                    let old = epoch.fetch_add(TARGET, at, 1)?;
                    epoch.flush(TARGET)?;
                    ticket.faults += u64::from(old < ticket.next);
                    ticket.next = old + 1;
                }
                Ok(())
            })
        })
    })
}

pub fn lock_contended(bench: &Bench) -> Result<Outcome> {
    count(bench, bench.world.size(), |window, at, _| {
        let increment = |epoch: &Epoch<i64>| {
            let value = epoch.get_value(TARGET, at)?;
            epoch.flush(TARGET)?;
            epoch.put(TARGET, at, &[value + 1])
        };
        bench.time(|n| {
            (0..n).try_for_each(|_| window.lock_lazily(LockKind::Exclusive, TARGET, increment))
        })
    })
}

pub fn lock_put(bench: &Bench) -> Result<Outcome> {
    let (mut window, displacements, source) = prepare::<f64>(bench, 1)?;
    let (at, value) = (displacements.at(TARGET, 0), [source[0]]);
    let timing = bench.time(|n| {
        let put = |epoch: &Epoch<f64>| epoch.put(TARGET, at, &value);
        bench.at_origin(n).try_for_each(|_| window.lock_lazily(LockKind::Exclusive, TARGET, put))
    })?;
    bench.conclude((window, displacements), timing, |mine| {
        target_holds_source(bench)(&source, &[], &mine[..1])
    })
}

/// Ring steps: each rank sends a rising number to the next and reads the one that it was sent.
impl Ticket {
    /// Steps alternate between two cache lines.
    fn slot(&self) -> usize {
        8 * (self.next & 1) as usize
    }

    #[inline]
    fn send<K>(
        &mut self,
        epoch: &Epoch<i64, K>,
        displacements: &Displacements<i64>,
        to: usize,
    ) -> Result<()> {
        self.next += 1;
        epoch.put(to, displacements.at(to, self.slot()), &[self.next])
    }

    #[inline]
    fn read(&mut self, displacements: &Displacements<i64>) {
        self.faults += u64::from(displacements.mine()[self.slot()].get() != self.next);
    }

    fn fence_steps(
        &mut self,
        window: &mut Window<i64>,
        displacements: &Displacements<i64>,
        to: usize,
        n: u64,
    ) -> Result<()> {
        window.fence(|epoch| {
            for _ in 1..n {
                self.send(epoch, displacements, to)?;
                epoch.fence()?;
                self.read(displacements);
            }
            self.send(epoch, displacements, to)
        })?;
        self.read(displacements);
        Ok(())
    }
}

/// Times `steps`, which is also given the next rank.
fn ring(
    bench: &Bench,
    len: usize,
    steps: impl Fn(&mut Ticket, &mut Window<i64>, &Displacements<i64>, usize, u64) -> Result<()>,
) -> Result<Outcome> {
    let (mut window, displacements, _) = prepare::<i64>(bench, len)?;
    let next = (bench.world.rank() + 1) % bench.world.size();
    let mut ticket = Ticket::default();
    let timing = bench.time(|n| steps(&mut ticket, &mut window, &displacements, next, n))?;
    bench.conclude((window, displacements), timing, |_| ticket.faults == 0)
}

pub fn fence_ring(bench: &Bench) -> Result<Outcome> {
    ring(bench, 16, Ticket::fence_steps)
}

pub fn pscw_ring(bench: &Bench) -> Result<Outcome> {
    let world = bench.world;
    let neighbour = |hops| world.group().include(&[(world.rank() + hops) % world.size()]);
    let (origins, targets) = (neighbour(world.size() - 1)?, neighbour(1)?);
    ring(bench, 16, |ticket, window, displacements, next, n| {
        for _ in 0..n {
            window.pscw(&origins, &targets, |epoch| ticket.send(epoch, displacements, next))?;
            ticket.read(displacements);
        }
        Ok(())
    })
}

/// A window's whole life: created, used once, freed.
pub fn create_free(bench: &Bench) -> Result<Outcome> {
    const LEN: usize = 8 * 1024;
    ring(bench, LEN, |ticket, _, _, next, n| {
        for _ in 0..n {
            let (mut window, displacements) = bench.open(LEN)?;
            ticket.fence_steps(&mut window, &displacements, next, 1)?;
            bench.close(window, displacements)?;
        }
        Ok(())
    })
}
