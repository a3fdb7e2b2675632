//! Size classes, which let a freed allocation serve the next request of about its size at once.

/// A cache line, so that no two allocations share one.
pub(super) const SMALLEST: usize = 64;
/// The size up to which glibc's `malloc` reuses memory too.
const LARGEST: usize = 32 << 20;
/// More than half of this is rounded to a multiple of it, and aligned to it.
const PAGE: usize = 4096;

/// One of four lengths between a power of two and the next.
#[derive(Clone, Copy)]
pub(super) struct Class {
    pub len: usize,
}

impl Class {
    /// Every index is below this.
    pub const COUNT: usize = 128;

    #[inline]
    pub fn of(size: usize) -> Option<Self> {
        (size <= LARGEST).then(|| {
            let last = size.max(SMALLEST) - 1;
            let step = (1 << (last.ilog2() - 2)).max(if size > PAGE / 2 { PAGE } else { SMALLEST });
            Self { len: (last | (step - 1)) + 1 }
        })
    }

    /// The class of a request that a pool serves. Others get a block of their own.
    #[inline]
    pub fn pooled(size: usize, align: usize) -> Option<Self> {
        Self::of(size).filter(|_| align <= LARGEST)
    }

    /// The logarithm of the length, and two bits more.
    #[inline]
    pub fn index(self) -> usize {
        let log = (self.len - 1).ilog2() as usize;
        4 * log + ((self.len - 1) >> (log - 2) & 3)
    }

    pub fn align(self) -> usize {
        if self.len >= PAGE { PAGE } else { SMALLEST }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_holds_its_sizes_and_an_index_names_one_class() {
        let mut previous = Class::of(0).unwrap();
        for size in (1..=LARGEST).step_by(31).chain([LARGEST]) {
            let class = Class::of(size).unwrap();
            assert!(class.len >= size && class.len <= size + (size / 4).max(PAGE), "{size}");
            assert_eq!(class.len == previous.len, class.index() == previous.index(), "{size}");
            assert!((previous.index()..Class::COUNT).contains(&class.index()));
            previous = class;
        }
    }
}
