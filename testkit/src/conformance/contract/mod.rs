//! A host's own contract, checked before an engine uses it.

#[cfg(test)]
mod broken_hosts;
mod frames;
mod transfers;

use std::time::{Duration, Instant};
use std::{io, thread};

use transom::raw::{ErrorClass, Host, MAX_FRAME};
use transom::{Error, Result};

/// Room for one rank's complaint in an allgather.
const COMPLAINT: usize = 200;
const SILENCE: &str = "nothing moved";

/// Collective. Gives up after `patience` in which nothing moves. Says whether the host ever refused
/// a frame, which shows that its queues have a bound.
pub(super) fn check(host: &impl Host, patience: Duration) -> Result<bool> {
    let (rank, size) = (host.rank(), host.size());
    for len in [8, 1, 3001] {
        let part = |rank| random_bytes(rank, len);
        if gather(host, &part(rank))? != (0..size).flat_map(part).collect::<Vec<_>>() {
            return Err(faulty(format!("allgather does not give ranks 0 to {size} in order")));
        }
    }
    let offers = [host.max_frame(), host.one_sided().is_some().into()];
    let all = gather(host, bytemuck::cast_slice(&offers))?;
    if all != bytemuck::cast_slice::<_, u8>(&offers).repeat(size) || host.max_frame() < MAX_FRAME {
        return Err(faulty(format!(
            "all ranks must agree on one_sided, and on a max_frame of at least {MAX_FRAME}"
        )));
    }
    if size == 1 {
        return Ok(true);
    }
    agree(host, frames::exchange(host, patience))?;
    let mut is_bounded = true;
    for len in [8, host.max_frame()] {
        is_bounded &= agree(host, frames::overfill(host, len, patience))?;
    }
    if let Some(one_sided) = host.one_sided() {
        transfers::check(host, one_sided, patience)?;
    }
    let dead = host.dead_rank().map(|rank| format!("dead_rank names rank {rank}, which is alive"));
    agree(host, dead.map_or(Ok(()), |complaint| Err(io::Error::other(complaint))))?;
    Ok(gather(host, &[is_bounded.into()])?.contains(&1))
}

fn faulty(rule: impl std::fmt::Display) -> Error {
    Error::new(ErrorClass::Other, format!("the host is faulty: {rule}"))
}

fn gather(host: &impl Host, mine: &[u8]) -> Result<Vec<u8>> {
    host.allgather(mine).map_err(faulty)
}

/// Collective. Passes `outcome` on unless some rank has a complaint.
fn agree<T>(host: &impl Host, outcome: io::Result<T>) -> Result<T> {
    let mut complaint =
        outcome.as_ref().err().map(|e| e.to_string()).unwrap_or_default().into_bytes();
    complaint.resize(COMPLAINT, 0);
    let complaints = match (gather(host, &complaint), &outcome) {
        // This rank's own complaint says more than the failure that followed from it.
        (Err(_), Err(own)) => return Err(faulty(own)),
        (gathered, _) => gathered?,
    };
    let complaints = complaints.chunks(COMPLAINT).map(String::from_utf8_lossy).enumerate();
    // A rank that met a fault stops, so the silence that its peers meet is only the effect.
    let first = complaints
        .filter(|(_, complaint)| !complaint.starts_with('\0'))
        .min_by_key(|(_, complaint)| complaint.starts_with(SILENCE));
    match first {
        Some((rank, complaint)) => {
            Err(faulty(format!("rank {rank}: {}", complaint.trim_end_matches('\0'))))
        }
        None => outcome.map_err(faulty),
    }
}

fn random_bytes(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// Runs the host between a check's turns, and ends a check that makes no headway.
struct Watch {
    patience: Duration,
    steps: usize,
    moved_at: Instant,
}

impl Watch {
    fn new(patience: Duration) -> Self {
        Self { patience, steps: 0, moved_at: Instant::now() }
    }

    /// `steps` counts all that the check has done so far.
    fn pause(
        &mut self,
        host: &impl Host,
        steps: usize,
        state: impl Fn() -> String,
    ) -> io::Result<()> {
        host.progress();
        if steps != self.steps {
            (self.steps, self.moved_at) = (steps, Instant::now());
        } else if self.moved_at.elapsed() > self.patience {
            return Err(io::Error::other(format!(
                "{SILENCE} for {:?}: {}",
                self.patience,
                state()
            )));
        } else if !host.wait_for_frame(Duration::from_micros(200)) {
            thread::yield_now();
        }
        Ok(())
    }
}
