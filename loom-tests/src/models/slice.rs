//! A slice of window memory beside a peer's plain loads and stores.

use crate::harness::{Memory, Model, spin_until};
use crate::slice::SliceLock;

#[derive(Default)]
struct Owner {
    lock: SliceLock,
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
            owner.lock.begin_sharing();
            spin_until(|| owner.lock.may_share());
            owner.memory.increment();
            owner.lock.end_sharing();
        }
    });
}
