//! Transom's shared blocks, host interface and frames between ranks.
//!
//! Each rank has one nameless file in memory, which its local peers receive at start-up. It begins with a header that
//! holds the rank's inbox ([`LocalPeer`]) and continues with the blocks of its [`Arena`]. Ranks on other nodes are reached
//! through the [`Host`]. A rank has no state outside its [`Channel`], so several ranks can be threads of one process.
//! Only the [`shared_heap`] and the list of mappings that a fork replaces belong to the process.

mod adoption;
mod allocator;
mod arena;
mod channel;
pub mod collective;
mod error;
pub mod executable;
mod fork;
mod host;
mod life_lock;
mod local_peer;
pub mod machine;
mod memory_file;
mod one_sided;
pub mod pages;
mod report;
mod settings;
pub mod shared_heap;
mod startup;

pub use allocator::{Allocator, Piece};
pub use arena::{Arena, Attached, Location};
pub use channel::Channel;
pub use error::{Error, Limit, Result};
pub use host::Host;
pub use local_peer::LocalPeer;
pub use memory_file::{Mapping, MemoryFile};
pub use one_sided::{Completion, Direction, OneSided, RemoteKey, RemoteTransfer};
pub use report::report_line;
pub use settings::{Route, Settings, Variable, Windows, parse_switch, show_switch};
pub use shared_heap::SharedHeap;

/// The longest frame that the engine sends, in bytes.
pub const MAX_FRAME: usize = transom_sync::Ring::MAX_FRAME;

/// The most ranks that a job can have.
pub const MAX_RANKS: usize = 1 << 20;
