//! What operations cost in memory and system calls.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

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

/// The kernel kills a process whose thread makes any call but `read`, `write` or `exit` in strict mode.
#[test]
fn the_direct_table_makes_no_system_call() -> Result<()> {
    static DONE: AtomicBool = AtomicBool::new(false);
    Launch::new(1).run(|world| {
        let window: &Window =
            Box::leak(Window::allocate(world.raw(), 512, 8, &Hints::default())?.into());
        let strided = Datatype::vector(8, 1, 2, Datatype::of(Element::U64))?;
        thread::spawn(move || {
            passive_round(window, 0, &strided).unwrap();
            // SAFETY: it only restricts this thread.
            let refused = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_STRICT) };
            assert_eq!(refused, 0);
            (0..50).for_each(|_| passive_round(window, 0, &strided).unwrap());
            DONE.store(true, SeqCst);
            // SAFETY: nothing joins this thread or borrows from its stack.
            unsafe { libc::syscall(libc::SYS_exit, 0) };
        });
        while !DONE.load(SeqCst) {
            thread::sleep(Duration::from_millis(1));
        }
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
