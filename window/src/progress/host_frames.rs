//! Carrying frames and one-sided transfers between the protocol state and the host.
//!
//! One thread at a time is in the host, and it holds the protocol's lock only between the host's
//! calls. No thread waits for that turn, since the host may poll the engine from inside a call.
//! Instead, the thread that has had the turn sends whatever became due meanwhile.

use super::Progress;
use crate::wire::BUDGET;
use std::sync::atomic::Ordering::Relaxed;

const SHORT_FRAME: usize = 1024;

impl Progress {
    /// Sends the frames that are due, and if it `receives`, handles those that have come. True if
    /// any had.
    #[inline(never)]
    pub(super) fn exchange_with_host(&self, mut receives: bool) -> bool {
        let mut has_received = false;
        while let Some(mut frame) = self.host_frame.lock_if_idle() {
            if receives {
                self.host_polls.store(self.host_polls.load(Relaxed).wrapping_add(1), Relaxed);
                has_received = self.receive_frames(&mut frame);
                // Transfers that are under way are part of the backlog.
                if self.has_backlog() {
                    has_received |= self.move_transfers();
                }
            } else {
                self.send_due_frames();
            }
            drop(frame);
            if !self.protocol_without_host().outbox.has_due() {
                break;
            }
            receives = false;
        }
        has_received
    }

    fn receive_frames(&self, frame: &mut Vec<u8>) -> bool {
        let mut frames = 0;
        while frames < BUDGET && self.check().is_ok() {
            let Some(source) = self.unless_host_failed(self.channel.host().try_receive(frame))
            else {
                break;
            };
            frames += 1;
            let mut protocol = self.protocol_without_host();
            protocol.handle(|protocol, context| {
                protocol.handle_frame(context, source, frame).map(|()| true)
            });
            let is_answered = protocol.outbox.has_due();
            drop(protocol);
            if is_answered {
                self.send_due_frames();
            } else if frame.len() < SHORT_FRAME {
                // It is usually what this rank waits for, and asking again may cost a system call.
                break;
            }
        }
        frames > 0
    }

    fn send_due_frames(&self) {
        let mut next = self.protocol_without_host().outbox.next_due();
        while let Some((to, frame)) = next {
            let is_sent = self.channel.host().try_send(to, &frame);
            // No one is left to take a frame that the host has failed on.
            let is_sent = self.unless_host_failed(is_sent.map(Some)).unwrap_or(true);
            let mut protocol = self.protocol_without_host();
            protocol.outbox.return_frame(to, frame, is_sent);
            next = protocol.outbox.next_due();
        }
    }

    /// Gives the host the transfers that have begun, and takes in its completions. True if it had any.
    fn move_transfers(&self) -> bool {
        let Some(host) = self.channel.host().one_sided() else { return false };
        let next_unstarted = || self.protocol_without_host().transfers.unstarted.pop_front();
        while let Some(transfer) = next_unstarted().filter(|_| self.check().is_ok()) {
            // SAFETY: its buffer is lent until the completion, or until `fail` has stopped the host.
            if !self.unless_host_failed(unsafe { host.try_start(&transfer) }) {
                self.protocol_without_host().transfers.unstarted.push_front(transfer);
                break;
            }
        }
        let mut has_completed = false;
        while self.check().is_ok()
            && let Some(completion) = self.unless_host_failed(host.try_complete())
        {
            has_completed = self.protocol_without_host().handle(|protocol, context| {
                protocol.complete_transfer(context.channel, completion).map(|()| true)
            });
        }
        has_completed
    }

    fn unless_host_failed<T: Default>(&self, outcome: std::io::Result<T>) -> T {
        outcome.unwrap_or_else(|cause| {
            if !self.goodbye.excuses_error() {
                self.stop_serving(transom_channel::Error::Host(cause.to_string()).into());
            }
            T::default()
        })
    }
}
