//! Makes calls that send every kind of packet, and damages the frames on their way to the handlers.

use arbitrary::Arbitrary;
use transom_window::{
    Assertions, Buffer, Datatype, Element, Group, LockKind, Op, Result, Signal, Target,
};

use crate::allocator::with_small_allocations;
use crate::job::{Job, PAGE, PEER};
use crate::mirror::Damage;

const NONE: Assertions = Assertions::empty();

/// A program, and what befalls its frames.
#[derive(Arbitrary, Debug)]
pub struct Input {
    is_dynamic: bool,
    epochs: [Epoch; 3],
}

#[derive(Arbitrary, Debug)]
struct Epoch {
    kind: EpochKind,
    steps: [Option<Step>; 6],
    /// Each with the number of frames to spare first.
    damages: Vec<(u8, Damage)>,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum EpochKind {
    Fence,
    Pscw,
    Lock {
        is_shared: bool,
    },
    TryLock,
    /// The request finds the lock held, and is parked.
    ContendedLock,
    LockAll,
}

#[derive(Arbitrary, Debug)]
enum Step {
    Put(Blocks),
    Get(Blocks),
    Accumulate(Blocks, u8),
    GetAccumulate(Blocks, u8),
    CompareAndSwap(Blocks),
    Count(u8),
    Signal(Blocks),
    Message(u8),
}

/// Strided elements that lie in the window, near one of its ends.
#[derive(Arbitrary, Debug)]
struct Blocks {
    element: u8,
    blocks: u8,
    block: u8,
    is_backwards: bool,
    /// Whether the last block is shorter, so that the blocks travel in a list.
    is_ragged: bool,
    is_at_end: bool,
    margin: u8,
}

impl Blocks {
    fn element(&self) -> Element {
        Element::ALL[usize::from(self.element) % Element::ALL.len()]
    }

    fn op(&self, choice: u8) -> Op {
        let allowed = Op::ALL.into_iter().filter(|op| op.allows(self.element()));
        allowed.cycle().nth(choice.into()).unwrap()
    }

    /// The displacement at which something of `len` bytes starts.
    fn displacement(&self, job: &Job, len: usize) -> usize {
        let margin = usize::from(self.margin % 3) * 7;
        job.start + if self.is_at_end { PAGE - len - margin } else { margin }
    }

    /// Calls `operate` with the origin, the result and the target.
    fn with_sides<T>(
        &self,
        job: &Job,
        operate: impl FnOnce(Buffer, Buffer, Target) -> Result<T>,
    ) -> Result<()> {
        let (blocks, block) = (1 + usize::from(self.blocks % 3), 1 + usize::from(self.block % 20));
        let stride = (block as isize + 1) * if self.is_backwards { -1 } else { 1 };
        let mut places: Vec<_> =
            (0..blocks as isize).map(|index| (block, index * stride)).collect();
        places[blocks - 1].0 -= usize::from(self.is_ragged) * (block / 2);
        let (element, count) =
            (Datatype::of(self.element()), places.iter().map(|place| place.0).sum());
        let datatype = &Datatype::indexed(&places, element)?;
        let lowest = self.displacement(job, datatype.extent() as usize);
        let displacement = lowest + datatype.lower_bound().unsigned_abs();
        let at_end = |page: *mut u8| {
            let address = page.wrapping_add(PAGE - count * self.element().extent());
            Buffer { address, count, datatype: element }
        };
        let target = Target { rank: PEER, displacement, count: 1, datatype };
        operate(at_end(job.origin), at_end(job.result), target).map(drop)
    }
}

/// Runs the program until its first error.
pub fn run(input: &Input) -> Result<()> {
    with_small_allocations(|| {
        let job = Job::new(input.is_dynamic);
        input.epochs.iter().try_for_each(|epoch| run_epoch(&job, epoch))
    })
}

impl Input {
    /// Whether every frame arrives as it was sent, so that the program must succeed.
    pub fn is_harmless(&self) -> bool {
        self.epochs.iter().all(|epoch| epoch.damages.is_empty())
    }
}

fn run_epoch(job: &Job, epoch: &Epoch) -> Result<()> {
    for (spared, damage) in &epoch.damages {
        job.mirror.damage(spared % 6, damage.clone());
    }
    let (window, peer) = (&job.window, Group::new([PEER])?);
    job.mirror.begin_call();
    match epoch.kind {
        EpochKind::Fence => window.fence(NONE)?,
        EpochKind::Pscw => window.post(&peer, NONE).and_then(|()| window.start(&peer, NONE))?,
        EpochKind::Lock { is_shared: true } => window.lock(LockKind::Shared, PEER, NONE)?,
        EpochKind::Lock { is_shared: false } => window.lock(LockKind::Exclusive, PEER, NONE)?,
        EpochKind::TryLock => _ = window.lock_within(LockKind::Shared, PEER, Default::default())?,
        EpochKind::ContendedLock => {
            window.lock(LockKind::Exclusive, 0, NONE)?;
            if window.lock_within(LockKind::Shared, PEER, Default::default())? {
                window.unlock(PEER)?;
            }
            window.lock(LockKind::Exclusive, PEER, NONE)?;
            window.engine().poll();
            window.unlock(0)?;
        }
        EpochKind::LockAll => window.lock_all(NONE)?,
    }
    for step in epoch.steps.iter().flatten() {
        job.mirror.begin_call();
        run_step(job, step)?;
    }
    job.mirror.begin_call();
    match epoch.kind {
        EpochKind::Fence => window.fence(Assertions::NO_SUCCEED),
        EpochKind::Pscw => window.complete().and_then(|()| window.wait()),
        EpochKind::LockAll => window.unlock_all(),
        _ => window.unlock(PEER),
    }
}

fn run_step(job: &Job, step: &Step) -> Result<()> {
    let window = &job.window;
    // SAFETY: the buffers lie in the job's pages, which outlive the window.
    unsafe {
        match step {
            Step::Put(place) => place.with_sides(job, |from, _, at| window.put(from, at)),
            Step::Get(place) => place.with_sides(job, |_, to, at| window.get(to, at)),
            Step::Accumulate(place, op) => {
                place.with_sides(job, |from, _, at| window.accumulate(from, at, place.op(*op)))
            }
            Step::GetAccumulate(place, op) => place
                .with_sides(job, |from, to, at| window.get_accumulate(from, to, at, place.op(*op))),
            Step::CompareAndSwap(place) => {
                let element =
                    Some(place.element()).filter(|element| element.can_compare_and_swap());
                let element = element.unwrap_or(Element::U64);
                let (to, at) = (
                    job.result.add(PAGE - element.size()),
                    place.displacement(job, element.size()),
                );
                window.compare_and_swap(job.origin, job.origin, to, element, PEER, at).map(drop)
            }
            Step::Count(index) => {
                window.notify(PEER, Signal::Counter(usize::from(*index) % transom_window::COUNTERS))
            }
            Step::Signal(place) => window
                .notify(PEER, Signal::Add { displacement: place.displacement(job, 8), value: 1 }),
            Step::Message(len) => {
                let world = window.engine().world();
                world.send(PEER, 0, &vec![7; usize::from(*len).pow(2)])?;
                world.receive(None, None).map(drop)
            }
        }
    }
}
