//! A rank on this node, seen through the header at the start of its memory file.

use std::sync::Arc;

use transom_sync::{Doorbell, Line, Liveness, Pollers, Ring};

use crate::{Mapping, MemoryFile, Result, life_lock, machine};

/// Valid when zeroed. The inbox follows it.
#[repr(C)]
struct Header {
    doorbell: Line<Doorbell>,
    pollers: Line<Pollers>,
    liveness: Line<Liveness>,
}

/// The bytes at the start of every rank's file that are not blocks.
pub(crate) fn header_len() -> usize {
    (size_of::<Header>() + Ring::BYTES).next_multiple_of(machine::page_size())
}

/// A rank on this node, which may be this rank.
pub struct LocalPeer {
    inbox: Ring<'static>,
    header: &'static Header,
    rank: usize,
    file: Arc<MemoryFile>,
    _mapping: Mapping,
}

impl LocalPeer {
    pub(crate) fn new(rank: usize, file: Arc<MemoryFile>) -> Result<Self> {
        let mapping = file.map(0, header_len())?;
        // SAFETY: the file began zeroed and is at least this long, both parts are 128-aligned, and neither reference
        // is lent for longer than `self`, which keeps the mapping.
        let (header, inbox) = unsafe {
            (
                mapping.address().cast::<Header>().as_ref(),
                Ring::at(mapping.address().add(size_of::<Header>())),
            )
        };
        Ok(Self { inbox, header, rank, file, _mapping: mapping })
    }

    /// The ring in which that rank receives frames from its node. Local.
    #[inline]
    pub fn inbox(&self) -> &Ring<'_> {
        &self.inbox
    }

    /// The bell on which that rank's waits sleep. Local.
    #[inline]
    pub fn doorbell(&self) -> &Doorbell {
        &self.header.doorbell.0
    }

    /// Who polls that rank's inbox. Local.
    #[inline]
    pub fn pollers(&self) -> &Pollers {
        &self.header.pollers.0
    }

    /// Records this rank's own end, unless one is recorded already.
    pub(crate) fn end(&self, failed_rank: Option<usize>) -> bool {
        self.header.liveness.0.end(failed_rank)
    }

    /// If that rank died or gave up, the rank whose failure came first.
    pub(crate) fn failure(&self) -> Option<usize> {
        self.header.liveness.0.failure(self.rank, || life_lock::is_held(&self.file))
    }
}
