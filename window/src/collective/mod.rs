//! Groups of ranks with a context of their own: collectives, tagged messages, and splitting.

mod round;

pub(crate) use round::{Call, Round};

use crate::kernel::{self, Strided};
use crate::progress::Wait;
use crate::state::WindowState;
use crate::wire::{Envelope, Received, Sending};
use crate::{Element, Engine, Error, ErrorClass, ErrorKind, Group, Op, Result};
use bytemuck::Pod;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use transom_channel::collective;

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
    /// How many collective calls this rank has begun.
    calls: Arc<AtomicU64>,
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
}

impl Communicator {
    /// The same ranks, or some of them with this one, under a context that they all know.
    pub(crate) fn derive(&self, group: Group, context: u64) -> Self {
        let rank =
            group.rank_of(self.engine.progress.channel.rank()).expect("this rank is a member");
        Self { engine: self.engine.clone(), group, rank, context, calls: Arc::default() }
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

    /// Returns when every rank has called it. Collective.
    pub fn barrier(&self) -> Result<()> {
        self.rendezvous(Call::Barrier, None)
    }

    #[inline]
    pub(crate) fn rendezvous(&self, call: Call, window: Option<&WindowState>) -> Result<()> {
        collective::barrier(&self.round(call, window)?)
    }

    /// Copies `root`'s bytes over everyone else's, which are as many. Collective.
    pub fn broadcast(&self, root: usize, bytes: &mut [u8]) -> Result<()> {
        let round = self.round(Call::Broadcast, None)?;
        let [most_root, least_root, most, least] =
            round.greatest([root, !root, bytes.len(), !bytes.len()].map(|n| n as u64))?;
        if most_root != !least_root || most != !least {
            let (roots, lens) = (!least_root..=most_root, !least..=most);
            let message =
                format!("the ranks disagree in broadcast: roots {roots:?}, lengths {lens:?}");
            return Err(Error::new(ErrorClass::Arg, message));
        }
        self.world_rank(root)?;
        collective::broadcast(&round, root, bytes)
    }

    /// Every rank's bytes, in rank order. All give the same number. Collective.
    pub fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        collective::allgather(&self.round(Call::Allgather, None)?, mine, |_| mine.len())
    }

    /// Every rank's bytes, in rank order. Their numbers may differ. Collective.
    pub fn allgather_varying(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        let round = self.round(Call::Allgather, None)?;
        let lens = round.gather(mine.len())?;
        let all = collective::allgather(&round, mine, |rank| lens[rank])?;
        let mut rest = &all[..];
        Ok(lens.iter().map(|&len| rest.split_off(..len).unwrap_or_default().to_vec()).collect())
    }

    /// Replaces each element in `bytes` by the combination of every rank's. All ranks get the same
    /// bits. Collective.
    pub fn allreduce(&self, bytes: &mut [u8], element: Element, op: Op) -> Result<()> {
        let round = self.round(Call::Allreduce, None)?;
        let (count, len) = (bytes.len() / element.extent(), bytes.len());
        let refusal = if !op.allows(element) || matches!(op, Op::Replace | Op::NoOp) {
            Some(ErrorKind::Op { op, element }.into())
        } else {
            let message = || format!("{len} bytes are not a whole number of {element:?}");
            (count * element.extent() != len).then(|| Error::new(ErrorClass::Count, message()))
        };
        if let Some(error) = refusal {
            return Err(round.give_up(&mut self.engine.progress.protocol(), error));
        }
        collective::allreduce(&round, bytes, |lower, higher| {
            // SAFETY: both hold `count` elements, and the pair was just checked.
            unsafe { reduce_local(element, op, lower.as_mut_ptr(), higher.as_ptr(), count) }
        })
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
        let [context] = self.round(Call::Split, None)?.greatest([self.engine.fresh_context()])?;
        Ok(self.derive(self.group.clone(), context))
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

impl Round<'_> {
    pub fn gather<T: Pod>(&self, mine: T) -> Result<Vec<T>> {
        let all = collective::allgather(self, bytemuck::bytes_of(&mine), |_| size_of::<T>())?;
        Ok(bytemuck::pod_collect_to_vec(&all))
    }

    /// The greatest of all ranks' numbers, place by place.
    pub fn greatest<const N: usize>(&self, mut mine: [u64; N]) -> Result<[u64; N]> {
        collective::allreduce(self, bytemuck::cast_slice_mut(&mut mine), |lower, higher| {
            // SAFETY: both hold `N` words.
            unsafe { reduce_local(Element::U64, Op::Max, lower.as_mut_ptr(), higher.as_ptr(), N) }
        })?;
        Ok(mine)
    }

    /// A rank that failed keeps its own error, and the others get that of the lowest such rank.
    pub fn agree<T>(&self, mine: Result<T>) -> Result<T> {
        use collective::Exchange;
        let mut reason = mine.as_ref().err().map(Error::to_bytes).unwrap_or_default();
        let claim = if mine.is_ok() {
            0
        } else {
            u64::from(!(self.rank() as u32)) << 32 | reason.len() as u64
        };
        let [claim] = self.greatest([claim])?;
        if claim == 0 {
            return mine;
        }
        let rank = (!(claim >> 32) as u32 as usize).min(self.size() - 1);
        reason.resize(usize::from(claim as u16), 0);
        collective::broadcast(self, rank, &mut reason)?;
        mine.and(Err(Error::from_peer(rank, &reason)))
    }
}

/// `MPI_Reduce_local`: combines `count` elements of `from` into those of `to`. Local.
///
/// # Safety
/// Both are valid for `count` elements, `element.extent()` bytes apart, and `op` allows `element`.
#[inline]
pub unsafe fn reduce_local(element: Element, op: Op, to: *mut u8, from: *const u8, count: usize) {
    let array = |address| Strided { address, stride: element.extent() as isize };
    let (len, blocks) = match element.size() {
        size if size == element.extent() => (size * count, count.min(1)),
        size => (size, count),
    };
    kernel::reduce_blocks(element, op, array(to), array(from.cast_mut()), len, blocks)
}
