//! A breadth-first search of a graph whose vertices are dealt out to the ranks. The search owns its
//! windows, whose epochs are always open, and its helpers batch their fetches. The result is checked
//! against a serial search.
//!
//!     cargo build --release --bins --examples
//!     target/release/transom run -n 4 target/release/examples/bfs [VERTICES]

use std::collections::VecDeque;
use std::time::Instant;

use transom::{Op, OpenWindow, Result, World};

const DEGREE: usize = 3;
const UNREACHED: u32 = u32::MAX;

/// The graph is pseudo-random, so every rank knows it without storing it.
fn neighbours(vertex: usize, vertices: usize) -> impl Iterator<Item = usize> {
    let scramble = |edge: usize| (edge as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 33;
    (DEGREE * vertex..DEGREE * (vertex + 1)).map(move |edge| scramble(edge) as usize % vertices)
}

struct Search {
    world: World,
    vertices: usize,
    /// Each vertex's distance from the root. Vertex `v` is element `v / ranks` of rank `v % ranks`.
    distances: OpenWindow<u32>,
    /// This rank's vertices in the order in which they were reached, and how many those are.
    queue: OpenWindow<usize>,
    queue_len: OpenWindow<usize>,
}

impl Search {
    fn new(world: &World, vertices: usize) -> Result<Search> {
        let share = vertices.div_ceil(world.size());
        let mut distances = world.allocate(share)?;
        distances.local_mut()?.fill(UNREACHED);
        Ok(Search {
            world: world.clone(),
            vertices,
            distances: distances.into_open()?,
            queue: world.allocate(share)?.into_open()?,
            queue_len: world.allocate(1)?.into_open()?,
        })
    }

    fn owner(&self, vertex: usize) -> (usize, usize) {
        (vertex % self.world.size(), vertex / self.world.size())
    }

    /// Gives the vertices their distance, and returns those that had none.
    fn claim(&self, vertices: &[usize], distance: u32) -> Result<Vec<usize>> {
        let mut before = vec![0; vertices.len()];
        self.distances.batch(|batch| {
            for (&vertex, before) in vertices.iter().zip(&mut before) {
                let (rank, index) = self.owner(vertex);
                batch.compare_and_swap_deferred(rank, index, UNREACHED, distance, before)?;
            }
            Ok(())
        })?;
        let claimed = vertices.iter().zip(before).filter(|&(_, before)| before == UNREACHED);
        Ok(claimed.map(|(&vertex, _)| vertex).collect())
    }

    /// Appends the vertices to their owners' queues.
    fn enqueue(&self, vertices: Vec<usize>) -> Result<()> {
        let mut by_rank = vec![Vec::new(); self.world.size()];
        vertices.into_iter().for_each(|vertex| by_rank[self.owner(vertex).0].push(vertex));
        for (rank, vertices) in by_rank.iter().enumerate().filter(|(_, list)| !list.is_empty()) {
            self.queue.put(rank, self.queue_len.fetch_add(rank, 0, vertices.len())?, vertices)?;
        }
        self.queue.flush_all()
    }

    fn run(&self, root: usize) -> Result<()> {
        let rank = self.world.rank();
        let (mut found, mut expanded) = (if rank == 0 { vec![root] } else { Vec::new() }, 0);
        for distance in 0.. {
            self.enqueue(self.claim(&found, distance)?)?;
            self.world.barrier()?;
            let frontier = expanded..self.queue_len.load(rank, 0)?;
            if self.world.allreduce(frontier.len(), Op::Sum)? == 0 {
                break;
            }
            expanded = frontier.end;
            let frontier = self.queue.local()[frontier].to_vec();
            found =
                frontier.into_iter().flat_map(|vertex| neighbours(vertex, self.vertices)).collect();
        }
        Ok(())
    }
}

fn serial_distances(root: usize, vertices: usize) -> Vec<u32> {
    let (mut distances, mut queue) = (vec![UNREACHED; vertices], VecDeque::from([root]));
    distances[root] = 0;
    while let Some(vertex) = queue.pop_front() {
        for next in neighbours(vertex, vertices) {
            if distances[next] == UNREACHED {
                distances[next] = distances[vertex] + 1;
                queue.push_back(next);
            }
        }
    }
    distances
}

/// What each rank does. It panics if a distance is wrong.
pub fn search(world: &World, vertices: usize) -> Result<()> {
    let search = Search::new(world, vertices)?;
    let began = Instant::now();
    search.run(0)?;
    let time = began.elapsed();
    let expected = serial_distances(0, vertices);
    let mine = expected.iter().skip(world.rank()).step_by(world.size());
    assert!(
        mine.zip(search.distances.local().iter()).all(|(&expected, cell)| cell.get() == expected)
    );
    if world.rank() == 0 {
        let reached = expected.iter().filter(|&&distance| distance != UNREACHED).count();
        println!("reached {reached} of {vertices} vertices in {time:.2?}");
    }
    Ok(())
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let vertices = std::env::args().nth(1).map_or(Ok(1_000_000), |text| text.parse())?;
    Ok(search(&transom::init()?, std::cmp::max(vertices, 1))?)
}
