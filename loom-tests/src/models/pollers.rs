//! The hand-over of an inbox from a rank's waiting threads to its helper.

use crate::harness::{Memory, Model, sleep_until};
use crate::pollers::Pollers;
use crate::primitives::AtomicU64;
use crate::queue::Queue;

#[derive(Default)]
struct Target {
    inbox: Queue<Memory, 2, 1>,
    seen_head: AtomicU64,
    pollers: Pollers,
}

impl Target {
    fn send(&self) {
        assert!(self.inbox.try_push(&self.seen_head, (0, 0, 0), None, |_| ()).is_some());
        self.pollers.wake_helper();
    }

    /// The worst poller: it serves nothing before it leaves.
    fn look_in(&self) {
        self.pollers.enter();
        self.pollers.leave(|| self.inbox.has_frame());
    }

    fn help(&self) {
        sleep_until(self.pollers.helper(), || self.inbox.has_frame());
    }
}

#[test]
fn a_packet_that_a_poller_leaves_behind_wakes_the_helper() {
    Model::of(3).preempting(3).run(|target: &Target, thread| match thread {
        0 => target.help(),
        1 => target.look_in(),
        _ => target.send(),
    });
}

#[test]
fn the_last_of_two_pollers_hands_over() {
    Model::of(4).preempting(2).run(|target: &Target, thread| match thread {
        0 => target.help(),
        1 | 2 => target.look_in(),
        _ => target.send(),
    });
}
