//! Allocating, freeing, locating and attaching.

use std::ptr::NonNull;
use std::thread;

use nix::sys::resource::{UsageWho, getrusage};
use transom_channel::{Error, Location, machine};

use crate::{MIB, bytes, free, job, resident_pages};

#[test]
fn a_peer_sees_the_same_bytes_at_every_size() {
    let [owner, peer] = job();
    for size in [1, 100, 5000, 3 * MIB, 40 * MIB] {
        let last = owner.arena().allocate(size, 64).unwrap().as_ptr().wrapping_add(size - 1);
        bytes(NonNull::new(last).unwrap(), 1)[0] = 7;
        let location = owner.arena().locate(last, 1).unwrap();
        let attached = peer.arena().attach(location).unwrap();
        assert_eq!(bytes(attached.address(), 1), [7]);
        assert_eq!(peer.arena().locate(attached.address().as_ptr(), 1), Some(location));
        assert_eq!(owner.arena().attach(location).unwrap().address().as_ptr(), last);
        assert_eq!(owner.arena().locate(last, 64 * MIB), None);
    }
    assert_eq!(owner.arena().locate(&0, 1), None);
}

#[test]
fn a_location_outside_the_owners_blocks_is_refused() {
    let [owner, peer] = job();
    let good = owner.arena().locate(owner.arena().allocate(8, 8).unwrap().as_ptr(), 8).unwrap();
    for bad in [
        Location { owner: 2, ..good },
        Location { block_start: 0, ..good },
        Location { block_start: good.block_start + 1, ..good },
        Location { block_len: u64::MAX, ..good },
        Location { offset: good.block_len + 1, ..good },
    ] {
        assert_eq!(peer.arena().attach(bad).err(), Some(Error::Location(bad)));
    }
}

#[test]
fn random_allocations_are_aligned_zeroed_and_apart() {
    let [channel] = job();
    let mut state = 0x2545_f491_4f6c_dd1d_u64;
    let mut random = |below: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % below
    };
    let mut live = Vec::new();
    for turn in 0..2000 {
        if live.len() > 30 {
            let (address, size, mark) = live.swap_remove(random(live.len()));
            assert!(bytes(address, size) == vec![mark; size]);
            free(&channel, address).unwrap();
        }
        let (scale, align) = (random(19), 1 << random(17));
        let size = random(1 << scale);
        let address = channel.arena().allocate_zeroed(size, align).unwrap();
        assert_eq!(address.addr().get() % align.max(64), 0);
        assert!(bytes(address, size) == vec![0; size]);
        bytes(address, size).fill(turn as u8 | 1);
        live.push((address, size, turn as u8 | 1));
    }
}

#[test]
fn zeroing_leaves_untouched_pages_uncommitted() {
    let [channel] = job();
    for size in [8 * MIB, 8 * MIB, 100 * MIB, 100 * MIB, 3 * MIB / 2] {
        let _keep = (size < 2 * MIB).then(|| channel.arena().allocate(8 * MIB, 64));
        let address = channel.arena().allocate_zeroed(size, 64).unwrap();
        assert_eq!((resident_pages(address, size), bytes(address, 1)[0]), (0, 0), "{size}");
        bytes(address, 1)[0] = 1;
        free(&channel, address).unwrap();
    }
}

#[test]
fn freed_memory_goes_back_to_the_kernel() {
    let [owner, peer] = job();
    for (size, count) in [(40 * MIB, 1), (32 * MIB, 12)] {
        let all: Vec<_> = (0..count).map(|_| owner.arena().allocate(size, 64).unwrap()).collect();
        let middle = all[count / 2];
        let view =
            peer.arena().attach(owner.arena().locate(middle.as_ptr(), size).unwrap()).unwrap();
        bytes(middle, MIB).fill(1);
        assert_ne!(resident_pages(view.address(), size), 0);
        all.into_iter().for_each(|address| free(&owner, address).unwrap());
        assert_eq!(resident_pages(view.address(), size), 0);
    }
}

#[test]
fn repeating_an_allocation_takes_no_page_faults() {
    let [owner, peer] = job();
    let faults = || getrusage(UsageWho::RUSAGE_THREAD).unwrap().minor_page_faults();
    let cycle = |size| {
        let address = owner.arena().allocate_zeroed(size, 64).unwrap();
        let view =
            peer.arena().attach(owner.arena().locate(address.as_ptr(), size).unwrap()).unwrap();
        bytes(view.address(), size).fill(1);
        free(&owner, address).unwrap();
    };
    for size in [64 << 10, 2 * MIB] {
        (0..2).for_each(|_| cycle(size));
        let before = faults();
        (0..20).for_each(|_| cycle(size));
        // Fresh pages would take at least 320. Another test's fork costs this thread a few.
        assert!(faults() - before < 160);
    }
}

#[test]
fn quarantined_memory_is_never_handed_out_again() {
    let [channel] = job();
    for size in [100, 10_000] {
        let address = channel.arena().allocate(size, 64).unwrap();
        channel.arena().quarantine(address.as_ptr().wrapping_add(50));
        free(&channel, address).unwrap();
        assert_ne!(channel.arena().allocate(size, 64).unwrap(), address);
    }
}

#[test]
fn bad_requests_are_refused() {
    let [channel] = job();
    for size in [1 << 50, usize::MAX] {
        assert_eq!(
            channel.arena().allocate(size, 64),
            Err(Error::OutOfMemory { size, limit: machine::memory().1 })
        );
    }
    assert_eq!(channel.arena().allocate(8, 48), Err(Error::Alignment(48)));
    let address = channel.arena().allocate(8, 8).unwrap();
    free(&channel, address).unwrap();
    assert_eq!(free(&channel, address), Err(Error::NotAllocated(address.addr().get())));
}

#[test]
fn threads_never_hold_the_same_slot() {
    let [channel] = job();
    let churn = |mark: u8| {
        for _ in 0..20_000 {
            let address = channel.arena().allocate(100, 64).unwrap();
            bytes(address, 100).fill(mark);
            assert_eq!(std::hint::black_box(bytes(address, 100)), [mark; 100]);
            free(&channel, address).unwrap();
        }
    };
    thread::scope(|scope| (0..3).for_each(|mark| drop(scope.spawn(move || churn(mark)))));
}

#[test]
fn freed_small_blocks_serve_other_sizes() {
    let [channel] = job();
    let mut pages = std::collections::BTreeSet::new();
    for size in [64, 128, 300, 700, 2000, 5000, 70_000] {
        let all: Vec<_> =
            (0..2 * MIB / size).map(|_| channel.arena().allocate(size, 64).unwrap()).collect();
        for address in all {
            pages.extend(address.addr().get() / 4096..=(address.addr().get() + size - 1) / 4096);
            free(&channel, address).unwrap();
        }
    }
    assert!(pages.len() * 4096 < 5 * MIB, "{} pages", pages.len());
}

#[test]
fn freed_small_blocks_go_back_to_the_kernel() {
    let [owner, peer] = job();
    let allocate = |_| {
        let address = owner.arena().allocate(2048, 64).unwrap();
        bytes(address, 1)[0] = 1;
        address
    };
    let all: Vec<_> = (0..35_000).map(allocate).collect();
    // One in a thousand stays, so no block is empty.
    let (kept, freed): (Vec<_>, Vec<_>) = (0..all.len()).partition(|index| index % 1000 == 0);
    let view = peer.arena().attach(owner.arena().locate(all[20_500].as_ptr(), 1).unwrap()).unwrap();
    freed.into_iter().for_each(|index| free(&owner, all[index]).unwrap());
    assert_eq!(bytes(view.address(), 1), [0]);
    assert!(kept.into_iter().all(|index| bytes(all[index], 1) == [1]));
}
