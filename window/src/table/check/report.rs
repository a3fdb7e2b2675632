//! The wording of reports, and making each only once.

use super::access::{Access, Conflict, Found};
use super::board::Board;
use super::site::Site;
use crate::path::LocalWindow;
use std::hash::BuildHasher;
use std::ops::Range;

/// One rank's call, and where the program makes it.
pub(super) struct Party {
    pub call: String,
    pub rank: u32,
    pub place: String,
}

impl Party {
    /// A call of this rank.
    pub fn own(window: &LocalWindow, call: impl Into<String>, site: Site) -> Self {
        Self { call: call.into(), rank: window.ranks.rank() as u32, place: site.text() }
    }

    pub fn of(access: &Access, place: String) -> Self {
        Self { call: access.call(), rank: access.origin, place }
    }
}

/// Reports a mistake, unless this rank or a local peer has reported the rule for the same places.
#[cold]
pub(super) fn report(window: &LocalWindow, rule: &str, detail: &str, parties: &[Party]) {
    let mut places: Vec<_> = parties.iter().map(|party| &party.place).collect();
    places.sort();
    let key = rustc_hash::FxBuildHasher.hash_one((rule, places));
    let checking = &window.progress().checking;
    if !checking.is_first(key) {
        return;
    }
    let is_known = Board::with(window, &window.state.members[0], |board| {
        let is_known = board.reported.items().contains(&key);
        board.reported.add(if is_known { &[] } else { std::slice::from_ref(&key) });
        is_known
    });
    if is_known != Ok(true) {
        let line =
            |Party { call, rank, place }: &Party| format!("{call} by rank {rank} at {place}");
        let calls = parties.iter().map(line).collect::<Vec<_>>().join(", and ");
        checking
            .report(format!("transom: check: {rule}: {}, {detail}: {calls}", window.state.label()));
    }
}

/// What a report calls the bytes of `access` in `range`.
pub(super) fn bytes_of(window: &LocalWindow, access: &Access, range: &Range<usize>) -> String {
    let Range { start, end } = range;
    match access.target {
        Access::LOCAL => format!("addresses {start:#x}..{end:#x} of rank {}", access.origin),
        rank if window.state.is_dynamic() => {
            format!("addresses {start:#x}..{end:#x} of rank {rank}")
        }
        rank => format!("bytes {start}..{end} of rank {rank}"),
    }
}

/// `place` gives the text of an access's site.
#[cold]
pub(super) fn conflict(window: &LocalWindow, found: &Found, place: impl Fn(&Access) -> String) {
    let rule = match found.conflict {
        Conflict::Unordered => "conflicting operations",
        Conflict::Buffers => "overlapping local buffers",
        Conflict::Types => "accumulates of different types",
        Conflict::Alignment => "misaligned accumulates",
        Conflict::Operations => "false hint accumulate_ops=same_op",
    };
    let parties = found.pair.each_ref().map(|access| Party::of(access, place(access)));
    report(window, rule, &bytes_of(window, &found.pair[0], &found.bytes), &parties);
}

/// Reports that one of this rank's buffers has changed at `addresses`.
#[cold]
pub(super) fn changed_buffer(
    window: &LocalWindow,
    rule: &str,
    mut access: Access,
    addresses: Range<usize>,
) {
    let target = std::mem::replace(&mut access.target, Access::LOCAL);
    let bytes = bytes_of(window, &access, &addresses);
    let detail = format!("{bytes}, before the operation on rank {target} was complete");
    report(window, rule, &detail, &[Party::of(&access, Site(access.site).text())]);
}

#[cold]
pub(super) fn changed_target(
    window: &LocalWindow,
    access: &Access,
    bytes: Range<usize>,
    place: String,
) {
    let bytes = bytes_of(window, access, &bytes);
    let detail = format!("{bytes}, written by a store or another operation in the same epoch");
    report(window, "target changed", &detail, &[Party::of(access, place)]);
}
