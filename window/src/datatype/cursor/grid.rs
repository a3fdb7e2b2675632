//! The quick walk of a list of plain blocks, where every other cursor has the same list or a block
//! for each repetition. An array of structs goes member by member, and so in long strided runs.

use super::{Cursor, Layout, Run, after};

/// Repetitions of a list of plain blocks, and where each of several cursors has them.
pub(super) struct Grid<'a, const N: usize> {
    parts: &'a [Layout],
    count: usize,
    sides: [Side; N],
}

#[derive(Clone, Copy)]
struct Side {
    offset: isize,
    /// From one repetition to the next.
    stride: isize,
    /// Whether a repetition is one block here, and not laid out as the list.
    is_packed: bool,
}

impl<'a, const N: usize> Grid<'a, N> {
    /// Repetitions that span this many bytes stay in the first-level cache while they are crossed
    /// once for each block.
    const TILE: usize = 8 << 10;

    /// Moves the cursors past a grid, if they stand before one.
    #[inline(always)]
    pub fn take(cursors: &mut [&mut Cursor<'a>; N]) -> Option<Self> {
        let mut list = None;
        for cursor in cursors.iter_mut() {
            if list.is_none() {
                list = cursor
                    .descend(|level| level.is_flat)
                    .map(|level| (level.parts, level.rest.len));
            }
        }
        let (parts, size) = list?;
        let (mut count, mut sides) =
            (usize::MAX, [Side { offset: 0, stride: 0, is_packed: true }; N]);
        for (side, cursor) in sides.iter_mut().zip(cursors.iter_mut()) {
            let same = cursor.descend(|own| std::ptr::eq(own.parts, parts));
            let run = match same {
                Some(own) => own.rest,
                None => match cursor.peek().filter(|run| run.len >= size)? {
                    run if run.len == size => run,
                    run => Run { stride: size as isize, count: run.len / size, ..run },
                },
            };
            *side = Side { offset: run.offset, stride: run.stride, is_packed: same.is_none() };
            count = count.min(run.count);
        }
        for (side, cursor) in sides.iter().zip(cursors) {
            match &mut cursor.level {
                Some(own) if !side.is_packed => own.rest.pass(count),
                _ => cursor.advance(size, count),
            }
        }
        Some(Self { parts, count, sides })
    }

    #[inline(always)]
    pub fn walk<E>(mut self, visit: &mut impl FnMut([Run; N]) -> Result<(), E>) -> Result<(), E> {
        let widest = self.sides.iter().fold(1, |most, side| side.stride.unsigned_abs().max(most));
        while self.count > 0 {
            // Division is slow, and most lists are not repeated.
            let tile = if self.count == 1 { 1 } else { (Self::TILE / widest).clamp(1, self.count) };
            let (mut parts, mut packed) = (self.parts, 0);
            while let [part, rest @ ..] = parts {
                if tile == 1 && part.count == 1 {
                    // Mostly the target has the list and the buffer is packed. Constants make that quick.
                    parts = match self.sides.map(|side| side.is_packed)[..] {
                        [false, true] => {
                            self.walk_blocks(parts, &mut packed, |side| side == 1, visit)
                        }
                        ref packing => {
                            self.walk_blocks(parts, &mut packed, |side| packing[side], visit)
                        }
                    }?;
                } else {
                    // The longer of the two directions makes the runs.
                    self.cross(part, packed, tile > part.count, tile, visit)?;
                    (parts, packed) = (rest, packed + part.size());
                }
            }
            for side in &mut self.sides {
                side.offset = after(side.offset, tile, side.stride);
            }
            self.count -= tile;
        }
        Ok(())
    }

    /// Visits the single blocks at the start of `parts` in one repetition, and gives the other parts.
    /// An irregular list spends all its time here.
    #[inline(always)]
    fn walk_blocks<E>(
        &self,
        mut parts: &'a [Layout],
        packed: &mut usize,
        is_packed: impl Fn(usize) -> bool,
        visit: &mut impl FnMut([Run; N]) -> Result<(), E>,
    ) -> Result<&'a [Layout], E> {
        let (sides, mut passed) = (self.sides, *packed);
        while let &[Layout { offset, len, count: 1, .. }, ref rest @ ..] = parts {
            let mut runs = [Run { offset: 0, len, stride: 0, count: 1 }; N];
            for index in 0..N {
                let start = if is_packed(index) { passed as isize } else { offset };
                runs[index].offset = sides[index].offset.wrapping_add(start);
            }
            visit(runs)?;
            (parts, passed) = (rest, passed + len);
        }
        *packed = passed;
        Ok(parts)
    }

    /// Visits `part`, which starts `packed` bytes into a packed repetition, in `tile` repetitions.
    #[inline(always)]
    fn cross<E>(
        &self,
        part: &Layout,
        packed: usize,
        crosses: bool,
        tile: usize,
        visit: &mut impl FnMut([Run; N]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (count, rounds) = if crosses { (tile, part.count) } else { (part.count, tile) };
        let mut runs = [Run::NONE; N];
        for round in 0..rounds {
            for (run, side) in runs.iter_mut().zip(&self.sides) {
                let (start, along) = match side.is_packed {
                    true => (packed as isize, part.len as isize),
                    false => (part.offset, part.stride),
                };
                let (stride, step) =
                    if crosses { (side.stride, along) } else { (along, side.stride) };
                let offset = after(side.offset.wrapping_add(start), round, step);
                *run = Run { offset, len: part.len, stride, count };
            }
            visit(runs)?;
        }
        Ok(())
    }
}
