//! PMIx, which Open MPI's `mpiexec` and `srun --mpi=pmix` speak, through its client library.

use std::ffi::{CStr, CString};
use std::{env, io, ptr};

use super::Protocol;
use crate::sys::*;

struct Pmix {
    own: pmix_proc_t,
}

pub(super) fn is_offered() -> bool {
    env::var_os("PMIX_NAMESPACE").is_some()
}

fn check(call: &str, status: pmix_status_t) -> io::Result<()> {
    if status == PMIX_SUCCESS as pmix_status_t {
        return Ok(());
    }
    // SAFETY: it gives a static string for any status.
    let text = unsafe { CStr::from_ptr(PMIx_Error_string(status)) };
    Err(io::Error::other(format!("{call} failed: {}", text.to_string_lossy())))
}

/// Gives this rank's number, the number of ranks, and the connection.
pub(super) fn connect() -> io::Result<(usize, usize, Box<dyn Protocol>)> {
    let mut pmix = Pmix { own: pmix_proc_t::default() };
    // SAFETY: it fills in the name, and gets no attributes.
    check("PMIx_Init", unsafe { PMIx_Init(&mut pmix.own, ptr::null_mut(), 0) })?;
    let key = CStr::from_bytes_with_nul(PMIX_JOB_SIZE).expect("a C string");
    // SAFETY: the value has the type that was asked for.
    let size = unsafe { pmix.value(TRANSOM_EVERY_RANK, key, PMIX_UINT32)?.data.uint32 };
    Ok((pmix.own.rank as usize, size as usize, Box::new(pmix)))
}

impl Pmix {
    /// The caller owns what the value points to.
    fn value(&self, rank: pmix_rank_t, key: &CStr, kind: u32) -> io::Result<pmix_value_t> {
        let (owner, mut place) = (pmix_proc_t { rank, ..self.own }, ptr::null_mut());
        // SAFETY: after a success `place` holds a value from `malloc`, which is the caller's.
        let value = unsafe {
            check("PMIx_Get", PMIx_Get(&owner, key.as_ptr(), ptr::null(), 0, &mut place))?;
            let value = place.read();
            libc::free(place.cast());
            value
        };
        let other_type = || io::Error::other(format!("PMIx has another type of value for {key:?}"));
        (u32::from(value.type_) == kind).then_some(value).ok_or_else(other_type)
    }
}

impl Protocol for Pmix {
    fn put(&mut self, key: &str, value: &str) -> io::Result<()> {
        let (key, text) = (CString::new(key)?, CString::new(value)?);
        let mut value = pmix_value_t { type_: PMIX_STRING as _, ..Default::default() };
        value.data.string = text.as_ptr().cast_mut();
        // SAFETY: PMIx copies both strings.
        check("PMIx_Put", unsafe { PMIx_Put(PMIX_GLOBAL as _, key.as_ptr(), &mut value) })
    }

    fn barrier(&mut self) -> io::Result<()> {
        let mut collect = pmix_info_t::default();
        collect.key.iter_mut().zip(PMIX_COLLECT_DATA).for_each(|(to, &from)| *to = from as _);
        (collect.value.type_, collect.value.data.flag) = (PMIX_BOOL as _, true);
        // SAFETY: no list of processes means the whole job, and there is one attribute.
        unsafe {
            check("PMIx_Commit", PMIx_Commit())?;
            check("PMIx_Fence", PMIx_Fence(ptr::null(), 0, &collect, 1))
        }
    }

    fn get(&mut self, rank: usize, key: &str) -> io::Result<String> {
        let value = self.value(rank as pmix_rank_t, &CString::new(key)?, PMIX_STRING)?;
        // SAFETY: the value is a string from `malloc` that `put` made not empty, and is ours.
        unsafe {
            let text = CStr::from_ptr(value.data.string).to_string_lossy().into_owned();
            libc::free(value.data.string.cast());
            Ok(text)
        }
    }

    fn abort(&mut self, status: i32) {
        // SAFETY: no list of processes means the whole job.
        unsafe { PMIx_Abort(status, c"a rank ended the job".as_ptr(), ptr::null_mut(), 0) };
    }

    fn finalize(&mut self) {
        // SAFETY: it matches the one `PMIx_Init`.
        unsafe { PMIx_Finalize(ptr::null(), 0) };
    }

    /// The library's progress thread.
    fn threads(&self) -> usize {
        1
    }
}
