//! The built-in runtime, which needs no MPI: a launcher for one machine, and the [`Host`](crate::Host) that its ranks
//! use.

mod binding;
pub(crate) mod cluster;
mod exit;
mod host;
mod job_file;
mod launch;
mod membership;
mod outcome;
mod relaunch;
mod signals;
mod supervisor;

pub use binding::Bind;
pub(crate) use exit::finish_at_exit;
pub use host::JobHost;
pub use launch::Launch;
pub use membership::{exit_job, job_exit_status, on_job_exit};
pub use outcome::JobFailure;
