//! One rank's view of the job: who shares its node, their inboxes, its shared memory, and who has died.

use std::sync::OnceLock;

use transom_sync::Doorbell;

use crate::life_lock::LifeLock;
use crate::startup::{self, Started};
use crate::{Arena, Host, LocalPeer, Result, Settings};

/// One rank's connection to the others. Dropping it without [`leave`](Self::leave) gives up.
pub struct Channel {
    rank: usize,
    /// Indexed from the lowest rank on this node.
    local_peers: Box<[Option<LocalPeer>]>,
    first_local: usize,
    nodes: Box<[u32]>,
    spans_nodes: bool,
    oversubscribed: bool,
    first_failure: OnceLock<usize>,
    arena: Arena,
    settings: Settings,
    host: Box<dyn Host>,
    _life_lock: LifeLock,
}

impl Channel {
    /// Finds this rank's local peers and exchanges shared memory with them. Collective: a failure on any rank is an
    /// error on all.
    pub fn open(host: Box<dyn Host>, settings: Settings) -> Result<Self> {
        let Started { layout, local_peers, arena, life_lock } = startup::start(&*host, &settings)?;
        let rank = host.rank();
        Ok(Self {
            rank,
            local_peers,
            first_local: layout.nodes[rank] as usize,
            spans_nodes: layout.nodes.iter().any(|&node| node != 0),
            nodes: layout.nodes,
            oversubscribed: layout.oversubscribed,
            first_failure: OnceLock::new(),
            arena,
            settings,
            host,
            _life_lock: life_lock,
        })
    }

    /// This rank's number in the job. Local.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks in the job. Local.
    #[inline]
    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    /// The settings that this channel was opened with. Local.
    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The host that carries frames to other nodes. Local.
    #[inline]
    pub fn host(&self) -> &dyn Host {
        &*self.host
    }

    /// This rank's shared memory. Local.
    #[inline]
    pub fn arena(&self) -> &Arena {
        &self.arena
    }

    /// The lowest rank on the node of `rank`, which must be in the job. Local.
    #[inline]
    pub fn node_of(&self, rank: usize) -> usize {
        self.nodes[rank] as usize
    }

    /// Whether the job has more than one node. Local.
    #[inline]
    pub fn spans_nodes(&self) -> bool {
        self.spans_nodes
    }

    /// Whether the job has other ranks, and they are all on other nodes. Local.
    #[inline]
    pub fn is_alone_on_its_node(&self) -> bool {
        self.spans_nodes && self.local_peers.len() == 1
    }

    /// Whether the ranks on this machine outnumber the cores, or the CPU quota, that they share. Local.
    #[inline]
    pub fn oversubscribed(&self) -> bool {
        self.oversubscribed
    }

    /// That rank, if it is on this node. Local.
    #[inline]
    pub fn local_peer(&self, rank: usize) -> Option<&LocalPeer> {
        self.local_peers.get(rank.wrapping_sub(self.first_local))?.as_ref()
    }

    /// A rank that died or gave up without leaving. Where one failure led to others, it is the first. This makes a
    /// system call for each local peer. Local.
    pub fn dead_rank(&self) -> Option<usize> {
        if let Some(&rank) = self.first_failure.get() {
            return Some(rank);
        }
        if self.is_forked_child() {
            return Some(self.rank);
        }
        let rank = self
            .host
            .dead_rank()
            .or_else(|| self.local_peers.iter().flatten().find_map(LocalPeer::failure))?;
        Some(*self.first_failure.get_or_init(|| rank))
    }

    /// False once `rank` is known to have died or given up. Local.
    pub fn is_alive(&self, rank: usize) -> bool {
        !self.is_forked_child()
            && match self.local_peer(rank) {
                Some(peer) => peer.failure().is_none(),
                None => self.host.dead_rank() != Some(rank),
            }
    }

    /// Ends this rank's part in order: its exit will not count as a death. Local.
    pub fn leave(&self) {
        self.end(|| None);
    }

    /// Makes this rank count as dead from now on, unless it has left. Local.
    pub fn give_up(&self) {
        self.end(|| Some(self.dead_rank().unwrap_or(self.rank)));
    }

    /// Whether this process was forked from the rank, and so has none of its shared memory. Local.
    #[inline]
    pub fn is_forked_child(&self) -> bool {
        self.arena.is_forked_child()
    }

    fn end(&self, failed_rank: impl FnOnce() -> Option<usize>) {
        if self.is_forked_child() {
            return;
        }
        let failed_rank = failed_rank();
        if self.local_peer(self.rank).is_some_and(|own| own.end(failed_rank)) {
            self.host.ended(failed_rank);
            if failed_rank.is_some() {
                Doorbell::ring_all(self.local_peers.iter().flatten().map(LocalPeer::doorbell));
            }
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.give_up();
    }
}
