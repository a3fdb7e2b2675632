//! A host's own traffic moves while the program waits or polls in the engine.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use transom::raw::Request;
use transom::{Host, JobHost, LockKind, Result, World};

/// A host that always has traffic, and counts how often it is moved.
struct Busy(JobHost, Arc<AtomicUsize>);

impl Host for Busy {
    fn rank(&self) -> usize {
        self.0.rank()
    }
    fn size(&self) -> usize {
        self.0.size()
    }
    fn allgather(&self, mine: &[u8]) -> io::Result<Vec<u8>> {
        self.0.allgather(mine)
    }
    fn try_send(&self, to: usize, frame: &[u8]) -> io::Result<bool> {
        self.0.try_send(to, frame)
    }
    fn try_receive(&self, frame: &mut Vec<u8>) -> io::Result<Option<usize>> {
        self.0.try_receive(frame)
    }
    fn allows_second_thread(&self) -> bool {
        false
    }
    fn progress(&self) {
        self.1.fetch_add(1, Relaxed);
    }
    fn needs_progress(&self) -> bool {
        true
    }
}

#[test]
fn every_kind_of_slow_loop_and_every_turn_of_a_wait_moves_the_host() -> Result<()> {
    let calls = Arc::new(AtomicUsize::new(0));
    let world = World::from_host(Busy(JobHost::from_env()?, calls.clone()))?;
    let (open, mut window) = (world.allocate::<u64>(1)?.into_open()?, world.allocate::<u8>(1)?);
    let (engine, own) = (world.raw().engine(), world.group());
    for kind in 0..8 {
        let before = calls.load(Relaxed);
        for _ in 0..200 {
            std::thread::sleep(Duration::from_micros(10));
            match kind {
                0 => open.flush(0),
                1 => open.load(0, 0).map(drop),
                2 => open.sync(),
                3 => engine.wait(Request::DONE),
                4 => window.fence(|_| Ok(())),
                5 => window.pscw(own, own, |_| Ok(())),
                6 => window.lock(LockKind::Shared, 0, |_| Ok(())),
                _ => window.wait_counter(0, 0),
            }?;
        }
        assert!(calls.load(Relaxed) - before >= 50, "a loop of kind {kind} leaves the host alone");
    }
    let (before, mut looks) = (calls.load(Relaxed), 0);
    engine.wait_until("nothing", None, || {
        looks += 1;
        looks > 2_000
    })?;
    assert!(calls.load(Relaxed) - before >= 900);
    Ok(())
}
