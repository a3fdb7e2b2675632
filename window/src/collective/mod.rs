//! Groups of ranks with a context of their own: collectives, tagged messages, and splitting.

mod data;
mod messages;
mod reduce;
mod round;
mod shared;
mod signature;

pub use reduce::{Reduction, reduce_local};
pub(crate) use round::Round;
pub(crate) use signature::Call;

use crate::error::{Error, ErrorClass, ErrorKind, Result};
use crate::group::Group;
use crate::kernel::racing_copy;
use crate::progress::Engine;
use crate::progress::Wait;
use crate::state::WindowState;
use crate::wire::{Envelope, Received, Sending};
use bytemuck::Pod;
use round::Calls;
use signature::Signature;
use std::num::NonZero;
use std::ops::Range;
use std::sync::Arc;
use transom_channel::Route;

/// An ordered set of ranks whose collectives and messages meet no one else's. Clones are the same
/// communicator.
///
/// A collective that fails does so on every rank, and so does one in which the ranks make different
/// calls.
#[derive(Clone)]
pub struct Communicator {
    engine: Engine,
    group: Group,
    rank: usize,
    context: u64,
    calls: Arc<Calls>,
}

/// What [`Communicator::receive`] got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The sender's rank.
    pub source: usize,
    /// The sender's tag.
    pub tag: u32,
    /// What was sent.
    pub bytes: Vec<u8>,
}

impl Engine {
    /// All the ranks. Local.
    pub fn world(&self) -> Communicator {
        let (rank, size) = (self.progress.channel.rank(), self.progress.channel.size());
        let (engine, calls) = (self.clone(), self.world_calls());
        Communicator { engine, group: Group::first(size), rank, context: 0, calls }
    }

    /// Ends the engine in order. Its memory stays mapped until the last handle is dropped.
    /// Collective over all ranks.
    pub fn finish(&self) -> Result<()> {
        self.finish_after(|| self.world().rendezvous(Call::Finish, None))
    }

    /// Says whether every rank is ready to [`finish`](Self::finish), for a host whose ranks may go on
    /// after their finalize. A rank that is ready makes no other call before it finishes, so those
    /// who wait for one get an error. Collective over all ranks.
    pub fn agree_to_finish(&self, is_ready: bool) -> Result<bool> {
        self.progress.is_finishing.store(is_ready, std::sync::atomic::Ordering::Relaxed);
        Ok(self.world().round(Call::Finish, None)?.greatest([(!is_ready).into()])? == [0])
    }
}

impl Communicator {
    /// The same ranks under a window's context, with collectives that go by messages.
    pub(crate) fn for_window(&self, context: u64) -> Self {
        let (engine, group, calls) =
            (self.engine.clone(), self.group.clone(), self.calls.by_messages());
        Self { engine, group, rank: self.rank, context, calls: Arc::new(calls) }
    }

    /// The same ranks, or some of them with this one, under a context that they all know.
    fn derive(&self, group: Group, context: u64) -> Self {
        let rank =
            group.rank_of(self.engine.progress.channel.rank()).expect("this rank is a member");
        Self {
            engine: self.engine.clone(),
            group,
            rank,
            context,
            calls: Arc::new(self.calls.of_child(None)),
        }
    }

    /// The engine that it belongs to. Local.
    #[inline(always)]
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Its members, as world ranks. Local.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// This rank's place in it. Local.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of members. Local.
    #[inline]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    #[inline]
    pub(crate) fn world_rank(&self, rank: usize) -> Result<usize> {
        match self.size() {
            size if rank < size => Ok(self.group.world_rank(rank)),
            size => Err(ErrorKind::Rank { rank, size }.into()),
        }
    }

    /// Whether all its ranks reach each other's registered memory by loads and stores. Local.
    pub fn shares_memory(&self) -> bool {
        let channel = &self.engine.progress.channel;
        channel.settings().route != Route::Messages
            && self.group.iter().all(|member| channel.local_peer(member).is_some())
    }

    /// Returns when every rank has called it. Collective.
    pub fn barrier(&self) -> Result<()> {
        self.rendezvous(Call::Barrier, None)
    }

    #[inline]
    pub(crate) fn rendezvous(&self, call: Call, window: Option<&WindowState>) -> Result<()> {
        self.round(call, window)?.barrier()
    }

    /// The greatest of all ranks' numbers, place by place, as a step of a library's own collective
    /// routine. It fails against a step of another `name`, of which 15 bytes count. Collective.
    pub fn greatest<const N: usize>(&self, name: &str, numbers: [u64; N]) -> Result<[u64; N]> {
        let mut round = self.round(Call::Named, None)?;
        round.signature = Signature::named(name);
        round.greatest(numbers)
    }

    /// Takes the place of this rank's next collective call, whichever that is, and makes it fail
    /// with `error` on every rank. Collective.
    #[cold]
    pub fn refuse(&self, error: Error) -> Error {
        match self.round(Call::Agree, None) {
            Ok(round) => round.give_up(error),
            Err(_) => error,
        }
    }

    /// Gives each rank its own value if all have one, and otherwise an error on all. Collective.
    pub fn agree<T>(&self, mine: Result<T>) -> Result<T> {
        self.round(Call::Agree, None)?.agree(mine)
    }

    /// Sends a copy of `bytes`. A long one may wait until the receiver is in any call of the engine,
    /// and with 16 MiB unreceived there, for its receives.
    /// Messages from one rank to another keep their order. Two-sided.
    pub fn send(&self, to: usize, tag: u32, bytes: &[u8]) -> Result<()> {
        self.post(
            self.world_rank(to)?,
            Envelope { context: self.context, tag: tag.into(), is_collective: false },
            bytes,
        )
    }

    fn post(&self, peer: usize, envelope: Envelope, bytes: &[u8]) -> Result<()> {
        let (progress, mut sending) = (&self.engine.progress, Sending::new(peer, envelope, bytes));
        progress.check_process()?;
        let what = || format!("world rank {peer} to receive earlier messages");
        progress.wait_for_room(Wait::on(&what), |protocol| {
            Ok(protocol.try_send(&progress.channel, &mut sending).then_some(()))
        })
    }

    /// Waits for a message. `None` matches any rank, or any tag. Two-sided.
    pub fn receive(&self, from: Option<usize>, tag: Option<u32>) -> Result<Message> {
        let peer = from.map(|from| self.world_rank(from)).transpose()?;
        let message =
            self.take(peer, |mine| tag.map_or(mine <= u32::MAX.into(), |tag| mine == tag.into()))?;
        let source = self.group.rank_of(message.source);
        let source = source.ok_or(ErrorKind::BadPacket {
            rank: message.source,
            problem: "comes from outside its communicator",
        })?;
        Ok(Message { source, tag: message.envelope.tag as u32, bytes: message.bytes })
    }

    fn take(&self, peer: Option<usize>, is_tag: impl Fn(u64) -> bool) -> Result<Received> {
        let progress = &self.engine.progress;
        progress.check_process()?;
        self.engine.note_communication();
        let what =
            || peer.map_or("a message".into(), |peer| format!("a message from world rank {peer}"));
        let is_wanted = |message: &Received| {
            message.envelope.context == self.context
                && peer.is_none_or(|peer| peer == message.source)
                && is_tag(message.envelope.tag)
        };
        progress.wait_for_arrival(Wait::on(&what), |protocol| {
            match (protocol.take_tagged(&progress.channel, is_wanted), peer) {
                (None, Some(peer)) => protocol.check_present(peer, None, false).map(|()| None),
                (message, _) => Ok(message),
            }
        })
    }

    /// The ranks that gave the same colour, ordered by key and then by rank; `None` for a rank that
    /// gave none. Collective.
    pub fn split(&self, color: Option<u32>, key: i64) -> Result<Option<Self>> {
        let mine = [color.map_or(-1, i64::from), key, self.engine.fresh_context() as i64];
        let all = self.round(Call::Split, None)?.gather(mine)?;
        if color.is_none() {
            return Ok(None);
        }
        let mut members: Vec<usize> =
            (0..self.size()).filter(|&rank| all[rank][0] == mine[0]).collect();
        members.sort_by_key(|&rank| all[rank][1]);
        Ok(Some(self.derive(self.group.include(&members)?, all[members[0]][2] as u64)))
    }

    /// The ranks that share this one's node. Collective.
    pub fn split_by_node(&self) -> Result<Self> {
        let node = self.engine.node_of(self.engine.progress.channel.rank());
        Ok(self.split(Some(node as u32), 0)?.expect("a rank with a colour is in a part"))
    }

    /// The same ranks under a new context. Collective.
    pub fn duplicate(&self) -> Result<Self> {
        let [context] =
            self.round(Call::Duplicate, None)?.greatest([self.engine.fresh_context()])?;
        Ok(self.derive(self.group.clone(), context))
    }

    /// A duplicate whose collectives, and those of its parts, end with the failure of `window`.
    pub(crate) fn duplicate_for(&self, window: &Arc<WindowState>) -> Result<Self> {
        let [context] =
            self.round(Call::Duplicate, Some(window))?.greatest([self.engine.fresh_context()])?;
        let calls = Arc::new(self.calls.of_child(Some(window)));
        Ok(Self { calls, context, ..self.clone() })
    }

    /// The communicator of `group`, a part of this one's. Collective over its members alone; `tag`
    /// tells apart the calls that several threads make at once.
    pub fn subgroup(&self, group: &Group, tag: u32) -> Result<Self> {
        let own = self.engine.progress.channel.rank();
        let stranger = group.iter().find(|&member| self.group.rank_of(member).is_none());
        if let Some(rank) = stranger.or(group.rank_of(own).is_none().then_some(own)) {
            let message =
                format!("world rank {rank} is not in both the subgroup and its communicator");
            return Err(Error::new(ErrorClass::Group, message));
        }
        // No tag of the program's is this high.
        let (first, tag) = (group.world_rank(0), 1 << u32::BITS | u64::from(tag));
        let mut context = self.engine.fresh_context().to_le_bytes();
        if own == first {
            let envelope = Envelope { context: self.context, tag, is_collective: false };
            group.iter().skip(1).try_for_each(|member| self.post(member, envelope, &context))?;
        } else {
            let bytes = self.take(Some(first), |theirs| theirs == tag)?.bytes;
            context = bytes
                .try_into()
                .map_err(|_| ErrorKind::BadPacket { rank: first, problem: "names no context" })?;
        }
        let part = self.derive(group.clone(), u64::from_le_bytes(context));
        part.rendezvous(Call::Subgroup, None)?;
        Ok(part)
    }
}

/// Cuts `len` bytes into sections, at least one, which bound the copies that a call makes.
#[inline]
fn sections(len: usize) -> impl Iterator<Item = Range<usize>> {
    const SECTION: usize = 4 << 20;
    (0..len.div_ceil(SECTION).max(1))
        .map(move |index| index * SECTION..len.min((index + 1) * SECTION))
}

#[inline]
fn subslice(bytes: *const [u8], range: Range<usize>) -> *const [u8] {
    std::ptr::slice_from_raw_parts(bytes.cast::<u8>().wrapping_add(range.start), range.len())
}

/// The whole items in `bytes`.
///
/// # Safety
/// The bytes are readable. A peer may be writing them.
unsafe fn to_vec<T: Pod>(bytes: *const [u8]) -> Vec<T> {
    let len = bytes.len() / const { NonZero::new(size_of::<T>()).expect("items have a size") };
    let mut items = Vec::<T>::with_capacity(len);
    racing_copy(items.as_mut_ptr().cast(), bytes.cast(), len * size_of::<T>());
    items.set_len(len);
    items
}

fn items<T: Pod>(bytes: Vec<u8>) -> Vec<T> {
    // SAFETY: a vector is readable.
    bytemuck::try_cast_vec(bytes).unwrap_or_else(|(_, bytes)| unsafe { to_vec(bytes.as_slice()) })
}
