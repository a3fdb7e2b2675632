//! A flush's answer in the very slot of the ring that carried the flush.
//!
//! Such an answer keeps its place among the frames from its target. The origin tags its question
//! with the count of frames that it has had from there, and the target answers in the slot only if
//! it has sent no others. And the origin looks at the slot before it handles any frame.

use super::handler::Context;
use super::{Protocol, Request};
use crate::Result;
use transom_channel::Channel;
use transom_sync::{Ring, Sent};

/// After this many frames from its target a question is withdrawn, long before its tag could wrap.
const MOST_FRAMES: u16 = 1024;
/// The most bytes that the target may have to move first. With more, the origin would stop
/// watching the slot before the answer came.
const MOST_WORK: usize = 8 << 10;

/// A rank has at most one open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Question {
    peer: usize,
    pub frame: Sent,
    /// What the frame's last packet asks for.
    request: Request,
    tag: u16,
}

impl Question {
    /// The ring that has its slot.
    #[inline(always)]
    pub fn ring(self, channel: &Channel) -> &Ring<'_> {
        channel.local_peer(self.peer).expect("only local peers are asked").inbox()
    }
}

impl Protocol {
    /// Sends the batch for a local peer as a question, if it suits. The caller must then
    /// [`end_question`](Self::end_question) before it waits for another rank in any other way.
    #[inline(always)]
    pub fn try_ask(&mut self, channel: &Channel, to: usize) -> Option<Question> {
        let peer = self.outbox.peer(to);
        let (request, tag) = (peer.last, peer.popped);
        let is_quick = peer.owed + peer.last_len <= MOST_WORK;
        if self.question.is_some() || !is_quick || request.is_known_done() || to == channel.rank() {
            return None;
        }
        let frame = self.outbox.try_ask(channel, to, request, tag)?;
        self.question = Some(Question { peer: to, frame, request, tag });
        self.question
    }

    /// Handles the open question's answer, if it has come. True if it had.
    #[inline(always)]
    pub(super) fn take_answer(&mut self, context: Context) -> Result<bool> {
        let Some(Question { peer, tag, .. }) = self.question else { return Ok(false) };
        let is_old = self.outbox.peer(peer).popped.wrapping_sub(tag) >= MOST_FRAMES;
        self.settle_question(context, is_old)
    }

    /// Closes `question` if it is still open. Its answer, unless it has come, then comes as a frame.
    #[inline(always)]
    pub fn end_question(&mut self, context: Context, question: Question) -> Result<bool> {
        if self.question == Some(question) {
            self.settle_question(context, true)
        } else {
            Ok(false)
        }
    }

    /// Closes `question` without handling its answer, as an engine that has failed must.
    #[cold]
    pub fn drop_question(&mut self, channel: &Channel, question: Question) {
        if self.question.take_if(|open| *open == question).is_some() {
            // SAFETY: the question was this rank's until now.
            unsafe { question.ring(channel).let_go() };
        }
    }

    #[inline(always)]
    fn settle_question(&mut self, context: Context, must_close: bool) -> Result<bool> {
        let Some(question @ Question { peer, frame, request, .. }) = self.question else {
            return Ok(false);
        };
        let ring = question.ring(context.channel);
        // A target that has answered by a frame has finished with the slot.
        if must_close && !self.fetches.is_done(request) {
            ring.withdraw(frame);
        }
        // SAFETY: the question is this rank's, and it is closed only below.
        let answer = unsafe { ring.answer(frame) };
        let handled = answer.map(|answer| self.handle_packets(context, peer, answer, &|_| true));
        if must_close || handled.is_some() {
            self.question = None;
            // SAFETY: the question is this rank's.
            unsafe { ring.let_go() };
        }
        Ok(handled.transpose().map_err(|fault| fault.blame(peer))?.is_some())
    }
}
