//! Broadcast.

use super::tree::Tree;
use super::{Bytes, collect_mail, mail};
use crate::Result;
use crate::raw::algorithms::Exchange;
use crate::shmem::mailbox::{Call, MAX_MESSAGE, Routine};
use crate::shmem::{Algorithm, Symmetric, Team};
use bytemuck::Pod;

/// Up to this many PEs, one that deals with all others beats a tree.
const LINEAR_PES: usize = 8;

impl Team<'_> {
    /// Copies the `source` of the team's PE `root` to the start of `dest` on every PE. Collective.
    pub fn broadcast<T: Pod>(
        &self,
        dest: Symmetric<'_, T>,
        source: Symmetric<'_, T>,
        root: usize,
    ) -> Result<()> {
        self.broadcast_bytes(dest.cast(), source.cast(), root, true)
    }

    /// Like [`broadcast`](Self::broadcast), but the root's `dest` stays as it is. Collective.
    pub fn broadcast_to_others<T: Pod>(
        &self,
        dest: Symmetric<'_, T>,
        source: Symmetric<'_, T>,
        root: usize,
    ) -> Result<()> {
        self.broadcast_bytes(dest.cast(), source.cast(), root, false)
    }

    fn broadcast_bytes(
        &self,
        dest: Bytes<'_>,
        source: Bytes<'_>,
        root: usize,
        to_root: bool,
    ) -> Result<()> {
        let size = source.len();
        self.call(Routine::Broadcast, size, &[size, root], |call| {
            self.check_pe("broadcast", root)?;
            let dest = dest.writable("broadcast")?.part("broadcast", 0, size)?;
            let linear = match self.shmem.settings.broadcast {
                // Local peers read a large source side by side, at no cost to the root.
                Algorithm::Auto => {
                    call.size() <= LINEAR_PES || self.members.on_one_node && size > MAX_MESSAGE
                }
                algorithm => algorithm == Algorithm::Linear,
            };
            let tree = Tree::new(call.rank(), call.size(), linear, root);
            self.pass_down(call, tree, dest, source, to_root)
        })
    }

    /// `dest` and `source` have the same length.
    pub(super) fn pass_down(
        &self,
        call: &Call<'_>,
        tree: Tree,
        dest: Bytes<'_>,
        source: Bytes<'_>,
        to_root: bool,
    ) -> Result<()> {
        let by_mail = source.len() <= MAX_MESSAGE;
        let copy_at = |pe: usize| if pe == tree.root { source } else { dest };
        match tree.parent() {
            Some(parent) if by_mail => collect_mail(call, parent, dest)?,
            Some(parent) => {
                call.receive(parent, &mut [])?;
                self.pull(dest, 0, copy_at(parent), parent)?;
                call.send(parent, &[])?;
            }
            None => {}
        }
        for child in tree.children() {
            if by_mail { mail(call, child, copy_at(call.rank())) } else { call.send(child, &[]) }?;
        }
        if to_root && call.rank() == tree.root && dest.as_ptr() != source.as_ptr() {
            dest.copy_from(source)?;
        }
        tree.children().filter(|_| !by_mail).try_for_each(|child| call.receive(child, &mut []))
    }
}
