//! One rank's engine: its start and end, its registered memory, and its progress.

use super::helper::Helper;
use super::{Progress, Wait};
use crate::error::{Error, ErrorClass, ErrorKind, Result};
use crate::state::CONTEXT_BITS;
use std::any::Any;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use transom_channel::{Channel, Host, Settings, report_line};

/// One rank's engine. Clones are the same engine, and a process may have several.
///
/// If the last clone is dropped before [`finish`](Self::finish), the rank counts as dead.
#[derive(Clone)]
pub struct Engine {
    pub(crate) progress: Arc<Progress>,
    life: Arc<Lifetime>,
}

/// What the helper does not share, so that the last handle stops it.
struct Lifetime {
    helper: Helper,
    contexts: AtomicU64,
    /// The state of the world's collective calls, whose type belongs to a higher layer.
    world_calls: OnceLock<Arc<dyn Any + Send + Sync>>,
    /// Direct and generic ones.
    windows: [AtomicUsize; 2],
}

impl Engine {
    /// Starts the engine. Collective over all of the host's ranks.
    pub fn start(host: impl Host, settings: Settings) -> Result<Self> {
        let progress = Arc::new(Progress::new(Channel::open(Box::new(host), settings)?));
        let life = Lifetime {
            helper: Helper::new(progress.clone()),
            contexts: AtomicU64::new(0),
            world_calls: OnceLock::new(),
            windows: Default::default(),
        };
        Ok(Self { progress, life: Arc::new(life) })
    }

    /// Ends the engine in order, once `barrier` has passed on all ranks.
    pub(crate) fn finish_after(&self, barrier: impl Fn() -> Result<()>) -> Result<()> {
        let progress = &self.progress;
        // The others are to hear of a death, and not that this call fails to match theirs.
        if let Some(rank) = progress.channel.dead_rank() {
            progress.fail(ErrorKind::PeerDied { rank }.into());
        }
        progress.is_finishing.store(true, Relaxed);
        progress.say_goodbye(barrier).inspect_err(|_| self.abandon())?;
        progress.fail(Error::new(ErrorClass::Other, "the engine has finished"));
        self.stop();
        progress.channel.leave();
        if self.settings().report && progress.channel.rank() == 0 {
            let (direct, generic) = self.windows_created();
            report_line(format_args!(
                "transom: windows: {direct} direct, {generic} generic, 0 host"
            ));
        }
        Ok(())
    }

    /// Leaves the job without waiting. The other ranks' waits end with an error. Local.
    pub fn abandon(&self) {
        self.progress.fail(ErrorKind::PeerDied { rank: self.progress.channel.rank() }.into());
        self.stop();
        self.progress.channel.give_up();
    }

    fn stop(&self) {
        self.life.helper.stop();
        if !self.progress.channel.is_forked_child() {
            // Released windows hold the engine, which would otherwise never be dropped.
            self.progress.protocol_without_host().departures.keep_nothing();
            self.progress.drop_unneeded();
        }
    }

    pub(crate) fn world_calls<T: Any + Send + Sync + Default>(&self) -> Arc<T> {
        let calls = self.life.world_calls.get_or_init(|| Arc::new(T::default()));
        calls.clone().downcast().expect("every caller asks for the same type")
    }

    /// Serves this rank's windows once, without blocking, and says whether there was work. It is
    /// for the host's wait loops, and never calls [`Host::progress`]. A failure is kept for the
    /// next call that can report it. Local.
    #[inline]
    pub fn poll(&self) -> bool {
        self.progress.poll()
    }

    /// [`poll`](Self::poll) for a program's own spinning: now and then it also runs the host's
    /// progress, gives way to other ranks and notices a death. Local.
    #[inline]
    pub fn progress(&self) -> Result<()> {
        self.progress.poll();
        self.progress.count_poll()
    }

    /// Serves all windows until `ready` says yes, or gives false after `limit`. A notification
    /// wakes it at once and any other change within a millisecond, or 1% of a long wait. `what` is for the report on a
    /// stuck job. Local.
    #[inline]
    pub fn wait_until(
        &self,
        what: &str,
        limit: Option<Duration>,
        mut ready: impl FnMut() -> bool,
    ) -> Result<bool> {
        self.progress.checking.before_waiting();
        let what = || what.to_owned();
        let is_ready = self
            .progress
            .wait(Wait { limit, is_announced: false, ..Wait::on(&what) }, |_| Ok(ready()))?;
        transom_sync::after_signal();
        self.progress.count_poll()?;
        Ok(is_ready)
    }

    /// `MPI_Alloc_mem`: memory that local peers can map, aligned to `align` and to 64. Local.
    #[inline]
    pub fn alloc_mem(&self, size: usize, align: usize) -> Result<NonNull<u8>> {
        Ok(self.progress.channel.arena().allocate(size, align)?)
    }

    /// [`alloc_mem`](Self::alloc_mem), zeroed. Local.
    pub fn alloc_mem_zeroed(&self, size: usize, align: usize) -> Result<NonNull<u8>> {
        Ok(self.progress.channel.arena().allocate_zeroed(size, align)?)
    }

    /// `MPI_Free_mem`. An address that was not allocated is refused. Local.
    ///
    /// # Safety
    /// No rank uses the memory afterwards, and no live window covers it.
    #[inline]
    pub unsafe fn free_mem(&self, base: NonNull<u8>) -> Result<()> {
        // Peers that have not yet heard of this rank's failure must not read zeros. The memory goes
        // with the engine.
        if self.progress.check().is_err_and(|error| error.class() == ErrorClass::ProcAborted) {
            return Ok(());
        }
        Ok(self.progress.channel.arena().free(base)?)
    }

    /// Turns the pages that hold a range into registered memory, in place and for good. Local.
    ///
    /// # Safety
    /// Those whole pages are readable and writable, are never unmapped, and are not written during
    /// the call.
    pub unsafe fn adopt(&self, base: NonNull<u8>, len: usize) -> Result<()> {
        Ok(self.progress.channel.arena().adopt(base, len)?)
    }

    /// Whether a whole range lies in one registered block. Local.
    pub fn is_shared(&self, base: *const u8, len: usize) -> bool {
        self.progress.channel.arena().locate(base, len).is_some()
    }

    /// The settings that it was started with. Local.
    pub fn settings(&self) -> &Settings {
        self.progress.channel.settings()
    }

    /// The lowest world rank on the node of `world_rank`. Local.
    ///
    /// # Panics
    /// If there is no such rank.
    pub fn node_of(&self, world_rank: usize) -> usize {
        self.progress.channel.node_of(world_rank)
    }

    /// Whether this node has more of the job's ranks than cores for them. Local.
    pub fn is_oversubscribed(&self) -> bool {
        self.progress.channel.oversubscribed()
    }

    /// Whether the job has more than one node. Local.
    pub fn spans_nodes(&self) -> bool {
        self.progress.channel.spans_nodes()
    }

    /// Whether the host lets this rank serve other nodes while the program computes. Local.
    pub fn allows_second_thread(&self) -> bool {
        self.progress.channel.host().allows_second_thread()
    }

    /// Whether the host still works while the process exits. Local.
    pub fn host_outlives_main(&self) -> bool {
        self.progress.channel.host().outlives_main()
    }

    /// False once `world_rank` is known to have died. Local.
    pub fn is_alive(&self, world_rank: usize) -> bool {
        self.progress.channel.is_alive(world_rank)
    }

    /// How many direct and how many generic windows this rank has been part of. Local.
    pub fn windows_created(&self) -> (usize, usize) {
        self.life.windows.each_ref().map(|count| count.load(Relaxed)).into()
    }

    /// A number, never zero, that no other call on any rank of the job gives. Local.
    pub fn fresh_context(&self) -> u64 {
        (self.progress.channel.rank() as u64) << CONTEXT_BITS
            | (self.life.contexts.fetch_add(1, Relaxed) + 1)
    }

    pub(crate) fn start_helper(&self) -> Result<()> {
        self.life.helper.start()
    }

    pub(crate) fn count_window(&self, is_direct: bool) {
        self.life.windows[usize::from(!is_direct)].fetch_add(1, Relaxed);
    }
}
