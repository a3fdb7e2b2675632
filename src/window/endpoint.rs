//! One rank's end of a window: its memory, its attributes and its attachments.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::ptr::NonNull;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fmt, thread};

use super::handle::Handle;
use super::{Address, Cells, Memory};
use crate::{Error, ErrorClass, Flavor, Hints, Plain, Result, TableKind, World, raw};

/// What a rank can do with a window in any epoch or in none. Both [`Window`](super::Window) and
/// [`Epoch`](super::Epoch) dereference to it.
pub struct Endpoint<T: Plain> {
    pub(super) raw: ManuallyDrop<raw::Window>,
    pub(super) base: NonNull<T>,
    pub(super) len: usize,
    pub(super) memory: Option<Memory<T>>,
    attached: Mutex<BTreeMap<usize, Vec<Memory<T>>>>,
    /// The `Window` owns it. Handles on the memory keep the endpoint longer, but never look into it,
    /// and must not keep the job running.
    world: NonNull<World>,
}

// SAFETY: `base` points to window memory, which any thread may reach through cells, and `World` is `Sync`.
unsafe impl<T: Plain> Send for Endpoint<T> {}
// SAFETY: `&self` reaches `base` only through cells, and the other fields are `Sync`.
unsafe impl<T: Plain> Sync for Endpoint<T> {}

impl<T: Plain> Endpoint<T> {
    /// # Safety
    /// `world` stays valid for as long as anyone has the endpoint as such, and not only as a handle.
    pub(super) unsafe fn new(
        world: NonNull<World>,
        raw: raw::Window,
        memory: Option<Memory<T>>,
    ) -> Result<Self> {
        let (base, len) = elements(raw.base(), raw.size(), raw.rank())?;
        Ok(Endpoint {
            raw: ManuallyDrop::new(raw),
            base,
            len,
            memory,
            attached: Mutex::default(),
            world,
        })
    }

    /// This rank's memory; empty in a dynamic window. Local.
    #[inline]
    pub fn local(&self) -> &Cells<T> {
        // SAFETY: window memory lasts as long as the endpoint, even if the window is abandoned.
        unsafe { Cells::at(self.base, self.len) }
    }

    /// The memory of `rank`, for loads and stores; empty unless this process has it mapped.
    /// `None` stands for the lowest rank that has any. That rank's
    /// [`local_mut`](super::Window::local_mut) is then refused until this one's next fence or access
    /// epoch begins or ends. Local.
    pub fn shared(&self, rank: impl Into<Option<usize>>) -> Result<&Cells<T>> {
        let segment = self.raw.shared_query(rank.into())?;
        let (base, len) = elements(segment.base, segment.size, self.rank())?;
        // SAFETY: the window keeps its mappings as long as it lives.
        Ok(unsafe { Cells::at(base, len) })
    }

    /// Adds memory to this rank's dynamic window and gives its first element's address. Local.
    pub fn attach(&self, memory: impl Into<Memory<T>>) -> Result<Address<T>> {
        let memory = memory.into();
        let base = memory.as_ptr();
        let mut attached = self.attached();
        // SAFETY: the map keeps the memory until it is detached or the window ends.
        unsafe { self.raw.attach(base.cast(), size_of_val::<Cells<T>>(&memory)) }?;
        // Empty regions may share an address, and the engine detaches those first.
        let here = attached.entry(base.addr()).or_default();
        here.insert(if memory.is_empty() { here.len() } else { 0 }, memory);
        Ok(Address(base.expose_provenance(), PhantomData))
    }

    /// Takes back the memory that [`attach`](Self::attach) put at `address`. Local.
    pub fn detach(&self, address: Address<T>) -> Result<Memory<T>> {
        let mut attached = self.attached();
        self.raw.detach(std::ptr::with_exposed_provenance_mut(address.0))?;
        let mut here = attached.remove(&address.0).unwrap_or_default();
        let memory = here.pop();
        attached.extend((!here.is_empty()).then_some((address.0, here)));
        memory.ok_or_else(|| {
            let message = format!("{address:?} was attached through the raw layer");
            Error::new(ErrorClass::Base, message)
        })
    }

    fn attached(&self) -> MutexGuard<'_, BTreeMap<usize, Vec<Memory<T>>>> {
        self.attached.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Orders this thread's loads and stores of window memory before its later ones, and serves
    /// the peers. Local.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        self.raw.sync()
    }

    /// Returns when every rank has called it. It orders loads and stores but completes no
    /// operation. Collective.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.raw.barrier()
    }

    /// The ranks that share the window. Local.
    pub fn world(&self) -> &World {
        // SAFETY: `&self` comes from the window, which owns the world.
        unsafe { self.world.as_ref() }
    }

    /// This process's rank among them. Local.
    #[inline]
    pub fn rank(&self) -> usize {
        self.raw.rank()
    }

    /// The number of elements that `rank` exposes. Local.
    pub fn len_of(&self, rank: usize) -> Result<usize> {
        Ok(self.raw.size_of(rank)? / size_of::<T>())
    }

    /// How the window was made. Local.
    pub fn flavor(&self) -> Flavor {
        self.raw.flavor()
    }

    /// The function table that the window got. Local.
    pub fn table(&self) -> TableKind {
        self.raw.table()
    }

    /// Why it got that table. Local.
    pub fn table_reason(&self) -> String {
        self.raw.table_reason()
    }

    /// The name that errors call the window by. Local.
    pub fn name(&self) -> String {
        self.raw.name()
    }

    /// Names the window on this rank. Local.
    pub fn set_name(&self, name: &str) {
        self.raw.set_name(name);
    }

    /// The hints in force. Local.
    pub fn hints(&self) -> Hints {
        self.raw.hints()
    }

    /// Replaces every hint that can change after creation, so start from [`hints`](Self::hints).
    /// Collective.
    pub fn set_hints(&self, hints: &Hints) -> Result<()> {
        self.raw.set_hints(hints)
    }

    /// The same window in the raw layer. Local.
    ///
    /// # Safety
    /// Do not free it, and leave its epochs as you found them.
    pub unsafe fn raw(&self) -> &raw::Window {
        &self.raw
    }
}

/// It gives up this rank's share of the window.
impl<T: Plain> Drop for Endpoint<T> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let raw = unsafe { ManuallyDrop::take(&mut self.raw) };
        if thread::panicking() {
            raw.abandon();
        }
        let attached = mem::take(self.attached.get_mut().unwrap_or_else(PoisonError::into_inner));
        let exposed = attached.into_values().flatten().chain(self.memory.take());
        let mut handles: Vec<Handle> = exposed.map(|memory| memory.handle).collect();
        handles.iter_mut().for_each(Handle::retire);
        raw.release(move |raw| handles.iter().filter(|_| !raw.is_freed()).for_each(Handle::taint));
    }
}

impl<T: Plain> fmt::Debug for Endpoint<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window")
            .field("name", &self.name())
            .field("len", &self.len)
            .field("flavor", &self.flavor())
            .field("table", &self.table())
            .finish()
    }
}

/// A segment as elements.
fn elements<T>(base: *mut u8, size: usize, rank: usize) -> Result<(NonNull<T>, usize)> {
    match NonNull::new(base.cast::<T>()) {
        Some(base) if base.is_aligned() => Ok((base, size / size_of::<T>())),
        _ if size == 0 => Ok((NonNull::dangling(), 0)),
        _ => {
            let (name, align) = (std::any::type_name::<T>(), align_of::<T>());
            let message = format!(
                "rank {rank} finds window memory at {base:p}, but {name} needs a multiple of {align}"
            );
            Err(Error::new(ErrorClass::Type, message))
        }
    }
}
