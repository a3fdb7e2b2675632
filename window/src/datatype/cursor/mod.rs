//! Walks several layouts in step, as strided runs.

mod grid;

use super::layout::{Layout, Repeat};
use grid::Grid;

/// `count` blocks of `len` bytes, the first at `offset` and each `stride` bytes after the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub offset: isize,
    pub len: usize,
    pub stride: isize,
    pub count: usize,
}

impl Run {
    const NONE: Self = Self { offset: 0, len: 0, stride: 0, count: 0 };

    #[inline(always)]
    fn pass(&mut self, count: usize) {
        self.offset = after(self.offset, count, self.stride);
        self.count -= count;
    }
}

/// A position in the stream of a datatype's bytes.
pub(crate) struct Cursor<'a> {
    /// The blocks at hand. Their count is zero when the next must be looked up.
    run: Run,
    /// The bytes of the first of them that are already behind.
    used: usize,
    /// The innermost list that the position is inside.
    level: Option<Level<'a>>,
    /// The lists around that one, outermost first. Most datatypes have none.
    outer: Vec<Level<'a>>,
}

/// A position in the repetitions of a list.
#[derive(Clone, Copy)]
struct Level<'a> {
    parts: &'a [Layout],
    next_part: usize,
    /// Whether no part is a list itself.
    is_flat: bool,
    /// This repetition and those after it.
    rest: Run,
}

#[inline(always)]
fn after(offset: isize, count: usize, stride: isize) -> isize {
    offset.wrapping_add(stride.wrapping_mul(count as isize))
}

impl<'a> Cursor<'a> {
    /// Walks `count` repetitions of a layout, `stride` bytes apart.
    #[inline(always)]
    pub(super) fn new(layout: &'a Layout, count: usize, stride: isize) -> Self {
        let mut cursor = Self { run: Run::NONE, used: 0, level: None, outer: Vec::new() };
        match layout.folded(count, stride) {
            Some(Repeat { count: 0, .. }) => {}
            Some(Repeat { len, count, stride }) => {
                cursor.enter(layout, Run { offset: layout.offset, len, stride, count });
            }
            None => cursor.push(Level {
                parts: std::slice::from_ref(layout),
                next_part: 0,
                is_flat: layout.list.is_none(),
                rest: Run { offset: 0, len: layout.size(), stride, count },
            }),
        }
        cursor
    }

    /// Moves to the first of `repetitions` of what `layout` repeats.
    #[inline(always)]
    fn enter(&mut self, layout: &'a Layout, repetitions: Run) {
        match layout.list.as_deref() {
            None => self.run = repetitions,
            Some(list) => self.push(Level {
                parts: &list.parts,
                next_part: 0,
                is_flat: list.depth == 1,
                rest: repetitions,
            }),
        }
    }

    #[inline(always)]
    fn push(&mut self, level: Level<'a>) {
        if let Some(outer) = self.level.replace(level) {
            self.outer.push(outer);
        }
    }

    /// Moves on until there are blocks at hand, or the end is reached, or `stops` picks a level
    /// that is about to begin a repetition. That level is returned.
    #[inline(always)]
    fn descend(&mut self, stops: impl Fn(&Level) -> bool) -> Option<Level<'a>> {
        while self.run.count == 0 {
            let level = self.level.as_mut()?;
            if level.next_part == level.parts.len() {
                level.rest.pass(1);
                level.next_part = 0;
            }
            if level.rest.count == 0 {
                self.level = self.outer.pop();
            } else if level.next_part == 0 && stops(level) {
                return Some(*level);
            } else {
                let part @ &Layout { offset, stride, count, len, .. } =
                    &level.parts[level.next_part];
                let offset = level.rest.offset.wrapping_add(offset);
                level.next_part += 1;
                self.enter(part, Run { offset, len, stride, count });
            }
        }
        None
    }

    /// The longest run that starts here.
    #[inline(always)]
    fn peek(&mut self) -> Option<Run> {
        self.descend(|_| false);
        match self.used {
            _ if self.run.count == 0 => None,
            0 => Some(self.run),
            used => Some(Run {
                offset: self.run.offset.wrapping_add_unsigned(used),
                len: self.run.len - used,
                stride: 0,
                count: 1,
            }),
        }
    }

    /// Passes `count` whole blocks, or `count` pieces of the first.
    #[inline(always)]
    fn advance(&mut self, len: usize, mut count: usize) {
        if len < self.run.len {
            self.used += len * count;
            if self.used < self.run.len {
                return;
            }
            (self.used, count) = (0, 1);
        }
        self.run.pass(count);
    }
}

/// Calls `visit` with a run of each cursor, all of the same `len` and `count`, until one has ended.
///
/// The runs pair the streams byte for byte, but come in whatever order is quickest.
#[inline(always)]
pub(crate) fn zip_unordered<const N: usize, E>(
    mut cursors: [&mut Cursor<'_>; N],
    mut visit: impl FnMut([Run; N]) -> Result<(), E>,
) -> Result<(), E> {
    loop {
        if let Some(grid) = Grid::take(&mut cursors) {
            grid.walk(&mut visit)?;
        } else if let Some(runs) = next_runs(&mut cursors) {
            visit(runs)?;
        } else {
            return Ok(());
        }
    }
}

/// A long block is cut to match short ones, so contiguous against strided takes one step.
#[inline(always)]
fn next_runs<const N: usize>(cursors: &mut [&mut Cursor; N]) -> Option<[Run; N]> {
    let (mut runs, mut len) = ([Run::NONE; N], usize::MAX);
    for index in 0..N {
        runs[index] = cursors[index].peek()?;
        len = len.min(runs[index].len);
    }
    let (mut count, mut room) = (usize::MAX, usize::MAX);
    for run in &mut runs {
        if run.len == len {
            count = count.min(run.count);
        } else {
            room = room.min(run.len);
            run.stride = len as isize;
        }
    }
    // Division is slow, and seldom needed.
    if len * count > room {
        count = room / len;
    }
    for index in 0..N {
        (runs[index].len, runs[index].count) = (len, count);
        cursors[index].advance(len, count);
    }
    Some(runs)
}
