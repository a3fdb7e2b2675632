//! Adding memory to a dynamic window, and taking it out.

use super::Window;
use crate::error::{Error, ErrorClass, Result};
use crate::path::{one_sided, region};
use crate::state::{Mapping, Region, Regions};

impl Window {
    /// `MPI_Win_attach`. Local peers reach registered memory by loads and stores. Local.
    ///
    /// # Safety
    /// As for [`create`](Self::create), until it is detached.
    pub unsafe fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        let start = base.expose_provenance();
        let end = start.checked_add(size).filter(|&end| end <= isize::MAX as usize);
        let end = end.ok_or_else(|| {
            self.label(Error::new(
                ErrorClass::Size,
                format!("no memory at {base:p} has {size} bytes"),
            ))
        })?;
        let region = Region { addresses: start..end, mapping: Mapping::Own { is_known: false } };
        self.change_regions("attach", |regions| regions.insert(region))
    }

    /// `MPI_Win_detach`. It waits for peers that are in the middle of a copy, so no operation
    /// touches the memory after it has succeeded. Local.
    pub fn detach(&self, base: *const u8) -> Result<()> {
        let is_known = self.change_regions("detach", |regions| regions.remove(base.addr()))?;
        self.labelled(one_sided::await_leases(&self.local, base.addr()))?;
        if is_known { self.labelled(region::revoke(&self.local)) } else { Ok(()) }
    }

    fn change_regions<T: Default>(
        &self,
        call: &str,
        change: impl FnOnce(&mut Regions) -> Result<T>,
    ) -> Result<T> {
        let state = self.state();
        self.labelled((|| {
            if !state.is_dynamic() {
                return Err(Error::new(
                    ErrorClass::RmaFlavor,
                    format!("{call} needs a dynamic window"),
                ));
            }
            let changed = change(&mut self.progress().protocol().served(state.id)?.regions);
            // An unchecked window reaches the memory whether or not it is on the list.
            if state.checks_attachments { changed } else { Ok(changed.unwrap_or_default()) }
        })())
    }
}
