//! Plain loads and stores of window memory: a peer's, and the owner's with everyone kept out.

use super::Window;
use crate::error::{Error, ErrorClass, Result};
use crate::state::LocalMember;
use crate::state::epoch::STARTED;
use crate::table::{Grant, LockKind};
use std::sync::atomic::Ordering::Relaxed;

/// A rank's memory as this process can load and store it. The size is zero if it cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Its address in this process.
    pub base: *mut u8,
    /// Its bytes.
    pub size: usize,
    /// Its displacement unit.
    pub unit: usize,
}

impl Window {
    /// `MPI_Win_shared_query`. `None`, for `MPI_PROC_NULL`, stands for the lowest rank with memory
    /// that this process has mapped. From then on that rank cannot
    /// [`begin_slice`](Self::begin_slice) until [`end_sharing`](Self::end_sharing), and if it has a slice
    /// now, this waits for its end. Local.
    pub fn shared_query(&self, rank: Option<usize>) -> Result<Segment> {
        let state = self.state();
        if state.is_dynamic() {
            let message = "a dynamic window has no segments to query";
            return Err(self.label(Error::new(ErrorClass::RmaFlavor, message)));
        }
        let is_here = |member: &&LocalMember| !member.base.is_null();
        let member = match rank {
            Some(rank) => self.size_of(rank).map(|_| state.member(rank))?.filter(is_here),
            None => state.members.iter().filter(is_here).min_by_key(|member| member.size == 0),
        };
        let Some(member @ &LocalMember { base, size, unit, .. }) = member else {
            let unit = self.shape(rank.unwrap_or(0)).unit;
            return Ok(Segment { base: std::ptr::null_mut(), size: 0, unit });
        };
        if member.index != state.own {
            self.labelled(self.begin_sharing(member))?;
        }
        Ok(Segment { base, size, unit })
    }

    fn begin_sharing(&self, member: &LocalMember) -> Result<()> {
        let slice = &member.control().slice;
        if !self.has_given_addresses.load(Relaxed) {
            self.has_given_addresses.store(true, Relaxed);
        }
        member.sharer.begin(slice);
        if self.epoch_of(member.rank) == STARTED {
            self.await_post(member.rank)?;
        }
        self.wait_for_peers("another rank to give up its slice", || slice.may_share())
    }

    /// Lets the other ranks take slices of their memory again. Local.
    ///
    /// # Safety
    /// The addresses that [`shared_query`](Self::shared_query) has given for them are not used again.
    #[inline]
    pub unsafe fn end_sharing(&self) {
        if self.has_given_addresses.load(Relaxed) {
            self.has_given_addresses.store(false, Relaxed);
            for member in self.state().members.iter() {
                member.sharer.end(&member.control().slice);
            }
        }
    }

    /// Keeps out every peer that obeys locks, until [`end_slice`](Self::end_slice). It takes
    /// an exclusive lock on this rank, and fails if a peer has the memory's address. Local.
    pub fn begin_slice(&self) -> Result<()> {
        self.labelled((|| {
            self.check_usable()?;
            self.check_all_closed("taking a slice", false)?;
            self.begin_lock(Some(LockKind::Exclusive), self.rank(), Grant::OnReturn)?;
            if self.state().own_member().control().slice.try_slice() {
                return Ok(());
            }
            self.unlock(self.rank())?;
            let message = "another rank has this rank's memory from `shared`, so it cannot be a \
                           slice; that ends with the other rank's next fence or pscw";
            Err(Error::new(ErrorClass::RmaSync, message))
        })())
    }

    /// Ends a [`begin_slice`](Self::begin_slice) that has succeeded. Local.
    ///
    /// # Safety
    /// No Rust reference to the memory is used again.
    pub unsafe fn end_slice(&self) -> Result<()> {
        self.state().own_member().control().slice.end_slice();
        self.unlock(self.rank())
    }
}
