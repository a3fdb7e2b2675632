//! The answers that this rank is waiting for, and where their data go.

use super::packet::packed;
use crate::kernel::{self, Strided};
use crate::{Element, Op};

/// An operation that may still be under way. It may be dropped: the next flush, or the end of the
/// epoch, completes the operation anyway.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// A slot and its generation, or zero for an operation that is complete.
    pub(crate) token: u64,
    pub(crate) window: u64,
}

impl Request {
    /// A request that is complete.
    pub const DONE: Self = Self { token: 0, window: 0 };

    /// Whether the operation was complete when its call returned.
    #[inline(always)]
    pub fn is_known_done(self) -> bool {
        self.token == 0
    }

    /// For an operation that the checking table holds back. Its `id` is even, which no awaited
    /// generation is, so to the protocol it is a request that is done.
    pub(crate) fn deferred(window: u64, rank: usize, id: u32) -> Self {
        Self { token: u64::from(id) << 32 | (rank as u64 + 1), window }
    }

    /// The rank and the id of a deferred request.
    pub(crate) fn deferred_parts(self) -> Option<(usize, u32)> {
        let id = (self.token >> 32) as u32;
        Some(((self.token as u32).checked_sub(1)? as usize, id)).filter(|_| id.is_multiple_of(2))
    }
}

/// Where an answer's data go: `count` blocks of `len` bytes.
#[derive(Clone, Copy)]
pub(crate) struct ResultBuffer {
    pub place: Strided,
    pub len: usize,
    pub count: usize,
    /// Set if the blocks are elements with padding inside, which is not theirs to write.
    pub padded: Option<Element>,
}

// SAFETY: the caller of a fetch lends its buffer to whichever thread handles the answer.
unsafe impl Send for ResultBuffer {}

impl ResultBuffer {
    /// For an answer without data.
    pub const NOWHERE: Self = Self::bytes(std::ptr::null_mut(), 0);

    pub const fn bytes(address: *mut u8, len: usize) -> Self {
        Self { place: Strided { address, stride: 0 }, len, count: 1, padded: None }
    }

    /// What the answer costs its sender, who may have to queue it.
    #[inline(always)]
    pub fn cost(&self) -> usize {
        self.len * self.count + 64
    }
}

struct Slot {
    /// Odd while an answer is awaited.
    generation: u32,
    is_cancelled: bool,
    peer: usize,
    window: u64,
    buffer: ResultBuffer,
    /// If set, single blocks that take the buffer's bytes in its place, one after another.
    scattered: Option<Box<[ResultBuffer]>>,
}

#[derive(Default)]
pub(crate) struct Fetches {
    slots: Vec<Slot>,
    free: Vec<u32>,
}

impl Fetches {
    /// The token that the next [`begin`](Self::begin) will use.
    #[inline(always)]
    pub fn next_token(&mut self) -> u64 {
        let index = match self.free.last() {
            Some(&index) => index,
            None => self.grow(),
        };
        u64::from(self.slots[index as usize].generation + 1) << 32 | u64::from(index)
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        let index = self.slots.len() as u32;
        self.slots.push(Slot {
            generation: 0,
            is_cancelled: false,
            peer: 0,
            window: 0,
            buffer: ResultBuffer::NOWHERE,
            scattered: None,
        });
        self.free.push(index);
        index
    }

    /// Starts to await an answer from `peer`.
    ///
    /// # Safety
    /// The buffer stays valid until the request is done or the window's fetches are cancelled.
    #[inline(always)]
    pub unsafe fn begin(&mut self, peer: usize, window: u64, buffer: ResultBuffer) -> Request {
        let token = self.next_token();
        self.free.pop();
        let slot = &mut self.slots[token as u32 as usize];
        (slot.generation, slot.is_cancelled) = ((token >> 32) as u32, false);
        (slot.peer, slot.window, slot.buffer) = (peer, window, buffer);
        Request { token, window }
    }

    /// Sends the data of a request that has just begun to several blocks, in place of its buffer.
    ///
    /// # Safety
    /// The blocks are as long as that buffer together, and stay valid as it was to.
    pub unsafe fn scatter(&mut self, request: Request, blocks: Box<[ResultBuffer]>) {
        self.slots[request.token as u32 as usize].scattered = Some(blocks);
    }

    #[inline(always)]
    pub fn is_done(&self, request: Request) -> bool {
        self.awaited(request.token).is_none()
    }

    /// The peer that has yet to answer.
    pub fn peer_of(&self, request: Request) -> Option<usize> {
        self.awaited(request.token).map(|slot| slot.peer)
    }

    #[inline(always)]
    fn awaited(&self, token: u64) -> Option<&Slot> {
        let generation = (token >> 32) as u32;
        self.slots
            .get(token as u32 as usize)
            .filter(|slot| slot.generation == generation && generation % 2 == 1)
    }

    /// Delivers the answer to `token`, or none if it was refused. Returns its cost.
    #[inline(always)]
    pub fn finish(
        &mut self,
        peer: usize,
        token: u64,
        data: Option<&[u8]>,
    ) -> Result<usize, &'static str> {
        let slot = self
            .awaited(token)
            .filter(|slot| slot.peer == peer)
            .ok_or("answers nothing that was asked")?;
        let buffer @ ResultBuffer { place, len, count, padded } = slot.buffer;
        if data.is_some_and(|data| data.len() != len * count) {
            return Err("answers with the wrong length");
        }
        if let Some(data) = data.filter(|data| !data.is_empty() && !slot.is_cancelled) {
            let data = packed(data.as_ptr(), len);
            // SAFETY: the promise made to `begin`, and the length just checked.
            unsafe {
                match (padded, &slot.scattered) {
                    (_, Some(blocks)) => scatter(data.address, blocks),
                    (Some(element), _) => {
                        kernel::reduce_blocks(element, Op::Replace, place, data, len, count)
                    }
                    _ => kernel::copy_blocks(place, data, len, count),
                }
            }
        }
        let slot = &mut self.slots[token as u32 as usize];
        slot.generation = slot.generation.wrapping_add(1);
        slot.scattered = None;
        // A slot whose generation has wrapped is never used again, so no token is given twice.
        if slot.generation != 0 {
            self.free.push(token as u32);
        }
        Ok(buffer.cost())
    }

    /// Gives the buffers of a window's fetches back to their owners.
    pub fn cancel(&mut self, window: u64) {
        self.slots
            .iter_mut()
            .filter(|slot| slot.window == window)
            .for_each(|slot| slot.is_cancelled = true);
    }
}

/// # Safety
/// The blocks are writable, and `from` is readable for all their bytes.
unsafe fn scatter(mut from: *const u8, blocks: &[ResultBuffer]) {
    for block in blocks {
        kernel::copy(block.place.address, from, block.len);
        from = from.wrapping_add(block.len);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_token_is_given_twice_when_a_generation_wraps() {
        let mut fetches = Fetches::default();
        let fetch = |fetches: &mut Fetches| {
            // SAFETY: an empty buffer is never written.
            let request = unsafe { fetches.begin(0, 1, ResultBuffer::NOWHERE) };
            assert!(!fetches.is_done(request));
            fetches.finish(0, request.token, Some(&[])).unwrap();
            assert!(fetches.is_done(request));
            request.token
        };
        let mut tokens = vec![fetch(&mut fetches)];
        fetches.slots[0].generation = u32::MAX - 3;
        tokens.extend((0..5).map(|_| fetch(&mut fetches)));
        assert_eq!(tokens.iter().collect::<std::collections::HashSet<_>>().len(), tokens.len());
    }
}
