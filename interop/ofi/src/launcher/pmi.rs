//! Version 1 of PMI's wire protocol, which MPICH's `mpiexec` and `srun --mpi=pmi2` speak.
//!
//! Each request and each answer is a line of `name=value` words on an inherited socket. There is no
//! common client library: each launcher's own speaks only to that launcher.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::{env, fs, os::unix::fs::FileTypeExt};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use super::{Protocol, number};

struct Pmi {
    socket: BufReader<UnixStream>,
    /// The name of the job's store of keys and values.
    store: String,
}

pub(super) fn is_offered() -> bool {
    env::var_os("PMI_FD").is_some()
}

/// Gives this rank's number, the number of ranks, and the connection.
pub(super) fn connect() -> io::Result<(usize, usize, Box<dyn Protocol>)> {
    let (descriptor, rank, size) = (number("PMI_FD")?, number("PMI_RANK")?, number("PMI_SIZE")?);
    if rank >= size {
        return Err(io::Error::other(format!("PMI_RANK={rank} is not below PMI_SIZE={size}")));
    }
    if !fs::metadata(format!("/proc/self/fd/{descriptor}"))
        .is_ok_and(|file| file.file_type().is_socket())
    {
        return Err(io::Error::other(format!(
            "PMI_FD={descriptor} was closed on the way to this process; unset it to run alone"
        )));
    }
    // SAFETY: the launcher opened this socket for the process's one PMI client.
    let socket = unsafe { UnixStream::from_raw_fd(descriptor as RawFd) };
    fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    let mut pmi = Pmi { socket: BufReader::new(socket), store: String::new() };
    pmi.ask("init pmi_version=1 pmi_subversion=1", "cmd")?;
    pmi.store = pmi.ask("get_my_kvsname", "kvsname")?;
    Ok((rank, size, Box::new(pmi)))
}

impl Pmi {
    fn send(&mut self, command: &str) -> io::Result<()> {
        self.socket.get_mut().write_all(format!("cmd={command}\n").as_bytes())
    }

    /// Gives one field of the answer.
    fn ask(&mut self, command: &str, wanted: &str) -> io::Result<String> {
        self.send(command)?;
        let mut answer = String::new();
        self.socket.read_line(&mut answer)?;
        let field = |name| {
            answer.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
        };
        match (field("rc"), field(wanted)) {
            (None | Some("0"), Some(value)) => Ok(value.into()),
            _ => {
                let command = command.split(' ').next().unwrap_or_default();
                Err(io::Error::other(format!(
                    "the launcher answered {command} with {:?}",
                    answer.trim()
                )))
            }
        }
    }
}

impl Protocol for Pmi {
    fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
        self.ask(&format!("put kvsname={} key={key} value={value}", self.store), "cmd").map(drop)
    }

    fn barrier(&mut self) -> io::Result<()> {
        self.ask("barrier_in", "cmd").map(drop)
    }

    fn get(&mut self, _rank: usize, key: &str) -> io::Result<String> {
        self.ask(&format!("get kvsname={} key={key}", self.store), "value")
    }

    fn abort(&mut self, status: i32) {
        let _ = self.send(&format!("abort exitcode={status}"));
    }

    fn finalize(&mut self) {
        let _ = self.ask("finalize", "cmd");
    }

    fn threads(&self) -> usize {
        0
    }
}
