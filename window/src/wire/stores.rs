//! How long packets are written into a local peer's ring.
//!
//! Ordinary stores must take each line back from the receiver's cache. That is cheapest between
//! cores with a common cache, and five times slower than going through memory between others.
//! Ranks move, above all in virtual machines, so each sender keeps timing both ways.

use crate::kernel::{self, Strided};
use std::time::Instant;

/// The slower way is tried again after this many packets.
const TRIAL_INTERVAL: u32 = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stores {
    Cached,
    Streamed,
}

impl Stores {
    /// Copies `count` blocks of `len` bytes to `to`, without gaps.
    ///
    /// # Safety
    /// The blocks are readable, and there is room for them in a frame at `to`.
    #[inline(always)]
    pub unsafe fn pack(self, to: *mut u8, from: Strided, len: usize, count: usize) {
        match (count == 1 || from.stride == len as isize, self) {
            (true, Self::Streamed) => kernel::stream(to, from.address, len * count),
            (true, Self::Cached) => kernel::copy(to, from.address, len * count),
            (false, _) => kernel::copy_blocks(super::packet::packed(to, len), from, len, count),
        }
    }
}

/// What one sender has measured towards one receiver.
#[derive(Default)]
pub(super) struct StoreTimings {
    /// Nanoseconds a kibibyte, by [`Stores`].
    costs: [u32; 2],
    packets: u32,
}

impl StoreTimings {
    /// Has `push` send a packet of `len` bytes, in the way that has lately been faster. It must
    /// end with a fence, and says whether there was room.
    #[inline(always)]
    pub fn run(&mut self, len: usize, push: impl FnOnce(Stores) -> bool) -> bool {
        let turn = self.packets % TRIAL_INTERVAL;
        let is_trial = turn == 0;
        let is_streamed = (self.costs[1] < self.costs[0]) != is_trial;
        let stores = if is_streamed { Stores::Streamed } else { Stores::Cached };
        let began = turn.is_multiple_of(8).then(Instant::now);
        let is_pushed = push(stores);
        if let Some(began) = began.filter(|_| is_pushed) {
            let (cost, sample) = (
                &mut self.costs[stores as usize],
                (began.elapsed().as_nanos() * 1024 / len as u128).min(1 << 20) as u32,
            );
            // An interrupt or a page fault makes one sample slow, but nothing makes one fast.
            *cost = if *cost == 0 { sample } else { sample.min(*cost + *cost / 2) };
        }
        self.packets = self.packets.wrapping_add(is_pushed.into());
        is_pushed
    }
}
