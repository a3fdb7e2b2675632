//! Handles to teams and contexts. The predefined ones are small numbers; the others point at boxes
//! that this module owns.

use crate::job::{invalid, run, status, store};
use crate::{
    Routine, SHMEM_CTX_NOSTORE, SHMEM_CTX_PRIVATE, SHMEM_CTX_SERIALIZED, SHMEM_CTX_SESSION_BATCH,
    SHMEM_TEAM_NUM_CONTEXTS,
};
use std::collections::BTreeMap;
use std::ffi::{c_int, c_long};
use std::ptr::with_exposed_provenance;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use transom::Result;
use transom::shmem::{Context, Shmem, Team};

/// `shmem_team_t`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct TeamHandle(usize);

/// `shmem_ctx_t`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Ctx(usize);

/// `shmem_team_config_t`. Contexts cost nothing, so the number is only remembered.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Config {
    num_contexts: c_int,
}

struct MadeTeam {
    team: Team<'static>,
    config: Config,
}

struct MadeContext {
    context: Context<'static>,
    team: TeamHandle,
    is_batched: AtomicBool,
}

/// Whether the default context is in a session that batches.
static IS_DEFAULT_BATCHED: AtomicBool = AtomicBool::new(false);

struct Made {
    teams: BTreeMap<TeamHandle, Box<MadeTeam>>,
    contexts: BTreeMap<Ctx, Box<MadeContext>>,
    /// `SHMEM_TEAM_WORLD` and `SHMEM_TEAM_SHARED`, for contexts to borrow from.
    predefined: BTreeMap<TeamHandle, Box<Team<'static>>>,
}

fn made() -> MutexGuard<'static, Made> {
    static MADE: Mutex<Made> = Mutex::new(Made {
        teams: BTreeMap::new(),
        contexts: BTreeMap::new(),
        predefined: BTreeMap::new(),
    });
    MADE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn forget_all() {
    let mut made = made();
    made.contexts.clear();
    made.teams.clear();
    made.predefined.clear();
    IS_DEFAULT_BATCHED.store(false, Relaxed);
}

impl TeamHandle {
    const INVALID: Self = Self(0);
    pub const WORLD: Self = Self(1);
    const SHARED: Self = Self(2);

    /// Runs `body` on the team, unless the handle is `SHMEM_TEAM_INVALID`.
    #[inline]
    pub unsafe fn with<R>(
        self,
        shmem: &'static Shmem,
        body: impl FnOnce(&Team<'static>) -> R,
    ) -> Option<R> {
        let predefined;
        let team = match self {
            Self::INVALID => return None,
            Self::WORLD | Self::SHARED => {
                predefined = self.predefined(shmem);
                &predefined
            }
            // SAFETY: a live handle points at its box.
            _ => unsafe { &(*with_exposed_provenance::<MadeTeam>(self.0)).team },
        };
        Some(body(team))
    }

    fn predefined(self, shmem: &'static Shmem) -> Team<'static> {
        if self == Self::WORLD { shmem.world() } else { shmem.shared() }
    }

    fn new(team: Team<'static>, config: Config) -> Self {
        let team = Box::new(MadeTeam { team, config });
        let handle = Self((&raw const *team).expose_provenance());
        made().teams.insert(handle, team);
        handle
    }
}

impl Ctx {
    const INVALID: Self = Self(0);
    pub const DEFAULT: Self = Self(1);

    #[inline(always)]
    pub unsafe fn context(self, shmem: &'static Shmem) -> Result<Context<'static>> {
        let context = self.if_valid(shmem).ok_or_else(invalid_context)?;
        Ok(context.batched(self.is_batched().load(Relaxed)))
    }

    /// The handle is not `SHMEM_CTX_INVALID`.
    #[inline(always)]
    unsafe fn is_batched(self) -> &'static AtomicBool {
        match self {
            Self::DEFAULT => &IS_DEFAULT_BATCHED,
            _ => &(*with_exposed_provenance::<MadeContext>(self.0)).is_batched,
        }
    }

    #[inline(always)]
    pub unsafe fn if_valid(self, shmem: &'static Shmem) -> Option<Context<'static>> {
        match self {
            Self::DEFAULT => Some(shmem.context()),
            Self::INVALID => None,
            // SAFETY: a live handle points at its box.
            _ => Some(unsafe { (*with_exposed_provenance::<MadeContext>(self.0)).context }),
        }
    }
}

#[cold]
fn invalid_context() -> transom::Error {
    invalid("the context is SHMEM_CTX_INVALID".into())
}

unsafe fn number(
    routine: Routine,
    team: TeamHandle,
    of: impl FnOnce(&Team<'static>) -> Option<usize>,
) -> c_int {
    run(routine, |shmem| Ok(team.with(shmem, of).flatten().map_or(-1, |number| number as c_int)))
}

unsafe fn translate(routine: Routine, from: TeamHandle, pe: c_int, to: TeamHandle) -> c_int {
    number(routine, from, |from| {
        run(routine, |shmem| Ok(to.with(shmem, |to| from.translate_pe(pe as usize, to))))?
    })
}

fn selects_contexts(mask: c_long) -> bool {
    mask & c_long::from(SHMEM_TEAM_NUM_CONTEXTS) != 0
}

unsafe fn get_config(
    routine: Routine,
    team: TeamHandle,
    mask: c_long,
    config: *mut Config,
) -> c_int {
    run(routine, |_| Ok(()));
    if team != TeamHandle::INVALID && selects_contexts(mask) {
        let known = made().teams.get(&team).map(|team| team.config);
        store(config, known.unwrap_or_default());
    }
    (team == TeamHandle::INVALID).into()
}

/// What a split is told about one of the teams that it makes.
struct Wanted {
    config: *const Config,
    mask: c_long,
    handle: *mut TeamHandle,
}

/// A split that cannot be done returns an error code, as the specification asks.
unsafe fn split<const N: usize>(
    routine: Routine,
    parent: TeamHandle,
    wanted: [Wanted; N],
    how: impl FnOnce(&Team<'static>) -> Result<[Option<Team<'static>>; N]>,
) -> c_int {
    run(routine, |shmem| {
        wanted.iter().for_each(|wanted| store(wanted.handle, TeamHandle::INVALID));
        let teams = match parent.with(shmem, how) {
            None => return Ok(1),
            Some(Err(error)) => return Ok(status(routine, Err(error))),
            Some(Ok(teams)) => teams,
        };
        for (Wanted { config, mask, handle }, team) in wanted.into_iter().zip(teams) {
            let config = if selects_contexts(mask) { config.as_ref().copied() } else { None };
            if let Some(team) = team {
                store(handle, TeamHandle::new(team, config.unwrap_or_default()));
            }
        }
        Ok(0)
    })
}

fn destroy(routine: Routine, team: TeamHandle) {
    run(routine, |_| {
        if team == TeamHandle::INVALID {
            return Ok(());
        }
        let removed = made().teams.remove(&team);
        let removed = removed.ok_or_else(|| {
            invalid(format!("{:#x} is not a live team that a split made", team.0))
        })?;
        made().contexts.retain(|_, context| context.team != team);
        removed.team.destroy()
    })
}

unsafe fn create_context(
    routine: Routine,
    team: TeamHandle,
    options: c_long,
    ctx: *mut Ctx,
) -> c_int {
    let known = c_long::from(SHMEM_CTX_SERIALIZED | SHMEM_CTX_PRIVATE | SHMEM_CTX_NOSTORE);
    let handle = run(routine, |shmem| {
        let mut made = made();
        let owner: *const Team<'static> = match team {
            _ if options & !known != 0 => return Ok(Ctx::INVALID),
            TeamHandle::WORLD | TeamHandle::SHARED => {
                &**made.predefined.entry(team).or_insert_with(|| Box::new(team.predefined(shmem)))
            }
            _ => match made.teams.get(&team) {
                Some(made) => &made.team,
                None => return Ok(Ctx::INVALID),
            },
        };
        // The team is boxed, and its contexts are dropped before it is.
        let context = (*owner).context();
        let context = Box::new(MadeContext { context, team, is_batched: false.into() });
        let handle = Ctx((&raw const *context).expose_provenance());
        made.contexts.insert(handle, context);
        Ok(handle)
    });
    store(ctx, handle);
    (handle == Ctx::INVALID).into()
}

unsafe fn team_of(routine: Routine, ctx: Ctx, team: *mut TeamHandle) -> c_int {
    let handle = run(routine, |_| match ctx {
        Ctx::DEFAULT => Ok(TeamHandle::WORLD),
        _ => Ok(made().contexts.get(&ctx).map_or(TeamHandle::INVALID, |context| context.team)),
    });
    store(team, handle);
    (handle == TeamHandle::INVALID).into()
}

fn destroy_context(routine: Routine, ctx: Ctx) {
    run(routine, |shmem| {
        if ctx != Ctx::INVALID && made().contexts.remove(&ctx).is_none() {
            return Err(invalid(format!("{:#x} is not a live context that was created", ctx.0)));
        }
        shmem.quiet()
    })
}

/// A session's only option is to batch. The expected number of operations would change nothing.
unsafe fn start_session(routine: Routine, ctx: Ctx, options: c_long) {
    run(routine, |_| Ok(()));
    if ctx != Ctx::INVALID && options & c_long::from(SHMEM_CTX_SESSION_BATCH) != 0 {
        ctx.is_batched().store(true, Relaxed);
    }
}

unsafe fn stop_session(routine: Routine, ctx: Ctx) {
    // The fence sends what the batch has held back.
    run(routine, |shmem| match ctx != Ctx::INVALID && ctx.is_batched().swap(false, Relaxed) {
        true => shmem.fence(),
        false => Ok(()),
    })
}

export!(["shmem_ctx_session_start"] |routine, ctx: Ctx, options: c_long, _config: *const usize, _mask: c_long| {
    start_session(routine, ctx, options)
});
export!(["shmem_ctx_session_stop"] |routine, ctx: Ctx| { stop_session(routine, ctx) });
export!(["shmem_team_my_pe"] |routine, team: TeamHandle| -> c_int { number(routine, team, |team| Some(team.my_pe())) });
export!(["shmem_team_n_pes"] |routine, team: TeamHandle| -> c_int { number(routine, team, |team| Some(team.n_pes())) });
export!(["shmem_team_translate_pe"] |routine, from: TeamHandle, pe: c_int, to: TeamHandle| -> c_int {
    translate(routine, from, pe, to)
});
export!(["shmem_team_get_config"] |routine, team: TeamHandle, mask: c_long, config: *mut Config| -> c_int {
    get_config(routine, team, mask, config)
});
export!(["shmem_team_split_strided"] |routine, parent: TeamHandle, start: c_int, stride: c_int, size: c_int,
    config: *const Config, mask: c_long, handle: *mut TeamHandle| -> c_int {
    split(routine, parent, [Wanted { config, mask, handle }], |parent| {
        Ok([parent.split_strided(start as usize, stride as isize, size as usize)?])
    })
});
export!(["shmem_team_split_2d"] |routine, parent: TeamHandle, width: c_int,
    x_config: *const Config, x_mask: c_long, x_handle: *mut TeamHandle,
    y_config: *const Config, y_mask: c_long, y_handle: *mut TeamHandle| -> c_int {{
    let row = Wanted { config: x_config, mask: x_mask, handle: x_handle };
    let column = Wanted { config: y_config, mask: y_mask, handle: y_handle };
    split(routine, parent, [row, column], |parent| {
        parent.split_2d(width as usize).map(|(row, column)| [Some(row), Some(column)])
    })
}});
export!(["shmem_team_destroy"] |routine, team: TeamHandle| { destroy(routine, team) });
export!(["shmem_ctx_create"] |routine, options: c_long, ctx: *mut Ctx| -> c_int {
    create_context(routine, TeamHandle::WORLD, options, ctx)
});
export!(["shmem_team_create_ctx"] |routine, team: TeamHandle, options: c_long, ctx: *mut Ctx| -> c_int {
    create_context(routine, team, options, ctx)
});
export!(["shmem_ctx_get_team"] |routine, ctx: Ctx, team: *mut TeamHandle| -> c_int { team_of(routine, ctx, team) });
export!(["shmem_ctx_destroy"] |routine, ctx: Ctx| { destroy_context(routine, ctx) });
