//! Counting who can reach a piece of memory, so as to know when it may become a slice.

use std::sync::Arc;

use transom_sync::Handles;

use crate::{Result, raw};

/// Keeps memory alive. Clones are counted together.
pub(super) struct Handle {
    // This drops first, so that the last count to go finds the owner unshared.
    owner: Arc<dyn Send + Sync>,
    count: Count,
}

/// One handle's part in the count.
struct Count {
    handles: Arc<Handles>,
    is_retired: bool,
}

impl Handle {
    pub fn new(owner: Arc<dyn Send + Sync>) -> Self {
        Self { owner, count: Count::among(Arc::default()) }
    }

    /// Notes that its window has been dropped, so it goes by itself when the peers have done so too.
    pub fn retire(&mut self) {
        if !std::mem::replace(&mut self.count.is_retired, true) {
            self.count.handles.retire();
        }
    }

    pub fn taint(&self) {
        self.count.handles.taint();
    }

    /// How many other handles are in use. If there are none, it waits until the retired ones are gone.
    #[inline]
    pub fn others(&self, window: &raw::Window) -> Result<usize> {
        let handles = &self.count.handles;
        let others = handles.others();
        if others.in_use == 0 && others.retired > 0 {
            let what = "other ranks to drop a window over the same memory";
            window.wait_for_peers(what, || handles.others().retired == 0)?;
        }
        Ok(others.in_use)
    }

    /// Whether nothing reaches the memory except through this handle.
    #[inline]
    pub fn is_sole(&self, window: &raw::Window) -> Result<bool> {
        Ok(self.others(window)? == 0 && !self.count.handles.others().is_tainted)
    }
}

impl Clone for Handle {
    fn clone(&self) -> Self {
        Self { owner: self.owner.clone(), count: Count::among(self.count.handles.clone()) }
    }
}

impl Count {
    fn among(handles: Arc<Handles>) -> Self {
        handles.add();
        Self { handles, is_retired: false }
    }
}

impl Drop for Count {
    fn drop(&mut self) {
        self.handles.remove(self.is_retired);
    }
}
