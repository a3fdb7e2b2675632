//! Under strict overcommit the first touch of a page may be refused, so none may be left untouched.

use std::process::Command;
use std::{env, fs};

use transom_channel::machine;

use crate::{MIB, bytes, free, job};

/// Runs a test again where the setting reads as strict. The machine's own is not changed.
fn run_as_if_strict(test: &str) {
    let setting = tempfile::NamedTempFile::new().unwrap();
    fs::write(&setting, "2\n").unwrap();
    let unshared = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount"]);
        command
    };
    if !unshared().arg("true").status().is_ok_and(|status| status.success()) {
        return eprintln!("skipped: this machine allows no mount namespace");
    }
    let script = r#"mount --bind "$0" /proc/sys/vm/overcommit_memory && exec "$@""#;
    let mut command = unshared();
    command.args(["sh", "-c", script]).arg(setting.path()).arg(env::current_exe().unwrap());
    let output = command.args(["--exact", test]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{output:?}");
}

/// The bytes that this process's memory files hold, and their lengths.
fn allocated_and_length() -> (u64, u64) {
    use std::os::unix::fs::MetadataExt;
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let is_ours = |link: std::path::PathBuf| link.to_string_lossy().contains("memfd:transom");
    let files = descriptors.filter(|path| fs::read_link(path).is_ok_and(is_ours));
    files.map(|path| fs::metadata(path).unwrap()).fold((0, 0), |(allocated, length), file| {
        (allocated + 512 * file.blocks(), length + file.len())
    })
}

#[test]
fn every_page_that_is_handed_out_exists_already() {
    if !machine::commits_strictly() {
        return run_as_if_strict("overcommit::every_page_that_is_handed_out_exists_already");
    }
    let [channel] = job();
    for size in [100, 8 * MIB, 8 * MIB, 40 * MIB] {
        let address = channel.arena().allocate_zeroed(size, 64).unwrap();
        let (allocated, length) = allocated_and_length();
        assert_eq!(allocated, length, "{size}");
        assert_eq!(std::mem::replace(&mut bytes(address, size)[size / 2], 1), 0);
        free(&channel, address).unwrap();
    }
}
