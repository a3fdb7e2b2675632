//! Info objects as the engine's hints, and back.

use crate::failure::{Failure, Outcome, check};
use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use transom_mpi_host::sys::*;
use transom_window::Hints;

const ALIGNMENT: &str = "mpi_minimum_memory_alignment";
const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");
const ALL_OPS: &str =
    "cswap,max,min,sum,prod,land,band,lor,bor,lxor,bxor,minloc,maxloc,replace,no_op";

/// Keys that the host's windows report and that change nothing here, with their defaults.
const HOST_KEYS: &[(&str, &str)] = match cfg!(mpi_abi = "openmpi") {
    true => &[],
    false => &[
        ("alloc_shm", "true"),
        ("which_accumulate_ops", ALL_OPS),
        ("perf_preference", ALL_OPS),
        ("accumulate_noncontig_dtype", "true"),
        ("accumulate_max_bytes", "unlimited"),
        ("disable_shm_accumulate", "false"),
        ("coll_attach", "false"),
        ("optimized_mr", "false"),
        ("symheap_required", "false"),
    ],
};

/// A window's hints as the program has given them.
#[derive(Clone, Default)]
pub(crate) struct Info {
    pub(crate) hints: Hints,
    /// The values that were given for [`HOST_KEYS`], and for an alignment that is no power of two.
    others: Vec<(&'static str, String)>,
}

impl Info {
    /// Takes the keys that `info` has. As in the hosts, a value that makes no sense is no error: it
    /// is ignored, and shown under `TRANSOM_LOG`.
    pub(crate) unsafe fn read(&mut self, info: MPI_Info) -> Outcome {
        for_each_key(info, |key, value| {
            let refusal = self.hints.set(key, value).err();
            let mut known =
                HOST_KEYS.iter().map(|known| known.0).chain(refusal.iter().map(|_| ALIGNMENT));
            if let Some(key) = known.find(|&known| known == key) {
                self.others.retain(|other| other.0 != key);
                self.others.push((key, value.into()));
            }
            if let Some(error) = refusal {
                Failure::from(error).log("a hint is ignored");
            }
        })
    }

    /// Like [`read`](Self::read), but the hints that describe the window's creation stay.
    pub(crate) unsafe fn update(&mut self, info: MPI_Info) -> Outcome {
        let Hints { same_size, same_unit, noncontiguous, minimum_alignment, .. } = self.hints;
        self.read(info)?;
        let hints = &mut self.hints;
        (hints.same_size, hints.same_unit) = (same_size, same_unit);
        (hints.noncontiguous, hints.minimum_alignment) = (noncontiguous, minimum_alignment);
        Ok(())
    }

    /// The hints for the engine. No host holds a program to `no_locks`.
    pub(crate) fn for_engine(&self) -> Hints {
        let mut hints = self.hints.clone();
        hints.no_locks = false;
        hints
    }

    /// Makes a new info object of the host's.
    pub(crate) unsafe fn encode(&self, info: *mut MPI_Info) -> Outcome {
        let terminated = |text: &str| {
            CString::new(text).map_err(|error| Failure::new(MPI_ERR_INFO_VALUE, error))
        };
        let defaults =
            HOST_KEYS.iter().chain([&MEMORY_KINDS]).map(|&(key, value)| (key, value.into()));
        let hints = self.hints.iter().map(|(key, value)| (key, Cow::Owned(value)));
        let others = self.others.iter().map(|(key, value)| (*key, value.into()));
        check(PMPI_Info_create(info))?;
        // Open MPI refuses an empty value.
        for (key, value) in
            defaults.chain(hints).chain(others).filter(|(_, value)| !value.is_empty())
        {
            check(PMPI_Info_set(*info, terminated(key)?.as_ptr(), terminated(&value)?.as_ptr()))?;
        }
        Ok(())
    }
}

/// The alignment that `MPI_Alloc_mem` is asked for.
#[inline(always)]
pub(crate) unsafe fn alignment(info: MPI_Info) -> Outcome<usize> {
    #[inline(never)]
    unsafe fn read(info: MPI_Info) -> Outcome<usize> {
        let mut given = Info::default();
        given.read(info).map(|()| given.hints.minimum_alignment)
    }
    if info == MPI_INFO_NULL { Ok(Hints::default().minimum_alignment) } else { read(info) }
}

unsafe fn for_each_key(info: MPI_Info, mut visit: impl FnMut(&str, &str)) -> Outcome {
    if info == MPI_INFO_NULL {
        return Ok(());
    }
    let mut key = [0 as c_char; MPI_MAX_INFO_KEY as usize + 1];
    let mut value = [0 as c_char; MPI_MAX_INFO_VAL as usize + 1];
    let mut keys = 0;
    check(PMPI_Info_get_nkeys(info, &mut keys))?;
    for index in 0..keys {
        check(PMPI_Info_get_nthkey(info, index, key.as_mut_ptr()))?;
        check(PMPI_Info_get(info, key.as_ptr(), MPI_MAX_INFO_VAL, value.as_mut_ptr(), &mut 0))?;
        let [key, value] = [&key[..], &value].map(|text| CStr::from_ptr(text.as_ptr()));
        visit(&key.to_string_lossy(), &value.to_string_lossy());
    }
    Ok(())
}
