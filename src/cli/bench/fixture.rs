//! A window on each kind of memory, addressed in the same way.

use std::fmt;

use clap::ValueEnum;
use transom::{Address, Cells, Displacement, LockKind, Memory, Plain, Result, Window};

use super::allocator::on_shared_heap;
use super::timing::{Bench, Outcome, Timing};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum MemoryKind {
    /// The window allocates it
    Allocate,
    /// A window over memory from alloc_mem
    #[value(alias = "alloc-mem")]
    AllocMem,
    /// A window over the heap
    Heap,
    /// Heap memory attached to a dynamic window
    Dynamic,
    /// A window over the heap, when that is SharedHeap
    #[value(alias = "shared-heap")]
    SharedHeap,
    /// SharedHeap memory attached to a dynamic window
    #[value(alias = "shared-dynamic")]
    SharedDynamic,
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&name_of(self))
    }
}

/// What the command line calls `value`.
pub fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().to_owned()
}

/// Where each rank's elements are.
pub struct Displacements<T> {
    mine: Memory<T>,
    /// Empty unless the window is dynamic.
    starts: Vec<Address<T>>,
}

impl<T: Plain> Displacements<T> {
    /// The displacement of element `index` of `rank`.
    #[inline]
    pub fn at(&self, rank: usize, index: usize) -> usize {
        self.starts.get(rank).map_or(0, |start| start.displacement()) + index * self.step()
    }

    /// From one element's displacement to the next one's.
    #[inline]
    pub fn step(&self) -> usize {
        if self.starts.is_empty() { 1 } else { size_of::<T>() }
    }

    #[inline]
    pub fn mine(&self) -> &Cells<T> {
        &self.mine
    }
}

impl Bench<'_> {
    /// A window of `len` zeroed elements a rank. Collective.
    pub fn open<T: Plain>(&self, len: usize) -> Result<(Window<'static, T>, Displacements<T>)> {
        let vector = || Memory::from(bytemuck::zeroed_vec(len));
        let heap = || match self.memory {
            MemoryKind::SharedHeap | MemoryKind::SharedDynamic => on_shared_heap(vector),
            _ => vector(),
        };
        let window = match self.memory {
            MemoryKind::Allocate => self.world.allocate(len)?,
            MemoryKind::AllocMem => self.world.create(self.world.alloc_mem(len)?)?,
            MemoryKind::Heap | MemoryKind::SharedHeap => self.world.create(heap())?,
            MemoryKind::Dynamic | MemoryKind::SharedDynamic => {
                let (window, mine) = (self.world.create_dynamic()?, heap());
                let starts = self.world.allgather(window.attach(mine.clone())?)?;
                return Ok((window, Displacements { mine, starts }));
            }
        };
        let mine = window.memory();
        Ok((window, Displacements { mine, starts: Vec::new() }))
    }

    /// Collective.
    pub fn close<T: Plain>(
        &self,
        window: Window<'_, T>,
        displacements: Displacements<T>,
    ) -> Result<()> {
        if let Some(&start) = displacements.starts.get(self.world.rank()) {
            window.detach(start)?;
        }
        drop(displacements);
        window.free()
    }

    /// Runs `check` on this rank's memory once every rank is done, and closes the window.
    /// Collective.
    pub fn conclude<T: Plain>(
        &self,
        (mut window, displacements): (Window<'_, T>, Displacements<T>),
        timing: Timing,
        check: impl FnOnce(&Cells<T>) -> bool,
    ) -> Result<Outcome> {
        self.world.barrier()?;
        let right = window
            .lock(LockKind::Exclusive, self.world.rank(), |_| Ok(check(displacements.mine())))?;
        let table = window.table();
        self.close(window, displacements)?;
        Ok(Outcome { ns: timing.ns, table, right })
    }
}
