//! The executable's global and static variables as symmetric memory.
//!
//! Writable pages are adopted into shared memory. Constants are the same on every PE, except those
//! that hold addresses, which the loader fills in: of these each PE exposes a copy.

use super::segment::Segment;
use super::{Category, Shmem};
use crate::raw::memory::executable::{self, Kind};
use crate::raw::memory::page_size;
use crate::raw::{ErrorClass, Hints, Window};
use crate::{Error, Result};
use std::ops::Range;
use std::ptr::{NonNull, with_exposed_provenance_mut};

impl Shmem {
    /// Makes the executable's statics symmetric, for [`Context::locate`](super::Context::locate).
    /// All PEs must run the same executable. Collective.
    ///
    /// # Safety
    /// The process calls this once, and no other thread writes to a static meanwhile.
    pub unsafe fn expose_globals(&self) -> Result<()> {
        let parts = executable::parts();
        let lens: Vec<usize> = parts.iter().map(|(_, range)| range.len()).collect();
        let all = self.communicator.allgather_varying(bytemuck::cast_slice(&lens))?;
        if let Some(pe) = all.iter().position(|theirs| *theirs != all[0]) {
            let message = format!("PEs 0 and {pe} run different executables, so share no globals");
            return Err(Error::new(ErrorClass::Arg, message));
        }
        for (kind, range) in parts {
            self.trace.event(Category::Memory, || format!("{kind:?} at {range:#x?} are symmetric"));
            self.segments.add(|| match kind {
                Kind::Variables => self.adopt(range),
                Kind::RelocatedConstants => self.expose_copy(range),
                Kind::Constants => Ok(Segment::constant(range.start, range.len(), self.n_pes())),
            })?;
        }
        self.barrier_all()
    }

    /// # Safety
    /// `range` is writable for ever, and no other thread writes to its pages meanwhile.
    unsafe fn adopt(&self, range: Range<usize>) -> Result<Segment> {
        let first = NonNull::new(with_exposed_provenance_mut(range.start));
        let first = first.expect("page 0 is not mapped");
        // The shared heap's library has adopted them already, if it is loaded.
        self.communicator.agree(match self.engine().is_shared(first.as_ptr(), range.len()) {
            true => Ok(()),
            false => self.engine().adopt(first, range.len()),
        })?;
        let hints = Hints::default();
        Segment::over(Window::create(&self.communicator, first.as_ptr(), range.len(), 1, &hints)?)
    }

    fn expose_copy(&self, range: Range<usize>) -> Result<Segment> {
        let mut segment = Segment::allocate(&self.communicator, range.len(), page_size())?;
        let original = with_exposed_provenance_mut::<u8>(range.start);
        for offset in 0..range.len() {
            // AddressSanitizer would stop a `memcpy` at the guard zones between constants.
            // SAFETY: both are that long, and no PE reads the copy before the closing barrier.
            unsafe { segment.local(offset).write(original.add(offset).read_volatile()) };
        }
        (segment.start, segment.writable) = (range.start, false);
        Ok(segment)
    }
}
