//! The origin's side of a dynamic window: which regions an operation touches, and how to reach them.
//!
//! A rank asks a local peer for each region once, and forgets them all when that peer's count of
//! detaches changes. It cannot see that count on another node. There, a single packet is checked by
//! the target, and a longer operation asks first, so that nothing is half written.

use super::{LocalWindow, Mapped, remote_lock};
use crate::error::{ErrorKind, Result};
use crate::state::{LocalMember, Mapping, Operation, Region, Regions};
use crate::wire::{Header, Kind, MAX_DATA, RegionAnswer};
use bytemuck::Zeroable;
use std::cell::UnsafeCell;
use std::ops::Range;
use transom_sync::RegionAccess;

pub(super) enum Reach<'a> {
    /// One region that this rank has mapped holds the whole operation.
    Mapped(Mapped<'a>),
    /// Only packets reach any of its bytes.
    Private,
    /// It goes by packets, although loads and stores reach some of its bytes.
    Mixed,
}

/// What is known of one local member's regions, and its count of detaches at that time.
#[derive(Default)]
pub(crate) struct KnownRegions(UnsafeCell<(u64, Regions)>);

// SAFETY: only the holder of that member's `RegionGuard` reaches the cell.
unsafe impl Sync for KnownRegions {}

/// While it lives, the member's known regions stay attached, and this thread has their list alone.
pub(super) struct RegionGuard<'a> {
    word: &'a RegionAccess,
    known: &'a KnownRegions,
}

impl<'a> RegionGuard<'a> {
    #[inline(always)]
    fn begin(window: &'a LocalWindow, member: &LocalMember) -> Result<Self> {
        let word = window.state.region_access(window.state.own_member(), member);
        if !word.try_begin() {
            window.progress().await_computation(|| word.try_begin())?;
        }
        let mut access = Self { word, known: &window.known_regions[member.index] };
        let detaches = member.control().detaches.read();
        if access.known().0 != detaches {
            *access.known() = (detaches, Regions::default());
        }
        Ok(access)
    }

    #[inline(always)]
    fn known(&mut self) -> &mut (u64, Regions) {
        // SAFETY: the word admits one `RegionGuard` at a time, and this one is borrowed mutably.
        unsafe { &mut *self.known.0.get() }
    }
}

impl Drop for RegionGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.word.end();
    }
}

/// Returns when no local peer can touch a region any more that this rank has just removed.
pub(crate) fn revoke(window: &LocalWindow) -> Result<()> {
    let own = window.state.own_member();
    own.control().detaches.raise();
    window.state.members.iter().try_for_each(|origin| {
        let word = window.state.region_access(origin, own);
        let await_end = |access| window.progress().await_computation(|| word.has_ended(access));
        word.current().map_or(Ok(()), await_end)
    })
}

#[inline(always)]
pub(super) fn reach<'a>(
    window: &'a LocalWindow,
    rank: usize,
    member: Option<&'a LocalMember>,
    operation: &impl Operation,
) -> Result<Reach<'a>> {
    let Some(member) = member else {
        if window.state.checks_attachments && !operation.fits_in(MAX_DATA) {
            survey(window, rank, operation, &mut Regions::default())?;
        }
        return Ok(Reach::Private);
    };
    let span = operation.target_span();
    match within_one(window, member, RegionGuard::begin(window, member)?, &span) {
        Ok(reach) => Ok(reach),
        Err(access) => reach_after_survey(window, member, access, operation),
    }
}

/// The reach of `span` if one known region holds it.
#[inline(always)]
fn within_one<'a>(
    window: &'a LocalWindow,
    member: &'a LocalMember,
    mut access: RegionGuard<'a>,
    span: &Range<usize>,
) -> Result<Reach<'a>, RegionGuard<'a>> {
    let Some(region) = access.known().1.enclosing(span) else { return Err(access) };
    Ok(match (region.local_base(), &region.mapping) {
        (Some(base), _) => Reach::Mapped(Mapped::region(window, member, base, access)),
        (None, Mapping::Private) => Reach::Private,
        (None, _) => Reach::Mixed,
    })
}

/// The survey works on a list of its own, so that detaches meanwhile cannot make it start again.
#[inline(never)]
fn reach_after_survey<'a>(
    window: &'a LocalWindow,
    member: &'a LocalMember,
    mut access: RegionGuard<'a>,
    operation: &impl Operation,
) -> Result<Reach<'a>> {
    let (detaches, mut known) = (access.known().0, std::mem::take(&mut access.known().1));
    drop(access);
    let surveyed = survey(window, member.rank, operation, &mut known);
    let span = operation.target_span();
    let across_several = if known.are_private(&span) { Reach::Private } else { Reach::Mixed };
    let mut access = RegionGuard::begin(window, member)?;
    // Otherwise some of them may be gone. Packets are safe even so, since their target checks them.
    if access.known().0 == detaches {
        access.known().1 = known;
    }
    surveyed.map(|()| within_one(window, member, access, &span).unwrap_or(across_several))
}

/// Learns the regions that hold the operation's blocks, or fails if some byte has none.
fn survey(
    window: &LocalWindow,
    rank: usize,
    operation: &impl Operation,
    known: &mut Regions,
) -> Result<()> {
    // An operation that keeps needing regions asks for more at a time.
    let mut batch = 1;
    operation.visit(|transfer| {
        let span = transfer.target_span();
        if known.enclosing(&span).is_some() {
            return Ok(());
        }
        for mut block in transfer.blocks() {
            while let Some(gap) = known.first_gap(block.clone()) {
                find(window, rank, gap, batch, known)?;
                if known.holding(gap).is_none() {
                    return Err(ErrorKind::Unattached {
                        rank,
                        address: span.start,
                        len: span.len(),
                    }
                    .into());
                }
                (block.start, batch) = (gap, (4 * batch).min(RegionAnswer::MOST));
            }
        }
        Ok(())
    })
}

/// Learns up to `count` regions of `rank` around `address`.
#[cold]
fn find(
    window: &LocalWindow,
    rank: usize,
    address: usize,
    count: usize,
    known: &mut Regions,
) -> Result<()> {
    let (progress, to) = (window.progress(), window.destination(rank));
    if rank == window.ranks.rank() {
        let mut protocol = progress.protocol();
        let own = &mut protocol.served(to.window)?.regions;
        let is_gap = !window.state.checks_attachments && own.holding(address).is_none();
        let found =
            if is_gap { vec![own.gap_around(address)] } else { own.disclose(address, count) };
        for addresses in found {
            known.learn(Region { addresses, mapping: Mapping::Own { is_known: true } });
        }
        return Ok(());
    }
    // Whoever holds the lock now may yet attach the region.
    if to.is_remote {
        remote_lock::join_lock_all(window, &mut progress.protocol(), to)?;
        remote_lock::await_grant(window, to)?;
    }
    let mut answers = vec![RegionAnswer::zeroed(); count];
    let mut header = Header::new(Kind::FindRegions, to.window, address as u64);
    header.detail = (count as u16).to_le_bytes();
    // SAFETY: the wait ends only when the answer has come or can no longer be written.
    let request = unsafe {
        progress.protocol().ask(
            &progress.channel,
            to,
            header,
            &[],
            bytemuck::cast_slice_mut(&mut answers),
        )
    };
    progress.await_request(request)?;
    for RegionAnswer { start, end, location } in
        answers.into_iter().filter(|answer| answer.start < answer.end)
    {
        let fits =
            location.offset.checked_add(end - start).is_some_and(|end| end <= location.block_len);
        let mapping = match fits && !to.is_remote {
            true => progress
                .channel
                .arena()
                .attach(location)
                .map_or(Mapping::Unmappable, Mapping::Shared),
            false => Mapping::Private,
        };
        known.learn(Region { addresses: start as usize..end as usize, mapping });
    }
    Ok(())
}
