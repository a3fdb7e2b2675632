//! Creating and freeing windows, and the choice, alike on all ranks, of whose each one is.

use super::handle::Slot;
use super::object::{self, Window};
use crate::failure::{Failure, Outcome, output, unsigned};
use crate::group::{self, HostGroup};
use crate::info::Info;
use crate::interpose::Call;
use crate::runtime::{self, Declined};
use std::ffi::{c_int, c_void};
use transom_mpi_host::sys::*;
use transom_window::{self as raw, Communicator, Flavor, Hints, TableKind, Tolerance};

const SMALLEST_PAGE: usize = 4096;

/// Where a new window's memory comes from.
#[derive(Clone, Copy)]
enum Memory {
    Given(*mut c_void),
    /// These two hold the place for the address.
    Allocated(*mut *mut c_void),
    Shared(*mut *mut c_void),
    Dynamic,
}

/// The arguments of a creating call.
struct Arguments {
    memory: Memory,
    size: MPI_Aint,
    unit: i64,
    info: MPI_Info,
    comm: MPI_Comm,
    win: *mut MPI_Win,
}

replace! {
    fn Win_create and Win_create_c(base: *mut c_void, size: MPI_Aint, unit: Count, info: MPI_Info, comm: MPI_Comm,
                                   win: *mut MPI_Win) |call| {
        create(&call, &Arguments { memory: Memory::Given(base), size, unit: unit.into(), info, comm, win })
    }

    fn Win_allocate and Win_allocate_c(size: MPI_Aint, unit: Count, info: MPI_Info, comm: MPI_Comm,
                                       base: *mut *mut c_void, win: *mut MPI_Win) |call| {
        create(&call, &Arguments { memory: Memory::Allocated(base), size, unit: unit.into(), info, comm, win })
    }

    fn Win_allocate_shared and Win_allocate_shared_c(size: MPI_Aint, unit: Count, info: MPI_Info, comm: MPI_Comm,
                                                     base: *mut *mut c_void, win: *mut MPI_Win) |call| {
        create(&call, &Arguments { memory: Memory::Shared(base), size, unit: unit.into(), info, comm, win })
    }

    fn Win_create_dynamic(info: MPI_Info, comm: MPI_Comm, win: *mut MPI_Win) |call| {
        create(&call, &Arguments { memory: Memory::Dynamic, size: 0, unit: 1, info, comm, win })
    }

    fn Win_free(win: *mut MPI_Win) |call| {
        if let Err(failure) = output(win, "window") {
            return failure.raise(call.name);
        }
        let Some(slot) = Slot::of(*win) else { return call.host() };
        let code = call.on(*win, |window| {
            window.attributes.delete_all()?;
            Ok(window.raw.free()?)
        });
        if code == MPI_SUCCESS {
            object::remove(slot);
            *win = MPI_WIN_NULL;
        }
        code
    }
}

unsafe fn create(call: &Call<impl Fn() -> c_int>, arguments: &Arguments) -> c_int {
    let outcome = match arguments.choose_engine() {
        Ok(Ok(comm)) => arguments.create_in(comm),
        Ok(Err(reason)) => {
            let code = call.host();
            if code == MPI_SUCCESS {
                runtime::note_host_window(call.name, arguments.comm, reason);
            }
            return code;
        }
        Err(failure) => Err(failure),
    };
    outcome.map_or_else(|failure| failure.raise_on(arguments.comm, call.name), |()| MPI_SUCCESS)
}

/// What the host's own windows of this flavor let pass, as `tests/differential` finds it.
fn tolerance(flavor: Flavor) -> Tolerance {
    match flavor {
        _ if !cfg!(mpi_abi = "openmpi") => Tolerance::UNLOCKED_TARGETS | Tolerance::TRUNCATION,
        Flavor::Allocate | Flavor::Shared => Tolerance::OPEN_FREE | Tolerance::NO_EPOCHS,
        Flavor::Create | Flavor::Dynamic => Tolerance::OPEN_FREE | Tolerance::TRUNCATION,
    }
}

impl Arguments {
    /// The engine's communicator for the window, unless that is left to the host. Collective.
    unsafe fn choose_engine<'a>(&self) -> Outcome<Result<&'a Communicator, Declined>> {
        let runtime = match runtime::open() {
            Ok(runtime) => runtime,
            Err(reason) => return Ok(Err(reason)),
        };
        Ok(match (group::communicator(runtime, self.comm)?, runtime.declines_generic) {
            (Ok(comm), Some(reason)) if !self.would_be_direct(comm)? => Err(reason),
            (choice, _) => choice,
        })
    }

    /// Collective.
    fn would_be_direct(&self, comm: &Communicator) -> Outcome<bool> {
        let engine = comm.engine();
        Ok(match self.memory {
            _ if engine.settings().route == raw::Route::Messages => false,
            Memory::Allocated(_) | Memory::Shared(_) => true,
            Memory::Dynamic => false,
            Memory::Given(base) => {
                let is_shared = self.size <= 0 || engine.is_shared(base.cast(), self.size as usize);
                !comm.allgather(&[is_shared.into()])?.contains(&0)
            }
        })
    }

    unsafe fn create_in(&self, comm: &Communicator) -> Outcome {
        let mut info = Info::default();
        let prepared = (|| {
            info.read(self.info)?;
            Outcome::Ok((self.check()?, HostGroup::of(self.comm)?, Slot::reserve()?))
        })();
        let ((size, unit), group, slot) = prepared.inspect_err(|_| {
            // The other ranks are inside the engine's collective, which a unit of 0 fails for all.
            let _ = self.open(comm, 0, 0, Hints::default());
        })?;
        let mut raw =
            self.open(comm, size, unit, info.for_engine()).inspect_err(|_| slot.release())?;
        raw.tolerate(tolerance(raw.flavor()));
        raw.check_by(raw::Rules::Mpi);
        if raw.table() == TableKind::Generic {
            runtime::install_hook(comm.engine());
        }
        if let Memory::Allocated(base) | Memory::Shared(base) = self.memory {
            *base = raw.base().cast();
        }
        Window::insert(raw, slot, group, info);
        *self.win = slot.handle();
        Ok(())
    }

    /// Gives the size and the displacement unit.
    unsafe fn check(&self) -> Outcome<(usize, usize)> {
        output(self.win, "window")?;
        let size = unsigned(self.size, "size", MPI_ERR_SIZE)?;
        match self.memory {
            Memory::Allocated(base) | Memory::Shared(base) => _ = output(base, "address")?,
            // Open MPI takes it for `MPI_BOTTOM`, so that displacements are addresses.
            Memory::Given(base) if base.is_null() && size > 0 && !cfg!(mpi_abi = "openmpi") => {
                let problem = format_args!("the base is null, with a size of {size}");
                return Err(Failure::new(MPI_ERR_BASE, problem));
            }
            _ => {}
        }
        Ok((size, unsigned(self.unit, "displacement unit", MPI_ERR_DISP)?))
    }

    unsafe fn open(
        &self,
        comm: &Communicator,
        size: usize,
        unit: usize,
        mut hints: Hints,
    ) -> raw::Result<raw::Window> {
        // The hosts lay the ranks' parts end to end from the start of a page, or each on pages of
        // its own, and programs rely on the alignment that follows from that.
        let page = raw::memory::page_size();
        let starts_a_page = comm.rank() == 0 || hints.noncontiguous;
        let alignment = if starts_a_page { page } else { 1 << (size | page).trailing_zeros() };
        if alignment >= SMALLEST_PAGE {
            hints.minimum_alignment = hints.minimum_alignment.max(alignment);
        }
        match self.memory {
            Memory::Given(base) => raw::Window::create(comm, base.cast(), size, unit, &hints),
            Memory::Allocated(_) => raw::Window::allocate(comm, size, unit, &hints),
            Memory::Shared(_) => raw::Window::allocate_shared(comm, size, unit, &hints),
            // A dynamic window has no unit to fail by.
            Memory::Dynamic if unit == 0 => raw::Window::allocate(comm, size, unit, &hints),
            Memory::Dynamic if cfg!(mpi_abi = "openmpi") => {
                raw::Window::create_dynamic(comm, &hints)
            }
            // MPICH and its derivatives do not check what is attached.
            Memory::Dynamic => raw::Window::create_dynamic_unchecked(comm, &hints),
        }
    }
}
