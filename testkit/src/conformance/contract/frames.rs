//! Frames arrive whole, once and in order, and a full queue refuses them.

use std::time::{Duration, Instant};
use std::{io, thread};

use transom::raw::{Host, MAX_FRAME};

use super::{Watch, random_bytes};

/// They are cut to the host's longest frame.
const LENGTHS: [usize; 8] = [8, MAX_FRAME, 9, 1, 4096, MAX_FRAME - 1, 255, usize::MAX];
/// Frames that a rank sends in all, unless each peer would get fewer than `LENGTHS` has.
const FRAMES: usize = 512;
/// How long no rank receives, while its queues fill.
const FILLING: Duration = Duration::from_millis(300);
/// A host without a bound is given no more than this.
const MOST_BYTES_QUEUED: usize = 256 << 20;

fn frame(from: usize, to: usize, number: usize, len: usize) -> Vec<u8> {
    random_bytes((from << 44) ^ (to << 24) ^ number, len)
}

fn require_same(arrived: &[u8], expected: &[u8], source: usize, number: usize) -> io::Result<()> {
    if arrived == expected {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "frame {number} from rank {source} was lost, repeated, overtaken or changed: {} bytes came for its {}",
        arrived.len(),
        expected.len()
    )))
}

fn stray(source: usize) -> io::Error {
    io::Error::other(format!("a frame came that rank {source} never sent"))
}

/// Every rank sends each other rank a numbered series of frames of many lengths.
pub(super) fn exchange(host: &impl Host, patience: Duration) -> io::Result<()> {
    let (rank, size) = (host.rank(), host.size());
    let frame = |from, to, number: usize| {
        frame(from, to, number, LENGTHS[number % LENGTHS.len()].min(host.max_frame()))
    };
    let each = (FRAMES / size).max(LENGTHS.len());
    let (mut sent, mut received) = (vec![0; size], vec![0; size]);
    (sent[rank], received[rank]) = (each, each);
    // Stale contents, which `try_receive` must replace.
    let mut arrived = vec![0xee; 3];
    let mut watch = Watch::new(patience);
    while let Some(behind) = (0..size).find(|&peer| sent[peer].min(received[peer]) < each) {
        for (peer, sent) in sent.iter_mut().enumerate() {
            while *sent < each && host.try_send(peer, &frame(rank, peer, *sent))? {
                *sent += 1;
            }
        }
        while let Some(source) = host.try_receive(&mut arrived)? {
            let number = received
                .get_mut(source)
                .filter(|number| **number < each)
                .ok_or_else(|| stray(source))?;
            require_same(&arrived, &frame(source, rank, *number), source, *number)?;
            *number += 1;
        }
        watch.pause(host, sent.iter().chain(&received).sum(), || {
            let (sent, received) = (sent[behind], received[behind]);
            format!("of {each} frames each way, {sent} went to rank {behind} and {received} came from it")
        })?;
    }
    Ok(())
}

/// Every rank offers the next one frames of `len` bytes while no one receives, and then their
/// count in a shorter frame. Says whether one was refused.
pub(super) fn overfill(host: &impl Host, len: usize, patience: Duration) -> io::Result<bool> {
    let (rank, size) = (host.rank(), host.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let (mut sent, mut was_refused, began) = (0, false, Instant::now());
    while began.elapsed() < FILLING {
        let is_offered = sent * len.max(1024) < MOST_BYTES_QUEUED;
        if is_offered && host.try_send(next, &frame(rank, next, sent, len))? {
            sent += 1;
        } else {
            was_refused |= is_offered;
            thread::sleep(FILLING / 100);
        }
    }
    let (mut received, mut arrived, mut watch) = (0, Vec::new(), Watch::new(patience));
    let (mut has_told, mut has_heard) = (false, false);
    while !(has_told && has_heard) {
        has_told = has_told || host.try_send(next, &(sent as u32).to_le_bytes())?;
        while let Some(source) = host.try_receive(&mut arrived)? {
            match arrived[..].try_into().map(u32::from_le_bytes) {
                _ if source != previous || has_heard => return Err(stray(source)),
                Ok(count) if count as usize == received => has_heard = true,
                Ok(count) => {
                    return Err(io::Error::other(format!(
                        "a full queue lost frames: {received} of {count} came from rank {source}"
                    )));
                }
                Err(_) => {
                    require_same(&arrived, &frame(source, rank, received, len), source, received)?;
                    received += 1;
                }
            }
        }
        watch.pause(host, received, || {
            format!("a full queue lost frames or never emptied, after {received}")
        })?;
    }
    Ok(was_refused)
}
