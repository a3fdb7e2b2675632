//! The built-in [`Host`], over the launcher's job file.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use transom_sync::Ring;

use super::job_file::{self, JobFile, PART_BYTES, Stage};
use super::membership::{self, Membership};
use super::relaunch::Caller;
use crate::{Error, ErrorClass, Host, Result, Settings};

/// How often a rank that waits at start-up looks at the time.
const PATIENCE: Duration = Duration::from_millis(250);

/// Whether a host of this process is a member of its job.
static HAS_HOST: AtomicBool = AtomicBool::new(false);

/// The host of a program started by `transom run` or by [`Launch`](super::Launch), or started alone.
///
/// [`init`](crate::init) uses it. All its ranks are on one machine; it carries frames when `TRANSOM_RANKS_PER_NODE`
/// divides that into nodes.
pub struct JobHost {
    /// None in a world of one.
    member: Option<&'static Membership>,
    rings: Vec<Ring<'static>>,
    receiver: Mutex<()>,
    /// The rounds of the allgather that this host has taken part in.
    rounds: Mutex<Range<u64>>,
    /// Then the harness's main thread only waits for the test's.
    is_test: bool,
}

impl JobHost {
    /// Joins the job that started this process, or makes a world of one. A rank can join again once it has finished
    /// and dropped its world. Local.
    pub fn from_env() -> Result<Self> {
        let member = membership::of_this_process()?;
        if member.is_none() {
            super::cluster::warn_if_one_of_several();
        }
        if let Some(Membership { rank, job }) = member
            && (job.mapping.is_in_forked_child()
                || HAS_HOST.swap(true, Ordering::Acquire)
                || !job.records()[*rank].join())
        {
            return Err(Error::new(
                ErrorClass::Other,
                format!("rank {rank} has joined its job already"),
            ));
        }
        let rings = member
            .iter()
            .flat_map(|member| member.job.records())
            .map(|record| record.ring())
            .collect();
        let is_test = member.is_some() && Caller::identify().is_ok_and(|caller| caller.is_test());
        // The next round cannot be complete without this rank.
        let rounds = member.map_or(0, |Membership { job, .. }| {
            job.header().parts_given.read() / job.records().len() as u64
        });
        let rounds = Mutex::new(rounds..rounds);
        Ok(Self { member, rings, receiver: Mutex::default(), rounds, is_test })
    }
}

impl Host for JobHost {
    fn rank(&self) -> usize {
        self.member.map_or(0, |member| member.rank)
    }

    fn size(&self) -> usize {
        self.rings.len().max(1)
    }

    fn allgather(&self, mine: &[u8]) -> io::Result<Vec<u8>> {
        let Some(Membership { rank, job }) = self.member else {
            return Ok(mine.to_vec());
        };
        let mut rounds = self.rounds.lock().unwrap_or_else(PoisonError::into_inner);
        let mut all = vec![Vec::new(); self.size()];
        for part in mine.chunks(PART_BYTES) {
            rounds.end += 1;
            let side = (rounds.end % 2) as usize;
            job_file::store(&job.records()[*rank].parts[side], part);
            complete_round(job, *rank, rounds.end)?;
            // Every earlier engine has ended now, and a new one sends nothing before its next round.
            if rounds.start > 0 && rounds.end == rounds.start + 1 {
                while self.try_receive(&mut Vec::new())?.is_some() {}
            }
            for (bytes, record) in all.iter_mut().zip(job.records()) {
                bytes.extend(job_file::load(&record.parts[side][..part.len()]));
            }
        }
        Ok(all.concat())
    }

    fn try_send(&self, to: usize, frame: &[u8]) -> io::Result<bool> {
        let (Some(Membership { rank, job }), Some(ring)) = (self.member, self.rings.get(to)) else {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("there is no other rank {to}"),
            ));
        };
        let sent = ring.try_push(*rank as u32, frame);
        if sent {
            job.records()[to].frame_bell.ring();
        }
        Ok(sent)
    }

    fn try_receive(&self, frame: &mut Vec<u8>) -> io::Result<Option<usize>> {
        let Some(ring) = self.rings.get(self.rank()).filter(|ring| ring.has_frame()) else {
            return Ok(None);
        };
        let _receiver = self.receiver.lock().unwrap_or_else(PoisonError::into_inner);
        let read = |source, bytes: &[u8]| {
            bytes.clone_into(frame);
            source as usize
        };
        // SAFETY: only this host has joined as this rank, and the lock keeps its other threads out.
        Ok(unsafe { ring.try_pop(read) })
    }

    fn allows_second_thread(&self) -> bool {
        true
    }

    fn bystander_threads(&self) -> usize {
        usize::from(self.is_test) + usize::from(membership::follows_exit())
    }

    fn wait_for_frame(&self, limit: Duration) -> bool {
        let Some(Membership { rank, job }) = self.member else {
            return false;
        };
        job.records()[*rank].frame_bell.sleep_unless(limit, || self.rings[*rank].has_frame());
        true
    }

    fn dead_rank(&self) -> Option<usize> {
        self.member?.job.header().failed.get()
    }

    fn outlives_main(&self) -> bool {
        true
    }

    fn ended(&self, failed_rank: Option<usize>) {
        if let Some(Membership { rank, job }) = self.member {
            job.records()[*rank].end();
            failed_rank.inspect(|&failed| job.mark_failed(failed));
        }
    }
}

/// After a failed start, no engine is there to say that the rank has ended.
impl Drop for JobHost {
    fn drop(&mut self) {
        let Some(Membership { rank, job }) = self.member else { return };
        if !job.mapping.is_in_forked_child() && job.records()[*rank].stage() == Stage::Joined {
            self.ended(Some(job.header().absent.get().unwrap_or(*rank)));
        }
        HAS_HOST.store(false, Ordering::Release);
    }
}

/// Counts this rank's part, and waits for all the others of that round.
fn complete_round(job: &JobFile, rank: usize, round: u64) -> io::Result<()> {
    let header = job.header();
    let complete = || header.parts_given.read() >= round * job.records().len() as u64;
    let missing = || header.failed.get().or(header.absent.get());
    header.parts_given.raise();
    if complete() {
        header.round_bell.ring();
    }
    let mut report_at = Settings::from_env().ok().map(|settings| settings.stuck_after);
    let start = Instant::now();
    while !header.round_bell.sleep_unless(PATIENCE, || complete() || missing().is_some()) {
        if let Some(waited) = report_at.take_if(|&mut after| start.elapsed() >= after) {
            report_stuck(job, rank, waited);
        }
    }
    match missing() {
        Some(rank) if !complete() => {
            Err(io::Error::other(format!("rank {rank} ended before the job had started")))
        }
        _ => Ok(()),
    }
}

fn report_stuck(job: &JobFile, rank: usize, waited: Duration) {
    let late = job.records().iter().position(|record| record.stage() != Stage::Joined);
    let whom = late.map_or("the other ranks".into(), |late| format!("rank {late} to call it"));
    crate::raw::report_line(format_args!(
        "transom: rank {rank} has waited {waited:?} in init for {whom}"
    ));
}
