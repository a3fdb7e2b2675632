//! A slice of window memory beside a peer's plain loads and stores.

use crate::harness::{Memory, Model, spin_until};
use crate::slice::{Sharer, SliceLock};

#[derive(Default)]
struct Owner {
    lock: SliceLock,
    sharer: Sharer,
    memory: Memory,
}

#[test]
fn a_slice_and_a_sharer_never_overlap() {
    Model::of(2).run(|owner: &Owner, rank| {
        if rank == 0 {
            for _ in 0..2 {
                if owner.lock.try_slice() {
                    owner.memory.increment();
                    owner.lock.end_slice();
                }
            }
        } else {
            owner.sharer.begin(&owner.lock);
            spin_until(|| owner.lock.may_share());
            owner.memory.increment();
            owner.sharer.end(&owner.lock);
        }
    });
}

#[test]
fn a_thread_may_rely_on_the_registration_of_another() {
    Model::of(3).preempting(3).run_then(
        |owner: &Owner, thread| {
            if thread > 0 {
                owner.sharer.begin(&owner.lock);
                if owner.lock.may_share() {
                    owner.memory.read();
                }
            } else if owner.lock.try_slice() {
                owner.memory.increment();
                owner.lock.end_slice();
            }
        },
        |owner, _| {
            assert!(!owner.lock.try_slice());
            owner.sharer.end(&owner.lock);
            assert!(owner.lock.try_slice());
        },
    );
}
