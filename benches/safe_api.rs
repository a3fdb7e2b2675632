//! What the forms of the safe API cost beside each other, on two ranks.
//!
//!     cargo bench --bench safe_api
//!     TRANSOM_RANKS_PER_NODE=1 cargo bench --bench safe_api

use std::hint::black_box;
use std::time::{Duration, Instant};

use ndarray::{ArrayView3, ArrayViewMut3, Zip, s};
use transom::{Cells, Launch, Op, Result, World};

type Form<'a> = (&'a str, &'a mut dyn FnMut() -> Result<()>);

/// Prints each form's median time for one call, taking the forms in turn.
fn compare(world: &World, title: &str, forms: &mut [Form]) -> Result<()> {
    const ROUNDS: usize = 11;
    let mut times = vec![Vec::new(); forms.len()];
    let mut calls = vec![1u32; forms.len()];
    for _ in 0..ROUNDS {
        for (index, (_, call)) in forms.iter_mut().enumerate() {
            let time = loop {
                world.barrier()?;
                let began = Instant::now();
                (0..calls[index]).try_for_each(|_| call())?;
                let time = world.allreduce(began.elapsed().as_secs_f64(), Op::Max)?;
                if time >= Duration::from_millis(5).as_secs_f64() {
                    break time;
                }
                calls[index] *= 2;
            };
            times[index].push(1e9 * time / f64::from(calls[index]));
        }
    }
    for ((name, _), times) in forms.iter().zip(&mut times).filter(|_| world.rank() == 0) {
        times.sort_by(f64::total_cmp);
        println!("{title:28} {name:24} {:12.1} ns", times[ROUNDS / 2]);
    }
    Ok(())
}

/// The arithmetic of one iteration of `examples/cg.rs`, on a padded cube.
fn solver_step(side: usize, direction: &mut [f64], product: &mut [f64]) {
    let padded = ArrayView3::from_shape([side + 2; 3], &*direction).expect("a padded cube");
    let mut product = ArrayViewMut3::from_shape([side; 3], product).expect("a cube");
    Zip::from(&mut product).and(padded.windows([3; 3])).for_each(|product, near| {
        let around = near[[0, 1, 1]] + near[[2, 1, 1]] + near[[1, 0, 1]] + near[[1, 2, 1]];
        *product = 6.0 * near[[1, 1, 1]] - around - near[[1, 1, 0]] - near[[1, 1, 2]];
    });
    let mut padded = ArrayViewMut3::from_shape([side + 2; 3], direction).expect("a padded cube");
    padded.slice_mut(s![1..=side, 1..=side, 1..=side]).scaled_add(-1e-6, &product);
}

fn solver(world: &World, side: usize) -> Result<()> {
    let len = (side + 2).pow(3);
    let (mut vector, mut window) = (vec![1.0; len], world.allocate::<f64>(len)?);
    window.local_mut()?.fill(1.0);
    let product = std::cell::RefCell::new(vec![0.0; side.pow(3)]);
    let step =
        |direction: &mut [f64]| solver_step(side, black_box(direction), &mut product.borrow_mut());
    compare(
        world,
        &format!("solver step, {side}^3"),
        &mut [
            ("Vec", &mut || {
                step(&mut vector);
                Ok(())
            }),
            ("local_mut", &mut || window.local_mut().map(|mut slice| step(&mut slice))),
        ],
    )
}

fn axpy(world: &World, len: usize) -> Result<()> {
    let (x, mut vector) = (vec![1.0f32; len], vec![0.0; len]);
    let (mut sliced, celled) = (world.allocate::<f32>(len)?, world.allocate::<f32>(len)?);
    let on_slice = |y: &mut [f32]| black_box(y).iter_mut().zip(&x).for_each(|(y, x)| *y += 0.5 * x);
    let on_cells = |y: &Cells<f32>| y.iter().zip(&x).for_each(|(y, x)| y.set(y.get() + 0.5 * x));
    compare(
        world,
        &format!("axpy, {len} f32"),
        &mut [
            ("Vec", &mut || {
                on_slice(&mut vector);
                Ok(())
            }),
            ("local_mut", &mut || sliced.local_mut().map(|mut slice| on_slice(&mut slice))),
            ("cells", &mut || {
                on_cells(celled.local());
                Ok(())
            }),
        ],
    )
}

fn epochs(world: &World) -> Result<()> {
    const CALLS: usize = 100;
    let peer = 1 - world.rank();
    let (mut scoped, stored) =
        (world.allocate::<u64>(CALLS)?, world.allocate::<u64>(CALLS)?.into_open()?);
    compare(
        world,
        "100 fetch_add",
        &mut [
            ("in a closure", &mut || {
                scoped.lock_all_lazily(|epoch| {
                    (0..CALLS).try_for_each(|at| epoch.fetch_add(peer, at, 1).map(drop))
                })
            }),
            ("on an OpenWindow", &mut || {
                (0..CALLS).try_for_each(|at| stored.fetch_add(peer, at, 1).map(drop))
            }),
            ("in a batch", &mut || {
                let mut old = [0; CALLS];
                stored.batch(|batch| {
                    old.iter_mut().enumerate().try_for_each(|(at, old)| {
                        batch.fetch_and_op_deferred(peer, at, 1, old, Op::Sum).map(drop)
                    })
                })
            }),
        ],
    )?;
    let make = || (0..4).map(|_| world.allocate::<u64>(1)).collect::<Result<Vec<_>>>();
    let (mut apart, mut together) = (make()?, make()?);
    compare(
        world,
        "put and fence, 4 windows",
        &mut [
            ("one by one", &mut || {
                apart
                    .iter_mut()
                    .try_for_each(|window| window.fence(|epoch| epoch.put(peer, 0, &[1])))
            }),
            ("together", &mut || {
                let windows: Vec<_> = together.iter_mut().collect();
                transom::fence(windows, |epochs, _| {
                    epochs.iter().try_for_each(|epoch| epoch.put(peer, 0, &[1]))
                })
            }),
        ],
    )
}

fn main() -> Result<()> {
    Launch::new(2).bind(transom::Bind::Cores).run(|world| {
        [16, 64, 160].into_iter().try_for_each(|side| solver(world, side))?;
        [1_000, 1_000_000].into_iter().try_for_each(|len| axpy(world, len))?;
        epochs(world)
    })
}
