//! ARMCI and the memory group. `benches/armci/armci.c` has the same workloads for the peers.

use std::hint::black_box;

use transom::armci::{Allocation, Armci, GlobalPtr, IoSegment, Patch};
use transom::memory_group::MemoryGroup;
use transom::raw::{self, Assertions, Element};
use transom::{Hints, Op, Result};

use super::cases::Case;
use super::timing::{Bench, Outcome, Timing};
use Move::{Add, Get, Put};
use Shape::{Rows, Run, Vector};

pub const CASES: &[Case] = &[
    Case::once("armci_put_8", |bench| transfer(bench, Put, Run(1))),
    Case::once("armci_get_8", |bench| transfer(bench, Get, Run(1))),
    Case::once("armci_acc_8", |bench| transfer(bench, Add(1.0), Run(1))),
    Case::once("armci_put_fence_8", put_fence),
    Case::once("armci_put_scattered", scattered),
    Case::once("armci_put_8k", |bench| transfer(bench, Put, Run(1001))),
    Case::once("armci_scaled_8k", |bench| transfer(bench, Add(0.5), Run(1001))),
    Case::once("armci_get_3m", |bench| transfer(bench, Get, Run(400_001))),
    Case::once("armci_scaled_3m", |bench| transfer(bench, Add(0.5), Run(400_001))),
    Case::once("armci_put_patch", |bench| transfer(bench, Put, Rows(8, 8, 64))),
    Case::once("armci_get_patch", |bench| transfer(bench, Get, Rows(8, 8, 64))),
    Case::once("armci_acc_patch", |bench| transfer(bench, Add(1.0), Rows(8, 8, 64))),
    Case::once("armci_scaled_column", |bench| transfer(bench, Add(0.5), Rows(1001, 1, 37))),
    Case::once("armci_get_block", |bench| transfer(bench, Get, Rows(301, 203, 1009))),
    Case::once("armci_scaled_block", |bench| transfer(bench, Add(0.5), Rows(301, 203, 1009))),
    Case::once("armci_vector_10", |bench| transfer(bench, Put, Vector(10))),
    Case::once("armci_vector_10k", |bench| transfer(bench, Put, Vector(10_000))),
    Case::once("armci_vector_1m", |bench| transfer(bench, Put, Vector(1_000_000))),
    Case::once("armci_get_vector_10k", |bench| transfer(bench, Get, Vector(10_000))),
    Case::once("armci_acc_vector_10k", |bench| transfer(bench, Add(1.0), Vector(10_000))),
    Case::once("armci_fetch_add", |bench| fetch_add(bench, false)),
    Case::once("armci_fetch_add_contended", |bench| fetch_add(bench, true)),
    Case::once("armci_mutex", |bench| mutex(bench, false)),
    Case::once("armci_mutex_contended", |bench| mutex(bench, true)),
    Case::once("armci_malloc_free", malloc_free),
    Case::once("raw_put_8", |bench| beneath(bench, Some(Put))),
    Case::once("raw_get_8", |bench| beneath(bench, Some(Get))),
    Case::once("raw_acc_8", |bench| beneath(bench, Some(Add(1.0)))),
    Case::once("raw_fetch_add", |bench| beneath(bench, None)),
    Case::once("group_read_80", |bench| region(bench, Use::Read, 10)),
    Case::once("group_write_80", |bench| region(bench, Use::Write, 10)),
    Case::once("group_sum_80", |bench| region(bench, Use::Sum, 10)),
    Case::once("group_update_80", |bench| region(bench, Use::Update, 10)),
    Case::once("group_update_contended", |bench| region(bench, Use::Contend, 10)),
    Case::once("group_sum_800k", |bench| region(bench, Use::Sum, 100_002)),
    Case::once("group_update_800k", |bench| region(bench, Use::Update, 100_002)),
];

const TARGET: usize = 1;
/// The allocations, and the doubles in each, among which `scattered` picks.
const ARRAYS: usize = 100;
const ARRAY_LEN: usize = 10_007;

/// What a transfer does.
#[derive(Clone, Copy, PartialEq)]
enum Move {
    Put,
    Get,
    /// An accumulate, with its scale.
    Add(f64),
}

/// Which doubles of the target it moves. The origin's are packed.
#[derive(Clone, Copy)]
enum Shape {
    Run(usize),
    /// Rows, their length and their stride.
    Rows(usize, usize, usize),
    /// Segments of one double, shuffled.
    Vector(usize),
}

impl Shape {
    fn len(self) -> usize {
        match self {
            Self::Run(len) | Self::Vector(len) => len,
            Self::Rows(rows, len, _) => rows * len,
        }
    }

    /// Where the origin's `k`th double is at the target. The first is off a cache line.
    fn place(self, k: usize) -> usize {
        1 + match self {
            Self::Run(_) => k,
            Self::Rows(_, len, stride) => k / len * stride + k % len,
            Self::Vector(len) => k * 7919 % len * 2,
        }
    }
}

fn value(k: usize) -> f64 {
    (k % 251 + 1) as f64
}

impl Bench<'_> {
    /// Times `step` on rank 0, or on every rank.
    #[inline(always)]
    fn time_steps(&self, everywhere: bool, mut step: impl FnMut() -> Result<()>) -> Result<Timing> {
        self.time(|n| if everywhere { 0..n } else { self.at_origin(n) }.try_for_each(|_| step()))
    }

    fn outcome(&self, timing: Timing, right: bool) -> Result<Outcome> {
        let table = self.world.allocate::<u8>(0)?.table();
        Ok(Outcome { ns: timing.ns, table, right })
    }
}

/// Times what `time` makes of a pointer to the target and a buffer, and checks both afterwards.
#[inline(always)]
fn checked(
    bench: &Bench,
    how: Move,
    shape: Shape,
    time: impl FnOnce(&Armci, GlobalPtr<f64>, &mut [f64]) -> Result<Timing>,
) -> Result<Outcome> {
    let armci = Armci::new(bench.world)?;
    let displacements = || (0..shape.len()).map(|k| (k, shape.place(k)));
    let span = displacements().map(|(_, place)| place + 1).max().unwrap_or(0);
    let array = armci.malloc::<f64>(if armci.rank() == TARGET { span } else { 0 })?;
    let mut buffer = vec![0.0; shape.len()];
    match (how, armci.rank()) {
        (Get, TARGET) => displacements().for_each(|(k, place)| array.local()[place].set(value(k))),
        (Get, _) => {}
        _ => displacements().for_each(|(k, _)| buffer[k] = value(k)),
    }
    armci.barrier()?;
    let timing = time(&armci, array.ptr(TARGET)?.at(1), &mut buffer)?;
    armci.barrier()?;
    let times = if let Add(scale) = how { scale * timing.iterations as f64 } else { 1.0 };
    let right = displacements().all(|(k, place)| match armci.rank() {
        0 => buffer[k] == value(k),
        TARGET => array.local()[place].get() == times * value(k),
        _ => true,
    });
    bench.outcome(timing, right)
}

/// One blocking call. It is inlined so that each case's loop holds its own call alone.
#[inline(always)]
fn transfer(bench: &Bench, how: Move, shape: Shape) -> Result<Outcome> {
    checked(bench, how, shape, |armci, ptr, buffer| match shape {
        Run(_) => bench.time(|n| {
            let (mut steps, ptr, buffer) = (bench.at_origin(n), black_box(ptr), &mut *buffer);
            match how {
                Put => steps.try_for_each(|_| armci.put(buffer, ptr)),
                Get => steps.try_for_each(|_| armci.get(ptr, buffer)),
                Add(scale) => steps.try_for_each(|_| armci.acc(scale, buffer, ptr)),
            }
        }),
        Rows(rows, len, stride) => bench.time_steps(false, || {
            // ARMCI's calls take the shape anew each time.
            let patch = Patch::new(&black_box([len, rows]), &[len], &[stride])?;
            match how {
                Put => armci.put_strided(buffer, ptr, &patch),
                Get => armci.get_strided(ptr, buffer, &patch),
                Add(scale) => armci.acc_strided(scale, buffer, ptr, &patch),
            }
        }),
        Vector(len) => {
            let segment = |k| IoSegment { local: k, remote: ptr.at(shape.place(k) - 1), len: 1 };
            let segments: Vec<_> = (0..len).map(segment).collect();
            bench.time_steps(false, || match how {
                Put => armci.put_vector(buffer, &segments),
                Get => armci.get_vector(&segments, buffer),
                Add(scale) => armci.acc_vector(scale, buffer, &segments),
            })
        }
    })
}

fn put_fence(bench: &Bench) -> Result<Outcome> {
    checked(bench, Put, Run(1), |armci, ptr, buffer| {
        bench.time_steps(false, || armci.put(buffer, ptr).and_then(|()| armci.fence(TARGET)))
    })
}

/// Puts of one double all over many allocations.
fn scattered(bench: &Bench) -> Result<Outcome> {
    let armci = Armci::new(bench.world)?;
    let arrays: Vec<_> = (0..ARRAYS).map(|_| armci.malloc(ARRAY_LEN)).collect::<Result<_>>()?;
    let starts: Vec<_> = arrays.iter().map(|array| array.ptr(TARGET)).collect::<Result<_>>()?;
    let place = |k: usize| starts[k % ARRAYS].at(k * 7919 % ARRAY_LEN);
    let mut k = 0;
    let timing = bench.time_steps(false, || {
        k += 1;
        armci.put_value(k as f64, place(k))
    })?;
    bench.outcome(timing, armci.get_value(place(k))? == k as f64 || armci.rank() != 0)
}

/// Times `step` on a counter of the target, which it raises by one.
#[inline(always)]
fn counted(
    bench: &Bench,
    armci: &Armci,
    everywhere: bool,
    step: impl Fn(GlobalPtr<u64>) -> Result<()> + Copy,
) -> Result<Outcome> {
    let counter: Allocation<u64> = armci.malloc(1)?;
    let ptr = counter.ptr(TARGET)?;
    let timing = bench.time(|n| {
        let (step, ptr) = (step, black_box(ptr));
        if everywhere { 0..n } else { bench.at_origin(n) }.try_for_each(|_| step(ptr))
    })?;
    armci.barrier()?;
    let origins = if everywhere { armci.size() as u64 } else { 1 };
    bench.outcome(timing, armci.get_value(ptr)? == origins * timing.iterations)
}

fn fetch_add(bench: &Bench, contended: bool) -> Result<Outcome> {
    let armci = Armci::new(bench.world)?;
    counted(bench, &armci, contended, |ptr| armci.fetch_add(ptr, 1).map(|old| _ = black_box(old)))
}

fn mutex(bench: &Bench, contended: bool) -> Result<Outcome> {
    let armci = Armci::new(bench.world)?;
    let mutexes = armci.create_mutexes(1)?;
    counted(bench, &armci, contended, |ptr| {
        let guard = mutexes.lock(0, TARGET)?;
        armci.put_value(armci.get_value(ptr)? + 1, ptr)?;
        guard.unlock()
    })
}

fn malloc_free(bench: &Bench) -> Result<Outcome> {
    const BYTES: usize = 64 << 10;
    let (armci, mut right) = (Armci::new(bench.world)?, true);
    let timing = bench.time_steps(true, || {
        let array = armci.malloc::<u8>(BYTES)?;
        right &= array.len_of(TARGET)? == BYTES;
        array.free()
    })?;
    bench.outcome(timing, right)
}

/// The raw window call beneath an ARMCI call of one double: a transfer, or else a fetch-and-add.
#[inline(always)]
fn beneath(bench: &Bench, how: Option<Move>) -> Result<Outcome> {
    let window = raw::Window::allocate_zeroed(bench.world.raw(), 8, 1, &Hints::default())?;
    window.lock_all(Assertions::NO_CHECK)?;
    let (one, mut found) = (1.0_f64, -1.0_f64);
    let (from, to): (*const u8, *mut u8) = ((&raw const one).cast(), (&raw mut found).cast());
    let timing = bench.time(|n| {
        // ARMCI's arguments are not constants either.
        let (window, from, to, len, rank, at) = black_box((&window, from, to, 1, TARGET, 0));
        let mut steps = bench.at_origin(n);
        let (double, wait) = (Element::F64, |fetch| window.engine().wait(fetch));
        // SAFETY: both are doubles, and a fetch is waited for.
        unsafe {
            match how {
                Some(Put) => steps.try_for_each(|_| window.put_bytes(from, 8 * len, rank, at)),
                Some(Get) => {
                    steps.try_for_each(|_| wait(window.get_bytes(to, 8 * len, rank, at)?))
                }
                Some(Add(_)) => steps.try_for_each(|_| {
                    window.accumulate_elements(from, len, double, Op::Sum, rank, at)
                }),
                None => steps.try_for_each(|_| {
                    wait(window.fetch_and_op(from, to, double, Op::Sum, rank, at)?)
                }),
            }
        }
    })?;
    window.flush_all()?;
    bench.world.barrier()?;
    // SAFETY: `found` is a double, and the unlock completes the get.
    unsafe { window.get_bytes(to, 8, TARGET, 0) }?;
    window.unlock_all()?;
    window.free()?;
    let expected = match how {
        Some(Put) => 1.0,
        Some(Get) => 0.0,
        _ => timing.iterations as f64,
    };
    bench.outcome(timing, found == expected)
}

/// What is done to a region of a memory group.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    Write,
    Sum,
    Update,
    /// An update by every rank.
    Contend,
}

/// A region of `len` doubles, half on rank 0 and half on rank 1. Its first double is the one that
/// the program looks at or changes.
#[inline(always)]
fn region(bench: &Bench, how: Use, len: usize) -> Result<Outcome> {
    let array = MemoryGroup::<f64>::new(bench.world, len)?;
    let (range, ones) = (len / 2..len / 2 + len, vec![1.0; len]);
    array.local().fill(2.0);
    array.sync()?;
    let mut right = true;
    let timing = bench.time_steps(how == Use::Contend, || {
        match how {
            Use::Read => right &= array.obtain_readonly(range.clone())?[0] == 2.0,
            Use::Write => array.obtain_writeonly(range.clone())?[0] = 3.0,
            Use::Sum => array.sum_reduction(&ones, range.start)?,
            Use::Update | Use::Contend => array.obtain_readwrite(range.clone())?[0] += 1.0,
        }
        Ok(())
    })?;
    array.sync()?;
    let steps = timing.iterations as f64;
    let ends = match how {
        Use::Read => [2.0, 2.0],
        Use::Write => [3.0, 0.0],
        Use::Sum => [2.0 + steps; 2],
        Use::Update => [2.0 + steps, 2.0],
        Use::Contend => [2.0 + steps * bench.world.size() as f64, 2.0],
    };
    let found = array.obtain_readonly(range)?;
    bench.outcome(timing, right && [found[0], found[len - 1]] == ends)
}
