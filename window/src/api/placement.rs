//! Where a new window's memory comes from, and what the window holds until it is dropped.

use crate::collective::Round;
use crate::{Communicator, Engine, Error, ErrorClass, Hints, Result};
use std::ptr::NonNull;
use transom_channel::{Attached, Location};

/// An allocation of registered memory, freed when dropped.
pub(super) struct Allocation {
    engine: Engine,
    pub base: NonNull<u8>,
    /// If so, it is never freed.
    pub is_kept: bool,
}

impl Allocation {
    pub fn new(engine: &Engine, size: usize, align: usize, is_zeroed: bool) -> Result<Self> {
        let base = engine.progress.channel.arena().allocate_for_window(size, align, is_zeroed)?;
        Ok(Self { engine: engine.clone(), base, is_kept: false })
    }

    pub fn location(&self) -> Option<Location> {
        self.engine.progress.channel.arena().locate(self.base.as_ptr(), 0)
    }
}

// SAFETY: the address is only handed back to the engine, which any thread may call.
unsafe impl Send for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        if !self.is_kept {
            // SAFETY: its window was never made or has been freed, or else the memory is quarantined.
            let _ = unsafe { self.engine.free_mem(self.base) };
        }
    }
}

pub(super) struct WindowMemory {
    pub control: Allocation,
    pub placement: Placement,
}

/// This rank's memory.
pub(super) struct Placement {
    pub base: *mut u8,
    /// Where local peers find it, if they may.
    pub location: Option<Location>,
    pub allocation: Option<Allocation>,
    /// False in a dynamic window that reaches memory which was never attached.
    pub checks_attachments: bool,
    pub _mapping: Option<Attached>,
}

impl Placement {
    pub fn private(base: *mut u8) -> Self {
        Self { base, location: None, allocation: None, checks_attachments: true, _mapping: None }
    }

    /// The program's memory, registered or not.
    pub fn given(engine: &Engine, base: *mut u8, size: usize) -> Self {
        Self { location: engine.progress.channel.arena().locate(base, size), ..Self::private(base) }
    }

    pub fn allocated(engine: &Engine, size: usize, hints: &Hints, is_zeroed: bool) -> Result<Self> {
        let allocation = Allocation::new(engine, size, hints.minimum_alignment, is_zeroed)?;
        Ok(Self {
            base: allocation.base.as_ptr(),
            location: allocation.location(),
            allocation: Some(allocation),
            ..Self::private(std::ptr::null_mut())
        })
    }

    /// This rank's part of a shared window. The outer error is the same on all ranks.
    pub fn shared(
        ranks: &Communicator,
        round: &Round,
        size: usize,
        hints: &Hints,
    ) -> Result<Result<Self>> {
        let (engine, channel) = (ranks.engine(), &ranks.engine().progress.channel);
        let requests = round.gather([size, hints.minimum_alignment, hints.noncontiguous.into()])?;
        if let Some(rank) =
            ranks.group().iter().position(|member| channel.local_peer(member).is_none())
        {
            let message = format!(
                "a shared window needs one node, but rank {rank} is not on that of rank {}",
                ranks.rank()
            );
            return Err(Error::new(ErrorClass::RmaShared, message));
        }
        if requests.iter().all(|&[.., noncontiguous]| noncontiguous != 0) {
            return Ok(Self::allocated(engine, size, hints, true));
        }
        let bytes_before = |rank: usize| {
            requests[..rank].iter().fold(0usize, |sum, request| sum.saturating_add(request[0]))
        };
        let align = requests.iter().map(|request| request[1]).max().unwrap_or(1);
        let block = (ranks.rank() == 0)
            .then(|| Allocation::new(engine, bytes_before(ranks.size()), align, true));
        let block = round.agree(block.transpose())?;
        let location = block.as_ref().and_then(Allocation::location).unwrap_or_default();
        let mut location = round.first(location)?;
        location.offset += bytes_before(ranks.rank()) as u64;
        Ok(channel.arena().attach(location).map_err(Error::from).map(|mapping| Self {
            base: mapping.address().as_ptr(),
            location: Some(location),
            allocation: block,
            checks_attachments: true,
            _mapping: Some(mapping),
        }))
    }
}
