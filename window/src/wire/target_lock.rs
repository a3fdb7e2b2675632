//! The target's side of a lock asked for by packet: it takes the node's lock words on the origin's
//! behalf, so that local and remote origins exclude each other.

use super::handler::{Context, Fault};
use super::packet::Incoming;
use super::{Header, Kind, Protocol};
use transom_sync::{Claimant, LockTable, Want};

/// A lock request that could not be granted yet.
pub(super) struct WaitingLock {
    pub window: u64,
    source: usize,
    want: Want,
    claimant: Claimant,
    flags: u8,
    /// When a try is refused, on the host's clock.
    deadline: u64,
    token: u64,
    piggybacked: Vec<u8>,
}

impl Protocol {
    pub(super) fn handle_lock(
        &mut self,
        context: Context,
        source: usize,
        packet: &Incoming,
    ) -> Result<(), Fault> {
        let Header { subject: window, offset, flags, detail, .. } = packet.header;
        let Some(served) = self.windows.get(&window) else {
            return self.refuse_unknown(context, source, packet);
        };
        let want = match detail[0] {
            0 => Want::Shared(served.state.own),
            1 => Want::Exclusive(served.state.own),
            2 => Want::All,
            _ => return Err("names no kind of lock".into()),
        };
        let is_waiting =
            |waiting: &WaitingLock| waiting.window == window && waiting.source == source;
        if served.granted.contains_key(&source) || self.waiting_locks.iter().any(is_waiting) {
            return Err("asks for a lock twice".into());
        }
        let now = context.channel.host().clock();
        let claimant = Claimant::new(want, now);
        let mut request = WaitingLock {
            window,
            source,
            want,
            claimant,
            flags,
            deadline: if flags & Header::TRY != 0 { now.saturating_add(offset) } else { u64::MAX },
            token: packet.token,
            piggybacked: Vec::new(),
        };
        if !self.try_answer(context, &mut request, packet.data, now)? {
            self.waiting_locks.push(WaitingLock { piggybacked: packet.data.to_vec(), ..request });
        }
        Ok(())
    }

    pub(super) fn handle_unlock(
        &mut self,
        context: Context,
        source: usize,
        packet: &Incoming,
    ) -> Result<(), Fault> {
        let Some(served) = self.windows.get_mut(&packet.header.subject) else {
            return self.refuse_unknown(context, source, packet);
        };
        served
            .state
            .unlock(served.granted.remove(&source).ok_or("releases a lock that it does not hold")?);
        self.answer(context, source, packet.token, &[]);
        Ok(())
    }

    /// Whether every waiting request is for a lock that someone holds, and has no deadline.
    pub(super) fn are_waiting_locks_taken(&self) -> bool {
        self.waiting_locks.iter().all(|request| {
            let served = self.windows.get(&request.window);
            request.deadline == u64::MAX
                && served.is_some_and(|served| served.state.holders(request.want).is_some())
        })
    }

    /// Grants the waiting locks that have become free, oldest first. True if there was one.
    pub(super) fn retry_waiting_locks(&mut self, context: Context) -> crate::Result<bool> {
        let (now, count) = (context.channel.host().clock(), self.waiting_locks.len());
        for mut request in std::mem::take(&mut self.waiting_locks) {
            let piggybacked = std::mem::take(&mut request.piggybacked);
            let is_answered = self.try_answer(context, &mut request, &piggybacked, now);
            if !is_answered.map_err(|fault| fault.blame(request.source))? {
                self.waiting_locks.push(WaitingLock { piggybacked, ..request });
            }
        }
        Ok(self.waiting_locks.len() < count)
    }

    /// Grants a lock if it is free, or refuses it if its time is up. False if it has to wait.
    fn try_answer(
        &mut self,
        context: Context,
        request: &mut WaitingLock,
        piggybacked: &[u8],
        now: u64,
    ) -> Result<bool, Fault> {
        let &mut WaitingLock { window, source, want, flags, deadline, token, .. } = request;
        let state = self.served(window)?.state.clone();
        let claim = &state.gate().claim;
        // A last try must not fail merely to be fair, and a claim must not stall the rank that it waits for.
        let may_attempt = request.claimant.may_attempt(claim, now)
            || now >= deadline
            || flags & Header::HOLDS_OTHERS != 0;
        if !may_attempt || state.holders(want).is_some() || !state.try_lock(want, source as u32) {
            if now >= deadline {
                request.claimant.withdraw(claim);
                self.answer(context, source, token, &[0]);
            } else {
                state.expect_wake();
            }
            return Ok(now >= deadline);
        }
        request.claimant.withdraw(claim);
        let may_piggyback = |kind| {
            matches!(
                kind,
                Kind::Notify
                    | Kind::Put
                    | Kind::Get
                    | Kind::PutList
                    | Kind::AccumulateList
                    | Kind::GetList
                    | Kind::Signal
                    | Kind::Accumulate
                    | Kind::FetchAccumulate
                    | Kind::CompareSwap
            )
        };
        self.handle_packets(context, source, piggybacked, &may_piggyback)?;
        if flags & Header::THEN_UNLOCK != 0 {
            state.unlock(want);
        } else {
            self.served(window)?.granted.insert(source, want);
        }
        self.answer(context, source, token, if flags & Header::TRY != 0 { &[1] } else { &[] });
        Ok(true)
    }
}
