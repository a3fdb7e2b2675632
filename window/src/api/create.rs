//! Creating a window, which is where its function table is chosen.
//!
//! The ranks exchange contributions, attach each other's blocks, and then agree on how that went. Both
//! decisions rest on what all ranks know, so they all decide alike.

use super::placement::{Allocation, Placement, WindowMemory};
use super::{Shape, Window, free};
use crate::collective::{Call, Communicator, Round};
use crate::error::{Error, ErrorClass, Result};
use crate::path::LocalWindow;
use crate::spin_lock::SpinLock;
use crate::state::{Control, Flavor, Hints, LocalMember, Stripes, WindowState};
use crate::table::{Board, Checker, Direct, Generic, Table};
use bytemuck::{Pod, Zeroable};
use std::hash::BuildHasher;
use std::ptr::NonNull;
use std::sync::Arc;
use transom_channel::{Channel, Location, Route, report_line};

/// What a rank tells the others about its part.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Contribution {
    /// The first rank's becomes the window's id. Zero if this rank has failed.
    context: u64,
    flavor: u64,
    /// A hash of the name of the elements' type.
    element_type: u64,
    size: usize,
    unit: usize,
    /// Of no length unless local peers can map the memory.
    memory: Location,
    control: Location,
}

impl Contribution {
    fn is_found(&self) -> bool {
        self.size == 0 || self.memory.block_len != 0
    }
}

/// Why a window has its table.
#[derive(Clone, Copy, PartialEq, Eq, thiserror::Error, Debug)]
pub(super) enum Reason {
    #[error("every rank's memory is in a registered shared block")]
    Registered,
    #[error("it is a dynamic window")]
    Dynamic,
    #[error("TRANSOM_ROUTE is messages")]
    Messages,
    #[error("rank {0} is on another node than rank 0")]
    OtherNode(usize),
    #[error(
        "the memory of rank {0} is not in a registered shared block; alloc_mem or the shared heap \
         (`SharedHeap` in Rust, `transom preload --share-heap` for other programs) would put it there"
    )]
    Unregistered(usize),
    #[error("rank {0} could not map the others' memory")]
    Unmapped(usize),
}

impl Window {
    /// `place` gives an outer error only if all ranks get it.
    pub(super) fn open(
        ranks: &Communicator,
        flavor: Flavor,
        shape: Shape,
        hints: &Hints,
        place: impl FnOnce(&Round) -> Result<Result<Placement>>,
    ) -> Result<Self> {
        let round = ranks.round(Call::Create, None)?;
        let memory = place(&round)?.and_then(|placement| hold(ranks, flavor, shape, placement));
        let contribution = memory.as_ref().map_or(Contribution::zeroed(), |memory| Contribution {
            context: ranks.engine().fresh_context(),
            flavor: flavor as u64,
            element_type: rustc_hash::FxBuildHasher.hash_one(hints.element_type),
            size: shape.size,
            unit: shape.unit,
            memory: memory.placement.location.unwrap_or_default(),
            control: memory.control.location().unwrap_or_default(),
        });
        let contributions = round.gather(contribution)?;
        let memory = if contributions.iter().any(|contribution| contribution.context == 0) {
            round.agree(memory)
        } else {
            memory
        }?;
        if let Some(rank) = contributions
            .iter()
            .position(|contribution| contribution.flavor != contributions[0].flavor)
        {
            let message = format!("ranks 0 and {rank} are creating windows of different flavours");
            return Err(Error::new(ErrorClass::RmaFlavor, message));
        }
        let differs = |contribution: &Contribution| {
            contribution.element_type != contributions[0].element_type
        };
        if contributions.iter().any(differs) {
            let message = format!(
                "the elements of rank {} are {}, unlike those of rank 0",
                ranks.rank(),
                hints.element_type
            );
            let refusal = differs(&contributions[ranks.rank()])
                .then(|| Error::new(ErrorClass::Type, message));
            round.agree(refusal.map_or(Ok(()), Err))?;
        }
        Creation { ranks, round: &round, flavor, contributions: &contributions }
            .finish(memory, hints)
    }
}

/// Checks this rank's part, and allocates its shared words.
fn hold(
    ranks: &Communicator,
    flavor: Flavor,
    Shape { size, unit }: Shape,
    placement: Placement,
) -> Result<WindowMemory> {
    if unit == 0 {
        return Err(Error::new(ErrorClass::Disp, "the displacement unit is 0"));
    }
    if size > isize::MAX as usize - placement.base.addr().min(isize::MAX as usize) {
        return Err(Error::new(
            ErrorClass::Size,
            format!("no memory at {:p} has {size} bytes", placement.base),
        ));
    }
    let board = if ranks.engine().settings().check { size_of::<Board>() } else { 0 };
    let bytes = Control::bytes(local_members(ranks), most_exposed(flavor, size)) + board;
    let control = Allocation::new(ranks.engine(), bytes, align_of::<Control>(), true)?;
    Ok(WindowMemory { control, placement })
}

fn local_members(ranks: &Communicator) -> usize {
    let channel = &ranks.engine().progress.channel;
    ranks.group().iter().filter(|&rank| channel.local_peer(rank).is_some()).count()
}

/// A dynamic window has no size, but may come to hold a great deal.
fn most_exposed(flavor: Flavor, size: usize) -> usize {
    if flavor == Flavor::Dynamic { 4 << 20 } else { size }
}

/// A creation whose contributions are all in.
struct Creation<'a> {
    ranks: &'a Communicator,
    round: &'a Round<'a>,
    flavor: Flavor,
    contributions: &'a [Contribution],
}

impl Creation<'_> {
    fn finish(&self, memory: WindowMemory, hints: &Hints) -> Result<Window> {
        let (engine, id) = (self.ranks.engine(), self.contributions[0].context);
        let mut reason = self.reason();
        let state = self
            .attach_everywhere(&memory, &mut reason)
            .inspect_err(|_| _ = engine.progress.protocol().close(id))?;
        let is_direct = reason == Reason::Registered;
        let mut table: Box<dyn Table> =
            if is_direct { Box::new(Direct) } else { Box::new(Generic) };
        engine.count_window(is_direct);
        if engine.settings().log && self.ranks.rank() == 0 {
            report_line(format_args!(
                "transom: {} has the {} table: {reason}",
                state.label(),
                table.kind()
            ));
        }
        let shape = |contribution: &Contribution| Shape {
            size: contribution.size,
            unit: contribution.unit,
        };
        let are_alike = self
            .contributions
            .iter()
            .all(|contribution| shape(contribution) == shape(&self.contributions[0]));
        let local = LocalWindow::new(state, self.ranks.for_window(id));
        local.epochs.forbids_locks.store(hints.no_locks, std::sync::atomic::Ordering::Relaxed);
        let mut checker = None;
        if engine.settings().check {
            let differ = |part: fn(&Contribution) -> usize| {
                self.contributions.iter().any(|other| part(other) != part(&self.contributions[0]))
            };
            let around = checker.insert(Checker::around(table, &local));
            around.note_hints(hints, [differ(|one| one.size), differ(|one| one.unit)]);
            table = Box::new(around.clone());
        }
        let is_inlined = is_direct && checker.is_none();
        Ok(Window {
            direct_members: if is_inlined { &local.state.members[..] } else { &[] }.into(),
            local,
            collectives: Default::default(),
            has_given_addresses: false.into(),
            tolerance: Default::default(),
            table,
            checker,
            shapes: self
                .contributions
                .iter()
                .take(if are_alike { 1 } else { usize::MAX })
                .map(shape)
                .collect(),
            reason,
            hints: SpinLock::new(Hints { element_type: "", ..hints.clone() }),
            life: free::LIVE.into(),
            memory,
        })
    }

    fn channel(&self) -> &Channel {
        &self.ranks.engine().progress.channel
    }

    fn is_by_messages(&self) -> bool {
        self.channel().settings().route == Route::Messages && self.contributions.len() > 1
    }

    fn reason(&self) -> Reason {
        let node = |member| self.channel().node_of(member);
        let first = node(self.ranks.group().world_rank(0));
        if self.flavor == Flavor::Dynamic {
            Reason::Dynamic
        } else if self.is_by_messages() {
            Reason::Messages
        } else if let Some(rank) =
            self.ranks.group().iter().position(|member| node(member) != first)
        {
            Reason::OtherNode(rank)
        } else {
            self.contributions
                .iter()
                .position(|contribution| !contribution.is_found())
                .map_or(Reason::Registered, Reason::Unregistered)
        }
    }

    /// Attaches and starts to serve the window. If any rank cannot, all try again without mapping
    /// each other's memory.
    fn attach_everywhere(
        &self,
        memory: &WindowMemory,
        reason: &mut Reason,
    ) -> Result<Arc<WindowState>> {
        let needs_memory = self.flavor == Flavor::Shared;
        let state = self.attach(memory, *reason, needs_memory || !self.is_by_messages());
        let [failed] =
            self.round.greatest([if state.is_ok() { 0 } else { self.ranks.rank() as u64 + 1 }])?;
        if failed == 0 {
            return state;
        }
        if needs_memory {
            return self.round.agree(state);
        }
        drop(state);
        if *reason == Reason::Registered {
            *reason = Reason::Unmapped(failed as usize - 1);
        }
        self.round.agree(self.attach(memory, *reason, false))
    }

    fn attach(
        &self,
        memory: &WindowMemory,
        reason: Reason,
        maps_memory: bool,
    ) -> Result<Arc<WindowState>> {
        let (channel, engine) = (self.channel(), self.ranks.engine());
        let (mut members, mut mappings, mut own) = (Vec::new(), Vec::new(), 0);
        let local_count = local_members(self.ranks);
        let mut map = |location| {
            let mapping = channel.arena().attach(location)?;
            let address = mapping.address();
            mappings.push(mapping);
            Ok::<_, Error>(address)
        };
        for (rank, (world_rank, contribution)) in
            self.ranks.group().iter().zip(self.contributions).enumerate()
        {
            let Some(local) = channel.local_peer(world_rank) else { continue };
            let is_own = rank == self.ranks.rank();
            // Also for this rank: its memory may be in a peer's block, which must then stay mapped.
            let has_block = contribution.memory.block_len != 0 && (maps_memory || is_own);
            let mapped =
                if has_block { map(contribution.memory)?.as_ptr() } else { std::ptr::null_mut() };
            let (base, control) = match is_own {
                true => (memory.placement.base, memory.control.base),
                false => (mapped, map(contribution.control)?),
            };
            if is_own {
                own = members.len();
            }
            let is_reached =
                is_own || maps_memory && contribution.is_found() && !self.is_by_messages();
            members.push(LocalMember {
                base,
                size: contribution.size,
                unit: contribution.unit,
                epoch: Default::default(),
                is_mapped: is_reached && self.flavor != Flavor::Dynamic,
                is_remote: !is_own && self.is_by_messages(),
                has_packets: false.into(),
                sharer: Default::default(),
                // SAFETY: its rank sized the block by the same numbers, and the state keeps it mapped.
                stripes: unsafe {
                    Stripes::behind(
                        control.cast(),
                        local_count,
                        most_exposed(self.flavor, contribution.size),
                    )
                },
                control: control.cast(),
                doorbell: NonNull::from(local.doorbell()),
                index: members.len(),
                rank,
            });
        }
        // The checking table sends its logs as messages, which a computing rank must take in too.
        if (reason != Reason::Registered || engine.settings().check) && self.contributions.len() > 1
        {
            engine.start_helper()?;
        }
        let state = Arc::new(WindowState {
            id: self.contributions[0].context,
            group: self.ranks.group().clone(),
            members: members.into(),
            own,
            flavor: self.flavor,
            checks_attachments: memory.placement.checks_attachments,
            has_departures: false.into(),
            is_released_by_all: false.into(),
            refusal: Default::default(),
            has_refusal: false.into(),
            refused_fetches: 0.into(),
            failure: Default::default(),
            name: Default::default(),
            _mappings: mappings,
        });
        engine.progress.protocol().open(state.clone());
        Ok(state)
    }
}
