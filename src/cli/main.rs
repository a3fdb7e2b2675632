//! The `transom` command.

mod bench;
mod info;
mod preload;
mod run;

use std::fmt::Display;
use std::process::ExitCode;

use clap::Parser;
use transom::Settings;

/// An engine for MPI one-sided communication
#[derive(Parser)]
#[command(name = "transom", version)]
enum Command {
    Run(run::Args),
    Preload(preload::Args),
    Bench(bench::Args),
    /// Show this machine's cores, vector instructions and limits, and the settings
    Info,
}

fn main() -> ExitCode {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    // `mpirun` spells it so, and clap has no long options with one dash.
    if let [_, _, option, ..] = &mut arguments[..]
        && option == "-np"
    {
        *option = "-n".into();
    }
    let outcome = match Command::parse_from(arguments) {
        // A bad setting is said once here, and not by every rank.
        Command::Run(args) => match Settings::from_env().map(|_| run::run(args)) {
            Ok(Err(job)) => return fail(&job, job.status()),
            checked => checked.map(drop).map_err(Into::into),
        },
        Command::Preload(args) => {
            let Err(error) = preload::run(args);
            return fail(&error, 1);
        }
        Command::Bench(args) => bench::run(args),
        Command::Info => info::run(),
    };
    outcome.map_or_else(|error| fail(&error, 1), |()| ExitCode::SUCCESS)
}

fn fail(error: &impl Display, status: u8) -> ExitCode {
    error.to_string().lines().for_each(|line| eprintln!("transom: {line}"));
    status.into()
}
