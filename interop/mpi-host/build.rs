//! Finds the MPI that `MPICC` names and generates bindings from its `mpi.h`. Without the feature
//! `late-binding` it also links that MPI.

use std::{env, error::Error, path::PathBuf};

const CONSTANTS: &str = "src/constants.h";

/// Gives the constants of `constants.h` their MPI names back.
#[derive(Debug)]
struct StripPrefix;

impl bindgen::callbacks::ParseCallbacks for StripPrefix {
    fn item_name(&self, item: bindgen::callbacks::ItemInfo) -> Option<String> {
        item.name.strip_prefix("TRANSOM_").map(String::from)
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed=MPICC");
    println!("cargo::rerun-if-changed={CONSTANTS}");
    let mpi = build_probe_mpi::probe()
        .map_err(|_| "no MPI found: set MPICC to the path of an MPI's mpicc")?;

    let is_late = env::var_os("CARGO_FEATURE_LATE_BINDING").is_some();
    // MPICH's `mpi.h` serves both of its ABIs, and the probe drops the wrapper's definitions.
    let is_standard = mpi.libs.iter().any(|library| library == "mpi_abi");
    let mut flags: Vec<_> =
        mpi.include_paths.iter().map(|path| format!("-I{}", path.display())).collect();
    flags.extend(is_standard.then(|| "-DMPI_ABI".into()));
    flags.extend(is_late.then(|| "-DLATE_BINDING".into()));

    // The link name keeps the prefix that the Rust name drops.
    let storage = PathBuf::from(env::var("OUT_DIR")?).join("handles.c");
    std::fs::write(&storage, "#define DEFINE_HANDLES\n#include <constants.h>\n")?;
    cc::Build::new()
        .file(&storage)
        .include("src")
        .flags(&flags)
        .warnings(false)
        .compile("transom_mpi_handles");

    let bindings = bindgen::builder()
        .header(CONSTANTS)
        .clang_args(&flags)
        .allowlist_function("PMPI_.*")
        .blocklist_function("PMPI_Pcontrol|PMPI_T_.*")
        .allowlist_type("(TRANSOM_)?MPI_.*")
        .allowlist_var("TRANSOM_.*|OPEN_MPI")
        .parse_callbacks(Box::new(StripPrefix))
        .formatter(bindgen::Formatter::Prettyplease)
        .generate_comments(false)
        .layout_tests(false)
        .size_t_is_usize(false)
        .generate()?;
    let mut bindings = bindings.to_string();
    if is_late {
        bindings =
            bindings.replace("unsafe extern \"C\" {\n    pub fn", "late_bound! {\n    pub fn");
    } else {
        for path in &mpi.lib_paths {
            println!("cargo::rustc-link-search=native={}", path.display());
        }
        for library in &mpi.libs {
            println!("cargo::rustc-link-lib={library}");
        }
    }
    std::fs::write(storage.with_file_name("mpi.rs"), &bindings)?;

    let abi = match is_standard {
        true => "standard",
        false if bindings.contains("OPEN_MPI") => "openmpi",
        false => "mpich",
    };
    println!(r#"cargo::rustc-check-cfg=cfg(mpi_abi, values("mpich", "openmpi", "standard"))"#);
    println!(r#"cargo::rustc-cfg=mpi_abi="{abi}""#);
    println!("cargo::metadata=abi={abi}");
    println!("cargo::metadata=lib={}", env::join_paths(&mpi.lib_paths)?.display());
    println!("cargo::metadata=flags={}", flags.join("\t"));
    Ok(())
}
