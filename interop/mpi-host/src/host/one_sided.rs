//! The host's [`OneSided`] side, which [`crate::transfers`] carries out.

use super::{Barred, MpiHost};
use crate::transfers::LENGTHS;
use std::io;
use std::ops::RangeInclusive;
use transom_channel::{Completion, OneSided, RemoteKey, RemoteTransfer};

// SAFETY: MPI has a buffer only until its request is complete, and the target's requests are
// complete before the origin hears so. `Transfers::abandon` says what happens after a failure.
unsafe impl OneSided for MpiHost {
    fn lengths(&self) -> RangeInclusive<usize> {
        LENGTHS
    }

    unsafe fn register(&self, base: *mut u8, len: usize) -> io::Result<RemoteKey> {
        Ok(self.registry.insert(base, len))
    }

    fn deregister(&self, key: RemoteKey) {
        self.registry.remove(key);
    }

    unsafe fn try_start(&self, transfer: &RemoteTransfer) -> io::Result<bool> {
        match self.with(|_| self.traffic().transfers.try_start(transfer)) {
            Err(Barred::ForNow) => Ok(false),
            started => started?,
        }
    }

    /// Looking for frames is what tests the messages.
    fn try_complete(&self) -> io::Result<Option<Completion>> {
        self.with(|_| Ok(self.traffic().transfers.completions.pop_front())).unwrap_or(Ok(None))
    }

    fn stop(&self) {
        let _ = self.with(|_| {
            self.traffic().transfers.cancel();
            Ok(())
        });
        self.traffic().transfers.abandon();
    }
}
