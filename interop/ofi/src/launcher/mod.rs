//! This process's one connection to the launcher that started it.

mod pmi;
mod pmix;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::{env, io, process};

/// The longest value that every launcher stores: it is 256 characters at least.
const PART_BYTES: usize = 120;
/// A longer message is cut. It can only be the text of an error.
const PARTS: usize = 4;

/// What PMI and PMIx have in common.
trait Protocol: Send {
    /// Publishes a value, which others can get after the next barrier.
    fn put(&mut self, key: &str, value: &str) -> io::Result<()>;
    fn barrier(&mut self) -> io::Result<()>;
    fn get(&mut self, rank: usize, key: &str) -> io::Result<String>;
    /// Has the launcher end every rank.
    fn abort(&mut self, status: i32);
    /// Tells the launcher that this rank's exit is not a failure.
    fn finalize(&mut self);
    /// How many threads the client runs.
    fn threads(&self) -> usize;
}

pub(crate) struct Launcher {
    pub rank: usize,
    pub size: usize,
    protocol: Mutex<Box<dyn Protocol>>,
    allgathers: AtomicUsize,
    /// The hosts that have not ended in order.
    hosts: AtomicUsize,
    process: u32,
}

static LAUNCHER: OnceLock<Result<Launcher, String>> = OnceLock::new();

/// The number of ranks, if this process was started by a launcher that speaks PMI or PMIx. Local.
pub fn job_size() -> io::Result<Option<usize>> {
    (pmi::is_offered() || pmix::is_offered()).then(|| Ok(connect()?.size)).transpose()
}

/// Has the launcher end every rank and return `status`, if this process has joined its job. Local.
pub fn abort_job(status: i32) {
    if let Some(Ok(launcher)) = LAUNCHER.get()
        && launcher.process == process::id()
        && let Ok(mut protocol) = launcher.protocol.try_lock()
    {
        protocol.abort(status);
    }
}

pub(crate) fn connect() -> io::Result<&'static Launcher> {
    let launcher = LAUNCHER.get_or_init(|| {
        // `mpiexec` inside a Slurm job may inherit that job's PMIx variables, but a descriptor is its own.
        let (rank, size, protocol) = match (pmi::is_offered(), pmix::is_offered()) {
            (true, _) => pmi::connect().map_err(|error| format!("cannot join the job through PMI: {error}"))?,
            (_, true) => pmix::connect().map_err(|error| format!("cannot join the job through PMIx: {error}"))?,
            _ => return Err("no launcher offers PMI or PMIx: use mpiexec, or srun with --mpi=pmix or --mpi=pmi2".into()),
        };
        // SAFETY: the handler is a plain function of this library.
        unsafe { libc::atexit(finalize) };
        let (allgathers, hosts) = Default::default();
        Ok(Launcher { rank, size, protocol: Mutex::new(protocol), allgathers, hosts, process: process::id() })
    });
    match launcher {
        Ok(launcher) if launcher.process == process::id() => Ok(launcher),
        Ok(_) => Err(io::Error::other("a forked child cannot join its parent's job")),
        Err(reason) => Err(io::Error::other(reason.clone())),
    }
}

/// The connection lasts until the exit, since it cannot be made twice. A launcher ends the job when
/// a rank exits without this, which is right while one of its hosts has not finished.
extern "C" fn finalize() {
    if let Some(Ok(launcher)) = LAUNCHER.get()
        && launcher.process == process::id()
        && launcher.hosts.load(Relaxed) == 0
        && let Ok(mut protocol) = launcher.protocol.try_lock()
    {
        protocol.finalize();
    }
}

fn number(variable: &str) -> io::Result<usize> {
    let value = env::var(variable).unwrap_or_default();
    value.parse().map_err(|_| io::Error::other(format!("{variable}={value} is not a number")))
}

impl Launcher {
    fn protocol(&self) -> MutexGuard<'_, Box<dyn Protocol>> {
        self.protocol.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Every rank's bytes, of any length up to a few hundred. Collective.
    pub fn allgather(&self, mine: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let (mut protocol, round) = (self.protocol(), self.allgathers.fetch_add(1, Relaxed));
        let key = |rank, part| format!("transom-{round}-{rank}-{part}");
        // A part that is not full is the last, so a value starts with a mark in case it is empty.
        let mine = &mine[..mine.len().min(PARTS * PART_BYTES - 1)];
        for part in 0..=mine.len() / PART_BYTES {
            let bytes = &mine[part * PART_BYTES..mine.len().min((part + 1) * PART_BYTES)];
            protocol.put(&key(self.rank, part), &format!("x{}", hex::encode(bytes)))?;
        }
        protocol.barrier()?;
        let mut all = vec![Vec::new(); self.size];
        for (rank, bytes) in all.iter_mut().enumerate() {
            for part in 0..PARTS {
                let value = protocol.get(rank, &key(rank, part))?;
                bytes.extend(hex::decode(value.trim_start_matches('x')).map_err(io::Error::other)?);
                if bytes.len() < (part + 1) * PART_BYTES {
                    break;
                }
            }
        }
        Ok(all)
    }

    pub fn barrier(&self) -> io::Result<()> {
        self.protocol().barrier()
    }

    pub fn threads(&self) -> usize {
        self.protocol().threads()
    }

    /// Counts a host that has started, or one that has ended in order.
    pub fn count_host(&self, has_started: bool) {
        match has_started {
            true => self.hosts.fetch_add(1, Relaxed),
            false => self.hosts.fetch_sub(1, Relaxed),
        };
    }
}
