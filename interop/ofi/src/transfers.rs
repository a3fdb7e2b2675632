//! One-sided transfers as the endpoint's RMA writes and reads.

use std::collections::VecDeque;
use std::io;

use rustc_hash::FxHashMap;
use transom_channel::{Completion, Direction, RemoteKey, RemoteTransfer};

use crate::endpoint::{Endpoint, Region};
use crate::network::{Operation, Operations, Purpose};
use crate::sys::*;

#[derive(Default)]
pub(crate) struct Transfers {
    /// By key. A provider that caches registrations may give one key several times.
    registered: FxHashMap<RemoteKey, Vec<Region>>,
    pub completions: VecDeque<io::Result<Completion>>,
}

impl Transfers {
    /// The key is the provider's, and the address that the range's first byte has for RMA.
    ///
    /// # Safety
    /// The range stays mapped until it is deregistered.
    pub unsafe fn register(
        &mut self,
        endpoint: &Endpoint,
        base: *mut u8,
        len: usize,
    ) -> io::Result<RemoteKey> {
        let region = endpoint.register(base, len, FI_REMOTE_READ | FI_REMOTE_WRITE)?;
        let key = [region.key(), if endpoint.uses_virtual_addresses() { base as u64 } else { 0 }];
        self.registered.entry(key).or_default().push(region);
        Ok(key)
    }

    pub fn deregister(&mut self, key: RemoteKey) {
        if let Some(mut regions) = self.registered.remove(&key).filter(|regions| regions.len() > 1)
        {
            regions.pop();
            self.registered.insert(key, regions);
        }
    }

    pub fn take_regions(&mut self) -> impl Iterator<Item = Region> {
        self.registered.drain().flat_map(|(_, regions)| regions)
    }
}

/// libfabric reports one completion for each operation, so a write asks for the remote one.
///
/// # Safety
/// The transfer's buffer stays valid until its operation ends or the endpoint is shut down.
pub(crate) unsafe fn try_start(
    endpoint: &Endpoint,
    operations: &mut Operations,
    transfer: &RemoteTransfer,
) -> io::Result<bool> {
    let &RemoteTransfer { id, direction, peer, key: [key, start], offset, buffer, len } = transfer;
    let is_write = direction == Direction::Write;
    let region = endpoint.register_local(buffer, len, if is_write { FI_WRITE } else { FI_READ })?;
    let mut descriptor = Region::descriptor(&region);
    let local = iovec { iov_base: buffer.cast(), iov_len: len };
    let remote = fi_rma_iov { addr: start + offset as u64, len, key };
    let start = |context| {
        let message = fi_msg_rma {
            msg_iov: &local,
            desc: &mut descriptor,
            iov_count: 1,
            addr: endpoint.peers[peer],
            rma_iov: &remote,
            rma_iov_count: 1,
            context,
            data: 0,
        };
        match is_write {
            true => fi_writemsg(
                endpoint.handle.0,
                &message,
                (FI_COMPLETION | FI_DELIVERY_COMPLETE).into(),
            ),
            false => fi_readmsg(endpoint.handle.0, &message, FI_COMPLETION.into()),
        }
    };
    let operation = Operation::new(Purpose::Transfer { id, peer }, region, Vec::new());
    Ok(operations.start("RMA", operation, start)?.is_none())
}
