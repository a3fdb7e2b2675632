//! A host of two threads that can break one rule, to show that the check finds each.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::{Barrier, Mutex};
use std::time::Duration;
use std::{io, thread};

use transom::Result;
use transom::raw::{Completion, Direction, Host, MAX_FRAME, OneSided, RemoteKey, RemoteTransfer};

/// More frames than the exchange of many lengths ever has under way.
const CAPACITY: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    HasNoBound,
    GathersBackwards,
    WantsShortFrames,
    ReversesFrames,
    CutsFrames,
    AppendsToTheBuffer,
    NamesTheWrongSource,
    LosesFramesWhenFull,
    DropsTheOldestWhenFull,
    KeepsRefusedFrames,
    SeesAFalseDeath,
    FreesBuffersEarly,
    CompletesWritesEarly,
    CompletesReadsEarly,
    CompletesTwice,
    NeverCompletes,
    WritesTooMuch,
}

#[derive(Default)]
struct Side {
    inbox: Mutex<VecDeque<Vec<u8>>>,
    gathered: Mutex<Vec<u8>>,
    /// The last to start is the first to complete, each in two steps.
    transfers: Mutex<Vec<(Pending, bool)>>,
}

#[derive(Clone)]
struct Pending {
    id: u64,
    direction: Direction,
    from: usize,
    to: usize,
    len: usize,
    copied: Option<Vec<u8>>,
}

struct End {
    rank: usize,
    fault: Fault,
    sides: &'static [Side; 2],
    barrier: &'static Barrier,
}

impl Host for End {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        2
    }

    fn allgather(&self, mine: &[u8]) -> io::Result<Vec<u8>> {
        *self.sides[self.rank].gathered.lock().unwrap() = mine.to_vec();
        self.barrier.wait();
        let order = if self.fault == Fault::GathersBackwards { [1, 0] } else { [0, 1] };
        let all = order.map(|rank| self.sides[rank].gathered.lock().unwrap().clone()).concat();
        self.barrier.wait();
        Ok(all)
    }

    fn try_send(&self, to: usize, frame: &[u8]) -> io::Result<bool> {
        let mut queue = self.sides[to].inbox.lock().unwrap();
        let is_full = queue.len() >= CAPACITY;
        match self.fault {
            Fault::HasNoBound => {}
            Fault::LosesFramesWhenFull if is_full => return Ok(true),
            Fault::DropsTheOldestWhenFull if is_full => drop(queue.pop_front()),
            Fault::KeepsRefusedFrames if is_full => {
                queue.push_back(frame.into());
                return Ok(false);
            }
            _ if is_full => return Ok(false),
            _ => {}
        }
        match self.fault {
            Fault::ReversesFrames => queue.push_front(frame.into()),
            Fault::CutsFrames => queue.push_back(frame[..frame.len().min(32 << 10)].into()),
            _ => queue.push_back(frame.into()),
        }
        Ok(true)
    }

    fn try_receive(&self, frame: &mut Vec<u8>) -> io::Result<Option<usize>> {
        let Some(next) = self.sides[self.rank].inbox.lock().unwrap().pop_front() else {
            return Ok(None);
        };
        if self.fault != Fault::AppendsToTheBuffer {
            frame.clear();
        }
        frame.extend(next);
        Ok(Some(if self.fault == Fault::NamesTheWrongSource { self.rank } else { 1 - self.rank }))
    }

    fn allows_second_thread(&self) -> bool {
        false
    }

    fn max_frame(&self) -> usize {
        MAX_FRAME - usize::from(self.fault == Fault::WantsShortFrames)
    }

    fn one_sided(&self) -> Option<&dyn OneSided> {
        Some(self)
    }

    fn dead_rank(&self) -> Option<usize> {
        (self.fault == Fault::SeesAFalseDeath).then_some(1)
    }
}

// SAFETY: the check keeps its memory for ever after it has found a fault.
unsafe impl OneSided for End {
    fn lengths(&self) -> RangeInclusive<usize> {
        100..=50_000
    }

    unsafe fn register(&self, base: *mut u8, _len: usize) -> io::Result<RemoteKey> {
        Ok([base.expose_provenance() as u64, 0])
    }

    fn deregister(&self, _key: RemoteKey) {}

    unsafe fn try_start(&self, transfer: &RemoteTransfer) -> io::Result<bool> {
        let &RemoteTransfer { id, direction, key, offset, buffer, mut len, .. } = transfer;
        let (local, remote) = (buffer.expose_provenance(), key[0] as usize + offset);
        let (from, to) =
            if direction == Direction::Write { (local, remote) } else { (remote, local) };
        len += usize::from(self.fault == Fault::WritesTooMuch && direction == Direction::Write);
        let pending = Pending { id, direction, from, to, len, copied: None };
        self.sides[self.rank].transfers.lock().unwrap().push((pending, false));
        Ok(true)
    }

    fn try_complete(&self) -> io::Result<Option<Completion>> {
        let mut transfers = self.sides[self.rank].transfers.lock().unwrap();
        let Some((mut pending, has_left)) = transfers.pop() else { return Ok(None) };
        let (from, to) = (
            std::ptr::with_exposed_provenance::<u8>(pending.from),
            std::ptr::with_exposed_provenance_mut::<u8>(pending.to),
        );
        // SAFETY: the check leaves a gap behind each range.
        let load = || unsafe { std::slice::from_raw_parts(from, pending.len) }.to_vec();
        let (id, is_write) = (pending.id, pending.direction == Direction::Write);
        if is_write && !has_left {
            pending.copied = (self.fault != Fault::FreesBuffersEarly).then(load);
            transfers.push((pending, true));
            return Ok(Some(Completion::Local(id)));
        }
        match self.fault {
            Fault::CompletesWritesEarly if is_write => {}
            Fault::CompletesReadsEarly if !is_write => {}
            Fault::NeverCompletes if id == 5 => return Ok(None),
            // SAFETY: the check leaves a gap behind each range.
            _ => unsafe {
                to.copy_from(pending.copied.clone().unwrap_or_else(load).as_ptr(), pending.len)
            },
        }
        if self.fault == Fault::CompletesTwice {
            transfers.push((pending, true));
        }
        Ok(Some(Completion::Remote(id)))
    }

    fn stop(&self) {}
}

fn outcomes(fault: Fault, patience: Duration) -> [Result<bool>; 2] {
    let (sides, barrier) = (&*Box::leak(Box::default()), &*Box::leak(Box::new(Barrier::new(2))));
    [0, 1]
        .map(|rank| {
            thread::spawn(move || super::check(&End { rank, fault, sides, barrier }, patience))
        })
        .map(|rank| rank.join().unwrap())
}

#[test]
fn a_sound_host_passes_and_one_without_a_bound_is_noted() {
    for (fault, is_bounded) in [(Fault::None, true), (Fault::HasNoBound, false)] {
        assert_eq!(outcomes(fault, Duration::from_secs(60)).map(Result::unwrap), [is_bounded; 2]);
    }
}

#[test]
fn each_broken_rule_is_named_on_both_ranks() {
    let faults = [
        (Fault::GathersBackwards, "allgather"),
        (Fault::WantsShortFrames, "max_frame"),
        (Fault::ReversesFrames, "overtaken"),
        (Fault::CutsFrames, "32768 bytes"),
        (Fault::AppendsToTheBuffer, "changed"),
        (Fault::NamesTheWrongSource, "never sent"),
        (Fault::LosesFramesWhenFull, "lost"),
        (Fault::DropsTheOldestWhenFull, "lost"),
        (Fault::KeepsRefusedFrames, "repeated"),
        (Fault::SeesAFalseDeath, "alive"),
        (Fault::FreesBuffersEarly, "too late"),
        (Fault::CompletesWritesEarly, "without its data"),
        (Fault::CompletesReadsEarly, "without its data"),
        (Fault::CompletesTwice, "no transfer"),
        (Fault::NeverCompletes, "23 completed"),
        (Fault::WritesTooMuch, "beyond its range"),
    ];
    for (fault, symptom) in faults {
        let outcomes = outcomes(fault, Duration::from_secs(1));
        for message in outcomes.map(|outcome| outcome.unwrap_err().to_string()) {
            assert!(
                message.contains("faulty") && message.contains(symptom),
                "{fault:?}: {message}"
            );
        }
    }
}
