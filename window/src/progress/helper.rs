//! The threads that serve a rank's generic windows while the program computes.
//!
//! One serves the node. It sleeps on a bell until a sender finds that no one is polling. Another
//! serves other nodes. It sleeps in the host, which wakes it for a frame, or else naps between looks.
//! A rank has each only if it has such peers.

use super::Progress;
use crate::Result;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// How long one stays after work, since an origin's next request is usually on its way.
const LINGER: Duration = Duration::from_micros(20);
const LINGER_BETWEEN_NODES: Duration = Duration::from_micros(100);
const LINGER_OVERSUBSCRIBED: Duration = Duration::from_micros(3);
const SHORTEST_NAP: Duration = Duration::from_micros(50);
/// Nothing but a frame ends a sleep in the host, so this bounds the time that stopping takes.
const SLEEP_IN_THE_HOST: Duration = Duration::from_millis(10);
const UNTIL_WOKEN: Duration = Duration::from_secs(3600);

/// Dropping it stops the threads.
pub(super) struct Helper {
    progress: Arc<Progress>,
    must_stop: Arc<AtomicBool>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Helper {
    pub fn new(progress: Arc<Progress>) -> Self {
        Self { progress, must_stop: Arc::default(), threads: Mutex::default() }
    }

    /// Starts the threads that this rank needs, unless they are running.
    pub fn start(&self) -> Result<()> {
        let channel = &self.progress.channel;
        let serves_node =
            (!channel.is_alone_on_its_node()).then_some(serve_node as fn(&Progress, &AtomicBool));
        let serves_host = may_use_host(&self.progress).then_some(serve_other_nodes as _);
        let mut threads = self.threads.lock().unwrap_or_else(PoisonError::into_inner);
        for serve in serves_node.into_iter().chain(serves_host).skip(threads.len()) {
            threads.push(self.spawn(serve).map_err(|cause| {
                transom_channel::Error::system("start a thread (see ulimit -u and -v)", cause)
            })?);
            self.progress.helpers.store(threads.len(), Relaxed);
        }
        Ok(())
    }

    fn spawn(&self, serve: fn(&Progress, &AtomicBool)) -> std::io::Result<JoinHandle<()>> {
        let (progress, must_stop) = (self.progress.clone(), self.must_stop.clone());
        let builder = thread::Builder::new().name("transom-helper".into()).stack_size(512 << 10);
        transom_channel::machine::spawn_without_signals(builder, move || {
            ask_for_short_slices();
            serve(&progress, &must_stop);
        })
    }

    pub fn stop(&self) {
        if self.progress.channel.is_forked_child() {
            // The threads do not exist here, and their handles must not be touched.
            std::mem::forget(
                self.threads.try_lock().map(|mut threads| std::mem::take(&mut *threads)).ok(),
            );
            return;
        }
        self.must_stop.store(true, Relaxed);
        self.progress.own().pollers().helper().ring();
        let threads =
            std::mem::take(&mut *self.threads.lock().unwrap_or_else(PoisonError::into_inner));
        for helper in
            threads.into_iter().filter(|helper| helper.thread().id() != thread::current().id())
        {
            helper.thread().unpark();
            let _ = helper.join();
        }
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.stop();
    }
}

fn may_use_host(progress: &Progress) -> bool {
    progress.channel.spans_nodes() && progress.channel.host().allows_second_thread()
}

fn serve_node(progress: &Progress, must_stop: &AtomicBool) {
    let pollers = progress.own().pollers();
    // Without other nodes there is no frame for the host, so nothing is forbidden.
    let may_use_host = may_use_host(progress) || !progress.channel.spans_nodes();
    let (mut nap, mut idle) = (SHORTEST_NAP, Duration::ZERO);
    while !must_stop.load(Relaxed) && progress.check().is_ok() {
        (nap, idle) = match serve_while(progress, may_use_host, LINGER, None, || !pollers.has_any())
        {
            true => (SHORTEST_NAP, Duration::ZERO),
            false => ((nap * 2).min(progress.polling_nap(idle)), idle + nap),
        };
        // A frame that is still there is in another thread's hands, who may not finish the job.
        let is_left = || !pollers.has_any() && (progress.has_frame() || progress.has_backlog());
        let is_polling = is_left();
        pollers.helper().sleep_unless(if is_polling { nap } else { UNTIL_WOKEN }, || {
            must_stop.load(Relaxed)
                || is_left() && (!is_polling || progress.has_frame() && progress.is_protocol_idle())
        });
    }
}

fn serve_other_nodes(progress: &Progress, must_stop: &AtomicBool) {
    let host = progress.channel.host();
    // A waiter that has local peers sleeps on its own bell, where it hears nothing from the host.
    let is_waiter_deaf = || progress.deaf_sleepers.load(Relaxed) > 0;
    let is_needed = || !progress.own().pollers().has_any() || is_waiter_deaf();
    let (mut nap, mut polls, mut woken_at) = (SHORTEST_NAP, 0, None);
    while !must_stop.load(Relaxed) && progress.check().is_ok() {
        let others_poll = progress.host_polls.load(Relaxed) != polls && !is_waiter_deaf();
        let has_worked =
            serve_while(progress, true, LINGER_BETWEEN_NODES, woken_at.take(), is_needed);
        polls = progress.host_polls.load(Relaxed);
        nap = if has_worked { SHORTEST_NAP } else { (nap * 2).min(progress.polling_nap(nap)) };
        // While the program polls, a sleeper in the host would be woken for each of its frames.
        let listens = is_needed() && !others_poll;
        // Nothing tells the host's sleepers that a refused frame would now be taken.
        let limit = if progress.has_backlog() { nap } else { SLEEP_IN_THE_HOST };
        let slept_at = Instant::now();
        if listens && host.wait_for_frame(limit) {
            // A peer's transfer counts as work, although the engine never sees it.
            woken_at = Some(Instant::now()).filter(|&now| now - slept_at < limit);
        } else {
            thread::park_timeout(nap);
        }
    }
}

/// Serves until no work has come for a while, or one of the program's threads takes over.
fn serve_while(
    progress: &Progress,
    may_use_host: bool,
    linger: Duration,
    mut worked_at: Option<Instant>,
    is_needed: impl Fn() -> bool,
) -> bool {
    let linger = if progress.channel.oversubscribed() { LINGER_OVERSUBSCRIBED } else { linger };
    while is_needed() {
        if progress.serve(may_use_host) {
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
