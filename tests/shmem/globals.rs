use crate::{assert_refused, launched, next, previous};
use std::sync::atomic::{AtomicU64, Ordering};
use transom::shmem::{Shmem, Symmetric};
use transom::{ErrorClass, Result};

static INITIALISED: AtomicU64 = AtomicU64::new(40);
static ZEROED: [AtomicU64; 100_000] = [const { AtomicU64::new(0) }; 100_000];
static CONSTANT: u64 = 77;
/// The loader fills this in, differently on each PE.
static RELOCATED: &u64 = &CONSTANT;

fn handle<T>(shmem: &Shmem, variable: *const T) -> Result<Symmetric<'_, u64>> {
    // SAFETY: only atomics are written.
    unsafe { shmem.context().locate(variable.cast(), 1) }
}

#[test]
fn statics_are_symmetric_once_exposed_and_constants_are_read_only() -> Result<()> {
    launched(|shmem| {
        assert_refused(handle(shmem, &INITIALISED), ErrorClass::Base, &["not symmetric"]);
        INITIALISED.fetch_add(shmem.my_pe() as u64, Ordering::Relaxed);
        // SAFETY: this is the one call, and the harness's other thread only waits.
        unsafe { shmem.expose_globals() }?;
        let (me, pe) = (shmem.my_pe() as u64, next(shmem));
        assert_eq!(handle(shmem, &INITIALISED)?.fetch_add(0, 100, pe)?, 40 + pe as u64);
        handle(shmem, &ZEROED[99_999])?.put_one(0, me + 1, pe)?;
        let address = shmem.allocate::<u64>(1)?;
        assert_eq!(INITIALISED.load(Ordering::Relaxed), 140 + me);
        assert_eq!(ZEROED[99_999].load(Ordering::Relaxed), previous(shmem) as u64 + 1);

        address.write(0, &[(&raw const *RELOCATED).addr() as u64])?;
        shmem.barrier_all()?;
        let (constant, relocated) = (handle(shmem, &CONSTANT)?, handle(shmem, &RELOCATED)?);
        assert_eq!((constant.get_one(0, pe)?, constant.fetch(0, pe)?), (77, 77));
        assert_eq!(relocated.get_one(0, pe)?, address.get_one(0, pe)?);
        assert_refused(constant.put_one(0, 1, pe), ErrorClass::Base, &["put", "read-only"]);
        assert_refused(relocated.add(0, 1, pe), ErrorClass::Base, &["read-only"]);
        Ok(())
    })
}
