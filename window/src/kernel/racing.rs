//! The only code that touches memory which a peer may touch at the same moment.
//!
//! Another process, or this one's helper thread, can write window memory while it is being read,
//! and in Rust a plain access that races is undefined. Rust has no atomic `memcpy`, and its atomics
//! must be aligned and are never vectorised. So each access here is an `asm!` block.
//!
//! The argument: the compiler may assume nothing of such a block but its declared effects, so the
//! block is sound if some Rust code could have done the same. Here that code is a relaxed atomic
//! load or store of each byte, in some order, which is at most what the instruction promises. A
//! load gives the compiler one value in a register, which it cannot read again or take to be
//! stable. A store is never invented, widened, split or dropped. A race therefore yields a mixture
//! of old and new bytes and nothing worse: every type loaded is valid for all bit patterns, and no
//! address or length depends on what was loaded.
//!
//! The hardware adds that an aligned word of up to 8 bytes is never torn. Nothing here orders
//! anything: the synchronisation calls do that.
//!
//! Machines other than x86-64 and AArch64 get volatile accesses, which LLVM treats likewise.

/// A value that one instruction loads or stores, at any alignment.
pub(super) trait Word: Copy {
    /// Loads word `INDEX` of an array. The compiler cannot fold a sum into an `asm!` block's
    /// address, so a constant here saves an instruction for each access.
    ///
    /// # Safety
    /// That word is readable, and the processor has its registers.
    unsafe fn load_at<const INDEX: usize>(from: *const u8) -> Self;

    /// # Safety
    /// Word `INDEX` of the array is writable, and the processor has its registers.
    unsafe fn store_at<const INDEX: usize>(self, to: *mut u8);

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        Self::load_at::<0>(from)
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        self.store_at::<0>(to)
    }
}

/// Loads 1, 2 or 4 words.
#[inline(always)]
pub(super) unsafe fn load_words<W: Word, const N: usize>(from: *const u8) -> [W; N] {
    // SAFETY: the caller vouches for `N` words.
    unsafe {
        let mut words = [W::load(from); N];
        if const { N > 1 } {
            words[1] = W::load_at::<1>(from);
        }
        if const { N > 2 } {
            words[2] = W::load_at::<2>(from);
            words[3] = W::load_at::<3>(from);
        }
        words
    }
}

/// Stores 1, 2 or 4 words.
#[inline(always)]
pub(super) unsafe fn store_words<W: Word, const N: usize>(words: [W; N], to: *mut u8) {
    // SAFETY: the caller vouches for `N` words.
    unsafe {
        words[0].store(to);
        if const { N > 1 } {
            words[1].store_at::<1>(to);
        }
        if const { N > 2 } {
            words[2].store_at::<2>(to);
            words[3].store_at::<3>(to);
        }
    }
}

/// How far in front of its stores a loop claims cache lines.
pub(super) const AHEAD: usize = 512;

/// Asks to own the cache lines of the four words [`AHEAD`] of `address`. A line that another core
/// has read would otherwise travel twice: once to be loaded, and once to be written.
#[inline(always)]
pub(super) fn claim_ahead<W>(address: *mut u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a hint, which accesses nothing and never faults.
    unsafe {
        std::arch::asm!(".irp line, 0, 64, 128, 192", ".if \\line < {len}",
            "prefetchw [{p} + {ahead} + \\line]", ".endif", ".endr",
            p = in(reg) address, ahead = const AHEAD, len = const size_of::<[W; 4]>(),
            options(nostack, preserves_flags, readonly));
    }
    _ = address;
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! words {
    ($($(#[$attribute:meta])+ $word:ty: $class:ident, $load:literal, $store:literal;)+) => {$(
        impl super::Word for $word {
            $(#[$attribute])+
            unsafe fn load_at<const INDEX: usize>(from: *const u8) -> Self {
                let value;
                // SAFETY: reads the bytes that the caller vouches for.
                unsafe {
                    std::arch::asm!($load, v = lateout($class) value, p = in(reg) from,
                        at = const INDEX * size_of::<$word>(),
                        options(nostack, preserves_flags, readonly));
                }
                value
            }

            $(#[$attribute])+
            unsafe fn store_at<const INDEX: usize>(self, to: *mut u8) {
                // SAFETY: writes the bytes that the caller vouches for.
                unsafe {
                    std::arch::asm!($store, v = in($class) self, p = in(reg) to,
                        at = const INDEX * size_of::<$word>(),
                        options(nostack, preserves_flags));
                }
            }
        }
    )+};
}

pub(super) use machine::*;

#[cfg(target_arch = "x86_64")]
mod machine {
    use std::arch::asm;
    use std::arch::x86_64::{__m128i, __m256i, __m512i};

    /// The 16-byte vector that every processor of this architecture has.
    pub type Vector = __m128i;

    /// The same in the AVX encoding. Mixing the two encodings stalls some processors.
    pub type AvxVector = std::arch::x86_64::__m128;

    words! {
        #[inline(always)] u8: reg_byte, "mov {v}, [{p}+{at}]", "mov [{p}+{at}], {v}";
        #[inline(always)] u16: reg, "movzx {v:e}, word ptr [{p}+{at}]", "mov [{p}+{at}], {v:x}";
        #[inline(always)] u32: reg, "mov {v:e}, [{p}+{at}]", "mov [{p}+{at}], {v:e}";
        #[inline(always)] u64: reg, "mov {v}, [{p}+{at}]", "mov [{p}+{at}], {v}";
        #[inline(always)] Vector: xmm_reg, "movups {v}, [{p}+{at}]", "movups [{p}+{at}], {v}";
        #[inline] #[target_feature(enable = "avx")]
        AvxVector: xmm_reg, "vmovups {v}, [{p}+{at}]", "vmovups [{p}+{at}], {v}";
        #[inline] #[target_feature(enable = "avx")]
        __m256i: ymm_reg, "vmovups {v}, [{p}+{at}]", "vmovups [{p}+{at}], {v}";
        #[inline] #[target_feature(enable = "avx512f")]
        __m512i: zmm_reg, "vmovups {v}, [{p}+{at}]", "vmovups [{p}+{at}], {v}";
    }

    /// Copies with the processor's string instruction.
    ///
    /// # Safety
    /// Both ranges are valid for `len` bytes, and do not overlap.
    #[inline(always)]
    pub unsafe fn copy_string(to: *mut u8, from: *const u8, len: usize) {
        // SAFETY: touches the two ranges alone; Rust keeps the direction flag clear.
        unsafe {
            asm!("rep movsb", inout("rdi") to => _, inout("rsi") from => _, inout("rcx") len => _,
                options(nostack, preserves_flags));
        }
    }

    /// Copies whole cache lines straight to memory, without first reading the destination.
    ///
    /// # Safety
    /// Both ranges are valid for `lines` lines of 64 bytes, at least one, and `to` is aligned to 64.
    /// The processor has `W`.
    #[inline(always)]
    pub unsafe fn copy_past_caches<W>(to: *mut u8, from: *const u8, lines: usize) {
        macro_rules! each_word {
            ($load:literal, $store:literal) => {
                asm!("2:", "prefetcht0 [{from}+{at}+2048]", $load, $store,
                    "add {at}, {width}", "jnz 2b", "sfence",
                    to = in(reg) to.add(lines * 64), from = in(reg) from.add(lines * 64),
                    at = inout(reg) (lines * 64).wrapping_neg() => _,
                    width = const size_of::<W>(), out("xmm0") _, options(nostack))
            };
        }
        // SAFETY: touches the two ranges alone. No other fence or release orders these stores, so
        // the `sfence` makes them ordinary before anything else can look.
        unsafe {
            match size_of::<W>() {
                64 => each_word!("vmovups zmm0, [{from}+{at}]", "vmovntps [{to}+{at}], zmm0"),
                32 => each_word!("vmovups ymm0, [{from}+{at}]", "vmovntps [{to}+{at}], ymm0"),
                _ => each_word!("movups xmm0, [{from}+{at}]", "movntps [{to}+{at}], xmm0"),
            }
            // The compiler does not see the wide register, which would slow later SSE code on Intel.
            if size_of::<W>() > 16 {
                std::arch::x86_64::_mm256_zeroupper();
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod machine {
    /// The 16-byte vector that every processor of this architecture has.
    pub type Vector = std::arch::aarch64::uint8x16_t;

    words! {
        #[inline(always)] u8: reg, "ldrb {v:w}, [{p}, #{at}]", "strb {v:w}, [{p}, #{at}]";
        #[inline(always)] u16: reg, "ldrh {v:w}, [{p}, #{at}]", "strh {v:w}, [{p}, #{at}]";
        #[inline(always)] u32: reg, "ldr {v:w}, [{p}, #{at}]", "str {v:w}, [{p}, #{at}]";
        #[inline(always)] u64: reg, "ldr {v}, [{p}, #{at}]", "str {v}, [{p}, #{at}]";
        #[inline(always)] Vector: vreg, "ldr {v:q}, [{p}, #{at}]", "str {v:q}, [{p}, #{at}]";
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod machine {
    /// Sixteen bytes, in place of a vector.
    pub type Vector = u128;

    #[repr(C, packed)]
    struct Unaligned<T>(T);

    impl<T: bytemuck::Pod> super::Word for T {
        #[inline(always)]
        unsafe fn load_at<const INDEX: usize>(from: *const u8) -> Self {
            // SAFETY: reads the bytes that the caller vouches for, whole where they are aligned.
            unsafe {
                match from.cast::<T>().add(INDEX) {
                    word if word.is_aligned() => word.read_volatile(),
                    word => word.cast::<Unaligned<T>>().read_volatile().0,
                }
            }
        }

        #[inline(always)]
        unsafe fn store_at<const INDEX: usize>(self, to: *mut u8) {
            // SAFETY: writes the bytes that the caller vouches for, whole where they are aligned.
            unsafe {
                match to.cast::<T>().add(INDEX) {
                    word if word.is_aligned() => word.write_volatile(self),
                    word => word.cast::<Unaligned<T>>().write_volatile(Unaligned(self)),
                }
            }
        }
    }
}
