//! What this process may use of the machine: cores, threads, memory and resource limits.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::thread::{Builder, JoinHandle};
use std::{fs, io};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::sysinfo::sysinfo;
use nix::unistd::{Pid, SysconfVar, sysconf};

use crate::Limit;

/// How many threads this process has, if `/proc` says.
pub fn threads() -> Option<usize> {
    // A directory has two links, and one more for each directory in it.
    (fs::metadata("/proc/self/task").ok()?.nlink() as usize).checked_sub(2)
}

/// Starts a thread that never takes one of the program's signals.
pub fn spawn_without_signals(
    builder: Builder,
    run: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    // The thread inherits the mask.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let spawned = builder.spawn(run);
    mask.thread_set_mask()?;
    spawned
}

/// The size of a page in bytes.
pub fn page_size() -> usize {
    sysconf(SysconfVar::PAGE_SIZE).ok().flatten().expect("Linux has a page size") as usize
}

/// The cores that the calling thread may run on; empty if the kernel does not say.
pub fn cores() -> Vec<usize> {
    let mask = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    (0..CpuSet::count()).filter(|&core| mask.is_set(core) == Ok(true)).collect()
}

/// The soft limit on a resource, if there is one.
pub fn ulimit(resource: Resource) -> Option<u64> {
    getrlimit(resource).ok().map(|(soft, _)| soft).filter(|&soft| soft != RLIM_INFINITY)
}

/// The control group's CPU quota, in cores.
pub fn cpu_quota() -> Option<f64> {
    cgroups("cpu").iter().filter_map(|group| quota_of(group)).min_by(f64::total_cmp)
}

/// The most memory that one request can get, and the limit that decides it.
pub fn memory() -> (u64, Limit) {
    let (ram, swap) =
        sysinfo().map_or((isize::MAX as u64, 0), |info| (info.ram_total(), info.swap_total()));
    match cgroups("memory").iter().filter_map(|group| memory_of(group, swap)).min() {
        Some(bytes) if bytes < ram + swap => (bytes, Limit::Cgroup(bytes)),
        _ => (ram + swap, Limit::Machine(ram + swap)),
    }
}

/// Whether `vm.overcommit_memory` is 2, so that the kernel refuses memory beyond its commit limit.
pub fn commits_strictly() -> bool {
    static IS_STRICT: LazyLock<bool> =
        LazyLock::new(|| number(Path::new("/proc/sys/vm"), "overcommit_memory", 0) == Some(2));
    *IS_STRICT
}

/// The directories of this process's control group and its ancestors, in both versions of the interface.
fn cgroups(controller: &str) -> Vec<PathBuf> {
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let mut directories = Vec::new();
    for line in membership.lines() {
        if let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..]
            && (controllers.is_empty() || controllers.split(',').any(|name| name == controller))
        {
            let root = Path::new("/sys/fs/cgroup").join(controllers);
            directories.extend(
                Path::new(path.trim_start_matches('/')).ancestors().map(|group| root.join(group)),
            );
        }
    }
    directories
}

/// The `index`th number in a control group's file. "max" and -1, which mean no limit, give `None`.
fn number(group: &Path, file: &str, index: usize) -> Option<u64> {
    fs::read_to_string(group.join(file)).ok()?.split_whitespace().nth(index)?.parse().ok()
}

fn quota_of(group: &Path) -> Option<f64> {
    let version_2 = number(group, "cpu.max", 0).zip(number(group, "cpu.max", 1));
    let (quota, period) = version_2.or_else(|| {
        number(group, "cpu.cfs_quota_us", 0).zip(number(group, "cpu.cfs_period_us", 0))
    })?;
    Some(quota as f64 / period as f64)
}

fn memory_of(group: &Path, swap: u64) -> Option<u64> {
    let memory =
        number(group, "memory.max", 0).or_else(|| number(group, "memory.limit_in_bytes", 0))?;
    let swap = number(group, "memory.swap.max", 0).map_or(swap, |allowed| allowed.min(swap));
    Some(
        memory
            .saturating_add(swap)
            .min(number(group, "memory.memsw.limit_in_bytes", 0).unwrap_or(u64::MAX)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group_with(files: &[(&str, &str)]) -> tempfile::TempDir {
        let group = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(group.path().join(name), text).unwrap();
        }
        group
    }

    #[test]
    fn limits_are_read_in_both_cgroup_versions() {
        let new = group_with(&[
            ("cpu.max", "150000 100000\n"),
            ("memory.max", "4096\n"),
            ("memory.swap.max", "10\n"),
        ]);
        assert_eq!((quota_of(new.path()), memory_of(new.path(), 500)), (Some(1.5), Some(4106)));
        let old = group_with(&[
            ("cpu.cfs_quota_us", "50000\n"),
            ("cpu.cfs_period_us", "100000\n"),
            ("memory.limit_in_bytes", "4096\n"),
        ]);
        assert_eq!((quota_of(old.path()), memory_of(old.path(), 500)), (Some(0.5), Some(4596)));
        let free = group_with(&[
            ("cpu.max", "max 100000\n"),
            ("cpu.cfs_quota_us", "-1\n"),
            ("memory.max", "max\n"),
        ]);
        assert_eq!((quota_of(free.path()), memory_of(free.path(), 500)), (None, None));
    }
}
