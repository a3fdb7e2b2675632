//! One rank's end of the simulated network.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::network::Network;
use transom::raw::Host;

/// Counts what one rank sends.
#[derive(Debug, Default)]
pub(super) struct Meter {
    pub frames: AtomicU64,
    pub bytes: AtomicU64,
}

impl Meter {
    pub fn reset(&self) {
        self.frames.store(0, Relaxed);
        self.bytes.store(0, Relaxed);
    }
}

pub(super) struct SimulatedHost {
    pub rank: usize,
    pub network: Arc<Network>,
    pub meters: Arc<[Meter]>,
    pub second_thread: bool,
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
        Ok(self.network.try_receive(self.rank, frame))
    }

    fn allows_second_thread(&self) -> bool {
        self.second_thread
    }

    fn wait_for_frame(&self, limit: Duration) -> bool {
        self.network.wait_for_frame(self.rank, limit);
        true
    }

    fn clock(&self) -> u64 {
        self.network.clock()
    }

    fn dead_rank(&self) -> Option<usize> {
        self.network.dead_rank(self.rank)
    }
}
