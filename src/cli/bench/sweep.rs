//! `transom bench sweep`: latency and bandwidth by transfer size, in the manner of the OSU
//! benchmarks. Rank 0 is the origin and rank 1 the target.
//!
//! Latency is one operation and its synchronisation. Bandwidth is a burst of operations on
//! adjacent places under one synchronisation.

use std::path::PathBuf;
use std::{fs, iter};

use clap::ValueEnum;
use transom::{Cells, Epoch, Error, ErrorClass, LockKind, Memory, Op, Result, Window, World};

use super::curve::{self, Curve, Point};
use super::fixture::{Displacements, MemoryKind, name_of};
use super::report;
use super::timing::{Bench, Outcome, Timing};
use super::{Job, chart, everywhere, progress, verdict};

const BURST: usize = 64;
/// Bursts of large transfers are shortened to this.
const BURST_BYTES: usize = 16 << 20;

/// Time an operation at doubling sizes, for latency and bandwidth
#[derive(clap::Args)]
#[group(id = "sweep")]
pub struct Args {
    /// The operations to time
    #[arg(value_name = "OPERATION", ignore_case = true, default_values = ["put", "get"])]
    operations: Vec<Operation>,
    /// Where window memory comes from; several, with commas, give a curve each
    #[arg(
        long,
        value_name = "KIND",
        ignore_case = true,
        value_delimiter = ',',
        default_value = "allocate"
    )]
    memory: Vec<MemoryKind>,
    /// How operations are completed; several, with commas, give a curve each
    #[arg(long, ignore_case = true, value_delimiter = ',', default_value = "flush")]
    sync: Vec<Synchronisation>,
    /// The smallest size, as in 8, 4k or "1 MiB"; units are powers of 1024
    #[arg(long, value_name = "SIZE", default_value = "1", value_parser = size)]
    min: usize,
    /// The largest size
    #[arg(long, value_name = "SIZE", default_value = "4M", value_parser = size)]
    max: usize,
    /// Also write the figures to this CSV file
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Also draw the curves in this SVG file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Draw the curves of this CSV file beside the new ones, under the file's name; may be repeated
    #[arg(long, value_name = "FILE", requires = "svg")]
    beside: Vec<PathBuf>,
    #[command(flatten)]
    job: Job,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Operation {
    Put,
    Get,
    /// A sum of bytes
    Acc,
    /// A sum of bytes that fetches the old ones
    #[value(alias = "get-acc")]
    GetAcc,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Synchronisation {
    /// A flush, inside one long lock_all epoch
    Flush,
    /// A local flush, inside one long lock_all epoch
    #[value(alias = "flush-local")]
    FlushLocal,
    /// An exclusive lock and its unlock
    Lock,
    /// lock_all and unlock_all
    #[value(alias = "lock-all")]
    LockAll,
    /// One fence of a chain
    Fence,
    /// Post, start, complete and wait
    Pscw,
}

fn size(text: &str) -> std::result::Result<usize, String> {
    match parse_size::Config::new().with_binary().parse_size(text) {
        Ok(0) => Err("a size is at least one byte".into()),
        Ok(bytes) => usize::try_from(bytes).map_err(|error| error.to_string()),
        Err(error) => Err(format!("{error}; write a size as in 8, 4k or \"1 MiB\"")),
    }
}

impl Args {
    pub fn run(&self) -> Result<()> {
        if self.min > self.max {
            let message =
                format!("--min is {} bytes, more than the {} of --max", self.min, self.max);
            return Err(Error::new(ErrorClass::Arg, message));
        }
        for path in self.csv.iter().chain(&self.svg) {
            // Better to fail now than after the measurements.
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            folder.map(fs::read_dir).transpose().map_err(|cause| unwritable(path, cause))?;
            if path.is_dir() {
                return Err(unwritable(path, "it is a directory"));
            }
        }
        let mut others = Vec::new();
        for path in &self.beside {
            others.extend(curve::read_csv(path)?);
        }
        self.job.run(|world| {
            let (curves, wrong) = self.measure(world)?;
            if world.rank() == 0 && wrong.is_empty() {
                self.report(&curves, &others)?;
            }
            verdict(world, wrong)
        })
    }

    /// The curves, and the points whose data was wrong.
    fn measure(&self, world: &World) -> Result<(Vec<Curve>, Vec<String>)> {
        let doubled =
            |&bytes: &usize| (bytes < self.max).then(|| bytes.saturating_mul(2).min(self.max));
        let sizes: Vec<_> = iter::successors(Some(self.min), doubled).collect();
        let progress = progress(
            world,
            sizes.len() * self.operations.len() * self.memory.len() * self.sync.len(),
        );
        let (mut curves, mut wrong) = (Vec::new(), Vec::new());
        for &operation in &self.operations {
            for (&memory, &sync) in
                self.memory.iter().flat_map(|memory| iter::repeat(memory).zip(&self.sync))
            {
                let mut curve = Curve::new([name_of(&operation), name_of(&memory), name_of(&sync)]);
                progress.set_message(curve.workload());
                for &bytes in progress.wrap_iter(sizes.iter()) {
                    let (point, outcome) = point(&Bench { world, memory }, operation, sync, bytes)?;
                    if !everywhere(world, outcome.right)? {
                        wrong.push(format!("{} at {bytes} bytes", curve.workload()));
                    }
                    curve.table = outcome.table.to_string();
                    curve.points.push(point);
                }
                curves.push(curve);
            }
        }
        progress.finish_and_clear();
        Ok((curves, wrong))
    }

    fn report(&self, curves: &[Curve], others: &[Curve]) -> Result<()> {
        report::print(&curve::table(curves));
        if let Some(path) = &self.csv {
            fs::write(path, curve::csv(curves)).map_err(|cause| unwritable(path, cause))?;
        }
        if let Some(path) = &self.svg {
            chart::draw(path, curves, others).map_err(|cause| unwritable(path, cause))?;
        }
        Ok(())
    }
}

fn unwritable(path: &std::path::Path, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorClass::Other, format!("cannot write {}: {cause}", path.display()))
}

fn point(
    bench: &Bench,
    operation: Operation,
    sync: Synchronisation,
    bytes: usize,
) -> Result<(Point, Outcome)> {
    let burst = (BURST_BYTES / bytes).clamp(1, BURST);
    let one = measure(bench, operation, sync, bytes, 1)?;
    let many = if burst == 1 { one } else { measure(bench, operation, sync, bytes, burst)? };
    let point =
        Point { bytes, latency_ns: one.ns, gigabytes_per_second: (bytes * burst) as f64 / many.ns };
    Ok((point, Outcome { right: one.right && many.right, ..one }))
}

/// What the origin does under one synchronisation.
struct Burst<'a> {
    operation: Operation,
    bytes: usize,
    /// Empty on the other ranks.
    source: &'a [u8],
    sink: &'a Cells<u8>,
    displacements: &'a Displacements<u8>,
}

impl<'a> Burst<'a> {
    #[inline]
    fn issue<K>(&self, epoch: &Epoch<'a, u8, K>) -> Result<()> {
        let mut offset = 0;
        while offset < self.source.len() {
            let range = offset..offset + self.bytes;
            let (at, from, into) =
                (self.displacements.at(1, offset), &self.source[range.clone()], &self.sink[range]);
            match self.operation {
                Operation::Put => epoch.put(1, at, from)?,
                Operation::Get => _ = epoch.get_deferred(1, at, into)?,
                Operation::Acc => epoch.accumulate(1, at, from, Op::Sum)?,
                Operation::GetAcc => {
                    _ = epoch.get_accumulate_deferred(1, at, from, into, Op::Sum)?
                }
            }
            offset += self.bytes;
        }
        Ok(())
    }

    fn time(
        &self,
        bench: &Bench,
        window: &mut Window<u8>,
        sync: Synchronisation,
    ) -> Result<Timing> {
        let world = bench.world;
        match sync {
            Synchronisation::Flush => window.lock_all(|epoch| {
                bench.time(|n| {
                    bench
                        .at_origin(n)
                        .try_for_each(|_| self.issue(epoch).and_then(|()| epoch.flush(1)))
                })
            }),
            Synchronisation::FlushLocal => window.lock_all(|epoch| {
                let step = |_| self.issue(epoch).and_then(|()| epoch.flush_local(1));
                bench.time(|n| bench.at_origin(n).try_for_each(step))
            }),
            Synchronisation::Lock => bench.time(|n| {
                bench.at_origin(n).try_for_each(|_| {
                    window.lock(LockKind::Exclusive, 1, |epoch| self.issue(epoch))
                })
            }),
            Synchronisation::LockAll => bench.time(|n| {
                bench.at_origin(n).try_for_each(|_| window.lock_all(|epoch| self.issue(epoch)))
            }),
            Synchronisation::Fence => window.fence(|epoch| {
                bench.time(|n| {
                    (0..n).try_for_each(|_| self.issue(epoch).and_then(|()| epoch.fence()))
                })
            }),
            Synchronisation::Pscw => {
                let peer = world.group().include(&[usize::from(world.rank() == 0)])?;
                bench.time(|n| match world.rank() {
                    0 => (0..n).try_for_each(|_| window.access(&peer, |epoch| self.issue(epoch))),
                    1 => (0..n).try_for_each(|_| window.expose(&peer, |_| Ok(()))),
                    _ => Ok(()),
                })
            }
        }
    }
}

fn measure(
    bench: &Bench,
    operation: Operation,
    sync: Synchronisation,
    bytes: usize,
    burst: usize,
) -> Result<Outcome> {
    let (rank, len) = (bench.world.rank(), bytes * burst);
    let (mut window, displacements) = bench.open::<u8>(len)?;
    let pattern = |k: usize| (k % 251 + 1) as u8;
    let initial = |k: usize| pattern(k + 100);
    let source: Vec<u8> = (0..if rank == 0 { len } else { 0 }).map(pattern).collect();
    let sink = Memory::from(vec![0; source.len()]);
    displacements.mine().write(&(0..len).map(initial).collect::<Vec<_>>());
    bench.world.barrier()?;

    let timing =
        Burst { operation, bytes, source: &source, sink: &sink, displacements: &displacements }
            .time(bench, &mut window, sync)?;

    let summed = |times: u64, k| initial(k).wrapping_add(pattern(k).wrapping_mul(times as u8));
    let holds = |cells: &Cells<u8>, byte: &dyn Fn(usize) -> u8| {
        cells.to_vec().into_iter().eq((0..len).map(byte))
    };
    bench.conclude((window, displacements), timing, |mine| match (rank, operation) {
        (0, Operation::Get) => holds(&sink, &initial),
        (0, Operation::GetAcc) => holds(&sink, &|k| summed(timing.iterations - 1, k)),
        (1, Operation::Put) => holds(mine, &pattern),
        (1, Operation::Acc | Operation::GetAcc) => holds(mine, &|k| summed(timing.iterations, k)),
        _ => holds(mine, &initial),
    })
}
