//! What a case is, and how it is run on each kind of memory.

use super::memory::{Memory, Stack};
use super::trial::{Trial, verdict};
use transom::raw::{Communicator, Element, Op};
use transom::{Error, Result};

#[derive(Clone, Copy)]
pub(super) struct Case {
    path: &'static str,
    body: fn(&Trial) -> Result<()>,
    memories: &'static [Memory],
    ranks: usize,
    second_thread: bool,
    passive: bool,
}

/// The case that a function of this module checks, named after both, on every kind of memory.
macro_rules! case {
    ($body:ident) => {
        Case::new(concat!(module_path!(), "::", stringify!($body)), $body)
    };
}
pub(super) use case;

impl Case {
    pub const fn new(path: &'static str, body: fn(&Trial) -> Result<()>) -> Self {
        Self { path, body, memories: &Memory::ALL, ranks: 1, second_thread: false, passive: false }
    }

    pub const fn on(self, memories: &'static [Memory]) -> Self {
        Self { memories, ..self }
    }

    /// The case does not depend on the kind of memory, or chooses its own.
    pub const fn once(self) -> Self {
        self.on(&[Memory::Allocate])
    }

    /// The case needs at least two or three ranks.
    pub const fn ranks(self, ranks: usize) -> Self {
        Self { ranks, ..self }
    }

    /// The case calls the engine from several threads.
    pub const fn threads(self) -> Self {
        Self { second_thread: true, ..self }
    }

    /// The case addresses a rank that makes no calls.
    pub const fn passive(self) -> Self {
        Self { passive: true, ..self }
    }

    pub fn name(&self) -> &'static str {
        self.path.split_once("::cases::").map_or(self.path, |(_, name)| name)
    }
}

pub(super) struct Runner {
    everyone: Communicator,
    reversed: Communicator,
    node: Communicator,
    /// Every rank's host allows a second thread.
    second_thread: bool,
}

impl Runner {
    /// Collective.
    pub fn new(world: &Communicator) -> Result<Self> {
        let everyone = world.duplicate()?;
        let reversed = world.split(Some(0), -(world.rank() as i64))?;
        let reversed = reversed.expect("a rank that gives a colour gets a communicator");
        let mut allowed = [u8::from(world.engine().allows_second_thread())];
        everyone.allreduce(&mut allowed, Element::U8, Op::Min)?;
        Ok(Self { everyone, reversed, node: world.split_by_node()?, second_thread: allowed == [1] })
    }

    /// Why this job cannot run `case`.
    pub fn obstacle(&self, case: &Case) -> Option<&'static str> {
        let needs_helper = case.passive && self.everyone.engine().spans_nodes();
        if self.everyone.size() < case.ranks {
            Some("it needs more ranks")
        } else if (case.second_thread || needs_helper) && !self.second_thread {
            Some("the host forbids a second thread")
        } else {
            None
        }
    }

    /// Collective.
    pub fn run(&self, case: &Case) -> Result<()> {
        case.memories.iter().try_for_each(|&memory| {
            self.run_on(memory, case.ranks, case.body).map_err(|error| {
                let (case, memory) = (case.name(), memory.name());
                Error::new(error.class(), format!("{case} failed on {memory} memory: {error}"))
            })
        })
    }

    /// Collective. Runs `body`, which needs `ranks` ranks, on the communicator that suits `memory`.
    pub fn run_on(
        &self,
        memory: Memory,
        ranks: usize,
        body: impl FnOnce(&Trial) -> Result<()>,
    ) -> Result<()> {
        let stack = Stack::new();
        let run = |communicator| Trial::new(communicator, memory, &stack).run(body);
        match memory {
            Memory::Mixed => run(&self.reversed),
            Memory::Shared => {
                let fits = self.node.size() >= ranks;
                verdict(&self.everyone, if fits { run(&self.node) } else { Ok(()) })
            }
            _ => run(&self.everyone),
        }
    }
}
