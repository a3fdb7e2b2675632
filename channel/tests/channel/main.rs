//! Start-up, the arena and liveness, with ranks as threads. The root crate's tests use real processes.

mod arena;
mod fork;
mod overcommit;
mod registration;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::{Arc, Barrier, Mutex};
use std::{fs, io, thread};

use nix::fcntl::{FcntlArg, fcntl};
use transom_channel::{Channel, Error, Host, Route, Settings, machine};

const MIB: usize = 1 << 20;

struct Thread {
    rank: usize,
    table: Arc<(Barrier, Mutex<Vec<Vec<u8>>>)>,
}

impl Host for Thread {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.table.1.lock().unwrap().len()
    }

    fn allgather(&self, mine: &[u8]) -> io::Result<Vec<u8>> {
        let (barrier, parts) = &*self.table;
        parts.lock().unwrap()[self.rank] = mine.to_vec();
        barrier.wait();
        let all = parts.lock().unwrap().concat();
        barrier.wait();
        Ok(all)
    }

    fn try_send(&self, _: usize, _: &[u8]) -> io::Result<bool> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn try_receive(&self, _: &mut Vec<u8>) -> io::Result<Option<usize>> {
        Ok(None)
    }

    fn allows_second_thread(&self) -> bool {
        true
    }
}

fn open(ranks: usize, settings: impl Fn(usize) -> Settings) -> Vec<Result<Channel, Error>> {
    let table = Arc::new((Barrier::new(ranks), Mutex::new(vec![Vec::new(); ranks])));
    let start = |rank| {
        let (host, settings) = (Thread { rank, table: table.clone() }, settings(rank));
        thread::spawn(move || Channel::open(Box::new(host), settings))
    };
    (0..ranks).map(start).collect::<Vec<_>>().into_iter().map(|rank| rank.join().unwrap()).collect()
}

fn job<const RANKS: usize>() -> [Channel; RANKS] {
    let mut channels = open(RANKS, |_| Settings::default()).into_iter();
    std::array::from_fn(|_| channels.next().unwrap().unwrap())
}

fn bytes<'a>(address: NonNull<u8>, len: usize) -> &'a mut [u8] {
    // SAFETY: the tests pass live allocations, and use one view at a time.
    unsafe { std::slice::from_raw_parts_mut(address.as_ptr(), len) }
}

fn free(channel: &Channel, address: NonNull<u8>) -> Result<(), Error> {
    // SAFETY: the tests do not touch what they have freed.
    unsafe { channel.arena().free(address) }
}

fn resident_pages(address: NonNull<u8>, len: usize) -> usize {
    let mut pages = vec![0; len.div_ceil(machine::page_size())];
    // SAFETY: there is a byte for each page.
    assert_eq!(unsafe { libc::mincore(address.as_ptr().cast(), len, pages.as_mut_ptr()) }, 0);
    pages.iter().filter(|&&page| page & 1 != 0).count()
}

#[test]
fn local_peers_share_inboxes_and_other_nodes_do_not() {
    let settings = |_| Settings { ranks_per_node: Some(3), ..Settings::default() };
    let channels: Vec<_> = open(7, settings).into_iter().map(Result::unwrap).collect();
    for (from, sender) in channels.iter().enumerate() {
        assert!(sender.spans_nodes());
        for (to, receiver) in channels.iter().enumerate() {
            assert_eq!(
                (sender.node_of(to), sender.local_peer(to).is_some()),
                (to / 3 * 3, from / 3 == to / 3)
            );
            if let Some(peer) = sender.local_peer(to) {
                assert!(peer.inbox().try_push(from as u32, b"hello"));
                // SAFETY: this is the only receiver.
                let frame = unsafe {
                    receiver
                        .local_peer(to)
                        .unwrap()
                        .inbox()
                        .try_pop(|from, frame| (from, frame.to_vec()))
                };
                assert_eq!(frame, Some((from as u32, b"hello".to_vec())));
            }
        }
    }
}

#[test]
fn differing_settings_fail_on_every_rank() {
    let route = |rank| Settings {
        route: if rank == 2 { Route::Messages } else { Route::Auto },
        ..Settings::default()
    };
    for outcome in open(3, route) {
        assert!(matches!(outcome, Err(Error::Mismatch { what: "TRANSOM_ROUTE", rank: 2, .. })));
    }
}

#[test]
fn the_first_failure_is_blamed_and_leaving_is_not_one() {
    let [first, second, third, fourth] = job();
    second.leave();
    drop(second);
    assert_eq!(fourth.dead_rank(), None);
    drop(third);
    first.give_up();
    assert_eq!(fourth.dead_rank(), Some(2));
    assert_eq!([0, 1, 2, 3].map(|rank| fourth.is_alive(rank)), [false, true, false, true]);
}

#[test]
fn a_rank_outlives_the_channel_of_another_in_its_process() {
    let [first, second] = job();
    first.leave();
    drop(first);
    assert!(second.is_alive(1));
    let address = second.arena().allocate(1, 1).unwrap().addr().get();
    let holds_it = |line: &&str| {
        let (start, end) = line.split_once(' ').unwrap().0.split_once('-').unwrap();
        let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).unwrap());
        (start..end).contains(&address)
    };
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let inode = maps.lines().find(holds_it).unwrap().split_whitespace().nth(4).unwrap();
    let mut descriptors = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let is_its_file = |path: &PathBuf| {
        fs::read_link(path).is_ok_and(|link| link.to_string_lossy().contains("memfd:transom"))
            && fs::metadata(path).is_ok_and(|file| file.ino().to_string() == inode)
    };
    // This is what a peer in another process would find.
    let file = fs::File::open(descriptors.find(is_its_file).unwrap()).unwrap();
    let mut lock =
        libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 1, l_pid: 0 };
    fcntl(&file, FcntlArg::F_OFD_GETLK(&mut lock)).unwrap();
    assert_eq!(lock.l_type, libc::F_WRLCK as libc::c_short);
}
