//! The [`Host`]: start-up, the calls that the engine makes, and the end.

use std::ops::RangeInclusive;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{io, mem, process, thread};

use nix::poll::{PollFd, PollFlags, ppoll};
use transom_channel::{Completion, Host, OneSided, RemoteKey, RemoteTransfer, machine};

use crate::endpoint::{Endpoint, Options};
use crate::launcher::{self, Launcher};
use crate::messages::{Kind, LONGEST_MESSAGE, MAX_FRAME};
use crate::network::Network;

/// Below this, two copies cost less than waiting for a transfer of its own.
const SHORTEST_TRANSFER: usize = 64 << 10;
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const TIME_TO_CONNECT: Duration = Duration::from_secs(30);
/// How long a rank that gives up stays, so that the others hear why.
const TIME_TO_ANNOUNCE: Duration = Duration::from_millis(300);
/// How long a rank that has finished waits for the others to have finished too.
const TIME_TO_LEAVE: Duration = Duration::from_secs(10);
const NAP: Duration = Duration::from_millis(1);

/// Carries Transom's frames and long transfers between nodes over libfabric.
///
/// It has one thread, which wakes ten times a second to find out whether a rank has died.
pub struct OfiHost {
    launcher: &'static Launcher,
    network: Arc<Mutex<Network>>,
    readable: Option<OwnedFd>,
    provider: String,
    longest_transfer: usize,
    /// This host's thread, and those that libfabric and PMIx have started.
    threads: usize,
    process: u32,
    has_ended: AtomicBool,
}

impl OfiHost {
    /// Joins the job that `mpiexec` or `srun` has started. Collective.
    pub fn from_env() -> io::Result<Self> {
        Self::with_options(&Options::default())
    }

    /// Like [`from_env`](Self::from_env), with choices of your own. Collective.
    pub fn with_options(options: &Options) -> io::Result<Self> {
        let launcher = launcher::connect()?;
        let threads_before = machine::threads().unwrap_or(0);
        let (endpoint, secrets) = meet(launcher, Endpoint::open(options, LONGEST_MESSAGE))?;
        launcher.count_host(true);
        let mut host = Self {
            launcher,
            readable: endpoint.wait_descriptor(),
            provider: endpoint.provider.clone(),
            longest_transfer: endpoint.longest_transfer,
            network: Arc::new(Mutex::new(Network::new(endpoint, launcher.rank, &secrets))),
            threads: 0,
            process: process::id(),
            has_ended: AtomicBool::new(false),
        };
        if launcher.size > 1 {
            let previous = host.network().previous();
            let connect = |network: &mut Network| network.try_send(previous, Kind::Receipt, &[]);
            if !host.wait(Some(TIME_TO_CONNECT), connect)? {
                return Err(io::Error::other(format!(
                    "rank {} cannot reach rank {previous} on libfabric's {}: choose the network with \
                     FI_PROVIDER and that provider's variables, such as FI_TCP_IFACE",
                    launcher.rank, host.provider
                )));
            }
            start_prober(Arc::downgrade(&host.network))?;
            // The next rank can connect only while this one makes progress.
            host.allgather(&[0])?;
        }
        host.threads =
            machine::threads().unwrap_or(0).saturating_sub(threads_before) + launcher.threads();
        Ok(host)
    }

    /// The name of libfabric's provider, such as `tcp` or `verbs;ofi_rxm`. Local.
    pub fn provider(&self) -> &str {
        &self.provider
    }

    fn network(&self) -> MutexGuard<'_, Network> {
        self.network.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes progress until `is_done` says yes. False if the limit passed first.
    fn wait(
        &self,
        limit: Option<Duration>,
        mut is_done: impl FnMut(&mut Network) -> io::Result<bool>,
    ) -> io::Result<bool> {
        let began = Instant::now();
        while limit.is_none_or(|limit| began.elapsed() < limit) {
            let mut network = self.network();
            let may_sleep = self.readable.is_some() && network.may_sleep();
            if !may_sleep {
                network.progress()?;
            }
            if is_done(&mut network)? {
                return Ok(true);
            }
            drop(network);
            if may_sleep { self.sleep(NAP) } else { thread::sleep(NAP / 20) }
        }
        Ok(false)
    }

    fn sleep(&self, limit: Duration) {
        if let Some(readable) = &self.readable {
            let _ = ppoll(
                &mut [PollFd::new(readable.as_fd(), PollFlags::POLLIN)],
                Some(limit.into()),
                None,
            );
        }
    }

    /// Sends `bytes` to one rank, and gives as many from another.
    fn exchange(&self, to: usize, bytes: &[u8], from: usize) -> io::Result<Vec<u8>> {
        let (mut parts, mut received) = (bytes.chunks(MAX_FRAME).peekable(), Vec::new());
        self.wait(None, |network| {
            while let Some(part) = parts.peek()
                && network.try_send(to, Kind::Gather, part)?
            {
                parts.next();
            }
            while received.len() < bytes.len()
                && let Some(part) = network.messages.take_gathered(from)
            {
                received.extend(part);
            }
            let is_done = parts.peek().is_none() && received.len() >= bytes.len();
            match network.dead_rank().filter(|_| !is_done) {
                Some(rank) => {
                    Err(io::Error::other(format!("rank {rank} ended before the job had started")))
                }
                None => Ok(is_done),
            }
        })?;
        Ok(received)
    }

    /// Closes the endpoint after a failure, once the other ranks have been told.
    fn give_up(&self, failed_rank: usize) {
        self.network().announce_failure(failed_rank);
        let _ = self.wait(Some(TIME_TO_ANNOUNCE), |network| Ok(network.is_drained()));
        self.network().close();
    }
}

/// Tells all ranks this one's address and secret, or why it has none. Gives the ranks' secrets.
fn meet(launcher: &Launcher, endpoint: io::Result<Endpoint>) -> io::Result<(Endpoint, Vec<u64>)> {
    let described = endpoint.and_then(|endpoint| {
        let (secret, address) = (getrandom::u64()?.to_ne_bytes(), endpoint.address()?);
        Ok(([endpoint.provider.as_bytes(), &[0], &secret, &address].concat(), endpoint))
    });
    let mine =
        described.as_ref().map_or_else(|error| error.to_string().into(), |(mine, _)| mine.clone());
    let all = launcher.allgather(&mine)?;
    let (_, mut endpoint) = described?;
    let mut secrets = Vec::new();
    for (rank, description) in all.iter().enumerate() {
        let refuse = |why: String| io::Error::other(format!("rank {rank}: {why}"));
        let mut parts = description.splitn(2, |&byte| byte == 0);
        let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
        let Some((secret, address)) = parts.next().and_then(<[u8]>::split_first_chunk) else {
            return Err(refuse(text.into()));
        };
        if text != endpoint.provider {
            let own = &endpoint.provider;
            return Err(refuse(format!(
                "it uses libfabric's {text}, and this rank {own}: set FI_PROVIDER"
            )));
        }
        endpoint.insert(address).map_err(|error| refuse(error.to_string()))?;
        secrets.push(u64::from_ne_bytes(*secret));
    }
    Ok((endpoint, secrets))
}

/// Its progress also sends what the engine has left with the host before a long computation.
fn start_prober(network: Weak<Mutex<Network>>) -> io::Result<()> {
    let probe = move || {
        let turn = |network: Arc<Mutex<Network>>| {
            let mut network = network.lock().unwrap_or_else(PoisonError::into_inner);
            network.progress().map(|()| network.probe()).is_ok()
        };
        while network.upgrade().is_some_and(turn) {
            thread::sleep(PROBE_INTERVAL);
        }
    };
    machine::spawn_without_signals(thread::Builder::new().name("transom-ofi".into()), probe)
        .map(drop)
}

impl Host for OfiHost {
    fn rank(&self) -> usize {
        self.launcher.rank
    }

    fn size(&self) -> usize {
        self.launcher.size
    }

    /// Bruck's algorithm: each step doubles the run of ranks, from this one on, whose bytes are here.
    fn allgather(&self, mine: &[u8]) -> io::Result<Vec<u8>> {
        let (rank, size, mut all) = (self.rank(), self.size(), mine.to_vec());
        for distance in (0..).map(|step| 1 << step).take_while(|&distance| distance < size) {
            let bytes = &all[..mine.len() * distance.min(size - distance)];
            all.extend(self.exchange(
                (rank + size - distance) % size,
                bytes,
                (rank + distance) % size,
            )?);
        }
        all.rotate_right(rank * mine.len());
        Ok(all)
    }

    fn try_send(&self, to: usize, frame: &[u8]) -> io::Result<bool> {
        if to >= self.size() || frame.len() > MAX_FRAME {
            let what = format!("cannot send {} bytes to rank {to} of {}", frame.len(), self.size());
            return Err(io::Error::new(io::ErrorKind::InvalidInput, what));
        }
        self.network().try_send(to, Kind::Frame, frame)
    }

    fn try_receive(&self, frame: &mut Vec<u8>) -> io::Result<Option<usize>> {
        let mut network = self.network();
        if !network.messages.has_frame() {
            network.progress()?;
        }
        Ok(network.messages.take_frame(frame))
    }

    fn allows_second_thread(&self) -> bool {
        true
    }

    fn bystander_threads(&self) -> usize {
        self.threads
    }

    fn max_frame(&self) -> usize {
        MAX_FRAME
    }

    fn one_sided(&self) -> Option<&dyn OneSided> {
        Some(self)
    }

    fn wait_for_frame(&self, limit: Duration) -> bool {
        if self.readable.is_some() && self.network().may_sleep() {
            self.sleep(limit);
        }
        self.readable.is_some()
    }

    fn dead_rank(&self) -> Option<usize> {
        self.network().dead_rank()
    }

    fn ended(&self, failed_rank: Option<usize>) {
        self.has_ended.store(true, Relaxed);
        if let Some(rank) = failed_rank {
            return self.give_up(rank);
        }
        // A provider may drop what it still holds when it is closed, and only the launcher can say
        // that every rank has had all its frames.
        let launcher = self.launcher;
        if let Ok(barrier) = thread::Builder::new().spawn(move || launcher.barrier()) {
            let _ = self.wait(Some(TIME_TO_LEAVE), |_| Ok(barrier.is_finished()));
            if barrier.is_finished() {
                launcher.count_host(false);
            }
        }
        self.network().close();
    }

    fn outlives_main(&self) -> bool {
        true
    }
}

// SAFETY: a completion of libfabric's ends its use of a buffer, closing a region that no transfer
// is using ends access to it, and closing the endpoint ends everything.
unsafe impl OneSided for OfiHost {
    fn lengths(&self) -> RangeInclusive<usize> {
        SHORTEST_TRANSFER..=self.longest_transfer
    }

    unsafe fn register(&self, base: *mut u8, len: usize) -> io::Result<RemoteKey> {
        self.network().register(base, len)
    }

    fn deregister(&self, key: RemoteKey) {
        self.network().transfers.deregister(key);
    }

    unsafe fn try_start(&self, transfer: &RemoteTransfer) -> io::Result<bool> {
        self.network().try_start(transfer)
    }

    /// The engine calls `try_receive` just as often, and that makes the progress.
    fn try_complete(&self) -> io::Result<Option<Completion>> {
        self.network().transfers.completions.pop_front().transpose()
    }

    fn stop(&self) {
        self.give_up(self.rank());
    }
}

impl Drop for OfiHost {
    fn drop(&mut self) {
        if process::id() != self.process {
            // A forked child must not close what it shares with the rank.
            mem::forget(self.network.clone());
        } else if !*self.has_ended.get_mut() {
            self.give_up(self.rank());
        }
    }
}
