//! A registration cache hears of discarded pages in every process that maps them. Like those of UCX
//! and Open MPI, the one here listens to the C library's `madvise` and `munmap`.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use transom_channel::{Attached, SharedHeap};

use crate::{MIB, bytes, free, job};

thread_local!(static REGISTERED: Cell<[usize; 2]> = const { Cell::new([0; 2]) });

fn drop_registrations(start: *mut c_void, len: usize) {
    let stays = |address: usize| address.wrapping_sub(start.addr()) >= len;
    REGISTERED.set(REGISTERED.get().map(|address| if stays(address) { address } else { 0 }));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn madvise(start: *mut c_void, len: usize, advice: c_int) -> c_int {
    if [libc::MADV_DONTNEED, libc::MADV_REMOVE].contains(&advice) {
        drop_registrations(start, len);
    }
    libc::syscall(libc::SYS_madvise, start, len, advice) as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn munmap(start: *mut c_void, len: usize) -> c_int {
    drop_registrations(start, len);
    libc::syscall(libc::SYS_munmap, start, len) as c_int
}

#[test]
fn a_registration_lasts_exactly_as_long_as_its_page() {
    // Kept for reuse, zeroed by the kernel, trimmed from a pool, and a block of its own.
    for (size, count, is_zeroed, is_lost) in [
        (MIB, 1, false, false),
        (8 * MIB, 1, true, true),
        (2 * MIB, 40, false, true),
        (40 * MIB, 1, false, true),
    ] {
        let [owner, peer] = job();
        let allocate = || owner.arena().allocate_for_window(size, 64, is_zeroed).unwrap();
        let attach = |address: NonNull<u8>| {
            peer.arena().attach(owner.arena().locate(address.as_ptr(), size).unwrap()).unwrap()
        };
        let first: Vec<_> = (0..count).map(|_| allocate()).collect();
        let watched = first[count / 2];
        bytes(watched, 1)[0] = 1;
        REGISTERED.set([watched, attach(watched).address()].map(|address| address.addr().get()));
        first.into_iter().for_each(|address| free(&owner, address).unwrap());
        let views: Vec<_> = (0..count).map(|_| attach(allocate())).collect();
        let [own, peers] = REGISTERED.get();
        let is_in_use = |view: &Attached| peers.wrapping_sub(view.address().addr().get()) < size;
        assert_eq!((own == 0, !views.iter().any(is_in_use)), (is_lost, is_lost), "{size}");
    }
}

#[test]
fn pages_that_the_shared_heap_gives_back_lose_their_registrations() {
    let layout = Layout::from_size_align(40 * MIB, 16).unwrap();
    // SAFETY: the layout has a size.
    let allocate = || unsafe { SharedHeap.alloc(layout) };
    let first = allocate();
    let [owner, peer] = job();
    let attach = |block: *mut u8| {
        let location = owner.arena().locate(block, layout.size()).unwrap();
        peer.arena().attach(location).unwrap().address().addr().get()
    };
    let watched = [first.addr(), attach(first)].map(|address| address + 20 * MIB);
    REGISTERED.set(watched);
    attach(first);
    assert_eq!(REGISTERED.get(), watched);
    // SAFETY: the block has that layout, and is not used again.
    unsafe { SharedHeap.dealloc(first, layout) };
    assert_eq!((attach(allocate()) + 20 * MIB, REGISTERED.get()), (watched[1], [0, 0]));
}
