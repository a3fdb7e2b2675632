//! Dynamic windows whose regions are many, or go away while they are in use.

use transom::raw::{self, Assertions, Level};
use transom::{ErrorClass, World};
use transom_testkit::simulation::Simulation;

use crate::on_ranks;

#[test]
fn no_store_reaches_mapped_memory_after_its_detach() {
    const LEN: usize = 1 << 20;
    on_ranks(2, |world| {
        let window = world.create_dynamic::<u8>()?.into_open()?;
        let ones = vec![1; LEN];
        for _ in 0..30 {
            let address = world.allgather(window.attach(world.alloc_mem(LEN)?)?)?;
            if world.rank() == 0 {
                window.put(1, address[1], &ones)?;
                world.send(1, 0, &[0u8])?;
                let refusal = std::iter::repeat_with(|| window.put(1, address[1], &ones))
                    .find_map(Result::err);
                assert_eq!(refusal.map(|error| error.class()), Some(ErrorClass::RmaRange));
                // A put that was sent as packets may have been refused as well.
                let _ = window.flush(1);
                world.barrier()?;
            } else {
                world.receive::<u8>(0, 0)?;
                let memory = window.detach(address[1])?;
                // A copy goes from the front to the back, so its end is the last to be written.
                memory[LEN - 1].set(0);
                world.barrier()?;
                assert_eq!(memory[LEN - 1].get(), 0);
            }
        }
        Ok(())
    });
}

/// Rank 0 reads the first word of each of rank 1's rows, forwards and backwards, while rank 1 keeps
/// attaching and detaching a region that rank 0 knows of.
fn read_a_column(world: &World, rows: usize) -> transom::Result<()> {
    let window = raw::Window::create_dynamic(world.raw(), &Default::default())?;
    let mut matrix: Vec<[usize; 4]> = (0..=rows).map(|row| [row; 4]).collect();
    let spare = matrix.as_mut_ptr().wrapping_add(rows).cast::<u8>();
    // SAFETY: the matrix outlives the window.
    let attach = |row: *mut u8| unsafe { window.attach(row, 16) };
    matrix.iter_mut().try_for_each(|row| attach(row.as_mut_ptr().cast()))?;
    let first = world.allgather(matrix.as_ptr().addr())?[1];
    window.lock_all(Assertions::NO_CHECK)?;
    if world.rank() == 0 {
        for (start, step) in [(0, 1), (rows - 1, -1)] {
            let mut column = vec![usize::MAX; rows];
            let levels = [Level { count: rows, origin_stride: 8 * step, target_stride: 32 * step }];
            let to = column.as_mut_ptr().wrapping_add(start).cast();
            // SAFETY: the column has a word for each row, and outlasts the fetch.
            window.fetch_blocking(|window| unsafe {
                window.get_strided(to, 8, &levels, 1, first + 32 * start)
            })?;
            assert!(column.into_iter().eq(0..rows));
        }
        window.notify(1, transom::Signal::Counter(0))?;
    } else {
        while window.counter(0)? == 0 {
            window.detach(spare)?;
            attach(spare)?;
        }
    }
    window.unlock_all()?;
    window.free()
}

#[test]
fn a_get_over_many_regions_ends_while_another_comes_and_goes() {
    on_ranks(2, |world| read_a_column(world, 5_000));
}

#[test]
fn a_get_over_many_regions_asks_for_them_in_few_packets() {
    let sent = Simulation::new(2, 1).run(|world| read_a_column(world, 5_000)).unwrap().sent;
    assert!(sent[0].frames < 150, "{} frames", sent[0].frames);
}
