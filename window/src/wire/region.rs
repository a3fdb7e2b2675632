//! The target's side of a dynamic window: telling an origin which regions are attached.

use super::handler::{Context, Fault};
use super::packet::Incoming;
use super::{MAX_DATA, Protocol};
use bytemuck::{Pod, Zeroable};
use transom_channel::Location;

/// One region in the answer to `FindRegions`. Unused entries have no addresses.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct RegionAnswer {
    pub start: u64,
    pub end: u64,
    /// Of no length unless local peers can map the region.
    pub location: Location,
}

impl RegionAnswer {
    /// The most that one packet asks for.
    pub const MOST: usize = MAX_DATA / size_of::<Self>();
}

impl Protocol {
    pub(super) fn handle_find_regions(
        &mut self,
        context: Context,
        source: usize,
        packet: &Incoming,
    ) -> Result<(), Fault> {
        let count = usize::from(u16::from_le_bytes(packet.header.detail));
        if !(1..=RegionAnswer::MOST).contains(&count) {
            return Err("asks for no regions or too many".into());
        }
        if !self.windows.contains_key(&packet.header.subject) {
            return self.refuse_unknown(context, source, packet);
        }
        let served = self.served(packet.header.subject)?;
        let address = packet.header.offset as usize;
        let mut answer = vec![RegionAnswer::zeroed(); count];
        if !served.state.checks_attachments && served.regions.holding(address).is_none() {
            let gap = served.regions.gap_around(address);
            (answer[0].start, answer[0].end) = (gap.start as u64, gap.end as u64);
        } else {
            for (entry, region) in answer.iter_mut().zip(served.regions.disclose(address, count)) {
                let location = context.channel.arena().locate(region.start as _, region.len());
                (entry.start, entry.end) = (region.start as u64, region.end as u64);
                entry.location = location.unwrap_or_default();
            }
        }
        self.answer(context, source, packet.token, bytemuck::cast_slice(&answer));
        Ok(())
    }
}
