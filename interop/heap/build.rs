//! Sets how the library is loaded.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // It must start before any thread or fork handler exists, and cannot be unloaded.
    println!(
        "cargo::rustc-cdylib-link-arg=-Wl,-soname,libtransom_heap.so,-z,initfirst,-z,nodelete"
    );
}
