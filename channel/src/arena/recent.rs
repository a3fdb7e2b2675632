//! The latest allocations, which are freed and handed out again without the heap's lock.
//!
//! Programs take a temporary buffer, free it and take it again. The heap counts such a buffer as
//! live all along; a word here holds its address, its class and whether it is free. A newer buffer
//! may take the word, and the older one is then freed through the heap like any other.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::class::Class;

const FREE: usize = 1;
/// Addresses are multiples of 64, so this leaves eight bits for the class and `FREE`.
const ADDRESS_SHIFT: u32 = 2;
const WORDS: usize = 8;

#[derive(Default)]
#[repr(align(64))]
pub(super) struct Recent([AtomicUsize; WORDS]);

impl Recent {
    #[inline]
    pub fn take(&self, class: Class, align: usize) -> Option<usize> {
        let word = self.word(class);
        let seen = word.load(Ordering::Relaxed);
        let address = address_in(seen);
        let fits = seen == in_use(address, class) | FREE && address & (align - 1) == 0;
        (fits && replace(word, seen, seen & !FREE)).then_some(address)
    }

    /// Remembers what the heap has just handed out. Returns a free address that lost its word to it.
    pub fn remember(&self, address: usize, class: Class) -> Option<usize> {
        let seen = self.word(class).swap(in_use(address, class), Ordering::Acquire);
        (seen & FREE != 0).then(|| address_in(seen))
    }

    /// Frees an address if it is remembered, and says whether it was in use.
    #[inline]
    pub fn free(&self, address: usize) -> Option<bool> {
        let (word, seen) = self.find(address)?;
        let (used, freed) = (seen & !FREE, seen | FREE);
        match word.compare_exchange(used, freed, Ordering::Release, Ordering::Relaxed) {
            Ok(_) => Some(true),
            Err(now) => (now == freed).then_some(false),
        }
    }

    /// Forgets every address, and returns the free ones.
    pub fn drain(&self) -> impl Iterator<Item = usize> {
        let words = self.0.iter().map(|word| word.swap(0, Ordering::Acquire));
        words.filter(|seen| seen & FREE != 0).map(address_in)
    }

    /// Neighbouring classes share a word, which bounds the free memory here by twice the largest.
    #[inline]
    fn word(&self, class: Class) -> &AtomicUsize {
        &self.0[class.index() / 4 % WORDS]
    }

    #[inline]
    fn find(&self, address: usize) -> Option<(&AtomicUsize, usize)> {
        let mut words = self.0.iter().map(|word| (word, word.load(Ordering::Relaxed)));
        words.find(|&(_, seen)| address_in(seen) == address)
    }
}

#[inline]
fn in_use(address: usize, class: Class) -> usize {
    address << ADDRESS_SHIFT | class.index() << 1
}

#[inline]
fn address_in(word: usize) -> usize {
    (word & !(2 * Class::COUNT - 1)) >> ADDRESS_SHIFT
}

#[inline]
fn replace(word: &AtomicUsize, seen: usize, new: usize) -> bool {
    word.compare_exchange(seen, new, Ordering::Acquire, Ordering::Relaxed).is_ok()
}
