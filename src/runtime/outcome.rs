//! How ranks and jobs end, in words and as an exit status.

use std::fmt::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;

use super::job_file::{RankRecord, Stage};
use crate::{Error, ErrorClass};

/// Why a job did not succeed. The first line names the first failure; the rest tell what followed from it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct JobFailure {
    status: u8,
    message: String,
}

impl JobFailure {
    /// The exit status of the rank that failed first. As in a shell, it is 128 plus the number of a signal, 127 for a
    /// program that was not found, 126 for one that could not run, and 124 for a missed deadline. Local.
    pub fn status(&self) -> u8 {
        self.status
    }

    pub(super) fn new(status: u8, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub(super) fn by_signal(signal: i32, subject: &str) -> Self {
        let name = Signal::try_from(signal)
            .map_or_else(|_| format!("signal {signal}"), |signal| signal.to_string());
        Self::new(128 + signal as u8, format!("{subject} {name}"))
    }

    /// The failure of a rank that has exited, if it is one. With `runs_closure`, the rank has to have run one.
    pub(super) fn of_rank(
        rank: usize,
        status: ExitStatus,
        record: &RankRecord,
        runs_closure: bool,
    ) -> Option<Self> {
        if let Some(signal) = status.signal() {
            return Some(Self::by_signal(signal, &format!("rank {rank} was killed by")));
        }
        let (code, reason) = (status.code().unwrap_or(1) as u8, record.reason());
        let what = match code {
            _ if !reason.is_empty() => reason,
            0 if record.stage() == Stage::Joined => "exited without finishing its world".into(),
            0 if runs_closure && !record.has_succeeded() => {
                "exited before the end of the launched closure".into()
            }
            0 => return None,
            _ => format!("exited with status {code}"),
        };
        Some(Self::new(code.max(1), format!("rank {rank} {what}")))
    }

    pub(super) fn add_line(&mut self, line: impl std::fmt::Display) {
        let _ = write!(self.message, "\n{line}");
    }
}

impl From<JobFailure> for Error {
    fn from(failure: JobFailure) -> Self {
        Error::new(ErrorClass::ProcAborted, failure.message)
    }
}
