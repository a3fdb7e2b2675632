//! Nameless shared memory: a sealed memfd, and mappings of it that a forked child does not share.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{io, iter, process};

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::Resource;
use nix::unistd::{Whence, lseek};

use crate::fork::{Inheritance, NoFork, Region};
use crate::{Error, Limit, Result, machine};

/// A file in memory that has no name and cannot shrink, so that a mapping of it never raises `SIGBUS`.
pub struct MemoryFile {
    file: File,
    /// The device and the inode, which show whether the program has closed the descriptor.
    identity: Option<(u64, u64)>,
}

impl MemoryFile {
    /// A new file of `len` zero bytes, closed on `exec`. `label` shows in `/proc`. Local.
    pub fn create(label: &str, len: u64) -> Result<Self> {
        let failed = |cause| Error::system("create shared memory", cause);
        let file = memfd_create(label, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)
            .map_err(failed)?;
        fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_SEAL))
            .map_err(failed)?;
        let file = Self::from(file);
        file.grow_to(len, len as usize)?;
        file.reserve(0, len as usize)?;
        Ok(file)
    }

    /// The file's length in bytes. Local.
    pub fn size(&self) -> Result<u64> {
        Ok(self
            .file
            .metadata()
            .map_err(|cause| Error::system("inspect shared memory", cause))?
            .len())
    }

    /// Lengthens the file, for a request of `size` bytes.
    pub(crate) fn grow_to(&self, len: u64, size: usize) -> Result<()> {
        // Asking the kernel to pass this limit would raise SIGXFSZ.
        if let Some(limit) = machine::ulimit(Resource::RLIMIT_FSIZE).filter(|&limit| len > limit) {
            return Err(Error::OutOfMemory { size, limit: Limit::FileSize(limit) });
        }
        self.file.set_len(len).map_err(|cause| Error::system("grow shared memory", cause))
    }

    /// Makes sure that no touch of a range is refused for lack of memory.
    ///
    /// The kernel charges a memfd's pages to the commit limit as they are touched. Under strict
    /// overcommit that can fail, with `SIGBUS`, so there they are all allocated in advance.
    pub(crate) fn reserve(&self, start: u64, len: usize) -> Result<()> {
        /// A signal undoes a whole call, so a long one might never finish under a profiler.
        const STEP: usize = 1 << 20;
        if !machine::commits_strictly() {
            return Ok(());
        }
        let mut done = 0;
        while done < len {
            let step = STEP.min(len - done);
            let at = start + done as u64;
            match fallocate(&self.file, FallocateFlags::empty(), at as _, step as _) {
                Ok(()) => done += step,
                Err(Errno::EINTR) => {}
                Err(cause) => {
                    self.release(start, len)?;
                    return Err(match cause {
                        Errno::ENOSPC | Errno::ENOMEM => {
                            Error::OutOfMemory { size: len, limit: Limit::Commit }
                        }
                        _ => Error::system("reserve shared memory", cause),
                    });
                }
            }
        }
        Ok(())
    }

    /// Gives whole pages back to the kernel, which this process has unmapped or is about to.
    pub(crate) fn release(&self, start: u64, len: usize) -> Result<()> {
        let mode = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        fallocate(&self.file, mode, start as _, len as _)
            .map_err(|cause| Error::system("release shared memory", cause))
    }

    /// Whether the descriptor still leads to the file. Some programs close all that they do not know.
    pub(crate) fn is_open(&self) -> bool {
        self.identity == identity(&self.file)
    }

    /// The parts of `len` bytes from `start` that may not be zero, as offsets from `start`.
    pub(crate) fn touched(&self, start: u64, len: usize) -> impl Iterator<Item = Range<usize>> {
        let is_open = self.is_open();
        let next = move |kind, from: usize| match is_open
            .then(|| lseek(&self.file, start as i64 + from as i64, kind))?
        {
            Ok(offset) => Some(len.min((offset as u64 - start) as usize)),
            Err(Errno::ENXIO) => Some(len),
            Err(_) => None,
        };
        let mut done = 0;
        iter::from_fn(move || {
            let data = next(Whence::SeekData, done).unwrap_or(done);
            (data < len).then(|| {
                done = next(Whence::SeekHole, data).unwrap_or(len);
                data..done
            })
        })
    }

    /// Reads a range, or returns false. Unlike the C library's call, it cannot cancel the thread.
    ///
    /// # Safety
    /// `len` bytes at `to` are writable.
    pub(crate) unsafe fn read(&self, start: u64, to: *mut u8, len: usize) -> bool {
        let (descriptor, mut done) = (self.file.as_raw_fd(), 0);
        // Faulting the pages in together is faster than one by one.
        libc::syscall(libc::SYS_madvise, to, len, libc::MADV_POPULATE_WRITE);
        while done < len && self.is_open() {
            let at = start + done as u64;
            match libc::syscall(libc::SYS_pread64, descriptor, to.add(done), len - done, at) {
                ..=0 => break,
                read => done += read as usize,
            }
        }
        done == len
    }

    /// Maps `len` bytes from `start`, which is a multiple of the page size. A forked child has
    /// nothing at that address. Local.
    pub fn map(&self, start: u64, len: usize) -> Result<Mapping> {
        let failed = |cause| mapping_error(len, cause);
        let raw = MmapOptions::new().offset(start).len(len).map_raw(&self.file).map_err(failed)?;
        raw.advise(Advice::DontFork).map_err(failed)?;
        Ok(Mapping { raw: ManuallyDrop::new(raw), process: process::id(), is_inherited: false })
    }

    /// Like [`map`](Self::map), but a forked child has private memory at that address.
    pub(crate) fn map_inherited(
        self: &Arc<Self>,
        start: u64,
        len: usize,
        inheritance: Inheritance,
    ) -> Result<Mapping> {
        let mut mapping = self.map(start, len)?;
        let address = mapping.address().expose_provenance().get();
        let addresses = address..address + len;
        NoFork::new().add(Region { addresses, file: self.clone(), offset: start, inheritance });
        mapping.is_inherited = true;
        Ok(mapping)
    }
}

/// The files in which a rank has memory that its peers can map.
#[derive(Clone)]
pub(crate) struct RankFiles {
    /// Its header and its arena's blocks.
    pub blocks: Arc<MemoryFile>,
    /// Its process's shared heap, if that has one.
    pub heap: Option<Arc<MemoryFile>>,
}

fn identity(file: &File) -> Option<(u64, u64)> {
    file.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

impl From<OwnedFd> for MemoryFile {
    fn from(descriptor: OwnedFd) -> Self {
        let file = File::from(descriptor);
        Self { identity: identity(&file), file }
    }
}

impl AsFd for MemoryFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

pub(crate) fn mapping_error(size: usize, cause: io::Error) -> Error {
    if cause.kind() != io::ErrorKind::OutOfMemory {
        return Error::system("map shared memory", cause);
    }
    let limit = machine::ulimit(Resource::RLIMIT_AS).map_or(Limit::Mappings, Limit::AddressSpace);
    Error::OutOfMemory { size, limit }
}

/// Part of a [`MemoryFile`], mapped for reading and writing until this is dropped.
pub struct Mapping {
    raw: ManuallyDrop<MmapRaw>,
    process: u32,
    is_inherited: bool,
}

impl Mapping {
    /// The first byte. Local.
    #[inline]
    pub fn address(&self) -> NonNull<u8> {
        NonNull::new(self.raw.as_mut_ptr()).expect("nothing is mapped at address zero")
    }

    /// Leaves these pages out of a core dump, which would commit every one of them.
    pub(crate) fn hide_from_dumps(&self) -> Result<()> {
        self.raw.advise(Advice::DontDump).map_err(|cause| mapping_error(self.raw.len(), cause))
    }

    /// Whether this is a forked child's copy, whose address leads nowhere. Local.
    pub fn is_in_forked_child(&self) -> bool {
        self.process != process::id()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // A child may have something else at these addresses.
        if !self.is_in_forked_child() {
            if self.is_inherited {
                NoFork::new().remove(self.address().addr().get());
            }
            // SAFETY: `raw` is not used again.
            unsafe { ManuallyDrop::drop(&mut self.raw) }
        }
    }
}
