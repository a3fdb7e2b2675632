//! The ring, shrunk to two slots and four bulk lines so that it fills and wraps at once.
//!
//! A frame's length is its number of bulk lines, and a frame of none is inline.

use crate::doorbell::Doorbell;
use crate::harness::{Memory, Model, sleep_until, spin_until};
use crate::primitives::{AtomicU64, Ordering};
use crate::queue::{Queue, Reservation, SOURCES};

const LINES: usize = 4;
const LONGEST: usize = 3;

#[derive(Default)]
struct Ring<const SLOTS: usize = 2> {
    queue: Queue<Memory, SLOTS, LINES>,
    bulk: [Memory; LINES + LONGEST],
    /// Each sending process has its own view of the head.
    views: [AtomicU64; 3],
}

impl<const SLOTS: usize> Ring<SLOTS> {
    fn words<'a>(&'a self, place: &Reservation<'a, Memory>) -> &'a [Memory] {
        match usize::from(place.len) {
            0 => std::slice::from_ref(place.payload),
            lines => &self.bulk[place.line..][..lines],
        }
    }

    fn try_send(&self, source: usize, lines: usize, value: usize) -> bool {
        let frame = (source as u32, lines as u16, lines);
        let write =
            |place: Reservation<'_, _>| self.words(&place).iter().for_each(|w| w.write(value));
        self.queue.try_push(&self.views[source], frame, None, write).is_some()
    }

    /// The source and value of the next frame.
    fn try_receive(&self) -> Option<(usize, usize)> {
        let frame = self.queue.peek()?;
        let place = self.queue.place(frame);
        let words = self.words(&place);
        assert!(words.iter().all(|word| word.read() == words[0].read()), "a torn frame");
        let received = (place.source as usize, words[0].read());
        self.queue.pop(frame, place.len.into());
        Some(received)
    }

    fn drain(&self) -> impl Iterator<Item = (usize, usize)> {
        std::iter::from_fn(|| self.try_receive())
    }
}

#[test]
fn inline_and_large_frames_arrive_whole_and_in_order_around_the_ring() {
    // The slots run out first, then the lines; the last frame of the second runs into the slack.
    for frames in [[0, 0, 0, 0], [3, 0, 2, 3]] {
        Model::of(2).preempting(3).run(move |ring: &Ring, rank| {
            for (value, lines) in (1..).zip(frames) {
                if rank == 0 {
                    spin_until(|| ring.try_send(0, lines, value));
                } else {
                    spin_until(|| ring.queue.has_frame());
                    assert_eq!(ring.try_receive(), Some((0, value)));
                }
            }
        });
    }
}

/// Rank 0 receives while each other rank tries to send its frames as `source`. Every accepted
/// frame must arrive once, and in its sender's order.
fn race(preemptions: usize, senders: &'static [(usize, &[usize])]) {
    Model::of(1 + senders.len()).preempting(preemptions).run_then(
        |ring: &Ring, rank| match rank.checked_sub(1).map(|sender| senders[sender]) {
            None => ring.drain().take(2).collect::<Vec<_>>(),
            Some((source, frames)) => (10 * rank..)
                .zip(frames)
                .filter(|&(value, &lines)| ring.try_send(source, lines, value))
                .map(|(value, _)| (source, value))
                .collect(),
        },
        |ring, mut sent| {
            let mut received = sent.remove(0);
            received.extend(ring.drain());
            assert_eq!(ring.queue.received(), received.len() as u64);
            received.sort_by_key(|(_, value)| value / 10);
            assert_eq!(received, sent.concat());
        },
    );
}

#[test]
fn frames_of_several_senders_arrive_once_each() {
    race(4, &[(1, &[0, 3]), (2, &[2, 0])]);
}

#[test]
fn threads_of_one_sender_share_its_view_of_the_head() {
    race(4, &[(1, &[3, 3]), (1, &[1])]);
}

#[test]
fn a_ring_with_room_refuses_no_frame() {
    // Rank 1 can move the head past a tail that rank 0 has read.
    Model::of(2).preempting(3).run(|ring: &Ring<4>, rank| {
        if rank == 0 {
            assert!(ring.try_send(0, 0, 0));
        } else {
            for value in 1..=3 {
                assert!(ring.try_send(1, 0, value));
                spin_until(|| ring.drain().any(|frame| frame == (1, value)));
            }
        }
    });
}

#[test]
fn a_frame_sent_after_another_ranks_frame_is_received_after_it() {
    Model::of(3).preempting(3).run(|(ring, sent): &(Ring, AtomicU64), rank| match rank {
        0 => {
            assert!(ring.try_send(0, 1, 0));
            sent.store(1, Ordering::Release);
        }
        1 if sent.load(Ordering::Acquire) == 1 => assert!(ring.try_send(1, 0, 0)),
        1 => {}
        _ => assert_ne!(ring.try_receive(), Some((1, 0))),
    });
}

#[test]
fn a_sleeping_receiver_and_a_sender_waiting_for_room_wake_each_other() {
    Model::of(2).preempting(4).run(|(ring, bells): &(Ring, [Doorbell; 2]), rank| {
        for value in 1..=2 {
            sleep_until(&bells[rank], || match rank {
                0 => ring.try_send(0, LONGEST, value),
                _ => ring.try_receive().inspect(|&frame| assert_eq!(frame, (0, value))).is_some(),
            });
            bells[1 - rank].ring();
        }
    });
}

#[test]
fn frames_keep_their_order_and_their_bound_across_the_wrap() {
    Model::of(1).run(|_: &(), _| {
        let (ring, position) = Queue::<(), 2, 4>::before_wrap(3);
        let seen_head = AtomicU64::new(position);
        for first in [0, 2, 4] {
            let push = |source| ring.try_push(&seen_head, (source, 1, 1), None, |_| ()).is_some();
            assert_eq!([first, first + 1, SOURCES - 1].map(push), [true, true, false]);
            let pop = || {
                let frame = ring.peek()?;
                let source = ring.place(frame).source;
                ring.pop(frame, 1);
                Some(source)
            };
            assert_eq!([pop(), pop(), pop()], [Some(first), Some(first + 1), None]);
        }
    });
}

/// Rank 0 asks, rank 1 answers, and rank 2 sends as many frames as would reuse the slot.
#[test]
fn an_answer_reaches_its_asker_or_is_refused_and_its_slot_is_not_reused_meanwhile() {
    Model::of(3).preempting(3).run_then(
        |ring: &Ring<1>, rank| match rank {
            0 => {
                let write = |place: Reservation<'_, Memory>| place.payload.write(1);
                let asked = ring.queue.try_push(&ring.views[0], (0, 0, 0), Some(7), write);
                let Some(question) = asked else { return false };
                assert!(question.is_question());
                if ring.queue.answer(question).is_none() {
                    ring.queue.withdraw(question);
                }
                let answer = ring.queue.answer(question).map(|place| place.payload.read());
                ring.queue.let_go();
                answer.inspect(|&answer| assert_eq!(answer, 2)).is_some()
            }
            1 => ring.queue.peek().is_some_and(|frame| {
                let value = ring.queue.place(frame).payload.read();
                let write = |payload: &Memory| payload.write(value + 1);
                let is_answered = frame.has_tag(7) && ring.queue.try_answer(frame, 0, write);
                ring.queue.pop(frame, 0);
                is_answered
            }),
            _ => ring.try_send(2, 0, 9),
        },
        |_, answered| assert_eq!(answered[0], answered[1]),
    );
}

#[test]
fn only_one_question_is_open_and_it_bounds_the_ring_across_the_wrap() {
    Model::of(1).run(|_: &(), _| {
        let (ring, position) = Queue::<(), 2, 4>::before_wrap(2);
        let seen_head = AtomicU64::new(position);
        let ask = || ring.try_push(&seen_head, (0, 0, 0), Some(0), |_| ());
        let pop = || ring.pop(ring.peek().unwrap(), 0);
        for _ in 0..3 {
            assert_eq!([ask(), ask()].map(|sent| sent.unwrap().is_question()), [true, false]);
            pop();
            pop();
            assert_eq!(ask(), None);
            ring.let_go();
        }
    });
}
