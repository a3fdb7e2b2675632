//! The ways to reach one target, and the one place that chooses among them.
//!
//! A path moves an operation and completes it. Loads and stores reach memory that this rank has
//! mapped, the host's one-sided transfers move long puts and gets to other nodes, and packets do
//! the rest. A dynamic window chooses anew for each operation, by the
//! regions that it touches.

pub(crate) mod local_lock;
mod mapped;
pub(crate) mod one_sided;
pub(crate) mod packets;
pub(crate) mod region;
pub(crate) mod remote_lock;
mod window;

pub(crate) use crate::state::Notification;
pub(crate) use mapped::Mapped;
pub(crate) use packets::Packets;
pub(crate) use window::LocalWindow;

use crate::error::Result;
use crate::state::{Operation, Transfer};
use crate::wire::Request;
use one_sided::OneSided;
use region::Reach;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) enum Path<'a> {
    Mapped(Mapped<'a>),
    Packets(Packets<'a>),
}

/// Where a flush completes operations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    Origin,
    Target,
}

/// Moves a transfer towards `rank` on the path that suits it.
///
/// # Safety
/// Its origin is readable, and its result stays valid until the request is done or the window has
/// failed.
#[inline(always)]
pub(crate) unsafe fn transfer(
    window: &LocalWindow,
    rank: usize,
    transfer: &Transfer,
) -> Result<Request> {
    if let Some(one_sided) = OneSided::reach(window, rank, transfer)? {
        return one_sided.transfer(transfer);
    }
    match choose(window, rank, transfer)? {
        Path::Mapped(mapped) => mapped.transfer(transfer).map(|()| Request::DONE),
        Path::Packets(packets) => packets.transfer(transfer),
    }
}

/// The path of any other operation towards `rank`. It fails if the operation misses the attached regions.
#[inline(always)]
pub(crate) fn choose<'a>(
    window: &'a LocalWindow,
    rank: usize,
    operation: &impl Operation,
) -> Result<Path<'a>> {
    if !window.state.is_dynamic() {
        return Ok(of_rank(window, rank));
    }
    let member = window.state.member(rank);
    Ok(match region::reach(window, rank, member, operation)? {
        Reach::Mapped(mapped) => Path::Mapped(mapped),
        Reach::Private => Path::Packets(Packets::new(window, rank, member)),
        Reach::Mixed => Path::Packets(Packets::new(window, rank, member).flushed_at_once()),
    })
}

/// The path towards `rank` for whatever does not depend on a region.
#[inline(always)]
pub(crate) fn of_rank(window: &LocalWindow, rank: usize) -> Path<'_> {
    match window.state.member(rank) {
        Some(member) if member.is_mapped => Path::Mapped(Mapped::whole(window, member)),
        member => Path::Packets(Packets::new(window, rank, member)),
    }
}

/// Completes this rank's operations towards one rank, or all, on every path that they took.
#[inline]
pub(crate) fn flush(window: &LocalWindow, rank: Option<usize>, depth: Depth) -> Result<()> {
    match rank.map(|rank| (rank, window.state.member(rank))) {
        None => packets::flush_all(window, depth)?,
        Some((_, Some(member))) if !(member.has_packets.load(Relaxed) | member.is_remote) => {}
        Some((rank, member)) => {
            packets::flush(window, window.destination_of(rank, member), depth)?;
            // Nothing went by loads and stores, and the target's answer orders the rest.
            if !window.state.is_dynamic() {
                return Ok(());
            }
        }
    }
    Mapped::flush(depth);
    Ok(())
}
