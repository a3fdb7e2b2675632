//! The workloads of `shmem.c`, through `transom::shmem`. `benches/compare` runs both.
//!
//! `shmem heap|globals CASE[:BYTES]...` prints the median nanoseconds per step of each.

mod workloads;

use std::time::Instant;
use transom::shmem::{Shmem, Symmetric};
use transom::{Error, ErrorClass, Result};
use workloads::{Buffers, WORKLOADS, Workload, pattern};

const BATCHES: usize = 5;
const SHORTEST_BATCH_NS: f64 = 1e6;
const GLOBAL_WORDS: usize = 2 << 20;

static mut GLOBALS: [[i64; GLOBAL_WORDS]; 2] = [[0; GLOBAL_WORDS]; 2];

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let world = transom::init()?;
    let memory = arguments.first().filter(|memory| ["heap", "globals"].contains(&memory.as_str()));
    let Some(memory) = memory.filter(|_| world.size() >= 2) else {
        return Err(refuse("shmem", "give it 2 or more PEs, heap or globals, and cases"));
    };
    let shmem = Shmem::init(&world)?;
    // SAFETY: this is the only call, and the program has no threads.
    unsafe { shmem.expose_globals() }?;
    for case in &arguments[1..] {
        let ns = measure(&shmem, case, memory == "heap")?;
        if shmem.my_pe() == 0 {
            println!("{case} {ns:.2}");
        }
    }
    shmem.finalize()
}

fn refuse(case: &str, problem: &str) -> Error {
    Error::new(ErrorClass::Arg, format!("{case}: {problem}"))
}

fn measure(shmem: &Shmem, case: &str, on_heap: bool) -> Result<f64> {
    let (name, bytes) = case.split_once(':').unwrap_or((case, "8"));
    let workload = WORKLOADS.iter().find(|workload| workload.name == name);
    let Some((workload, bytes)) = workload.zip(bytes.parse::<usize>().ok()) else {
        return Err(refuse(case, "no such case"));
    };
    let len = (bytes / 8 + 2) * workload.parts.unwrap_or(shmem.n_pes());
    let buffer = |which: usize| match on_heap {
        true => shmem.allocate_aligned(len, 4096),
        false if len > GLOBAL_WORDS => Err(refuse(case, "too large for the globals")),
        // SAFETY: the static is reached by these handles alone.
        false => unsafe { shmem.context().locate((&raw const GLOBALS[which]).cast(), len) },
    };
    let (dest, source) = (buffer(0)?, buffer(1)?);
    let private: Vec<i64> = (0..len).map(|index| pattern(shmem.my_pe(), index)).collect();
    dest.write(0, &vec![0; len])?;
    source.write(0, &private)?;
    let (flag, lock, elapsed) = (shmem.allocate(16)?, shmem.allocate(16)?, shmem.allocate(16)?);
    let mut buffers = Buffers::new(shmem, dest, source, flag, lock, private, bytes)?;

    let mut steps = if workload.together { shmem.n_pes() as i64 } else { 1 };
    let mut batch = |steps| batch(workload, &mut buffers, elapsed, steps);
    batch(steps)?;
    while batch(steps)? < SHORTEST_BATCH_NS || batch(steps)? < SHORTEST_BATCH_NS {
        steps *= 2;
    }
    let mut times = (0..BATCHES).map(|_| batch(steps)).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    if buffers.wrong || !(workload.is_right)(&buffers) {
        return Err(refuse(case, "wrong data"));
    }
    shmem.free(elapsed)?;
    shmem.free(lock)?;
    shmem.free(flag)?;
    if on_heap {
        shmem.free(source)?;
        shmem.free(dest)?;
    }
    Ok(times[BATCHES / 2] / steps as f64)
}

/// The time of the slowest PE, known to all.
fn batch(
    workload: &Workload,
    buffers: &mut Buffers,
    elapsed: Symmetric<f64>,
    steps: i64,
) -> Result<f64> {
    let shmem = buffers.shmem;
    shmem.barrier_all()?;
    let start = Instant::now();
    if workload.together || shmem.my_pe() == 0 {
        (workload.run)(buffers, steps)?;
    }
    shmem.quiet()?;
    elapsed.write(0, &[start.elapsed().as_nanos() as f64])?;
    buffers.done += steps;
    shmem.barrier_all()?;
    (0..shmem.n_pes()).try_fold(0.0, |slowest, pe| Ok(elapsed.get_one(0, pe)?.max(slowest)))
}
