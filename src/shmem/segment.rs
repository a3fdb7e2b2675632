//! Stretches of symmetric memory, each a window, and the table that finds one by address.
//!
//! A PE whose part is mapped here is reached by loads and stores, any other through the window.
//! Segments are only ever added, so the table is read without a lock, and a mapping stays valid
//! for as long as the table does.

use crate::raw::{
    Assertions, Communicator, ErrorClass, Hints, Request, TableKind, Window, racing_copy,
};
use crate::{Error, Result};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering, fence};

/// The heap doubles as it grows, so this many outlast any memory.
const MAX_SEGMENTS: usize = 64;

pub(super) struct Segment {
    /// Where this PE's part lies.
    pub start: usize,
    pub len: usize,
    pub writable: bool,
    /// Where each PE's part is mapped here, or 0.
    mapped: Box<[usize]>,
    /// Constants need none: they are the same on every PE.
    window: Option<Box<Window>>,
}

impl Segment {
    /// Takes over a window that has the same size on every PE, and opens its one epoch.
    pub fn over(window: Window) -> Result<Self> {
        window.lock_all(Assertions::NO_CHECK)?;
        let mapped = (0..window.group().size()).map(|pe| {
            let part = window.shared_query(Some(pe))?;
            Ok(if part.size == 0 { 0 } else { part.base.expose_provenance() })
        });
        Ok(Self {
            start: window.base().expose_provenance(),
            len: window.size(),
            writable: true,
            mapped: mapped.collect::<Result<_>>()?,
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
        Self { start, len, writable: false, mapped: vec![start; n_pes].into(), window: None }
    }

    #[inline(always)]
    pub fn n_pes(&self) -> usize {
        self.mapped.len()
    }

    #[inline(always)]
    pub fn window(&self) -> &Window {
        self.window.as_ref().expect("constants are mapped on every PE, and never written")
    }

    #[inline(always)]
    pub fn local(&self, offset: usize) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.start + offset)
    }

    /// Where a place in the part of `pe` can be loaded and stored, if anywhere.
    #[inline(always)]
    pub fn mapped(&self, offset: usize, pe: usize) -> Option<*mut u8> {
        let base = self.mapped[pe];
        (base != 0).then(|| std::ptr::with_exposed_provenance_mut(base + offset))
    }

    /// # Safety
    /// `from` is readable for `len` bytes, and as many from `offset` on are in this writable segment.
    #[inline(always)]
    pub unsafe fn put(&self, offset: usize, from: *const u8, len: usize, pe: usize) -> Result<()> {
        // SAFETY: by the caller's promise, since every PE's part is as long as this one's.
        unsafe {
            let Some(to) = self.mapped(offset, pe) else {
                return self.put_by_packet(offset, from, len, pe);
            };
            racing_copy(to, from, len);
        }
        Ok(())
    }

    #[inline(never)]
    unsafe fn put_by_packet(
        &self,
        at: usize,
        from: *const u8,
        len: usize,
        pe: usize,
    ) -> Result<()> {
        // SAFETY: as for `put`.
        unsafe { self.window().put_bytes(from, len, pe, at) }
    }

    /// # Safety
    /// `len` bytes from `offset` on are in this segment, and `to` is writable for as many until the
    /// request is [finished](Self::finish) or the segment is completed.
    #[inline(always)]
    pub unsafe fn get(&self, to: *mut u8, offset: usize, len: usize, pe: usize) -> Result<Request> {
        // SAFETY: by the caller's promise, since every PE's part is as long as this one's.
        unsafe {
            let Some(from) = self.mapped(offset, pe) else {
                return self.get_by_packet(to, offset, len, pe);
            };
            racing_copy(to, from, len);
        }
        transom_sync::after_signal();
        Ok(Request::DONE)
    }

    #[inline(never)]
    unsafe fn get_by_packet(
        &self,
        to: *mut u8,
        at: usize,
        len: usize,
        pe: usize,
    ) -> Result<Request> {
        // SAFETY: as for `get`.
        unsafe { self.window().get_bytes(to, len, pe, at) }
    }

    /// Waits for a fetch. Even after an error, nothing more is written to its buffer.
    #[inline(always)]
    pub fn finish(&self, request: Request) -> Result<()> {
        if request.is_known_done() { Ok(()) } else { self.wait(request) }
    }

    #[inline(never)]
    fn wait(&self, request: Request) -> Result<()> {
        self.window().engine().wait(request).inspect_err(|_| self.window().abandon())
    }

    /// Sends what is batched for `pe`: a program may compute, or spin, right after a blocking put.
    #[inline(always)]
    pub fn dispatch(&self, pe: usize) -> Result<()> {
        if self.mapped[pe] == 0 { self.poll() } else { Ok(()) }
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
    pub fn new() -> Self {
        Self { table: [const { OnceLock::new() }; MAX_SEGMENTS], packets: AtomicBool::new(false) }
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

    pub fn index_of(&self, segment: &Segment) -> usize {
        self.iter()
            .position(|known| std::ptr::eq(known, segment))
            .expect("a handle of another Shmem")
    }

    /// Adds the segment that `make` gives, unless the table is full.
    pub fn add(&self, make: impl FnOnce() -> Result<Segment>) -> Result<&Segment> {
        let Some(entry) = self.table.get(self.iter().count()) else {
            let message = format!("symmetric memory is already in {MAX_SEGMENTS} parts, the limit");
            return Err(Error::new(ErrorClass::NoMem, message));
        };
        let segment = make()?;
        if segment.window.as_ref().is_some_and(|window| window.table() == TableKind::Generic) {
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
        fence(Ordering::Release);
        if self.packets.load(Ordering::Relaxed) { self.flush_each() } else { Ok(()) }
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

    /// Serves all windows until `ready` says yes, or a PE gives up.
    #[inline]
    pub fn wait_until(&self, what: &str, ready: impl FnMut() -> bool) -> Result<()> {
        self.at(0).window().wait_until(what, None, ready).map(drop)
    }

    /// Collective.
    pub fn free(&self) -> Result<()> {
        self.iter().try_for_each(Segment::free)
    }
}
