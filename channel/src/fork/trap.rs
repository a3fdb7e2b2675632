//! Installs a child's memory at its first touch, if that comes before this library's fork handler.
//!
//! The C library resets its streams' locks before it runs any handler, and a library that was loaded
//! earlier has its handler run earlier. Either may touch memory that the child does not have yet. So
//! for the length of a fork, a handler of `SIGSEGV` stands ready. It can rely on neither the heap,
//! thread-local storage nor ordinary statics, since all may be among the missing pages.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::{self, MaybeUninit};
use std::ops::Range;
use std::ptr;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::unistd::{Pid, getpid, gettid};

use super::{Fork, Replacements};

/// The largest page of any Linux.
const PAGE: usize = 64 << 10;

/// Room for a whole page wherever it lies. Adoption leaves that page private.
struct Room(UnsafeCell<MaybeUninit<[u8; 2 * PAGE]>>);

// SAFETY: only the thread that holds the lock on the regions writes to it.
unsafe impl Sync for Room {}

static ROOM: Room = Room(UnsafeCell::new(MaybeUninit::zeroed()));

/// Valid when zeroed.
struct State {
    is_forking: bool,
    fork: MaybeUninit<Fork>,
    /// These outlast the fork, for a thread that faulted just before its end.
    parent: Pid,
    forking_thread: Pid,
}

fn state() -> *mut State {
    ROOM.0.get().map_addr(|address| address.next_multiple_of(PAGE)).cast()
}

pub(super) fn private_addresses() -> Range<usize> {
    state().addr()..state().addr() + PAGE
}

/// The handler of `SIGSEGV`, which stands until this is dropped.
pub(super) struct Trap {
    pub replacements: Replacements,
    previous: libc::sigaction,
    was_blocked: bool,
}

impl Trap {
    /// # Safety
    /// This thread holds the lock on the regions, and passes the trap to [`begin`] at once.
    pub unsafe fn new(replacements: Replacements) -> Self {
        ((*state()).parent, (*state()).forking_thread) = (getpid(), gettid());
        let (mut action, mut previous): (libc::sigaction, _) = (mem::zeroed(), mem::zeroed());
        action.sa_sigaction = on_fault as *const () as usize;
        libc::sigaction(libc::SIGSEGV, &action, &mut previous);
        let mask = SigSet::from(Signal::SIGSEGV).thread_swap_mask(SigmaskHow::SIG_UNBLOCK);
        let was_blocked = mask.is_ok_and(|mask| mask.contains(Signal::SIGSEGV));
        Self { replacements, previous, was_blocked }
    }

    fn restore_handler(&self) {
        // SAFETY: it is the action that `sigaction` gave.
        unsafe { libc::sigaction(libc::SIGSEGV, &self.previous, ptr::null_mut()) };
    }
}

impl Drop for Trap {
    fn drop(&mut self) {
        self.restore_handler();
        if self.was_blocked {
            let _ = SigSet::from(Signal::SIGSEGV).thread_block();
        }
    }
}

/// # Safety
/// This thread is about to fork.
pub(super) unsafe fn begin(fork: Fork) {
    (*state()).fork.write(fork);
    (*state()).is_forking = true;
}

/// Gives the child its memory, unless it has that already.
///
/// # Safety
/// This is the child of a fork.
pub(super) unsafe fn install() {
    trap().into_iter().for_each(|trap| trap.replacements.install());
}

unsafe fn trap() -> Option<&'static mut Trap> {
    (*state()).is_forking.then(|| (*state()).fork.assume_init_mut().trap.as_mut())?
}

/// # Safety
/// This thread has just forked.
pub(super) unsafe fn end() -> Option<Fork> {
    mem::take(&mut (*state()).is_forking).then(|| (*state()).fork.assume_init_read())
}

/// Returning repeats the instruction that faulted.
unsafe extern "C" fn on_fault(_: c_int) {
    let state = state();
    let is_child = getpid() != (*state).parent;
    if !is_child && gettid() != (*state).forking_thread {
        // The fault is the program's own, and reaches its handler once the fork is over.
        libc::sched_yield();
    } else if let Some(trap) = trap() {
        if is_child {
            trap.replacements.install();
        }
        trap.restore_handler();
    }
}
