//! Catches the signals that a launcher passes on to its ranks, and keeps the ranks' exit statuses.

use std::mem::MaybeUninit;
use std::sync::mpsc::Sender;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, ptr, thread};

use nix::sys::signal::Signal::{self, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use nix::sys::signalfd::{SfdFlags, SigSet, SignalFd};
use nix::sys::wait::{WaitPidFlag, waitpid};

use super::supervisor::Event;

/// From now on, turns those signals into events. The process must have no other thread yet.
pub(super) fn catch(events: Sender<Event>) -> io::Result<()> {
    let signals = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
    // Under `nohup`, a hang-up must not end the job.
    let signals: SigSet = signals.into_iter().filter(|&signal| !is_ignored(signal)).collect();
    signals.thread_block()?;
    let caught = SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC)?;
    let relay = move || {
        for info in caught {
            let signal = Signal::try_from(info.ssi_signo as i32).expect("one of those asked for");
            // The terminal sends Ctrl-C and Ctrl-\ to the ranks too, which must not get them twice.
            let ranks_have_it = info.ssi_code == libc::SI_KERNEL && signal != SIGHUP;
            let _ = events.send(Event::Signal { signal, ranks_have_it });
        }
    };
    thread::Builder::new().spawn(relay).map(drop)
}

fn is_ignored(signal: Signal) -> bool {
    action_of(signal).sa_sigaction == libc::SIG_IGN
}

fn action_of(signal: Signal) -> libc::sigaction {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: without a new action this only reads the present one, and zeros are a valid `sigaction`.
    unsafe {
        libc::sigaction(signal as libc::c_int, ptr::null(), action.as_mut_ptr());
        action.assume_init()
    }
}

/// While one of these lives, the kernel keeps the statuses of this process's children.
///
/// It discards them when `SIGCHLD` is ignored, which is inherited across `exec`, or is handled
/// with `SA_NOCLDWAIT`. The last one to be dropped restores that choice.
pub(super) struct KeepStatuses(());

/// How many `KeepStatuses` live, and the program's own action if they have replaced it.
type Keepers = (usize, Option<libc::sigaction>);

fn keepers() -> MutexGuard<'static, Keepers> {
    static KEEPERS: Mutex<Keepers> = Mutex::new((0, None));
    KEEPERS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl KeepStatuses {
    pub fn new() -> Self {
        let (count, replaced) = &mut *keepers();
        *count += 1;
        let own = action_of(SIGCHLD);
        let mut keeping = own;
        keeping.sa_flags &= !libc::SA_NOCLDWAIT;
        if own.sa_sigaction == libc::SIG_IGN {
            keeping.sa_sigaction = libc::SIG_DFL;
        }
        if (keeping.sa_sigaction, keeping.sa_flags) != (own.sa_sigaction, own.sa_flags) {
            *replaced = Some(own);
            // SAFETY: the handler is the default or the one that is installed already.
            unsafe { libc::sigaction(libc::SIGCHLD, &keeping, ptr::null_mut()) };
        }
        Self(())
    }
}

impl Drop for KeepStatuses {
    fn drop(&mut self) {
        let (count, replaced) = &mut *keepers();
        *count -= 1;
        if let Some(own) = replaced.take_if(|_| *count == 0) {
            // SAFETY: the program itself installed this action.
            unsafe { libc::sigaction(libc::SIGCHLD, &own, ptr::null_mut()) };
            // The program will never wait for its own children that exited in the meantime.
            while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|child| child.pid().is_some())
            {
            }
        }
    }
}
