//! A host's own contract, checked on bare frames before an engine uses it.
//!
//! Every rank sends each other rank a numbered series of frames of many lengths. It receives only
//! when all its queues refuse, or it has sent everything, so bounded queues fill.

use std::io;
use std::thread;
use std::time::{Duration, Instant};

use transom::raw::{ErrorClass, Host, MAX_FRAME};
use transom::{Error, Result};

/// They are cut to the host's longest frame.
const LENGTHS: [usize; 8] = [8, MAX_FRAME, 9, 1, 4096, MAX_FRAME - 1, 255, usize::MAX];
/// Frames that a rank sends in all, unless each peer would get fewer than `LENGTHS` has.
const FRAMES: usize = 512;
/// Room for one rank's complaint in the closing allgather.
const COMPLAINT: usize = 200;

/// Collective. Gives up on frames after `patience` without one.
pub(super) fn check(host: &impl Host, patience: Duration) -> Result<()> {
    let broken =
        |rule: String| Error::new(ErrorClass::Other, format!("the host is faulty: {rule}"));
    let gather = |mine: &[u8]| host.allgather(mine).map_err(|error| broken(error.to_string()));
    let (rank, size) = (host.rank(), host.size());
    let ranks: Vec<u8> = (0..size as u64).flat_map(u64::to_le_bytes).collect();
    if gather(&(rank as u64).to_le_bytes())? != ranks {
        return Err(broken(format!("allgather does not give ranks 0 to {size} in order")));
    }
    let outcome = exchange(host, patience);
    let mut complaint = outcome.err().map(|e| e.to_string()).unwrap_or_default().into_bytes();
    complaint.resize(COMPLAINT, 0);
    let complaints = gather(&complaint)?;
    let complaints = complaints.chunks(COMPLAINT).map(String::from_utf8_lossy).enumerate();
    // A rank that met a bad frame stops sending, so its peers' silence is only the effect.
    let first = complaints
        .filter(|(_, complaint)| !complaint.starts_with('\0'))
        .min_by_key(|(_, complaint)| complaint.starts_with("no frame"));
    first.map_or(Ok(()), |(rank, complaint)| {
        Err(broken(format!("rank {rank}: {}", complaint.trim_end_matches('\0'))))
    })
}

fn frame(host: &impl Host, from: usize, to: usize, number: usize) -> Vec<u8> {
    let mut frame = vec![0; LENGTHS[number % LENGTHS.len()].min(host.max_frame())];
    fastrand::Rng::with_seed(((from << 40) ^ (to << 20) ^ number) as u64).fill(&mut frame);
    frame
}

fn exchange(host: &impl Host, patience: Duration) -> io::Result<()> {
    if host.max_frame() < MAX_FRAME {
        return Err(io::Error::other(format!("max_frame is below {MAX_FRAME}")));
    }
    let (rank, size) = (host.rank(), host.size());
    let each = (FRAMES / size).max(LENGTHS.len());
    let (mut sent, mut received) = (vec![0; size], vec![0; size]);
    (sent[rank], received[rank]) = (each, each);
    // Stale contents, which `try_receive` must replace.
    let mut arrived = vec![0xee; 3];
    let mut last_movement = Instant::now();
    while let Some(behind) = (0..size).find(|&peer| sent[peer].min(received[peer]) < each) {
        for (peer, sent) in sent.iter_mut().enumerate() {
            while *sent < each && host.try_send(peer, &frame(host, rank, peer, *sent))? {
                *sent += 1;
                last_movement = Instant::now();
            }
        }
        while let Some(source) = host.try_receive(&mut arrived)? {
            let Some(number) = received.get_mut(source).filter(|number| **number < each) else {
                return Err(io::Error::other(format!(
                    "a frame came that rank {source} never sent"
                )));
            };
            let expected = frame(host, source, rank, *number);
            if arrived != expected {
                return Err(io::Error::other(format!(
                    "frame {number} from rank {source} was lost, overtaken or changed: {} bytes \
                     came for its {}",
                    arrived.len(),
                    expected.len()
                )));
            }
            *number += 1;
            last_movement = Instant::now();
        }
        if last_movement.elapsed() > patience {
            return Err(io::Error::other(format!(
                "no frame moved for {patience:?}: of {each} each way, {} went to rank {behind} \
                 and {} came from it",
                sent[behind], received[behind]
            )));
        }
        host.progress();
        if !host.wait_for_frame(Duration::from_micros(200)) {
            thread::yield_now();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::sync::{Arc, Barrier, Mutex};

    use super::*;

    type Queue = VecDeque<Vec<u8>>;
    /// What `try_send` does with a frame that it accepts.
    type Push = fn(&mut Queue, &[u8]);

    struct Wire {
        queues: [Mutex<Queue>; 2],
        gathered: [Mutex<Vec<u8>>; 2],
        barrier: Barrier,
        capacity: usize,
        push: Push,
    }

    struct End(usize, Arc<Wire>);

    impl Host for End {
        fn rank(&self) -> usize {
            self.0
        }

        fn size(&self) -> usize {
            2
        }

        fn allgather(&self, mine: &[u8]) -> io::Result<Vec<u8>> {
            *self.1.gathered[self.0].lock().unwrap() = mine.to_vec();
            self.1.barrier.wait();
            let all =
                self.1.gathered.iter().flat_map(|part| part.lock().unwrap().clone()).collect();
            self.1.barrier.wait();
            Ok(all)
        }

        fn try_send(&self, to: usize, frame: &[u8]) -> io::Result<bool> {
            let queue = &mut self.1.queues[to].lock().unwrap();
            Ok((queue.len() < self.1.capacity).then(|| (self.1.push)(queue, frame)).is_some())
        }

        fn try_receive(&self, frame: &mut Vec<u8>) -> io::Result<Option<usize>> {
            let next = self.1.queues[self.0].lock().unwrap().pop_front();
            Ok(next.map(|next| *frame = next).map(|()| 1 - self.0))
        }

        fn allows_second_thread(&self) -> bool {
            false
        }
    }

    fn outcomes(patience: Duration, capacity: usize, push: Push) -> [Result<()>; 2] {
        let (queues, gathered) = Default::default();
        let wire = Arc::new(Wire { queues, gathered, barrier: Barrier::new(2), capacity, push });
        [0, 1]
            .map(|rank| End(rank, wire.clone()))
            .map(|end| thread::spawn(move || check(&end, patience)))
            .map(|rank| rank.join().unwrap())
    }

    #[test]
    fn a_host_that_pushes_back_passes() {
        let push: Push = |queue, frame| queue.push_back(frame.into());
        assert!(outcomes(Duration::from_secs(60), 4, push).iter().all(Result::is_ok));
    }

    #[test]
    fn reordered_cut_and_dropped_frames_are_named_on_both_ranks() {
        let faults: [(Push, &str); 3] = [
            (|queue, frame| queue.push_front(frame.into()), "overtaken"),
            (|queue, frame| queue.push_back(frame[..frame.len().min(32 << 10)].into()), "32768"),
            (|queue, frame| queue.extend((queue.len() < 4).then(|| frame.into())), "frame"),
        ];
        for (push, symptom) in faults {
            for outcome in outcomes(Duration::from_millis(500), usize::MAX, push) {
                let message = outcome.unwrap_err().to_string();
                assert!(message.contains("faulty") && message.contains(symptom), "{message}");
            }
        }
    }
}
