//! Active target: fence, and post, start, complete and wait.

use super::prelude::*;

pub(super) const CASES: &[Case] = &[
    case!(chained_fences_keep_their_steps_apart),
    case!(a_put_lands_after_the_targets_opening_fence).ranks(2),
    case!(a_closing_fence_finishes_serving_gets),
    case!(a_lock_or_a_start_may_follow_a_fence_that_nothing_closes),
    case!(consecutive_pscw_epochs_stay_apart),
    case!(a_put_lands_after_the_targets_post).ranks(2),
    case!(start_may_come_before_post).ranks(2),
    case!(a_post_from_outside_the_start_group_is_kept_for_its_own_epoch).ranks(3),
    case!(groups_may_be_empty_or_everyone),
    case!(test_ends_an_exposure_only_after_the_last_complete).ranks(2),
    case!(pscw_with_no_check_needs_only_the_programs_own_barrier),
];

fn chained_fences_keep_their_steps_apart(t: &Trial) -> Result<()> {
    let w = t.window(2)?;
    w.fence(Assertions::NO_PRECEDE | Assertions::NO_STORE)?;
    for step in 1..=12 {
        // Some ranks send nothing in some steps, and the targets change.
        let (word, distance) = (step % 2, step % t.size);
        let sends = |rank: usize| !(rank + step).is_multiple_of(3);
        if sends(t.rank) {
            w.put_words((t.rank + distance) % t.size, word, &[step as u64])?;
        }
        w.fence(if step == 12 { Assertions::NO_SUCCEED | Assertions::NO_PUT } else { NONE })?;
        w.holds(
            word,
            &[if sends((t.rank + t.size - distance) % t.size) { step as u64 } else { 0 }],
        )?;
        w.store(word, &[0u64]);
    }
    w.free()
}

fn a_put_lands_after_the_targets_opening_fence(t: &Trial) -> Result<()> {
    let w = t.window(3)?;
    for assertions in [NONE, Assertions::NO_PRECEDE] {
        if t.rank == 0 {
            t.dawdle();
            w.store(0, &[1u64, 10, 100]);
        }
        w.fence(assertions)?;
        if t.rank == 1 {
            w.put_words(0, 0, &[2])?;
            w.update(Op::Sum, 0, 1, &[5])?;
            same(w.read(0, 2)?, 100)?;
        }
        w.fence(Assertions::NO_SUCCEED)?;
        if t.rank == 0 {
            w.holds(0, &[2, 15])?;
            w.store(0, &[0u64; 3]);
        }
    }
    w.free()
}

fn a_closing_fence_finishes_serving_gets(t: &Trial) -> Result<()> {
    const WORDS: usize = 12_000;
    let w = t.window(WORDS)?;
    w.store(0, &pattern(t.rank, WORDS));
    // The odd ranks are only targets, and overwrite their memory as soon as they may.
    let fetch = w.epoch(Epoch::Fence, || {
        t.rank.is_multiple_of(2).then(|| w.get_words(t.next, 0, WORDS)).transpose()
    })?;
    w.store(0, &vec![0u64; WORDS]);
    fetch.map_or(Ok(()), |fetch| same_items(&fetch.words(), &pattern(t.next, WORDS)))?;
    w.free()
}

fn a_lock_or_a_start_may_follow_a_fence_that_nothing_closes(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    for (epoch, sum) in [(Epoch::Exclusive, 2), (Epoch::LockAll, 4), (Epoch::Pscw, 6)] {
        w.fence(NONE)?;
        w.update(Op::Sum, t.next, 0, &[1])?;
        w.fence(NONE)?;
        w.epoch(epoch, || w.update(Op::Sum, t.next, 0, &[1]))?;
        w.holds(0, &[sum])?;
    }
    w.fence(NONE)?;
    w.free()
}

fn consecutive_pscw_epochs_stay_apart(t: &Trial) -> Result<()> {
    let w = t.window(2)?;
    let neighbours = t.group([t.previous, t.next])?;
    for step in 1..=12 {
        w.post(&neighbours, if step == 1 { Assertions::NO_STORE } else { NONE })?;
        w.start(&neighbours, NONE)?;
        // Every third epoch is empty.
        let value = if step % 3 == 0 { 0 } else { step };
        if value > 0 {
            w.put_words(t.next, 0, &[value])?;
            w.update(Op::Sum, t.previous, 1, &[value])?;
        }
        w.complete()?;
        w.wait()?;
        w.holds(0, &[value, value])?;
        w.store(0, &[0u64; 2]);
    }
    w.free()
}

fn a_put_lands_after_the_targets_post(t: &Trial) -> Result<()> {
    let w = t.window(2)?;
    if t.rank == 0 {
        t.dawdle();
        w.store(0, &[1u64, 10]);
        w.post(&t.group([1])?, NONE)?;
        w.wait()?;
        w.holds(0, &[2])?;
    } else if t.rank == 1 {
        w.start(&t.group([0])?, NONE)?;
        w.put_words(0, 0, &[2])?;
        let fetch = w.get_words(0, 1, 1)?;
        w.complete()?;
        same_items(&fetch.words(), &[10])?;
    }
    w.free()
}

fn start_may_come_before_post(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    let (origins, targets) = (t.group([t.previous])?, t.group([t.next])?);
    // MPI lets `start` block, so one rank of the ring must post first.
    if t.rank == 0 {
        w.post(&origins, NONE)?;
    }
    w.start(&targets, NONE)?;
    if t.rank != 0 {
        w.post(&origins, NONE)?;
    }
    w.put_words(t.next, 0, &[t.rank as u64 + 1])?;
    w.complete()?;
    w.wait()?;
    w.holds(0, &[t.previous as u64 + 1])?;
    w.free()
}

fn a_post_from_outside_the_start_group_is_kept_for_its_own_epoch(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    let origin = t.group([0])?;
    if t.rank == 2 {
        w.post(&origin, NONE)?;
    }
    w.barrier()?;
    if t.rank == 0 {
        for target in [1, 2] {
            w.start(&t.group([target])?, NONE)?;
            w.put_words(target, 0, &[7])?;
            w.complete()?;
        }
    } else if t.rank == 1 {
        t.dawdle();
        w.store(0, &[1u64]);
        w.post(&origin, NONE)?;
    }
    if matches!(t.rank, 1 | 2) {
        w.wait()?;
        w.holds(0, &[7])?;
    }
    w.free()
}

fn groups_may_be_empty_or_everyone(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    for members in [0, t.size, 0] {
        let group = t.group(0..members)?;
        w.post(&group, if members == 0 { Assertions::NO_PUT } else { NONE })?;
        w.start(&group, NONE)?;
        (0..members).try_for_each(|rank| w.update(Op::Sum, rank, 0, &[1]))?;
        w.complete()?;
        w.wait()?;
    }
    w.holds(0, &[t.size as u64])?;
    w.free()
}

fn test_ends_an_exposure_only_after_the_last_complete(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    let access = || {
        w.start(&t.group([0])?, NONE)?;
        w.update(Op::Sum, 0, 0, &[1])?;
        w.complete()
    };
    match t.rank {
        0 => w.post(&t.group(1..t.size)?, NONE)?,
        1 => {}
        _ => access()?,
    }
    w.barrier()?;
    if t.rank == 0 {
        same(w.test()?, false)?;
    }
    w.barrier()?;
    if t.rank == 0 {
        t.repeat_until(|| w.test())?;
        w.holds(0, &[t.size as u64 - 1])?;
        refused(w.test(), ErrorClass::RmaSync, &[])?;
    } else if t.rank == 1 {
        access()?;
    }
    w.free()
}

fn pscw_with_no_check_needs_only_the_programs_own_barrier(t: &Trial) -> Result<()> {
    let w = t.window(1)?;
    // A checked epoch between two unchecked ones shows that they leave no post behind.
    for (step, assertions) in (1..).zip([Assertions::NO_CHECK, NONE, Assertions::NO_CHECK]) {
        if t.rank == 0 {
            t.dawdle();
        }
        w.store(0, &[100u64]);
        w.post(&t.group([t.previous])?, assertions)?;
        if assertions != NONE {
            t.barrier()?;
        }
        w.start(&t.group([t.next])?, assertions)?;
        w.update(Op::Sum, t.next, 0, &[step])?;
        w.complete()?;
        w.wait()?;
        w.holds(0, &[100 + step])?;
    }
    w.free()
}
