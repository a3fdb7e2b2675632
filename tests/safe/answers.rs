//! Answers on a generic window of two ranks, which may come in the slot of their request or as
//! frames. Whichever way each takes, they keep their order.

use std::thread;

use transom::{Epoch, Result};

use crate::{neighbours, on_ranks};

const THREADS: usize = 3;
const ROUNDS: u64 = 6000;
const WORDS: usize = 600;

/// Each round leaves a long fetch under way, so that a short answer could overtake a long one.
fn work(epoch: &Epoch<u64>, peer: usize, thread: usize) -> Result<()> {
    let (start, mut random) = (1 + thread * WORDS, fastrand::Rng::with_seed(thread as u64));
    for round in 1..=ROUNDS {
        let len = random.choice([1, 1, 3, 5, WORDS]).unwrap();
        epoch.put(peer, start, &vec![round; len])?;
        if random.bool() {
            epoch.flush(peer)?;
        }
        let (mut long, mut short) = (vec![0; len], [0]);
        epoch.batch(|batch| {
            batch.get_deferred(peer, start, &mut long)?;
            if random.bool() {
                epoch.notify(peer, transom::Signal::Counter(0))?;
            }
            batch.get_deferred(peer, start + len - 1, &mut short)?;
            epoch.flush(peer)
        })?;
        assert!(long.iter().chain(&short).all(|&word| word == round));
        epoch.fetch_add(peer, 0, 1)?;
    }
    Ok(())
}

#[test]
fn answers_keep_their_order_with_one_origin_or_two_and_one_thread_or_several() {
    on_ranks(2, |world| {
        let (peer, _) = neighbours(world);
        for (origins, threads) in [(1, 1), (2, 1), (1, THREADS), (2, THREADS)] {
            let mut window = world.create(vec![0u64; 1 + THREADS * WORDS])?;
            let own = if world.rank() < origins { threads } else { 0 };
            window.lock_all(|epoch| {
                thread::scope(|scope| {
                    let spawn = |thread| scope.spawn(move || work(epoch, peer, thread));
                    let workers: Vec<_> = (0..own).map(spawn).collect();
                    workers.into_iter().try_for_each(|worker| worker.join().unwrap())
                })
            })?;
            world.barrier()?;
            let added = if peer < origins { threads as u64 * ROUNDS } else { 0 };
            assert_eq!(window.local()[0].get(), added);
            window.free()?;
        }
        Ok(())
    });
}
