//! Starts a job's processes and watches them until none is left.

use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpid, getppid};
use transom_channel::{Error, MemoryFile};

use super::job_file::{JobFile, MAX_RANKS};
use super::{Bind, JobFailure, binding, membership, signals};

/// How long the other ranks have, after a failure, to notice it and end by themselves.
/// They notice within a second, and the job is to be over within two.
const GRACE_AFTER_FAILURE: Duration = Duration::from_millis(1500);
/// How long ranks have to act on a signal that ends the job. A second signal cuts it short.
const GRACE_AFTER_SIGNAL: Duration = Duration::from_secs(5);
const LATER_FAILURES_SHOWN: usize = 4;

pub(super) enum Event {
    Exited(usize),
    Signal { signal: Signal, ranks_have_it: bool },
}

pub(super) struct Plan<'a> {
    pub ranks: usize,
    pub bind: Bind,
    pub deadline: Option<Duration>,
    pub forwards_signals: bool,
    /// Present if the ranks run a closure: what they need to find it.
    pub note: Option<&'a [u8]>,
}

/// Runs a job whose ranks `command` describes.
pub(super) fn run(
    plan: &Plan,
    mut command: impl FnMut() -> io::Result<Command>,
) -> Result<(), JobFailure> {
    if !(1..=MAX_RANKS).contains(&plan.ranks) {
        return Err(JobFailure::new(
            1,
            format!("a job has 1 to {MAX_RANKS} ranks, not {}", plan.ranks),
        ));
    }
    let (job, file) = JobFile::create(plan.ranks, plan.note.unwrap_or_default())
        .map_err(|e| JobFailure::new(1, e))?;
    let _statuses = signals::KeepStatuses::new();
    let (sender, events) = mpsc::channel();
    if plan.forwards_signals {
        signals::catch(sender.clone()).map_err(system("catch signals"))?;
    }
    let masks = binding::masks(plan.bind, plan.ranks);
    let mut supervisor = Supervisor { plan, job, ranks: Vec::new(), failures: Vec::new() };
    for rank in 0..plan.ranks {
        let mut command = command().map_err(system("start a rank"))?;
        supervisor.start(&mut command, &file, masks.get(rank).copied(), sender.clone())?;
    }
    supervisor.watch(&events)
}

fn system<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> JobFailure {
    move |cause| JobFailure::new(1, Error::system(action, cause))
}

struct Supervisor<'a> {
    plan: &'a Plan<'a>,
    job: JobFile,
    /// None once a rank has exited.
    ranks: Vec<Option<Running>>,
    /// In the order seen.
    failures: Vec<(usize, JobFailure)>,
}

/// A process that is killed when this is dropped.
struct Running {
    child: Child,
    _lifeline: PipeWriter,
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Supervisor<'_> {
    fn start(
        &mut self,
        command: &mut Command,
        file: &MemoryFile,
        cores: Option<CpuSet>,
        events: Sender<Event>,
    ) -> Result<(), JobFailure> {
        let rank = self.ranks.len();
        let (ranks_end, lifeline) = io::pipe().map_err(system("start a rank"))?;
        let descriptors = [file.as_fd(), ranks_end.as_fd()];
        membership::announce(command, rank, self.plan.ranks, descriptors)
            .map_err(system("start a rank"))?;
        prepare_process(command, descriptors, cores);
        if rank != 0 {
            command.stdin(Stdio::null());
        }
        let child =
            command.spawn().map_err(|cause| match cause.raw_os_error().map(Errno::from_raw) {
                Some(Errno::EMFILE) => system("start a rank")(cause),
                errno => {
                    let status = if errno == Some(Errno::ENOENT) { 127 } else { 126 };
                    JobFailure::new(
                        status,
                        format!("cannot run {}: {cause}", command.get_program().display()),
                    )
                }
            })?;
        let process = Pid::from_raw(child.id() as i32);
        self.ranks.push(Some(Running { child, _lifeline: lifeline }));
        // A thread for each rank, because this process may have other children and its SIGCHLD is not ours to take.
        // It leaves the rank unreaped, so that the number cannot pass to another process while we may signal it.
        let await_exit = move || {
            while waitid(Id::Pid(process), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT)
                == Err(Errno::EINTR)
            {}
            let _ = events.send(Event::Exited(rank));
        };
        thread::Builder::new()
            .stack_size(64 << 10)
            .spawn(await_exit)
            .map(drop)
            .map_err(system("watch a rank"))
    }

    fn watch(mut self, events: &Receiver<Event>) -> Result<(), JobFailure> {
        let mut end = self.plan.deadline.and_then(|deadline| Instant::now().checked_add(deadline));
        let (mut ending_signal, mut asked) = (None, None);
        while self.ranks.iter().any(Option::is_some) {
            let limit =
                end.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
            let grace = match events.recv_timeout(limit) {
                Err(_) => break,
                Ok(Event::Exited(rank)) => {
                    let ending = self.job.header().ending.get();
                    if ending.map_or(self.failures.is_empty(), |ending| ending == rank)
                        && let Some(outcome) = self.outcome_asked_by(rank)
                    {
                        asked = Some(outcome);
                    }
                    if asked.is_some() || ending.is_some() && self.follows_exit(rank) {
                        self.ranks[rank] = None;
                        let is_exiting =
                            |rank: usize| self.ranks[rank].is_some() && self.follows_exit(rank);
                        if asked.is_some() && !(0..self.ranks.len()).any(is_exiting) {
                            break;
                        }
                        asked.is_some().then_some(GRACE_AFTER_FAILURE)
                    } else {
                        (self.reap(rank)? && ending_signal.is_none()).then_some(GRACE_AFTER_FAILURE)
                    }
                }
                Ok(Event::Signal { signal, ranks_have_it }) => {
                    for running in self.ranks.iter().flatten().filter(|_| !ranks_have_it) {
                        let _ = kill(Pid::from_raw(running.child.id() as i32), signal);
                    }
                    match signal {
                        Signal::SIGUSR1 | Signal::SIGUSR2 => None,
                        _ if ending_signal.replace(signal).is_some() => break,
                        _ => Some(GRACE_AFTER_SIGNAL),
                    }
                }
            };
            end = end.into_iter().chain(grace.map(|grace| Instant::now() + grace)).min();
        }
        asked.unwrap_or_else(|| self.verdict(ending_signal))
    }

    /// Whether `rank` exits by itself when another ends the job.
    fn follows_exit(&self, rank: usize) -> bool {
        self.job.records()[rank].follows_exit.get().is_some()
    }

    fn outcome_asked_by(&self, rank: usize) -> Option<Result<(), JobFailure>> {
        let status = self.job.records().get(rank)?.job_status()?;
        let message = format!("rank {rank} ended the job with status {status}");
        Some(if status == 0 { Ok(()) } else { Err(JobFailure::new(status, message)) })
    }

    /// Takes the status of a rank that has exited, tells the other ranks, and returns whether it failed.
    fn reap(&mut self, rank: usize) -> Result<bool, JobFailure> {
        let mut running = self.ranks[rank].take().expect("a rank exits once");
        let status = running.child.wait().map_err(system("learn how a rank ended"))?;
        let record = &self.job.records()[rank];
        let Some(failure) = JobFailure::of_rank(rank, status, record, self.plan.note.is_some())
        else {
            self.job.mark_absent(rank);
            return Ok(false);
        };
        self.job.mark_failed(rank);
        self.failures.push((rank, failure));
        Ok(true)
    }

    fn verdict(&mut self, ending_signal: Option<Signal>) -> Result<(), JobFailure> {
        let left: Vec<_> =
            (0..self.ranks.len()).filter(|&rank| self.ranks[rank].is_some()).collect();
        if self.failures.is_empty() && left.is_empty() {
            return Ok(());
        }
        if let Some(signal) = ending_signal {
            return Err(JobFailure::by_signal(signal as i32, "the job was ended by"));
        }
        // What stands before that rank's program, such as a profiler, may outlast the others.
        let ending = self.job.header().ending.get();
        if let Some(outcome) = ending.and_then(|rank| self.outcome_asked_by(rank)) {
            return outcome;
        }
        // Ranks that failed because of another may well have exited before it.
        let first = self.job.header().failed.get();
        self.failures.sort_by_key(|&(rank, _)| Some(rank) != first);
        let mut failures = self.failures.drain(..).map(|(_, failure)| failure);
        let mut verdict = failures.next().unwrap_or_else(|| {
            JobFailure::new(
                124,
                format!(
                    "the job missed its deadline of {:?}",
                    self.plan.deadline.unwrap_or_default()
                ),
            )
        });
        failures
            .by_ref()
            .take(LATER_FAILURES_SHOWN)
            .for_each(|later| verdict.add_line(format!("then {later}")));
        if failures.len() > 0 {
            verdict.add_line(format!("then {} more failed", failures.len()));
        }
        if !left.is_empty() {
            verdict.add_line(format!("the launcher killed the ranks still running: {left:?}"));
        }
        Err(verdict)
    }
}

/// Makes the new process keep `descriptors`, run on `cores`, and die with the calling thread.
fn prepare_process(command: &mut Command, descriptors: [BorrowedFd; 2], cores: Option<CpuSet>) {
    let (launcher, descriptors) = (getpid(), descriptors.map(|descriptor| descriptor.as_raw_fd()));
    let prepare = move || {
        for descriptor in descriptors {
            // SAFETY: `Supervisor::start` holds both descriptors until `spawn` returns.
            let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
            fcntl(descriptor, FcntlArg::F_SETFD(FdFlag::empty()))?;
        }
        if let Some(cores) = &cores {
            sched_setaffinity(Pid::from_raw(0), cores)?;
        }
        SigSet::empty().thread_set_mask()?;
        set_pdeathsig(Signal::SIGKILL)?;
        if getppid() == launcher { Ok(()) } else { Err(Errno::ESRCH.into()) }
    };
    // SAFETY: the closure makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(prepare) };
}
