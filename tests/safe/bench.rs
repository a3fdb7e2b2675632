//! `transom bench`, as a user runs it.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

fn bench(arguments: &str) -> Output {
    let mut command = Command::new("timeout");
    command
        .args(["300", env!("CARGO_BIN_EXE_transom"), "bench"])
        .args(arguments.split_whitespace());
    command.current_dir(env!("CARGO_TARGET_TMPDIR")).output().unwrap()
}

fn printed(arguments: &str) -> String {
    let output = bench(arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_workloads_find_their_data_right_and_print_json() {
    let cases = "put_8 put_burst put_column get_8 acc_4k acc_patch fetch_add compare_swap fetch_add_contended lock_put \
                 lock_contended fence_ring pscw_ring create_free busy_target notify_pingpong put_8_two_threads";
    let report: Value =
        serde_json::from_str(&printed(&format!("{cases} --memory alloc_mem --json"))).unwrap();
    assert!(report.as_object().unwrap().len() == cases.split_whitespace().count(), "{report}");
    for case in cases.split_whitespace() {
        assert!(
            report[case]["ns"].as_f64().unwrap() > 0.0 && report[case]["table"] == "direct",
            "{report}"
        );
    }
}

#[test]
fn the_table_shows_the_function_table_of_each_memory_kind() {
    let table = printed("get_8 --ranks 3");
    let words: Vec<_> = table.lines().last().unwrap().split_whitespace().step_by(2).collect();
    assert_eq!(
        words,
        ["get_8", "direct", "direct", "generic", "generic", "direct", "generic"],
        "{table}"
    );
}

#[test]
fn a_sweep_writes_csv_and_draws_its_curves() {
    printed(
        "sweep get_acc --memory HEAP --sync lock,pscw --min 3k --max 4KiB --csv sweep.csv --svg sweep.svg",
    );
    let read =
        |name| fs::read_to_string(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)).unwrap();
    let csv = read("sweep.csv");
    let keys: Vec<_> = csv.lines().map(|line| line.rsplitn(3, ',').last().unwrap()).collect();
    let rows = ["lock,generic,3072", "lock,generic,4096", "pscw,generic,3072", "pscw,generic,4096"];
    assert_eq!(keys[1..], rows.map(|row| format!("get_acc,heap,{row}")));
    assert_eq!(read("sweep.svg").matches("get_acc and pscw on heap").count(), 2);

    fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join("Before.csv"), csv).unwrap();
    printed(
        "sweep get-acc --memory heap --sync lock --min 4k --max 4k --beside Before.csv --svg beside.svg",
    );
    let chart = read("beside.svg");
    assert_eq!(["Transom", "Before", "pscw"].map(|label| chart.matches(label).count()), [2, 2, 0]);
}

#[test]
fn bad_arguments_are_refused_with_the_reason() {
    for (arguments, reason) in [
        ("put_9", "put_8"),
        ("--ranks 1", "2.."),
        ("--memory stack", "alloc_mem"),
        ("sweep --max lots", "4k"),
        ("sweep --min 2k --max 1k", "2048"),
        ("sweep --csv missing/sweep.csv", "missing/sweep.csv"),
        ("sweep --svg .", "directory"),
        ("sweep --svg chart.svg --beside /dev/null", "no rows"),
    ] {
        let output = bench(arguments);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(reason), "{arguments}: {message}");
    }
}
