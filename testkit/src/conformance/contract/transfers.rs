//! One-sided transfers move the right bytes, and have done so when they say they have.
//!
//! Each rank writes the even slots of the next rank's memory and reads the odd ones, all at once.
//! It overwrites a write's buffer as soon as that is free, and sends a frame for each transfer that
//! is complete, upon which the owner checks a written slot or overwrites a read one.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;
use std::{io, mem};

use transom::Result;
use transom::raw::{Completion, Direction, Host, OneSided, RemoteKey, RemoteTransfer, racing_copy};

use super::{Watch, agree, gather, random_bytes};

const SLOTS: usize = 24;
/// Untouched bytes around each slot. They also put the slots at odd addresses.
const GAP: usize = 13;
const LONGEST_TRIED: usize = 3 << 20;

/// The ranges of the slots, and the length of the memory that holds them.
fn layout(one_sided: &dyn OneSided) -> (Vec<Range<usize>>, usize) {
    let (shortest, longest) = one_sided.lengths().into_inner();
    let (shortest, longest) = (shortest.max(1), longest.min(LONGEST_TRIED.max(shortest)));
    let mut end = 0;
    let slot = |index: usize| {
        let len = if index < 2 { longest } else { (shortest + index / 4 * 4099).min(longest) };
        end += GAP + len;
        end - len..end
    };
    ((0..SLOTS).map(slot).collect(), end + GAP)
}

/// Collective.
pub(super) fn check(host: &impl Host, one_sided: &dyn OneSided, patience: Duration) -> Result<()> {
    let (slots, len) = layout(one_sided);
    let rank = host.rank();
    let (mut memory, mut buffers) = (random_bytes(2 * rank, len), random_bytes(2 * rank + 1, len));
    let mut trial = Trial {
        host,
        one_sided,
        slots,
        len,
        memory: memory.as_mut_ptr(),
        buffers: buffers.as_mut_ptr(),
    };
    let outcome = (|| {
        // SAFETY: the memory is dropped only after `deregister`, and never after a failure.
        let key = agree(host, unsafe { one_sided.register(trial.memory, len) })?;
        let keys: Vec<RemoteKey> =
            bytemuck::pod_collect_to_vec(&gather(host, bytemuck::bytes_of(&key))?);
        agree(host, trial.run(keys[(rank + 1) % host.size()], patience))?;
        one_sided.deregister(key);
        Ok(())
    })();
    if outcome.is_err() {
        // A faulty host may use them yet.
        mem::forget((memory, buffers));
    }
    outcome
}

struct Trial<'a, H> {
    host: &'a H,
    one_sided: &'a dyn OneSided,
    slots: Vec<Range<usize>>,
    len: usize,
    /// Both have `len` bytes. A slot's buffer lies at the slot's own offset.
    memory: *mut u8,
    buffers: *mut u8,
}

fn direction(slot: usize) -> Direction {
    if slot.is_multiple_of(2) { Direction::Write } else { Direction::Read }
}

fn complain<T>(text: String) -> io::Result<T> {
    Err(io::Error::other(text))
}

impl<H: Host> Trial<'_, H> {
    fn run(&mut self, key: RemoteKey, patience: Duration) -> io::Result<()> {
        let (rank, size) = (self.host.rank(), self.host.size());
        let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
        let (own, written, read) = (
            random_bytes(2 * rank, self.len),
            random_bytes(2 * previous + 1, self.len),
            random_bytes(2 * next, self.len),
        );
        let (mut started, mut told, mut heard) = (0, 0, 0);
        let (mut is_over, mut untold) = ([false; SLOTS], VecDeque::new());
        let (mut frame, mut watch) = (Vec::new(), Watch::new(patience));
        while told < SLOTS || heard < SLOTS {
            while started < SLOTS && self.start(started, next, key)? {
                started += 1;
            }
            while let Some(completion) = self.one_sided.try_complete()? {
                let (Completion::Local(id) | Completion::Remote(id)) = completion;
                let slot = id as usize;
                if slot >= started || is_over[slot] {
                    return complain(format!("{completion:?} is of no transfer that is under way"));
                }
                is_over[slot] = completion == Completion::Remote(id);
                untold.extend(is_over[slot].then_some(slot as u8));
                if direction(slot) == Direction::Write {
                    self.overwrite(self.buffers, slot);
                } else if is_over[slot]
                    && !self.holds(self.buffers, self.slots[slot].clone(), &read)
                {
                    return complain(format!("read {slot} was reported complete without its data"));
                }
            }
            while untold.front().map_or(Ok(false), |&slot| self.host.try_send(next, &[slot]))? {
                untold.pop_front();
                told += 1;
            }
            while self.host.try_receive(&mut frame)?.is_some() {
                let slot = match frame[..] {
                    [slot] if usize::from(slot) < SLOTS => usize::from(slot),
                    _ => {
                        return complain(format!(
                            "a frame of {} bytes came that no rank sent",
                            frame.len()
                        ));
                    }
                };
                let Range { start, end } = self.slots[slot];
                if direction(slot) == Direction::Read {
                    self.overwrite(self.memory, slot);
                } else if !self.holds(self.memory, start..end, &written) {
                    return complain(format!(
                        "write {slot} was reported complete without its data, or read its buffer too late"
                    ));
                }
                if ![start - GAP..start, end..end + GAP]
                    .into_iter()
                    .all(|gap| self.holds(self.memory, gap, &own))
                {
                    return complain(format!(
                        "a write went beyond its range, near transfer {slot}"
                    ));
                }
                heard += 1;
            }
            watch.pause(self.host, started + told + heard, || {
                format!(
                    "of {SLOTS} transfers, {started} began and {} completed",
                    told + untold.len()
                )
            })?;
        }
        Ok(())
    }

    fn start(&self, slot: usize, peer: usize, key: RemoteKey) -> io::Result<bool> {
        let (offset, len) = (self.slots[slot].start, self.slots[slot].len());
        let (id, buffer) = (slot as u64, self.buffers.wrapping_add(offset));
        let transfer =
            RemoteTransfer { id, direction: direction(slot), peer, key, offset, buffer, len };
        // SAFETY: the buffers are dropped only after every transfer has completed.
        unsafe { self.one_sided.try_start(&transfer) }
    }

    fn overwrite(&self, base: *mut u8, slot: usize) {
        let Range { start, end } = self.slots[slot];
        // SAFETY: every slot lies within both allocations.
        unsafe { racing_copy(base.add(start), vec![0xee; end - start].as_ptr(), end - start) };
    }

    fn holds(&self, base: *mut u8, range: Range<usize>, expected: &[u8]) -> bool {
        let (expected, mut found) = (&expected[range.clone()], vec![0; range.len()]);
        // SAFETY: the range lies within `expected`, which is as long as both allocations.
        unsafe { racing_copy(found.as_mut_ptr(), base.add(range.start), range.len()) };
        found == expected
    }
}
