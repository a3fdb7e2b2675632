//! A world's collectives, in shared memory and by messages.

use transom::{ErrorClass, Launch, Op, Result, World};
use transom_testkit::simulation::Simulation;
use transom_testkit::{assert_refused, on_every_route};

/// In elements of four bytes: around a cache line, a slot, and the change of algorithm by messages.
const LENS: [usize; 9] = [0, 1, 16, 17, 1014, 1015, 3, 8193, 20_011];

fn everywhere(body: impl Fn(&World) -> Result<()> + Sync) -> Result<()> {
    on_every_route(3, 2, &body)?;
    // Launched processes end above, so only the test's own process comes here.
    [1, 2, 6].into_iter().try_for_each(|size| Simulation::new(size, 1).run(&body).map(drop))
}

fn values(rank: usize, round: usize, len: usize) -> Vec<u32> {
    (0..len).map(|index| (rank * 1_000_003 + round * 10_007 + index + 1) as u32).collect()
}

#[test]
fn parts_of_any_lengths_reach_their_ranks() -> Result<()> {
    everywhere(|world| {
        let (me, size) = (world.rank(), world.size());
        for round in 0..LENS.len() {
            let part = |from, to| values(from, to, LENS[(round + from + 2 * to) % LENS.len()]);
            let root = round % size;
            let mine: Vec<_> = (0..size).map(|to| part(me, to)).collect();
            let to = |rank| (0..size).map(|from| part(from, rank)).collect::<Vec<_>>();
            assert_eq!(world.alltoall_slices(&mine)?, to(me));
            assert_eq!(world.gather_slices(root, &mine[root])?, (me == root).then(|| to(root)));
            assert_eq!(world.scatter_slices(root, &mine)?, part(root, me));
            assert_eq!(world.allgather_slices(&mine[root])?, to(root));
            let mut data = values(me, round, LENS[round]);
            world.broadcast(root, &mut data)?;
            assert_eq!(data, values(root, round, LENS[round]));
        }
        Ok(())
    })
}

#[test]
fn single_values_reach_their_ranks() -> Result<()> {
    everywhere(|world| {
        let (me, size, root) = (world.rank(), world.size(), world.size() - 1);
        let ranks: Vec<_> = (0..size).collect();
        assert_eq!(world.gather(root, me)?, (me == root).then(|| ranks.clone()));
        assert_eq!(world.scatter(root, if me == root { &ranks } else { &[] })?, me);
        let pairs: Vec<_> = ranks.iter().map(|&to| [me, to]).collect();
        assert!(world.alltoall(&pairs)?.into_iter().eq((0..size).map(|from| [from, me])));
        assert_eq!(world.reduce(root, me, Op::Max)?, (me == root).then_some(root));
        assert_eq!(world.scan(2, Op::Product)?, 2 << me);
        assert_eq!(world.exclusive_scan(2, Op::Product)?, (me > 0).then_some(1 << me));
        Ok(())
    })
}

fn reductions_match_a_serial_sum(world: &World, round: usize, len: usize) -> Result<()> {
    let (me, size, root) = (world.rank(), world.size(), round % world.size());
    let mine = values(me, round, len);
    let sum = |ranks: usize| match ranks {
        0 => mine.clone(),
        _ => (1..ranks).fold(values(0, round, len), |sum, rank| {
            sum.iter().zip(values(rank, round, len)).map(|(a, b)| a + b).collect()
        }),
    };
    let [mut all, mut rooted, mut up_to, mut before] = [(); 4].map(|()| mine.clone());
    world.allreduce_slice(&mut all, Op::Sum)?;
    world.reduce_slice(root, &mut rooted, Op::Sum)?;
    world.scan_slice(&mut up_to, Op::Sum)?;
    world.exclusive_scan_slice(&mut before, Op::Sum)?;
    let expected = [sum(size), sum(if me == root { size } else { 0 }), sum(me + 1), sum(me)];
    assert!([all, rooted, up_to, before] == expected, "a wrong sum of {len} elements");
    Ok(())
}

#[test]
fn reductions_and_scans_of_any_length_match_a_serial_sum() -> Result<()> {
    everywhere(|world| {
        (0..LENS.len())
            .try_for_each(|round| reductions_match_a_serial_sum(world, round, LENS[round]))
    })
}

#[test]
fn data_longer_than_a_section_arrives_whole() -> Result<()> {
    const LEN: usize = (1 << 20) + 77;
    on_every_route(2, 1, |world| {
        let mut data = values(world.rank(), 0, LEN);
        world.broadcast(1, &mut data)?;
        assert!(data == values(1, 0, LEN));
        reductions_match_a_serial_sum(world, 1, LEN)
    })
}

#[test]
fn ranks_that_differ_in_an_argument_get_an_error_and_keep_their_data() -> Result<()> {
    on_every_route(3, 2, |world| {
        let is_odd_one = world.rank() == 2;
        for len in [1, 20_000] {
            let mut data = vec![7_u32; len];
            let op = if is_odd_one { Op::Max } else { Op::Sum };
            assert_refused(world.allreduce_slice(&mut data, op), ErrorClass::Op, &["Max", "Sum"]);
            let outcome = match is_odd_one {
                true => world.scan_slice(&mut vec![1_f32; len], Op::Sum),
                false => world.scan_slice(&mut data, Op::Sum),
            };
            assert_refused(outcome, ErrorClass::Type, &["F32", "U32"]);
            let outcome = match is_odd_one {
                true => world.broadcast(0, &mut vec![1_f32; len]),
                false => world.broadcast(0, &mut data),
            };
            assert_refused(outcome, ErrorClass::Type, &["type"]);
            let root = usize::from(is_odd_one);
            assert_refused(
                world.reduce_slice(root, &mut data, Op::Sum),
                ErrorClass::Arg,
                &["root 1"],
            );
            let mut other = vec![7_u32; 9000];
            let differing = if is_odd_one { &mut other } else { &mut data };
            assert_refused(
                world.allreduce_slice(differing, Op::Sum),
                ErrorClass::Count,
                &["36000"],
            );
            assert_refused(world.broadcast(1, differing), ErrorClass::Count, &["36000"]);
            assert!(data.iter().chain(&other).all(|&value| value == 7));
        }
        let values = vec![0; 3 - usize::from(is_odd_one)];
        assert_refused(world.alltoall(&values), ErrorClass::Count, &["3 ranks", "got 2"]);
        assert_refused(world.scatter(2, &values), ErrorClass::Count, &["3 ranks", "got 2"]);
        assert_refused(world.gather(3 * usize::from(is_odd_one), 0), ErrorClass::Rank, &["rank 3"]);
        let outcome = if is_odd_one {
            world.gather(0, 1).map(drop)
        } else {
            world.gather_slices(0, &[1]).map(drop)
        };
        assert_refused(outcome, ErrorClass::Type, &["type"]);
        assert_eq!(world.allreduce(1, Op::Sum)?, 3);
        Ok(())
    })
}

#[test]
fn every_pair_of_different_collectives_fails_on_every_rank() -> Result<()> {
    const CALLS: [fn(&World) -> Result<()>; 15] = [
        World::barrier,
        |world| world.broadcast(0, &mut [0]),
        |world| world.allgather(0).map(drop),
        |world| world.allgather_slices(&[0; 5000]).map(drop),
        |world| world.gather(0, 0).map(drop),
        |world| world.scatter(0, &[0; 3]).map(drop),
        |world| world.alltoall(&[0; 3]).map(drop),
        |world| world.allreduce_slice(&mut [0; 5000], Op::Sum),
        |world| world.reduce(0, 0, Op::Sum).map(drop),
        |world| world.scan(0, Op::Sum).map(drop),
        |world| world.exclusive_scan(0, Op::Sum).map(drop),
        |world| world.split(0, 0).map(drop),
        |world| world.duplicate().map(drop),
        |world| world.allocate::<u8>(1).map(drop),
        |world| world.raw().greatest("own", [1]).map(drop),
    ];
    on_every_route(3, 2, |world| {
        for (first, second) in
            (0..CALLS.len()).flat_map(|first| (0..first).map(move |second| (first, second)))
        {
            let call = CALLS[if world.rank() == second % 3 { first } else { second }];
            assert_refused(call(world), ErrorClass::RmaSync, &["called"]);
        }
        world.barrier()
    })
}

#[test]
fn the_memory_of_dropped_worlds_is_used_again() -> Result<()> {
    let mapped = || {
        let status = std::fs::read_to_string("/proc/self/statm").unwrap();
        status.split(' ').next().unwrap().parse::<usize>().unwrap()
            * transom_channel::machine::page_size()
    };
    Launch::new(2).run(|world| {
        let churn = |count| (0..count).try_for_each(|_| world.duplicate()?.barrier());
        churn(100)?;
        let before = mapped();
        churn(5000)?;
        assert!(mapped() < before + (4 << 20), "{before} bytes grew to {}", mapped());
        Ok(())
    })
}
