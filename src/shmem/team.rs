//! Teams: ordered sets of PEs, each with a communicator of its own.
//!
//! An active set is a team that is made when it is first used and kept until the end, so the older
//! collectives need nothing of their `pSync`.

use super::segment::Segment;
use super::{Category, Context, Shmem};
use crate::raw::{Communicator, ErrorClass, Group};
use crate::{Error, Result};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(super) struct Members {
    pub communicator: Communicator,
    /// The job's number for each member. A job may be part of the engine's world.
    pes: Group,
}

impl Members {
    fn new(communicator: Communicator, job: &Communicator) -> Result<Arc<Self>> {
        let in_job = |rank| job.group().rank_of(rank).expect("a team is part of its job");
        let pes = Group::new(communicator.group().iter().map(in_job))?;
        Ok(Arc::new(Self { pes, communicator }))
    }
}

/// The teams of a PE that no handle owns.
pub(super) struct Teams {
    world: Arc<Members>,
    node: Arc<Members>,
    active_sets: Mutex<BTreeMap<[usize; 3], Arc<Members>>>,
}

impl Teams {
    /// The world team is `job` itself, so that its collectives meet those of the heap. Collective.
    pub fn new(job: &Communicator, heap: &Segment) -> Result<Self> {
        let first_mapped = (0..job.size()).find(|&pe| heap.mapped(0, pe).is_some());
        let node = job.split(Some(first_mapped.unwrap_or(job.rank()) as u32), 0)?;
        Ok(Self {
            world: Members::new(job.clone(), job)?,
            node: Members::new(node.expect("a rank with a colour is in a part"), job)?,
            active_sets: Mutex::default(),
        })
    }

    fn active_sets(&self) -> MutexGuard<'_, BTreeMap<[usize; 3], Arc<Members>>> {
        self.active_sets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An ordered set of PEs that this one belongs to, for collectives and for numbering PEs.
///
/// ```
/// # use transom::raw::Op;
/// # fn main() -> transom::Result<()> {
/// # let world = transom::init()?;
/// # let shmem = transom::shmem::Shmem::init(&world)?;
/// let count = shmem.allocate::<u32>(1)?;
/// count.write(0, &[1])?;
/// if let Some(even) = shmem.world().split_strided(0, 2, shmem.n_pes().div_ceil(2))? {
///     even.reduce(Op::Sum, count, count)?;
///     assert_eq!(count.to_vec(), [even.n_pes() as u32]);
///     even.destroy()?;
/// }
/// # shmem.finalize()
/// # }
/// ```
pub struct Team<'s> {
    pub(super) shmem: &'s Shmem,
    pub(super) members: Cow<'s, Arc<Members>>,
    /// Whether this is the one handle to a team that a split made.
    from_split: bool,
}

impl Shmem {
    /// The team of all PEs. Local.
    #[inline]
    pub fn world(&self) -> Team<'_> {
        Team { shmem: self, members: Cow::Borrowed(&self.teams.world), from_split: false }
    }

    /// The team of the PEs that share memory with this one. Local.
    pub fn shared(&self) -> Team<'_> {
        Team { shmem: self, members: Cow::Borrowed(&self.teams.node), from_split: false }
    }

    /// The active set of `size` PEs from `start` on, `1 << log_stride` apart. Only its members
    /// call this. It is collective among them the first time, and local after that.
    pub fn active_set(&self, start: usize, log_stride: usize, size: usize) -> Result<Team<'_>> {
        if (start, log_stride, size) == (0, 0, self.n_pes()) {
            return Ok(self.world());
        }
        let key = [start, log_stride, size];
        let known = self.teams.active_sets().get(&key).cloned();
        let members = match known {
            Some(members) => members,
            None => {
                let stride = if log_stride < 32 { 1 << log_stride } else { isize::MAX };
                let pes: Vec<_> =
                    strided("an active set", start, stride, size, self.n_pes())?.collect();
                if !pes.contains(&self.my_pe()) {
                    let message = format!(
                        "PE {} is not in the active set of {size} PEs from {start} on, {stride} apart",
                        self.my_pe()
                    );
                    return Err(Error::new(ErrorClass::Rank, message));
                }
                // Threads may be making different sets with the same first PE at once.
                let tag = (size * 32 + log_stride % 32) as u32;
                let group = self.communicator.group().include(&pes)?;
                let members = self.register(self.communicator.subgroup(&group, tag)?)?;
                self.teams.active_sets().insert(key, members.clone());
                members
            }
        };
        Ok(Team { shmem: self, members: Cow::Owned(members), from_split: false })
    }

    fn register(&self, communicator: Communicator) -> Result<Arc<Members>> {
        let members = Members::new(communicator, &self.communicator)?;
        let pes = || members.pes.iter().collect::<Vec<_>>();
        self.trace.event(Category::Team, || format!("made a team of PEs {:?}", pes()));
        Ok(members)
    }
}

/// The `size` PEs from `start` on, `stride` apart, if all are below `n_pes`.
fn strided(
    routine: &str,
    start: usize,
    stride: isize,
    size: usize,
    n_pes: usize,
) -> Result<impl Iterator<Item = usize>> {
    let pe =
        move |index: usize| start.checked_add_signed(stride.checked_mul(index.try_into().ok()?)?);
    let last = size.checked_sub(1).and_then(pe);
    if last.is_some_and(|last| start.max(last) < n_pes) && (stride != 0 || size == 1) {
        return Ok((0..size).filter_map(pe));
    }
    // Negative numbers from C show as they were written.
    let [start, size] = [start, size].map(|number| number as isize);
    let message = format!(
        "{routine} was given start {start}, stride {stride} and size {size}, which do not name distinct PEs from 0 to {}",
        n_pes - 1
    );
    Err(Error::new(ErrorClass::Rank, message))
}

impl<'s> Team<'s> {
    /// This PE's number in the team. Local.
    pub fn my_pe(&self) -> usize {
        self.members.communicator.rank()
    }

    /// How many PEs the team has. Local.
    pub fn n_pes(&self) -> usize {
        self.members.communicator.size()
    }

    /// The number in `other` of this team's `pe`, if both teams have it. Local.
    pub fn translate_pe(&self, pe: usize, other: &Team<'_>) -> Option<usize> {
        other.group().rank_of((pe < self.n_pes()).then(|| self.group().world_rank(pe))?)
    }

    /// The context that numbers PEs as this team does. Local.
    pub fn context(&self) -> Context<'_> {
        let team = Some(self.group()).filter(|&group| *group != Group::first(self.shmem.n_pes()));
        Context { team, ..self.shmem.context() }
    }

    /// Makes a team of `size` of this team's PEs, from `start` on and `stride` apart. A negative
    /// stride reverses their order. The other PEs get `None`. Collective.
    pub fn split_strided(&self, start: usize, stride: isize, size: usize) -> Result<Option<Self>> {
        let mut chosen =
            self.require(strided("split_strided", start, stride, size, self.n_pes()))?;
        self.check_alike("split_strided", [start, stride as usize, size])?;
        self.split(chosen.position(|pe| pe == self.my_pe()).map(|place| (0, place)))
    }

    /// Lays the PEs out in rows of `width`, and makes the teams of this PE's row and of its
    /// column. Collective.
    pub fn split_2d(&self, width: usize) -> Result<(Self, Self)> {
        let width = self.require(match width as isize {
            1.. => Ok(width),
            width => {
                Err(Error::new(ErrorClass::Arg, format!("split_2d was given a width of {width}")))
            }
        })?;
        self.check_alike("split_2d", [width, 0, 0])?;
        let row = self.split(Some((self.my_pe() / width, 0)))?;
        let column = self.split(Some((self.my_pe() % width, 0)))?;
        Ok(row.zip(column).expect("a PE with a colour is in a team"))
    }

    /// Releases a team that a split made. Dropping it does so too, without a quiet. Collective.
    pub fn destroy(self) -> Result<()> {
        if !self.from_split {
            return Err(Error::new(ErrorClass::Arg, "destroy was given a team that no split made"));
        }
        self.shmem
            .trace
            .event(Category::Team, || format!("destroyed a team of {} PEs", self.n_pes()));
        self.shmem.quiet()?;
        self.members.communicator.greatest("team_destroy", []).map(drop)
    }

    fn check_alike(&self, routine: &str, arguments: [usize; 3]) -> Result<()> {
        let [a, b, c] = arguments.map(|argument| argument as u64);
        // The greatest complement is that of the least number.
        let bounds = self.members.communicator.greatest(routine, [a, b, c, !a, !b, !c])?;
        if bounds == [a, b, c, !a, !b, !c] {
            return Ok(());
        }
        Err(Error::new(ErrorClass::Arg, format!("the PEs gave {routine} different arguments")))
    }

    /// Makes a team for each colour, ordered by key.
    fn split(&self, colour_and_key: Option<(usize, usize)>) -> Result<Option<Self>> {
        let (colour, key) = colour_and_key.unzip();
        let (colour, key) = (colour.map(|colour| colour as u32), key.unwrap_or(0) as i64);
        let part = self.members.communicator.split(colour, key)?;
        let members = part.map(|part| self.shmem.register(part)).transpose()?;
        Ok(members.map(|members| Self {
            shmem: self.shmem,
            members: Cow::Owned(members),
            from_split: true,
        }))
    }

    fn group(&self) -> &Group {
        &self.members.pes
    }
}
