//! Frames as MPI messages on a private communicator. Its one owner sees to it that MPI may be
//! called.
//!
//! Frames are found by matched probes. Posted wildcard receives would need a buffer of the largest
//! size each and a copy out of it, and MPICH 5.0 on UCX can lose a message to one.

use crate::link::{FAILURE_TAG, FRAME_TAG, Link, check};
use crate::sys::*;
use crate::transfers::{REQUEST_TAG, Registry, Request, Transfers};
use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::ops::RangeBounds;
use std::sync::{Arc, OnceLock};
use std::{io, mem, ptr};

/// Long enough to spread the cost of a rendezvous, short enough to stay in the cache. The rest is
/// for the packets' headers.
pub(crate) const MAX_FRAME: usize = 129 << 10;
/// What a frame weighs beyond its bytes, for the MPI's own state.
const FRAME_WEIGHT: u64 = 4 << 10;
/// An eager send completes whether or not anyone receives. A synchronous one after each such
/// weight bounds the receiver's queue of unexpected messages as well.
const SYNCHRONOUS_EVERY: u64 = 1 << 20;
const WEIGHT_UNDER_WAY: u64 = 2 * SYNCHRONOUS_EVERY;
/// Several senders' worth of long frames, so that a stalled one does not hold up the rest.
const MAX_RECEIVES: usize = 128;
const MAX_SPARE_BUFFERS: usize = 16;

/// A send or receive under way, with the buffer that MPI holds until it completes.
struct Frame {
    request: MPI_Request,
    buffer: Vec<u8>,
    len: usize,
}

/// The frames under way in one direction, by peer and oldest first.
#[derive(Default)]
struct Frames(BTreeMap<usize, VecDeque<Frame>>);

pub(crate) struct Traffic {
    comm: MPI_Comm,
    sends: Frames,
    receives: Frames,
    spare: Vec<Vec<u8>>,
    /// The frames ever sent to each rank.
    sent: Vec<u64>,
    /// For each rank, the weight of all frames sent to it, and of those whose send is complete.
    weights: Vec<[u64; 2]>,
    received: u64,
    pub transfers: Transfers,
    registry: Arc<Registry>,
    failed_rank: Arc<OnceLock<usize>>,
}

// SAFETY: MPI's handles belong to the process, not to a thread.
unsafe impl Send for Traffic {}

fn weight(frame: &[u8]) -> u64 {
    frame.len() as u64 + FRAME_WEIGHT
}

/// Whether a request, which is live or null, is complete.
pub(crate) fn test(request: &mut MPI_Request) -> io::Result<bool> {
    let mut is_complete = 0;
    // SAFETY: only this module and `transfers` hold requests, and they keep what MPI gave them.
    check(unsafe { PMPI_Test(request, &mut is_complete, MPI_STATUS_IGNORE) })?;
    Ok(is_complete != 0)
}

impl Frames {
    fn push(&mut self, peer: usize, frame: Frame) {
        self.0.entry(peer).or_default().push_back(frame);
    }

    fn count(&self) -> usize {
        self.0.values().map(VecDeque::len).sum()
    }

    /// The first of these peers whose oldest frame is complete, and that frame's bytes.
    fn pop_complete(
        &mut self,
        peers: impl RangeBounds<usize>,
    ) -> io::Result<Option<(usize, Vec<u8>)>> {
        for (&peer, queue) in self.0.range_mut(peers) {
            if test(&mut queue[0].request)? {
                let Frame { mut buffer, len, .. } = queue.pop_front().expect("it was tested");
                if queue.is_empty() {
                    self.0.remove(&peer);
                }
                // SAFETY: these bytes were either there to be sent, or have now been received.
                unsafe { buffer.set_len(len) };
                return Ok(Some((peer, buffer)));
            }
        }
        Ok(None)
    }
}

impl Traffic {
    pub(crate) fn new(link: &Link, registry: Arc<Registry>) -> Self {
        Self {
            comm: link.comm,
            sends: Frames::default(),
            receives: Frames::default(),
            spare: Vec::new(),
            sent: vec![0; link.size],
            weights: vec![[0; 2]; link.size],
            received: 0,
            transfers: Transfers::new(link.comm),
            registry,
            failed_rank: link.failed_rank.clone(),
        }
    }

    pub(crate) fn try_send(&mut self, to: usize, frame: &[u8]) -> io::Result<bool> {
        let [before, complete] = self.weights[to];
        if before - complete >= WEIGHT_UNDER_WAY && !self.reap(to)? {
            return Ok(false);
        }
        let after = before + weight(frame);
        let mut buffer = self.spare.pop().unwrap_or_default();
        frame.clone_into(&mut buffer);
        let send = match before / SYNCHRONOUS_EVERY == after / SYNCHRONOUS_EVERY {
            true => PMPI_Isend,
            false => PMPI_Issend,
        };
        let (data, len) = (buffer.as_ptr().cast(), frame.len());
        // SAFETY: the buffer stays among the sends until the request completes.
        let request = unsafe {
            let mut request = MPI_REQUEST_NULL;
            check(send(
                data,
                len as c_int,
                MPI_BYTE,
                to as c_int,
                FRAME_TAG,
                self.comm,
                &mut request,
            ))?;
            request
        };
        self.sent[to] += 1;
        self.weights[to][0] = after;
        self.sends.push(to, Frame { request, buffer, len });
        // Most sends are complete at once. For the others this moves the rendezvous along.
        self.reap(to)?;
        Ok(true)
    }

    /// Takes back the buffers of complete sends. True if there was one.
    fn reap(&mut self, peer: usize) -> io::Result<bool> {
        let mut has_reaped = false;
        while let Some((_, buffer)) = self.sends.pop_complete(peer..=peer)? {
            self.weights[peer][1] += weight(&buffer);
            self.recycle(buffer);
            has_reaped = true;
        }
        Ok(has_reaped)
    }

    fn recycle(&mut self, buffer: Vec<u8>) {
        if self.spare.len() < MAX_SPARE_BUFFERS {
            self.spare.push(buffer);
        }
    }

    pub(crate) fn try_receive(&mut self, frame: &mut Vec<u8>) -> io::Result<Option<usize>> {
        self.transfers.advance()?;
        loop {
            if let Some((source, buffer)) = self.receives.pop_complete(..)? {
                let used = mem::replace(frame, buffer);
                self.recycle(used);
                self.received += 1;
                return Ok(Some(source));
            }
            if self.receives.count() == MAX_RECEIVES || !self.begin_receive()? {
                // Testing an unfinished send costs a round of MPI's progress loop, so an idle
                // poll tests those to one peer only.
                if let Some(&peer) = self.sends.0.keys().next() {
                    self.reap(peer)?;
                }
                return Ok(None);
            }
        }
    }

    /// Starts to receive the next message, if one has been announced.
    fn begin_receive(&mut self) -> io::Result<bool> {
        let (mut is_found, mut len) = (0, 0);
        // SAFETY: handles and statuses are plain data, for MPI to fill in. The buffer has room
        // for the message, and stays among the receives until the request completes.
        unsafe {
            let (mut message, mut status, mut request) = mem::zeroed();
            let (source, comm) = (MPI_ANY_SOURCE, self.comm);
            check(PMPI_Improbe(
                source,
                MPI_ANY_TAG,
                comm,
                &mut is_found,
                &mut message,
                &mut status,
            ))?;
            if is_found == 0 {
                return Ok(false);
            }
            if status.MPI_TAG == REQUEST_TAG {
                let mut asked = Request::default();
                let (place, len) = (asked.as_mut_ptr().cast(), size_of::<Request>() as c_int);
                check(PMPI_Mrecv(place, len, MPI_BYTE, &mut message, MPI_STATUS_IGNORE))?;
                self.transfers.handle(&self.registry, status.MPI_SOURCE, asked)?;
                return Ok(true);
            }
            if status.MPI_TAG == FAILURE_TAG {
                check(PMPI_Mrecv(ptr::null_mut(), 0, MPI_BYTE, &mut message, MPI_STATUS_IGNORE))?;
                self.failed_rank.get_or_init(|| status.MPI_SOURCE as usize);
                return Ok(true);
            }
            if status.MPI_TAG != FRAME_TAG {
                return Err(io::Error::other("a transfer's data came after it was given up"));
            }
            check(PMPI_Get_count(&status, MPI_BYTE, &mut len))?;
            let mut buffer = self.spare.pop().unwrap_or_default();
            buffer.clear();
            buffer.reserve_exact(len as usize);
            let data = buffer.as_mut_ptr().cast();
            check(PMPI_Imrecv(data, len, MPI_BYTE, &mut message, &mut request))?;
            let frame = Frame { request, buffer, len: len as usize };
            self.receives.push(status.MPI_SOURCE as usize, frame);
        }
        Ok(true)
    }

    /// Completes every send and receive. Collective.
    ///
    /// MPI gives a freed communicator's context to a later one, which would get any frame left.
    pub(crate) fn drain(&mut self) -> io::Result<()> {
        let mut due = 0u64;
        let (sent, sum) = (self.sent.as_ptr().cast(), (&raw mut due).cast());
        // SAFETY: there is one count for each rank, and room for one sum.
        check(unsafe {
            PMPI_Reduce_scatter_block(sent, sum, 1, MPI_UINT64_T, MPI_SUM, self.comm)
        })?;
        while self.received < due || !self.sends.0.is_empty() || self.transfers.is_busy() {
            self.try_receive(&mut Vec::new())?;
        }
        Ok(())
    }
}

impl Drop for Frames {
    fn drop(&mut self) {
        // MPI may still use the buffers of frames that were never completed.
        if !self.0.is_empty() {
            mem::forget(mem::take(&mut self.0));
        }
    }
}
