//! What can go wrong in the channel, with the numbers involved.

use std::{fmt, io};

use nix::errno::Errno;
use nix::sys::resource::Resource;

use crate::machine;

/// The result of a channel call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the channel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting has a value that it cannot take.
    #[error("{name}={value:?} is not valid: expected {expected}")]
    Setting {
        /// The environment variable.
        name: &'static str,
        /// What was given.
        value: String,
        /// What it takes.
        expected: &'static str,
    },
    /// Two ranks differ in something that the whole job must share.
    #[error("the ranks disagree on {what}: rank 0 has {first}, rank {rank} has {other}")]
    Mismatch {
        /// The build or the setting.
        what: &'static str,
        /// Rank 0's value.
        first: String,
        /// The lowest rank that differs.
        rank: usize,
        /// That rank's value.
        other: String,
    },
    /// Memory was asked for beyond a limit.
    #[error("cannot get {size} bytes of shared memory: limited by {limit}")]
    OutOfMemory {
        /// The bytes asked for.
        size: usize,
        /// The limit that was met.
        limit: Limit,
    },
    /// The process may open no more descriptors.
    #[error(
        "too many open files (ulimit -n is {limit}): a rank needs one for each rank on its node, and a few more"
    )]
    OpenFiles {
        /// The soft limit.
        limit: u64,
    },
    /// An alignment is not a power of two.
    #[error("the alignment {0} is not a power of two")]
    Alignment(usize),
    /// An address was freed that is not the start of a live allocation.
    #[error("{0:#x} is not the start of a live allocation of shared memory")]
    NotAllocated(usize),
    /// Pages were offered for adoption that are in a block already.
    #[error("the pages at {0:#x} are shared memory already")]
    AlreadyShared(usize),
    /// A location is not within a local peer's shared memory.
    #[error("{0:?} is not within the shared memory of a rank on this node")]
    Location(crate::Location),
    /// The call was made in a process forked from a rank.
    #[error("a process forked from a rank cannot use the job")]
    Forked,
    /// Another rank failed at start-up.
    #[error("rank {rank} failed to start: {reason}")]
    Peer {
        /// The lowest rank that failed.
        rank: usize,
        /// Its error.
        reason: String,
    },
    /// The host failed, or broke its contract.
    #[error("the host failed: {0}")]
    Host(String),
    /// A system call failed.
    #[error("cannot {action}: {reason}")]
    System {
        /// What was tried.
        action: &'static str,
        /// What the system said.
        reason: String,
    },
}

impl Error {
    /// Wraps the failure of a system call, naming the limit on descriptors if that was the cause.
    pub fn system(action: &'static str, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        match cause.raw_os_error().map(Errno::from_raw) {
            Some(Errno::EMFILE | Errno::ETOOMANYREFS) => Self::open_files(),
            _ => Self::System { action, reason: cause.to_string() },
        }
    }

    pub(crate) fn open_files() -> Self {
        Self::OpenFiles { limit: machine::ulimit(Resource::RLIMIT_NOFILE).unwrap_or(u64::MAX) }
    }
}

/// A limit on memory, with its value in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limit {
    /// The machine's memory and swap.
    Machine(u64),
    /// The control group's memory, and swap.
    Cgroup(u64),
    /// `ulimit -f`, which bounds all of a rank's shared memory together.
    FileSize(u64),
    /// `ulimit -v`.
    AddressSpace(u64),
    /// The kernel's commit limit, under strict overcommit.
    Commit,
    /// The kernel's limit on a process's mappings.
    Mappings,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Machine(bytes) => write!(f, "the machine's memory and swap ({bytes} bytes)"),
            Self::Cgroup(bytes) => write!(f, "the cgroup's memory limit ({bytes} bytes)"),
            Self::FileSize(bytes) => write!(f, "ulimit -f ({bytes} bytes)"),
            Self::AddressSpace(bytes) => write!(f, "ulimit -v ({bytes} bytes)"),
            Self::Commit => write!(f, "the commit limit of vm.overcommit_memory=2"),
            Self::Mappings => write!(f, "vm.max_map_count or the size of the address space"),
        }
    }
}
