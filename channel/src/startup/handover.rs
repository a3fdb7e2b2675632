//! Passes a rank's memory files to its local peers over abstract Unix sockets, which leave nothing behind.
//!
//! Anyone can connect to such a socket, or take a name that has fallen free. So both ends ask the kernel who the other
//! is: a file goes only to, and is taken only from, the very process that the host's allgather named.

use std::io::{IoSlice, IoSliceMut};
use std::iter;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixListener;
use std::sync::Arc;

use nix::sys::socket::{
    AddressFamily, Backlog, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType,
    UnixAddr, bind, connect, getsockopt, listen, recvmsg, sendmsg, socket,
    sockopt::PeerCredentials,
};
use nix::unistd::geteuid;

use super::layout::Card;
use crate::memory_file::RankFiles;
use crate::{Error, MemoryFile, Result};

/// This rank's listening socket. No call on it blocks.
pub(super) struct Listener<'a> {
    listener: UnixListener,
    cards: &'a [Card],
    rank: usize,
}

impl<'a> Listener<'a> {
    pub fn open(cards: &'a [Card], rank: usize) -> Result<Self> {
        let open = || -> nix::Result<_> {
            let listener = new_socket()?;
            bind(listener.as_raw_fd(), &address(&cards[rank])?)?;
            listen(&listener, Backlog::MAXCONN)?;
            Ok(listener.into())
        };
        Ok(Self {
            listener: open()
                .map_err(|cause| Error::system("listen for the ranks of this node", cause))?,
            cards,
            rank,
        })
    }

    /// Queues `files` at the listener of rank `to`.
    pub fn send(&self, to: usize, files: &RankFiles) -> Result<()> {
        let send = || {
            let stream = new_socket()?;
            connect(stream.as_raw_fd(), &address(&self.cards[to])?)?;
            if peer_process(&stream) != Some(self.cards[to].process) {
                return Err(nix::Error::EACCES);
            }
            let sender = self.rank.to_ne_bytes();
            let files = iter::once(&files.blocks).chain(&files.heap);
            let files: Vec<_> = files.map(|file| file.as_fd().as_raw_fd()).collect();
            let rights = [ControlMessage::ScmRights(&files)];
            sendmsg::<()>(
                stream.as_raw_fd(),
                &[IoSlice::new(&sender)],
                &rights,
                MsgFlags::MSG_NOSIGNAL,
                None,
            )
        };
        send()
            .map(drop)
            .map_err(|cause| Error::system("pass shared memory to a rank on this node", cause))
    }

    /// Takes the files that one of `peers` has sent, and says whose they are.
    pub fn receive(&self, peers: &[usize]) -> Result<(usize, RankFiles)> {
        const ACTION: &str = "receive shared memory from a rank on this node";
        let stream = loop {
            let (stream, _) =
                self.listener.accept().map_err(|cause| Error::system(ACTION, cause))?;
            let process = peer_process(&stream);
            if peers.iter().any(|&peer| Some(self.cards[peer].process) == process) {
                break stream;
            }
        };
        let mut sender = [0; size_of::<usize>()];
        let (mut parts, mut space) = ([IoSliceMut::new(&mut sender)], nix::cmsg_space!([RawFd; 2]));
        // Connections are accepted in order, and this round's were all complete before the last allgather.
        let message = recvmsg::<()>(
            stream.as_raw_fd(),
            &mut parts,
            Some(&mut space),
            MsgFlags::MSG_CMSG_CLOEXEC,
        )
        .map_err(|cause| Error::system(ACTION, cause))?;
        // The kernel truncates the control data when it finds no free descriptor.
        let descriptors = match message.cmsgs().map_err(|_| Error::open_files())?.next() {
            Some(ControlMessageOwned::ScmRights(descriptors)) => descriptors,
            _ => Vec::new(),
        };
        let mut files = descriptors.into_iter().map(|descriptor| {
            // SAFETY: the kernel has just opened this descriptor for us.
            Arc::new(MemoryFile::from(unsafe { OwnedFd::from_raw_fd(descriptor) }))
        });
        let blocks = files.next().ok_or_else(|| Error::system(ACTION, nix::Error::ECONNRESET))?;
        Ok((usize::from_ne_bytes(sender), RankFiles { blocks, heap: files.next() }))
    }
}

fn new_socket() -> nix::Result<OwnedFd> {
    socket(
        AddressFamily::Unix,
        SockType::Stream,
        SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
        None,
    )
}

fn address(card: &Card) -> nix::Result<UnixAddr> {
    UnixAddr::new_abstract(format!("transom-{}-{:016x}", card.process, card.socket).as_bytes())
}

/// The process at the other end, if it is this user's.
fn peer_process(stream: &impl AsFd) -> Option<u32> {
    let peer = getsockopt(stream, PeerCredentials).ok()?;
    (peer.uid() == geteuid().as_raw()).then_some(peer.pid() as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files() -> RankFiles {
        RankFiles { blocks: Arc::new(MemoryFile::create("test", 0).unwrap()), heap: None }
    }

    /// Cards of two ranks in this process, and the same with rank 1 said to be another process.
    fn cards() -> ([Card; 2], [Card; 2]) {
        let honest = [Card::own().unwrap(), Card::own().unwrap()];
        let mut elsewhere = honest;
        elsewhere[1].process += 1;
        (honest, elsewhere)
    }

    #[test]
    fn a_listener_that_is_not_the_named_process_gets_no_file() {
        let (_, cards) = cards();
        let (sender, outsider) =
            (Listener::open(&cards, 0).unwrap(), Listener::open(&cards, 1).unwrap());
        let refused = sender.send(1, &files()).unwrap_err();
        assert!(refused.to_string().contains("Permission denied"), "{refused}");
        assert!(outsider.receive(&[0]).is_err());
    }

    #[test]
    fn a_file_is_taken_only_from_the_named_process() {
        let (honest, elsewhere) = cards();
        for (cards, taken) in [(&honest, true), (&elsewhere, false)] {
            let (receiver, sender) =
                (Listener::open(cards, 0).unwrap(), Listener::open(cards, 1).unwrap());
            sender.send(0, &files()).unwrap();
            assert_eq!(receiver.receive(&[1]).is_ok(), taken);
        }
    }
}
