//! This rank's incomplete operations on a window, and which of them a call completes.

use super::access::Access;
use super::operation::Deferred;
use crate::state::Action;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// What a call has to complete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Due {
    All,
    /// The fetches. The other operations only give their origins back.
    Local,
    /// The same for the one operation with this number.
    Request(u32),
}

/// The operations on one target, each list in the order of the calls.
#[derive(Default)]
pub(super) struct Queue {
    gets: VecDeque<Deferred>,
    /// Accumulates keep their order, so a fetching one takes the earlier ones with it.
    updates: VecDeque<Deferred>,
    puts: VecDeque<Deferred>,
    /// How many of the first updates and puts neither fetch nor have a lent origin.
    settled: [usize; 2],
    /// How many accesses are on the target's board.
    pub published: usize,
    /// Whether a thread is issuing operations that it has taken from here.
    pub is_busy: bool,
    /// The accesses that have taken effect in the open active epoch.
    pub log: Vec<Access>,
}

pub(super) type Queues = FxHashMap<usize, Queue>;

impl Queue {
    #[inline(always)]
    pub fn push(&mut self, operation: Deferred) {
        let list = match operation.action() {
            Action::Get => &mut self.gets,
            Action::Put => &mut self.puts,
            _ => &mut self.updates,
        };
        list.push_back(operation);
    }

    pub fn iter(&self) -> impl Iterator<Item = &Deferred> + Clone {
        self.gets.iter().chain(&self.updates).chain(&self.puts)
    }

    /// Moves what must take effect to `taken`, and shows `release` the other operations that are
    /// due. Gets come first, so that a get does not see a put by luck.
    #[inline(always)]
    pub fn take(
        &mut self,
        due: Due,
        taken: &mut Vec<Deferred>,
        mut release: impl FnMut(&mut Deferred),
    ) {
        let [settled_updates, settled_puts] = &mut self.settled;
        let mut take_first = |list: &mut VecDeque<Deferred>, count: usize| {
            if !list.is_empty() {
                taken.extend(list.drain(..count.min(list.len())));
            }
        };
        match due {
            Due::All => {
                for list in [&mut self.gets, &mut self.updates, &mut self.puts] {
                    take_first(list, usize::MAX);
                }
                self.settled = [0; 2];
            }
            Due::Local => {
                take_first(&mut self.gets, usize::MAX);
                let mut unsettled = self.updates.range(*settled_updates..);
                if let Some(last) = unsettled.rposition(|update| update.action().fetches()) {
                    take_first(&mut self.updates, std::mem::take(settled_updates) + last + 1);
                }
                let updates = self.updates.range_mut(*settled_updates..);
                updates.chain(self.puts.range_mut(*settled_puts..)).for_each(release);
                self.settled = [self.updates.len(), self.puts.len()];
            }
            Due::Request(id) => {
                let find = |list: &VecDeque<Deferred>| {
                    let is_earlier =
                        |other: &Deferred| (other.access.id.wrapping_sub(id) as i32) < 0;
                    let index = list.partition_point(is_earlier);
                    list.get(index).is_some_and(|found| found.access.id == id).then_some(index)
                };
                if let Some(index) = find(&self.updates) {
                    if !self.updates[index].action().fetches() {
                        return release(&mut self.updates[index]);
                    }
                    take_first(&mut self.updates, index + 1);
                    *settled_updates = 0;
                } else if let Some(index) = find(&self.gets) {
                    taken.extend(self.gets.remove(index));
                } else if let Some(index) = find(&self.puts) {
                    release(&mut self.puts[index]);
                }
            }
        }
    }
}
