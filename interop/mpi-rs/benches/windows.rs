//! Times mpi-rs's own windows beside Transom's on mpi-rs: `cargo bench -p transom-mpi-rs`.
//!
//! mpi-rs's windows always use TCP. Transom is timed on one node, and between two pretended
//! nodes, where it uses that same TCP.

#[allow(dead_code)]
#[path = "../../../src/cli/bench"]
mod bench {
    pub mod allocator;
    pub mod fixture;
    pub mod timing;
    pub mod yardstick;
}
#[path = "../tests/launch/mod.rs"]
mod launch;

use bench::fixture::MemoryKind;
use bench::timing::{Bench, Outcome};
use bench::yardstick;
use mpi::collective::SystemOperation;
use mpi::window::Window;
use transom::{Result, Settings, World};
use transom_mpi_rs::MpiRsHost;

/// mpi-rs's windows hang on a transfer of more than 64 KiB, header included.
const LARGE: usize = 32 << 10;
static ONES: [f64; LARGE / 8] = [1.0; LARGE / 8];

/// A name, one iteration on an mpi-rs window, and the same workload on Transom.
type Case = (&'static str, fn(&Window<f64>), fn(&Bench) -> Result<Outcome>);

const CASES: &[Case] = &[
    ("put_8", |own| own.put(1, 0, &ONES[..1]), |bench| yardstick::put(bench, 8)),
    ("put_32k", |own| own.put(1, 0, &ONES), |bench| yardstick::put(bench, LARGE)),
    ("put_burst", |own| (0..256).for_each(|at| own.put(1, at, &[1.0])), yardstick::put_burst),
    ("get_8", |own| own.get(1, 0, &mut [0.0]), |bench| yardstick::get(bench, 8)),
    (
        "acc_8",
        |own| own.accumulate(1, 0, &ONES[..1], SystemOperation::sum()),
        |bench| yardstick::accumulate(bench, 8),
    ),
    ("fence_ring", ring_step, yardstick::fence_ring),
];

fn ring_step(own: &Window<f64>) {
    own.put(1 - own.rank(), 0, &[1.0]);
    own.fence();
}

fn measure() -> Result<()> {
    let universe = mpi::initialize().expect("mpi-rs starts once");
    let world_of = |ranks_per_node| {
        let settings = Settings { ranks_per_node: Some(ranks_per_node), ..Settings::default() };
        World::from_host_with(MpiRsHost::new(&universe.world()), settings)
    };
    let one_node = world_of(2)?;
    let own = Window::<f64>::allocate(ONES.len(), &universe.world());
    let bench = |world| Bench { world, memory: MemoryKind::Allocate };
    let say = |line: String| (one_node.rank() == 0).then(|| println!("{line}"));
    say(format!("{:12}{:>12}{:>20}{:>20}", "ns", "mpi-rs", "one node", "two nodes"));
    for &(name, step, case) in CASES {
        let is_origin = one_node.rank() == 0 || name == "fence_ring";
        let theirs = bench(&one_node).time(|iterations| {
            (0..iterations).filter(|_| is_origin).for_each(|_| step(&own));
            // The target waits in mpi-rs, so that Transom's waiting takes no core from it.
            own.fence();
            Ok(())
        })?;
        let mut line = format!("{name:12}{:12.0}", theirs.ns);
        for world in [&one_node, &world_of(1)?] {
            let ours = case(&Bench { world, memory: MemoryKind::Allocate })?;
            assert!(ours.right, "wrong data in {name}");
            line += &format!("{:11.0} {:7.1}x", ours.ns, theirs.ns / ours.ns);
        }
        say(line);
    }
    Ok(())
}

fn main() -> Result<()> {
    match launch::rank_argument() {
        Some(_) => measure()?,
        None => launch::job(2, 2, "measure"),
    }
    Ok(())
}
