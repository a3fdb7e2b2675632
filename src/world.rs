//! The ranks of a job, with typed collectives and messages, and the engine's lifetime.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, thread};

use crate::raw::{Communicator, Engine};
use crate::runtime::{self, JobHost};
use crate::{Error, ErrorClass, Group, Hints, Host, Plain, Result, Settings};

/// Joins the job that started this process, or makes a world of one. With the `ofi` feature, that
/// may also be a job of `mpiexec` or `srun`. Collective.
pub fn init() -> Result<World> {
    runtime::cluster::join()?.map_or_else(|| World::from_host(JobHost::from_env()?), Ok)
}

/// An ordered set of ranks that make windows and run collectives together: MPI's communicator.
///
/// Clones are the same world. The engine runs until the last handle on it is dropped, counting
/// split worlds and windows. Under Transom's own launcher that drop does not wait: the rank finishes
/// with the others when its process exits with status 0, or a second later if it goes on running.
/// After any other status, or in a panic, the peers' waits end with an error. On a host that ends
/// before `main` does, such as an MPI, the drop is collective.
///
/// ```
/// let world = transom::init()?;
/// assert_eq!(world.allreduce(1, transom::Op::Sum)?, world.size());
/// world.send((world.rank() + 1) % world.size(), 7, b"hello")?;
/// assert_eq!(world.receive::<u8>(None, 7)?.data, b"hello");
/// world.finish()?;
/// # Ok::<(), transom::Error>(())
/// ```
#[derive(Clone)]
pub struct World {
    communicator: Communicator,
    pub(crate) hints: Hints,
    job: Arc<Job>,
}

/// What [`World::receive`] got.
#[derive(Clone, Debug, PartialEq)]
pub struct Message<T> {
    /// The sender's rank.
    pub source: usize,
    /// The sender's tag.
    pub tag: u32,
    /// What was sent.
    pub data: Vec<T>,
}

/// Ends the engine, once.
struct Job {
    engine: Engine,
    ended: AtomicBool,
}

impl Job {
    fn finish(&self) -> Result<()> {
        if self.ended.swap(true, Ordering::Relaxed) {
            return Ok(());
        }
        self.engine.finish()
    }

    fn abandon(&self) {
        if !self.ended.swap(true, Ordering::Relaxed) {
            self.engine.abandon();
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if thread::panicking() {
            self.abandon();
        } else if !*self.ended.get_mut() {
            runtime::finish_at_exit(&self.engine);
        }
    }
}

impl World {
    /// Starts the engine on a host of your own, with the settings in the environment. Collective.
    pub fn from_host(host: impl Host) -> Result<World> {
        Self::from_host_with(host, Settings::from_env()?)
    }

    /// Starts the engine on a host of your own. Collective.
    pub fn from_host_with(host: impl Host, settings: Settings) -> Result<World> {
        let engine = Engine::start(host, settings)?;
        let ended = AtomicBool::new(false);
        Ok(World {
            communicator: engine.world(),
            hints: Hints::default(),
            job: Arc::new(Job { engine, ended }),
        })
    }

    /// Ends the engine now, for every handle on it, and says how that went. Collective over the
    /// whole job, after its windows are freed.
    pub fn finish(self) -> Result<()> {
        self.job.finish()
    }

    /// Leaves the job without waiting for anyone. Ranks that wait for this one get an error. Local.
    pub fn abandon(self) {
        self.job.abandon();
    }

    /// This process's place in the world, from 0. Local.
    #[inline]
    pub fn rank(&self) -> usize {
        self.communicator.rank()
    }

    /// The number of ranks. Local.
    #[inline]
    pub fn size(&self) -> usize {
        self.communicator.size()
    }

    /// All the ranks; [`Group::include`] and [`Group::exclude`] choose among them. Local.
    pub fn group(&self) -> &Group {
        self.communicator.group()
    }

    /// The same ranks in the raw layer. Local.
    #[inline]
    pub fn raw(&self) -> &Communicator {
        &self.communicator
    }

    /// A handle on the same world that makes its windows with these hints. Local.
    pub fn with_hints(&self, hints: Hints) -> World {
        World { hints, ..self.clone() }
    }

    /// Sends a copy of `data`. A long one may wait until the receiver is in any call of the engine,
    /// and with 16 MiB unreceived there, for its receives. Messages from one rank to another
    /// keep their order. Two-sided.
    pub fn send<T: Plain>(&self, to: usize, tag: u32, data: &[T]) -> Result<()> {
        self.communicator.send(to, tag, bytemuck::cast_slice(data))
    }

    /// Waits for a message from a rank with a tag; `None` matches any. Two-sided.
    pub fn receive<T: Plain>(
        &self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Message<T>> {
        let message = self.communicator.receive(from.into(), tag.into())?;
        Ok(Message { source: message.source, tag: message.tag, data: typed(&message.bytes)? })
    }

    /// The world of the ranks that gave the same colour, ordered by key and then by rank.
    /// Collective.
    pub fn split(&self, color: u32, key: i64) -> Result<World> {
        let part = self.communicator.split(Some(color), key)?;
        Ok(self.over(part.expect("a rank with a colour is in a part")))
    }

    /// The world of the ranks that can share memory with this one. Collective.
    pub fn split_by_node(&self) -> Result<World> {
        Ok(self.over(self.communicator.split_by_node()?))
    }

    /// The same ranks, with messages and collectives that never meet this world's. Collective.
    pub fn duplicate(&self) -> Result<World> {
        Ok(self.over(self.communicator.duplicate()?))
    }

    /// The world of `group`. Collective over its members alone; `tag` tells apart the calls that
    /// several threads make at once.
    pub fn subgroup(&self, group: &Group, tag: u32) -> Result<World> {
        Ok(self.over(self.communicator.subgroup(group, tag)?))
    }

    fn over(&self, communicator: Communicator) -> World {
        World { communicator, hints: Hints::default(), job: self.job.clone() }
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}

fn typed<T: Plain>(bytes: &[u8]) -> Result<Vec<T>> {
    let size = const { std::num::NonZero::new(size_of::<T>()).expect("a zero-sized element") };
    if bytes.len() % size != 0 {
        let (len, name) = (bytes.len(), std::any::type_name::<T>());
        let message = format!("received {len} bytes, not a multiple of the {size} of one {name}");
        return Err(Error::new(ErrorClass::Type, message));
    }
    Ok(bytemuck::pod_collect_to_vec(bytes))
}
