//! All-to-all, contiguous and strided.

use super::{Bytes, collect_mail, mail};
use crate::Result;
use crate::raw::algorithms::Exchange;
use crate::shmem::mailbox::{Call, MAX_MESSAGE, Routine};
use crate::shmem::{Strides, Symmetric, Team};
use bytemuck::Pod;

impl Team<'_> {
    /// Sends the j-th block of `count` elements of `source` to PE j, where the block from PE i
    /// becomes the i-th of `dest`. Collective.
    pub fn alltoall<T: Pod>(
        &self,
        dest: Symmetric<'_, T>,
        source: Symmetric<'_, T>,
        count: usize,
    ) -> Result<()> {
        let size = count.saturating_mul(size_of::<T>());
        self.alltoall_strided::<u8>(dest.cast(), source.cast(), Strides::CONTIGUOUS, size)
    }

    /// Like [`alltoall`](Self::alltoall), for elements that lie `strides` apart. Collective.
    pub fn alltoall_strided<T: Pod>(
        &self,
        dest: Symmetric<'_, T>,
        source: Symmetric<'_, T>,
        strides: Strides,
        count: usize,
    ) -> Result<()> {
        let size = count.saturating_mul(size_of::<T>());
        self.call(Routine::Alltoall, size, &[size, strides.source], |call| {
            let (written, read) = strides.spans(count.saturating_mul(call.size()))?;
            dest.writable("alltoall")?.offset_of("alltoall", 0, written)?;
            source.offset_of("alltoall", 0, read)?;
            if size == 0 || size <= MAX_MESSAGE && strides == Strides::CONTIGUOUS {
                return by_mail(call, dest.cast(), source.cast(), size);
            }
            self.synchronize(call)?;
            let offset = source.offset + call.rank() * size * strides.source;
            self.finish_all(call.others().chain([call.rank()]).map(|pe| {
                let to = dest.as_ptr().wrapping_add(pe * count * strides.dest);
                let pe = self.members.pes.world_rank(pe);
                // SAFETY: the spans are checked, and symmetric memory outlives any request.
                unsafe {
                    source.start_get_strided(
                        to,
                        offset,
                        strides,
                        crate::shmem::Blocks { len: 1, count },
                        pe,
                    )
                }
            }))?;
            self.synchronize(call)
        })
    }
}

fn by_mail(call: &Call<'_>, dest: Bytes<'_>, source: Bytes<'_>, size: usize) -> Result<()> {
    let dest = |pe: usize| dest.part("alltoall", pe * size, size);
    let source = |pe: usize| source.part("alltoall", pe * size, size);
    call.others().try_for_each(|pe| mail(call, pe, source(pe)?))?;
    dest(call.rank())?.copy_from(source(call.rank())?)?;
    call.others().try_for_each(|pe| collect_mail(call, pe, dest(pe)?))
}
