//! Runs a closure in new processes, by running this program, or this one test, again.
//!
//! A rank takes the same path as its launcher did. At each earlier launch it gets the result that the launcher got; at
//! the launch that started it, it runs the closure and exits.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::{CommandExt, parent_id};
use std::panic::{self, AssertUnwindSafe};
use std::process::{self, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, thread};

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::membership::{self, Membership};
use super::{JobFailure, job_file};
use crate::{Error, ErrorClass, Result};

/// The launcher's process number, which tells a rank from that rank's own children.
const LAUNCHER: &str = "TRANSOM_JOB_LAUNCHER";
const OUTPUT_SHOWN: usize = 4000;
const RANKS_SHOWN: usize = 8;

/// The code that is launching: a test, or else the program.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Caller {
    test: Option<String>,
}

impl Caller {
    pub fn identify() -> Result<Self> {
        // Cargo ends a test executable's name with a hash, and the test harness names each thread after its test.
        let program = env::current_exe().unwrap_or_default();
        let suffix = program.file_name().and_then(|name| name.to_str()?.rsplit_once('-'));
        let is_test = suffix
            .is_some_and(|(_, hash)| hash.len() == 16 && u64::from_str_radix(hash, 16).is_ok());
        match thread::current().name() {
            None if is_test => {
                Err(Error::new(ErrorClass::Other, "a test must launch ranks from its own thread"))
            }
            name => {
                Ok(Self { test: name.filter(|&name| is_test && name != "main").map(str::to_owned) })
            }
        }
    }

    pub fn is_test(&self) -> bool {
        self.test.is_some()
    }

    /// The command that makes a new process come to the same launch.
    pub fn command(&self) -> io::Result<Command> {
        let mut command = Command::new(env::current_exe()?);
        let mut arguments = env::args_os();
        command.arg0(arguments.next().unwrap_or_default()).env(LAUNCHER, process::id().to_string());
        match &self.test {
            Some(test) => {
                command.args([test, "--exact", "--include-ignored", "--nocapture", "--quiet"])
            }
            None => command.args(arguments),
        };
        Ok(command)
    }

    /// The results of this caller's launches so far: each is an error's text, or nothing, and a zero byte.
    pub fn history(&self) -> Vec<u8> {
        histories().get(self).cloned().unwrap_or_default()
    }

    pub fn record(self, result: &Result<(), JobFailure>) {
        let text = result.as_ref().err().map(JobFailure::to_string).unwrap_or_default();
        histories()
            .entry(self)
            .or_default()
            .extend(text.bytes().filter(|&byte| byte != 0).chain([0]));
    }
}

fn histories() -> MutexGuard<'static, BTreeMap<Caller, Vec<u8>>> {
    static HISTORIES: Mutex<BTreeMap<Caller, Vec<u8>>> = Mutex::new(BTreeMap::new());
    HISTORIES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// This process's place in the job, if it was started to run a closure.
pub(super) fn as_rank() -> Result<Option<&'static Membership>> {
    match env::var(LAUNCHER) {
        Ok(launcher) if launcher == parent_id().to_string() => membership::of_this_process(),
        _ => Ok(None),
    }
}

/// A rank's side of a launch.
pub(super) fn replay_or_run(member: &Membership, body: impl FnOnce() -> Result<()>) -> Result<()> {
    /// How much of the launcher's history has been replayed.
    static REPLAYED: AtomicUsize = AtomicUsize::new(0);
    let Some(rest) = member.job.note().get(REPLAYED.load(Ordering::Relaxed)..) else {
        return Err(Error::new(ErrorClass::Other, "a launched closure cannot launch another"));
    };
    let text: Vec<u8> = job_file::load(rest).take_while(|&byte| byte != 0).collect();
    REPLAYED.fetch_add(text.len() + 1, Ordering::Relaxed);
    if rest.is_empty() {
        run_and_exit(member, body);
    }
    if text.is_empty() {
        Ok(())
    } else {
        Err(JobFailure::new(1, String::from_utf8_lossy(&text)).into())
    }
}

fn run_and_exit(Membership { rank, job }: &Membership, body: impl FnOnce() -> Result<()>) -> ! {
    let (status, outcome) = match panic::catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => (0, Ok(())),
        Ok(Err(error)) => (1, Err(format!("failed: {error}"))),
        Err(panic) => {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref().copied());
            (101, Err(format!("panicked: {}", text.unwrap_or("with a value that is not text"))))
        }
    };
    if !job.mapping.is_in_forked_child() {
        job.records()[*rank].report(&outcome);
    }
    let _ = io::stdout().flush();
    process::exit(status)
}

/// What the ranks of a test print. The harness captures only what its own threads print, so it is collected here.
#[derive(Default)]
pub(super) struct Outputs(Vec<File>);

impl Outputs {
    /// Collects the output of the next rank.
    pub fn collect(&mut self, command: &mut Command) -> io::Result<()> {
        let file = File::from(memfd_create("transom-output", MFdFlags::MFD_CLOEXEC)?);
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file.try_clone()?);
        self.0.push(file);
        Ok(())
    }

    /// Prints it all after a success, or adds the end of it to a failure.
    pub fn deliver(self, result: &mut Result<(), JobFailure>) {
        let texts = self.0.into_iter().map(|mut file| {
            let mut bytes = Vec::new();
            let _ = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
            String::from_utf8_lossy(&bytes).replacen("running 1 test\n", "", 1).trim().to_owned()
        });
        let texts = texts.enumerate().filter(|(_, text)| !text.is_empty());
        match result {
            Ok(()) => {
                texts.for_each(|(rank, text)| println!("--- output of rank {rank} ---\n{text}"))
            }
            Err(failure) => texts.take(RANKS_SHOWN).for_each(|(rank, text)| {
                let end = &text[text.ceil_char_boundary(text.len().saturating_sub(OUTPUT_SHOWN))..];
                failure.add_line(format!("--- output of rank {rank} ---\n{end}"));
            }),
        }
    }
}
