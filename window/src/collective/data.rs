//! The collectives that move data: broadcast, gather, scatter and all-to-all.
//!
//! The `_into` forms take addresses, for memory that peers may access meanwhile. On one node they
//! copy once if the source is in registered memory.

use super::messages::Messages;
use super::round::{Medium, Round};
use super::shared::Steps;
use super::signature::{Call, Signature};
use super::{Communicator, items, sections, subslice, to_vec};
use crate::error::{Error, ErrorClass, ErrorKind, Result};
use crate::kernel::racing_copy;
use bytemuck::{Pod, cast_slice};
use std::ops::Range;
use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};
use transom_channel::collective::{self, Exchange};

/// A broadcast up to this long travels in the messages that compare the ranks' arguments.
const PIGGYBACKED: usize = 256;

impl Communicator {
    /// Copies `root`'s bytes over everyone else's, which are as many. Collective.
    pub fn broadcast(&self, root: usize, bytes: &mut [u8]) -> Result<()> {
        self.broadcast_items(root, bytes)
    }

    /// [`broadcast`](Self::broadcast) of items, whose type all ranks give alike. Collective.
    pub fn broadcast_items<T: Pod>(&self, root: usize, items: &mut [T]) -> Result<()> {
        let round = self.rooted_round(Call::Broadcast, root)?.on::<T>();
        let bytes: *mut [u8] = bytemuck::cast_slice_mut(items);
        // SAFETY: the slice is borrowed for the call, and any bytes are a `T`.
        unsafe { round.broadcast_sections(root, bytes.cast(), bytes) }
    }

    /// Copies `root`'s `source` to `dest` on every rank. All sources are equally long. Collective.
    ///
    /// # Safety
    /// The root's `source` is readable, and `dest` is writable for as many bytes.
    pub unsafe fn broadcast_into(
        &self,
        root: usize,
        dest: *mut u8,
        source: *const [u8],
    ) -> Result<()> {
        self.rooted_round(Call::Broadcast, root)?.on::<u8>().broadcast_sections(root, dest, source)
    }

    /// Every rank's bytes, in rank order. All give the same number. Collective.
    pub fn allgather(&self, mine: &[u8]) -> Result<Vec<u8>> {
        self.allgather_items(mine)
    }

    /// [`allgather`](Self::allgather) of items, whose type all ranks give alike. Collective.
    pub fn allgather_items<T: Pod>(&self, mine: &[T]) -> Result<Vec<T>> {
        self.round(Call::Allgather, None)?.on::<T>().gather_bytes(cast_slice(mine)).map(items)
    }

    /// Every rank's bytes, in rank order. Their numbers may differ. Collective.
    pub fn allgather_varying(&self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.allgather_varying_items(mine)
    }

    /// [`allgather_varying`](Self::allgather_varying) of items, whose type all ranks give alike.
    /// Collective.
    pub fn allgather_varying_items<T: Pod>(&self, mine: &[T]) -> Result<Vec<Vec<T>>> {
        let (round, mut all) = (self.round(Call::AllgatherVarying, None)?.on::<T>(), Vec::new());
        let mine: &[u8] = cast_slice(mine);
        // SAFETY: the slice is borrowed for the call, and a part is readable while it is shown.
        unsafe {
            round.allgather(round.signature, mine, usize::MAX, |part| all.push(to_vec(part)))
        }?;
        Ok(all)
    }

    /// Joins the ranks' sources, whose lengths may differ, at the start of `dest` on every rank.
    /// Returns how many bytes that is. Collective.
    ///
    /// # Safety
    /// `source` is readable and `dest` is writable.
    pub unsafe fn allgather_into(&self, dest: *mut [u8], source: *const [u8]) -> Result<usize> {
        let round = self.round(Call::AllgatherVarying, None)?.on::<u8>();
        round.concatenate(round.signature, dest, source)
    }

    /// Gives `root` every rank's items, in rank order. Their numbers may differ. Collective.
    pub fn gather<T: Pod>(&self, root: usize, mine: &[T]) -> Result<Option<Vec<Vec<T>>>> {
        let (round, is_root) =
            (self.rooted_round(Call::Gather, root)?.on::<T>(), self.rank == root);
        let bytes: &[u8] = if is_root { &[] } else { cast_slice(mine) };
        let collect = |part: &dyn Fn(usize) -> Result<Vec<T>>| {
            let part = |rank| if rank == root { Ok(mine.into()) } else { part(rank) };
            is_root.then(|| (0..self.size()).map(part).collect()).transpose()
        };
        match &round.medium {
            // SAFETY: the slice is borrowed for the call, and a part is readable during its step.
            Medium::Shared(steps) => unsafe {
                let read = || collect(&|rank| Ok(to_vec(steps.part(rank)?)));
                steps.share(round.signature, &[bytes], 0, read)
            },
            Medium::Messages(messages) => {
                messages.compare(round.signature)?;
                if !is_root {
                    messages.send(root, bytes)?;
                }
                collect(&|rank| messages.next(rank).map(items))
            }
        }
    }

    /// Gives each rank its own among `root`'s parts, whose lengths may differ. The parts of the other
    /// ranks are ignored. Collective.
    pub fn scatter<T: Pod>(&self, root: usize, parts: &[impl AsRef<[T]>]) -> Result<Vec<T>> {
        let (round, is_root) =
            (self.rooted_round(Call::Scatter, root)?.on::<T>(), self.rank == root);
        let parts = if is_root { round.one_for_each(parts)? } else { Vec::new() };
        let messages = match &round.medium {
            Medium::Shared(steps) => {
                return Ok(round.distribute(steps, &parts, root..root + 1)?.remove(0));
            }
            Medium::Messages(messages) => messages,
        };
        messages.compare(round.signature)?;
        if !is_root {
            return messages.next(root).map(items);
        }
        let mut others = (0..self.size()).filter(|&rank| rank != root);
        others.try_for_each(|rank| messages.send(rank, parts[rank]))?;
        Ok(bytemuck::pod_collect_to_vec(parts[root]))
    }

    /// Sends each rank its own among `parts`, whose lengths may differ, and returns what each rank
    /// sent to this one. Collective.
    pub fn alltoall<T: Pod>(&self, parts: &[impl AsRef<[T]>]) -> Result<Vec<Vec<T>>> {
        let round = self.round(Call::AlltoallVarying, None)?.on::<T>();
        let parts = round.one_for_each(parts)?;
        match &round.medium {
            Medium::Shared(steps) => round.distribute(steps, &parts, 0..self.size()),
            Medium::Messages(messages) => {
                messages.compare(round.signature)?;
                Ok(messages.alltoall(|to| parts[to])?.into_iter().map(items).collect())
            }
        }
    }

    /// Sends the j-th block of `len` bytes at `source` to rank j, where the block from rank i
    /// becomes the i-th at `dest`. Collective.
    ///
    /// # Safety
    /// `source` is readable, and `dest` is writable, for one block for each rank.
    pub unsafe fn alltoall_into(&self, dest: *mut u8, source: *const u8, len: usize) -> Result<()> {
        let round = self.round(Call::Alltoall, None)?;
        let signature = round.signature.with_len(len);
        let source = slice_from_raw_parts(source, len * self.size());
        let store = |from: usize, block| racing_copy(dest.add(from * len), block, len);
        match &round.medium {
            Medium::Shared(steps) => steps.share(signature, &[source], 0, || {
                (self.rank..self.size()).chain(0..self.rank).try_for_each(|from| {
                    let part = steps.part(from)?;
                    store(from, part.cast::<u8>().add(self.rank * len));
                    Ok(())
                })
            }),
            Medium::Messages(messages) => {
                messages.compare(signature)?;
                let source: Vec<u8> = to_vec(source);
                let blocks = messages.alltoall(|to| &source[to * len..][..len])?;
                round.check_lengths(&blocks, |_| len)?;
                blocks.iter().enumerate().for_each(|(from, block)| store(from, block.as_ptr()));
                Ok(())
            }
        }
    }

    #[inline(always)]
    pub(super) fn rooted_round(&self, call: Call, root: usize) -> Result<Round<'_>> {
        let mut round = self.round(call, None)?;
        round.require(self.world_rank(root))?;
        round.signature = round.signature.with_root(root);
        Ok(round)
    }
}

impl Round<'_> {
    /// # Safety
    /// As for [`Communicator::broadcast_into`].
    #[inline(always)]
    unsafe fn broadcast_sections(
        mut self,
        root: usize,
        dest: *mut u8,
        source: *const [u8],
    ) -> Result<()> {
        self.signature = self.signature.with_len(source.len());
        sections(source.len()).try_for_each(|range| {
            self.broadcast(root, dest.wrapping_add(range.start), subslice(source, range))
        })
    }

    /// # Safety
    /// As for [`Communicator::broadcast_into`].
    #[inline]
    pub(super) unsafe fn broadcast(
        &self,
        root: usize,
        dest: *mut u8,
        source: *const [u8],
    ) -> Result<()> {
        let (is_root, len) = (self.ranks.rank == root, source.len());
        let store = |from: *const u8| {
            if !is_root || dest.cast_const() != source.cast() {
                racing_copy(dest, from, len);
            }
        };
        match &self.medium {
            Medium::Shared(steps) => {
                steps.share(self.signature, &[source][..is_root.into()], 0, || {
                    steps.part(root).map(|part| store(part.cast()))
                })
            }
            Medium::Messages(messages) => {
                let mut bytes = if is_root { to_vec(source) } else { vec![0; len] };
                messages.broadcast(self.signature, root, &mut bytes)?;
                store(bytes.as_ptr());
                Ok(())
            }
        }
    }

    /// Shows `visit` every rank's source, in rank order, unless they exceed some rank's `room`.
    ///
    /// # Safety
    /// `source` is readable.
    pub(super) unsafe fn allgather(
        &self,
        signature: Signature,
        source: *const [u8],
        room: usize,
        mut visit: impl FnMut(*const [u8]),
    ) -> Result<()> {
        match &self.medium {
            Medium::Shared(steps) => steps.share(signature, &[source], room, || {
                check_room(steps.sizes())?;
                (0..self.ranks.size()).try_for_each(|rank| steps.part(rank).map(&mut visit))
            }),
            Medium::Messages(messages) => {
                let sizes = self.gather([source.len(), room])?;
                check_room(sizes.iter().copied())?;
                let all =
                    collective::allgather(messages, &to_vec::<u8>(source), |rank| sizes[rank][0])?;
                let mut rest = all.as_slice();
                sizes.iter().for_each(|&[len, _]| visit(rest.split_off(..len).unwrap_or_default()));
                Ok(())
            }
        }
    }

    /// # Safety
    /// As for [`Communicator::allgather_into`].
    pub(super) unsafe fn concatenate(
        &self,
        signature: Signature,
        dest: *mut [u8],
        source: *const [u8],
    ) -> Result<usize> {
        let mut rest = dest;
        self.allgather(signature, source, dest.len(), |part| {
            racing_copy(rest.cast(), part.cast(), part.len());
            rest = slice_from_raw_parts_mut(
                rest.cast::<u8>().add(part.len()),
                rest.len() - part.len(),
            );
        })?;
        Ok(dest.len() - rest.len())
    }

    /// In shared memory, publishes `parts` behind a table of where each starts, and takes this
    /// rank's part from each of `senders`.
    fn distribute<T: Pod>(
        &self,
        steps: &Steps,
        parts: &[&[u8]],
        senders: Range<usize>,
    ) -> Result<Vec<Vec<T>>> {
        let mut starts = vec![size_of::<usize>() * (parts.len() + 1)];
        parts.iter().for_each(|part| starts.push(starts[starts.len() - 1] + part.len()));
        let table: &[u8] = bytemuck::cast_slice(&starts);
        let pieces: Vec<_> =
            [table].iter().chain(parts).map(|&piece| piece as *const [u8]).collect();
        // SAFETY: the pieces are borrowed for the call. Each sender has made such a table, with an
        // entry for every rank, in memory of the engine's that no one writes during the step.
        unsafe {
            let take = |sender| {
                let part = steps.part(sender)?;
                let entry = part.cast::<usize>().add(self.ranks.rank);
                let [start, end] = entry.cast::<[usize; 2]>().read_unaligned();
                Ok(to_vec(subslice(part, start..end)))
            };
            steps.share(self.signature, &pieces, 0, || senders.map(take).collect())
        }
    }

    fn one_for_each<'p, T: Pod>(&self, parts: &'p [impl AsRef<[T]>]) -> Result<Vec<&'p [u8]>> {
        let (given, size) = (parts.len(), self.ranks.size());
        if given == size {
            return Ok(parts.iter().map(|part| cast_slice(part.as_ref())).collect());
        }
        let name = self.signature.name();
        let message = format!("{name} needs one part for each of {size} ranks, but got {given}");
        Err(self.give_up(Error::new(ErrorClass::Count, message)))
    }

    /// Checks what came from other nodes, whose ranks have agreed on the lengths.
    pub(super) fn check_lengths(
        &self,
        parts: &[Vec<u8>],
        len_of: impl Fn(usize) -> usize,
    ) -> Result<()> {
        match (0..parts.len()).find(|&rank| parts[rank].len() != len_of(rank)) {
            None => Ok(()),
            Some(rank) => {
                let rank = self.ranks.group.world_rank(rank);
                let problem = "has another length than its collective call";
                Err(self.give_up(ErrorKind::BadPacket { rank, problem }.into()))
            }
        }
    }
}

impl Messages<'_> {
    /// The bytes are zeros except on the root.
    fn broadcast(&self, signature: Signature, root: usize, bytes: &mut [u8]) -> Result<()> {
        if bytes.len() > PIGGYBACKED {
            self.compare(signature)?;
            return collective::broadcast(self, root, bytes);
        }
        collective::allreduce(&self.signed(signature), bytes, |lower, higher| {
            lower.iter_mut().zip(higher).for_each(|(lower, higher)| *lower |= higher);
        })
    }
}

/// Checks that the ranks' lengths together fit in each one's room.
#[inline]
fn check_room(sizes: impl Iterator<Item = [usize; 2]>) -> Result<()> {
    let (from, to) =
        sizes.fold((0, usize::MAX), |(all, least), [len, room]| (all + len, room.min(least)));
    if from <= to { Ok(()) } else { Err(ErrorKind::Truncate { from, to }.into()) }
}
