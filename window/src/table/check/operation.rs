//! An operation that has been issued and has not taken effect: a copy of all that it needs, and
//! what its buffers and its target held when it was issued.

use super::access::Access;
use crate::error::Result;
use crate::kernel::{self, Element, Strided};
use crate::state::{Action, Transfer};
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::ops::Range;

/// Every byte of an incomplete result. It makes a large negative number of each signed type.
const POISON: u8 = 0xf5;
/// How many bytes are compared at a time, and how many of an operation's target are watched.
const CHUNK: usize = 4096;
/// Finding out whether a buffer is still mapped takes a system call, which would double the time of
/// a shorter operation and its flush.
const WORTH_A_SYSTEM_CALL: usize = 16 << 10;
/// The sizes of the copies whose memory is used again.
pub(super) const REUSED: Range<usize> = 64 << 10..4 << 20;
static POISONED: [u8; CHUNK] = [POISON; CHUNK];

/// The kind of epoch that an operation was issued in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Epoch {
    Fence,
    Start,
    /// A passive epoch, in which the operation is compared with those of other origins.
    Shared,
    /// One in which it is not.
    Alone,
    /// One in which it is left out of the sample of a busy site, and starts no search.
    Unsampled,
}

pub(super) struct Deferred {
    /// Its call, its target and its flags, without any bytes.
    pub access: Access,
    pub epoch: Epoch,
    /// Whether the program must still leave its origin alone.
    pub is_lent: bool,
    /// Whether it has taken effect already, and is only kept to be compared.
    pub is_delivered: bool,
    /// The count of its board's conflicts when it was published there.
    pub published_at: Option<u32>,
    pieces: SmallVec<[Transfer; 1]>,
    /// The origin's bytes, then the expected ones, then the first of the target's.
    copies: SmallVec<[u8; 32]>,
    target_copy: usize,
}

// SAFETY: the caller of an operation lends its buffers to whichever thread completes it.
unsafe impl Send for Deferred {}

impl Deferred {
    pub fn new(access: Access, epoch: Epoch, pieces: SmallVec<[Transfer; 1]>) -> Self {
        let (copies, published_at) = (SmallVec::new(), None);
        Self {
            access,
            epoch,
            is_lent: false,
            is_delivered: false,
            published_at,
            pieces,
            copies,
            target_copy: 0,
        }
    }

    pub fn action(&self) -> Action {
        self.pieces[0].action
    }

    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(|piece| piece.len * piece.count).sum()
    }

    /// The memory that it takes.
    pub fn cost(&self) -> usize {
        size_of::<Self>() + self.pieces.len() * size_of::<Transfer>() + self.copies.len()
    }

    /// Makes its copies in `room`. Fresh pages would cost more than the copying does.
    pub fn reuse(&mut self, room: Vec<u8>) {
        self.copies = room.into();
    }

    /// Its room for copies, emptied, if that is worth keeping.
    pub fn take_room(&mut self) -> Option<Vec<u8>> {
        self.copies.clear();
        REUSED
            .contains(&self.copies.capacity())
            .then(|| std::mem::take(&mut self.copies).into_vec())
    }

    pub fn is_in_place(&self) -> bool {
        self.pieces[0].result_overlaps_origin()
    }

    /// Copies the origin and what the target at `base` holds, and then poisons the result.
    ///
    /// # Safety
    /// The operation's buffers are valid, and so are its target's bytes if there is a `base`.
    pub unsafe fn hold(&mut self, base: Option<*mut u8>) {
        let bytes = self.bytes();
        let (action, pieces, copies) = (self.pieces[0].action, &self.pieces, &mut self.copies);
        if action.has_origin() {
            if bytes > CHUNK {
                copies.reserve_exact(bytes + CHUNK);
            }
            pieces.iter().for_each(|piece| append(copies, piece.origin, piece));
        }
        if let Action::CompareSwap(_) = action {
            append(
                copies,
                Strided { address: pieces[0].expected.cast_mut(), stride: 0 },
                &pieces[0],
            );
        }
        self.target_copy = copies.len();
        // Other ranks' accumulates may rightly change the bytes of an accumulate.
        if let (Some(base), Action::Put | Action::Get) = (base, action) {
            watched(pieces).for_each(|chunk| append(copies, chunk.target(base), &chunk));
        }
        if let Some(len) = word_len(pieces).filter(|_| is_poisoned(action)) {
            kernel::copy(pieces[0].result.address, POISONED.as_ptr(), len);
        } else if is_poisoned(action) {
            for chunk in chunks(pieces) {
                let poison = Strided { address: POISONED.as_ptr().cast_mut(), stride: 0 };
                kernel::copy_blocks(chunk.result, poison, chunk.len, chunk.count);
            }
        }
    }

    /// The first or the last block of its origin, if the program has unmapped it.
    #[inline(always)]
    pub fn unmapped_origin(&self) -> Option<Range<usize>> {
        self.unmapped(|piece| piece.origin)
    }

    /// Likewise for its result. The operation then fetches nothing.
    #[inline(always)]
    pub fn drop_unmapped_result(&mut self) -> Option<Range<usize>> {
        let action = self.action();
        let unmapped = action.fetches().then(|| self.unmapped(|piece| piece.result))??;
        match action {
            Action::FetchAccumulate(element, op) if action.has_origin() => {
                let update = Action::Accumulate(element, op);
                self.pieces.iter_mut().for_each(|piece| piece.action = update);
            }
            _ => self.is_delivered = true,
        }
        Some(unmapped)
    }

    #[inline(always)]
    fn unmapped(&self, side: fn(&Transfer) -> Strided) -> Option<Range<usize>> {
        if !matches!(self.epoch, Epoch::Fence | Epoch::Start) && self.bytes() < WORTH_A_SYSTEM_CALL
        {
            return None;
        }
        let last = self.pieces.last()?;
        let block = |(piece, index): (&Transfer, usize)| {
            let Strided { address, stride } = side(piece);
            let start = address.wrapping_offset(stride.wrapping_mul(index as isize)).addr();
            start..start + piece.len
        };
        let [first, last] = [(&self.pieces[0], 0), (last, last.count - 1)].map(block);
        let mut ends =
            [Some(first.clone()), Some(last).filter(|last| *last != first)].into_iter().flatten();
        ends.find(|block| transom_channel::pages::has_hole(block.clone()))
    }

    /// The first addresses of the origin that have changed.
    ///
    /// # Safety
    /// The origin is still lent.
    pub unsafe fn changed_origin(&self) -> Option<Range<usize>> {
        if self.is_word(self.pieces[0].origin, &self.copies) {
            return None;
        }
        first_change(chunks(&self.pieces), |chunk| chunk.origin, |at| &self.copies[at..])
    }

    /// The first addresses of the result that have changed.
    ///
    /// # Safety
    /// The result is still valid.
    pub unsafe fn changed_result(&self) -> Option<Range<usize>> {
        if !is_poisoned(self.action()) || self.is_word(self.pieces[0].result, &POISONED) {
            return None;
        }
        first_change(chunks(&self.pieces), |chunk| chunk.result, |_| &POISONED)
    }

    /// Whether it is of at most a word, and `side` has the first bytes of `was`.
    #[inline(always)]
    unsafe fn is_word(&self, side: Strided, was: &[u8]) -> bool {
        word_len(&self.pieces).is_some_and(|len| kernel::equal(side.address, was.as_ptr(), len))
    }

    /// The first watched offsets of the target that have changed.
    ///
    /// # Safety
    /// `base` is what [`hold`](Self::hold) was given.
    pub unsafe fn changed_target(&self, base: *mut u8) -> Option<Range<usize>> {
        let copy = Some(&self.copies[self.target_copy..]).filter(|copy| !copy.is_empty())?;
        let changed =
            first_change(watched(&self.pieces), |chunk| chunk.target(base), |at| &copy[at..])?;
        Some(changed.start - base.addr()..changed.end - base.addr())
    }

    #[inline]
    pub fn add_target_accesses(&self, accesses: &mut Vec<Access>) {
        for piece in &self.pieces {
            self.access.at(piece.offset, piece.len, piece.stride, piece.count).join(accesses);
        }
    }

    /// Adds its accesses to the buffers that the program must leave alone.
    pub fn add_local_accesses(&self, accesses: &mut Vec<Access>) {
        let mut add = |flags, side: fn(&Transfer) -> Strided| {
            let mut access = self.access;
            (access.target, access.flags) = (Access::LOCAL, flags);
            for piece in &self.pieces {
                let Strided { address, stride } = side(piece);
                access.at(address.addr(), piece.len, stride, piece.count).join(accesses);
            }
        };
        if self.is_lent {
            add(0, |piece| piece.origin);
        }
        if self.action().fetches() {
            add(Access::WRITES, |piece| piece.result);
        }
    }

    /// Shows `run` each of its transfers, whose origins are the copies.
    pub fn visit(&self, mut run: impl FnMut(&Transfer) -> Result<()>) -> Result<()> {
        let mut address = self.copies.as_ptr().cast_mut();
        self.pieces.iter().try_for_each(|piece| {
            let origin = Strided { address, stride: piece.len as isize };
            address = address.wrapping_add(piece.len * piece.count);
            run(&Transfer { origin, expected: address, ..*piece })
        })
    }
}

/// The padding inside a `ShortInt` is not the fetch's to write.
fn is_poisoned(action: Action) -> bool {
    action.fetches() && !matches!(action, Action::FetchAccumulate(Element::ShortInt, _))
}

fn chunks(pieces: &[Transfer]) -> impl Iterator<Item = Transfer> {
    pieces.iter().flat_map(|piece| piece.pieces(CHUNK))
}

/// The length of an operation of one block of at most a word, which most are.
#[inline(always)]
fn word_len(pieces: &[Transfer]) -> Option<usize> {
    match pieces {
        [Transfer { len: len @ ..=8, count: 1, .. }] => Some(*len),
        _ => None,
    }
}

fn watched(pieces: &[Transfer]) -> impl Iterator<Item = Transfer> {
    let mut bytes = 0;
    chunks(pieces).take_while(move |chunk| {
        bytes += chunk.len * chunk.count;
        bytes <= CHUNK
    })
}

/// # Safety
/// `from` is readable for the blocks of `shape`.
#[inline(always)]
unsafe fn append(copies: &mut SmallVec<[u8; 32]>, from: Strided, shape: &Transfer) {
    let (before, bytes) = (copies.len(), shape.len * shape.count);
    copies.reserve(bytes);
    let to = Strided { address: copies.as_mut_ptr().add(before), stride: shape.len as isize };
    kernel::copy_blocks(to, from, shape.len, shape.count);
    copies.set_len(before + bytes);
}

/// The first run of addresses whose bytes differ from those that `was` gives from a position on.
///
/// # Safety
/// The `side` of each chunk is readable, and no chunk is longer than [`CHUNK`].
unsafe fn first_change<'a>(
    mut chunks: impl Iterator<Item = Transfer>,
    side: impl Fn(&Transfer) -> Strided,
    was: impl Fn(usize) -> &'a [u8],
) -> Option<Range<usize>> {
    let (mut buffer, mut position) = (MaybeUninit::<[u8; CHUNK]>::uninit(), 0);
    let address = buffer.as_mut_ptr().cast();
    chunks.find_map(|chunk| {
        let (from, len, bytes) = (side(&chunk), chunk.len, chunk.len * chunk.count);
        kernel::copy_blocks(Strided { address, stride: len as isize }, from, len, chunk.count);
        let (now, was) = (std::slice::from_raw_parts(address, bytes), &was(position)[..bytes]);
        position += bytes;
        let Range { start, end } = difference(now, was)?;
        let block = from.address.wrapping_offset(from.stride * (start / len) as isize).addr();
        Some(block + start % len..block + len.min(start % len + end - start))
    })
}

/// The first run of positions at which two slices of one length differ.
#[inline]
pub(super) fn difference(now: &[u8], was: &[u8]) -> Option<Range<usize>> {
    let start = (now != was).then(|| now.iter().zip(was).position(|(a, b)| a != b))??;
    Some(start..start + now[start..].iter().zip(&was[start..]).take_while(|(a, b)| a != b).count())
}
