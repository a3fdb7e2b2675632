//! `transom bench`: workloads that check their data, timed through the safe API.

pub mod allocator;
mod cases;
mod chart;
mod curve;
mod fixture;
mod global_memory;
mod report;
mod signals;
mod sweep;
mod threads;
mod timing;
mod yardstick;

use clap::ValueEnum;
use clap::builder::PossibleValuesParser;
use indicatif::{ProgressBar, ProgressStyle};
use transom::{Error, ErrorClass, Launch, Result, World};

use cases::Case;
use fixture::MemoryKind;
use report::Row;
use timing::Bench;

/// Time one-sided workloads on ranks that this command starts
#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    /// The workloads to run [default: all]
    #[arg(value_name = "CASE", value_parser = PossibleValuesParser::new(cases::all().map(|case| case.name)))]
    cases: Vec<String>,
    /// Where window memory comes from [default: each kind in turn]
    #[arg(long, value_name = "KIND", ignore_case = true)]
    memory: Option<MemoryKind>,
    #[command(flatten)]
    job: Job,
    /// Print JSON: by case with --memory, and otherwise by memory kind and case
    #[arg(long)]
    json: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    Sweep(sweep::Args),
}

#[derive(clap::Args)]
struct Job {
    /// The number of ranks
    #[arg(long, short = 'n', value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(2..))]
    ranks: u32,
}

impl Job {
    fn run(&self, body: impl FnOnce(&World) -> Result<()>) -> Result<()> {
        allocator::start_shared_heap();
        Launch::new(self.ranks as usize).or_join().run(body)
    }
}

/// Starts the ranks. Rank 0 prints the results, and fails if any data was wrong.
pub fn run(args: Args) -> Result<()> {
    match &args.command {
        Some(Command::Sweep(sweep)) => sweep.run(),
        None => args.job.run(|world| args.measure(world)),
    }
}

impl Args {
    /// Runs the chosen workloads on ranks that exist already. Collective.
    pub fn measure(&self, world: &World) -> Result<()> {
        let kinds = self.memory.as_slice();
        let kinds = if kinds.is_empty() { MemoryKind::value_variants() } else { kinds };
        let plan: Vec<(&Case, MemoryKind)> = cases::all()
            .filter(|case| self.cases.is_empty() || self.cases.iter().any(|name| name == case.name))
            .flat_map(|case| kinds.iter().map(move |&memory| (case, memory)))
            .filter(|(case, memory)| case.runs_on(*memory))
            .collect();
        if let Some(name) =
            self.cases.iter().find(|&name| plan.iter().all(|(case, _)| case.name != name))
        {
            let message =
                format!("{name} makes its own memory, and runs with --memory allocate only");
            return Err(Error::new(ErrorClass::Arg, message));
        }

        let progress = progress(world, plan.len());
        let mut rows = Vec::new();
        for (case, memory) in plan {
            progress.set_message(format!("{} on {memory}", case.name));
            let outcome = (case.measure)(&Bench { world, memory })?;
            let right = everywhere(world, outcome.right)?;
            rows.push(Row {
                case: case.name,
                memory,
                outcome: timing::Outcome { right, ..outcome },
            });
            progress.inc(1);
        }
        progress.finish_and_clear();

        if world.rank() == 0 {
            report::print(&match self.json {
                true => format!("{}\n", report::json(&rows, self.memory.is_none())),
                false => report::table(&rows, kinds, world.size()),
            });
        }
        let wrong = rows.iter().filter(|row| !row.outcome.right);
        verdict(world, wrong.map(|row| format!("{} on {}", row.case, row.memory)).collect())
    }
}

/// Drawn by rank 0 between measurements, and only on a terminal.
fn progress(world: &World, steps: usize) -> ProgressBar {
    if world.rank() != 0 {
        return ProgressBar::hidden();
    }
    let style =
        ProgressStyle::with_template("{bar:40} {pos}/{len} {msg}").expect("a valid template");
    ProgressBar::new(steps as u64).with_style(style)
}

fn everywhere(world: &World, holds: bool) -> Result<bool> {
    Ok(world.allreduce(u8::from(holds), transom::Op::Min)? == 1)
}

/// Only rank 0 fails, so that the launcher does not end it before it has printed.
fn verdict(world: &World, wrong: Vec<String>) -> Result<()> {
    if wrong.is_empty() || world.rank() != 0 {
        return Ok(());
    }
    Err(Error::new(ErrorClass::Other, format!("wrong data in {}", wrong.join(", "))))
}
