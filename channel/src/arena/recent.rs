//! The latest allocations, which are freed and handed out again without the heap's lock.
//!
//! Programs take a temporary buffer, free it and take it again. The heap counts such a buffer as
//! live all along; a word here holds its address, its class and whether it is free. A newer buffer
//! may take the word, and the older one is then freed through the heap like any other.

use transom_sync::Spare;

use super::class::Class;

/// Addresses are multiples of 64, so this leaves eight bits for the class and the word's own flag.
const ADDRESS_SHIFT: u32 = 2;
const WORDS: usize = 8;

#[derive(Default)]
#[repr(align(64))]
pub(super) struct Recent([Spare; WORDS]);

impl Recent {
    #[inline]
    pub fn take(&self, class: Class, align: usize) -> Option<usize> {
        let fits = |name| {
            let address = address_in(name);
            name == name_of(address, class) && address & (align - 1) == 0
        };
        self.word(class).take(fits).map(address_in)
    }

    /// Remembers what the heap has just handed out. Returns a free address that lost its word to it.
    pub fn remember(&self, address: usize, class: Class) -> Option<usize> {
        self.word(class).replace(name_of(address, class)).map(address_in)
    }

    /// Frees an address if it is remembered, and says whether it was in use.
    #[inline]
    pub fn free(&self, address: usize) -> Option<bool> {
        let mut words = self.0.iter().map(|word| (word, word.name()));
        let (word, name) = words.find(|&(_, name)| address_in(name) == address)?;
        word.free(name)
    }

    /// Forgets every address, and returns the free ones.
    pub fn drain(&self) -> impl Iterator<Item = usize> {
        self.0.iter().filter_map(|word| word.replace(0)).map(address_in)
    }

    /// Neighbouring classes share a word, which bounds the free memory here by twice the largest.
    #[inline]
    fn word(&self, class: Class) -> &Spare {
        &self.0[class.index() / 4 % WORDS]
    }
}

#[inline]
fn name_of(address: usize, class: Class) -> u64 {
    (address << ADDRESS_SHIFT | class.index() << 1) as u64
}

#[inline]
fn address_in(name: u64) -> usize {
    (name as usize & !(2 * Class::COUNT - 1)) >> ADDRESS_SHIFT
}
