//! Exclusive locks on exact ranges of the global array.
//!
//! Each rank keeps a table of the claims, granted or waiting, that touch its part, in order of
//! arrival. A rank that wants a range locks the tables of all its owners, by ascending rank, and
//! enters the claim in all of them at once: granted everywhere, or waiting everywhere. So a waiter
//! holds nothing, and ranges that span ranks cannot deadlock. Whoever removes a claim wakes the
//! waiters that it alone held up in that table, and they try again.
//!
//! A rank first retries a few times without entering its claim. Handing a range over costs ten
//! times a short hold, so a holder that comes straight back is best left to go on for a moment.
//!
//! A *polite* waiter also lets earlier overlapping waiters go first, so that a wide range is not
//! starved by narrow ones. That must not add a deadlock: a rank that already holds a range is never
//! polite, and no one is for longer than [`PATIENCE`].

use std::cell::RefCell;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};

use super::layout::Span;
use crate::raw::{self, Assertions};
use crate::{Error, ErrorClass, LockKind, OpenWindow, Plain, Result, Signal, Window, World};

/// The most read-write regions of one memory group that a rank can hold at once.
pub const MAX_LOCKED_REGIONS: usize = 256;

/// The pauses between the tries that come before a claim is entered.
const BACK_OFF_MICROS: [u64; 3] = [4, 8, 16];
const PATIENCE: Duration = Duration::from_millis(50);
/// The notification counter that tells a waiter to try again.
const WAKE_UPS: usize = 0;

const CLAIMS_AT: usize = size_of::<u64>();

const GRANTED: u32 = 0;
const WAITING: u32 = 1;
const WAITING_POLITELY: u32 = 2;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Claim {
    start: u64,
    end: u64,
    rank: u32,
    state: u32,
}

impl Claim {
    fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// A rank's claims never overlap, so the start tells them apart.
    fn is(&self, other: &Self) -> bool {
        (self.rank, self.start) == (other.rank, other.start)
    }
}

/// A copy of one rank's table. In the window, a count comes before the claims.
#[derive(Default)]
struct Table(Vec<Claim>);

impl Table {
    /// Where `claim` is in line, or else the end of the line.
    fn place_of(&self, claim: &Claim) -> usize {
        self.0.iter().position(|other| other.is(claim)).unwrap_or(self.0.len())
    }

    fn holds_up(&self, waiter: &Claim) -> bool {
        let mut defers = waiter.state == WAITING_POLITELY;
        self.0.iter().any(|other| {
            if other.is(waiter) {
                defers = false;
                return false;
            }
            other.overlaps(waiter) && (other.state == GRANTED || defers)
        })
    }
}

pub(super) struct RangeLocks {
    tables: Window<'static, u8>,
    state: RefCell<State>,
}

/// The vectors keep their capacity, so that a steady loop allocates nothing.
#[derive(Default)]
struct State {
    held: Vec<Claim>,
    /// Copies of the tables that are being changed.
    copies: Vec<Table>,
    /// The wake-ups that came before the last try. A later one may be stale, which costs a try.
    wake_ups: u64,
}

impl RangeLocks {
    pub fn new(ranks: &World) -> Result<Self> {
        let bytes = CLAIMS_AT + size_of::<Claim>() * ranks.size() * MAX_LOCKED_REGIONS;
        Ok(Self { tables: ranks.allocate(bytes)?, state: RefCell::default() })
    }

    pub fn free(self) -> Result<()> {
        self.tables.free()
    }

    /// Waits for `span`, which is not empty. Wake-ups come on a counter of `data`, which is open to
    /// every rank.
    pub fn acquire(&self, data: &OpenWindow<impl Plain>, span: Span) -> Result<()> {
        let State { held, copies, wake_ups } = &mut *self.state.borrow_mut();
        let mut claim = self.claim(span, if held.is_empty() { WAITING_POLITELY } else { WAITING });
        if let Some(Claim { start, end, .. }) = held.iter().find(|other| other.overlaps(&claim)) {
            let range = span.start..span.end;
            return Err(Error::new(
                ErrorClass::RmaSync,
                format!(
                    "the read-write region {range:?} overlaps {start}..{end}, which this rank holds, and would wait for itself"
                ),
            ));
        }
        if held.len() == MAX_LOCKED_REGIONS {
            return Err(Error::new(
                ErrorClass::NoMem,
                format!(
                    "this rank already holds {MAX_LOCKED_REGIONS} read-write regions, which is the limit"
                ),
            ));
        }
        let (mut pauses, mut polite_until) = (BACK_OFF_MICROS.iter(), None);
        loop {
            let pause = pauses.next();
            if self.try_claim(claim, pause.is_none(), span, copies)? {
                held.push(claim);
                return Ok(());
            }
            if let Some(&pause) = pause {
                data.wait_counter_within(WAKE_UPS, u64::MAX, Duration::from_micros(pause))?;
                *wake_ups = data.counter(WAKE_UPS)?;
                continue;
            }
            let patience = (claim.state == WAITING_POLITELY).then(|| {
                let now = Instant::now();
                polite_until.get_or_insert(now + PATIENCE).saturating_duration_since(now)
            });
            match patience {
                None => data.wait_counter(WAKE_UPS, *wake_ups + 1)?,
                Some(limit) if data.wait_counter_within(WAKE_UPS, *wake_ups + 1, limit)? => {}
                Some(_) => claim.state = WAITING,
            }
            *wake_ups = data.counter(WAKE_UPS)?;
        }
    }

    /// Enters a claim in the tables of all its owners: as granted if none holds it up, else as
    /// waiting if it `queues`.
    #[inline(always)]
    fn try_claim(
        &self,
        waiting: Claim,
        queues: bool,
        span: Span,
        copies: &mut Vec<Table>,
    ) -> Result<bool> {
        let (granted, mut is_granted) = (Claim { state: GRANTED, ..waiting }, true);
        for (index, owner) in span.owners().enumerate() {
            if index == copies.len() {
                copies.push(Table::default());
            }
            self.load(owner, self.lock_and_count(owner)?, &mut copies[index])?;
            is_granted &= !copies[index].holds_up(&waiting);
        }
        if !is_granted && !queues {
            return span.owners().try_for_each(|owner| self.tables().unlock(owner)).map(|()| false);
        }
        let claim = if is_granted { &granted } else { &waiting };
        for (owner, table) in span.owners().zip(copies) {
            let place = table.place_of(claim);
            self.store(owner, place, std::slice::from_ref(claim))?;
            self.unlock_with_count(owner, table.0.len().max(place + 1))?;
        }
        Ok(is_granted)
    }

    pub fn release(&self, data: &OpenWindow<impl Plain>, span: Span) -> Result<()> {
        let State { held, copies, .. } = &mut *self.state.borrow_mut();
        let (claim, table) = (self.claim(span, GRANTED), &mut copies[0]);
        held.retain(|other| !other.is(&claim));
        for owner in span.owners() {
            let count = self.lock_and_count(owner)?;
            if count == 1 {
                self.unlock_with_count(owner, 0)?;
                continue;
            }
            self.load(owner, count, table)?;
            let place = table.place_of(&claim);
            table.0.remove(place);
            self.store(owner, place, &table.0[place..])?;
            self.unlock_with_count(owner, count - 1)?;
            for waiter in table.0.iter().filter(|other| other.overlaps(&claim)) {
                if !table.holds_up(waiter) {
                    data.notify(waiter.rank as usize, Signal::Counter(WAKE_UPS))?;
                }
            }
        }
        Ok(())
    }

    /// The raw layer, since a claim takes each table's lock only once it has read the one before.
    #[inline(always)]
    fn tables(&self) -> &raw::Window {
        // SAFETY: every lock taken here is released in the same call, unless a rank is lost.
        unsafe { self.tables.raw() }
    }

    #[inline(always)]
    fn read<T: Pod>(&self, to: &mut [T], owner: usize, at: usize) -> Result<()> {
        let (address, len) = (to.as_mut_ptr().cast(), size_of_val(to));
        // SAFETY: any bytes are a `T`, and nothing writes to the slice once the wait has ended.
        self.tables().fetch_blocking(
            #[inline(always)]
            |tables| unsafe { tables.get_bytes(address, len, owner, at) },
        )
    }

    #[inline(always)]
    fn write<T: Pod>(&self, from: &[T], owner: usize, at: usize) -> Result<()> {
        // SAFETY: the slice is readable, and a put is done with it when the call returns.
        unsafe { self.tables().put_bytes(from.as_ptr().cast(), size_of_val(from), owner, at) }
    }

    /// The lock is held for certain once the count has come.
    #[inline(always)]
    fn lock_and_count(&self, owner: usize) -> Result<usize> {
        self.tables().lock(LockKind::Exclusive, owner, Assertions::empty())?;
        let mut count = [0_u64];
        self.read(&mut count, owner, 0)?;
        Ok(count[0] as usize)
    }

    #[inline(always)]
    fn load(&self, owner: usize, count: usize, Table(claims): &mut Table) -> Result<()> {
        claims.resize(count, Claim::zeroed());
        if count == 0 { Ok(()) } else { self.read(claims, owner, CLAIMS_AT) }
    }

    #[inline(always)]
    fn store(&self, owner: usize, place: usize, claims: &[Claim]) -> Result<()> {
        self.write(claims, owner, CLAIMS_AT + size_of::<Claim>() * place)
    }

    #[inline(always)]
    fn unlock_with_count(&self, owner: usize, count: usize) -> Result<()> {
        self.write(&[count as u64], owner, 0)?;
        self.tables().unlock(owner)
    }

    fn claim(&self, span: Span, state: u32) -> Claim {
        Claim {
            start: span.start as u64,
            end: span.end as u64,
            rank: self.tables.rank() as u32,
            state,
        }
    }
}
