//! The thread that serves a rank's generic windows while the program computes.
//!
//! It sleeps until a sender finds that no one is polling. Frames from other nodes ring no bell, so
//! it looks for them between naps that grow while nothing comes.

use super::Progress;
use crate::Result;
use nix::sys::signal::{SigSet, SigmaskHow};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// How long it stays after work, since an origin's next request is usually on its way.
const LINGER: Duration = Duration::from_micros(20);
const LINGER_BETWEEN_NODES: Duration = Duration::from_micros(100);
const LINGER_OVERSUBSCRIBED: Duration = Duration::from_micros(3);
const SHORTEST_NAP: Duration = Duration::from_micros(50);
const UNTIL_WOKEN: Duration = Duration::from_secs(3600);

/// Dropping it stops the thread.
pub(super) struct Helper {
    progress: Arc<Progress>,
    must_stop: Arc<AtomicBool>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Helper {
    pub fn new(progress: Arc<Progress>) -> Self {
        Self { progress, must_stop: Arc::default(), thread: Mutex::default() }
    }

    /// Starts the thread, unless it is running.
    pub fn start(&self) -> Result<()> {
        let mut thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner);
        if thread.is_some() {
            return Ok(());
        }
        let (progress, must_stop) = (self.progress.clone(), self.must_stop.clone());
        let failed = |cause: std::io::Error| {
            transom_channel::Error::system("start a thread (see ulimit -u and -v)", cause)
        };
        // The thread inherits the mask, and so never takes one of the program's signals.
        let mask = SigSet::all()
            .thread_swap_mask(SigmaskHow::SIG_SETMASK)
            .map_err(|cause| failed(cause.into()))?;
        let builder =
            std::thread::Builder::new().name("transom-helper".into()).stack_size(512 << 10);
        let spawned = builder.spawn(move || run(&progress, &must_stop));
        mask.thread_set_mask().map_err(|cause| failed(cause.into()))?;
        *thread = Some(spawned.map_err(failed)?);
        self.progress.has_helper.store(true, Relaxed);
        Ok(())
    }

    pub fn stop(&self) {
        if self.progress.channel.is_forked_child() {
            // The thread does not exist here, and its handle must not be touched.
            std::mem::forget(self.thread.try_lock().ok().and_then(|mut thread| thread.take()));
            return;
        }
        self.must_stop.store(true, Relaxed);
        self.progress.own().pollers().helper().ring();
        let thread = self.thread.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(thread) =
            thread.filter(|thread| thread.thread().id() != std::thread::current().id())
        {
            let _ = thread.join();
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.stop();
    }
}

fn run(progress: &Progress, must_stop: &AtomicBool) {
    ask_for_short_slices();
    let pollers = progress.own().pollers();
    let polls_host =
        progress.channel.spans_nodes() && progress.channel.host().allows_second_thread();
    let (mut nap, mut idle) = (SHORTEST_NAP, Duration::ZERO);
    while !must_stop.load(Relaxed) && progress.check().is_ok() {
        let has_worked = serve_while_needed(progress, polls_host);
        (nap, idle) = match has_worked {
            true => (SHORTEST_NAP, Duration::ZERO),
            false => ((nap * 2).min(progress.polling_nap(idle)), idle + nap),
        };
        // A frame that is still there is in another thread's hands, who may not finish the job.
        let is_left = || !pollers.has_any() && (progress.has_frame() || progress.has_backlog());
        let is_polling = polls_host || is_left();
        let length = if is_polling { nap } else { UNTIL_WOKEN };
        pollers.helper().sleep_unless(length, || {
            must_stop.load(Relaxed)
                || is_left() && (!is_polling || progress.has_frame() && progress.is_protocol_idle())
        });
    }
}

/// Serves until no work has come for a while, or one of the program's threads takes over.
fn serve_while_needed(progress: &Progress, may_use_host: bool) -> bool {
    let linger = match (progress.channel.oversubscribed(), may_use_host) {
        (true, _) => LINGER_OVERSUBSCRIBED,
        (false, true) => LINGER_BETWEEN_NODES,
        (false, false) => LINGER,
    };
    let mut worked_at = None;
    while !progress.own().pollers().has_any() {
        // Without other nodes there is no frame for the host, so nothing is forbidden.
        let has_worked = progress.serve(may_use_host || !progress.channel.spans_nodes());
        if has_worked {
            worked_at = Some(Instant::now());
        } else if worked_at.is_none_or(|at| at.elapsed() >= linger) {
            break;
        }
    }
    worked_at.is_some()
}

/// A thread with a shorter slice takes the core from a computing one as soon as it wakes. Kernels
/// before 6.12 ignore the request, and a refusal costs only latency.
fn ask_for_short_slices() {
    const SLICE_NANOSECONDS: u64 = 300_000;
    let size = size_of::<libc::sched_attr>() as u32;
    // SAFETY: any bytes are a `sched_attr`, and both calls are given its size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0 {
            attributes.sched_runtime = SLICE_NANOSECONDS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
