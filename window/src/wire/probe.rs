//! Finding a job in which every rank waits for another.
//!
//! One probe goes round the ranks, and only a rank that is blocked passes it on. It sums each
//! rank's frames and long waits. If two laps in a row give the same sums, and every frame that was
//! sent has been received, then nothing happened in between and nothing ever will.

use super::handler::Fault;
use super::{Header, Kind, Protocol};
use bytemuck::{Pod, Zeroable};
use transom_channel::Channel;

#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
struct Sums {
    sent: u64,
    received: u64,
    waits: u64,
}

#[derive(Default)]
pub(crate) struct Probe {
    /// The frames that this rank has taken in, apart from probes.
    pub(super) received: u64,
    /// The waits in which this rank has been blocked.
    pub waits: u64,
    /// The probe, while it is here.
    held: Option<Sums>,
    /// On the first rank: what the last lap gave.
    last_lap: Option<Sums>,
    pub is_deadlocked: bool,
}

/// In the place of the subject.
const LAP: u64 = 0;
const VERDICT: u64 = 1;

impl Probe {
    pub(super) fn new(rank: usize) -> Self {
        Self { held: (rank == 0).then(Sums::default), ..Self::default() }
    }

    pub fn is_here(&self) -> bool {
        self.held.is_some()
    }

    pub(super) fn take_in(&mut self, header: &Header, data: &[u8]) -> Result<(), Fault> {
        self.received = self.received.wrapping_sub(1);
        match header.subject {
            LAP => {
                self.held = Some(bytemuck::try_pod_read_unaligned(data).map_err(|_| "is no probe")?)
            }
            _ => self.is_deadlocked = true,
        }
        Ok(())
    }
}

impl Protocol {
    /// Passes the probe on. This rank must be blocked, with no backlog, and must have looked at its
    /// condition since the probe came and since it last served.
    pub fn pass_probe(&mut self, channel: &Channel) {
        let Some(mut sums) = self.probe.held.take() else { return };
        if channel.rank() == 0 {
            if self.probe.last_lap.replace(sums) == Some(sums) && sums.sent == sums.received {
                self.probe.is_deadlocked = true;
                return (1..channel.size())
                    .for_each(|rank| self.send_probe(channel, rank, VERDICT, &[]));
            }
            sums = Sums::default();
        }
        sums.sent = sums.sent.wrapping_add(self.outbox.sent);
        sums.received = sums.received.wrapping_add(self.probe.received);
        sums.waits = sums.waits.wrapping_add(self.probe.waits);
        self.send_probe(
            channel,
            (channel.rank() + 1) % channel.size(),
            LAP,
            bytemuck::bytes_of(&sums),
        );
    }

    fn send_probe(&mut self, channel: &Channel, to: usize, subject: u64, data: &[u8]) {
        self.outbox.sent = self.outbox.sent.wrapping_sub(1);
        self.outbox.send(channel, to, Header::new(Kind::Probe, subject, 0), 0, data);
        self.outbox.send_batch(channel, to);
    }
}
