//! The packet format. A frame is a sequence of packets, each padded to eight bytes:
//!
//! | part | bytes | present |
//! |---|---|---|
//! | [`Header`] | 24 | always |
//! | token of the answer | 8 | if the kind is answered |
//! | stride and count | 16 | if flagged `STRIDED` |
//! | data | by kind, `len` and count | |
//!
//! A small put with its flush, or any one-element atomic, fits in the 56 bytes that a ring slot
//! holds inline, and so crosses between cores as one cache line. Datatypes never travel: the
//! origin walks them and sends evenly spaced blocks, or lists of short ones.

use super::stores::Stores;
use crate::kernel::Strided;
use crate::state::{Action, Transfer};
use crate::{Element, Op};
use bytemuck::{Contiguous, Pod, Zeroable};

/// The most data in one packet.
pub(crate) const MAX_DATA: usize = 32 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
#[repr(u8)]
pub(crate) enum Kind {
    Put,
    Accumulate,
    /// The data of the three kinds of list are [blocks](super::list).
    PutList,
    AccumulateList,
    /// A `u64` accumulate that is ordered after the packets before it.
    Signal,
    /// Raises the counter numbered `offset`.
    Notify,
    Post,
    Complete,
    /// A `Complete` for an epoch that ended with an error.
    Abort,
    Poison,
    /// Its sender has released the window, and will only serve it from now on.
    Release,
    /// Its sender is finishing, and will make no other call.
    Finishing,
    /// Its sender waits to close a failed fence epoch, and has closed `offset` of those before.
    Failing,
    /// Asks only for an answer. Its token is `subject`.
    Flush,
    /// The data for the token `subject`.
    Answer,
    /// Why the target refused an operation. `offset` is the token that it would have answered.
    Refusal,
    /// A whole message in the context `subject` with the tag `offset`.
    Message,
    /// Gives back `offset` bytes of credit for messages.
    Credit,
    /// The search for a deadlock.
    Probe,
    /// Part of a long message. Its token is the message's serial number.
    MessagePart,
    // These are answered, and so carry a token too.
    Get,
    GetList,
    FetchAccumulate,
    CompareSwap,
    /// Its data are the packets that piggyback on it. A `TRY` is answered with a byte, 1 if it was granted.
    Lock,
    Unlock,
    /// Asks a dynamic window for the regions nearest to the address `offset`. `detail` is how many.
    FindRegions,
    /// Asks for the key of one-sided transfers to `offset`. Its data are their length.
    FindKey,
    /// Its data are a key that a dynamic window has lent. It is not answered, so its token is zero.
    ReturnKey,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Header {
    /// The window, unless the kind says otherwise.
    pub subject: u64,
    pub offset: u64,
    /// The length of one block.
    pub len: u32,
    kind: u8,
    pub flags: u8,
    /// An operation and an element, a kind of lock, or a count of regions.
    pub detail: [u8; 2],
}

impl Header {
    const STRIDED: u8 = 1;
    /// On a lock: release it after the piggybacked packets.
    pub const THEN_UNLOCK: u8 = 2;
    /// On a lock: refuse it after waiting for `offset` microseconds.
    pub const TRY: u8 = 4;
    /// On a message: another part follows.
    pub const MORE: u8 = 8;
    /// On a message: it belongs to a collective call.
    pub const COLLECTIVE: u8 = 16;
    /// On a lock: its origin holds another, which a starving waiter may be waiting for.
    pub const HOLDS_OTHERS: u8 = 32;

    #[inline(always)]
    pub fn new(kind: Kind, subject: u64, offset: u64) -> Self {
        Self { subject, offset, len: 0, kind: kind as u8, flags: 0, detail: [0; 2] }
    }

    #[inline(always)]
    fn has_token(&self) -> bool {
        self.kind >= Kind::MessagePart as u8
    }
}

/// A packet on its way out.
#[derive(Clone, Copy)]
pub(crate) struct Outgoing<'a> {
    pub header: Header,
    pub token: u64,
    pub body: Body<'a>,
}

#[derive(Clone, Copy)]
pub(crate) enum Body<'a> {
    Bytes(&'a [u8]),
    Transfer(&'a Transfer),
}

impl<'a> Outgoing<'a> {
    #[inline(always)]
    pub fn new(mut header: Header, token: u64, bytes: &'a [u8]) -> Self {
        header.len = bytes.len() as u32;
        Self { header, token, body: Body::Bytes(bytes) }
    }

    /// A transfer of at most [`MAX_DATA`] bytes.
    #[inline(always)]
    pub fn transfer(window: u64, transfer: &'a Transfer) -> Self {
        let kind = match transfer.action {
            Action::Put => Kind::Put,
            Action::Get => Kind::Get,
            Action::Accumulate(..) => Kind::Accumulate,
            Action::FetchAccumulate(..) => Kind::FetchAccumulate,
            Action::CompareSwap(_) => Kind::CompareSwap,
        };
        let flags = if transfer.count == 1 { 0 } else { Header::STRIDED };
        let header = Header {
            len: transfer.len as u32,
            flags,
            detail: detail_of(transfer.action),
            ..Header::new(kind, window, transfer.offset as u64)
        };
        Self { header, token: 0, body: Body::Transfer(transfer) }
    }

    /// The same one-element accumulate as a signal.
    pub fn into_signal(mut self) -> Self {
        self.header.kind = Kind::Signal as u8;
        self
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        let (strided, data) = match self.body {
            Body::Bytes(bytes) => (false, bytes.len()),
            Body::Transfer(transfer) => {
                (transfer.count != 1, data_len(transfer.action, transfer.len * transfer.count))
            }
        };
        packet_len(usize::from(self.header.has_token()) + 2 * usize::from(strided), data)
    }

    /// # Safety
    /// `to` has room for [`len`](Self::len) bytes, and a transfer's origin blocks are readable.
    #[inline(always)]
    pub(super) unsafe fn write(&self, mut to: *mut u8, stores: Stores) {
        to.add(self.len() - 8).cast::<u64>().write_unaligned(0);
        put(&mut to, self.header);
        if self.header.has_token() {
            put(&mut to, self.token);
        }
        match self.body {
            Body::Bytes([]) => {}
            Body::Bytes(bytes) => to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()),
            Body::Transfer(&Transfer { action, stride, len, count, origin, expected, .. }) => {
                if count != 1 {
                    put(&mut to, [stride as u64, count as u64]);
                }
                if action.has_origin() {
                    stores.pack(to, origin, len, count);
                }
                if let Action::CompareSwap(_) = action {
                    crate::kernel::copy(to.add(len), expected, len);
                }
            }
        }
    }
}

/// Lengthens the packet at `start`, the last in `batch`, by the data of a contiguous put. False
/// unless it is a put that ends where that one starts.
///
/// # Safety
/// The put's origin is readable.
#[inline(always)]
pub(super) unsafe fn extend_put(
    batch: &mut Vec<u8>,
    start: usize,
    window: u64,
    put: &Transfer,
) -> bool {
    let Some(bytes) = batch.get_mut(start..start + size_of::<Header>()) else { return false };
    let last: Header = bytemuck::pod_read_unaligned(bytes);
    let len = last.len as usize;
    if (last.kind, last.flags, last.subject) != (Kind::Put as u8, 0, window)
        || last.offset as usize + len != put.offset
    {
        return false;
    }
    bytes[std::mem::offset_of!(Header, len)..][..4]
        .copy_from_slice(&((len + put.len) as u32).to_ne_bytes());
    let end = start + packet_len(0, len + put.len);
    batch.reserve(end - batch.len() + 8);
    // SAFETY: the room was reserved; the data and the zeros behind them fill it up to `end`.
    unsafe {
        let to = batch.as_mut_ptr().add(start + size_of::<Header>() + len);
        to.add(put.len).cast::<u64>().write_unaligned(0);
        crate::kernel::copy(to, put.origin.address, put.len);
        batch.set_len(end);
    }
    true
}

/// The token that the first of `packets` asks an answer for, if it does.
#[inline(always)]
pub(super) fn token_of(packets: &[u8]) -> Option<u64> {
    let (header, rest) = packets.split_at_checked(size_of::<Header>())?;
    let header: Header = bytemuck::pod_read_unaligned(header);
    match header.kind {
        kind if kind == Kind::Flush as u8 => Some(header.subject),
        kind if kind >= Kind::Get as u8 => rest.first_chunk().copied().map(u64::from_ne_bytes),
        _ => None,
    }
}

/// Writes `value` and steps past it.
///
/// # Safety
/// There is room for it at `to`.
#[inline(always)]
pub(super) unsafe fn put<T: Pod>(to: &mut *mut u8, value: T) {
    to.cast::<T>().write_unaligned(value);
    *to = to.add(size_of::<T>());
}

#[inline(always)]
pub(super) fn packet_len(words: usize, data: usize) -> usize {
    size_of::<Header>() + 8 * words + data.next_multiple_of(8)
}

/// Blocks that follow each other without gaps.
#[inline(always)]
pub(super) fn packed(address: *const u8, len: usize) -> Strided {
    Strided { address: address.cast_mut(), stride: len as isize }
}

#[inline(always)]
fn data_len(action: Action, bytes: usize) -> usize {
    match action {
        Action::CompareSwap(_) => 2 * bytes,
        _ if action.has_origin() => bytes,
        _ => 0,
    }
}

/// A received packet whose parts have the right lengths. Its target range is still unchecked.
pub(super) struct Incoming<'a> {
    pub kind: Kind,
    pub header: Header,
    pub token: u64,
    pub data: &'a [u8],
    /// For the kinds that touch window memory. Its origin is `data`; it has no result yet.
    pub transfer: Option<Transfer>,
}

/// Takes the first packet off `frame`, or says what is wrong with it.
#[inline(always)]
pub(super) fn decode<'a>(frame: &mut &'a [u8]) -> Result<Incoming<'a>, &'static str> {
    let header: Header = take(frame)?;
    let kind = Kind::from_integer(header.kind).ok_or("is of no known kind")?;
    let token = if header.has_token() { take(frame)? } else { 0 };
    let len = header.len as usize;
    let Some(action) = decode_action(kind, &header)? else {
        return Ok(Incoming { kind, header, token, data: take_data(frame, len)?, transfer: None });
    };
    let [stride, count]: [u64; 2] =
        if header.flags & Header::STRIDED == 0 { [0, 1] } else { take(frame)? };
    let bytes = len.checked_mul(count as usize).filter(|bytes| (1..=MAX_DATA).contains(bytes));
    let bytes = bytes.ok_or("has no data or too much")?;
    let is_whole = match action {
        Action::Put | Action::Get => true,
        Action::CompareSwap(element) => bytes == element.size() && count == 1,
        Action::Accumulate(element, _) | Action::FetchAccumulate(element, _) => {
            len == element.size() || len.is_multiple_of(element.size())
        }
    };
    if !is_whole {
        return Err("does not hold whole elements");
    }
    let data = take_data(frame, data_len(action, bytes))?;
    let origin = packed(data.as_ptr(), len);
    let transfer = Transfer {
        action,
        offset: header.offset as usize,
        stride: stride as isize,
        len,
        count: count as usize,
        origin,
        result: packed(std::ptr::null(), len),
        expected: origin.address.wrapping_add(len),
    };
    Ok(Incoming { kind, header, token, data, transfer: Some(transfer) })
}

#[inline(always)]
fn decode_action(kind: Kind, header: &Header) -> Result<Option<Action>, &'static str> {
    Ok(Some(match kind {
        Kind::Put => Action::Put,
        Kind::Get => Action::Get,
        Kind::Accumulate | Kind::Signal => {
            decode_update(header).map(|(element, op)| Action::Accumulate(element, op))?
        }
        Kind::FetchAccumulate => {
            decode_update(header).map(|(element, op)| Action::FetchAccumulate(element, op))?
        }
        Kind::CompareSwap => match decode_element(header)? {
            element if element.can_compare_and_swap() => Action::CompareSwap(element),
            _ => return Err("compares a type that cannot be compared"),
        },
        _ => return Ok(None),
    }))
}

/// The inverse of [`decode_update`] and [`decode_element`].
#[inline(always)]
pub(super) fn detail_of(action: Action) -> [u8; 2] {
    match action {
        Action::Put | Action::Get => [0; 2],
        Action::Accumulate(element, op) | Action::FetchAccumulate(element, op) => {
            [op as u8, element as u8]
        }
        Action::CompareSwap(element) => [0, element as u8],
    }
}

#[inline(always)]
fn decode_element(header: &Header) -> Result<Element, &'static str> {
    Element::from_code(header.detail[1]).ok_or("names no element type")
}

#[inline(always)]
pub(super) fn decode_update(header: &Header) -> Result<(Element, Op), &'static str> {
    let element = decode_element(header)?;
    let op = Op::from_code(header.detail[0]).filter(|op| op.allows(element));
    op.map(|op| (element, op)).ok_or("names no operation on its element type")
}

#[inline(always)]
fn take<T: Pod>(frame: &mut &[u8]) -> Result<T, &'static str> {
    take_data(frame, size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

#[inline(always)]
fn take_data<'a>(frame: &mut &'a [u8], len: usize) -> Result<&'a [u8], &'static str> {
    let padded = frame.split_off(..len.next_multiple_of(8)).ok_or("is cut short")?;
    Ok(&padded[..len])
}
