//! What each rank tells the others about where it runs, and the nodes that follow from it.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::{fs, process};

use bytemuck::{Pod, Zeroable};
use nix::sys::resource::Resource;
use nix::unistd::geteuid;
use rustc_hash::FxHashMap;

use crate::{Error, Result, machine};

/// Ranks can pass descriptors and check each other's credentials exactly when all of this is equal.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
struct Locality {
    boot: [u8; 36],
    user: u32,
    network_namespace: u64,
    process_namespace: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Card {
    locality: Locality,
    /// The random part of the socket's name.
    pub socket: u64,
    pub process: u32,
    open_files: u32,
    /// Whole cores of CPU quota.
    quota: u64,
    cores: [u64; 16],
}

impl Card {
    pub fn own() -> Result<Self> {
        let failed = |cause| Error::system("identify this node through /proc", cause);
        let namespace =
            |kind| fs::metadata(format!("/proc/thread-self/ns/{kind}")).map(|link| link.ino());
        let mut card = Self::zeroed();
        let boot = fs::read("/proc/sys/kernel/random/boot_id").map_err(failed)?;
        card.locality.boot.iter_mut().zip(boot).for_each(|(to, from)| *to = from);
        card.locality.user = geteuid().as_raw();
        card.locality.network_namespace = namespace("net").map_err(failed)?;
        card.locality.process_namespace = namespace("pid").map_err(failed)?;
        card.process = process::id();
        card.socket = RandomState::new().hash_one(card.process);
        card.open_files = machine::ulimit(Resource::RLIMIT_NOFILE)
            .and_then(|n| n.try_into().ok())
            .unwrap_or(u32::MAX);
        card.quota = machine::cpu_quota().map_or(u64::MAX, |cores| cores as u64);
        for core in machine::cores() {
            card.cores[core / 64] |= 1 << (core % 64);
        }
        Ok(card)
    }
}

pub(crate) struct Layout {
    /// For each rank, the lowest rank on its node.
    pub nodes: Box<[u32]>,
    pub oversubscribed: bool,
    pub(super) peers_per_round: usize,
    /// The same on every rank.
    pub(super) rounds: usize,
}

impl Layout {
    pub(super) fn new(cards: &[Card], rank: usize, ranks_per_node: Option<usize>) -> Self {
        let capacity = ranks_per_node.unwrap_or(usize::MAX).max(1);
        // For each locality, the node that is being filled and the ranks placed there so far.
        let mut filling = FxHashMap::<Locality, (u32, usize)>::default();
        let mut nodes = Vec::with_capacity(cards.len());
        for (other, card) in cards.iter().enumerate() {
            let (node, placed) = filling.entry(card.locality).or_default();
            if placed.is_multiple_of(capacity) {
                *node = other as u32;
            }
            *placed += 1;
            nodes.push(*node);
        }
        // The kernel counts all of a user's descriptors in flight against `ulimit -n`, a rank sends up to two,
        // and two rounds can overlap. They must also fit a listener's backlog, which is 128 on older kernels.
        let most = filling.values().map(|&(_, placed)| placed).max().unwrap_or(1);
        let open_files = cards.iter().map(|card| card.open_files).min().unwrap_or(0) as usize;
        let peers_per_round = (open_files / 8 / most).clamp(1, 32);
        Self {
            nodes: nodes.into(),
            oversubscribed: oversubscribed(cards, &cards[rank]),
            peers_per_round,
            rounds: (most.min(capacity) - 1).div_ceil(peers_per_round),
        }
    }

    /// The other ranks on the node of `rank`, starting with the one after it.
    pub(super) fn ranks_beside(&self, rank: usize) -> impl Iterator<Item = usize> {
        let others = (rank + 1..self.nodes.len()).chain(0..rank);
        others.filter(move |&other| self.nodes[other] == self.nodes[rank])
    }
}

fn oversubscribed(cards: &[Card], own: &Card) -> bool {
    let neighbours = || cards.iter().filter(|card| card.locality.boot == own.locality.boot);
    let cores: u32 = (0..own.cores.len())
        .map(|word| neighbours().fold(0, |all, card| all | card.cores[word]).count_ones())
        .sum();
    neighbours().count() as u64 > own.quota.min(cores.into()).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(machine: u8, cores: u64, quota: u64) -> Card {
        let mut card = Card { quota, open_files: 1024, ..Card::zeroed() };
        card.locality.boot[0] = machine;
        card.cores[0] = cores;
        card
    }

    #[test]
    fn ranks_dealt_round_robin_are_grouped_by_machine_then_divided() {
        let cards: Vec<_> = (0..7).map(|rank| card(rank % 2, 1, 1)).collect();
        assert_eq!(*Layout::new(&cards, 0, None).nodes, [0, 1, 0, 1, 0, 1, 0]);
        assert_eq!(*Layout::new(&cards, 0, Some(2)).nodes, [0, 1, 0, 1, 4, 5, 4]);
    }

    #[test]
    fn oversubscription_counts_the_union_of_masks_and_the_quota() {
        let crowded = |cards: &[Card]| Layout::new(cards, 0, Some(1)).oversubscribed;
        assert!(!crowded(&[card(0, 0b01, 8), card(0, 0b10, 8)]));
        assert!(crowded(&[card(0, 0b01, 8), card(0, 0b01, 8)]));
        assert!(crowded(&[card(0, 0b01, 1), card(0, 0b10, 1)]));
        assert!(!crowded(&[card(0, 0b01, 8), card(1, 0b01, 8)]));
    }
}
