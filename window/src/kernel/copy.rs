//! Copies and comparisons, with a method for each range of sizes.

use super::instruction_set::{Kernel, run};
use super::racing::{AHEAD, Vector, Word, claim_ahead, load_words, store_words};
use super::{Strided, for_each_block, for_each_small_block};

/// Up to here a copy loads everything and then stores it, with no loop.
const SHORT: usize = 64;

/// From here source and destination together overflow the first-level cache.
const BULK: usize = 20 << 10;

/// Copies `len` bytes while other threads or processes may access either range. Local.
///
/// A race gives a mixture of old and new bytes, and is not undefined behaviour. An aligned copy of
/// 1, 2, 4 or 8 bytes is one load and one store. The ranges may overlap, and have any alignment.
///
/// # Safety
/// `from` is readable and `to` is writable for `len` bytes. No Rust reference covers `to`, and no
/// mutable one covers `from`, except through a cell or as the source of these pointers.
#[inline(always)]
pub unsafe fn racing_copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the ranges are valid, and each word is as long as the ranges.
    unsafe {
        if len == 8 {
            u64::load(from).store(to);
        } else if len == 4 {
            u32::load(from).store(to);
        } else if len <= SHORT {
            copy_short(to, from, len);
        } else {
            copy_long(to, from, len);
        }
    }
}

pub(crate) use racing_copy as copy;

/// Copies `count` blocks of `len` bytes, in order.
///
/// # Safety
/// As for [`copy`], for each pair of blocks.
#[inline(always)]
pub(crate) unsafe fn copy_blocks(to: Strided, from: Strided, len: usize, count: usize) {
    if count == 1 {
        copy(to.address, from.address, len);
    } else {
        copy_several(to, from, len, count);
    }
}

/// Whether two ranges hold the same bytes. Up to 8 aligned bytes are read in one access.
///
/// # Safety
/// Both are readable for `len` bytes.
#[inline(always)]
pub(crate) unsafe fn equal(a: *const u8, b: *const u8, len: usize) -> bool {
    match len {
        8 => u64::load(a) == u64::load(b),
        4 => u32::load(a) == u32::load(b),
        2 => u16::load(a) == u16::load(b),
        _ => (0..len).all(|at| u8::load(a.add(at)) == u8::load(b.add(at))),
    }
}

unsafe fn copy_several(to: Strided, from: Strided, len: usize, count: usize) {
    /// Keeps the choice of method out of the loop.
    macro_rules! each {
        ($copy:expr) => {
            for_each_small_block(to, from, count, |to, from| $copy(to, from, len))
        };
    }
    // SAFETY: the ranges are valid, and each method gets the lengths that it is for.
    unsafe {
        match len {
            8 => each!(copy_word::<u64>),
            4 => each!(copy_word::<u32>),
            16 => each!(copy_word::<Vector>),
            1 => each!(copy_word::<u8>),
            2 => each!(copy_word::<u16>),
            33..=SHORT => each!(copy_ends::<Vector, 2>),
            ..=32 => each!(copy_short),
            _ => run::<LongCopies>(to, from, len, count),
        }
    }
}

#[inline(always)]
unsafe fn copy_word<W: Word>(to: *mut u8, from: *const u8, len: usize) {
    debug_assert_eq!(len, size_of::<W>());
    // SAFETY: the ranges are one word long.
    unsafe { W::load(from).store(to) }
}

/// Copies from `N` to `2 * N` words' worth, as `N` words at each end, which may overlap.
#[inline(always)]
unsafe fn copy_ends<W: Word, const N: usize>(to: *mut u8, from: *const u8, len: usize) {
    let last = len - size_of::<[W; N]>();
    // SAFETY: both groups of words are inside the ranges.
    unsafe {
        let (head, tail) = (load_words::<W, N>(from), load_words::<W, N>(from.add(last)));
        store_words(head, to);
        store_words(tail, to.add(last));
    }
}

#[inline(always)]
unsafe fn copy_short(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: each method gets the lengths that it is for.
    unsafe {
        match len {
            33.. => copy_ends::<Vector, 2>(to, from, len),
            16.. => copy_ends::<Vector, 1>(to, from, len),
            8.. => copy_ends::<u64, 1>(to, from, len),
            4.. => copy_ends::<u32, 1>(to, from, len),
            3 => copy_ends::<u16, 1>(to, from, len),
            2 => copy_word::<u16>(to, from, len),
            1 => copy_word::<u8>(to, from, len),
            0 => {}
        }
    }
}

unsafe fn copy_long(to: *mut u8, from: *const u8, len: usize) {
    let block = |address| Strided { address, stride: 0 };
    run::<LongCopy>(block(to), block(from.cast_mut()), len, 1)
}

/// Copies the first of blocks longer than [`SHORT`]. With no loop over blocks it needs no stack.
struct LongCopy;

impl Kernel for LongCopy {
    #[inline(always)]
    unsafe fn run<W: Word, Narrow: Word>(to: Strided, from: Strided, len: usize, count: usize) {
        let (to, from, width) = (to.address, from.address, size_of::<W>());
        // SAFETY: the ranges are valid, and each method gets the lengths that it is for.
        unsafe {
            if len <= 2 * width {
                copy_ends::<W, 1>(to, from, len);
            } else if len <= 4 * width {
                copy_ends::<W, 2>(to, from, len);
            } else if len <= 8 * width {
                copy_ends::<W, 4>(to, from, len);
            } else if to.addr().wrapping_sub(from.addr()) < len {
                copy_downwards::<W>(to, from, len);
            } else if len * count < BULK {
                copy_upwards::<W, false>(to, from, len);
            } else {
                #[cfg(target_arch = "x86_64")]
                if bulk::suits::<W>(to, from, len) {
                    return bulk::copy::<W>(to, from, len);
                }
                copy_upwards::<W, true>(to, from, len);
            }
        }
    }
}

struct LongCopies;

impl Kernel for LongCopies {
    #[inline(always)]
    unsafe fn run<W: Word, Narrow: Word>(to: Strided, from: Strided, len: usize, count: usize) {
        let block = |address| Strided { address, stride: 0 };
        for_each_block(
            to,
            from,
            count,
            #[inline(always)]
            |to, from| LongCopy::run::<W, Narrow>(block(to), block(from.cast_mut()), len, count),
        );
    }
}

/// Copies more than 8 words with aligned stores. The ragged ends are loaded first and stored last,
/// so `to` may overlap `from` from below.
#[inline(always)]
unsafe fn copy_upwards<W: Word, const CLAIMS: bool>(to: *mut u8, from: *const u8, len: usize) {
    let width = size_of::<W>();
    // SAFETY: every group of words starts at or before `last`.
    unsafe {
        let last = to.add(len - 4 * width);
        let (head, tail) = (W::load(from), load_words::<W, 4>(from.add(len - 4 * width)));
        let skip = width - to.addr() % width;
        let (mut next, mut from) = (to.add(skip), from.add(skip));
        while CLAIMS && next < last.wrapping_sub(AHEAD) {
            claim_ahead::<W>(next);
            store_words(load_words::<W, 4>(from), next);
            (next, from) = (next.add(4 * width), from.add(4 * width));
        }
        while next < last {
            store_words(load_words::<W, 4>(from), next);
            (next, from) = (next.add(4 * width), from.add(4 * width));
        }
        store_words(tail, last);
        head.store(to);
    }
}

/// The mirror image of [`copy_upwards`]: `to` may overlap `from` from above.
#[inline(always)]
unsafe fn copy_downwards<W: Word>(to: *mut u8, from: *const u8, len: usize) {
    let width = size_of::<W>();
    let last = len - width;
    // SAFETY: every group of words ends at or before `len`, and starts above 0.
    unsafe {
        let (head, tail) = (load_words::<W, 4>(from), W::load(from.add(last)));
        let mut at = len - 1 - (to.addr() + len - 1) % width;
        while at > 4 * width {
            at -= 4 * width;
            store_words(load_words::<W, 4>(from.add(at)), to.add(at));
        }
        store_words(head, to);
        tail.store(to.add(last));
    }
}

/// Copies too long for the first-level cache, where x86-64 has better means than a vector loop.
#[cfg(target_arch = "x86_64")]
mod bulk {
    use super::super::racing::{Word, copy_past_caches, copy_string};
    use super::{BULK, load_words, store_words};

    /// From here source and destination together overflow a last-level cache of 32 MiB.
    const PAST_CACHES: usize = 16 << 20;

    const LINE: usize = 64;

    /// The string instruction need not read the lines that it overwrites, which pays on processors
    /// with AVX-512. AMD's falls to a crawl if the destination is just above the source in a page.
    #[inline(always)]
    pub fn suits<W>(to: *mut u8, from: *const u8, len: usize) -> bool {
        let crawls = (1..LINE).contains(&(to.addr().wrapping_sub(from.addr()) % 4096));
        to.addr().abs_diff(from.addr()) >= len
            && (len >= PAST_CACHES || size_of::<W>() == 64 && len >= BULK && !crawls)
    }

    /// # Safety
    /// The ranges are valid for `len` bytes, many lines, and do not overlap. The processor has `W`.
    #[inline(always)]
    pub unsafe fn copy<W: Word>(to: *mut u8, from: *const u8, len: usize) {
        let head = to.addr().wrapping_neg() % LINE;
        let lines = (len - head) / LINE;
        let tail = len - 4 * size_of::<W>();
        // SAFETY: the middle piece is aligned, and four words cover either ragged end.
        unsafe {
            store_words(load_words::<W, 4>(from), to);
            if len < PAST_CACHES {
                copy_string(to.add(head), from.add(head), lines * LINE);
            } else {
                copy_past_caches::<W>(to.add(head), from.add(head), lines);
            }
            store_words(load_words::<W, 4>(from.add(tail)), to.add(tail));
        }
    }
}
