//! Start-up: the ranks compare builds and settings, work out the nodes, and hand their files to their local peers.
//!
//! A rank waits for others only in the host's allgather, and each step that can fail is followed by one that carries
//! the outcome. So a failure reaches every rank and leaves none waiting.

mod handover;
mod layout;

use std::collections::BTreeMap;
use std::sync::{Arc, Once};

use bytemuck::Pod;

use self::handover::Listener;
use self::layout::{Card, Layout};
use crate::life_lock::LifeLock;
use crate::memory_file::RankFiles;
use crate::shared_heap::Interface;
use crate::{Arena, Error, Host, LocalPeer, MAX_RANKS, MemoryFile, Result, Settings, local_peer};

/// Raised whenever shared structures or packets change within one version.
const PROTOCOL: u32 = 4;

pub(crate) struct Started {
    pub layout: Layout,
    /// Indexed from the lowest rank on this node.
    pub local_peers: Box<[Option<LocalPeer>]>,
    pub arena: Arena,
    pub life_lock: LifeLock,
}

pub(crate) fn start(host: &dyn Host, settings: &Settings) -> Result<Started> {
    let (rank, size) = (host.rank(), host.size());
    if rank >= size || size > MAX_RANKS {
        return Err(Error::Host(format!(
            "it gave rank {rank} of {size}; a job has 1 to {MAX_RANKS} ranks"
        )));
    }
    if rank == 0 {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            Settings::warnings()
                .iter()
                .for_each(|warning| crate::report_line(format_args!("transom: {warning}")))
        });
    }
    // This exchange comes first and keeps its length, so that any two builds can make it.
    let build = format!("{} (protocol {PROTOCOL})", env!("CARGO_PKG_VERSION"));
    require_same(host, "the version of Transom", &build)?;
    for variable in Settings::VARIABLES.iter().filter(|variable| variable.must_agree) {
        require_same(host, variable.name, &(variable.show)(settings))?;
    }

    let cards = gather(host, &agree(host, Card::own())?)?;
    let layout = Layout::new(&cards, rank, settings.ranks_per_node);
    let (heap, own, listener) = agree(host, prepare(rank, &cards, &layout))?;
    let files = exchange_files(host, &layout, own, listener)?;
    agree(host, files.and_then(|files| attach(rank, layout, files, heap)))
}

type Heap = Option<&'static Interface>;

fn prepare<'a>(
    rank: usize,
    cards: &'a [Card],
    layout: &Layout,
) -> Result<(Heap, RankFiles, Option<Listener<'a>>)> {
    let blocks = Arc::new(MemoryFile::create("transom", local_peer::header_len() as u64)?);
    let (heap, heap_file) = Interface::find()?.unzip();
    let has_peers = layout.ranks_beside(rank).next().is_some();
    let listener = has_peers.then(|| Listener::open(cards, rank)).transpose()?;
    Ok((heap, RankFiles { blocks, heap: heap_file.map(Arc::new) }, listener))
}

/// Returns the files of each rank on this node. The last round's failure is left for the caller to spread.
fn exchange_files(
    host: &dyn Host,
    layout: &Layout,
    own: RankFiles,
    listener: Option<Listener>,
) -> Result<Result<BTreeMap<usize, RankFiles>>> {
    // Each rank starts with the peer after it, so that in every round each gets as many files as it sends.
    let peers: Vec<usize> = layout.ranks_beside(host.rank()).collect();
    let mut files = BTreeMap::new();
    let mut outcome = Ok(());
    let mut batches = peers.chunks(layout.peers_per_round);
    for _ in 0..layout.rounds {
        let turn = listener.as_ref().zip(batches.next());
        if let Some((listener, batch)) = turn {
            outcome =
                outcome.and_then(|()| batch.iter().try_for_each(|&to| listener.send(to, &own)));
        }
        agree(host, outcome)?;
        outcome = turn.map_or(Ok(()), |(listener, batch)| {
            batch.iter().try_for_each(|_| listener.receive(&peers).map(|it| files.extend([it])))
        });
    }
    files.insert(host.rank(), own);
    Ok(outcome.map(|()| files))
}

fn attach(
    rank: usize,
    layout: Layout,
    files: BTreeMap<usize, RankFiles>,
    heap: Heap,
) -> Result<Started> {
    let mut local_peers = Vec::new();
    for (&owner, files) in &files {
        local_peers.resize_with(owner - layout.nodes[rank] as usize, || None);
        local_peers.push(Some(LocalPeer::new(owner, files.blocks.clone())?));
    }
    let life_lock = LifeLock::take(&files[&rank].blocks)?;
    let arena = Arena::new(rank, files, heap)?;
    Ok(Started { layout, local_peers: local_peers.into(), arena, life_lock })
}

fn gather<T: Pod>(host: &dyn Host, mine: &T) -> Result<Vec<T>> {
    let all =
        host.allgather(bytemuck::bytes_of(mine)).map_err(|cause| Error::Host(cause.to_string()))?;
    let expected = host.size() * size_of::<T>();
    if all.len() != expected {
        return Err(Error::Host(format!(
            "its allgather returned {} bytes in place of {expected}",
            all.len()
        )));
    }
    Ok(bytemuck::pod_collect_to_vec(&all))
}

/// Every rank's text, cut to `N` bytes.
fn gather_text<const N: usize>(host: &dyn Host, mine: &str) -> Result<Vec<String>> {
    let padded: [u8; N] =
        std::array::from_fn(|index| mine.as_bytes().get(index).copied().unwrap_or(0));
    let all = gather(host, &padded)?;
    Ok(all
        .iter()
        .map(|text| String::from_utf8_lossy(text).trim_end_matches('\0').to_owned())
        .collect())
}

fn require_same(host: &dyn Host, what: &'static str, mine: &str) -> Result<()> {
    let all = gather_text::<32>(host, mine)?;
    match all.iter().position(|other| *other != all[0]) {
        Some(rank) => {
            Err(Error::Mismatch { what, first: all[0].clone(), rank, other: all[rank].clone() })
        }
        None => Ok(()),
    }
}

/// Passes `outcome` on if every rank succeeded.
fn agree<T>(host: &dyn Host, outcome: Result<T>) -> Result<T> {
    let Some(rank) =
        gather(host, &u8::from(outcome.is_err()))?.iter().position(|&failed| failed != 0)
    else {
        return outcome;
    };
    let mut reasons = gather_text::<256>(
        host,
        &outcome.as_ref().err().map(Error::to_string).unwrap_or_default(),
    )?;
    outcome.and(Err(Error::Peer { rank, reason: reasons.swap_remove(rank) }))
}
