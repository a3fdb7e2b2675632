//! Communicators: collectives, messages, and what they ask of the host.

use super::prelude::*;
use transom::Error;
use transom::raw::MAX_FRAME;

pub(super) const CASES: &[Case] = &[
    case!(messages_of_every_length_arrive_whole_and_in_order).once(),
    case!(a_flood_sent_before_any_receive_arrives_in_order).once(),
    case!(messages_are_matched_by_source_tag_and_communicator).once(),
    case!(broadcast_allgather_and_allreduce_agree).once(),
    case!(one_ranks_error_reaches_all).once(),
    case!(split_orders_by_key_and_leaves_out_the_colourless).once(),
];

fn bytes(seed: usize, len: usize) -> Vec<u8> {
    bytemuck::cast_slice(&pattern(seed, len.div_ceil(8)))[..len].to_vec()
}

fn messages_of_every_length_arrive_whole_and_in_order(t: &Trial) -> Result<()> {
    let around_a_frame = (MAX_FRAME - 96..=MAX_FRAME + 8).step_by(8);
    let lengths = [0, 1, 7, 4096, 200_001].into_iter().chain(around_a_frame);
    for len in lengths.clone() {
        t.communicator.send(t.next, 1, &bytes(t.rank + len, len))?;
    }
    let received: Result<Vec<_>> =
        lengths.clone().map(|_| t.communicator.receive(Some(t.previous), Some(1))).collect();
    (lengths.zip(received?))
        .try_for_each(|(len, message)| same_items(&message.bytes, &bytes(t.previous + len, len)))
}

fn a_flood_sent_before_any_receive_arrives_in_order(t: &Trial) -> Result<()> {
    let count = t.share(2000);
    for number in 0..count {
        t.communicator.send(t.next, 2, &bytes(number, number % 3 * 700 + 8))?;
    }
    (0..count).try_for_each(|number| {
        let message = t.communicator.receive(Some(t.previous), Some(2))?;
        same_items(&message.bytes, &bytes(number, number % 3 * 700 + 8))
    })
}

fn messages_are_matched_by_source_tag_and_communicator(t: &Trial) -> Result<()> {
    let (first, second) = (t.communicator, &t.communicator.duplicate()?);
    second.send(t.next, 4, b"other")?;
    first.send(t.next, 3, b"three")?;
    first.send(t.next, 4, b"four")?;
    let four = first.receive(None, Some(4))?;
    let three = first.receive(Some(t.previous), None)?;
    let other = second.receive(None, None)?;
    same((four.source, &*four.bytes), (t.previous, b"four"))?;
    same((three.tag, &*three.bytes), (3, b"three"))?;
    same((other.source, other.tag, &*other.bytes), (t.previous, 4, b"other"))?;
    refused(first.send(t.size, 0, b""), ErrorClass::Rank, &[t.size])
}

fn broadcast_allgather_and_allreduce_agree(t: &Trial) -> Result<()> {
    let everyone = t.communicator;
    for (root, len) in [(0, 0), (t.size / 2, 5), (t.size - 1, 100_000)] {
        let mut data = if t.rank == root { bytes(root, len) } else { vec![0; len] };
        t.barrier()?;
        everyone.broadcast(root, &mut data)?;
        same_items(&data, &bytes(root, len))?;
    }
    t.barrier()?;
    let equal = everyone.allgather(&bytes(t.rank, 11))?;
    let varying = everyone.allgather_varying(&bytes(t.rank, t.rank % 4 * 3000))?;
    let mut sums = vec![t.rank as u64 + 1; 5000];
    everyone.allreduce(bytemuck::cast_slice_mut(&mut sums), Element::U64, Op::Sum)?;
    // Rounding depends on the order of additions, which must be the same at every rank.
    let mut rounded = [0.1 * 3f64.powi(t.rank as i32 % 30)];
    everyone.allreduce(bytemuck::cast_slice_mut(&mut rounded), Element::F64, Op::Sum)?;
    same_items(&equal, &(0..t.size).flat_map(|rank| bytes(rank, 11)).collect::<Vec<_>>())?;
    let parts: Vec<_> = (0..t.size).map(|rank| bytes(rank, rank % 4 * 3000)).collect();
    ensure(varying == parts, "allgather_varying mixed the ranks' parts up")?;
    same_items(&sums, &[(t.size * (t.size + 1) / 2) as u64; 5000])?;
    same_items(&t.gather(&[rounded[0].to_bits()])?, &vec![rounded[0].to_bits(); t.size])
}

fn one_ranks_error_reaches_all(t: &Trial) -> Result<()> {
    let failure = Error::new(ErrorClass::Size, "size 4711 is wrong");
    let failed = t.communicator.agree(if t.next == 0 { Err(failure) } else { Ok(()) });
    let succeeded = t.communicator.agree(Ok(t.rank))?;
    refused(failed, ErrorClass::Size, &[4711])?;
    same(succeeded, t.rank)
}

fn split_orders_by_key_and_leaves_out_the_colourless(t: &Trial) -> Result<()> {
    let colour = |rank: usize| [Some(7), Some(2), None][rank % 3];
    let Some(part) = t.communicator.split(colour(t.rank), -(t.rank as i64))? else {
        return same(colour(t.rank), None);
    };
    let members = part.allgather(&(t.rank as u64).to_ne_bytes())?;
    let expected = (0..t.size).rev().filter(|&rank| colour(rank) == colour(t.rank));
    let expected: Vec<u64> = expected.map(|rank| rank as u64).collect();
    same_items(&bytemuck::pod_collect_to_vec(&members), &expected)?;
    same(expected[part.rank()], t.rank as u64)
}
