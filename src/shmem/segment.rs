//! Stretches of symmetric memory, each a window, and the table that finds one by address.
//!
//! Segments are only ever added, so the table is read without a lock, and a mapping stays valid
//! for as long as the table does.

use crate::raw::{
    Assertions, Communicator, ErrorClass, Hints, Level, Request, Rules, Window, racing_copy,
};
use crate::{Error, Result};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

/// The heap doubles as it grows, so this many outlast any memory.
const MAX_SEGMENTS: usize = 64;

pub(super) struct Segment {
    /// Where this PE's part lies.
    pub start: usize,
    pub len: usize,
    pub writable: bool,
    pub n_pes: usize,
    /// Whether every PE is reached by loads and stores.
    is_direct: bool,
    /// Constants need none: they are the same on every PE.
    window: Option<Box<Window>>,
}

impl Segment {
    /// Takes over a window that has the same size on every PE, and opens its one epoch.
    pub fn over(window: Window) -> Result<Self> {
        // SAFETY: these rules lend no origin by themselves.
        unsafe { window.check_by(Rules::OpenShmem) };
        window.lock_all(Assertions::NO_CHECK)?;
        Ok(Self {
            start: window.base().expose_provenance(),
            len: window.size(),
            writable: true,
            n_pes: window.group().size(),
            is_direct: (0..window.group().size()).all(|pe| window.is_mapped(pe)),
            window: Some(Box::new(window)),
        })
    }

    /// New memory, with unspecified contents. Collective.
    pub fn allocate(communicator: &Communicator, len: usize, alignment: usize) -> Result<Self> {
        let mut hints = Hints::default();
        hints.set("mpi_minimum_memory_alignment", &alignment.to_string())?;
        Self::over(Window::allocate(communicator, len, 1, &hints)?)
    }

    /// Memory that holds the same bytes on every PE for ever, so that this PE's part stands for all.
    pub fn constant(start: usize, len: usize, n_pes: usize) -> Self {
        Self { start, len, writable: false, n_pes, is_direct: true, window: None }
    }

    #[inline(always)]
    pub fn window(&self) -> &Window {
        self.window.as_ref().expect("constants are never written, and are read on this PE")
    }

    #[inline(always)]
    pub fn local(&self, offset: usize) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.start + offset)
    }

    /// Where a place in the part of `pe` can be loaded and stored, if anywhere.
    pub fn mapped(&self, offset: usize, pe: usize) -> Option<*mut u8> {
        let Some(window) = &self.window else { return Some(self.local(offset)) };
        let part = window.shared_query(Some(pe)).ok().filter(|part| part.size > 0)?;
        Some(part.base.wrapping_add(offset))
    }

    /// Starts a get of blocks of `len` bytes, which the one level repeats if there is one.
    ///
    /// # Safety
    /// The blocks from `offset` on are in this segment, and those at `to` are writable until the
    /// request is [finished](Self::finish) or the segment is completed.
    #[inline(always)]
    pub unsafe fn get(
        &self,
        to: *mut u8,
        len: usize,
        level: Option<Level>,
        pe: usize,
        offset: usize,
    ) -> Result<Request> {
        match (&self.window, level) {
            (Some(window), None) => window.get_bytes(to, len, pe, offset),
            (Some(window), Some(level)) => window.get_strided(to, len, &[level], pe, offset),
            (None, level) => {
                let Level { count, origin_stride, target_stride } =
                    level.unwrap_or(Level { count: 1, ..Level::default() });
                for block in 0..count as isize {
                    let from = self.local(offset).wrapping_offset(block * target_stride);
                    racing_copy(to.wrapping_offset(block * origin_stride), from, len);
                }
                Ok(Request::DONE)
            }
        }
    }

    /// Waits for a fetch. Even after an error, nothing more is written to its buffer.
    #[inline(always)]
    pub fn finish(&self, request: Request) -> Result<()> {
        if request.is_known_done() { Ok(()) } else { self.wait(request) }
    }

    #[inline(never)]
    fn wait(&self, request: Request) -> Result<()> {
        self.window().finish_fetch(request)
    }

    /// Whether what this PE does to `pe` may still be on its way when the call returns.
    #[inline(always)]
    pub fn is_asynchronous(&self, pe: usize) -> bool {
        !self.is_direct && !self.window().is_mapped(pe)
    }

    /// Sends what is batched for `pe`.
    #[inline(always)]
    pub fn dispatch(&self, pe: usize) -> Result<()> {
        if self.is_asynchronous(pe) { self.poll() } else { Ok(()) }
    }

    #[inline(never)]
    fn poll(&self) -> Result<()> {
        self.window().engine().progress()
    }

    /// Collective.
    pub fn free(&self) -> Result<()> {
        self.window.as_ref().map_or(Ok(()), |window| {
            window.unlock_all()?;
            window.free()
        })
    }
}

/// All symmetric memory of a PE, in the same order on every PE. The first is part of the heap.
pub(super) struct Segments {
    table: [OnceLock<Segment>; MAX_SEGMENTS],
    /// Whether any operation can travel as a packet.
    packets: AtomicBool,
}

impl Segments {
    pub fn new(first: Segment) -> Self {
        let packets = AtomicBool::new(!first.is_direct);
        let table = [const { OnceLock::new() }; MAX_SEGMENTS];
        table[0].get_or_init(|| first);
        Self { table, packets }
    }

    #[inline(always)]
    fn iter(&self) -> impl Iterator<Item = &Segment> {
        self.table.iter().map_while(OnceLock::get)
    }

    /// The segment with that index on every PE.
    #[inline]
    pub fn at(&self, index: usize) -> &Segment {
        self.table[index].get().expect("every PE has the same segments")
    }

    /// Adds the segment that `make` gives, unless the table is full.
    pub fn add(&self, make: impl FnOnce() -> Result<Segment>) -> Result<&Segment> {
        let Some(entry) = self.table.get(self.iter().count()) else {
            let message = format!("symmetric memory is already in {MAX_SEGMENTS} parts, the limit");
            return Err(Error::new(ErrorClass::NoMem, message));
        };
        let segment = make()?;
        if !segment.is_direct {
            self.packets.store(true, Ordering::Relaxed);
        }
        Ok(entry.get_or_init(|| segment))
    }

    /// The segment that holds all of a range, and the range's offset in it.
    #[inline(always)]
    pub fn find(&self, address: usize, len: usize) -> Option<(&Segment, usize)> {
        let holds = |segment: &&Segment| address.wrapping_sub(segment.start) < segment.len;
        let segment = self.iter().find(holds)?;
        let offset = address - segment.start;
        (len <= segment.len - offset).then_some((segment, offset))
    }

    #[inline(always)]
    pub fn order(&self) -> Result<()> {
        // With loads and stores alone, one window's fence orders the accesses to all.
        if self.packets.load(Ordering::Relaxed) {
            self.order_packets()
        } else {
            self.at(0).window().order()
        }
    }

    /// A window orders only its own operations, so those on several have to be completed.
    #[inline(never)]
    fn order_packets(&self) -> Result<()> {
        match self.table[1].get() {
            None => self.at(0).window().order().and_then(|()| self.at(0).poll()),
            Some(_) => self.flush_each(),
        }
    }

    #[inline(always)]
    pub fn complete(&self) -> Result<()> {
        match self.table[0].get() {
            // The fence in one window's flush completes the loads and stores to all.
            Some(first) if !self.packets.load(Ordering::Relaxed) => first.window().flush_all(),
            _ => self.flush_each(),
        }
    }

    pub fn complete_on(&self, pe: usize) -> Result<()> {
        self.windows().try_for_each(|window| window.flush(pe))
    }

    #[inline(never)]
    fn flush_each(&self) -> Result<()> {
        self.windows().try_for_each(Window::flush_all)
    }

    fn windows(&self) -> impl Iterator<Item = &Window> {
        self.iter().filter_map(|segment| segment.window.as_deref())
    }

    /// Serves all windows until `ready` says yes, a PE gives up, or all PEs wait for each other.
    #[inline]
    pub fn wait_until(&self, what: &str, ready: impl FnMut() -> bool) -> Result<()> {
        self.at(0).window().wait_for_peers(what, ready)
    }

    /// Collective.
    pub fn free(&self) -> Result<()> {
        self.iter().try_for_each(Segment::free)
    }
}
