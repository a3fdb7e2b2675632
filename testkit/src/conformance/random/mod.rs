//! Random legal programs on the raw layer, checked against a sequential model.
//!
//! A seed fixes the program for a given number of ranks: its arrays, its epochs and their
//! operations. Every fetched result and every byte of every window is compared, gaps included.

pub(super) mod model;
mod program;
mod runner;
mod shape;
mod values;

use std::collections::BTreeSet;
use std::ops::Range;

use model::{Model, Plan};
use program::{Completion, Epoch, Step};
use runner::{Runner, within};
pub(super) use shape::Shape;

use super::fixture::NONE;
use super::memory::Memory;
use super::trial::{PATIENCE, Trial, ensure};
use transom::raw::Assertions;
use transom::{Result, World};

/// One kind of memory for each table and way of routing, for cases that would take long on all.
pub(super) const ROUTES: &[Memory] = &[Memory::Allocate, Memory::Heap, Memory::DynamicAllocMem];

const EPOCHS: usize = 6;

/// Runs a random legal program for each seed, on the kinds of memory by turns, and compares every
/// result with a sequential model. Collective, with the same seeds.
///
/// # Errors
///
/// On every rank, the first difference, with its seed, epoch and operation.
pub fn check_random_programs(world: &World, seeds: Range<u64>) -> Result<()> {
    let runner = super::case::Runner::new(world.raw())?;
    seeds.into_iter().try_for_each(|seed| {
        let memory = Memory::ALL[seed as usize % Memory::ALL.len()];
        let outcome = runner.run_on(memory, 1, |trial| random_program(trial, seed));
        outcome.map_err(|error| within(&format!("on {} memory", memory.name()), &error))
    })
}

/// Collective. A failure names the seed.
pub(super) fn random_program(trial: &Trial, seed: u64) -> Result<()> {
    let name = |error| within(&format!("the random program of seed {seed}"), &error);
    run_program(trial, Model::new(trial.size, seed)).map_err(name)
}

/// Collective. The first rank makes the operations that `plan` gives for the last, one at a time.
pub(super) fn run_plans(
    trial: &Trial,
    plan: impl FnOnce(&mut Model, usize) -> Result<Vec<Plan>>,
) -> Result<()> {
    let (target, mut model) = (trial.size - 1, Model::new(trial.size, 0));
    let takes_part = trial.rank == 0 || trial.rank == target;
    let plans = if takes_part { plan(&mut model, target)? } else { Vec::new() };
    let mut runner = Runner::new(trial, &model, vec![1; trial.size])?;
    let steps = plans.into_iter().map(|plan| {
        let operation = model.apply(plan);
        Step { origin: 0, target, operation, completion: Completion::Flush }
    });
    run_epoch(trial, &mut runner, Epoch::LockAll, steps.collect(), false, false)?;
    runner.check_window(&model)?;
    runner.window.free()
}

fn run_program(trial: &Trial, mut model: Model) -> Result<()> {
    let arrays = program::arrays(&mut model);
    let units: &[usize] = if trial.memory.is_dynamic() { &[1] } else { &[1, 1, 1, 4, 8, 24] };
    let units = (0..trial.size).map(|_| program::pick(units, &mut model.rng)).collect();
    let mut runner = Runner::new(trial, &model, units)?;
    let epochs: Vec<Epoch> = (0..EPOCHS).map(|_| Epoch::random(&mut model.rng)).collect();
    let mut in_fence = false;
    for (index, &epoch) in epochs.iter().enumerate() {
        let steps = program::steps(epoch, &arrays, &mut model, &runner)?;
        // One fence may close an epoch and open the next. The window is then never at rest.
        let chains = epochs[index..].starts_with(&[Epoch::Fence; 2]) && model.rng.bool();
        run_epoch(trial, &mut runner, epoch, steps, in_fence, chains)
            .and_then(|()| runner.check_results())
            .and_then(|()| if chains { Ok(()) } else { runner.check_window(&model) })
            .map_err(|error| within(&format!("epoch {index} ({epoch:?})"), &error))?;
        in_fence = chains;
    }
    runner.window.free()
}

/// No more synchronisation is used than MPI asks for, so ranks may be epochs apart.
fn run_epoch(
    trial: &Trial,
    runner: &mut Runner,
    epoch: Epoch,
    mut steps: Vec<Step>,
    in_fence: bool,
    chains: bool,
) -> Result<()> {
    let origins = steps.iter().filter(|step| step.target == trial.rank).map(|step| step.origin);
    let origins = trial.group(origins)?;
    steps.retain(|step| step.origin == trial.rank);
    let targets: BTreeSet<usize> = steps.iter().map(|step| step.target).collect();

    let window = &runner.window;
    if epoch.is_passive() {
        window.barrier()?;
    }
    match epoch {
        Epoch::Fence if !in_fence => window.fence(Assertions::NO_PRECEDE)?,
        Epoch::Pscw => {
            window.post(&origins, NONE)?;
            window.start(&trial.group(targets.iter().copied())?, NONE)?;
        }
        Epoch::Locks(kind) => targets.iter().try_for_each(|&rank| window.lock(kind, rank, NONE))?,
        Epoch::LockAll => window.lock_all(NONE)?,
        Epoch::Fence | Epoch::LockEach(_) => {}
    }

    for step in steps {
        run_step(runner, epoch, step)?;
    }

    let window = &runner.window;
    match epoch {
        Epoch::Fence => window.fence(if chains { NONE } else { Assertions::NO_SUCCEED })?,
        Epoch::Pscw => window.complete().and_then(|()| window.wait())?,
        Epoch::Locks(_) => targets.iter().try_for_each(|&rank| window.unlock(rank))?,
        Epoch::LockAll => window.unlock_all()?,
        Epoch::LockEach(_) => {}
    }
    if epoch.is_passive() { window.barrier() } else { Ok(()) }
}

fn run_step(runner: &mut Runner, epoch: Epoch, step: Step) -> Result<()> {
    let Step { target, operation, completion, .. } = step;
    if let Epoch::LockEach(kind) = epoch {
        runner.window.lock(kind, target, NONE)?;
    }
    let request = runner.issue(operation)?;
    let (window, engine) = (&runner.window, runner.window.engine());
    match completion {
        Completion::Later => {}
        Completion::Wait => engine.wait(request)?,
        Completion::Test => {
            let began = std::time::Instant::now();
            while !engine.test(request)? {
                ensure(began.elapsed() < PATIENCE, "a request never completed")?;
            }
        }
        Completion::Flush => window.flush(target)?,
        Completion::FlushAll => window.flush_all()?,
        Completion::FlushLocal => window.flush_local(target)?,
        Completion::FlushLocalAll => window.flush_local_all()?,
    }
    if completion != Completion::Later {
        runner.check_last()?;
    }
    if let Epoch::LockEach(_) = epoch {
        window.unlock(target)?;
        runner.check_last()?;
    }
    Ok(())
}
