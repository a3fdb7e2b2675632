//! Waiting for requests and testing them.

use super::{Engine, Progress, ProtocolGuard, Wait};
use crate::error::{Error, ErrorClass, Result};
use crate::wire::{Question, Request};

/// How often the asker of a question looks at its slot before it waits in the ordinary way.
const LOOKS_AT_A_SLOT: u32 = 128;

impl Progress {
    /// Waits for an answer. A refusal stays with the window, for a later call to report.
    #[inline]
    pub fn await_request(&self, request: Request) -> Result<()> {
        self.await_then(request, |_| Ok(()))
    }

    /// Sends a peer's batch as a question, if this rank can afford to spin for the answer.
    #[inline(always)]
    pub fn try_ask(&self, protocol: &mut ProtocolGuard, peer: usize) -> Option<Question> {
        self.may_spin().then(|| protocol.try_ask(&self.channel, peer))?
    }

    /// Waits for an answer and runs `then`. If the request went as a question, it first watches that
    /// slot, and closes the question.
    #[inline(always)]
    pub fn await_answer(
        &self,
        question: Option<Question>,
        request: Request,
        then: impl Fn(&ProtocolGuard) -> Result<()>,
    ) -> Result<()> {
        let Some(question) = question else { return self.await_then(request, then) };
        let ring = question.ring(&self.channel);
        let mut looks = 0;
        let mut protocol = loop {
            looks += 1;
            if looks < LOOKS_AT_A_SLOT && !ring.is_answered(question.frame) && !self.has_frame() {
                std::hint::spin_loop();
                continue;
            }
            let mut protocol = self.protocol();
            protocol.serve();
            if looks >= LOOKS_AT_A_SLOT || protocol.fetches.is_done(request) {
                break protocol;
            }
        };
        protocol.handle(|protocol, context| protocol.end_question(context, question));
        if self.check().is_err() {
            protocol.drop_question(&self.channel, question);
        }
        if protocol.is_done(request)? {
            return then(&protocol);
        }
        drop(protocol);
        self.await_then(request, then)
    }

    #[inline(always)]
    fn await_then(
        &self,
        request: Request,
        then: impl Fn(&ProtocolGuard) -> Result<()>,
    ) -> Result<()> {
        let what = || self.describe(request);
        self.wait_for_arrival(Wait::on(&what), |protocol| match protocol.is_done(request)? {
            true => then(protocol).map(Some),
            false => {
                protocol.push_out(&self.channel);
                Ok(None)
            }
        })
    }

    fn describe(&self, request: Request) -> String {
        let protocol = self.protocol();
        let from = protocol.fetches.peer_of(request).map(|peer| format!(" from world rank {peer}"));
        let place = protocol
            .windows
            .get(&request.window)
            .map(|served| format!(" on {}", served.state.label()));
        format!("an answer or a lock{}{}", from.unwrap_or_default(), place.unwrap_or_default())
    }
}

/// Requests. They may be waited for at any time, also after their epoch or their window has ended.
impl Engine {
    /// `MPI_Wait`. Local.
    #[inline]
    pub fn wait(&self, request: Request) -> Result<()> {
        if request.is_known_done() {
            self.progress.count_poll()
        } else {
            self.wait_for_answer(request)
        }
    }

    #[inline(never)]
    pub(crate) fn wait_for_answer(&self, request: Request) -> Result<()> {
        let request = self.progress.checking.resolve(request)?;
        let (progress, mut protocol) = (&self.progress, self.progress.protocol());
        let peer = protocol.fetches.peer_of(request);
        let question = peer.and_then(|peer| progress.try_ask(&mut protocol, peer));
        drop(protocol);
        progress.await_answer(question, request, |protocol| protocol.outcome_of(request))
    }

    /// `MPI_Waitall`. Local.
    pub fn wait_all(&self, requests: &[Request]) -> Result<()> {
        requests.iter().try_for_each(|&request| self.wait(request))
    }

    /// `MPI_Waitany`: the index of a request that is done. There must be at least one. Local.
    pub fn wait_any(&self, requests: &[Request]) -> Result<usize> {
        let requests = &*self.progress.checking.resolve_all(requests)?;
        let Some(&first) = requests.first() else {
            return Err(Error::new(ErrorClass::Count, "there is no request to wait for"));
        };
        let what = || self.progress.describe(first);
        self.progress()?;
        self.progress.wait_for_arrival(Wait::on(&what), |protocol| first_done(protocol, requests))
    }

    /// `MPI_Test`. Local.
    #[inline]
    pub fn test(&self, request: Request) -> Result<bool> {
        self.test_all(&[request])
    }

    /// `MPI_Testall`. Local.
    #[inline]
    pub fn test_all(&self, requests: &[Request]) -> Result<bool> {
        if requests.iter().all(|request| request.is_known_done()) {
            return self.progress.poll_briefly().map(|()| true);
        }
        let requests = self.progress.checking.resolve_all(requests)?;
        let mut protocol = self.protocol_for_test()?;
        requests
            .iter()
            .try_fold(true, |all, &request| Ok(all && is_complete(&mut protocol, request)?))
    }

    /// `MPI_Testany`: the index of a request that is done, if there is one. Local.
    pub fn test_any(&self, requests: &[Request]) -> Result<Option<usize>> {
        let requests = &*self.progress.checking.resolve_all(requests)?;
        first_done(&mut self.protocol_for_test()?, requests)
    }

    fn protocol_for_test(&self) -> Result<ProtocolGuard<'_>> {
        self.progress()?;
        let mut protocol = self.progress.protocol();
        protocol.outbox.wake_helpers(&self.progress.channel, std::time::Instant::now(), false);
        Ok(protocol)
    }
}

fn is_complete(protocol: &mut ProtocolGuard, request: Request) -> Result<bool> {
    if request.is_known_done() {
        return Ok(true);
    }
    Ok(protocol.is_done(request)? && protocol.outcome_of(request).map(|()| true)?)
}

fn first_done(protocol: &mut ProtocolGuard, requests: &[Request]) -> Result<Option<usize>> {
    for (index, &request) in requests.iter().enumerate() {
        if is_complete(protocol, request)? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}
