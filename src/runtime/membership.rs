//! What a launched process inherits: its rank, the job's file, and a lifeline.
//!
//! The lifeline is a pipe whose other end the launcher holds. The rank asks the kernel for `SIGKILL` when that end
//! closes, so it goes with the launcher even if a shell or a profiler stands between them.

use std::env;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::process::{self, Command};
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sys::stat::fstat;
use transom_channel::MemoryFile;
use transom_channel::machine::spawn_without_signals;

use super::job_file::JobFile;
use crate::{Error, ErrorClass, Result};

/// The launcher's version, then each descriptor's number and inode.
const JOB: &str = "TRANSOM_JOB";
const RANK: &str = "TRANSOM_RANK";
const SIZE: &str = "TRANSOM_SIZE";
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// From Linux's `asm-generic/fcntl.h`; the `libc` crate lacks it.
const F_SETSIG: libc::c_int = 10;

pub(super) struct Membership {
    pub rank: usize,
    pub job: JobFile,
}

/// Tells the process that `command` starts where to find the job. The descriptors must stay open across its `exec`.
pub(super) fn announce(
    command: &mut Command,
    rank: usize,
    size: usize,
    descriptors: [BorrowedFd; 2],
) -> nix::Result<()> {
    let [job, lifeline] =
        descriptors.map(|fd| fstat(fd).map(|stat| format!("{}:{}", fd.as_raw_fd(), stat.st_ino)));
    command.env(JOB, format!("{VERSION},{},{}", job?, lifeline?));
    command.env(RANK, rank.to_string()).env(SIZE, size.to_string());
    Ok(())
}

/// The job that this process was started in, if any.
pub(super) fn of_this_process() -> Result<Option<&'static Membership>> {
    static MEMBERSHIP: LazyLock<Result<Option<Membership>>> = LazyLock::new(|| {
        env::var(JOB).ok().filter(|job| !job.is_empty()).map(|job| inherit(&job)).transpose()
    });
    MEMBERSHIP.as_ref().map(Option::as_ref).map_err(Error::clone)
}

/// Exits, and has the launcher end every other rank at once and return `status`, even if that is 0. This is
/// `MPI_Abort` and `shmem_global_exit`. A program that was started in another way just exits. Local.
pub fn exit_job(status: i32) -> ! {
    if let Ok(Some(Membership { rank, job })) = of_this_process()
        && !job.mapping.is_in_forked_child()
    {
        job.ask_to_end(*rank, status as u8);
    }
    #[cfg(feature = "ofi")]
    transom_ofi::abort_job(status);
    process::exit(status)
}

/// The status with which a rank has asked to end the job, if one has. Local.
pub fn job_exit_status() -> Option<i32> {
    let job = &of_this_process().ok()??.job;
    (!job.mapping.is_in_forked_child()).then(|| job.asked_status())?.map(i32::from)
}

/// Has a thread of its own call `handler` when another rank calls [`exit_job`], with that rank's status. The
/// launcher then gives this process a moment to exit by itself. Only the first handler counts. Local.
pub fn on_job_exit(handler: fn(i32)) -> Result<()> {
    let Some(Membership { rank, job }) = of_this_process()? else { return Ok(()) };
    if job.mapping.is_in_forked_child() || !job.records()[*rank].follows_exit.set(0) {
        return Ok(());
    }
    let follow = move || {
        while !job.header().ending_bell.sleep_unless(Duration::MAX, || job.asked_status().is_some())
        {
        }
        let has_asked = job.records()[*rank].job_status().is_some();
        if let Some(status) = job.asked_status().filter(|_| !has_asked) {
            handler(status.into());
        }
    };
    let thread = spawn_without_signals(thread::Builder::new().name("transom-exit".into()), follow);
    thread.map(drop).map_err(|cause| transom_channel::Error::system("start a thread", cause).into())
}

/// Whether this process has the thread of [`on_job_exit`].
pub(super) fn follows_exit() -> bool {
    let member = of_this_process().ok().flatten();
    member.is_some_and(|Membership { rank, job }| job.records()[*rank].follows_exit.get().is_some())
}

fn inherit(announcement: &str) -> Result<Membership> {
    let refuse = |why: &str| {
        Error::new(ErrorClass::Other, format!("cannot join the job in {JOB}={announcement}: {why}"))
    };
    let other_build =
        || refuse(&format!("its launcher is not this program's build of Transom ({VERSION})"));
    let [VERSION, job, lifeline] = announcement.split(',').collect::<Vec<_>>()[..] else {
        return Err(other_build());
    };
    let (Some(file), Some(lifeline)) = (take(job), take(lifeline)) else {
        return Err(refuse(
            "its descriptors were closed on the way to this process; unset the variable to run alone",
        ));
    };
    let job = JobFile::open(&MemoryFile::from(file))?.ok_or_else(other_build)?;
    let rank = env::var(RANK)
        .ok()
        .and_then(|rank| rank.parse().ok())
        .filter(|&rank| rank < job.records().len());
    let rank = rank.ok_or_else(|| refuse(&format!("{RANK} is not one of its ranks")))?;
    match hold(lifeline) {
        Ok(true) => Ok(Membership { rank, job }),
        Ok(false) => Err(refuse("its launcher has ended")),
        Err(cause) => Err(refuse(cause.desc())),
    }
}

/// Takes over an inherited descriptor, if it is still the one announced, and keeps it from this process's children.
fn take(announced: &str) -> Option<OwnedFd> {
    let (number, inode) = announced.split_once(':')?;
    let (number, inode) = (number.parse::<RawFd>().ok()?, inode.parse::<u64>().ok()?);
    let mut stat = std::mem::MaybeUninit::<libc::stat>::uninit();
    // SAFETY: `fstat` takes any number and fills `stat` if it succeeds. The inode shows that the launcher opened the
    // descriptor for this call, which is made once.
    let descriptor = unsafe {
        let is_announced =
            libc::fstat(number, stat.as_mut_ptr()) == 0 && stat.assume_init().st_ino == inode;
        is_announced.then(|| OwnedFd::from_raw_fd(number))?
    };
    fcntl(&descriptor, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).ok()?;
    Some(descriptor)
}

/// Arms the lifeline for the rest of the process's life. Returns false if it is cut already.
fn hold(lifeline: OwnedFd) -> nix::Result<bool> {
    let lifeline = std::mem::ManuallyDrop::new(lifeline);
    for (command, value) in
        [(libc::F_SETOWN, process::id() as libc::c_int), (F_SETSIG, libc::SIGKILL)]
    {
        // SAFETY: both commands take an integer.
        Errno::result(unsafe { libc::fcntl(lifeline.as_raw_fd(), command, value) })?;
    }
    fcntl(lifeline.as_fd(), FcntlArg::F_SETFL(OFlag::O_ASYNC | OFlag::O_NONBLOCK))?;
    Ok(nix::unistd::read(lifeline.as_fd(), &mut [0]) == Err(Errno::EAGAIN))
}
