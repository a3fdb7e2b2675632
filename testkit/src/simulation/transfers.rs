//! One-sided transfers that take seeded times, and so complete out of order.
//!
//! A write reads its buffer just before its local completion, lands later, and is reported later
//! still. The simulation fails if the engine breaks its side of the contract.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::ops::{Range, RangeInclusive};
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use transom::raw::{Completion, Direction, RemoteKey, RemoteTransfer, racing_copy};

/// Short, so that most cases of the suite use both paths, and cut some transfers in pieces.
pub(super) const LENGTHS: RangeInclusive<usize> = 64..=24 << 10;
const MOST_UNDER_WAY: usize = 6;
/// Each step takes up to this many ticks, which is longer than most frames take.
const LONGEST_STEP: u64 = 48;

enum Step {
    Load,
    Store(Vec<u8>),
    Report,
}

struct UnderWay {
    id: u64,
    direction: Direction,
    key: RemoteKey,
    offset: usize,
    buffer: usize,
    len: usize,
    next: Step,
}

pub(super) struct Transfers {
    random: fastrand::Rng,
    serial: u64,
    stopped: Vec<bool>,
    /// The addresses behind each key, whose first word is its rank.
    registered: HashMap<RemoteKey, Range<usize>>,
    /// For each origin, by the time of the next step and a serial number.
    under_way: Vec<BTreeMap<(u64, u64), UnderWay>>,
}

impl Transfers {
    pub fn new(ranks: usize, seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(!seed),
            serial: 0,
            stopped: vec![false; ranks],
            registered: HashMap::new(),
            under_way: (0..ranks).map(|_| BTreeMap::new()).collect(),
        }
    }

    pub fn register(&mut self, rank: usize, base: *mut u8, len: usize) -> RemoteKey {
        self.serial += 1;
        let (key, start) = ([rank as u64, self.serial], base.expose_provenance());
        if !self.stopped[rank] {
            self.registered.insert(key, start..start + len);
        }
        key
    }

    pub fn deregister(&mut self, key: RemoteKey) {
        self.registered.remove(&key);
    }

    pub fn try_start(
        &mut self,
        rank: usize,
        now: u64,
        transfer: &RemoteTransfer,
    ) -> io::Result<bool> {
        let &RemoteTransfer { id, direction, peer, key, offset, buffer, len } = transfer;
        if key[0] != peer as u64 || !(1..=*LENGTHS.end()).contains(&len) {
            return Err(io::Error::other(format!("{transfer:?} has the wrong key or length")));
        }
        let has_room = self.under_way[rank].len() < MOST_UNDER_WAY && !self.stopped[rank];
        if has_room {
            let buffer = buffer.expose_provenance();
            self.schedule(
                rank,
                now,
                UnderWay { id, direction, key, offset, buffer, len, next: Step::Load },
            );
        }
        Ok(has_room)
    }

    fn schedule(&mut self, rank: usize, now: u64, transfer: UnderWay) {
        self.serial += 1;
        self.under_way[rank]
            .insert((now + self.random.u64(1..=LONGEST_STEP), self.serial), transfer);
    }

    pub fn has_registrations(&self) -> bool {
        !self.registered.is_empty()
    }

    pub fn is_busy(&self, rank: usize) -> bool {
        !self.under_way[rank].is_empty()
    }

    /// Takes the steps that are due, up to the first that completes something.
    ///
    /// # Safety
    /// Registered ranges and the transfers' buffers are valid, as `OneSided` requires.
    pub unsafe fn try_complete(&mut self, rank: usize, now: u64) -> io::Result<Option<Completion>> {
        while let Some(due) = self.under_way[rank].first_entry().filter(|due| due.key().0 <= now) {
            let transfer = due.remove();
            let UnderWay { id, direction, key, offset, buffer, len, .. } = transfer;
            let range = self.registered.get(&key).filter(|range| offset + len <= range.len());
            let remote =
                range.ok_or_else(|| io::Error::other("a transfer missed registered memory"))?.start
                    + offset;
            let (from, to) =
                if direction == Direction::Write { (buffer, remote) } else { (remote, buffer) };
            let next = match &transfer.next {
                Step::Load => {
                    let mut bytes = vec![0; len];
                    racing_copy(bytes.as_mut_ptr(), with_exposed_provenance(from), len);
                    Step::Store(bytes)
                }
                Step::Store(bytes) => {
                    racing_copy(with_exposed_provenance_mut(to), bytes.as_ptr(), len);
                    Step::Report
                }
                Step::Report => return Ok(Some(Completion::Remote(id))),
            };
            let frees_buffer = direction == Direction::Write && matches!(next, Step::Store(_));
            self.schedule(rank, now, UnderWay { next, ..transfer });
            // A host may skip the local completion.
            if frees_buffer && self.random.u8(..4) != 0 {
                return Ok(Some(Completion::Local(id)));
            }
        }
        Ok(None)
    }

    pub fn stop(&mut self, rank: usize) {
        self.stopped[rank] = true;
        self.under_way[rank].clear();
        self.registered.retain(|key, _| key[0] != rank as u64);
    }
}
