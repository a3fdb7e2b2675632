//! Solves Poisson's equation on a cube by conjugate gradients. Each rank has a slab of planes. The
//! search direction lives in a window: ndarray and rayon compute on it in place, and between those
//! steps the ranks put their outermost planes into their neighbours' halos.
//!
//!     cargo build --release --bins --examples
//!     target/release/transom run -n 4 target/release/examples/cg [POINTS_A_SIDE]

use std::time::Instant;

use ndarray::{Array3, ArrayView3, ArrayViewMut3, Zip, s};
use transom::{Op, Window, World};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A slab of `planes` planes of `side` by `side` points, with a border of one point all round.
struct Slab {
    side: usize,
    first_plane: usize,
    planes: usize,
}

impl Slab {
    fn of(rank: usize, ranks: usize, side: usize) -> Slab {
        let first_plane = rank * side / ranks;
        Slab { side, first_plane, planes: (rank + 1) * side / ranks - first_plane }
    }

    fn padded(&self) -> [usize; 3] {
        [self.planes + 2, self.side + 2, self.side + 2]
    }

    fn plane_len(&self) -> usize {
        (self.side + 2).pow(2)
    }

    fn view<'a>(&self, memory: &'a mut [f64]) -> Result<ArrayViewMut3<'a, f64>> {
        Ok(ArrayViewMut3::from_shape(self.padded(), memory)?)
    }

    /// Fills the border planes from the neighbours. The cube's own border stays at zero.
    fn exchange_halos(&self, window: &mut Window<f64>) -> Result<()> {
        let (rank, ranks, len) = (window.rank(), window.world().size(), self.plane_len());
        Ok(window.fence(|epoch| {
            let plane = |index: usize| &epoch.local()[index * len..][..len];
            if rank > 0 {
                epoch.put(rank - 1, epoch.len_of(rank - 1)? - len, plane(1))?;
            }
            if rank + 1 < ranks {
                epoch.put(rank + 1, 0, plane(self.planes))?;
            }
            Ok(())
        })?)
    }
}

/// The seven-point Laplacian of a padded slab.
fn apply_operator(padded: ArrayView3<f64>, result: &mut Array3<f64>) {
    Zip::from(result).and(padded.windows([3, 3, 3])).par_for_each(|result, near| {
        let around = near[[0, 1, 1]] + near[[2, 1, 1]] + near[[1, 0, 1]] + near[[1, 2, 1]];
        *result = 6.0 * near[[1, 1, 1]] - around - near[[1, 1, 0]] - near[[1, 1, 2]];
    });
}

fn dot(world: &World, one: ArrayView3<f64>, other: ArrayView3<f64>) -> Result<f64> {
    let mine = Zip::from(one).and(other).par_fold(|| 0.0, |sum, a, b| sum + a * b, |a, b| a + b);
    Ok(world.allreduce(mine, Op::Sum)?)
}

/// What each rank does. It gives the number of iterations, and panics if the solution is wrong.
pub fn solve(world: &World, side: usize) -> Result<usize> {
    if side < world.size() {
        return Err(
            format!("{} ranks need as many planes, but the cube has {side}", world.size()).into()
        );
    }
    let slab = Slab::of(world.rank(), world.size(), side);
    let inner = s![1..=slab.planes, 1..=side, 1..=side];
    let mut direction = world.allocate::<f64>(slab.padded().iter().product())?;

    // The right-hand side is made from a known solution.
    let known = Array3::from_shape_fn([slab.planes, side, side], |(plane, row, column)| {
        ((7 * (slab.first_plane + plane) + 3 * row + column) % 11) as f64
    });
    let zeros = || Array3::zeros(known.raw_dim());
    let (mut solution, mut residual, mut product) = (zeros(), zeros(), zeros());
    slab.view(&mut direction.local_mut()?)?.slice_mut(inner).assign(&known);
    slab.exchange_halos(&mut direction)?;
    apply_operator(slab.view(&mut direction.local_mut()?)?.view(), &mut residual);
    slab.view(&mut direction.local_mut()?)?.slice_mut(inner).assign(&residual);

    let (mut norm, mut iterations) = (dot(world, residual.view(), residual.view())?, 0);
    while norm > 1e-16 {
        slab.exchange_halos(&mut direction)?;
        let mut memory = direction.local_mut()?;
        let mut padded = slab.view(&mut memory)?;
        apply_operator(padded.view(), &mut product);
        let mut direction = padded.slice_mut(inner);
        let step = norm / dot(world, direction.view(), product.view())?;
        Zip::from(&mut solution).and(&mut residual).and(&direction).and(&product).par_for_each(
            |solution, residual, direction, product| {
                *solution += step * direction;
                *residual -= step * product;
            },
        );
        let new_norm = dot(world, residual.view(), residual.view())?;
        Zip::from(&mut direction).and(&residual).par_for_each(|direction, residual| {
            *direction = residual + new_norm / norm * *direction;
        });
        (norm, iterations) = (new_norm, iterations + 1);
        assert!(iterations < 20 * side, "it does not converge");
    }
    assert!((solution - known).iter().all(|error| error.abs() < 1e-6), "the solution is wrong");
    Ok(iterations)
}

fn main() -> Result<()> {
    let world = transom::init()?;
    let side = std::env::args().nth(1).map_or(Ok(64), |text| text.parse())?;
    let began = Instant::now();
    let iterations = solve(&world, side)?;
    if world.rank() == 0 {
        println!("{side}³ points: {iterations} iterations in {:.2?}", began.elapsed());
    }
    Ok(())
}
