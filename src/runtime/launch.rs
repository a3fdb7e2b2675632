//! Starts the ranks of a job on this machine.

use std::ffi::{OsStr, OsString};
use std::process::Command;
use std::time::Duration;

use super::relaunch::{self, Caller, Outputs};
use super::supervisor::{self, Plan};
use super::{Bind, JobFailure};
use crate::{Result, World};

const TEST_DEADLINE: Duration = Duration::from_secs(120);

/// Starts the ranks of a job on this machine, and waits for them.
///
/// ```standalone_crate
/// transom::Launch::new(3).run(|world| {
///     assert_eq!(world.allgather(world.rank() as u32)?, [0, 1, 2]);
///     Ok(())
/// })?;
/// # Ok::<(), transom::Error>(())
/// ```
///
/// When a rank fails, the others have a second and a half to end by themselves and are then killed. No rank outlives the
/// launcher. Rank 0 gets the standard input, and each rank finds `TRANSOM_RANK` and `TRANSOM_SIZE` in its environment.
#[derive(Clone, Debug)]
#[must_use = "nothing starts until it is run"]
pub struct Launch {
    ranks: usize,
    environment: Vec<(OsString, OsString)>,
    bind: Option<Bind>,
    deadline: Option<Duration>,
    forwards_signals: bool,
    may_join: bool,
}

impl Launch {
    /// A job of 1 to 4,096 ranks. Local.
    pub fn new(ranks: usize) -> Self {
        Self {
            ranks,
            environment: Vec::new(),
            bind: None,
            deadline: None,
            forwards_signals: false,
            may_join: false,
        }
    }

    /// Sets an environment variable in every rank. Local.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Whether to tie ranks to cores. The default is to do so, except in tests, which run side by side. Local.
    pub fn bind(self, bind: Bind) -> Self {
        Self { bind: Some(bind), ..self }
    }

    /// Kills the job and fails if it takes longer. The default is two minutes in tests, and otherwise none. Local.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Passes `SIGINT`, `SIGTERM`, `SIGHUP`, `SIGQUIT`, `SIGUSR1` and `SIGUSR2` on to the ranks. The first four end
    /// the job within five seconds. This is for a program that has one thread and does nothing but launch one job: it
    /// never gets those signals back. Local.
    pub fn forward_signals(self) -> Self {
        Self { forwards_signals: true, ..self }
    }

    /// Has [`run`](Self::run) start no ranks if `mpiexec` or `srun` has started several already. It then runs its
    /// closure in this one, and ignores the other choices. This needs the `ofi` feature. Local.
    pub fn or_join(self) -> Self {
        Self { may_join: true, ..self }
    }

    /// Runs `body` in every rank. The error names the rank that failed first, and why; in a test it also holds what
    /// the ranks printed. Local.
    ///
    /// Each rank is this program, or this one test, run again from its start. So the code before this call runs in
    /// every rank too, and must come to the same launches in the same order; pass anything else by
    /// [`env`](Self::env). In a rank, earlier launches return what they returned here, and this one ends the process.
    pub fn run(&self, body: impl FnOnce(&World) -> Result<()>) -> Result<()> {
        let run_in = |world: World| match body(&world) {
            Ok(()) => world.finish(),
            Err(error) => {
                world.abandon();
                Err(error)
            }
        };
        if self.may_join
            && let Some(world) = super::cluster::join()?
        {
            return run_in(world);
        }
        self.run_main(|| run_in(crate::init()?))
    }

    /// Like [`run`](Self::run), for a closure that calls [`init`](crate::init) itself, as `main` would. Local.
    pub fn run_main(&self, body: impl FnOnce() -> Result<()>) -> Result<()> {
        if let Some(member) = relaunch::as_rank()? {
            return relaunch::replay_or_run(member, body);
        }
        let caller = Caller::identify()?;
        let mut outputs = Outputs::default();
        let mut result =
            supervisor::run(&self.plan(caller.is_test(), Some(&caller.history())), || {
                let mut command = caller.command()?;
                command.envs(self.environment.clone());
                if caller.is_test() {
                    outputs.collect(&mut command)?;
                }
                Ok(command)
            });
        outputs.deliver(&mut result);
        caller.record(&result);
        Ok(result?)
    }

    /// Runs a program as every rank, as `transom run` does. Local.
    pub fn run_program(
        &self,
        program: impl AsRef<OsStr>,
        arguments: &[impl AsRef<OsStr>],
    ) -> Result<(), JobFailure> {
        let is_test = Caller::identify().ok().is_none_or(|caller| caller.is_test());
        supervisor::run(&self.plan(is_test, None), || {
            let mut command = Command::new(&program);
            command.args(arguments).envs(self.environment.clone());
            Ok(command)
        })
    }

    fn plan<'a>(&self, is_test: bool, note: Option<&'a [u8]>) -> Plan<'a> {
        Plan {
            ranks: self.ranks,
            bind: self.bind.unwrap_or(if is_test { Bind::None } else { Bind::Cores }),
            deadline: self.deadline.or(is_test.then_some(TEST_DEADLINE)),
            forwards_signals: self.forwards_signals,
            note,
        }
    }
}
