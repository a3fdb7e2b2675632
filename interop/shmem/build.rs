//! Turns the header's lists of types and its numbers into Rust, so that each is written once.

use std::collections::HashMap;
use std::fmt::Write;

fn main() {
    println!("cargo::rerun-if-changed=include/shmem.h");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libtransom_shmem.so");
    // Its fork handlers must be registered before those of any other library.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,initfirst");
    let header = include_str!("include/shmem.h").replace("\\\n", " ");
    let mut lists: HashMap<&str, Vec<&str>> = HashMap::new();
    let mut rust = String::new();
    for definition in header.lines().filter_map(|line| line.strip_prefix("#define ")) {
        if let Some((list, body)) = definition.split_once("_TYPES(X, a)") {
            let entries = body.split(')').map(str::trim).filter(|entry| !entry.is_empty());
            let names: Vec<&str> = entries
                .flat_map(|entry| match entry.strip_suffix("_TYPES(X, a") {
                    Some(inner) => lists[inner].clone(),
                    None => vec![entry.split(", ").nth(1).expect("an entry is X(a, name, type)")],
                })
                .collect();
            let calls: String =
                names.iter().map(|name| format!("$family!({name} $($more)*);")).collect();
            let name = list.trim_start_matches("TRANSOM_").to_lowercase();
            let rule = format!("($family:ident $($more:tt)*) => {{ {calls} }}");
            writeln!(rust, "#[allow(unused_macros)] macro_rules! {name}_types {{ {rule} }}")
                .unwrap();
            lists.insert(list, names);
        } else if let Some((name, value)) = definition.split_once(' ')
            && value.parse::<i32>().is_ok()
        {
            writeln!(rust, "#[allow(dead_code)] const {name}: std::ffi::c_int = {value};").unwrap();
        }
    }
    std::fs::write(std::env::var("OUT_DIR").unwrap() + "/header.rs", rust).unwrap();
}
