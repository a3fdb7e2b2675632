//! What a forked child has of the shared memory.

use std::cell::Cell;
use std::io::{Read, Write};
use std::ptr::NonNull;
use std::{io, thread};

use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use transom_channel::Error;

use crate::{MIB, bytes, job, resident_pages};

fn start_child(body: impl FnOnce() -> u8) -> Pid {
    // SAFETY: the children take only the locks of `malloc`, which the C library resets.
    match unsafe { fork() }.unwrap() {
        ForkResult::Parent { child } => child,
        // SAFETY: it ends the child without running the harness's exit code.
        ForkResult::Child => unsafe { libc::_exit(body().into()) },
    }
}

fn status_of(child: Pid) -> u8 {
    match waitpid(child, None).unwrap() {
        WaitStatus::Exited(_, status) => status as u8,
        other => panic!("{other:?}"),
    }
}

fn in_child(body: impl FnOnce() -> u8) -> u8 {
    status_of(start_child(body))
}

#[test]
fn a_child_has_the_programs_memory_as_it_was_at_the_fork() {
    let [channel] = job();
    for size in [8, 5000, 1000 * MIB] {
        let address = channel.arena().allocate_zeroed(size, 64).unwrap();
        let last = || &mut bytes(address, size)[size - 1];
        *last() = 1;
        let (mut reader, mut writer) = io::pipe().unwrap();
        let child = start_child(|| {
            reader.read_exact(&mut [0]).unwrap();
            let seen = std::mem::replace(last(), 30);
            seen + in_child(|| *last())
        });
        *last() = 2;
        writer.write_all(&[0]).unwrap();
        assert_eq!((status_of(child), *last()), (31, 2));
        assert!(size < MIB || resident_pages(address, size) < 1000);
    }
}

#[test]
fn a_child_reads_a_windows_memory_and_keeps_its_writes_to_itself() {
    let [owner, peer] = job();
    let own = owner.arena().allocate_for_window(100, 64, true).unwrap();
    let view = peer.arena().attach(owner.arena().locate(own.as_ptr(), 100).unwrap()).unwrap();
    bytes(own, 1)[0] = 4;
    for address in [own, view.address()] {
        assert_eq!(in_child(|| std::mem::replace(&mut bytes(address, 1)[0], 9)), 4);
    }
    assert_eq!(bytes(own, 1), [4]);
}

thread_local!(static COUNTED_IN_CHILD: Cell<Option<NonNull<u8>>> = const { Cell::new(None) });

/// It comes before every constructor, as a shared library's would.
#[used]
#[unsafe(link_section = ".preinit_array")]
static REGISTER_FIRST: extern "C" fn() = {
    extern "C" fn count() {
        COUNTED_IN_CHILD.get().inspect(|&address| bytes(address, 1)[0] += 1);
    }
    extern "C" fn register() {
        // SAFETY: the handler is a plain function.
        unsafe { libc::pthread_atfork(None, None, Some(count)) };
    }
    register
};

#[test]
fn the_earliest_handler_writes_to_the_childs_copy() {
    let [channel] = job();
    let address = channel.arena().allocate_zeroed(8, 8).unwrap();
    COUNTED_IN_CHILD.set(Some(address));
    assert_eq!((in_child(|| bytes(address, 1)[0]), bytes(address, 1)[0]), (1, 0));
    COUNTED_IN_CHILD.set(None);
}

#[test]
fn adopted_pages_keep_their_contents_and_become_shared() {
    let [owner, peer] = job();
    let pages = Box::leak(Box::new(memmap2::MmapMut::map_anon(MIB).unwrap()));
    pages[70_000] = 5;
    let address = NonNull::new(pages.as_mut_ptr().wrapping_add(100)).unwrap();
    // SAFETY: the pages are leaked, and only this thread knows them.
    let adopt = || unsafe { owner.arena().adopt(address, 200_000) };
    adopt().unwrap();
    assert!(matches!(adopt(), Err(Error::AlreadyShared(_))));
    let view =
        peer.arena().attach(owner.arena().locate(address.as_ptr(), 200_000).unwrap()).unwrap();
    bytes(view.address(), 200_000)[69_900] += 1;
    drop(owner);
    assert_eq!(bytes(address, 200_000)[69_900], 6);

    let status = in_child(|| std::mem::replace(&mut bytes(address, 200_000)[69_900], 7));
    assert_eq!((status, bytes(address, 200_000)[69_900]), (6, 6));
}

/// So does an `atexit` handler run, after the main thread's locals are gone.
#[test]
fn a_thread_can_fork_while_it_ends_after_pages_were_adopted() {
    struct ForksWhenDropped;
    impl Drop for ForksWhenDropped {
        fn drop(&mut self) {
            assert_eq!(in_child(|| 0), 0);
        }
    }
    thread_local!(static LAST: ForksWhenDropped = const { ForksWhenDropped });

    let [channel] = job();
    let pages = Box::leak(Box::new(memmap2::MmapMut::map_anon(MIB).unwrap()));
    // SAFETY: the pages are leaked, and only this thread knows them.
    unsafe { channel.arena().adopt(NonNull::new(pages.as_mut_ptr()).unwrap(), MIB) }.unwrap();
    thread::spawn(|| LAST.with(|_| drop(ForksWhenDropped))).join().unwrap();
}
