//! One collective call, in shared memory if all its ranks share it and by messages otherwise, and
//! the small exchanges that the engine's own calls are made of.

use super::messages::Messages;
use super::shared::{Block, Retired, Steps};
use super::signature::{Call, Signature};
use super::{Communicator, items, reduce_local};
use crate::error::{Error, Result};
use crate::kernel::{Element, Op};
use crate::state::WindowState;
use bytemuck::Pod;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use transom_channel::collective::{self, Exchange};

/// What the clones of a communicator share.
#[derive(Default)]
pub(super) struct Calls {
    /// How many calls this rank has begun by messages.
    begun: AtomicU64,
    /// Set by the first call.
    block: OnceLock<Option<Block>>,
    retired: Retired,
    /// The window whose failure ends the calls.
    window: Option<Arc<WindowState>>,
}

impl Calls {
    /// For a communicator made from this one's, which `window` ends, or else what ends this one.
    pub(super) fn of_child(&self, window: Option<&Arc<WindowState>>) -> Self {
        let window = window.or(self.window.as_ref()).cloned();
        Self { retired: self.retired.clone(), window, ..Self::default() }
    }

    /// For a window. Its barrier's messages must follow its packets.
    pub(super) fn by_messages(&self) -> Self {
        Self { block: OnceLock::from(None), retired: self.retired.clone(), ..Self::default() }
    }
}

pub(crate) struct Round<'a> {
    pub(super) ranks: &'a Communicator,
    pub(super) signature: Signature,
    pub(super) medium: Medium<'a>,
}

pub(super) enum Medium<'a> {
    Shared(Steps<'a>),
    Messages(Messages<'a>),
}

impl Communicator {
    /// Begins this rank's next collective call. The failure of `window` ends it.
    #[inline(always)]
    pub(crate) fn round<'a>(
        &'a self,
        call: Call,
        window: Option<&'a WindowState>,
    ) -> Result<Round<'a>> {
        self.engine.progress.check_process()?;
        self.engine.note_communication();
        let own_window = self.calls.window.as_deref();
        own_window.map_or(Ok(()), WindowState::check)?;
        let window = window.or(own_window);
        let block = match self.calls.block.get() {
            Some(block) => block,
            None => self.choose_medium(call, window)?,
        };
        let medium = match block {
            Some(block) => Medium::Shared(block.enter(self, window)?),
            None => Medium::Messages(self.messages(call, window)),
        };
        Ok(Round { ranks: self, signature: Signature::of(call as u8), medium })
    }

    #[inline]
    fn messages<'a>(&'a self, call: Call, window: Option<&'a WindowState>) -> Messages<'a> {
        let number = self.calls.begun.fetch_add(1, Relaxed);
        Messages { ranks: self, call, purpose: call, number, window }
    }

    #[cold]
    fn choose_medium(&self, purpose: Call, window: Option<&WindowState>) -> Result<&Option<Block>> {
        let attach = || {
            let messages = Messages { purpose, ..self.messages(Call::Attach, window) };
            Block::attach(&messages, &self.calls.retired)
        };
        let block = if self.size() > 1 && self.shares_memory() { attach()? } else { None };
        Ok(self.calls.block.get_or_init(|| block))
    }
}

impl Round<'_> {
    /// Makes the call fail on every other rank too.
    #[cold]
    pub fn give_up(&self, error: Error) -> Error {
        match &self.medium {
            Medium::Shared(steps) => steps.give_up(error),
            Medium::Messages(messages) => messages.give_up(error),
        }
    }

    /// The same call, on items of `T`.
    #[inline(always)]
    pub(super) fn on<T>(self) -> Self {
        Self { signature: self.signature.with_type::<T>(), ..self }
    }

    /// Gives the call up unless `outcome` is a success.
    #[inline]
    pub(super) fn require<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| self.give_up(error))
    }

    #[inline(always)]
    pub fn barrier(&self) -> Result<()> {
        match &self.medium {
            Medium::Shared(steps) => steps.close(self.signature, Ok(())),
            Medium::Messages(messages) => collective::barrier(messages),
        }
    }

    /// Every rank's value.
    pub fn gather<T: Pod>(&self, mine: T) -> Result<Vec<T>> {
        self.gather_bytes(bytemuck::bytes_of(&mine)).map(items)
    }

    /// The first rank's value.
    pub fn first<T: Pod>(&self, mut mine: T) -> Result<T> {
        let bytes: *mut [u8] = bytemuck::bytes_of_mut(&mut mine);
        // SAFETY: the value is borrowed for the call.
        unsafe { self.broadcast(0, bytes.cast(), bytes) }?;
        Ok(mine)
    }

    /// Every rank's bytes, of which all give as many.
    pub(super) fn gather_bytes(&self, mine: &[u8]) -> Result<Vec<u8>> {
        let signature = self.signature.with_len(mine.len());
        let Medium::Messages(messages) = &self.medium else {
            let mut all = vec![0; mine.len() * self.ranks.size()];
            // SAFETY: both are borrowed for the call.
            unsafe { self.concatenate(signature, all.as_mut_slice(), mine) }?;
            return Ok(all);
        };
        match self.has_arguments() {
            true => collective::allgather(&messages.signed(signature), mine, |_| mine.len()),
            false => collective::allgather(messages, mine, |_| mine.len()),
        }
    }

    /// Whether there is more to compare than the kind of call, which every message carries anyway.
    fn has_arguments(&self) -> bool {
        self.signature != Signature::of(self.signature.call())
    }

    /// The greatest of all ranks' numbers, place by place.
    pub fn greatest<const N: usize>(&self, mut mine: [u64; N]) -> Result<[u64; N]> {
        match &self.medium {
            Medium::Messages(messages) if self.has_arguments() => {
                greatest(&messages.signed(self.signature), mine)
            }
            Medium::Messages(messages) => messages.greatest(mine),
            Medium::Shared(steps) => {
                let published = mine;
                let read = || {
                    for rank in 0..self.ranks.size() {
                        let part = steps.part(rank)?;
                        let count = N.min(part.len() / size_of::<u64>());
                        let (to, from) = (mine.as_mut_ptr().cast(), part.cast());
                        // SAFETY: both hold `count` words.
                        unsafe { reduce_local(Element::U64, Op::Max, to, from, count) };
                    }
                    Ok(mine)
                };
                // SAFETY: the numbers are borrowed for the call.
                unsafe { steps.share(self.signature, &[bytemuck::cast_slice(&published)], 0, read) }
            }
        }
    }

    /// A rank that failed keeps its own error, and the others get that of the lowest such rank.
    pub fn agree<T>(&self, mine: Result<T>) -> Result<T> {
        let messages = match &self.medium {
            Medium::Shared(steps) => return steps.close(self.signature, mine),
            Medium::Messages(messages) => messages,
        };
        let mut reason = mine.as_ref().err().map(Error::to_bytes).unwrap_or_default();
        let claim = u64::from(!(self.ranks.rank as u32)) << 32 | reason.len() as u64;
        let [claim] = messages.greatest([if mine.is_ok() { 0 } else { claim }])?;
        if claim == 0 {
            return mine;
        }
        let rank = (!(claim >> 32) as u32 as usize).min(self.ranks.size() - 1);
        reason.resize(usize::from(claim as u16), 0);
        collective::broadcast(messages, rank, &mut reason)?;
        mine.and(Err(Error::from_peer(rank, &reason)))
    }
}

impl Messages<'_> {
    pub(super) fn greatest<const N: usize>(&self, mine: [u64; N]) -> Result<[u64; N]> {
        greatest(self, mine)
    }
}

fn greatest<const N: usize>(
    exchange: &impl Exchange<Error = Error>,
    mut mine: [u64; N],
) -> Result<[u64; N]> {
    collective::allreduce(exchange, bytemuck::cast_slice_mut(&mut mine), |lower, higher| {
        // SAFETY: both hold `N` words.
        unsafe { reduce_local(Element::U64, Op::Max, lower.as_mut_ptr(), higher.as_ptr(), N) }
    })?;
    Ok(mine)
}
