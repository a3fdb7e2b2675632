//! The protocol's side of one-sided transfers: keys, and the order between transfers and packets.
//!
//! A transfer begins only when every earlier operation's packet to its peer has been answered, and
//! no packet leaves for that peer until the transfer is complete. Transfers are retired in the order
//! in which they began. So a transfer stands in the peer's order like an answered packet, and a
//! flush, an unlock, a fence or a notification follows it without knowing of it.
//!
//! A target registers memory when an origin first asks for its key. The key of a dynamic window is
//! lent for one operation, so that a detach knows whom to wait for.

use super::fetch::ResultBuffer;
use super::handler::{Context, Fault};
use super::packet::Incoming;
use super::{Destination, Header, Kind, Protocol, Request};
use crate::error::{Error, ErrorClass, Result};
use bytemuck::{Pod, Zeroable};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use transom_channel::{Channel, Completion, Direction, RemoteKey, RemoteTransfer};

/// The most transfers under way to one peer.
const MOST_UNDER_WAY: usize = 16;

/// Whether the host has been given any memory, which it must give up if the engine fails.
#[derive(Default)]
pub(crate) struct HostUse(AtomicU8);

impl HostUse {
    const USED: u8 = 1;
    const ENDED: u8 = 2;

    /// False once the engine has failed.
    fn begin(&self) -> bool {
        self.0.fetch_max(Self::USED, Relaxed) != Self::ENDED
    }

    /// Says whether the host has been given any.
    pub fn end(&self) -> bool {
        self.0.swap(Self::ENDED, Relaxed) == Self::USED
    }
}

/// The answer to `FindKey`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct KeyAnswer {
    pub is_given: u64,
    pub key: RemoteKey,
}

/// What came of an attempt to begin a transfer.
pub(crate) enum Begun {
    Yes(Request),
    /// Earlier packets must be completed first.
    AfterPackets,
    /// The window is about to fail.
    Never,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Begun,
    BufferIsFree,
    Complete,
}

struct UnderWay {
    transfer: RemoteTransfer,
    window: u64,
    /// Where it starts in the target's memory.
    address: usize,
    stage: Stage,
}

/// A dynamic window's range that an origin holds the key of.
struct Lease {
    origin: usize,
    /// The start of the attached region that holds it.
    region: usize,
    key: RemoteKey,
}

/// One window's part, which exists only if transfers have been asked for.
#[derive(Default)]
pub(crate) struct WindowKeys {
    /// The key of each target that was asked, or none if it has none.
    pub known: FxHashMap<usize, Option<RemoteKey>>,
    own: Option<RemoteKey>,
    leases: Vec<Lease>,
    /// The origins that were given a key.
    pub holders: FxHashSet<usize>,
    /// No transfer may begin any more.
    pub is_closing: bool,
    /// A transfer cannot be cancelled, so the window fails only when the last one is complete.
    deferred_poison: Option<Error>,
}

impl WindowKeys {
    pub fn registrations(&self) -> impl Iterator<Item = RemoteKey> {
        self.own.into_iter().chain(self.leases.iter().map(|lease| lease.key))
    }

    pub fn has_lent(&self, region: usize) -> bool {
        self.leases.iter().any(|lease| lease.region == region)
    }
}

#[derive(Default)]
pub(crate) struct Transfers {
    pub windows: FxHashMap<u64, WindowKeys>,
    /// For each peer that has any, oldest first.
    under_way: FxHashMap<usize, VecDeque<UnderWay>>,
    /// Those that the host has yet to take.
    pub unstarted: VecDeque<RemoteTransfer>,
    pub host_use: Arc<HostUse>,
}

// SAFETY: the caller of a transfer lends its buffer to whichever thread gives it to the host.
unsafe impl Send for Transfers {}

impl Transfers {
    #[inline(always)]
    pub fn is_busy(&self) -> bool {
        !self.under_way.is_empty()
    }

    pub fn is_busy_on(&self, window: u64) -> bool {
        self.under_way.values().flatten().any(|under_way| under_way.window == window)
    }

    pub fn holds_buffer(&self, peer: usize, request: Request) -> bool {
        let mut to_peer = self.under_way.get(&peer).into_iter().flatten();
        to_peer.any(|under_way| {
            under_way.transfer.id == request.token && under_way.stage == Stage::Begun
        })
    }
}

impl Protocol {
    /// Leaves a transfer to `address` for the host, and gives it an id. `None` means that it must be
    /// tried again later.
    ///
    /// # Safety
    /// Its buffer stays valid while [`Transfers::holds_buffer`], or until the engine has failed.
    pub unsafe fn try_begin_transfer(
        &mut self,
        channel: &Channel,
        to: Destination,
        address: usize,
        mut transfer: RemoteTransfer,
    ) -> Result<Option<Begun>> {
        self.check_window(to.window)?;
        if self.transfers.windows.get(&to.window).is_some_and(|keys| keys.is_closing)
            || !self.transfers.host_use.begin()
        {
            return Ok(Some(Begun::Never));
        }
        let earlier = self.transfers.under_way.get(&to.peer);
        let peer = self.outbox.peer(to.peer);
        let last_is_transfer = earlier
            .and_then(VecDeque::back)
            .is_some_and(|last| last.transfer.id == peer.last.token);
        if peer.is_dirty || !(last_is_transfer || self.fetches.is_done(peer.last)) {
            return Ok(Some(Begun::AfterPackets));
        }
        // Packets keep the order of operations on the same bytes, and programs may rely on that.
        let conflicts = |other: &UnderWay| {
            (other.transfer.direction, transfer.direction) != (Direction::Read, Direction::Read)
                && other.window == to.window
                && other.address < address + transfer.len
                && address < other.address + other.transfer.len
        };
        // Answers that are waiting go first, or a stream of transfers would hold them back for ever.
        if !self.outbox.send_batch(channel, to.peer)
            || earlier.is_some_and(|earlier| {
                earlier.len() >= MOST_UNDER_WAY || earlier.iter().any(conflicts)
            })
        {
            return Ok(None);
        }
        let request = self.await_answer(to, ResultBuffer::NOWHERE);
        transfer.id = request.token;
        let peer = self.outbox.peer(to.peer);
        (peer.last, peer.is_held) = (request, true);
        let under_way = UnderWay { transfer, window: to.window, address, stage: Stage::Begun };
        self.transfers.under_way.entry(to.peer).or_default().push_back(under_way);
        self.transfers.unstarted.push_back(transfer);
        Ok(Some(Begun::Yes(request)))
    }

    /// Takes in one of the host's completions.
    pub fn complete_transfer(&mut self, channel: &Channel, completion: Completion) -> Result<()> {
        let (id, stage) = match completion {
            Completion::Local(id) => (id, Stage::BufferIsFree),
            Completion::Remote(id) => (id, Stage::Complete),
        };
        let unknown = || {
            Error::new(
                ErrorClass::Other,
                format!("the host reported {completion:?} of no transfer"),
            )
        };
        let peer = self.fetches.peer_of(Request { token: id, window: 0 }).ok_or_else(unknown)?;
        let to_peer = self.transfers.under_way.get_mut(&peer).ok_or_else(unknown)?;
        let found =
            to_peer.iter_mut().find(|under_way| under_way.transfer.id == id).ok_or_else(unknown)?;
        found.stage = found.stage.max(stage);
        while let Some(to_peer) = self.transfers.under_way.get_mut(&peer)
            && to_peer[0].stage == Stage::Complete
        {
            let UnderWay { transfer, window, .. } =
                to_peer.pop_front().expect("it was just looked at");
            if to_peer.is_empty() {
                self.transfers.under_way.remove(&peer);
                self.outbox.peer(peer).is_held = false;
                self.outbox.send_batch(channel, peer);
            }
            self.finish_fetch(peer, transfer.id, None).map_err(|fault| fault.blame(peer))?;
            if let Some(error) =
                self.transfers.windows.get_mut(&window).and_then(|keys| keys.deferred_poison.take())
            {
                self.poison_after_transfers(window, error);
            }
        }
        Ok(())
    }

    /// [`poison`](Self::poison), once the host has no buffer of the window's any more.
    pub(super) fn poison_after_transfers(&mut self, window: u64, error: Error) {
        if !self.transfers.is_busy_on(window) {
            return self.poison(window, error);
        }
        let keys = self.transfers.windows.entry(window).or_default();
        keys.is_closing = true;
        keys.deferred_poison.get_or_insert(error);
    }

    /// Asks for an answer that `peer` sends only when its transfers to this rank are complete.
    pub fn ask_for_completion(&mut self, channel: &Channel, peer: usize) -> Request {
        // It belongs to no window, so that no window's failure ends the wait for it.
        let to = Destination { window: u64::MAX, peer, is_remote: false };
        self.outbox.activate(peer).is_dirty = true;
        Request { window: to.window, ..self.begin_flush(channel, to) }
    }

    /// Gives a lent key back. The packet leaves when the transfers that use it are complete.
    pub fn return_key(&mut self, channel: &Channel, to: Destination, key: RemoteKey) {
        let header = Header::new(Kind::ReturnKey, to.window, 0);
        self.outbox.send(channel, to.peer, header, 0, bytemuck::bytes_of(&key));
        self.outbox.send_batch(channel, to.peer);
    }

    pub(super) fn handle_find_key(
        &mut self,
        context: Context,
        source: usize,
        packet: &Incoming,
    ) -> Result<(), Fault> {
        let Some(served) = self.windows.get(&packet.header.subject) else {
            return self.refuse_unknown(context, source, packet);
        };
        served.state.group.rank_of(source).ok_or("comes from outside its window")?;
        let len: u64 = bytemuck::try_pod_read_unaligned(packet.data)
            .map_err(|_| "asks for a key to no length")?;
        let start = packet.header.offset as usize;
        let span = start..start.checked_add(len as usize).ok_or("has a range that overflows")?;
        let register = |base: *mut u8, len| {
            let host = context
                .channel
                .host()
                .one_sided()
                .filter(|_| len > 0 && self.transfers.host_use.begin())?;
            // SAFETY: the range is the window's, whose end, like a detach, waits for the deregistration.
            unsafe { host.register(base, len) }.ok()
        };
        let keys = self.transfers.windows.entry(packet.header.subject).or_default();
        let key = if served.state.is_dynamic() {
            served.regions.enclosing(&span).and_then(|region| {
                let key = register(std::ptr::with_exposed_provenance_mut(start), span.len())?;
                keys.leases.push(Lease { origin: source, region: region.addresses.start, key });
                Some(key)
            })
        } else {
            let member = served.state.own_member();
            keys.own = keys.own.or_else(|| register(member.base, member.size));
            keys.own
        };
        keys.holders.extend(key.map(|_| source));
        let answer = KeyAnswer { is_given: key.is_some().into(), key: key.unwrap_or_default() };
        self.answer(context, source, packet.token, bytemuck::bytes_of(&answer));
        Ok(())
    }

    pub(super) fn handle_return_key(
        &mut self,
        context: Context,
        source: usize,
        packet: &Incoming,
    ) -> Result<(), Fault> {
        let key: RemoteKey =
            bytemuck::try_pod_read_unaligned(packet.data).map_err(|_| "returns no key")?;
        // The window may have ended, and deregistered it then.
        if let Some(keys) = self.transfers.windows.get_mut(&packet.header.subject)
            && let Some(index) =
                keys.leases.iter().position(|lease| (lease.origin, lease.key) == (source, key))
            && let Some(host) = context.channel.host().one_sided()
        {
            host.deregister(keys.leases.swap_remove(index).key);
        }
        Ok(())
    }
}
