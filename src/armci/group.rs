//! Groups of ranks that allocate and synchronise together.

use crate::raw::{self, ErrorClass};
use crate::{Error, Result, World};

/// An ordered set of world ranks that includes this one.
#[derive(Clone)]
pub struct Group {
    ranks: World,
    /// Their ranks in the world that ARMCI was started on, which may be a part of the job.
    members: raw::Group,
}

impl Group {
    pub(super) fn of_all(world: &World) -> Result<Self> {
        Ok(Self { ranks: world.clone(), members: raw::Group::new(0..world.size())? })
    }

    /// Collective. Makes the group of `members`, which are ranks in this group, in that order. Ranks
    /// outside it get `None`. Ranks that pass disjoint lists make several groups at once.
    ///
    /// ```
    /// # let world = transom::init()?;
    /// # let armci = transom::armci::Armci::new(&world)?;
    /// let even: Vec<usize> = (0..armci.size()).step_by(2).collect();
    /// if let Some(group) = armci.world().subgroup(&even)? {
    ///     assert_eq!(group.world_rank(group.rank())?, armci.rank());
    ///     let array = armci.malloc_on::<f64>(&group, 100)?;
    /// }
    /// # Ok::<(), transom::Error>(())
    /// ```
    pub fn subgroup(&self, members: &[usize]) -> Result<Option<Self>> {
        let parent = self.ranks.raw();
        let chosen = parent.agree(self.members.include(members))?;
        let position = members.iter().position(|&member| member == self.rank());
        let color = position.map_or(u32::MAX, |_| members[0] as u32);
        let ranks = self.ranks.split(color, position.unwrap_or(0) as i64)?;
        let wanted = members.iter().map(|&member| parent.group().world_rank(member));
        parent.agree(if position.is_none() {
            Ok(None)
        } else if ranks.group().iter().eq(wanted) {
            Ok(Some(Self { ranks, members: chosen }))
        } else {
            Err(Error::new(
                ErrorClass::Group,
                format!("the members of the group {members:?} did not all pass that list"),
            ))
        })
    }

    /// Local. This rank's number in the group.
    pub fn rank(&self) -> usize {
        self.ranks.rank()
    }

    /// Local. The number of members.
    #[inline]
    pub fn size(&self) -> usize {
        self.ranks.size()
    }

    /// Local. The world rank of the member numbered `rank`.
    pub fn world_rank(&self, rank: usize) -> Result<usize> {
        self.member(rank)?;
        Ok(self.members().world_rank(rank))
    }

    /// Local. The number of `world_rank` in the group, if it is a member.
    pub fn rank_of(&self, world_rank: usize) -> Option<usize> {
        self.members().rank_of(world_rank)
    }

    /// Local. Whether all members reach each other's allocations by loads and stores.
    pub fn uses_shared_memory(&self) -> bool {
        self.ranks.raw().shares_memory()
    }

    /// Local. The members as a world of their own, for messages and collectives among them.
    pub fn ranks(&self) -> &World {
        &self.ranks
    }

    pub(super) fn members(&self) -> &raw::Group {
        &self.members
    }

    #[inline]
    pub(super) fn member(&self, rank: usize) -> Result<()> {
        let size = self.size();
        if rank >= size {
            return Err(Error::new(
                ErrorClass::Rank,
                format!("there is no rank {rank} in a group of {size}"),
            ));
        }
        Ok(())
    }
}
