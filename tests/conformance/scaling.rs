//! Frames and bytes of state for each rank, as the job grows. Prints the tables of `docs/scaling.md`.
//!
//! `TRANSOM_TEST_RANKS` lists the sizes of job, smallest first.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use transom::raw::{Assertions, Element, Hints, LockKind, Op, Window};
use transom::{Launch, Result, World};
use transom_testkit::simulation::Simulation;

use crate::heap::{resident_shared, usage};

const NONE: Assertions = Assertions::empty();
const WINDOWS: usize = 8;

/// How a cost may depend on the number of ranks.
#[derive(Clone, Copy)]
enum Growth {
    None,
    Logarithmic,
    Linear,
}

/// One measure, and the most that any rank took.
struct Cost {
    name: &'static str,
    growth: Growth,
    most: usize,
}

struct Job {
    simulation: Simulation,
    arrivals: AtomicUsize,
    heap: AtomicUsize,
    costs: Mutex<Vec<Cost>>,
}

impl Job {
    /// A barrier that sends nothing, so that no step's frames are counted with another's.
    fn pause(&self, world: &World) -> Result<()> {
        let goal = (self.arrivals.fetch_add(1, SeqCst) + 1).next_multiple_of(world.size());
        let engine = world.raw().engine();
        engine.wait_until("a pause", None, || self.arrivals.load(SeqCst) >= goal).map(drop)
    }

    /// How far `work` raises `gauge`.
    fn rise(
        &self,
        world: &World,
        gauge: impl Fn() -> usize,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<usize> {
        let before = gauge();
        self.pause(world)?;
        work()?;
        self.pause(world)?;
        Ok(gauge().saturating_sub(before))
    }

    fn record(&self, (name, growth): (&'static str, Growth), amount: usize) {
        let mut costs = self.costs.lock().unwrap();
        match costs.iter_mut().find(|cost| cost.name == name) {
            Some(cost) => cost.most = cost.most.max(amount),
            None => costs.push(Cost { name, growth, most: amount }),
        }
    }

    fn count_frames(&self, world: &World) -> Result<()> {
        let (rank, size) = (world.rank(), world.size());
        let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
        let frames = || self.simulation.sent_by(rank).frames as usize;
        let count = |name, growth, step: &dyn Fn() -> Result<()>| {
            self.rise(world, frames, step).map(|sent| self.record((name, growth), sent))
        };
        let mut window = None;
        let sent = self.rise(world, frames, || allocate(world).map(|made| window = Some(made)))?;
        self.record(("frames: `allocate`", Growth::Logarithmic), sent);
        let window = window.expect("just made");
        // SAFETY: the origin is one word.
        let put = || unsafe { window.put_bytes([1; 8].as_ptr(), 8, next, 0) };
        count("frames: `lock_all`, `flush_all`, `unlock_all`", Growth::None, &|| {
            window.lock_all(NONE)?;
            window.flush_all()?;
            window.unlock_all()
        })?;
        count("frames: `fence`", Growth::Logarithmic, &|| window.fence(NONE))?;
        count("frames: put, `fence`", Growth::Logarithmic, &|| {
            put()?;
            window.fence(Assertions::NO_SUCCEED)
        })?;
        count("frames: `lock`, put, `unlock`", Growth::None, &|| {
            window.lock(LockKind::Exclusive, next, NONE)?;
            put()?;
            window.unlock(next)
        })?;
        count("frames: `lock_all`, 256 puts, `unlock_all`", Growth::None, &|| {
            window.lock_all(NONE)?;
            (0..256).try_for_each(|_| put())?;
            window.unlock_all()
        })?;
        count("frames: `post`, `start`, put, `complete`, `wait`", Growth::None, &|| {
            window.post(&window.group().include(&[previous])?, NONE)?;
            window.start(&window.group().include(&[next])?, NONE)?;
            put()?;
            window.complete()?;
            window.wait()
        })?;
        // It settles what the last step left, which `free` would do otherwise.
        window.fence(Assertions::NO_SUCCEED)?;
        self.pause(world)?;
        count("frames: `free`", Growth::Logarithmic, &|| window.free())
    }

    fn count_bytes(&self, world: &World) -> Result<()> {
        let mut windows = Vec::with_capacity(WINDOWS);
        let shared = || if world.rank() == 0 { resident_shared() / world.size() } else { 0 };
        // The mean, because the network's own tables are on the account of whoever grew them.
        self.heap.fetch_add(usage().live, SeqCst);
        self.pause(world)?;
        self.record(
            ("bytes: the engine, heap", Growth::Linear),
            self.heap.load(SeqCst) / world.size(),
        );
        self.record(("bytes: the engine, shared memory", Growth::None), shared());
        let before = shared();
        // The least, because send buffers grow now and then, as the schedule has it.
        let mut least = usize::MAX;
        for _ in 0..WINDOWS {
            let make = || used_window(world).map(|window| windows.push(window));
            least = least.min(self.rise(world, || usage().live, make)?);
        }
        self.record(("bytes: each window, heap", Growth::None), least);
        self.record(
            ("bytes: each window, shared memory", Growth::None),
            (shared() - before) / WINDOWS,
        );
        self.pause(world)?;
        windows.iter().try_for_each(Window::free)
    }
}

fn allocate(world: &World) -> Result<Window> {
    Window::allocate_zeroed(world.raw(), 64, 8, &Hints::default())
}

/// A window in which each rank has locked the next, and accumulated there.
fn used_window(world: &World) -> Result<Window> {
    let (window, next) = (allocate(world)?, (world.rank() + 1) % world.size());
    window.lock(LockKind::Exclusive, next, NONE)?;
    // SAFETY: the origin is one byte.
    unsafe { window.accumulate_elements(&1, 1, Element::U8, Op::Sum, next, 0) }?;
    window.unlock(next)?;
    Ok(window)
}

fn costs(ranks: usize) -> Result<Vec<Cost>> {
    let simulation = Simulation::new(ranks, crate::seed());
    let job = Job {
        simulation,
        arrivals: 0.into(),
        heap: 0.into(),
        costs: Vec::with_capacity(64).into(),
    };
    job.simulation.run(|world| job.count_frames(world).and_then(|()| job.count_bytes(world)))?;
    Ok(job.costs.into_inner().unwrap())
}

#[test]
fn frames_grow_with_the_logarithm_and_a_windows_state_not_at_all() -> Result<()> {
    // In a process of its own, whose shared memory is all the simulation's.
    Launch::new(1).run_main(|| {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
        let list = std::env::var("TRANSOM_TEST_RANKS").unwrap_or("16,128".into());
        let sizes: Vec<usize> = list.split(',').map(|ranks| ranks.parse().unwrap()).collect();
        let columns = sizes.iter().copied().map(costs).collect::<Result<Vec<_>>>()?;
        println!("| ranks | {} |", list.replace(',', " | "));
        for (row, Cost { name, growth, most: first }) in columns[0].iter().enumerate() {
            let cells: Vec<_> = columns.iter().map(|column| column[row].most.to_string()).collect();
            println!("| {name} | {} |", cells.join(" | "));
            for (column, ranks) in columns.iter().zip(&sizes) {
                let allowed = match growth {
                    Growth::None => *first,
                    Growth::Logarithmic => {
                        first * ranks.ilog2() as usize / sizes[0].ilog2() as usize
                    }
                    Growth::Linear => first + 160 * ranks,
                };
                // A quarter more: batching and the sizes of tables depend on the schedule.
                assert!(column[row].most <= allowed + allowed / 4, "{name} at {ranks} ranks");
            }
        }
        Ok(())
    })
}
