//! Typed errors, each with the numbers involved and a class that maps onto MPI's.

use crate::datatype::DatatypeError;
use crate::kernel::{Element, Op};
use std::fmt;

/// The result of any call of the engine.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. It is one pointer wide, so that success costs nothing.
#[derive(Clone, PartialEq)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq)]
struct Details {
    kind: ErrorKind,
    window: Option<String>,
}

/// What went wrong. Ranks are those of the window or communicator, unless called world ranks.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum ErrorKind {
    #[error("there is no rank {rank} among {size}")]
    Rank { rank: usize, size: usize },
    #[error("bytes {start}..{end} lie outside the {size} bytes of rank {rank}")]
    Range { rank: usize, start: i128, end: i128, size: usize },
    #[error("displacement {displacement} in units of {unit} bytes overflows at rank {rank}")]
    Displacement { rank: usize, displacement: usize, unit: usize },
    #[error("the {len} bytes at {address:#x} are not all attached at rank {rank}")]
    Unattached { rank: usize, address: usize, len: usize },
    #[error("{call} is not allowed here: {problem}")]
    Epoch { call: &'static str, problem: String },
    #[error("{op:?} is not defined for {element:?}")]
    Op { op: Op, element: Element },
    #[error("{from} bytes do not fit into {to}")]
    Truncate { from: usize, to: usize },
    #[error("world rank {rank} has died, or ended without finishing")]
    PeerDied { rank: usize },
    #[error("world rank {rank} has abandoned the window, so it can only be dropped")]
    Poisoned { rank: usize },
    #[error("this rank called {mine} where rank {rank} called {theirs}")]
    Mismatch { mine: &'static str, rank: usize, theirs: &'static str },
    #[error("every rank is waiting for another, so none can go on; this one waits for {what}")]
    Deadlock { what: String },
    #[error("rank {rank} failed: {message}")]
    Remote { rank: usize, class: ErrorClass, message: String },
    #[error("world rank {rank} sent a packet that {problem}")]
    BadPacket { rank: usize, problem: &'static str },
    #[error(transparent)]
    Datatype(DatatypeError),
    #[error(transparent)]
    Channel(transom_channel::Error),
    #[error("{message}")]
    Other { class: ErrorClass, message: String },
}

/// MPI's error classes: `Arg` stands for `MPI_ERR_ARG`, `RmaSync` for `MPI_ERR_RMA_SYNC`, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Contiguous)]
#[repr(u8)]
#[allow(missing_docs, reason = "MPI defines them")]
pub enum ErrorClass {
    Arg,
    Assert,
    Base,
    Count,
    Disp,
    Group,
    InfoValue,
    NoMem,
    Op,
    Rank,
    RmaAttach,
    RmaFlavor,
    RmaRange,
    RmaShared,
    RmaSync,
    Size,
    Type,
    Truncate,
    Win,
    ProcAborted,
    Other,
}

impl Error {
    /// An error of a layer above the engine.
    #[cold]
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        ErrorKind::Other { class, message: message.into() }.into()
    }

    /// What went wrong, with the numbers.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.kind
    }

    /// The MPI error class to report.
    pub fn class(&self) -> ErrorClass {
        use transom_channel::Error as Channel;
        match self.kind() {
            ErrorKind::Rank { .. } => ErrorClass::Rank,
            ErrorKind::Range { .. }
            | ErrorKind::Displacement { .. }
            | ErrorKind::Unattached { .. } => ErrorClass::RmaRange,
            ErrorKind::Epoch { .. } | ErrorKind::Mismatch { .. } | ErrorKind::Deadlock { .. } => {
                ErrorClass::RmaSync
            }
            ErrorKind::Op { .. } => ErrorClass::Op,
            ErrorKind::Truncate { .. } => ErrorClass::Truncate,
            ErrorKind::PeerDied { .. } | ErrorKind::Poisoned { .. } => ErrorClass::ProcAborted,
            ErrorKind::Remote { class, .. } | ErrorKind::Other { class, .. } => *class,
            ErrorKind::Datatype(_) => ErrorClass::Type,
            ErrorKind::Channel(Channel::OutOfMemory { .. }) => ErrorClass::NoMem,
            ErrorKind::Channel(Channel::NotAllocated(_)) => ErrorClass::Base,
            ErrorKind::Channel(Channel::Alignment(_) | Channel::Setting { .. }) => ErrorClass::Arg,
            ErrorKind::Channel(_) | ErrorKind::BadPacket { .. } => ErrorClass::Other,
        }
    }

    pub(crate) fn in_window(mut self, label: String) -> Self {
        self.0.window.get_or_insert(label);
        self
    }

    /// The class and the message, for [`from_peer`](Self::from_peer) on another rank.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        const LONGEST: usize = 4096;
        let text = self.kind().to_string().into_bytes();
        std::iter::once(self.class() as u8).chain(text).take(LONGEST).collect()
    }

    pub(crate) fn from_peer(rank: usize, bytes: &[u8]) -> Self {
        let class = bytes.first().and_then(|&code| bytemuck::Contiguous::from_integer(code));
        let message = String::from_utf8_lossy(bytes.get(1..).unwrap_or_default());
        let message =
            message.replace("this rank called", "it called").replace("this one gave", "it gave");
        ErrorKind::Remote { rank, class: class.unwrap_or(ErrorClass::Other), message }.into()
    }
}

impl From<ErrorKind> for Error {
    #[cold]
    fn from(kind: ErrorKind) -> Self {
        Self(Box::new(Details { kind, window: None }))
    }
}

impl From<transom_channel::Error> for Error {
    fn from(error: transom_channel::Error) -> Self {
        ErrorKind::Channel(error).into()
    }
}

impl From<DatatypeError> for Error {
    fn from(error: DatatypeError) -> Self {
        ErrorKind::Datatype(error).into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(window) = &self.0.window {
            write!(f, "{window}: ")?;
        }
        self.0.kind.fmt(f)
    }
}

/// The message, since this is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({:?})", self.class())
    }
}

impl std::error::Error for Error {}

/// Gives a failure that was recorded earlier. Without one it is a load and a branch.
#[inline(always)]
pub(crate) fn unless_failed(failure: &std::sync::OnceLock<Error>) -> Result<()> {
    #[cold]
    #[inline(never)]
    fn again(error: &Error) -> Error {
        error.clone()
    }
    match failure.get() {
        None => Ok(()),
        Some(error) => Err(again(error)),
    }
}
