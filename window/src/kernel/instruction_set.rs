//! Runs a loop, written once, with the widest vectors that this processor has.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::Strided;
use super::racing::{Vector, Word};

/// A loop over `count` pairs of blocks of `len` bytes.
pub(super) trait Kernel {
    /// Must be `#[inline(always)]`, so that it is compiled for its caller's instruction set.
    /// `Narrow` has 16 bytes, and `Wide` up to 64.
    ///
    /// # Safety
    /// The blocks are valid, and the processor has both words.
    unsafe fn run<Wide: Word, Narrow: Word>(to: Strided, from: Strided, len: usize, count: usize);
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum InstructionSet {
    Baseline = 1,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

/// [`InstructionSet::best`] as a number, or zero before the first kernel has run.
static BEST: AtomicU8 = AtomicU8::new(0);

impl InstructionSet {
    pub fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            // The first processors with AVX-512 slow their clock for it. VBMI2 marks the later ones.
            use std::is_x86_feature_detected as has;
            if has!("avx512vbmi2") && has!("avx512dq") && has!("avx512vl") {
                return Self::Avx512;
            }
            if has!("avx2") {
                return Self::Avx2;
            }
        }
        Self::Baseline
    }

    /// Makes the kernels of this thread use `self`, which is at most [`Self::best`].
    #[cfg(test)]
    pub fn force(self) {
        assert!(self <= Self::best());
        FORCED.set(self as u8);
    }
}

#[cfg(test)]
thread_local!(static FORCED: std::cell::Cell<u8> = const { std::cell::Cell::new(0) });

/// Runs `K` with the best instruction set. Every arm is a jump, so no register is saved.
///
/// # Safety
/// The blocks are valid for `K`.
#[inline(always)]
pub(super) unsafe fn run<K: Kernel>(to: Strided, from: Strided, len: usize, count: usize) {
    let set = BEST.load(Relaxed);
    #[cfg(test)]
    let set = if FORCED.get() == 0 { set } else { FORCED.get() };
    // SAFETY: the ranges are valid, and the processor has the set.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        if set == InstructionSet::Avx2 as u8 {
            return avx2::<K>(to, from, len, count);
        } else if set == InstructionSet::Avx512 as u8 {
            return avx512::<K>(to, from, len, count);
        }
        if set == 0 {
            first::<K>(to, from, len, count)
        } else {
            baseline::<K>(to, from, len, count)
        }
    }
}

#[cold]
#[inline(never)]
unsafe fn first<K: Kernel>(to: Strided, from: Strided, len: usize, count: usize) {
    BEST.store(InstructionSet::best() as u8, Relaxed);
    run::<K>(to, from, len, count)
}

#[inline(never)]
unsafe fn baseline<K: Kernel>(to: Strided, from: Strided, len: usize, count: usize) {
    K::run::<Vector, Vector>(to, from, len, count)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn avx2<K: Kernel>(to: Strided, from: Strided, len: usize, count: usize) {
    K::run::<std::arch::x86_64::__m256i, super::racing::AvxVector>(to, from, len, count)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512vbmi2,avx512dq,avx512vl")]
unsafe fn avx512<K: Kernel>(to: Strided, from: Strided, len: usize, count: usize) {
    K::run::<std::arch::x86_64::__m512i, super::racing::AvxVector>(to, from, len, count)
}
