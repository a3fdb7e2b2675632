//! The holder of the last handle beside threads that drop theirs.

use crate::handles::Handles;
use crate::harness::{Memory, Model, spin_until};

struct Shared {
    handles: Handles,
    memory: [Memory; 2],
}

impl Default for Shared {
    fn default() -> Self {
        let handles = Handles::default();
        (0..3).for_each(|_| handles.add());
        Self { handles, memory: Default::default() }
    }
}

#[test]
fn the_last_holder_sees_the_stores_and_the_taint_of_those_that_went() {
    Model::of(3).preempting(3).run(|Shared { handles, memory }: &Shared, thread| match thread {
        0 if handles.others().in_use > 0 => {}
        0 => {
            spin_until(|| handles.others().retired == 0);
            assert!(handles.others().is_tainted);
            assert_eq!(memory.each_ref().map(Memory::read), [1, 1]);
        }
        1 => {
            memory[0].increment();
            handles.remove(false);
        }
        _ => {
            handles.retire();
            memory[1].increment();
            handles.taint();
            handles.remove(true);
        }
    });
}
