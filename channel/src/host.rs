//! What an MPI implementation, or any other runtime, provides to embed the engine.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nix::time::ClockId;

use crate::OneSided;

/// The runtime under the engine: it numbers the ranks and carries frames between nodes.
///
/// Ranks on one node find each other and talk through shared memory, so [`try_send`](Self::try_send) and
/// [`try_receive`](Self::try_receive) are used only between nodes.
///
/// - **Overlap.** Those two never overlap with each other or with themselves. Every other method may be called
///   meanwhile, from any thread that is in the engine, and from the engine's own if the host allows a second thread.
/// - **Errors.** An `Err` ends the job: this rank's calls fail from then on, and [`ended`](Self::ended) names it or
///   the [`dead_rank`](Self::dead_rank). A full queue or an interrupted call is no error.
/// - **Half-sent frames.** A frame that `try_send` has accepted is the host's to deliver. The host may send the rest
///   of it in any later call, and must do so in `try_receive`, `allgather` and `ended(None)`.
/// - **The end.** The engine says its own goodbye. Once any rank has got `ended(None)`, no other reports an error or
///   a death, so a host need not tell a peer that has finished from one that has died.
pub trait Host: Send + Sync + 'static {
    /// This rank's number, below [`size`](Self::size). Local.
    fn rank(&self) -> usize;

    /// The number of ranks in the job. Local.
    fn size(&self) -> usize;

    /// Every rank's bytes, in rank order. All ranks give the same length. Collective; used at start-up only.
    fn allgather(&self, mine: &[u8]) -> io::Result<Vec<u8>>;

    /// Copies a frame of at most [`max_frame`](Self::max_frame) bytes towards rank `to`, without blocking. Returns
    /// `false` if there is no room now. Frames from one rank to another arrive in order. Local.
    fn try_send(&self, to: usize, frame: &[u8]) -> io::Result<bool>;

    /// Replaces the contents of `frame` with the next frame, if one has come, and returns its source. Local.
    fn try_receive(&self, frame: &mut Vec<u8>) -> io::Result<Option<usize>>;

    /// Whether a thread of the engine's may call this host while the program does. Without that, a rank serves other
    /// nodes only while it is in the engine. Local.
    fn allows_second_thread(&self) -> bool;

    /// How many of this process's threads never call the engine. A deadlock is found only where all threads but the
    /// waiting one are known to be such. Local.
    fn bystander_threads(&self) -> usize {
        0
    }

    /// The longest frame that this host wants, which may be more than [`MAX_FRAME`](crate::MAX_FRAME) but not less,
    /// and is the same on all ranks. Bulk transfers then take fewer frames. Local.
    fn max_frame(&self) -> usize {
        crate::MAX_FRAME
    }

    /// This host's one-sided transfers, if it has them. All ranks have them, or none. Local.
    fn one_sided(&self) -> Option<&dyn OneSided> {
        None
    }

    /// Keeps the host's own traffic moving. Called from waits, outside the engine's locks; it may poll the engine.
    /// Local.
    fn progress(&self) {}

    /// Whether the host may have traffic of its own that only [`progress`](Self::progress) on this
    /// thread moves. While it does, a wait calls that on each turn and never sleeps. Local.
    fn needs_progress(&self) -> bool {
        false
    }

    /// Blocks until a frame or a one-sided transfer may need attention, or `limit` has passed. Returns `false` at once
    /// if this host cannot block. The helper thread sleeps here, so it must hold nothing that other calls need. Local.
    fn wait_for_frame(&self, _limit: Duration) -> bool {
        false
    }

    /// A rank that is known to have died. Without this, a death on another node is for the host's launcher to handle.
    /// Local.
    fn dead_rank(&self) -> Option<usize> {
        None
    }

    /// Microseconds on a clock that the ranks of a node have in common. It decides when a waiter for
    /// a lock is starving. Only a simulation needs its own. Local.
    fn clock(&self) -> u64 {
        ClockId::CLOCK_MONOTONIC.now().map_or(0, |now| Duration::from(now).as_micros() as u64)
    }

    /// Told once, when this rank stops using the engine: with `None` after an orderly end, or else with the rank
    /// whose failure ended the job, which may be this one. Local.
    fn ended(&self, _failed_rank: Option<usize>) {}

    /// Whether this host still works while the process exits. A dropped `World` then finishes at
    /// exit, so that a rank that leaves `main` with an error does not wait for the others. Local.
    fn outlives_main(&self) -> bool {
        false
    }
}

/// Implements each method by the same one of `**self`.
macro_rules! forward {
    ($(fn $name:ident(&self $(, $argument:ident: $type:ty)*) -> $result:ty;)*) => {
        $(fn $name(&self $(, $argument: $type)*) -> $result {
            (**self).$name($($argument),*)
        })*
    };
}

/// A program can keep a handle on the host that it gives to the engine.
#[deny(clippy::missing_trait_methods)]
impl<H: Host + ?Sized> Host for Arc<H> {
    forward! {
        fn rank(&self) -> usize;
        fn size(&self) -> usize;
        fn allgather(&self, mine: &[u8]) -> io::Result<Vec<u8>>;
        fn try_send(&self, to: usize, frame: &[u8]) -> io::Result<bool>;
        fn try_receive(&self, frame: &mut Vec<u8>) -> io::Result<Option<usize>>;
        fn allows_second_thread(&self) -> bool;
        fn bystander_threads(&self) -> usize;
        fn max_frame(&self) -> usize;
        fn one_sided(&self) -> Option<&dyn OneSided>;
        fn progress(&self) -> ();
        fn needs_progress(&self) -> bool;
        fn wait_for_frame(&self, limit: Duration) -> bool;
        fn dead_rank(&self) -> Option<usize>;
        fn clock(&self) -> u64;
        fn ended(&self, failed_rank: Option<usize>) -> ();
        fn outlives_main(&self) -> bool;
    }
}
