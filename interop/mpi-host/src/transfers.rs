//! One-sided transfers as single MPI messages, straight between a buffer and registered memory. The
//! owner of [`Transfers`] sees to it that MPI may be called.
//!
//! The origin sends a [`Request`], and the target posts the matching receive or send when it next
//! looks for frames. MPI keeps the order for each tag, so data need no name.

use crate::link::check;
use crate::sys::*;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::ops::{Range, RangeInclusive};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, ptr};
use transom_channel::{Completion, Direction, RemoteKey, RemoteTransfer, report_line};

/// Shorter data fit in a frame, and longer ones would not fit in a count.
pub(crate) const LENGTHS: RangeInclusive<usize> = 128 << 10..=1 << 30;
/// Each poll tests everything that is under way.
const MOST_UNDER_WAY: usize = 16;
/// How long a rank that gives up waits for messages that MPI has begun to move.
const TIME_TO_STOP: Duration = Duration::from_secs(1);

pub(crate) const REQUEST_TAG: c_int = 3;
const WRITTEN_TAG: c_int = 4;
const READ_TAG: c_int = 5;

/// What to do, the transfer's id, the key, the offset and the length.
pub(crate) type Request = [u64; 5];
const WRITE: u64 = 0;
const READ: u64 = 1;
/// The answer to a write whose data have arrived.
const DONE: u64 = 2;

/// The addresses behind each key. Its lock is never held across a call of MPI's.
#[derive(Default)]
pub(crate) struct Registry(Mutex<(u64, BTreeMap<u64, Range<usize>>)>);

impl Registry {
    fn lock(&self) -> MutexGuard<'_, (u64, BTreeMap<u64, Range<usize>>)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn insert(&self, base: *mut u8, len: usize) -> RemoteKey {
        let ((last, ranges), start) = (&mut *self.lock(), base.expose_provenance());
        *last += 1;
        ranges.insert(*last, start..start + len);
        [*last, 0]
    }

    pub fn remove(&self, [key, _]: RemoteKey) {
        self.lock().1.remove(&key);
    }

    fn find(&self, key: u64, offset: usize, len: usize) -> Option<*mut u8> {
        let range = self.lock().1.get(&key)?.clone();
        let fits = offset.checked_add(len)? <= range.len() && len <= *LENGTHS.end();
        fits.then(|| ptr::with_exposed_provenance_mut(range.start + offset))
    }
}

/// What follows when a send or a receive is complete.
enum Then {
    Nothing,
    Free(#[expect(dead_code, reason = "MPI reads it")] Box<Request>),
    Report(Completion),
    Answer { to: c_int, id: u64 },
}

struct Message {
    request: MPI_Request,
    is_receive: bool,
    then: Then,
}

pub(crate) struct Transfers {
    comm: MPI_Comm,
    under_way: Vec<Message>,
    is_abandoned: bool,
    pub completions: VecDeque<Completion>,
}

impl Transfers {
    pub fn new(comm: MPI_Comm) -> Self {
        Self { comm, under_way: Vec::new(), is_abandoned: false, completions: VecDeque::new() }
    }

    pub fn is_busy(&self) -> bool {
        !self.under_way.is_empty()
    }

    /// # Safety
    /// The buffer stays valid until its completion.
    pub unsafe fn try_start(&mut self, transfer: &RemoteTransfer) -> io::Result<bool> {
        if self.under_way.len() >= MOST_UNDER_WAY || self.is_abandoned {
            return Ok(false);
        }
        let &RemoteTransfer { id, direction, peer, key: [key, _], offset, buffer, len } = transfer;
        let (peer, request) = (peer as c_int, |what| [what, id, key, offset as u64, len as u64]);
        if direction == Direction::Write {
            self.send_request(peer, request(WRITE))?;
            self.send(buffer, len, peer, WRITTEN_TAG, Then::Report(Completion::Local(id)))?;
        } else {
            self.receive(buffer, len, peer, READ_TAG, Then::Report(Completion::Remote(id)))?;
            self.send_request(peer, request(READ))?;
        }
        Ok(true)
    }

    /// Does what another rank asks. It must be called before the next probe, which would otherwise
    /// find a write's data.
    pub fn handle(
        &mut self,
        registry: &Registry,
        source: c_int,
        request: Request,
    ) -> io::Result<()> {
        let [what, id, key, offset, len] = request;
        if self.is_abandoned {
            return Ok(());
        }
        if what == DONE {
            let remote = Completion::Remote(id);
            let is_its_send = |message: &&mut Message| matches!(message.then, Then::Report(Completion::Local(own)) if own == id);
            match self.under_way.iter_mut().find(is_its_send) {
                Some(send) => send.then = Then::Report(remote),
                None => self.completions.push_back(remote),
            }
            return Ok(());
        }
        let len = len as usize;
        let place = registry.find(key, offset as usize, len);
        let place = place.ok_or_else(|| {
            io::Error::other(format!("rank {source} named memory that is not registered"))
        })?;
        // SAFETY: the range is registered, and stays so until the origin has seen the transfer complete.
        unsafe {
            match what {
                WRITE => {
                    self.receive(place, len, source, WRITTEN_TAG, Then::Answer { to: source, id })
                }
                _ => self.send(place, len, source, READ_TAG, Then::Nothing),
            }
        }
    }

    fn send_request(&mut self, to: c_int, request: Request) -> io::Result<()> {
        let request = Box::new(request);
        // SAFETY: the message owns the box until it is complete.
        unsafe {
            self.send(
                request.as_ptr().cast(),
                size_of::<Request>(),
                to,
                REQUEST_TAG,
                Then::Free(request),
            )
        }
    }

    unsafe fn send(
        &mut self,
        data: *const u8,
        len: usize,
        to: c_int,
        tag: c_int,
        then: Then,
    ) -> io::Result<()> {
        let mut request = MPI_REQUEST_NULL;
        check(PMPI_Isend(data.cast(), len as c_int, MPI_BYTE, to, tag, self.comm, &mut request))?;
        self.under_way.push(Message { request, is_receive: false, then });
        Ok(())
    }

    unsafe fn receive(
        &mut self,
        data: *mut u8,
        len: usize,
        from: c_int,
        tag: c_int,
        then: Then,
    ) -> io::Result<()> {
        let mut request = MPI_REQUEST_NULL;
        check(PMPI_Irecv(data.cast(), len as c_int, MPI_BYTE, from, tag, self.comm, &mut request))?;
        self.under_way.push(Message { request, is_receive: true, then });
        Ok(())
    }

    /// Tests every message, and does what follows from those that are complete.
    pub fn advance(&mut self) -> io::Result<()> {
        for index in (0..self.under_way.len()).rev() {
            if self.under_way[index].is_complete()? {
                match self.under_way.swap_remove(index).then {
                    Then::Nothing | Then::Free(_) => {}
                    Then::Report(completion) => self.completions.push_back(completion),
                    Then::Answer { to, id } => self.send_request(to, [DONE, id, 0, 0, 0])?,
                }
            }
        }
        Ok(())
    }

    /// Cancels what can be cancelled, and waits a moment for the rest.
    pub fn cancel(&mut self) {
        for receive in self.under_way.iter_mut().filter(|message| message.is_receive) {
            // SAFETY: the request is live.
            unsafe { PMPI_Cancel(&mut receive.request) };
        }
        let began = Instant::now();
        while self.is_busy() && began.elapsed() < TIME_TO_STOP {
            self.under_way.retain_mut(|message| matches!(message.is_complete(), Ok(false)));
        }
    }

    /// Gives up the messages that are left. MPI cannot take back a receive that it has begun, so the
    /// process ends sooner than let one write to memory that is no longer the window's or the fetch's.
    /// A send that its peer has yet to receive is left to MPI, with the job that has failed.
    pub fn abandon(&mut self) {
        if self.under_way.iter().any(|message| message.is_receive) {
            report_line(format_args!(
                "transom: the job has failed in the middle of a transfer that MPI cannot cancel"
            ));
            std::process::abort();
        }
        self.is_abandoned = true;
        std::mem::forget(std::mem::take(&mut self.under_way));
    }
}

impl Message {
    fn is_complete(&mut self) -> io::Result<bool> {
        crate::traffic::test(&mut self.request)
    }
}
