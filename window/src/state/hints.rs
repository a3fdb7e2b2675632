//! MPI's info keys for windows and for `MPI_Alloc_mem`.

use crate::{Error, ErrorClass, Result};

bitflags::bitflags! {
    /// Which of one origin's accumulates to one location must keep their order.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct AccumulateOrdering: u8 {
        /// Reads after reads.
        const RAR = 1;
        /// Reads after writes.
        const RAW = 2;
        /// Writes after reads.
        const WAR = 4;
        /// Writes after writes.
        const WAW = 8;
    }
}

/// What a program promises about a window, or asks of its memory.
///
/// The engine keeps every ordering and all atomicity whatever is promised: neither costs it anything
/// that a promise could save.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hints {
    /// `no_locks`: there will be no passive epochs. A lock is then an error.
    pub no_locks: bool,
    /// `accumulate_ordering`.
    pub accumulate_ordering: AccumulateOrdering,
    /// Whether `accumulate_ops` is `same_op`, and not `same_op_no_op`.
    pub accumulates_use_same_op: bool,
    /// `mpi_accumulate_granularity`, in bytes; zero for no preference.
    pub accumulate_granularity: usize,
    /// `same_size`.
    pub same_size: bool,
    /// `same_disp_unit`.
    pub same_unit: bool,
    /// `alloc_shared_noncontig`: if all ranks give it, each allocates its own part of a shared window.
    pub noncontiguous: bool,
    /// `mpi_minimum_memory_alignment`, a power of two. Allocated memory is always aligned to 64.
    pub minimum_alignment: usize,
    pub(crate) element_type: &'static str,
}

impl Default for Hints {
    #[inline]
    fn default() -> Self {
        Self {
            no_locks: false,
            accumulate_ordering: AccumulateOrdering::all(),
            accumulates_use_same_op: false,
            accumulate_granularity: 0,
            same_size: false,
            same_unit: false,
            noncontiguous: false,
            minimum_alignment: 64,
            element_type: "",
        }
    }
}

struct Key {
    name: &'static str,
    expected: &'static str,
    show: fn(&Hints) -> String,
    set: fn(&mut Hints, &str) -> Option<()>,
}

macro_rules! plain_key {
    ($name:literal, $field:ident, $expected:literal) => {
        Key {
            name: $name,
            expected: $expected,
            show: |hints| hints.$field.to_string(),
            set: |hints, text| text.parse().ok().map(|value| hints.$field = value),
        }
    };
}

const KEYS: [Key; 8] = [
    plain_key!("no_locks", no_locks, "true or false"),
    Key {
        name: "accumulate_ordering",
        expected: "none, or some of rar,raw,war,waw",
        show: |hints| {
            let names: Vec<_> =
                hints.accumulate_ordering.iter_names().map(|(name, _)| name).collect();
            if names.is_empty() { "none".into() } else { names.join(",").to_lowercase() }
        },
        set: |hints, text| {
            let one = |name: &str| AccumulateOrdering::from_name(&name.trim().to_uppercase());
            let names = text.split(',').filter(|_| text != "none");
            names.map(one).collect::<Option<_>>().map(|all| hints.accumulate_ordering = all)
        },
    },
    Key {
        name: "accumulate_ops",
        expected: "same_op or same_op_no_op",
        show: |hints| {
            if hints.accumulates_use_same_op { "same_op" } else { "same_op_no_op" }.into()
        },
        set: |hints, text| {
            matches!(text, "same_op" | "same_op_no_op")
                .then(|| hints.accumulates_use_same_op = text == "same_op")
        },
    },
    plain_key!("mpi_accumulate_granularity", accumulate_granularity, "a number of bytes"),
    plain_key!("same_size", same_size, "true or false"),
    plain_key!("same_disp_unit", same_unit, "true or false"),
    plain_key!("alloc_shared_noncontig", noncontiguous, "true or false"),
    Key {
        name: "mpi_minimum_memory_alignment",
        expected: "a number of bytes that is a power of two",
        show: |hints| hints.minimum_alignment.to_string(),
        set: |hints, text| {
            text.parse()
                .ok()
                .filter(|bytes: &usize| bytes.is_power_of_two())
                .map(|bytes| hints.minimum_alignment = bytes)
        },
    },
];

impl Hints {
    /// Sets a hint by its MPI key. An unknown key is ignored, as MPI says; a value's case and the
    /// space around it do not matter. Local.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let Some(Key { expected, set, .. }) = KEYS.iter().find(|known| known.name == key) else {
            return Ok(());
        };
        set(self, &value.trim().to_lowercase()).ok_or_else(|| {
            Error::new(
                ErrorClass::InfoValue,
                format!("the hint {key}={value:?} is not valid: expected {expected}"),
            )
        })
    }

    /// Names the type of a window's elements. Creation fails if the ranks differ in it. Local.
    ///
    /// # Safety
    /// The other ranks may take it that this one uses the window only as `transom`'s safe API does.
    pub unsafe fn set_element_type(&mut self, name: &'static str) {
        self.element_type = name;
    }

    /// Every key with its value. Local.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, String)> {
        KEYS.iter().map(|key| (key.name, (key.show)(self)))
    }

    /// Takes over those hints that may change after a window's creation.
    pub(crate) fn update(&mut self, new: &Self) {
        let Self { same_size, same_unit, noncontiguous, minimum_alignment, element_type, .. } =
            *self;
        *self =
            Self { same_size, same_unit, noncontiguous, minimum_alignment, element_type, ..*new };
    }
}
