//! Carrying frames between the protocol state and the host.
//!
//! One thread at a time is in the host, and it holds the protocol's lock only between the host's
//! calls. No thread waits for that turn, since the host may poll the engine from inside a call.
//! Instead, the thread that has had the turn sends whatever became due meanwhile.

use super::Progress;
use crate::wire::BUDGET;

const SHORT_FRAME: usize = 1024;

impl Progress {
    /// Sends the frames that are due, and if it `receives`, handles those that have come. True if
    /// any had.
    #[inline(never)]
    pub(super) fn exchange_with_host(&self, mut receives: bool) -> bool {
        let mut has_received = false;
        while let Some(mut frame) = self.host_frame.lock_if_idle() {
            if receives {
                has_received = self.receive_frames(&mut frame);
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
            let is_sent = self.unless_host_failed(self.channel.host().try_send(to, &frame));
            let mut protocol = self.protocol_without_host();
            protocol.outbox.return_frame(to, frame, is_sent);
            next = protocol.outbox.next_due();
        }
    }

    fn unless_host_failed<T: Default>(&self, outcome: std::io::Result<T>) -> T {
        outcome.unwrap_or_else(|cause| {
            self.stop_serving(transom_channel::Error::Host(cause.to_string()).into());
            T::default()
        })
    }
}
