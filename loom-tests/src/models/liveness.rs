//! Endings, and the kernel's word on whether a process exists.

use crate::harness::{Memory, Model};
use crate::liveness::Liveness;
use loom::sync::Mutex;

#[derive(Default)]
struct Rank {
    liveness: Liveness,
    /// The kernel's locks order a process's exit with the questions about it.
    has_exited: Mutex<bool>,
    last_words: Memory,
}

impl Rank {
    fn exit(&self) {
        *self.has_exited.lock().unwrap() = true;
    }

    fn failure(&self) -> Option<usize> {
        self.liveness.failure(0, || !*self.has_exited.lock().unwrap())
    }
}

#[test]
fn a_rank_that_leaves_and_exits_never_seems_dead() {
    Model::of(2).run(|first: &Rank, rank| {
        if rank == 0 {
            assert_eq!(first.failure(), None);
        } else {
            first.liveness.end(None);
            first.exit();
        }
    });
}

#[test]
fn a_rank_that_gives_up_shows_whom_it_blames_and_what_it_wrote_before() {
    Model::of(2).run(|first: &Rank, rank| {
        if rank == 1 {
            first.last_words.write(1);
            first.liveness.end(Some(7));
            first.exit();
        } else if let Some(blamed) = first.failure() {
            assert_eq!((blamed, first.last_words.read()), (7, 1));
        }
    });
}

#[test]
fn of_two_threads_that_end_a_rank_one_decides() {
    Model::of(2).run_then(
        |first: &Rank, thread| first.liveness.end((thread == 1).then_some(7)),
        |first, has_won| {
            assert_ne!(has_won[0], has_won[1]);
            assert_eq!(first.failure(), has_won[1].then_some(7));
        },
    );
}
