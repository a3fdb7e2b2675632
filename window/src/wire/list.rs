//! Many short blocks of an irregular datatype in one packet.
//!
//! Each block is a word, with its offset above a byte of length. In a put or an accumulate the
//! block's data follow that word, without padding. A get is answered with all the data in order.

use super::fetch::ResultBuffer;
use super::handler::Fault;
use super::packet::{self, Incoming, MAX_DATA, Outgoing, packet_len};
use super::{Context, Destination, Header, Kind, Protocol, Request};
use crate::state::{Action, Series, Transfer};
use crate::{Result, kernel};
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use transom_channel::Channel;

/// Short enough for the target to work on one list while the origin writes the next.
const CAPACITY: usize = 8 << 10;
const LEN_BITS: u32 = 8;
const LONGEST_BLOCK: usize = (1 << LEN_BITS) - 1;
const WORD: usize = size_of::<u64>();

/// The blocks of one operation that are yet to be sent.
pub(crate) struct List {
    action: Action,
    len: usize,
    /// The bytes that the answer will bring, and where they go.
    fetched: usize,
    results: SmallVec<[ResultBuffer; 1]>,
    bytes: [MaybeUninit<u8>; CAPACITY],
}

impl List {
    #[inline(always)]
    pub fn new(action: Action) -> Self {
        let bytes = [const { MaybeUninit::uninit() }; CAPACITY];
        Self { action, len: 0, fetched: 0, results: SmallVec::new(), bytes }
    }

    /// Whether a transfer is of the sort that lists carry.
    #[inline(always)]
    pub fn suits(&Transfer { action, offset, len, count, .. }: &Transfer) -> bool {
        (action == Action::Get || action.has_origin() && !action.fetches())
            && count == 1
            && len <= LONGEST_BLOCK
            && (offset as u64).leading_zeros() >= LEN_BITS
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.len + self.fetched + WORD + LONGEST_BLOCK > CAPACITY
    }

    /// # Safety
    /// The list is not full. The transfer has the list's action, suits it, and its origin is readable.
    #[inline(always)]
    pub unsafe fn push(
        &mut self,
        &Transfer { action, offset, len, origin, result, .. }: &Transfer,
    ) {
        // SAFETY: a list that is not full has room for the word and the longest block.
        unsafe {
            let mut to = self.bytes.as_mut_ptr().cast::<u8>().add(self.len);
            packet::put(&mut to, (offset as u64) << LEN_BITS | len as u64);
            self.len += WORD;
            if action != Action::Get {
                self.len += len;
                return kernel::copy(to, origin.address, len);
            }
        }
        self.fetched += len;
        match self.results.last_mut() {
            Some(last) if last.place.address.wrapping_add(last.len) == result.address => {
                last.len += len;
            }
            _ => self.results.push(ResultBuffer::bytes(result.address, len)),
        }
    }
}

/// Takes the first block off a received list. Its target range is still unchecked.
#[inline(always)]
fn take_block(action: Action, list: &mut &[u8]) -> Result<Transfer, &'static str> {
    let word = list.split_off(..WORD).ok_or("is cut short")?;
    let word: u64 = bytemuck::pod_read_unaligned(word);
    let (offset, len) = ((word >> LEN_BITS) as usize, word as usize & LONGEST_BLOCK);
    // Division is slow, and the common sizes need none.
    let grain = action.grain();
    if len == 0 || if grain.is_power_of_two() { len & (grain - 1) } else { len % grain } != 0 {
        return Err("does not hold whole elements");
    }
    let data = list.split_off(..if action == Action::Get { 0 } else { len });
    let origin = data.ok_or("is cut short")?.as_ptr();
    Ok(Transfer::contiguous(action, offset, len, origin, std::ptr::null_mut()))
}

impl Protocol {
    /// Sends a list and empties it. `None` means that it must be tried again later.
    ///
    /// # Safety
    /// Its results stay valid as [`Fetches::begin`](super::fetch::Fetches::begin) asks.
    pub unsafe fn try_list(
        &mut self,
        channel: &Channel,
        to: Destination,
        list: &mut List,
    ) -> Result<Option<Request>> {
        let kind = match list.action {
            Action::Get => Kind::GetList,
            Action::Accumulate(..) => Kind::AccumulateList,
            _ => Kind::PutList,
        };
        let mut header = Header::new(kind, to.window, 0);
        header.detail = packet::detail_of(list.action);
        // SAFETY: `push` has written that many bytes.
        let bytes = unsafe { std::slice::from_raw_parts(list.bytes.as_ptr().cast(), list.len) };
        let buffer = list.results.first().map(|first| ResultBuffer { len: list.fetched, ..*first });
        // SAFETY: the results stay valid, and several of them replace the buffer before any answer is handled.
        let issued =
            unsafe { self.try_issue(channel, to, Outgoing::new(header, 0, bytes), buffer) }?;
        if let Some(request) = issued {
            if list.results.len() > 1 {
                // SAFETY: `fetched` is the sum of the results' lengths.
                unsafe { self.fetches.scatter(request, list.results.as_slice().into()) };
            }
            list.results.clear();
            (list.len, list.fetched) = (0, 0);
        }
        Ok(issued)
    }

    pub(super) fn handle_list(
        &mut self,
        context: Context,
        source: usize,
        packet: &Incoming,
    ) -> Result<(), Fault> {
        match packet.kind {
            Kind::PutList => self.apply_list(context, source, packet, Action::Put),
            Kind::GetList => self.apply_list(context, source, packet, Action::Get),
            _ => {
                let (element, op) = packet::decode_update(&packet.header)?;
                self.apply_list(context, source, packet, Action::Accumulate(element, op))
            }
        }
    }

    #[inline(always)]
    fn apply_list(
        &mut self,
        context: Context,
        source: usize,
        packet: &Incoming,
        action: Action,
    ) -> Result<(), Fault> {
        let Some(served) = self.windows.get(&packet.header.subject) else {
            return self.refuse_unknown(context, source, packet);
        };
        let member = served.state.own_member();
        let (mut rest, mut bytes, mut series) = (packet.data, 0, Series::new(member, member.base));
        while !rest.is_empty() {
            let block = take_block(action, &mut rest)?;
            if let Some(error) = served.miss(&block, block.offset..block.offset + block.len) {
                drop(series);
                self.refuse(context, source, packet, &error);
                return Ok(());
            }
            bytes += block.len;
            if action != Action::Get {
                // SAFETY: the target block was just checked, and the origin's lies in the packet.
                unsafe { series.apply(&block, context.contend) }?;
            }
        }
        if action != Action::Get {
            return Ok(());
        }
        if bytes > MAX_DATA {
            return Err("has no data or too much".into());
        }
        let len = packet_len(0, bytes);
        self.outbox.write(context.channel, source, len, |mut to, _| {
            let (mut rest, mut header) = (packet.data, Header::new(Kind::Answer, packet.token, 0));
            header.len = bytes as u32;
            // SAFETY: the blocks were just checked and summed; `write` gives room for them all.
            unsafe {
                to.add(len - 8).cast::<u64>().write_unaligned(0);
                packet::put(&mut to, header);
                while let Ok(block) = take_block(Action::Get, &mut rest) {
                    kernel::copy(to, block.target(member.base).address, block.len);
                    to = to.add(block.len);
                }
            }
        });
        Ok(())
    }
}
