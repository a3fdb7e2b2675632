//! Fence and exposure epochs. At their end each origin sends its targets the log of its accesses,
//! and a target compares the logs with each other, with its assertions and with its own stores.

use super::access::{self, Access};
use super::complete::queues_of;
use super::operation::difference;
use super::queue::Due;
use super::report::{self, Party, report};
use super::{Checker, Site};
use crate::collective::Call;
use crate::error::{ErrorKind, Result};
use crate::group::Group;
use crate::kernel::{self, Element, Op};
use crate::path::{Depth, LocalWindow};
use crate::state::epoch::Assertions;
use crate::table::{PscwStep, TableKind};
use bytemuck::{Pod, Zeroable};

/// A fence copies a window of at most this size, to find its owner's stores at the next fence.
const LARGEST_COPY: usize = 16 << 20;
/// After the first few fences, copies are so rare that they cost this many bytes a fence.
const COPIED_A_FENCE: usize = 1024;
const FIRST_FENCES: usize = 16;

const FENCE_TAG: u32 = 0;
const COMPLETE_TAG: u32 = 1;

/// A synchronising call that asserted something.
#[derive(Clone, Copy, Default)]
struct Asserted(Assertions, Option<Site>);

impl Asserted {
    fn here(assertions: Assertions) -> Self {
        Self(assertions, Some(Site::here()))
    }

    fn party(self, window: &LocalWindow, call: &str) -> Party {
        Party::own(window, call, self.1.unwrap_or_else(Site::here))
    }
}

/// The target's side of the checks.
#[derive(Default)]
pub(super) struct ExposureEpoch {
    /// The fence under way, the one before it, and the last post and start.
    fence: Asserted,
    last_fence: Asserted,
    post: Asserted,
    start: Asserted,
    fences: usize,
    /// This rank's memory at the last fence, or nothing.
    copy: Vec<u8>,
}

/// It is followed by the accesses, and then by the entries of their sites.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LogHeader {
    window: u64,
    accesses: usize,
    /// Of the start, and whether that asserted `NO_CHECK`.
    site: u32,
    no_check: u32,
}

struct Log {
    origin: usize,
    header: LogHeader,
    accesses: Vec<Access>,
    sites: Vec<u8>,
}

impl Log {
    fn encode(window: &LocalWindow, accesses: &[Access], start: Asserted) -> Vec<u8> {
        let site = start.1.map_or(0, |site| site.0);
        let no_check = start.0.contains(Assertions::NO_CHECK).into();
        let header =
            LogHeader { window: window.state.id, accesses: accesses.len(), site, no_check };
        let mut bytes = [bytemuck::bytes_of(&header), bytemuck::cast_slice(accesses)].concat();
        let mut sites = Vec::new();
        for site in accesses.iter().map(|access| access.site).chain(start.1.map(|site| site.0)) {
            if !sites.contains(&site) {
                sites.push(site);
                bytes.extend_from_slice(Site(site).entry().as_bytes());
            }
        }
        bytes
    }

    fn receive(window: &LocalWindow, from: Option<usize>, tag: u32) -> Result<Self> {
        let message = window.ranks.receive(from, Some(tag))?;
        let (origin, mut bytes) = (message.source, &message.bytes[..]);
        let mut decode = || {
            let header: LogHeader =
                bytemuck::pod_read_unaligned(bytes.split_off(..size_of::<LogHeader>())?);
            let accesses = bytes.split_off(..header.accesses.checked_mul(size_of::<Access>())?)?;
            Some(Self {
                origin,
                header,
                accesses: bytemuck::pod_collect_to_vec(accesses),
                sites: bytes.into(),
            })
        };
        decode()
            .ok_or_else(|| ErrorKind::BadPacket { rank: origin, problem: "is not a log" }.into())
    }
}

/// What the ranks add up at a fence. A count of the logs for each rank follows.
const NO_PRECEDE: usize = 0;
const NO_SUCCEED: usize = 1;
const HAVE_WRITTEN: usize = 2;
const HAVE_COMMUNICATED: usize = 3;
const LOGS: usize = 4;

impl Checker {
    pub fn note_fence(&self, assertions: Assertions) {
        self.exposure.lock().fence = Asserted::here(assertions);
    }

    /// The first half of a fence on several windows, of which this one leads. Once the ranks have
    /// met, so that all stores of the epoch are done, it checks the operations and issues them.
    /// An outer error is one that every rank gets.
    pub fn begin_fence(
        &self,
        window: &LocalWindow,
        call: Call,
        fenced: &[(&Self, &LocalWindow)],
    ) -> Result<Result<()>> {
        let communications = window.progress().checking.communications();
        if let Err(error) = self.inner.barrier(window, call) {
            // Also a fence that fails gives the buffers back.
            for &(checker, window) in fenced {
                _ = checker
                    .deliver(window)
                    .and_then(|()| checker.inner.flush(window, None, Depth::Origin));
            }
            return Err(error);
        }
        let mut sums = vec![0_u32; LOGS + window.ranks.size()];
        let (mut batches, mut outcome) = (Vec::new(), Ok(()));
        for &(checker, own) in fenced {
            let fence = checker.exposure.lock().fence;
            sums[NO_PRECEDE] |= u32::from(fence.0.contains(Assertions::NO_PRECEDE));
            sums[NO_SUCCEED] |= u32::from(fence.0.contains(Assertions::NO_SUCCEED));
            let mut pending = checker.pending.lock();
            sums[HAVE_WRITTEN] |= u32::from(pending.has_written);
            sums[HAVE_COMMUNICATED] |= u32::from(pending.fenced_at != communications);
            // The target may have been told that an operation is complete, and then have stored.
            let early = queues_of(&mut pending.queues, None).flat_map(|queue| &mut queue.log);
            early.for_each(|access| access.flags &= !Access::FOLLOWS_FENCE);
            drop(pending);
            match checker.take(own, None, Due::All) {
                Ok((batch, _)) => batches.push((batch, own)),
                Err(error) => outcome = Err(error),
            }
            for (rank, log) in checker.take_logs() {
                if fence.0.contains(Assertions::NO_PRECEDE) {
                    let parties =
                        [fence.party(own, "fence"), Party::of(&log[0], Site(log[0].site).text())];
                    report(
                        own,
                        "false assertion NOPRECEDE",
                        "the fence completes an operation",
                        &parties,
                    );
                }
                sums[LOGS + rank] += 1;
                window.ranks.send(rank, FENCE_TAG, &Log::encode(own, &log, Asserted::default()))?;
            }
        }
        window.ranks.allreduce(bytemuck::cast_slice_mut(&mut sums), Element::U32, Op::Sum)?;
        let expected = 0..sums[LOGS + window.ranks.rank()];
        let logs: Vec<Log> =
            expected.map(|_| Log::receive(window, None, FENCE_TAG)).collect::<Result<_>>()?;
        for &(checker, own) in fenced.iter().filter(|_| outcome.is_ok()) {
            let logs: Vec<&Log> =
                logs.iter().filter(|log| log.header.window == own.state.id).collect();
            checker.check_fence(own, &logs, &sums);
        }
        // No operation may change a rank's memory while it looks for its own stores.
        self.inner.barrier(window, call)?;
        Ok(batches.into_iter().map(|(batch, own)| batch.run(own)).fold(outcome, Result::and))
    }

    fn take_logs(&self) -> Vec<(usize, Vec<Access>)> {
        let queues = &mut self.pending.lock().queues;
        let logs = queues.iter_mut().filter(|(_, queue)| !queue.log.is_empty());
        logs.map(|(&rank, queue)| (rank, std::mem::take(&mut queue.log))).collect()
    }

    fn check_fence(&self, window: &LocalWindow, logs: &[&Log], sums: &[u32]) {
        let needs_same_op = self.pending.lock().needs_same_op;
        let ExposureEpoch { fence, last_fence, copy, .. } = &*self.exposure.lock();
        for (is_asserted, index, name) in [
            (fence.0.contains(Assertions::NO_PRECEDE), NO_PRECEDE, "NOPRECEDE"),
            (fence.0.contains(Assertions::NO_SUCCEED), NO_SUCCEED, "NOSUCCEED"),
        ] {
            if is_asserted && (sums[index] as usize) < window.ranks.size() {
                let detail = "every rank must assert it if one does";
                report(
                    window,
                    &format!("false assertion {name}"),
                    detail,
                    &[fence.party(window, "fence")],
                );
            }
        }
        // The copy tells of stores only if nothing else can have changed the memory.
        let copy = Some(&copy[..]).filter(|copy| !copy.is_empty() && sums[HAVE_WRITTEN] == 0);
        if fence.0.contains(Assertions::NO_STORE)
            && sums[HAVE_COMMUNICATED] == 0
            && let Some(bytes) = copy.and_then(|copy| first_store(window, copy, 0..copy.len()))
        {
            let detail = format!("bytes {bytes:?} were stored since the last fence");
            report(window, "false assertion NOSTORE", &detail, &[fence.party(window, "fence")]);
        }
        check_logs(window, logs, (*last_fence, "fence"), copy, needs_same_op);
    }

    /// The second half of a fence, when all operations are complete.
    pub fn end_fence(&self, window: &LocalWindow) {
        let mut pending = self.pending.lock();
        (pending.fenced_at, pending.has_written) =
            (window.progress().checking.communications(), false);
        drop(pending);
        let (exposure, own) = (&mut *self.exposure.lock(), window.state.own_member());
        exposure.last_fence = std::mem::take(&mut exposure.fence);
        exposure.fences += 1;
        exposure.copy.clear();
        // An odd period reaches both the opening and the closing fences of a loop.
        let period = (own.size / COPIED_A_FENCE) | 1;
        if own.size <= LARGEST_COPY
            && (exposure.fences <= FIRST_FENCES || exposure.fences % period == 0)
        {
            exposure.copy.reserve(own.size);
            // SAFETY: the window's memory is valid, and the copy fills the room just reserved.
            unsafe {
                kernel::copy(exposure.copy.as_mut_ptr(), own.base, own.size);
                exposure.copy.set_len(own.size);
            }
        }
    }

    pub fn note_post(&self, assertions: Assertions) {
        self.exposure.lock().post = Asserted::here(assertions);
    }

    pub fn note_start(
        &self,
        window: &LocalWindow,
        targets: &Group,
        assertions: Assertions,
    ) -> Result<()> {
        let start = Asserted::here(assertions);
        self.exposure.lock().start = start;
        // A post that travels as a packet may have been made and not yet have arrived.
        if assertions.contains(Assertions::NO_CHECK) && self.inner.kind() == TableKind::Direct {
            for rank in window.ranks_of(targets) {
                if self.inner.announced(window, rank, PscwStep::Post, false)?.is_none() {
                    let detail = format!("rank {rank} has not posted yet");
                    report(
                        window,
                        "false assertion NOCHECK",
                        &detail,
                        &[start.party(window, "start")],
                    );
                }
            }
        }
        Ok(())
    }

    /// Completes the operations of a start, and sends every target its log.
    pub(super) fn end_access(&self, window: &LocalWindow, targets: &Group) -> Result<()> {
        self.deliver(window)?;
        let (logs, start) = (self.take_logs(), self.exposure.lock().start);
        window.ranks_of(targets).try_for_each(|rank| {
            let log = logs.iter().find(|log| log.0 == rank).map_or(&[][..], |log| &log.1);
            window.ranks.send(rank, COMPLETE_TAG, &Log::encode(window, log, start))
        })
    }

    /// Checks the epoch of a post, once all its origins have completed.
    pub fn end_exposure(&self, window: &LocalWindow, origins: &Group) -> Result<()> {
        let receive = |rank| Log::receive(window, Some(rank), COMPLETE_TAG);
        let logs: Vec<Log> = window.ranks_of(origins).map(receive).collect::<Result<_>>()?;
        let (post, needs_same_op) = (self.exposure.lock().post, self.pending.lock().needs_same_op);
        for log in logs
            .iter()
            .filter(|log| (log.header.no_check != 0) != post.0.contains(Assertions::NO_CHECK))
        {
            let place = Site(log.header.site).text_in(&log.sites);
            let parties = [
                post.party(window, "post"),
                Party { call: "start".into(), rank: log.origin as u32, place },
            ];
            report(
                window,
                "false assertion NOCHECK",
                "only one of a post and its start asserts it",
                &parties,
            );
        }
        check_logs(window, &logs.iter().collect::<Vec<_>>(), (post, "post"), None, needs_same_op);
        Ok(())
    }
}

/// `opening` is the call that began the epoch, and `copy` this rank's memory at that time.
fn check_logs(
    window: &LocalWindow,
    logs: &[&Log],
    opening: (Asserted, &str),
    copy: Option<&[u8]>,
    needs_same_op: bool,
) {
    let place = |access: &Access| {
        let log = logs.iter().find(|log| log.origin == access.origin as usize);
        Site(access.site).text_in(log.map_or(&[], |log| &log.sites))
    };
    let accesses = || logs.iter().flat_map(|log| &log.accesses);
    let mut found = Vec::new();
    if logs.len() > 1 {
        let mut all: Vec<Access> = accesses().copied().collect();
        found = access::conflicts(&mut all, needs_same_op, |a, b| a.origin != b.origin);
        found.iter().for_each(|found| report::conflict(window, found, place));
    }
    if opening.0.0.contains(Assertions::NO_PUT)
        && let Some(write) = accesses().find(|access| access.has(Access::WRITES))
    {
        let detail = report::bytes_of(window, write, &(write.start..write.end())) + " are updated";
        let parties = [opening.0.party(window, opening.1), Party::of(write, place(write))];
        report(window, "false assertion NOPUT", &detail, &parties);
    }
    let mut reported: Vec<_> =
        found.iter().flat_map(|found| found.pair).map(|one| (one.origin, one.site)).collect();
    for access in accesses() {
        let copy = copy.filter(|_| access.has(Access::FOLLOWS_FENCE));
        let stored = copy
            .and_then(|copy| access.blocks().find_map(|block| first_store(window, copy, block)));
        if let Some(bytes) =
            stored.or(access.has(Access::SAW_CHANGE).then(|| access.start..access.end()))
            && !reported.contains(&(access.origin, access.site))
        {
            reported.push((access.origin, access.site));
            report::changed_target(window, access, bytes, place(access));
        }
    }
}

/// The first bytes in `range` of this rank's memory that differ from its `copy`.
fn first_store(
    window: &LocalWindow,
    copy: &[u8],
    range: std::ops::Range<usize>,
) -> Option<std::ops::Range<usize>> {
    let (base, mut now) = (window.state.own_member().base, [0; 256]);
    copy.get(range.clone())?.chunks(now.len()).zip(range.step_by(now.len())).find_map(
        |(was, at)| {
            // SAFETY: the copy is as long as the window, so these bytes lie in both.
            unsafe { kernel::copy(now.as_mut_ptr(), base.add(at), was.len()) };
            difference(&now[..was.len()], was).map(|changed| at + changed.start..at + changed.end)
        },
    )
}
