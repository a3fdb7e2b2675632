//! Short messages between the PEs of a team, for its collectives.
//!
//! Each PE's window has a ring of slots for each sender. A slot starts with a [`Header`] that is
//! written last, so the receiver watches the very cache line that brings the data. Headers also say
//! how far their sender has read the other way; only where traffic is one-way does that take a
//! store of its own, after every half of the ring. A sender therefore always learns of half a ring
//! of room, and no collective sends one peer more than that.
//!
//! A header names its routine and a digest of the arguments, so PEs in different collectives get an
//! error. A PE whose collective fails abandons the window, which ends the waits of the others.

use super::segment::Segment;
use crate::raw::algorithms::Exchange;
use crate::raw::{Communicator, ErrorClass, Hints, Signal, TableKind, Window, racing_copy};
use crate::{Error, Result};
use bytemuck::{Pod, Zeroable, must_cast};
use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, TryLockError};

const SLOT: usize = 1024;
const SLOTS: u64 = 8;
/// The longest message.
pub(super) const MAX_MESSAGE: usize = SLOT - size_of::<Header>();
/// One peer's share of the window: its slots, then how many of our messages it has read.
const SHARE: usize = READ_COUNT + 128;
const READ_COUNT: usize = SLOT * SLOTS as usize;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    /// The low bits of the message's number, counting from 1.
    number: u8,
    /// The low bits of how many messages the sender has read from the receiver.
    read: u8,
    len: u16,
    /// The routine in the low byte, and the digest of its arguments.
    call: u32,
}

/// The collective that a message belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Routine {
    Sync,
    Broadcast,
    Collect,
    Alltoall,
    Reduce,
    Allocate,
    Reallocate,
    Free,
    Finalize,
}

impl Routine {
    /// In the order of the variants.
    const NAMES: [&str; 9] = [
        "sync",
        "broadcast",
        "collect",
        "alltoall",
        "reduce",
        "allocate",
        "reallocate",
        "free",
        "finalize",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Locks `state` for this collective, or fails if another thread's has it.
    #[inline]
    pub fn alone<T>(self, state: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
        match state.try_lock() {
            Ok(state) => Ok(state),
            Err(TryLockError::Poisoned(state)) => Ok(state.into_inner()),
            Err(TryLockError::WouldBlock) => Err(beside_another_thread(self)),
        }
    }
}

/// The messages passed with one peer so far.
#[derive(Clone, Default)]
struct Counts {
    sent: Cell<u64>,
    /// How many of those the peer is known to have read.
    read: Cell<u64>,
    received: Cell<u64>,
    /// How many of those the peer has been told are read.
    reported: Cell<u64>,
}

pub(super) struct Mailbox {
    segment: Segment,
    rank: usize,
    /// The error of the collective that failed, once one has.
    counts: Mutex<Result<Box<[Counts]>>>,
}

impl Mailbox {
    /// Collective.
    pub fn new(communicator: &Communicator) -> Result<Self> {
        let (rank, size) = (communicator.rank(), communicator.size());
        let window = Window::allocate_zeroed(communicator, size * SHARE, 1, &Hints::default())?;
        let counts = Mutex::new(Ok(vec![Counts::default(); size].into()));
        Ok(Self { segment: Segment::over(window)?, rank, counts })
    }

    /// Runs one collective, whose `arguments` all PEs must give alike. If it fails here, it and all
    /// later ones fail on every PE that waits for this one.
    #[inline]
    pub fn call<R>(
        &self,
        routine: Routine,
        arguments: &[usize],
        body: impl FnOnce(&Call<'_>) -> Result<R>,
    ) -> Result<R> {
        let mut state = routine.alone(&self.counts)?;
        let counts = state.as_deref().map_err(Error::clone)?;
        let mix = |digest: u64, &next| (digest ^ next as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let digest = (arguments.iter().fold(0, mix) >> 40) as u32;
        let call = Call { mailbox: self, counts, routine, signature: digest << 8 | routine as u32 };
        body(&call).inspect_err(|error| *state = Err(self.give_up(error)))
    }

    #[cold]
    fn give_up(&self, error: &Error) -> Error {
        self.abandon();
        Error::new(error.class(), format!("the team is unusable since this error: {error}"))
    }

    /// Ends the waits of the other PEs with an error.
    pub fn abandon(&self) {
        self.segment.window().abandon();
    }

    /// Whether this PE reaches the memory of `pe` by loads and stores.
    pub fn maps(&self, pe: usize) -> bool {
        self.segment.mapped(0, pe).is_some()
    }

    /// Whether every PE does so for every other.
    pub fn maps_all(&self) -> bool {
        self.segment.window().table() == TableKind::Direct
    }

    /// Collective.
    pub fn free(&self) -> Result<()> {
        self.segment.free()
    }
}

#[cold]
fn beside_another_thread(routine: Routine) -> Error {
    let name = routine.name();
    let message = format!("{name} was called while another thread is in a collective of that team");
    Error::new(ErrorClass::RmaSync, message)
}

/// One PE's side of one collective.
pub(super) struct Call<'m> {
    mailbox: &'m Mailbox,
    counts: &'m [Counts],
    routine: Routine,
    signature: u32,
}

impl Call<'_> {
    /// The other PEs, starting with the next, so that not all turn to the same one first.
    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank() + 1..self.size()).chain(0..self.rank())
    }

    /// Sends bytes that other PEs may be writing.
    ///
    /// # Safety
    /// `from` is readable for `len` bytes.
    pub unsafe fn send_from(&self, to: usize, from: *const u8, len: usize) -> Result<()> {
        assert!(len <= MAX_MESSAGE, "a message fits in a slot");
        let counts = &self.counts[to];
        let number = counts.sent.get() + 1;
        if number - counts.read.get() > SLOTS {
            counts.read.set(self.wait(to * SHARE + READ_COUNT, |read| read + SLOTS >= number)?);
        }
        counts.sent.set(number);
        // The last message received may still be in use.
        let read = counts.received.get().saturating_sub(1);
        counts.reported.set(read);
        if len > 0 {
            let offset = self.rank() * SHARE + slot(number) + size_of::<Header>();
            // SAFETY: the bytes fit in the slot, which lies in the window.
            unsafe { self.mailbox.segment.put(offset, from, len, to) }?;
        }
        let header = Header {
            number: number as u8,
            read: read as u8,
            len: len as u16,
            call: self.signature,
        };
        self.set_word(to, slot(number), must_cast(header))
    }

    /// Receives the next message from a PE, and returns where its bytes are and how many. They
    /// stay there until this PE receives from that one again.
    pub fn receive_in_place(&self, from: usize) -> Result<(*const u8, usize)> {
        let counts = &self.counts[from];
        let before = counts.received.get();
        if before - counts.reported.get() >= SLOTS / 2 {
            counts.reported.set(before);
            self.set_word(from, READ_COUNT, before)?;
        }
        let (number, offset) = (before + 1, from * SHARE + slot(before + 1));
        let header =
            self.wait(offset, |word| must_cast::<_, Header>(word).number == number as u8)?;
        let header: Header = must_cast(header);
        counts.received.set(number);
        let unread = (counts.sent.get() as u8).wrapping_sub(header.read);
        // A header that waited long in its slot can say less than is known already.
        counts.read.set(counts.read.get().max(counts.sent.get().saturating_sub(unread.into())));
        if header.call != self.signature || usize::from(header.len) > MAX_MESSAGE {
            return Err(self.mismatch(from, header.call));
        }
        Ok((self.mailbox.segment.local(offset + size_of::<Header>()), header.len.into()))
    }

    /// Receives a message of `len` bytes into memory that other PEs may be reading.
    ///
    /// # Safety
    /// `to` is writable for `len` bytes.
    pub unsafe fn receive_into(&self, from: usize, to: *mut u8, len: usize) -> Result<()> {
        let (message, found) = self.receive_in_place(from)?;
        if found != len {
            return Err(self.mismatch(from, self.signature));
        }
        // SAFETY: both are `len` bytes long.
        unsafe { racing_copy(to, message, len) };
        Ok(())
    }

    #[cold]
    fn mismatch(&self, from: usize, signature: u32) -> Error {
        let (mine, rank) = (self.routine.name(), self.rank());
        let theirs = match Routine::NAMES.get(usize::from(signature as u8)) {
            Some(&theirs) if theirs == mine => "it with other arguments",
            theirs => theirs.unwrap_or(&"another collective"),
        };
        let message =
            format!("PE {rank} of a team called {mine}, but its PE {from} called {theirs}");
        Error::new(ErrorClass::RmaSync, message)
    }

    /// Stores a word at `offset` in this PE's share of another's window, after all that was put.
    #[inline]
    fn set_word(&self, to: usize, offset: usize, value: u64) -> Result<()> {
        let signal = Signal::Set { displacement: self.rank() * SHARE + offset, value };
        self.mailbox.segment.window().notify(to, signal)
    }

    #[inline]
    fn wait(&self, offset: usize, holds: impl Fn(u64) -> bool) -> Result<u64> {
        // SAFETY: the offset is that of an aligned word in the window.
        let word = unsafe { AtomicU64::from_ptr(self.mailbox.segment.local(offset).cast()) };
        let ready = || holds(word.load(Ordering::Acquire));
        if !ready() {
            self.mailbox.segment.window().wait_until(self.routine.name(), None, ready)?;
        }
        Ok(word.load(Ordering::Acquire))
    }
}

fn slot(number: u64) -> usize {
    (number % SLOTS) as usize * SLOT
}

impl Exchange for Call<'_> {
    type Error = Error;

    #[inline]
    fn rank(&self) -> usize {
        self.mailbox.rank
    }

    #[inline]
    fn size(&self) -> usize {
        self.counts.len()
    }

    #[inline]
    fn send(&self, to: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: a slice is readable.
        unsafe { self.send_from(to, bytes.as_ptr(), bytes.len()) }
    }

    #[inline]
    fn receive(&self, from: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: a mutable slice is writable.
        unsafe { self.receive_into(from, bytes.as_mut_ptr(), bytes.len()) }
    }
}
