//! A freed buffer on its way to another thread.

use crate::harness::{Memory, Model};
use crate::spare::Spare;

const BUFFER: u64 = 2;
const OTHER: u64 = 4;

#[derive(Default)]
struct Heap {
    spare: Spare,
    buffer: Memory,
}

#[test]
fn a_freed_buffer_goes_to_one_thread_after_its_last_use() {
    Model::of(3).run(|heap: &Heap, thread| {
        let has_buffer = match thread {
            0 => {
                heap.spare.replace(BUFFER);
                heap.buffer.increment();
                // A buffer that has been forgotten is still its user's.
                heap.spare.free(BUFFER).inspect(|&was_in_use| assert!(was_in_use)).is_none()
            }
            1 => heap.spare.name() == BUFFER && heap.spare.take(|name| name == BUFFER).is_some(),
            _ => heap.spare.replace(OTHER) == Some(BUFFER),
        };
        if has_buffer {
            assert_eq!(heap.buffer.read(), 1);
            heap.buffer.increment();
        }
    });
}
