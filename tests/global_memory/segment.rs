//! Segments that one rank creates and others attach.

use transom::armci::{Armci, Descriptor, MAX_SEGMENTS};
use transom::{ErrorClass, Launch, Result};

use crate::{RANKS, assert_refused, with_armci};

#[test]
fn others_attach_at_an_offset_and_outlast_the_creators_delete() -> Result<()> {
    with_armci(|world, armci| {
        let segment = (armci.rank() == 1).then(|| armci.memget::<usize>(RANKS)).transpose()?;
        let mut descriptor =
            [segment.as_ref().map_or(bytemuck::Zeroable::zeroed(), |made| made.descriptor())];
        world.broadcast(1, &mut descriptor)?;
        let whole = armci.memat::<usize>(descriptor[0], 0)?;
        let mine = armci.memat::<usize>(descriptor[0], armci.rank())?;
        assert_eq!(
            (mine.ptr(), mine.remaining()),
            (whole.ptr().at(armci.rank()), RANKS - armci.rank())
        );
        whole.detach()?;
        armci.nb_put(&[armci.rank() + 10], mine.ptr())?;
        armci.barrier()?;

        let mut successor = None;
        if let Some(segment) = segment {
            assert_eq!(segment.local().to_vec(), [10, 11, 12, 13]);
            segment.delete()?;
            // It would take the deleted segment's memory, if that had been freed.
            successor = Some(armci.memget::<usize>(RANKS)?);
        }
        armci.barrier()?;
        assert_refused(armci.memat::<usize>(descriptor[0], 0), ErrorClass::Base, &["deleted"]);
        assert_eq!(armci.fetch_add(mine.ptr(), 1)?, armci.rank() + 10);

        let (ptr, mut mine) = (mine.ptr(), Some(mine));
        for leaver in [1, 0, 3, 2] {
            assert_eq!(armci.live_segments()?, if armci.rank() == 1 { 2 } else { 0 });
            armci.barrier()?;
            drop(mine.take_if(|_| armci.rank() == leaver));
            armci.barrier()?;
        }
        assert_eq!(armci.live_segments()?, usize::from(successor.is_some()));
        assert_refused(armci.get_value(ptr), ErrorClass::Base, &["freed or foreign"]);
        Ok(())
    })
}

#[test]
fn stale_descriptors_and_bad_offsets_are_refused_and_count_for_nothing() -> Result<()> {
    with_armci(|world, armci| {
        let stale = armci.memget::<u32>(3)?.descriptor();
        let segment = armci.memget::<u32>(3)?;
        let [stale, live] =
            world.allgather([stale, segment.descriptor()])?[(armci.rank() + 2) % RANKS];
        assert_refused(armci.memat::<u32>(stale, 0), ErrorClass::Base, &["deleted"]);
        assert_refused(
            armci.memat::<u32>(live, 4),
            ErrorClass::RmaRange,
            &["offset 4 is past the end"],
        );
        for words in [[0_u64; 3], [1, 99, 0], [1, 0, u64::MAX]] {
            assert_refused(
                armci.memat::<u32>(bytemuck::cast::<_, Descriptor>(words), 0),
                ErrorClass::Base,
                &["foreign"],
            );
        }
        assert_refused(
            armci.put(&[0; 2], armci.memat::<u32>(live, 2)?.ptr()),
            ErrorClass::RmaRange,
            &["past the end"],
        );
        armci.barrier()?;
        drop(segment);
        assert_eq!(armci.live_segments()?, 0);
        Ok(())
    })
}

#[test]
fn an_attach_that_races_a_delete_gets_the_segment_whole_or_an_error() -> Result<()> {
    crate::simulated(3, |world| {
        let armci = Armci::new(world)?;
        for delay in 0..6 {
            let segment = armci.memget::<usize>(1)?;
            segment.local()[0].set(delay + 1);
            let descriptors = world.allgather(segment.descriptor())?;
            let attach = |rank: usize| match armci.memat::<usize>(descriptors[rank % 3], 0) {
                Ok(attached) => {
                    armci.get_value(attached.ptr()).map(|found| assert_eq!(found, delay + 1))
                }
                Err(error) if error.class() == ErrorClass::Base => Ok(()),
                Err(error) => Err(error),
            };
            (0..delay * armci.rank() % 3).try_for_each(|_| attach(armci.rank() + 1))?;
            segment.delete()?;
            attach(armci.rank() + 2)?;
        }
        armci.barrier()?;
        assert_eq!(armci.live_segments()?, 0);
        Ok(())
    })
}

#[test]
fn the_segment_after_the_limit_is_refused_until_one_is_deleted() -> Result<()> {
    Launch::new(1).run(|world| {
        let armci = Armci::new(world)?;
        let mut segments =
            (0..MAX_SEGMENTS).map(|_| armci.memget::<u8>(0)).collect::<Result<Vec<_>>>()?;
        assert_refused(armci.memget::<u8>(1), ErrorClass::NoMem, &["4096 segments"]);
        segments.pop();
        armci.memget::<u8>(1)?.delete()
    })
}
