use crate::{assert_refused, on_every_route};
use std::time::Duration;
use transom::shmem::{Settings, Shmem};
use transom::{ErrorClass, Launch, Result};

#[test]
fn settings_that_are_wrong_or_differ_fail_on_every_pe() -> Result<()> {
    Launch::new(2).env("SHMEM_TRACE", "puts").run(|world| {
        assert_refused(Shmem::init(world), ErrorClass::Arg, &["SHMEM_TRACE", "puts", "rma"]);
        let symmetric_size = world.rank();
        let differing = Shmem::init_with(world, Settings { symmetric_size, ..Settings::default() });
        assert_refused(differing, ErrorClass::Arg, &["differ"]);
        Ok(())
    })
}

#[test]
fn a_pe_that_drops_out_ends_the_waits_of_the_others() -> Result<()> {
    on_every_route(|world| {
        let shmem = Shmem::init(world)?;
        let flag = shmem.allocate::<u32>(1)?;
        world.barrier()?;
        match shmem.my_pe() {
            0 => {}
            1 => assert_refused(flag.wait_until(0, |flag| flag == 1), ErrorClass::ProcAborted, &[]),
            _ => assert_refused(shmem.barrier_all(), ErrorClass::ProcAborted, &[]),
        }
        drop(shmem);
        world.barrier()
    })
}

#[test]
fn a_barrier_that_one_pe_skips_fails_against_its_finalize() -> Result<()> {
    Launch::new(2).run(|world| {
        let shmem = Shmem::init(world)?;
        let outcome = if shmem.my_pe() == 0 { shmem.finalize() } else { shmem.barrier_all() };
        assert_refused(outcome, ErrorClass::RmaSync, &["barrier", "finalize"]);
        Ok(())
    })
}

#[test]
fn a_dead_pe_stops_being_accessible() {
    let outcome = Launch::new(2).run(|world| {
        let shmem = Shmem::init(world)?;
        assert!(shmem.pe_accessible(0) && shmem.pe_accessible(1) && !shmem.pe_accessible(2));
        shmem.barrier_all()?;
        if shmem.my_pe() == 1 {
            std::process::exit(3);
        }
        while shmem.pe_accessible(1) {
            std::thread::sleep(Duration::from_millis(1));
        }
        println!("still accessible: {}", shmem.pe_accessible(0));
        Ok(())
    });
    assert_refused(
        outcome,
        ErrorClass::ProcAborted,
        &["rank 1 exited with status 3", "still accessible: true"],
    );
}
