//! The bytes that an operation touches, and the search for pairs of accesses that conflict.

use super::site::Site;
use crate::kernel::{Element, Op};
use crate::state::Action;
use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;
use std::ops::Range;

/// An access is compared with at most this many earlier ones of each sort whose spans reach it.
const MOST_NEIGHBOURS: usize = 256;

/// `count` blocks of `len` bytes with gaps between them, or one block. It is the same in every
/// process, so it travels in messages and lies in shared memory as it is.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Access {
    pub start: usize,
    len: usize,
    stride: usize,
    count: usize,
    /// The target, or [`LOCAL`](Self::LOCAL) for the origin's own buffers.
    pub target: u32,
    pub origin: u32,
    pub site: u32,
    /// The operation's number at its origin.
    pub id: u32,
    call: u8,
    element: u8,
    op: u8,
    pub flags: u8,
    padding: u32,
}

/// Why two accesses may not overlap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Conflict {
    Unordered,
    Buffers,
    Types,
    Alignment,
    Operations,
}

pub(super) struct Found {
    pub conflict: Conflict,
    pub pair: [Access; 2],
    pub bytes: Range<usize>,
}

impl Access {
    pub const LOCAL: u32 = u32::MAX;

    pub const WRITES: u8 = 1;
    /// Its origin heard from no one between the opening fence and the call, so whatever the target
    /// stored in that epoch is unordered with it.
    pub const FOLLOWS_FENCE: u8 = 2;
    /// Its origin saw the target's bytes change while it was incomplete.
    pub const SAW_CHANGE: u8 = 4;

    /// An access of no bytes yet.
    pub fn new(action: Action, origin: usize, site: Site, id: u32) -> Self {
        let (call, element, op) = match action {
            Action::Put => (0, Element::Byte, None),
            Action::Get => (1, Element::Byte, None),
            Action::Accumulate(element, op) => (2, element, Some(op)),
            Action::FetchAccumulate(element, op) => (3, element, Some(op)),
            Action::CompareSwap(element) => (4, element, None),
        };
        let (origin, element) = (origin as u32, element as u8);
        let op = op.map_or(u8::MAX, |op| op as u8);
        Self { origin, site: site.0, id, call, element, op, ..Self::zeroed() }
    }

    /// The same call's access to other blocks, whose stride may have any sign.
    #[inline]
    pub fn at(self, first: usize, len: usize, stride: isize, count: usize) -> Self {
        let reach = stride.unsigned_abs() * (count - 1);
        let start = if stride < 0 { first - reach } else { first };
        match stride.unsigned_abs() {
            stride if stride > len && count > 1 => Self { start, len, stride, count, ..self },
            _ => Self { start, len: reach + len, stride: reach + len, count: 1, ..self },
        }
    }

    #[inline]
    pub fn end(&self) -> usize {
        self.start + self.stride * (self.count - 1) + self.len
    }

    /// Adds it to a list, joined to the last accesses there if they are parts of its operation that
    /// it continues. The columns of a matrix thus become one access, and so do its rows.
    #[inline]
    pub fn join(mut self, list: &mut Vec<Self>) {
        while let Some(joined) = list.last().and_then(|last| last.followed_by(&self)) {
            self = joined;
            list.pop();
        }
        list.push(self);
    }

    #[inline]
    fn followed_by(&self, next: &Self) -> Option<Self> {
        if (self.id, self.origin, self.flags) != (next.id, next.origin, next.flags) {
            return None;
        }
        let gap = next.start.checked_sub(self.start)?;
        let is_parallel =
            self.count == next.count && (self.count == 1 || self.stride == next.stride);
        if is_parallel && gap == self.len {
            return Some(self.at(
                self.start,
                self.len + next.len,
                self.stride as isize,
                self.count,
            ));
        }
        let stride = if self.count == 1 { gap } else { self.stride };
        let is_next_block = self.len == next.len
            && stride > self.len
            && gap == stride * self.count
            && (next.count == 1 || next.stride == stride);
        is_next_block.then_some(Self { stride, count: self.count + next.count, ..*self })
    }

    pub fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count).map(|index| self.block(index))
    }

    fn block(&self, index: usize) -> Range<usize> {
        let start = self.start + index * self.stride;
        start..start + self.len
    }

    /// The first block that ends after `byte`. It may be one past the last.
    fn first_after(&self, byte: usize) -> usize {
        (byte + 1).saturating_sub(self.start + self.len).div_ceil(self.stride)
    }

    /// The first block of each that shares bytes with a block of the other.
    fn meeting(&self, other: &Self) -> Option<[Range<usize>; 2]> {
        let (mut mine, mut theirs) = (0, 0);
        // With equal strides the pattern repeats, so a few steps decide.
        let mut steps = if self.stride == other.stride { 4 } else { usize::MAX };
        while mine < self.count && theirs < other.count && steps > 0 {
            let (a, b) = (self.block(mine), other.block(theirs));
            if a.end <= b.start {
                mine = self.first_after(b.start);
            } else if b.end <= a.start {
                theirs = other.first_after(a.start);
            } else {
                return Some([a, b]);
            }
            steps -= 1;
        }
        None
    }

    #[inline]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub fn is_atomic(&self) -> bool {
        self.call >= 2 && self.target != Self::LOCAL
    }

    /// The engine does a single sum of `i64` as one of `u64`, so the two cannot be told apart.
    #[inline]
    fn element(&self) -> Element {
        match Element::from_code(self.element) {
            Some(Element::I64) => Element::U64,
            element => element.unwrap_or(Element::Byte),
        }
    }

    /// The call's name, with what an accumulate does.
    pub fn call(&self) -> String {
        let calls = ["put", "get", "accumulate", "fetching accumulate", "compare-and-swap"];
        let call = calls[usize::from(self.call)];
        let element = match self.element() {
            Element::U64 => "64-bit integers".into(),
            element => format!("{element:?}"),
        };
        match Op::from_code(self.op) {
            Some(op) => format!("{call} ({op:?} of {element})"),
            None if self.call >= 2 => format!("{call} (of {element})"),
            None => call.into(),
        }
    }

    fn against(&self, other: &Self, needs_same_op: bool) -> Option<Found> {
        let [a, b] = self.meeting(other)?;
        let conflict = if self.target == Self::LOCAL {
            Conflict::Buffers
        } else if !(self.is_atomic() && other.is_atomic()) {
            Conflict::Unordered
        } else if self.element() != other.element() {
            Conflict::Types
        } else if !a.start.abs_diff(b.start).is_multiple_of(self.element().size()) {
            Conflict::Alignment
        } else if needs_same_op && self.op != other.op {
            Conflict::Operations
        } else {
            return None;
        };
        let mut pair = [*self, *other];
        pair.sort_by_key(|access| (access.origin, access.id));
        Some(Found { conflict, pair, bytes: a.start.max(b.start)..a.end.min(b.end) })
    }
}

/// Whether no two of the accesses can conflict, wherever they lie.
fn are_compatible(accesses: &[Access], needs_same_op: bool) -> bool {
    let [first, _, ..] = accesses else { return true };
    let (element, size) = (first.element, first.element().size());
    let is_alike = |access: &Access| {
        access.is_atomic()
            && (access.element == element || access.element() == first.element())
            && size.is_power_of_two()
            && ((access.start ^ first.start) | access.stride) & (size - 1) == 0
            && (!needs_same_op || access.op == first.op)
    };
    accesses.iter().all(|access| !access.has(Access::WRITES)) || accesses.iter().all(is_alike)
}

/// The conflicts among the pairs that `is_pair` picks, one for each two calls of two ranks.
pub(super) fn conflicts(
    accesses: &mut [Access],
    needs_same_op: bool,
    is_pair: impl Fn(&Access, &Access) -> bool,
) -> Vec<Found> {
    let mut all = Vec::<Found>::new();
    if are_compatible(accesses, needs_same_op) {
        return all;
    }
    accesses.sort_unstable_by_key(|access| (access.target, access.start));
    // The earlier reads and writes whose spans have not ended.
    let mut open: [SmallVec<[&Access; 16]>; 2] = Default::default();
    let key = |found: &Found| (found.conflict, found.pair.map(|one| (one.origin, one.site)));
    for access in &*accesses {
        let writes = access.has(Access::WRITES);
        for earlier in &mut open {
            earlier.retain(|other| other.target == access.target && other.end() > access.start);
        }
        let rivals = open[usize::from(!writes)..].iter().flatten();
        for other in rivals.filter(|other| is_pair(other, access)) {
            let found = other.against(access, needs_same_op);
            let is_new = |found: &Found| all.iter().all(|known| key(known) != key(found));
            all.extend(found.filter(is_new));
        }
        let alike = &mut open[usize::from(writes)];
        if !alike.iter().any(|other| Access { id: access.id, ..**other } == *access) {
            alike.truncate(MOST_NEIGHBOURS - 1);
            alike.push(access);
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn joined_accesses_touch_the_bytes_of_their_parts() {
        let mut random = fastrand::Rng::with_seed(18);
        let bytes = |list: &[Access]| {
            list.iter().flat_map(Access::blocks).flatten().collect::<BTreeSet<_>>()
        };
        let mut joins = 0;
        for _ in 0..5_000 {
            let (mut parts, mut joined, mut first) = (Vec::new(), Vec::new(), 0);
            for _ in 0..4 {
                first += random.usize(0..7);
                let part = Access::zeroed().at(
                    first,
                    random.usize(1..3),
                    random.isize(2..5),
                    random.usize(1..3),
                );
                parts.push(part);
                part.join(&mut joined);
            }
            assert_eq!(bytes(&joined), bytes(&parts));
            joins += parts.len() - joined.len();
        }
        assert!(joins > 1000);
    }

    #[test]
    fn strided_accesses_meet_exactly_where_they_share_a_byte() {
        let mut random = fastrand::Rng::with_seed(18);
        for _ in 0..20_000 {
            let [(a, a_bytes), (b, b_bytes)] = [(); 2].map(|()| {
                let (first, len) = (random.usize(100..130), random.usize(1..5));
                let (stride, count) = (random.isize(-9..10), random.usize(1..9));
                let starts = (0..count as isize).map(|at| first.wrapping_add_signed(at * stride));
                let bytes: Vec<usize> = starts.flat_map(|start| start..start + len).collect();
                (Access::zeroed().at(first, len, stride, count), bytes)
            });
            let shared = a_bytes.iter().copied().filter(|byte| b_bytes.contains(byte)).min();
            assert_eq!(a.meeting(&b).map(|[a, b]| a.start.max(b.start)), shared);
        }
    }
}
