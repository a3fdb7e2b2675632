//! Ordered sets of ranks.
//!
//! A group whose world ranks step evenly, as the world and most splits do, takes the same few
//! bytes at any size.

use crate::error::{Error, ErrorClass, ErrorKind, Result};
use std::sync::Arc;

/// An ordered set of world ranks. A member's place in it is its rank in the group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group(Members);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Members {
    Even { first: usize, step: usize, size: usize },
    Listed(Arc<List>),
}

#[derive(Debug, PartialEq, Eq)]
struct List {
    world_ranks: Vec<usize>,
    /// The group's ranks, sorted by their world ranks.
    sorted: Vec<usize>,
}

impl Group {
    /// The group of these world ranks, in this order. Local.
    pub fn new(world_ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        let world_ranks: Vec<usize> = world_ranks.into_iter().collect();
        let size = world_ranks.len();
        let first = world_ranks.first().copied().unwrap_or(0);
        let step = world_ranks.get(1).map_or(1, |second| second.saturating_sub(first));
        if step > 0 && world_ranks.windows(2).all(|pair| pair[1].checked_sub(pair[0]) == Some(step))
        {
            return Ok(Self(Members::Even { first, step, size }));
        }
        let mut sorted: Vec<usize> = (0..size).collect();
        sorted.sort_unstable_by_key(|&rank| world_ranks[rank]);
        match sorted.windows(2).find(|pair| world_ranks[pair[0]] == world_ranks[pair[1]]) {
            Some(pair) => {
                let rank = world_ranks[pair[0]];
                Err(Error::new(
                    ErrorClass::Rank,
                    format!("world rank {rank} is in the group twice"),
                ))
            }
            None => Ok(Self(Members::Listed(Arc::new(List { world_ranks, sorted })))),
        }
    }

    /// The world ranks `0..size`. Local.
    pub fn first(size: usize) -> Self {
        Self(Members::Even { first: 0, step: 1, size })
    }

    /// How many members it has.
    #[inline]
    pub fn size(&self) -> usize {
        match &self.0 {
            Members::Even { size, .. } => *size,
            Members::Listed(list) => list.world_ranks.len(),
        }
    }

    /// The world rank of a member.
    ///
    /// # Panics
    /// If `rank` is not below [`size`](Self::size).
    #[inline]
    pub fn world_rank(&self, rank: usize) -> usize {
        assert!(rank < self.size(), "rank {rank} is not in a group of {}", self.size());
        match &self.0 {
            Members::Even { first, step, .. } => first + rank * step,
            Members::Listed(list) => list.world_ranks[rank],
        }
    }

    /// The rank that a world rank has in this group, if it is a member.
    #[inline]
    pub fn rank_of(&self, world_rank: usize) -> Option<usize> {
        match &self.0 {
            &Members::Even { first, step: 1, size } => {
                world_rank.checked_sub(first).filter(|&rank| rank < size)
            }
            &Members::Even { first, step, size } => {
                let distance = world_rank.checked_sub(first)?;
                (distance % step == 0 && distance / step < size).then_some(distance / step)
            }
            Members::Listed(list) => {
                let found = list.sorted.binary_search_by_key(&world_rank, |&r| list.world_ranks[r]);
                found.ok().map(|place| list.sorted[place])
            }
        }
    }

    /// The members' world ranks, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> + Clone + '_ {
        (0..self.size()).map(|rank| self.world_rank(rank))
    }

    /// The members with these ranks, in the order given. Local.
    pub fn include(&self, ranks: &[usize]) -> Result<Self> {
        self.check(ranks)?;
        Self::new(ranks.iter().map(|&rank| self.world_rank(rank)))
    }

    /// The members without these ranks. Local.
    pub fn exclude(&self, ranks: &[usize]) -> Result<Self> {
        let excluded = self.include(ranks)?;
        Self::new(self.iter().filter(|&world_rank| excluded.rank_of(world_rank).is_none()))
    }

    fn check(&self, ranks: &[usize]) -> Result<()> {
        match ranks.iter().find(|&&rank| rank >= self.size()) {
            Some(&rank) => Err(ErrorKind::Rank { rank, size: self.size() }.into()),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_translate_both_ways() {
        for members in [vec![], vec![4], vec![2, 3, 4], vec![1, 4, 7], vec![5, 0, 3], vec![3, 2]] {
            let group = Group::new(members.clone()).unwrap();
            assert_eq!(group.iter().collect::<Vec<_>>(), members);
            for world_rank in 0..12 {
                assert_eq!(
                    group.rank_of(world_rank),
                    members.iter().position(|&m| m == world_rank)
                );
            }
        }
    }

    #[test]
    fn include_and_exclude_pick_by_group_rank() {
        let group = Group::new([9, 5, 7]).unwrap();
        assert_eq!(group.include(&[2, 0]).unwrap(), Group::new([7, 9]).unwrap());
        assert_eq!(group.exclude(&[0]).unwrap(), Group::new([5, 7]).unwrap());
    }

    #[test]
    fn repeated_and_missing_ranks_are_refused() {
        assert!(
            Group::new([1, 1]).unwrap_err().to_string().contains("rank 1 is in the group twice")
        );
        let missing = Group::first(2).include(&[2]).unwrap_err();
        assert_eq!(missing.kind(), &ErrorKind::Rank { rank: 2, size: 2 });
    }
}
