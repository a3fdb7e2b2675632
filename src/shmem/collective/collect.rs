//! Collect and fcollect. Every PE first tells every other about its part.

use super::Bytes;
use super::tree::Tree;
use crate::Result;
use crate::raw::algorithms::Exchange;
use crate::raw::{Request, racing_copy};
use crate::shmem::mailbox::{Call, MAX_MESSAGE, Routine};
use crate::shmem::{Algorithm, Symmetric, Team};
use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::ops::Range;

/// Where a PE has its part. A short part follows this in the same message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Place {
    segment: usize,
    offset: usize,
    len: usize,
}

struct Part<'s> {
    /// Where it goes in the destination.
    at: usize,
    /// Where its PE has it.
    source: Bytes<'s>,
    /// Its bytes, if they are here already.
    enclosed: *const u8,
}

impl Team<'_> {
    /// Joins the PEs' sources, in their order, at the start of `dest` on every PE, and returns how
    /// many elements that is. The sources may differ in length: this is both collect and fcollect.
    /// Collective.
    pub fn collect<T: Pod>(
        &self,
        dest: Symmetric<'_, T>,
        source: Symmetric<'_, T>,
    ) -> Result<usize> {
        Ok(self.collect_bytes(dest.cast(), source.cast())? / size_of::<T>())
    }

    fn collect_bytes(&self, dest: Bytes<'_>, source: Bytes<'_>) -> Result<usize> {
        self.call(Routine::Collect, source.len(), &[], |call| {
            self.tell_others(call, source)?;
            let mut parts = SmallVec::<[Part<'_>; 8]>::new();
            let mut total = 0;
            for pe in 0..call.size() {
                let (source, enclosed) = match pe == call.rank() {
                    true => (source, source.as_ptr().cast_const()),
                    false => self.hear_from(call, pe)?,
                };
                dest.writable("collect")?.offset_of("collect", total, source.len())?;
                parts.push(Part { at: total, source, enclosed });
                total += source.len();
            }
            match self.shmem.settings.collect {
                Algorithm::Tree => self.gather_and_broadcast(call, dest.slice(0..total)?, &parts),
                _ => self.take_from_each(call, dest, &parts),
            }?;
            Ok(total)
        })
    }

    fn encloses(&self, source: Bytes<'_>) -> bool {
        self.shmem.settings.collect == Algorithm::Auto
            && source.len() <= MAX_MESSAGE - size_of::<Place>()
    }

    fn tell_others(&self, call: &Call<'_>, source: Bytes<'_>) -> Result<()> {
        let segment = self.shmem.segments.index_of(source.segment);
        let place = Place { segment, offset: source.offset, len: source.len() };
        let enclosed = if self.encloses(source) { source.len() } else { 0 };
        let mut buffer = MaybeUninit::<[u8; MAX_MESSAGE]>::uninit();
        let message = buffer.as_mut_ptr().cast::<u8>();
        // SAFETY: the place and what is enclosed fit in the buffer, and only they are sent.
        unsafe {
            message.cast::<Place>().write_unaligned(place);
            racing_copy(message.add(size_of::<Place>()), source.as_ptr(), enclosed);
            call.others()
                .try_for_each(|pe| call.send_from(pe, message, size_of::<Place>() + enclosed))
        }
    }

    fn hear_from(&self, call: &Call<'_>, pe: usize) -> Result<(Bytes<'_>, *const u8)> {
        let (message, _) = call.receive_in_place(pe)?;
        let mut place = Place::zeroed();
        // SAFETY: a slot is longer than a place.
        unsafe { racing_copy((&raw mut place).cast(), message, size_of::<Place>()) };
        let segment = self.shmem.segments.at(place.segment);
        let whole = Symmetric::new(self.shmem.context(), segment, 0, segment.len);
        Ok((
            whole.part("collect", place.offset, place.len)?,
            message.wrapping_add(size_of::<Place>()),
        ))
    }

    fn take_from_each(&self, call: &Call<'_>, dest: Bytes<'_>, parts: &[Part<'_>]) -> Result<()> {
        self.finish_all([call.rank()].into_iter().chain(call.others()).map(|pe| {
            let Part { at, source, enclosed } = parts[pe];
            if !self.encloses(source) {
                return self.start_pull(dest, at, source, pe);
            }
            // SAFETY: the destination is checked, and a slot holds that many bytes.
            unsafe { racing_copy(dest.as_ptr().add(at), enclosed, source.len()) };
            Ok(Request::DONE)
        }))?;
        if parts.iter().all(|part| self.encloses(part.source)) {
            Ok(())
        } else {
            self.synchronize(call)
        }
    }

    /// Gathers up a tree, in which every subtree's parts are adjacent, and broadcasts down it.
    fn gather_and_broadcast(
        &self,
        call: &Call<'_>,
        dest: Bytes<'_>,
        parts: &[Part<'_>],
    ) -> Result<()> {
        let start = |pe: usize| parts.get(pe).map_or(dest.len(), |part| part.at);
        let range_of = |pes: Range<usize>| start(pes.start)..start(pes.end);
        let (tree, me) = (Tree::new(call.rank(), call.size(), false, 0), call.rank());
        dest.slice(range_of(me..me + 1))?.copy_from(parts[me].source)?;
        for child in tree.children() {
            call.receive(child, &mut [])?;
            let range = range_of(tree.subtree(child));
            self.pull(dest, range.start, dest.slice(range)?, child)?;
        }
        tree.parent().map_or(Ok(()), |parent| call.send(parent, &[]))?;
        self.pass_down(call, tree, dest, dest, false)
    }
}
