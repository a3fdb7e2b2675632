//! What operations cost in memory and system calls.

use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::time::Duration;
use std::{io, mem, thread};

use transom::raw::{
    Assertions, Buffer, Datatype, Element, Hints, LockKind, Op, Signal, TableKind, Target, Window,
};
use transom::{Launch, Result};
use transom_testkit::simulation::Simulation;

use crate::heap::{resident_shared, usage};

const NONE: Assertions = Assertions::empty();

/// One of each operation and passive synchronisation, on `rank`.
fn passive_round(window: &Window, rank: usize, strided: &Datatype) -> Result<()> {
    let (mut origin, mut result) = ([1u64; 64], [0u64; 64]);
    let (from, to) = (origin.as_mut_ptr().cast::<u8>(), result.as_mut_ptr().cast::<u8>());
    let words = |address| Buffer { address, count: 8, datatype: Datatype::of(Element::U64) };
    let target = Target { rank, displacement: 0, count: 1, datatype: strided };
    window.lock(LockKind::Exclusive, rank, NONE)?;
    // SAFETY: no call names more than the 64 words of either array, and the unlock completes them.
    unsafe {
        window.put_bytes(from, 512, rank, 0)?;
        window.get_bytes(to, 8, rank, 0)?;
        window.accumulate_elements(from, 64, Element::U64, Op::Sum, rank, 0)?;
        window.fetch_and_op(from, to, Element::U64, Op::Sum, rank, 0)?;
        window.compare_and_swap(from, from, to, Element::U64, rank, 0)?;
        window.put(words(from), target)?;
        window.get_accumulate(words(from), words(to), target, Op::Max)?;
        window.engine().wait(window.rget(words(to), target)?)?;
    }
    window.notify(rank, Signal::Counter(0))?;
    window.flush(rank)?;
    window.sync()?;
    window.unlock(rank)?;
    window.lock_all(NONE)?;
    window.flush_all()?;
    window.unlock_all()
}

#[test]
fn the_direct_table_allocates_nothing() -> Result<()> {
    Launch::new(2).deadline(Duration::from_secs(60)).run(|world| {
        let window = Window::allocate(world.raw(), 512, 8, &Hints::default())?;
        assert_eq!(window.table(), TableKind::Direct);
        let (other, strided) =
            (1 - world.rank(), Datatype::vector(8, 1, 2, Datatype::of(Element::U64))?);
        let group = world.raw().group().include(&[other])?;
        let round = || {
            passive_round(&window, other, &strided)?;
            window.fence(NONE)?;
            window.fence(Assertions::NO_SUCCEED)?;
            window.post(&group, NONE)?;
            window.start(&group, NONE)?;
            window.complete()?;
            window.wait()
        };
        // The first round may size the epoch's lists.
        round()?;
        let before = usage().allocations;
        (0..50).try_for_each(|_| round())?;
        assert_eq!(usage().allocations, before);
        window.free()
    })
}

/// Runs `work` on a thread of its own, and returns the numbers of the system calls that it makes.
fn system_calls_of(work: impl FnOnce() + Send) -> Vec<libc::c_long> {
    let (listener, is_done) = (AtomicI32::new(-1), AtomicBool::new(false));
    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let code = (libc::BPF_RET | libc::BPF_K) as u16;
            let mut report =
                libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_USER_NOTIF };
            let program = libc::sock_fprog { len: 1, filter: &raw mut report };
            nix::sys::prctl::set_no_new_privs().unwrap();
            let (mode, flags) =
                (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
            // SAFETY: the program outlives the call, and filters only this thread.
            let descriptor = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) };
            assert!(descriptor >= 0, "{}", io::Error::last_os_error());
            listener.store(descriptor as i32, SeqCst);
            work();
            is_done.store(true, SeqCst);
        });
        let mut calls = Vec::new();
        loop {
            let fd = listener.load(SeqCst);
            let mut ready = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
            // SAFETY: each call gets the structure that it is defined for, valid when zeroed.
            unsafe {
                let mut call: libc::seccomp_notif = mem::zeroed();
                libc::poll(&mut ready, 1, 1);
                if ready.revents & libc::POLLIN != 0
                    && libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) == 0
                {
                    calls.extend(
                        (!is_done.load(SeqCst)).then_some(libc::c_long::from(call.data.nr)),
                    );
                    let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
                    let go_on = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
                    libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &go_on);
                } else if worker.is_finished() {
                    // The thread's last calls are refused from here on, which does no harm.
                    libc::close(fd);
                    return calls;
                }
            }
        }
    })
}

/// Operations make none. Now and then a flush reads the clock, may look for dead ranks, and yields
/// if ranks outnumber cores. Waking a rank also takes one, so the target stays out of the engine.
#[test]
fn the_direct_table_makes_system_calls_only_in_rare_flushes() -> Result<()> {
    const ROUNDS: usize = 5000;
    Launch::new(2).run(|world| {
        let window = Window::allocate(world.raw(), 512, 8, &Hints::default())?;
        let mut done = world.allocate::<u8>(1)?;
        let strided = Datatype::vector(8, 1, 2, Datatype::of(Element::U64))?;
        if world.rank() == 0 {
            assert_eq!(system_calls_of(|| _ = nix::unistd::getppid()), [libc::SYS_getppid]);
            passive_round(&window, 1, &strided)?;
            window.lock_all(NONE)?;
            // SAFETY: the origin is one word.
            let put = || unsafe { window.put_bytes([7; 8].as_ptr(), 8, 1, 0) }.unwrap();
            assert_eq!(system_calls_of(|| (0..ROUNDS).for_each(|_| put())), []);
            window.unlock_all()?;
            let round = |_| passive_round(&window, 1, &strided).unwrap();
            let calls = system_calls_of(|| (0..ROUNDS).for_each(round));
            // A round has fewer than eight calls that count as a flush.
            assert!(
                calls.len() <= 3 * (8 * ROUNDS).div_ceil(1024),
                "{}: {:?}",
                calls.len(),
                &calls[..9]
            );
            done.lock_all(|epoch| epoch.put(1, 0, &[1]))?;
        }
        while world.rank() == 1 && done.local()[0].get() == 0 {
            thread::sleep(Duration::from_millis(1));
        }
        done.free()?;
        window.free()
    })
}

#[test]
fn a_huge_shared_window_commits_only_the_pages_that_are_touched() -> Result<()> {
    // A request beyond the machine's memory is refused, so a small machine gets a smaller one.
    let each = (transom_channel::machine::memory().0 as usize / 8 * 3).min(8 << 30) & !7;
    Launch::new(2).run(|world| {
        let window = Window::allocate_shared(world.raw(), each, 1, &Hints::default())?;
        window.fence(NONE)?;
        // SAFETY: the origin is one word.
        unsafe { window.put_bytes([7; 8].as_ptr(), 8, 1 - world.rank(), each - 8) }?;
        window.fence(NONE)?;
        let whole = window.shared_query(Some(0))?.base;
        // SAFETY: the two segments are contiguous, and no one writes them any more.
        let ends = [0, each - 1, each, 2 * each - 1].map(|offset| unsafe { *whole.add(offset) });
        assert_eq!(ends, [0, 7, 0, 7]);
        assert!(resident_shared() < 16 << 20);
        window.free()
    })
}

#[test]
fn an_epoch_of_a_million_operations_takes_bounded_memory() {
    let run = Simulation::new(2, crate::seed()).run(|world| {
        let window = Window::allocate_zeroed(world.raw(), 16, 8, &Hints::default())?;
        let (one, mut fetched) = (1u64.to_ne_bytes(), [0; 8]);
        window.fence(NONE)?;
        let before = usage().live;
        for _ in (0..1_000_000 / 2).filter(|_| world.rank() == 0) {
            // SAFETY: both buffers are one word, and outlive the epoch.
            unsafe {
                window.accumulate_elements(one.as_ptr(), 1, Element::U64, Op::Sum, 1, 0)?;
                window.get_bytes(fetched.as_mut_ptr(), 8, 1, 1)?;
            }
        }
        window.fence(NONE)?;
        let grown = usage().peak - before;
        assert!(grown < 4 << 20, "rank {} took {grown} bytes", world.rank());
        // SAFETY: the window starts with an aligned word, which no one writes any more.
        assert_eq!(unsafe { *window.base().cast::<usize>() }, 500_000 * world.rank());
        window.free()
    });
    run.unwrap();
}
