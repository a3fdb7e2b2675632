//! One rank's end of the simulated network.

use std::io;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::network::Network;
use super::transfers::{LENGTHS, Transfers};
use transom::raw::{Completion, Host, OneSided, RemoteKey, RemoteTransfer};

/// Counts what one rank sends.
#[derive(Debug, Default)]
pub(super) struct Meter {
    pub frames: AtomicU64,
    pub bytes: AtomicU64,
    pub transfers: AtomicU64,
}

impl Meter {
    pub fn reset(&self) {
        self.frames.store(0, Relaxed);
        self.bytes.store(0, Relaxed);
        self.transfers.store(0, Relaxed);
    }
}

pub(super) struct SimulatedHost {
    pub rank: usize,
    pub network: Arc<Network>,
    pub meters: Arc<[Meter]>,
    pub second_thread: bool,
    pub transfers: Option<Arc<Mutex<Transfers>>>,
}

impl SimulatedHost {
    fn transfers(&self) -> MutexGuard<'_, Transfers> {
        let transfers = self.transfers.as_ref().expect("they are used only if they are offered");
        transfers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Host for SimulatedHost {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.meters.len()
    }

    fn allgather(&self, mine: &[u8]) -> io::Result<Vec<u8>> {
        self.network.allgather(self.rank, mine)
    }

    fn try_send(&self, to: usize, frame: &[u8]) -> io::Result<bool> {
        let taken = self.network.try_send(self.rank, to, frame);
        if taken {
            let meter = &self.meters[self.rank];
            meter.frames.fetch_add(1, Relaxed);
            meter.bytes.fetch_add(frame.len() as u64, Relaxed);
        }
        Ok(taken)
    }

    fn try_receive(&self, frame: &mut Vec<u8>) -> io::Result<Option<usize>> {
        match self.network.try_receive(self.rank, frame) {
            // A host on sockets cannot tell a peer that has finished from one that has died.
            None if self.network.has_lost_a_peer() => Err(io::ErrorKind::ConnectionReset.into()),
            source => Ok(source),
        }
    }

    fn allows_second_thread(&self) -> bool {
        self.second_thread
    }

    fn wait_for_frame(&self, limit: Duration) -> bool {
        if self.transfers.is_none() || !self.transfers().is_busy(self.rank) {
            self.network.wait_for_frame(self.rank, limit);
        }
        true
    }

    fn one_sided(&self) -> Option<&dyn OneSided> {
        self.transfers.is_some().then_some(self)
    }

    fn clock(&self) -> u64 {
        self.network.clock()
    }

    fn dead_rank(&self) -> Option<usize> {
        self.network.dead_rank(self.rank)
    }
}

// SAFETY: memory is touched only under the lock, for transfers and registrations that it holds.
unsafe impl OneSided for SimulatedHost {
    fn lengths(&self) -> RangeInclusive<usize> {
        LENGTHS
    }

    unsafe fn register(&self, base: *mut u8, len: usize) -> io::Result<RemoteKey> {
        Ok(self.transfers().register(self.rank, base, len))
    }

    fn deregister(&self, key: RemoteKey) {
        self.transfers().deregister(key);
    }

    unsafe fn try_start(&self, transfer: &RemoteTransfer) -> io::Result<bool> {
        let is_started = self.transfers().try_start(self.rank, self.network.now(), transfer)?;
        self.meters[self.rank].transfers.fetch_add(is_started.into(), Relaxed);
        Ok(is_started)
    }

    fn try_complete(&self) -> io::Result<Option<Completion>> {
        // SAFETY: the callers of `register` and `try_start` keep their memory valid until here.
        unsafe { self.transfers().try_complete(self.rank, self.network.now()) }
    }

    fn stop(&self) {
        self.transfers().stop(self.rank);
    }
}
