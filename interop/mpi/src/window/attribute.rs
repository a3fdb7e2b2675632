//! A window's attributes: the five predefined ones and the program's own.

use super::handle::Slot;
use super::keyval::{self, Value};
use crate::failure::{Outcome, output};
use crate::lock::Lock;
use std::ffi::{c_int, c_void};
use transom_mpi_host::sys::*;
use transom_window::{self as raw, Flavor};

pub(crate) struct Attributes {
    slot: Slot,
    base: *mut u8,
    // C gets pointers to these.
    size: MPI_Aint,
    unit: c_int,
    flavor: c_int,
    model: c_int,
    /// In the order in which they were set. Never locked while a callback runs.
    own: Lock<Vec<(c_int, Value)>>,
}

/// An attribute as C sees it, and as Fortran does.
pub(crate) type Found = (*mut c_void, MPI_Aint);

impl Attributes {
    pub(super) fn new(window: &raw::Window, slot: Slot) -> Self {
        Self {
            slot,
            base: window.base(),
            size: window.size() as MPI_Aint,
            unit: window.unit().try_into().unwrap_or(MPI_UNDEFINED),
            flavor: match window.flavor() {
                Flavor::Create => MPI_WIN_FLAVOR_CREATE,
                Flavor::Allocate => MPI_WIN_FLAVOR_ALLOCATE,
                Flavor::Shared => MPI_WIN_FLAVOR_SHARED,
                Flavor::Dynamic => MPI_WIN_FLAVOR_DYNAMIC,
            },
            model: MPI_WIN_UNIFIED,
            own: Lock::default(),
        }
    }

    fn own(&self, key: c_int) -> Option<Value> {
        self.own.lock().iter().find(|entry| entry.0 == key).map(|entry| entry.1.clone())
    }

    /// Stores in `value` what `pick` makes of the attribute, if the window has it, and says in `flag` whether it has.
    pub(crate) unsafe fn get<T>(
        &self,
        key: c_int,
        value: *mut T,
        flag: *mut c_int,
        pick: fn(Found) -> T,
    ) -> Outcome {
        fn integer<T: Copy + Into<MPI_Aint>>(field: &T) -> Option<Found> {
            Some((std::ptr::from_ref(field).cast_mut().cast(), (*field).into()))
        }
        let (value, flag) = (output(value, "value")?, output(flag, "flag")?);
        let found = match key {
            MPI_WIN_BASE => Some((self.base.cast(), self.base as MPI_Aint)),
            MPI_WIN_SIZE => integer(&self.size),
            MPI_WIN_DISP_UNIT => integer(&self.unit),
            MPI_WIN_CREATE_FLAVOR => integer(&self.flavor),
            MPI_WIN_MODEL => integer(&self.model),
            _ => match self.own(key) {
                Some(value) => Some((value.for_c(), value.for_fortran())),
                None => keyval::check(key).map(|()| None)?,
            },
        };
        flag.write(found.is_some().into());
        if let Some(found) = found {
            value.write(pick(found));
        }
        Ok(())
    }

    pub(crate) fn set(&self, key: c_int, value: Value) -> Outcome {
        // The new attribute takes over the old one's reference to the keyval.
        if !self.remove(key)? {
            keyval::retain(key)?;
        }
        self.own.lock().push((key, value));
        Ok(())
    }

    pub(super) fn delete(&self, key: c_int) -> Outcome {
        if self.remove(key)? { keyval::release(key) } else { keyval::check(key) }
    }

    /// Says whether there was such an attribute. If its callback fails, it stays.
    #[inline]
    fn remove(&self, key: c_int) -> Outcome<bool> {
        let Some(value) = self.own(key) else { return Ok(false) };
        keyval::delete(key, self.slot, &value)?;
        let mut own = self.own.lock();
        Ok(own.iter().position(|entry| entry.0 == key).map(|index| own.remove(index)).is_some())
    }

    /// Newest first.
    pub(super) fn delete_all(&self) -> Outcome {
        let newest = || self.own.lock().last().map(|entry| entry.0);
        while let Some(key) = newest() {
            self.delete(key)?;
        }
        Ok(())
    }
}
