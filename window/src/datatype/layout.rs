//! The compiled form of a datatype: where its bytes are, in the order that they travel.
//!
//! A layout is a tree of repetitions. Whatever can be said with one stride is folded into one node,
//! and subtrees are shared, so a layout is never larger than its description.
//!
//! Offsets wrap. [`Datatype`](super::Datatype) has checked that every byte's offset and the total
//! size fit, so the sums come out right even where a partial one would not fit.

use std::sync::Arc;

/// `count` repetitions, `stride` bytes apart, of a block or of a list of further layouts.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub offset: isize,
    pub stride: isize,
    pub count: usize,
    /// The data bytes in one repetition. Zero only in [`Layout::EMPTY`].
    pub len: usize,
    /// What is repeated; `None` for a block of `len` bytes.
    pub list: Option<Arc<List>>,
}

/// Layouts that follow one another. None of them is empty.
#[derive(Debug)]
pub(super) struct List {
    pub parts: Box<[Layout]>,
    /// One if every part is made of plain blocks.
    pub depth: usize,
}

/// The fields of a [`Layout`] that repeating it can change.
pub(super) struct Repeat {
    pub len: usize,
    pub count: usize,
    pub stride: isize,
}

impl Layout {
    pub const EMPTY: Self = Self { offset: 0, stride: 0, count: 0, len: 0, list: None };

    pub const fn block(offset: isize, len: usize) -> Self {
        Self { offset, stride: 0, count: 1, len, list: None }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.len * self.count
    }

    #[inline]
    pub fn is_block(&self) -> bool {
        self.count == 1 && self.list.is_none()
    }

    /// How many lists lie inside one another.
    pub fn depth(&self) -> usize {
        self.list.as_ref().map_or(0, |list| list.depth)
    }

    #[inline]
    pub fn shifted(mut self, by: isize) -> Self {
        self.offset = self.offset.wrapping_add(by);
        self
    }

    #[inline]
    pub fn repeated(self, count: usize, stride: isize) -> Self {
        match self.folded(count, stride) {
            Some(Repeat { count: 0, .. }) => Self::EMPTY,
            Some(Repeat { len, count, stride }) => Self { len, count, stride, ..self },
            None => Self { count, stride, ..Self::nest(vec![self]) },
        }
    }

    /// This layout repeated, if that takes no further level. The total size must not overflow.
    #[inline]
    pub fn folded(&self, count: usize, stride: isize) -> Option<Repeat> {
        let same = Repeat { len: self.len, count: self.count, stride: self.stride };
        if count <= 1 || self.count == 0 {
            Some(Repeat { count: self.count * count, ..same })
        } else if self.is_block() && stride == self.len as isize {
            Some(Repeat { len: self.len * count, ..same })
        } else if self.count == 1 {
            Some(Repeat { count, stride, ..same })
        } else if stride == self.stride.wrapping_mul(self.count as isize) {
            Some(Repeat { count: self.count * count, ..same })
        } else {
            None
        }
    }

    /// The layouts one after another.
    pub fn sequence(layouts: impl Iterator<Item = Self>) -> Self {
        let mut parts: Vec<Self> = Vec::with_capacity(layouts.size_hint().0);
        for layout in layouts.filter(|layout| layout.count > 0) {
            match parts.last_mut() {
                Some(last) if last.touches(&layout) => last.len += layout.len,
                _ => parts.push(layout),
            }
        }
        parts.dedup_by(|next, last| last.absorb(next));
        match parts.len() {
            0 | 1 => parts.pop().unwrap_or(Self::EMPTY),
            _ => Self::nest(parts.into_iter().flat_map(Self::unrolled).collect()),
        }
    }

    /// A few blocks one by one, since in a list they go faster so than as a run.
    fn unrolled(self) -> impl Iterator<Item = Self> {
        let is_few = self.list.is_none() && self.count <= 3;
        let (times, count) = if is_few { (self.count, 1) } else { (1, self.count) };
        (0..times as isize).map(move |index| {
            Self { count, ..self.clone() }.shifted(self.stride.wrapping_mul(index))
        })
    }

    fn touches(&self, next: &Self) -> bool {
        self.is_block()
            && next.is_block()
            && self.offset.wrapping_add_unsigned(self.len) == next.offset
    }

    /// Takes `next` in as further repetitions, if that is what it is.
    fn absorb(&mut self, next: &Self) -> bool {
        let list = |layout: &Self| layout.list.as_ref().map(Arc::as_ptr);
        let distance = next.offset.wrapping_sub(self.offset);
        let stride = if self.count == 1 { distance } else { self.stride };
        let continues = self.len == next.len
            && list(self) == list(next)
            && distance == stride.wrapping_mul(self.count as isize)
            && (next.count == 1 || next.stride == stride);
        if continues {
            (self.count, self.stride) = (self.count + next.count, stride);
        }
        continues
    }

    fn nest(parts: Vec<Self>) -> Self {
        let len = parts.iter().map(Self::size).sum();
        let depth = 1 + parts.iter().map(Self::depth).max().unwrap_or(0);
        let list = List { parts: parts.into(), depth };
        Self { list: Some(Arc::new(list)), ..Self::block(0, len) }
    }
}
