//! Frames in flight on a virtual clock, and whose turn it is to run.
//!
//! When ranks take turns, a poll that finds nothing puts its rank to sleep until a virtual time: that
//! of its next frame, or the end of a nap that doubles while nothing happens. The earliest sleeper
//! runs next. Nothing else hands over, so how long the engine spins between polls does not matter.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The usual delay of a frame is up to this many ticks.
const LATENCY: u64 = 16;
/// One frame in `STRAGGLERS` may take `STRAGGLERS` times as long.
const STRAGGLERS: u64 = 16;
/// It is so much longer for every 32 ranks, or a large job would spend its time on idle polls.
const LONGEST_NAP: u64 = LATENCY * STRAGGLERS;
const LARGEST_QUEUE: u64 = 4;

pub(super) struct Network {
    state: Mutex<State>,
    /// By rank: signalled when it is that rank's turn, or there is news for it.
    bells: Vec<Condvar>,
    take_turns: bool,
    patience: Duration,
    began: Instant,
}

struct State {
    random: fastrand::Rng,
    now: u64,
    ranks: Vec<Rank>,
    /// The pairs, as (source, destination), that have frames in flight.
    links: HashMap<(usize, usize), Link>,
    /// Frames that a link holds.
    capacity: u64,
    frames_sent: u64,
    /// Ranks still starting their engines. They use sockets, so they all run at once.
    starting: usize,
    /// (wake-up time, rank) of those that wait for their turn.
    sleepers: BTreeSet<(u64, usize)>,
    running: Option<usize>,
    /// The start-up allgathers, in order.
    gathers: Vec<Gather>,
    dead: Option<usize>,
    has_any_left: bool,
    last_frame: Instant,
    deadlocked: bool,
    refusals: u64,
    schedule: u64,
}

#[derive(Default)]
struct Rank {
    /// (arrival time, serial number) to (source, frame).
    inbox: BTreeMap<(u64, u64), (usize, Vec<u8>)>,
    wakes_at: Option<u64>,
    nap: u64,
    gathers: usize,
    entered: bool,
    gone: bool,
}

#[derive(Default)]
struct Link {
    in_flight: u64,
    last_arrival: u64,
    refused: bool,
}

struct Gather {
    bytes: Vec<u8>,
    missing: usize,
}

impl Network {
    pub fn new(ranks: usize, seed: u64, take_turns: bool, patience: Duration) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let state = State {
            capacity: random.u64(1..=LARGEST_QUEUE),
            random,
            now: 0,
            ranks: (0..ranks).map(|_| Rank::default()).collect(),
            links: HashMap::new(),
            frames_sent: 0,
            starting: ranks,
            sleepers: BTreeSet::new(),
            running: None,
            gathers: Vec::new(),
            dead: None,
            has_any_left: false,
            last_frame: Instant::now(),
            deadlocked: false,
            refusals: 0,
            schedule: 0,
        };
        let bells = (0..ranks).map(|_| Condvar::new()).collect();
        Self { state: Mutex::new(state), bells, take_turns, patience, began: Instant::now() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_while<'a>(
        &self,
        rank: usize,
        state: MutexGuard<'a, State>,
        waiting: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'a, State> {
        self.bells[rank].wait_while(state, waiting).unwrap_or_else(PoisonError::into_inner)
    }

    pub fn allgather(&self, rank: usize, mine: &[u8]) -> io::Result<Vec<u8>> {
        let mut state = self.lock();
        let (round, ranks) = (state.ranks[rank].gathers, state.ranks.len());
        state.ranks[rank].gathers += 1;
        if round == state.gathers.len() {
            state.gathers.push(Gather { bytes: vec![0; ranks * mine.len()], missing: ranks });
        }
        let gather = &mut state.gathers[round];
        gather.bytes[rank * mine.len()..][..mine.len()].copy_from_slice(mine);
        gather.missing -= 1;
        if gather.missing == 0 {
            self.bells.iter().for_each(Condvar::notify_all);
        }
        let state = self.wait_while(rank, state, |state| {
            state.gathers[round].missing > 0 && state.dead.is_none()
        });
        match state.dead {
            Some(dead) => Err(io::Error::other(format!("rank {dead} failed to start"))),
            None => Ok(state.gathers[round].bytes.clone()),
        }
    }

    pub fn try_send(&self, from: usize, to: usize, frame: &[u8]) -> bool {
        let state = &mut *self.lock();
        if state.ranks[to].gone {
            return true;
        }
        let link = state.links.entry((from, to)).or_default();
        // Start-up is not on the schedule, so it must not draw from the seed.
        if state.starting == 0 {
            if link.in_flight >= state.capacity {
                // How often the engine retries depends on the clock, so retries do not count.
                state.refusals += u64::from(!std::mem::replace(&mut link.refused, true));
                return false;
            }
            let straggles = state.random.u64(..STRAGGLERS) == 0;
            let delay = state.random.u64(1..=LATENCY * if straggles { STRAGGLERS } else { 1 });
            link.last_arrival = link.last_arrival.max(state.now + delay);
        }
        link.in_flight += 1;
        let arrival = link.last_arrival;
        state.frames_sent += 1;
        state.last_frame = Instant::now();
        state.ranks[to].inbox.insert((arrival, state.frames_sent), (from, frame.to_vec()));
        state.ranks[from].nap = 0;
        self.rouse(state, to, arrival);
        true
    }

    pub fn try_receive(&self, rank: usize, frame: &mut Vec<u8>) -> Option<usize> {
        let mut state = self.lock();
        let next_arrival = state.ranks[rank].inbox.first_key_value().map(|(key, _)| key.0);
        if state.starting == 0 && next_arrival.is_none_or(|arrival| arrival > state.now) {
            if self.take_turns {
                let longest = LONGEST_NAP * state.ranks.len().div_ceil(32) as u64;
                let nap = (state.ranks[rank].nap * 2).clamp(LATENCY, longest);
                state.ranks[rank].nap = nap;
                let nap_ends = state.now + state.random.u64(1..=nap);
                state.sleep(rank, nap_ends.min(next_arrival.unwrap_or(u64::MAX)));
                state = self.await_turn(rank, state);
            } else {
                state.now += LATENCY / 2;
            }
        }
        let state = &mut *state;
        let due = state.ranks[rank].inbox.first_entry().filter(|due| due.key().0 <= state.now)?;
        let source;
        (source, *frame) = due.remove();
        state.ranks[rank].nap = 0;
        if state.starting == 0 {
            let pair = (source * state.ranks.len() + rank) as u64;
            state.schedule = fastrand::Rng::with_seed(state.schedule ^ pair).u64(..);
        }
        self.make_room(state, source, rank);
        Some(source)
    }

    /// Takes one frame off a link's count.
    fn make_room(&self, state: &mut State, from: usize, to: usize) {
        let link = state.links.get_mut(&(from, to)).expect("a frame in flight has a link");
        link.in_flight -= 1;
        let refused = std::mem::take(&mut link.refused);
        if link.in_flight == 0 {
            state.links.remove(&(from, to));
        }
        if refused {
            self.rouse(state, from, state.now + 1);
        }
    }

    /// Lets `rank` look at the network no later than `time`.
    fn rouse(&self, state: &mut State, rank: usize, time: u64) {
        if state.starting > 0 || !self.take_turns {
            self.bells[rank].notify_all();
        } else if let Some(later) = state.ranks[rank].wakes_at.filter(|&later| later > time) {
            state.sleepers.remove(&(later, rank));
            state.sleep(rank, time);
        }
    }

    pub fn wait_for_frame(&self, rank: usize, limit: Duration) {
        let state = self.lock();
        // When ranks take turns, the next poll does the waiting.
        if (state.starting > 0 || !self.take_turns) && state.ranks[rank].inbox.is_empty() {
            drop(self.bells[rank].wait_timeout(state, limit));
        }
    }

    /// Hands over to the earliest sleeper, and returns when that is `rank`.
    fn await_turn<'a>(
        &'a self,
        rank: usize,
        mut state: MutexGuard<'a, State>,
    ) -> MutexGuard<'a, State> {
        if let Some(next) = state.wake_earliest().filter(|&next| next != rank) {
            // Rung outside the mutex, which the woken rank needs at once.
            drop(state);
            self.bells[next].notify_all();
            state = self.lock();
        }
        self.wait_while(rank, state, |state| state.running != Some(rank))
    }

    /// `rank` has started its engine. Returns when all have, and it may run.
    pub fn enter(&self, rank: usize) {
        let mut state = self.lock();
        state.ranks[rank].entered = true;
        state.starting -= 1;
        state.last_frame = Instant::now();
        if state.starting == 0 {
            state.gathers.clear();
        }
        if self.take_turns {
            state.sleep(rank, 0);
            drop(self.await_turn(rank, state));
        }
    }

    /// `rank` will make no more calls.
    pub fn leave(&self, rank: usize) {
        let state = &mut *self.lock();
        (state.ranks[rank].gone, state.has_any_left) = (true, true);
        if !state.ranks[rank].entered {
            state.starting -= 1;
        }
        for (source, _) in std::mem::take(&mut state.ranks[rank].inbox).into_values() {
            self.make_room(state, source, rank);
        }
        if let Some(next) = state.wake_earliest() {
            self.bells[next].notify_all();
        }
    }

    /// Whether some rank has left, while none has failed.
    pub fn has_lost_a_peer(&self) -> bool {
        let state = self.lock();
        state.has_any_left && state.dead.is_none()
    }

    /// The virtual time, which moves as ranks poll.
    pub fn now(&self) -> u64 {
        self.lock().now
    }

    /// Microseconds, which are ticks when ranks take turns.
    pub fn clock(&self) -> u64 {
        if self.take_turns { self.lock().now } else { self.began.elapsed().as_micros() as u64 }
    }

    /// `rank` has failed.
    pub fn kill(&self, rank: usize) {
        self.lock().dead.get_or_insert(rank);
        self.bells.iter().for_each(Condvar::notify_all);
    }

    /// A failed rank. In a deadlock, a neighbour of `asking` is named, which ends every wait.
    pub fn dead_rank(&self, asking: usize) -> Option<usize> {
        let mut state = self.lock();
        if state.dead.is_none() && state.starting == 0 && state.last_frame.elapsed() > self.patience
        {
            state.deadlocked = true;
            state.dead = Some((asking + 1) % state.ranks.len());
        }
        state.dead
    }

    /// The number of refused frames, the schedule's digest, and whether the ranks deadlocked.
    pub fn outcome(&self) -> (u64, u64, bool) {
        let state = self.lock();
        (state.refusals, state.schedule, state.deadlocked)
    }
}

impl State {
    fn sleep(&mut self, rank: usize, until: u64) {
        self.ranks[rank].wakes_at = Some(until);
        self.sleepers.insert((until, rank));
    }

    /// Gives the turn to the earliest sleeper, once start-up is over.
    fn wake_earliest(&mut self) -> Option<usize> {
        self.running = None;
        if self.starting == 0 {
            let (time, rank) = self.sleepers.pop_first()?;
            self.now = self.now.max(time);
            self.ranks[rank].wakes_at = None;
            self.running = Some(rank);
        }
        self.running
    }
}
