use crate::{assert_refused, everywhere, everywhere_with, on_every_route, started};
use transom::shmem::{Settings, Shmem, Team};
use transom::{ErrorClass, Op, Result};

/// Checks that `team` is these PEs of the job, by a collective, by puts and by translation.
fn check_members(
    shmem: &Shmem,
    team: &Team,
    scratch: transom::shmem::Symmetric<usize>,
    pes: &[usize],
) -> Result<()> {
    let (mine, all) = (scratch.slice(0..300)?, scratch.slice(300..scratch.len())?);
    assert_eq!((team.n_pes(), pes[team.my_pe()]), (pes.len(), shmem.my_pe()));
    mine.write(0, &[shmem.my_pe(); 300])?;
    team.collect(all, mine.slice(0..1)?)?;
    assert_eq!(all.slice(0..pes.len())?.to_vec(), pes);
    team.barrier()?;
    for (number, &pe) in pes.iter().enumerate() {
        assert_eq!(team.translate_pe(number, &shmem.world()), Some(pe));
        assert_eq!(mine.on(team.context()).get_one(0, number)?, pe);
    }
    assert_refused(mine.on(team.context()).get_one(0, pes.len()), ErrorClass::Rank, &["get"]);
    team.reduce(Op::Sum, mine, mine)?;
    assert_eq!(mine.to_vec(), [pes.iter().sum(); 300]);
    Ok(())
}

fn splits_nest(shmem: &Shmem) -> Result<()> {
    let (me, pes, scratch) = (shmem.my_pe(), shmem.n_pes(), shmem.allocate(320)?);
    let (row, column) = shmem.world().split_2d(3)?;
    check_members(
        shmem,
        &row,
        scratch,
        &(me / 3 * 3..pes.min(me / 3 * 3 + 3)).collect::<Vec<_>>(),
    )?;
    check_members(shmem, &column, scratch, &(me % 3..pes).step_by(3).collect::<Vec<_>>())?;
    let ends = row.split_strided(0, 2, row.n_pes().div_ceil(2))?;
    assert_eq!(ends.is_some(), me % 3 != 1);
    if let Some(ends) = ends {
        let expected: Vec<_> =
            [0, 2].map(|end| me / 3 * 3 + end).into_iter().filter(|&pe| pe < pes).collect();
        check_members(shmem, &ends, scratch, &expected)?;
        assert_eq!(row.translate_pe(1, &ends), None);
    }
    let reversed = shmem.world().split_strided(pes - 1, -1, pes)?.expect("all are in it");
    check_members(shmem, &reversed, scratch, &(0..pes).rev().collect::<Vec<_>>())?;
    // The other teams are left to the end of the job.
    row.destroy()
}

#[test]
fn teams_split_from_teams_have_the_right_members() -> Result<()> {
    everywhere_with(&[1, 5, 8], &Settings::default(), splits_nest)
}

#[test]
fn a_job_can_be_any_part_of_a_world() -> Result<()> {
    on_every_route(|world| {
        let backwards = world.split(u32::from(world.rank() == 0), -(world.rank() as i64))?;
        started(&backwards, &Settings::default(), |shmem| {
            splits_nest(shmem)?;
            active_sets_overlap(shmem)
        })
    })
}

fn active_sets_overlap(shmem: &Shmem) -> Result<()> {
    let (me, pes, scratch) = (shmem.my_pe(), shmem.n_pes(), shmem.allocate(320)?);
    for _ in 0..2 {
        for (start, log_stride) in [(me % 2, 1), (0, 0), (1, 0)] {
            let members: Vec<_> = (start..pes).step_by(1 << log_stride).collect();
            if members.contains(&me) {
                check_members(
                    shmem,
                    &shmem.active_set(start, log_stride, members.len())?,
                    scratch,
                    &members,
                )?;
            }
        }
    }
    Ok(())
}

#[test]
fn active_sets_need_only_their_members() -> Result<()> {
    everywhere(active_sets_overlap)
}

#[test]
fn a_set_that_names_no_team_is_refused() -> Result<()> {
    everywhere_with(&[3], &Settings::default(), |shmem| {
        let (world, me) = (shmem.world(), shmem.my_pe());
        assert_refused(world.split_strided(1, 2, 9), ErrorClass::Rank, &["size 9"]);
        assert_refused(
            world.split_strided(0, isize::from(me != 1), 2),
            ErrorClass::Rank,
            &["stride 0"],
        );
        assert_refused(world.split_2d(0), ErrorClass::Arg, &["width of 0"]);
        assert_refused(shmem.active_set(0, 70, 2), ErrorClass::Rank, &["active set"]);
        assert_refused(
            shmem.active_set(crate::next(shmem), 0, 1),
            ErrorClass::Rank,
            &["is not in"],
        );
        assert_refused(world.destroy(), ErrorClass::Arg, &["no split made"]);
        Ok(())
    })
}
