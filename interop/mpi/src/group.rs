//! The host's groups and communicators as the engine's.

use crate::failure::{Failure, Outcome, check};
use crate::handle_cache::{Decoded, ExtraReferences, Lent};
use crate::runtime::{self, Declined, Runtime};
use std::ffi::{c_int, c_void};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use transom_mpi_host::sys::*;
use transom_window::{Communicator, Group};

static GROUPS: Decoded<Group> = Decoded::new();
static REFERENCES: ExtraReferences = ExtraReferences::new();

/// What a communicator keeps under [`COMMUNICATOR_KEY`], in a box.
type Adopted = Result<Communicator, Declined>;

static COMMUNICATOR_KEY: LazyLock<c_int> = LazyLock::new(|| {
    unsafe extern "C" fn forget(
        _: MPI_Comm,
        _: c_int,
        boxed: *mut c_void,
        _: *mut c_void,
    ) -> c_int {
        drop(Box::from_raw(boxed.cast::<Adopted>()));
        MPI_SUCCESS
    }
    // SAFETY: it is first used inside an MPI call.
    unsafe { communicator_key(forget) }
});

type Delete = unsafe extern "C" fn(MPI_Comm, c_int, *mut c_void, *mut c_void) -> c_int;

/// Makes a keyval whose attributes a duplicate does not inherit.
pub(crate) unsafe fn communicator_key(delete: Delete) -> c_int {
    type Opaque = *mut c_void;
    // Open MPI does not take null for this.
    unsafe extern "C" fn copy(
        _: MPI_Comm,
        _: c_int,
        _: Opaque,
        _: Opaque,
        _: Opaque,
        is_copied: *mut c_int,
    ) -> c_int {
        *is_copied = 0;
        MPI_SUCCESS
    }
    let mut key = 0;
    PMPI_Comm_create_keyval(Some(copy), Some(delete), &mut key, std::ptr::null_mut());
    key
}

replace! {
    fn Group_free(group: *mut MPI_Group) |call| {
        if group.as_mut().is_some_and(|group| release(group)) { MPI_SUCCESS } else { call.host() }
    }
}

/// Gives a reference up, or says false if the host has to.
#[inline(always)]
unsafe fn release(group: &mut MPI_Group) -> bool {
    if REFERENCES.release(*group) {
        *group = MPI_GROUP_NULL;
        return true;
    }
    GROUPS.forget(*group);
    false
}

/// A reference to a group of the host's.
pub(crate) struct HostGroup(MPI_Group);

impl HostGroup {
    pub(crate) unsafe fn of(comm: MPI_Comm) -> Outcome<Self> {
        let mut group = MPI_GROUP_NULL;
        check(PMPI_Comm_group(comm, &mut group)).map(|()| Self(group))
    }

    /// A reference for the program to free.
    #[inline]
    pub(crate) fn share(&self) -> MPI_Group {
        REFERENCES.add(self.0)
    }

    /// The group of a post or a start on the window whose group this is, and is `members` in the engine.
    #[inline]
    pub(crate) unsafe fn part(&self, members: &Group, handle: MPI_Group) -> Outcome<Lent<Group>> {
        match GROUPS.recent(handle).or_else(|| GROUPS.get(handle)) {
            Some(group) => Ok(group),
            None => self.decode_part(members, handle),
        }
    }

    #[inline(never)]
    unsafe fn decode_part(&self, members: &Group, handle: MPI_Group) -> Outcome<Lent<Group>> {
        let refuse = |problem| Failure::new(MPI_ERR_GROUP, problem);
        let ranks = match handle == MPI_GROUP_NULL {
            // Open MPI takes it for an empty group.
            true if cfg!(mpi_abi = "openmpi") => Vec::new(),
            true => return Err(refuse("the group is MPI_GROUP_NULL")),
            false => translate(handle, self.0)?
                .ok_or_else(|| refuse("the group has a process that is not in the window"))?,
        };
        let group = new_group(ranks.into_iter().map(|rank| members.world_rank(rank)))?;
        Ok(GROUPS.insert(handle, group))
    }
}

impl Drop for HostGroup {
    fn drop(&mut self) {
        // SAFETY: this reference is ours, and is dropped inside an MPI call.
        unsafe {
            if !release(&mut self.0) {
                PMPI_Group_free(&mut self.0);
            }
        }
    }
}

fn new_group(ranks: impl Iterator<Item = usize>) -> Outcome<Group> {
    Group::new(ranks).map_err(|error| Failure::new(MPI_ERR_GROUP, error))
}

/// The ranks in `whole` of the members of `group`, or `None` if one is outside it.
unsafe fn translate(group: MPI_Group, whole: MPI_Group) -> Outcome<Option<Vec<usize>>> {
    let mut size = 0;
    check(PMPI_Group_size(group, &mut size))?;
    let ranks: Vec<c_int> = (0..size).collect();
    let mut there = ranks.clone();
    check(PMPI_Group_translate_ranks(group, size, ranks.as_ptr(), whole, there.as_mut_ptr()))?;
    Ok(there.into_iter().map(|rank| (rank != MPI_UNDEFINED).then_some(rank as usize)).collect())
}

/// The engine's communicator for `comm`, which keeps it for as long as it lives. Collective.
pub(crate) unsafe fn communicator<'a>(
    runtime: &Runtime,
    comm: MPI_Comm,
) -> Outcome<Result<&'a Communicator, Declined>> {
    if comm == MPI_COMM_NULL {
        return Ok(Err("its communicator is null"));
    }
    let (mut cached, mut found) = (std::ptr::null_mut::<Adopted>(), 0);
    check(PMPI_Comm_get_attr(comm, *COMMUNICATOR_KEY, (&raw mut cached).cast(), &mut found))?;
    if found == 0 {
        cached = Box::into_raw(Box::new(adopt(runtime, comm)?));
        check(PMPI_Comm_set_attr(comm, *COMMUNICATOR_KEY, cached.cast()))?;
    }
    Ok((*cached).as_ref().map_err(|&reason| reason))
}

unsafe fn adopt(runtime: &Runtime, comm: MPI_Comm) -> Outcome<Adopted> {
    let mut is_inter = 0;
    check(PMPI_Comm_test_inter(comm, &mut is_inter))?;
    if is_inter != 0 {
        return Ok(Err("its communicator is an intercommunicator"));
    }
    let Some(ranks) = translate(HostGroup::of(comm)?.0, runtime.group as MPI_Group)? else {
        return Ok(Err("its ranks are on several nodes, or in several jobs"));
    };
    let (engine, group) = (&runtime.engine, new_group(ranks.into_iter())?);
    // Threads may be adopting several communicators with the same members.
    static NEXT_TAG: AtomicU32 = AtomicU32::new(0);
    let is_first = group.world_rank(0) == engine.world().rank();
    let tag = if is_first { NEXT_TAG.fetch_add(1, Relaxed) } else { 0 };
    let mine = [tag, (engine.spans_nodes() && runtime::SESSIONS.load(Relaxed) > 0).into()];
    let mut all = mine;
    let (from, to) = (mine.as_ptr().cast(), all.as_mut_ptr().cast());
    check(PMPI_Allreduce(from, to, size_of_val(&mine) as c_int, MPI_BYTE, MPI_BOR, comm))?;
    Ok(match all {
        [tag, 0] => Ok(engine.world().subgroup(&group, tag)?),
        _ => {
            Err("a session may keep it beyond MPI_Finalize, which ends an engine that spans nodes")
        }
    })
}
