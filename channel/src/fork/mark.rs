//! Tells a forked child from its parent without a system call, by a page that the kernel wipes in
//! the child.

use memmap2::MmapMut;

use crate::memory_file::mapping_error;
use crate::{Error, Result, machine};

pub(crate) struct ForkMark(MmapMut);

impl ForkMark {
    pub(crate) fn new() -> Result<Self> {
        let len = machine::page_size();
        let mut page = MmapMut::map_anon(len).map_err(|cause| mapping_error(len, cause))?;
        // SAFETY: the page is ours, and is only ever read by the volatile load below.
        let advised =
            unsafe { libc::madvise(page.as_mut_ptr().cast(), len, libc::MADV_WIPEONFORK) };
        nix::Error::result(advised).map_err(|cause| Error::system("guard against fork", cause))?;
        page[0] = 1;
        Ok(Self(page))
    }

    #[inline]
    pub(crate) fn is_child(&self) -> bool {
        // SAFETY: the page stays mapped, in a child too.
        unsafe { self.0.as_ptr().read_volatile() == 0 }
    }
}
