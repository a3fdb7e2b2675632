//! Detaching a region that a peer has mapped.

use crate::detach::{Detaches, RegionAccess};
use crate::harness::{Memory, Model, spin_until};

#[derive(Default)]
struct Region {
    detaches: Detaches,
    access: RegionAccess,
    memory: Memory,
}

impl Region {
    /// Writes the region, if the list in which it was found is still good.
    fn try_put(&self) {
        if self.access.try_begin() {
            if self.detaches.read() == 0 {
                self.memory.increment();
            }
            self.access.end();
        }
    }
}

#[test]
fn no_store_reaches_a_region_after_its_detach() {
    Model::of(2).run(|region: &Region, rank| {
        if rank == 0 {
            region.try_put();
            region.try_put();
        } else {
            region.detaches.raise();
            if let Some(access) = region.access.current() {
                spin_until(|| region.access.has_ended(access));
            }
            region.memory.write(0);
        }
    });
}

#[test]
fn the_threads_of_an_origin_take_turns() {
    Model::of(2).run(|region: &Region, _| region.try_put());
}
