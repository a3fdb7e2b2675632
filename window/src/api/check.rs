//! What the checking table has to be told beyond its entries.

use super::Window;
use crate::collective::Call;
use crate::error::Result;
use crate::path::LocalWindow;
use crate::table::{Checker, Rules};
use crate::wire::Request;

/// The checking mode. With `TRANSOM_CHECK` off these calls change nothing.
impl Window {
    /// Says whose rules the program follows on this window. Local.
    ///
    /// # Safety
    /// With [`Rules::Mpi`], every origin buffer stays readable until its operation is complete.
    pub unsafe fn check_by(&self, rules: Rules) {
        self.checker.as_ref().inspect(|checker| checker.set_rules(rules));
    }

    /// Runs `issue`, which starts one operation whose origin the program must leave alone until it is
    /// complete. The checking table watches that origin until a flush or the wait for the request
    /// that this returns. One-sided.
    ///
    /// # Safety
    /// The origin stays readable until then.
    #[inline(always)]
    pub unsafe fn lending<E>(
        &self,
        issue: impl FnOnce() -> std::result::Result<Request, E>,
    ) -> std::result::Result<Request, E> {
        self.checker.as_ref().inspect(|checker| checker.begin_lending());
        let outcome = issue();
        match self.checker.as_ref().and_then(|checker| checker.end_lending()) {
            Some(request) => outcome.map(|_| request),
            None => outcome,
        }
    }
}

impl Window {
    /// Runs `tell` if the window is checked.
    #[inline(always)]
    pub(super) fn tell_checker(
        &self,
        tell: impl FnOnce(&Checker, &LocalWindow) -> Result<()>,
    ) -> Result<()> {
        self.checker.as_ref().map_or(Ok(()), |checker| tell(checker, &self.local))
    }

    /// [`meet`](Self::meet) with the checking table's steps before and after it.
    #[cold]
    pub(super) fn meet_checked(
        &self,
        checker: &Checker,
        call: Call,
        fenced: &[&Self],
    ) -> Result<()> {
        let checked =
            fenced.iter().filter_map(|window| Some((&**window.checker.as_ref()?, &window.local)));
        let checked: Vec<_> = checked.collect();
        if checked.is_empty() || call == Call::Free {
            return self.meet(call, fenced);
        }
        let begun = checker.begin_fence(&self.local, call, &checked)?;
        begun.map_err(|error| self.table.fail_barrier(&self.local, error))?;
        self.meet(call, fenced)?;
        checked.iter().for_each(|(checker, window)| checker.end_fence(window));
        Ok(())
    }
}
