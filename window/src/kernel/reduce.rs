//! The loops that apply an operation to one element, or to strided blocks of them.

use std::marker::PhantomData;

use super::combine::{Combine, Sum, U64, Value, select};
use super::instruction_set::{Kernel, run};
use super::racing::{AHEAD, Word, claim_ahead, load_words, store_words};
use super::{Element, Op, Strided, copy, copy_blocks, for_each_block};

/// Combines the element at `from` into the one at `to`. With [`Op::NoOp`] neither is touched.
///
/// # Safety
/// Both are valid for `element.size()` bytes, and `op` allows `element`.
#[inline(always)]
pub(crate) unsafe fn reduce_one(element: Element, op: Op, to: *mut u8, from: *const u8) {
    match (op, element) {
        (Op::Sum, Element::I64 | Element::U64) => one::<U64, Sum>(to, from),
        (Op::Sum, Element::F64) => one::<f64, Sum>(to, from),
        (Op::NoOp, _) => {}
        (Op::Replace, _) if element != Element::ShortInt => copy(to, from, element.size()),
        _ => (TABLE[element as usize][op as usize].one)(to, from),
    }
}

/// Combines `count` blocks of `from` into those of `to`, in order. A block has `len` bytes of
/// elements, `element.size()` apart. With [`Op::NoOp`] nothing is touched.
///
/// # Safety
/// The blocks are valid, `len` is a multiple of `element.size()`, and `op` allows `element`.
#[inline(always)]
pub(crate) unsafe fn reduce_blocks(
    element: Element,
    op: Op,
    to: Strided,
    from: Strided,
    len: usize,
    count: usize,
) {
    debug_assert!(len.is_multiple_of(element.size()));
    (TABLE[element as usize][op as usize].blocks)(to, from, len, count)
}

/// What does one operation on one type, for a single element and for blocks.
#[derive(Clone, Copy)]
pub(super) struct Reduction {
    one: unsafe fn(*mut u8, *const u8),
    blocks: unsafe fn(Strided, Strided, usize, usize),
}

impl Reduction {
    pub const NOTHING: Self = Self { one: |_, _| {}, blocks: |_, _, _, _| {} };

    /// Replaces elements that have no padding inside. [`reduce_one`] does so by itself.
    pub const COPY: Self = Self { blocks: copy_blocks, ..Self::NOTHING };

    pub const fn of<T: Value, C: Combine<T>>() -> Self {
        Self { one: one::<T, C>, blocks: blocks::<T, C> }
    }
}

static TABLE: [[Reduction; Op::ALL.len()]; Element::ALL.len()] = {
    let mut table = [[Reduction::NOTHING; Op::ALL.len()]; Element::ALL.len()];
    let mut index = 0;
    while index < Element::ALL.len() * Op::ALL.len() {
        let (element, op) = (index / Op::ALL.len(), index % Op::ALL.len());
        table[element][op] = select(Element::ALL[element], Op::ALL[op]);
        index += 1;
    }
    table
};

#[inline(always)]
unsafe fn one<T: Value, C: Combine<T>>(to: *mut u8, from: *const u8) {
    let (target, origin) = (T::read(to), T::read(from));
    if !C::keeps(target, origin) {
        C::combine(target, origin).write(to);
    }
}

unsafe fn blocks<T: Value, C: Combine<T>>(to: Strided, from: Strided, len: usize, count: usize) {
    if const { T::IN_VECTORS } && len > T::SIZE {
        run::<InVectors<T, C>>(to, from, len, count);
    } else {
        one_by_one::<T, C>(to, from, len, count);
    }
}

#[inline(never)]
unsafe fn one_by_one<T: Value, C: Combine<T>>(
    to: Strided,
    from: Strided,
    len: usize,
    count: usize,
) {
    if len == T::SIZE {
        for_each_block(to, from, count, |to, from| one::<T, C>(to, from));
    } else {
        for_each_block(to, from, count, |to, from| {
            Block::new(to, from, len).reduce_values::<T, C>()
        });
    }
}

/// What is left of a pair of blocks: a whole number of elements.
struct Block {
    to: *mut u8,
    from: *const u8,
    end: *mut u8,
}

impl Block {
    #[inline(always)]
    fn new(to: *mut u8, from: *const u8, len: usize) -> Self {
        Self { to, from, end: to.wrapping_add(len) }
    }

    /// Whether `len` bytes are left. No block lies so near address zero that this could wrap.
    #[inline(always)]
    fn has(&self, len: usize) -> bool {
        self.to <= self.end.wrapping_sub(len)
    }

    #[inline(always)]
    fn pass(&mut self, len: usize) {
        (self.to, self.from) = (self.to.wrapping_add(len), self.from.wrapping_add(len));
    }

    /// Reduces all of it, an element at a time.
    #[inline(always)]
    unsafe fn reduce_values<T: Value, C: Combine<T>>(mut self) {
        while self.to < self.end {
            // SAFETY: a whole element is left.
            unsafe { one::<T, C>(self.to, self.from) };
            self.pass(T::SIZE);
        }
    }

    /// Reduces the next `N` words, which the caller has seen to be left.
    ///
    /// They are loaded into locals, on which the compiler is free to vectorise the plain loop.
    #[inline(always)]
    unsafe fn reduce_words<T: Value, C: Combine<T>, W: Word, const N: usize>(&mut self) {
        // SAFETY: the words are inside the block. They are aligned for `T`, whose size divides
        // theirs and for which every bit pattern is valid.
        unsafe {
            let (to, from, len) = (self.to, self.from, size_of::<[W; N]>());
            let (mut target, origin) = (load_words::<W, N>(to), load_words::<W, N>(from));
            let (a, b) = ((&raw mut target).cast::<T>(), (&raw const origin).cast::<T>());
            let mut lane = 0;
            while lane < len / T::SIZE {
                *a.add(lane) = C::combine(*a.add(lane), *b.add(lane));
                lane += 1;
            }
            store_words(target, to);
            self.pass(len);
        }
    }
}

struct InVectors<T, C>(PhantomData<(T, C)>);

impl<T: Value, C: Combine<T>> Kernel for InVectors<T, C> {
    #[inline(always)]
    unsafe fn run<Wide: Word, Narrow: Word>(to: Strided, from: Strided, len: usize, count: usize) {
        let (wide, narrow) = (size_of::<Wide>(), size_of::<Narrow>());
        for_each_block(
            to,
            from,
            count,
            #[inline(always)]
            |to, from| {
                let mut block = Block::new(to, from, len);
                // SAFETY: each step takes a whole number of elements, and no more than are left.
                unsafe {
                    if len >= 4 * wide {
                        // A store across two cache lines costs two, so a long block is aligned first.
                        let misfit = to.addr().wrapping_neg() % wide;
                        if len >= 1024 && misfit.is_multiple_of(T::SIZE) {
                            Block::new(to, from, misfit).reduce_values::<T, C>();
                            block.pass(misfit);
                        }
                        while block.has(AHEAD + 4 * wide) {
                            claim_ahead::<Wide>(block.to);
                            block.reduce_words::<T, C, Wide, 4>();
                        }
                        while block.has(4 * wide) {
                            block.reduce_words::<T, C, Wide, 4>();
                        }
                    }
                    while block.has(wide) {
                        block.reduce_words::<T, C, Wide, 1>();
                    }
                    while block.has(narrow) {
                        block.reduce_words::<T, C, Narrow, 1>();
                    }
                    block.reduce_values::<T, C>();
                }
            },
        );
    }
}
