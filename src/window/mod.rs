//! Typed windows over the raw layer: how they are made and how they end.
//!
//! Soundness never rests on a destructor that the user could skip. Owned memory is held by the
//! window, so forgetting leaks it. Borrowed memory, exposed or awaiting a fetch, is lent only to a
//! closure scope, and each way out of a scope either completes the engine's use of the memory or
//! abandons the window, which revokes it.

mod accumulate;
mod cells;
mod endpoint;
mod epoch;
mod handle;
mod joint;
mod layout;
mod local_mut;
mod lock;
mod memory;
mod notify;
mod open;
mod operand;
mod pending;
mod scope;

use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, mem};

pub use cells::{Cell, Cells};
pub use endpoint::Endpoint;
pub use epoch::{Access, Epoch, Fence, Joint, Passive};
pub use joint::{JointEpoch, JointFence, WindowSet, fence, lock_all};
pub use layout::Layout;
pub use local_mut::LocalMut;
pub use memory::Memory;
pub use open::OpenWindow;
pub use operand::{Address, At, Displacement, Sink, Source, Target, View};
pub use pending::Pending;
pub use scope::Exposure;

use self::handle::Handle;
use crate::{Error, ErrorClass, Flavor, Hints, Plain, Result, World, raw};

/// Makes `'a` a brand: it can be neither shortened nor lengthened.
type Invariant<'a> = PhantomData<fn(&'a ()) -> &'a ()>;

/// Memory that every rank of a world exposes to the others, as elements of `T`.
///
/// [`World`] makes windows. Their methods open epochs; what needs no epoch is on [`Endpoint`],
/// to which a window dereferences. `'m` is `'static` except in [`World::with_window`].
///
/// `E` is the error type of its epochs' closures: see [`with_error`](Self::with_error).
///
/// Dropping a window gives up this rank's share without waiting, so ranks may drop their windows in
/// any order. It is freed when all have. In a panic it is abandoned instead.
#[repr(transparent)]
pub struct Window<'m, T: Plain, E = Error> {
    parts: Parts<T>,
    scope: Invariant<'m>,
    error: PhantomData<fn() -> E>,
}

/// The fields drop in this order: the window lets go of the memory, and the engine ends last.
struct Parts<T: Plain> {
    endpoint: Arc<Endpoint<T>>,
    /// Counts the handles on memory that the window has allocated.
    handle: Handle,
    _world: Arc<World>,
}

impl<T: Plain> Drop for Parts<T> {
    fn drop(&mut self) {
        // Not left to the endpoint, which a handle on its memory may keep.
        if std::thread::panicking() {
            self.endpoint.raw.abandon();
        }
        if self.endpoint.raw.check().is_ok() {
            // SAFETY: cells of other ranks are borrowed from the window, which is going.
            unsafe { self.endpoint.raw.end_sharing() };
        }
    }
}

impl World {
    /// A window over `len` new, zeroed elements on this rank. Lengths may differ between ranks and
    /// may be zero. Local peers reach it by loads and stores. Collective.
    ///
    /// ```
    /// let world = transom::init()?;
    /// let window = world.allocate::<[f32; 3]>(100)?;
    /// assert_eq!(window.local()[99].get(), [0.0; 3]);
    /// assert_eq!(window.table(), transom::TableKind::Direct);
    /// window.free()?;
    /// # Ok::<(), transom::Error>(())
    /// ```
    pub fn allocate<T: Plain>(&self, len: usize) -> Result<Window<'static, T>> {
        let (size, hints) = (size::<T>(len), self.hints_for::<T>());
        let raw = raw::Window::allocate_zeroed(self.raw(), size, unit::<T>(), &hints)?;
        Window::new(self, raw, None)
    }

    /// Like [`allocate`](Self::allocate), for ranks of one node, with each rank's elements right
    /// after the previous rank's unless the `alloc_shared_noncontig` hint is set. Reach them with
    /// [`Endpoint::shared`]. Collective.
    pub fn allocate_shared<T: Plain>(&self, len: usize) -> Result<Window<'static, T>> {
        let (size, hints) = (size::<T>(len), self.hints_for::<T>());
        let raw = raw::Window::allocate_shared(self.raw(), size, unit::<T>(), &hints)?;
        Window::new(self, raw, None)
    }

    /// A window over a `Vec`, which it takes, or over any other [`Memory`]. Collective.
    pub fn create<T: Plain>(&self, memory: impl Into<Memory<T>>) -> Result<Window<'static, T>> {
        let memory = memory.into();
        let (base, size) = (memory.as_ptr().cast(), size::<T>(memory.len()));
        // SAFETY: the endpoint keeps the memory until the window is freed or abandoned, and
        // `Memory` is only ever reached through cells.
        let raw = unsafe {
            raw::Window::create(self.raw(), base, size, unit::<T>(), &self.hints_for::<T>())
        }?;
        Window::new(self, raw, Some(memory))
    }

    /// A window with no memory, to which each rank [`attach`](Endpoint::attach)es its own.
    /// Collective.
    ///
    /// ```
    /// let world = transom::init()?;
    /// let mut window = world.create_dynamic::<u32>()?;
    /// let mine = window.attach(vec![0; 3])?;
    /// let addresses = world.allgather(mine)?;
    /// let next = (world.rank() + 1) % world.size();
    /// window.fence(|epoch| epoch.put(next, addresses[next] + 2, &[5]))?;
    /// assert_eq!(window.detach(mine)?.to_vec(), [0, 0, 5]);
    /// # Ok::<(), transom::Error>(())
    /// ```
    pub fn create_dynamic<T: Plain>(&self) -> Result<Window<'static, T>> {
        let raw = raw::Window::create_dynamic(self.raw(), &self.hints_for::<T>())?;
        Window::new(self, raw, None)
    }

    /// Exposes `memory`, on the stack or anywhere, while `body` runs, then frees the window. If
    /// `body` fails, the window is abandoned, so that the other ranks get an error too. Collective.
    ///
    /// ```
    /// let world = transom::init()?;
    /// let mut votes = [0u32; 2];
    /// world.with_window(&mut votes, |window| {
    ///     window.fence(|epoch| epoch.accumulate(world.rank(), 1, &[7], transom::Op::Sum))
    /// })?;
    /// assert_eq!(votes, [0, 7]);
    /// # Ok::<(), transom::Error>(())
    /// ```
    ///
    /// The window cannot be smuggled out of the scope:
    ///
    /// ```compile_fail,E0521
    /// let world = transom::init().unwrap();
    /// let mut outer = world.allocate::<u32>(1).unwrap();
    /// world.with_window(&mut [0u32], |window| Ok(std::mem::swap(window, &mut outer)));
    /// ```
    pub fn with_window<T: Plain, R>(
        &self,
        memory: &mut [T],
        body: impl for<'m> FnOnce(&mut Window<'m, T>) -> Result<R>,
    ) -> Result<R> {
        let (base, size) = (memory.as_mut_ptr().cast(), size_of_val(memory));
        // SAFETY: the brand keeps the window in this frame, and it is freed or abandoned before
        // the borrow ends. No peer maps the memory, so abandoning ends all access to it.
        let raw = unsafe {
            raw::Window::create_revocable(
                self.raw(),
                base,
                size,
                unit::<T>(),
                &self.hints_for::<T>(),
            )
        }?;
        let mut window = Window::new(self, raw, None)?;
        // Only a free or an abandon ends all access at once; a drop would leave the window serving.
        let endpoint = window.parts.endpoint.clone();
        let _unless_freed = Revoke(&endpoint.raw);
        let value = body(&mut window)?;
        endpoint.raw.free().map(|()| value)
    }

    fn hints_for<T>(&self) -> Hints {
        let mut hints = self.hints.clone();
        hints.minimum_alignment = hints.minimum_alignment.max(align_of::<T>());
        // SAFETY: these hints go only into windows of the safe API.
        unsafe { hints.set_element_type(std::any::type_name::<T>()) };
        hints
    }
}

/// Saturates, so that the engine refuses an overflow on every rank.
fn size<T>(len: usize) -> usize {
    len.saturating_mul(unit::<T>())
}

const fn unit<T>() -> usize {
    const { assert!(size_of::<T>() > 0, "a window's elements need a size") };
    size_of::<T>()
}

impl<'m, T: Plain, E> Window<'m, T, E> {
    fn new(world: &World, raw: raw::Window, memory: Option<Memory<T>>) -> Result<Self> {
        let world = Arc::new(world.clone());
        // SAFETY: only the window lends the endpoint out, and it keeps the world.
        let endpoint = Arc::new(unsafe { Endpoint::new(NonNull::from(&*world), raw, memory) }?);
        let parts = Parts { handle: Handle::new(endpoint.clone()), endpoint, _world: world };
        Ok(Window { parts, scope: PhantomData, error: PhantomData })
    }

    /// The same window, whose epochs' closures return the program's own error type. Local.
    ///
    /// ```
    /// type Failure = Box<dyn std::error::Error>;
    ///
    /// let mut window = transom::init()?.allocate::<u32>(1)?;
    /// window.with_error::<Failure>().fence(|epoch| Ok(epoch.put(0, 0, &["7".parse()?])?))?;
    /// assert_eq!(window.local()[0].get(), 7);
    /// # Ok::<(), Failure>(())
    /// ```
    pub fn with_error<F: From<Error> + fmt::Display>(&mut self) -> &mut Window<'m, T, F> {
        // SAFETY: a window is transparent over its parts, whatever its error type.
        unsafe { &mut *std::ptr::from_mut(self).cast() }
    }

    /// Frees the window with the other ranks, and says how that went. Collective.
    pub fn free(self) -> Result<()> {
        let handles = self.parts.handle.others(&self.raw).inspect_err(|_| self.raw.abandon())?;
        if handles == 0 {
            return self.raw.free();
        }
        let (rank, name) = (self.rank(), self.name());
        let message = format!(
            "rank {rank} cannot free window {name:?} while {handles} handles or windows use its \
             memory; drop them first"
        );
        self.abandon();
        Err(Error::new(ErrorClass::Win, message))
    }

    /// Gives the window up without waiting for anyone. The other ranks' calls on it fail. Local.
    pub fn abandon(self) {
        self.raw.abandon();
    }
}

impl<T: Plain, E> Window<'static, T, E> {
    /// A handle on this rank's memory, for instance to make a window over a
    /// [`part`](Memory::part) of it. Local.
    ///
    /// An allocated window owns its memory: dropped before such handles, it is freed with the last
    /// of them, and [`free`](Self::free) is an error while one lives.
    pub fn memory(&self) -> Memory<T> {
        match &self.parts.endpoint.memory {
            Some(memory) => memory.clone(),
            None if self.flavor() == Flavor::Dynamic => Vec::new().into(),
            None => {
                // SAFETY: the window is allocated, as a borrowing one is not `'static`, and keeps its
                // memory until its endpoint is dropped or freed, which needs every handle on it gone.
                let mut memory =
                    unsafe { Memory::new(self.base, self.len, self.parts.handle.clone()) };
                memory.is_of_window = true;
                memory
            }
        }
    }
}

impl<T: Plain, E> Deref for Window<'_, T, E> {
    type Target = Endpoint<T>;

    #[inline]
    fn deref(&self) -> &Endpoint<T> {
        &self.parts.endpoint
    }
}

impl<T: Plain, E> fmt::Debug for Window<'_, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.endpoint.fmt(f)
    }
}

/// Abandons a window unless it is told that the engine has let go of all borrowed memory.
struct Revoke<'a>(&'a raw::Window);

impl Revoke<'_> {
    /// Takes the outcome of a call that completes operations. A target's refusal of an address has
    /// still completed the rest, but after any other error some may be in flight.
    #[inline(always)]
    fn settle(self, outcome: Result<()>) -> Result<()> {
        if outcome.as_ref().err().is_none_or(|error| error.class() == ErrorClass::RmaRange) {
            mem::forget(self);
        }
        outcome
    }
}

impl Drop for Revoke<'_> {
    #[cold]
    fn drop(&mut self) {
        self.0.abandon();
    }
}
