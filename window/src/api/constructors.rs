//! MPI's ways to make a window, which differ in where its memory comes from.

use super::placement::Placement;
use super::{Shape, Window};
use crate::collective::Communicator;
use crate::error::Result;
use crate::state::{Flavor, Hints};

/// Creation. Each is collective, and fails on every rank or on none. Sizes are in bytes, and may
/// differ between ranks, as may the displacement units.
impl Window {
    /// `MPI_Win_create`.
    ///
    /// # Safety
    /// The memory stays valid until the window is freed or abandoned. Until then other ranks and
    /// threads may write to it at any time. Local peers can go on writing to registered memory after
    /// the window is abandoned; the allocator never reuses it.
    pub unsafe fn create(
        ranks: &Communicator,
        base: *mut u8,
        size: usize,
        unit: usize,
        hints: &Hints,
    ) -> Result<Self> {
        Self::open(ranks, Flavor::Create, Shape { size, unit }, hints, |_| {
            Ok(Ok(Placement::given(ranks.engine(), base, size)))
        })
    }

    /// [`create`](Self::create), but no other rank maps the memory, even if it is registered. So
    /// [`abandon`](Self::abandon) ends all access to it.
    ///
    /// # Safety
    /// As for [`create`](Self::create).
    pub unsafe fn create_revocable(
        ranks: &Communicator,
        base: *mut u8,
        size: usize,
        unit: usize,
        hints: &Hints,
    ) -> Result<Self> {
        Self::open(ranks, Flavor::Create, Shape { size, unit }, hints, |_| {
            Ok(Ok(Placement::private(base)))
        })
    }

    /// `MPI_Win_allocate`. The memory's contents are unspecified.
    pub fn allocate(ranks: &Communicator, size: usize, unit: usize, hints: &Hints) -> Result<Self> {
        Self::open(ranks, Flavor::Allocate, Shape { size, unit }, hints, |_| {
            Ok(Placement::allocated(ranks.engine(), size, hints, false))
        })
    }

    /// [`allocate`](Self::allocate), zeroed.
    pub fn allocate_zeroed(
        ranks: &Communicator,
        size: usize,
        unit: usize,
        hints: &Hints,
    ) -> Result<Self> {
        Self::open(ranks, Flavor::Allocate, Shape { size, unit }, hints, |_| {
            Ok(Placement::allocated(ranks.engine(), size, hints, true))
        })
    }

    /// `MPI_Win_allocate_shared`, zeroed. The ranks must be on one node.
    pub fn allocate_shared(
        ranks: &Communicator,
        size: usize,
        unit: usize,
        hints: &Hints,
    ) -> Result<Self> {
        Self::open(ranks, Flavor::Shared, Shape { size, unit }, hints, |round| {
            Placement::shared(ranks, round, size, hints)
        })
    }

    /// `MPI_Win_create_dynamic`.
    pub fn create_dynamic(ranks: &Communicator, hints: &Hints) -> Result<Self> {
        Self::open_dynamic(ranks, hints, true)
    }

    /// [`create_dynamic`](Self::create_dynamic) as MPICH has it: an operation reaches any address,
    /// attached or not, and `attach` and `detach` accept overlaps and unknown addresses.
    ///
    /// # Safety
    /// All ranks use this form, and their operations name only memory that is valid at the target.
    pub unsafe fn create_dynamic_unchecked(ranks: &Communicator, hints: &Hints) -> Result<Self> {
        Self::open_dynamic(ranks, hints, false)
    }

    fn open_dynamic(ranks: &Communicator, hints: &Hints, checks_attachments: bool) -> Result<Self> {
        let nothing = Placement::private(std::ptr::with_exposed_provenance_mut(0));
        let place = Placement { checks_attachments, ..nothing };
        Self::open(ranks, Flavor::Dynamic, Shape { size: 0, unit: 1 }, hints, |_| Ok(Ok(place)))
    }
}
