//! A lock on a rank's memory file, which shows its peers that its process exists.
//!
//! It belongs to an open file description that only one mapping refers to, and no descriptor. So the
//! kernel drops it when the process ends or calls `exec`, and not when it is merely stopped. No
//! `close` releases it, as any would a process's record lock, and a forked child does not inherit it.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::fcntl::{FcntlArg, fcntl};

use crate::fork::NoFork;
use crate::{Error, Mapping, MemoryFile, Result};

/// The lock, which is held until this is dropped.
pub(crate) struct LifeLock {
    _mapping: Mapping,
}

impl LifeLock {
    pub fn take(file: &MemoryFile) -> Result<Self> {
        const ACTION: &str = "lock shared memory";
        // A child that inherited the descriptor would hide this process's death.
        let _no_fork = NoFork::new();
        let path = format!("/proc/thread-self/fd/{}", file.as_fd().as_raw_fd());
        let reopened = File::options().read(true).write(true).open(path);
        let reopened = OwnedFd::from(reopened.map_err(|cause| Error::system(ACTION, cause))?);
        fcntl(&reopened, FcntlArg::F_OFD_SETLK(&first_byte()))
            .map_err(|cause| Error::system(ACTION, cause))?;
        let mapping = MemoryFile::from(reopened).map(0, 1)?;
        Ok(Self { _mapping: mapping })
    }
}

/// Whether the file's owner holds its lock. A failure to ask is no sign of death.
pub(crate) fn is_held(file: &MemoryFile) -> bool {
    let mut lock = first_byte();
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).is_err()
        || lock.l_type != libc::F_UNLCK as libc::c_short
}

fn first_byte() -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 1,
        l_pid: 0,
    }
}
