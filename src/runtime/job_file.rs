//! The memory that a launcher shares with its ranks: a header, a record for each rank, and a note from the launcher.

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use transom_channel::{Mapping, MemoryFile, Result};
use transom_sync::{Counter, Doorbell, Line, Ring, SetOnce};

/// The most ranks that the launcher starts.
pub(super) const MAX_RANKS: usize = 4096;
/// The most that a rank gives to one round of the allgather.
pub(super) const PART_BYTES: usize = 512;
const REASON_BYTES: usize = 2048;

#[repr(C)]
pub(super) struct Header {
    size: AtomicU64,
    note_len: AtomicU64,
    /// The first rank that failed.
    pub failed: FirstRank,
    /// The first rank that exited in order, and so will not join.
    pub absent: FirstRank,
    /// The first rank that asked to end the job, if none had failed by then.
    pub ending: FirstRank,
    /// The parts given to all rounds of the allgather.
    pub parts_given: Line<Counter>,
    /// Rung when a round is complete, or never will be.
    pub round_bell: Doorbell,
    /// Rung when a rank has asked to end the job.
    pub ending_bell: Doorbell,
}

/// A rank's number, which can be set once.
#[repr(transparent)]
pub(super) struct FirstRank(SetOnce);

impl FirstRank {
    pub fn get(&self) -> Option<usize> {
        self.0.get().map(|rank| rank as usize)
    }

    fn set(&self, rank: usize) {
        self.0.set(rank as u32);
    }
}

/// How far a rank has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Started,
    Joined,
    /// It finished with the engine, or gave up.
    Ended,
}

/// What the launcher and the other ranks know about one rank.
#[repr(C)]
pub(super) struct RankRecord {
    /// Rung for each frame.
    pub frame_bell: Line<Doorbell>,
    /// The process that has joined as this rank.
    process: SetOnce,
    joins: Counter,
    ends: Counter,
    /// Set if the rank exits by itself when another ends the job.
    pub follows_exit: SetOnce,
    /// Set when the closure of a launch has returned `Ok`.
    succeeded: SetOnce,
    /// The status with which this rank asked to end the whole job.
    job_status: SetOnce,
    /// Why the closure of a launch failed, padded with zeros.
    reason: [AtomicU8; REASON_BYTES],
    /// Rounds alternate between the two, since a rank can be one round ahead of another.
    pub parts: [[AtomicU8; PART_BYTES]; 2],
    ring: Line<UnsafeCell<[u8; Ring::BYTES]>>,
}

impl RankRecord {
    pub fn stage(&self) -> Stage {
        match (self.joins.read(), self.ends.read()) {
            (0, _) => Stage::Started,
            (joins, ends) if joins > ends => Stage::Joined,
            _ => Stage::Ended,
        }
    }

    /// Returns false if another process has joined as this rank. One thread calls this at a time.
    pub fn join(&self) -> bool {
        self.process.set(std::process::id());
        let is_own = self.process.get() == Some(std::process::id());
        if is_own {
            self.joins.raise();
        }
        is_own
    }

    pub fn end(&self) {
        if self.stage() == Stage::Joined {
            self.ends.raise();
        }
    }

    /// Records how the closure of a launch ended.
    pub fn report(&self, outcome: &Result<(), String>) {
        match outcome {
            Ok(()) => drop(self.succeeded.set(0)),
            Err(reason) => store(&self.reason, reason.as_bytes()),
        }
    }

    pub fn job_status(&self) -> Option<u8> {
        self.job_status.get().map(|status| status as u8)
    }

    pub fn has_succeeded(&self) -> bool {
        self.succeeded.get().is_some()
    }

    pub fn reason(&self) -> String {
        String::from_utf8_lossy(
            &load(&self.reason).take_while(|&byte| byte != 0).collect::<Vec<_>>(),
        )
        .into_owned()
    }

    pub fn ring(&self) -> Ring<'_> {
        // SAFETY: the bytes are aligned by their `Line`, began as zeros, and are reached only through this call.
        unsafe { Ring::at(NonNull::from(&self.ring.0).cast()) }
    }
}

/// Copies as much as fits.
pub(super) fn store(to: &[AtomicU8], bytes: &[u8]) {
    to.iter().zip(bytes).for_each(|(to, &byte)| to.store(byte, Ordering::Relaxed));
}

pub(super) fn load(from: &[AtomicU8]) -> impl Iterator<Item = u8> {
    from.iter().map(|byte| byte.load(Ordering::Relaxed))
}

pub(super) struct JobFile {
    pub mapping: Mapping,
    size: usize,
    note_len: usize,
}

impl JobFile {
    /// Makes the file of a job of `size` ranks.
    pub fn create(size: usize, note: &[u8]) -> Result<(Self, MemoryFile)> {
        let len = Self::note_offset(size) + note.len();
        let file = MemoryFile::create("transom-job", len as u64)?;
        let job = Self { mapping: file.map(0, len)?, size, note_len: note.len() };
        job.header().size.store(size as u64, Ordering::Relaxed);
        job.header().note_len.store(note.len() as u64, Ordering::Relaxed);
        store(job.note(), note);
        Ok((job, file))
    }

    /// Maps a launcher's file. Gives `None` if it is not laid out as this build lays it out.
    pub fn open(file: &MemoryFile) -> Result<Option<Self>> {
        let len = file.size()? as usize;
        if len < size_of::<Header>() {
            return Ok(None);
        }
        let mut job = Self { mapping: file.map(0, len)?, size: 0, note_len: 0 };
        job.size = job.header().size.load(Ordering::Relaxed) as usize;
        job.note_len = job.header().note_len.load(Ordering::Relaxed) as usize;
        let fits = job.size <= MAX_RANKS
            && len.checked_sub(job.note_len) == Some(Self::note_offset(job.size));
        Ok(fits.then_some(job))
    }

    pub fn header(&self) -> &Header {
        &self.slice(0, 1)[0]
    }

    pub fn records(&self) -> &[RankRecord] {
        self.slice(size_of::<Header>(), self.size)
    }

    pub fn note(&self) -> &[AtomicU8] {
        self.slice(Self::note_offset(self.size), self.note_len)
    }

    /// Records that `rank` failed, unless another did first, and wakes those who may be waiting for it.
    pub fn mark_failed(&self, rank: usize) {
        self.header().failed.set(rank);
        self.header().round_bell.ring();
        Doorbell::ring_all(self.records().iter().map(|record| &record.frame_bell.0));
    }

    /// Records that `rank` exited in order, which matters only if another rank joins afterwards.
    pub fn mark_absent(&self, rank: usize) {
        self.header().absent.set(rank);
        self.header().round_bell.ring();
    }

    /// Records that `rank` is about to exit, and wants the job to end with `status`.
    pub fn ask_to_end(&self, rank: usize, status: u8) {
        self.records()[rank].job_status.set(status.into());
        if self.header().failed.get().is_none() {
            self.header().ending.set(rank);
            self.header().ending_bell.ring();
        }
    }

    /// The status with which the job ends, once a rank has asked for that.
    pub fn asked_status(&self) -> Option<u8> {
        self.records().get(self.header().ending.get()?)?.job_status()
    }

    fn note_offset(size: usize) -> usize {
        size_of::<Header>() + size * size_of::<RankRecord>()
    }

    fn slice<T>(&self, offset: usize, len: usize) -> &[T] {
        // SAFETY: the three callers stay within the length that `create` made or `open` checked. Their types are
        // aligned at those offsets, valid for any bytes, and changed only through cells.
        unsafe {
            NonNull::slice_from_raw_parts(self.mapping.address().add(offset).cast(), len).as_ref()
        }
    }
}
