//! Everything behind the host's one lock: the endpoint, what is under way on it, and who has died.
//!
//! Each rank probes the one before it in a ring. A provider reports a dead peer either by an error,
//! or by refusing for ever while it tries to connect again. Whoever finds a death tells all others.

use std::ffi::c_void;
use std::{io, mem, ptr};

use rustc_hash::FxHashSet;
use transom_channel::{Completion, RemoteKey, RemoteTransfer};

use crate::endpoint::{Endpoint, Event, Region, started};
use crate::messages::{Kind, Messages};
use crate::sys::fi_context2;
use crate::transfers::{self, Transfers};

/// How many probes in a row an idle provider may refuse before their peer counts as dead.
const REFUSED_PROBES: u32 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Receive,
    Send { to: usize },
    Transfer { id: u64, peer: usize },
}

/// A call that ends with a completion. Its address is that call's context.
#[repr(C)]
pub(crate) struct Operation {
    /// For providers with the mode `FI_CONTEXT` or `FI_CONTEXT2`.
    scratch: fi_context2,
    pub purpose: Purpose,
    pub region: Option<Region>,
    pub buffer: Vec<u8>,
}

impl Operation {
    pub fn new(purpose: Purpose, region: Option<Region>, buffer: Vec<u8>) -> Box<Self> {
        Box::new(Self {
            scratch: fi_context2 { internal: [ptr::null_mut(); 8] },
            purpose,
            region,
            buffer,
        })
    }
}

/// The operations that the provider holds.
#[derive(Default)]
pub(crate) struct Operations {
    contexts: FxHashSet<*mut Operation>,
    /// How many are not receives.
    outgoing: usize,
}

impl Operations {
    /// Calls `start` with the operation's context. Gives the operation back if there was no room.
    pub fn start(
        &mut self,
        call: &str,
        operation: Box<Operation>,
        start: impl FnOnce(*mut c_void) -> isize,
    ) -> io::Result<Option<Box<Operation>>> {
        let is_outgoing = operation.purpose != Purpose::Receive;
        let context = Box::into_raw(operation);
        let code = start(context.cast());
        if code < 0 {
            // SAFETY: the provider has not taken it.
            let refused = unsafe { Box::from_raw(context) };
            return started(call, code).map(|_| Some(refused));
        }
        self.contexts.insert(context);
        self.outgoing += usize::from(is_outgoing);
        Ok(None)
    }

    /// None for an error that belongs to no operation, such as an injected message's.
    fn end(&mut self, context: *mut c_void) -> Option<Box<Operation>> {
        // SAFETY: the set holds only boxes that `start` gave away, and each leaves it once.
        let operation = unsafe { Box::from_raw(self.contexts.take(&context.cast())?) };
        self.outgoing -= usize::from(operation.purpose != Purpose::Receive);
        Some(operation)
    }
}

pub(crate) struct Network {
    /// None once it is closed.
    endpoint: Option<Endpoint>,
    operations: Operations,
    events: Vec<Event>,
    pub messages: Messages,
    pub transfers: Transfers,
    rank: usize,
    size: usize,
    dead_rank: Option<usize>,
    /// The ranks that have yet to be told of that death.
    untold: Vec<usize>,
    refused_probes: u32,
}

// SAFETY: libfabric's objects belong to no thread, and `FI_THREAD_DOMAIN` asks only for one caller
// at a time.
unsafe impl Send for Network {}

fn open(endpoint: &Option<Endpoint>) -> io::Result<&Endpoint> {
    endpoint.as_ref().ok_or_else(|| io::Error::other("the libfabric endpoint is closed"))
}

impl Network {
    pub fn new(endpoint: Endpoint, rank: usize, secrets: &[u64]) -> Self {
        Self {
            endpoint: Some(endpoint),
            operations: Operations::default(),
            events: Vec::new(),
            messages: Messages::new(rank, secrets),
            transfers: Transfers::default(),
            rank,
            size: secrets.len(),
            dead_rank: None,
            untold: Vec::new(),
            refused_probes: 0,
        }
    }

    pub fn try_send(&mut self, to: usize, kind: Kind, bytes: &[u8]) -> io::Result<bool> {
        self.messages.try_send(open(&self.endpoint)?, &mut self.operations, to, kind, bytes)
    }

    /// # Safety
    /// As for [`Transfers::register`].
    pub unsafe fn register(&mut self, base: *mut u8, len: usize) -> io::Result<RemoteKey> {
        self.transfers.register(open(&self.endpoint)?, base, len)
    }

    /// # Safety
    /// As for [`transfers::try_start`].
    pub unsafe fn try_start(&mut self, transfer: &RemoteTransfer) -> io::Result<bool> {
        transfers::try_start(open(&self.endpoint)?, &mut self.operations, transfer)
    }

    /// Moves the provider's traffic along, and takes in what has ended.
    pub fn progress(&mut self) -> io::Result<()> {
        let endpoint = open(&self.endpoint)?;
        self.messages.replenish(endpoint, &mut self.operations)?;
        let mut events = mem::take(&mut self.events);
        endpoint.poll(&mut events)?;
        for (context, outcome) in events.drain(..) {
            if let Some(operation) = self.operations.end(context) {
                self.complete(operation, outcome);
            }
        }
        self.events = events;
        if let Some(dead) = self.dead_rank {
            for peer in mem::take(&mut self.untold) {
                if let Ok(false) = self.try_send(peer, Kind::Failure, &dead.to_ne_bytes()) {
                    self.untold.push(peer);
                }
            }
        }
        Ok(())
    }

    fn complete(&mut self, operation: Box<Operation>, outcome: io::Result<usize>) {
        match operation.purpose {
            // If it was a rank's message, that rank's death is found by the probes.
            Purpose::Receive => self.messages.received(operation, outcome.unwrap_or(0)),
            Purpose::Send { to } => {
                self.messages.recycle(operation);
                if outcome.is_err() {
                    self.announce_failure(to);
                }
            }
            Purpose::Transfer { id, peer } => {
                if outcome.is_err() {
                    self.announce_failure(peer);
                }
                self.transfers.completions.push_back(outcome.map(|_| Completion::Remote(id)));
            }
        }
    }

    /// The rank that this one probes.
    pub fn previous(&self) -> usize {
        (self.rank + self.size - 1) % self.size
    }

    /// Tries whether the previous rank is still there. It must have been reached before.
    pub fn probe(&mut self) {
        // A provider with work in hand has other reasons to refuse, and reports errors for that work.
        if self.operations.outgoing > 0 || self.dead_rank().is_some() {
            return;
        }
        self.refused_probes = match self.try_send(self.previous(), Kind::Receipt, &[]) {
            Ok(true) => 0,
            Ok(false) => self.refused_probes + 1,
            Err(_) => REFUSED_PROBES,
        };
        if self.refused_probes >= REFUSED_PROBES {
            self.announce_failure(self.previous());
        }
    }

    pub fn dead_rank(&self) -> Option<usize> {
        self.dead_rank.or(self.messages.reported_failure)
    }

    /// Has the other ranks told that `rank` has failed, unless a failure is known already.
    pub fn announce_failure(&mut self, rank: usize) {
        if self.dead_rank().is_none() {
            self.dead_rank = Some(rank);
            self.untold =
                (0..self.size).filter(|&peer| peer != rank && peer != self.rank).collect();
        }
    }

    /// Whether everything that this rank had to send has left it.
    pub fn is_drained(&self) -> bool {
        self.untold.is_empty() && self.operations.outgoing == 0
    }

    /// Whether a thread may now sleep on the endpoint's descriptor without missing anything.
    pub fn may_sleep(&mut self) -> bool {
        let is_idle = |network: &Self| {
            !network.messages.has_frame() && network.transfers.completions.is_empty()
        };
        is_idle(self)
            && self.progress().is_ok()
            && is_idle(self)
            && self.endpoint.as_ref().is_some_and(Endpoint::may_sleep)
    }

    /// After this the provider touches no memory of this rank's.
    pub fn close(&mut self) {
        let Some(endpoint) = self.endpoint.take() else { return };
        let contexts = mem::take(&mut self.operations).contexts;
        // SAFETY: these are boxes that `Operations::start` gave away. The provider uses only their
        // scratch space and their buffers, and has stopped by the time that they are freed.
        unsafe {
            let in_use = contexts.iter().filter_map(|&operation| (*operation).region.take());
            endpoint.shut_down(
                in_use.chain(self.messages.take_regions()).chain(self.transfers.take_regions()),
            );
            contexts.into_iter().for_each(|operation| drop(Box::from_raw(operation)));
        }
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.close();
    }
}
