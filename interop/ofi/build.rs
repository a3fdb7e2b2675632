//! Finds libfabric and PMIx, links them, and generates bindings from their headers.
//!
//! libfabric's own `ofi-libfabric-sys` needs the headers of version 1.20, which Debian 12 lacks.

use std::{env, error::Error, path::PathBuf};

const HEADER: &str = "src/sys.h";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={HEADER}");
    let mut includes = Vec::new();
    for (name, version, package) in
        [("libfabric", "1.11", "libfabric-dev"), ("pmix", "3", "libpmix-dev")]
    {
        let found = pkg_config::Config::new().atleast_version(version).probe(name);
        let missing = format!("pkg-config finds no {name} {version} or later: install {package}");
        includes.extend(found.map_err(|_| missing)?.include_paths);
    }

    // Most of libfabric's calls are inline functions, which get wrappers in C.
    let out = PathBuf::from(env::var("OUT_DIR")?);
    bindgen::builder()
        .header(HEADER)
        .clang_args(includes.iter().map(|path| format!("-I{}", path.display())))
        .allowlist_function("fi_(getinfo|freeinfo|allocinfo|fabric|domain|endpoint|enable|close)")
        .allowlist_function("fi_(ep_bind|getname|control|trywait|strerror|version)")
        .allowlist_function("fi_(av_open|av_insert|cq_open|cq_read|cq_readerr)")
        .allowlist_function("fi_(mr_(reg|bind|enable|key|desc)|send|inject|recv|writemsg|readmsg)")
        .allowlist_function("PMIx_(Init|Finalize|Abort|Put|Commit|Fence|Get|Error_string)")
        .allowlist_type("fi_cq_msg_entry|fi_context2")
        .allowlist_var("FI_.*|PMIX_.*|TRANSOM_.*")
        .wrap_static_fns(true)
        .wrap_static_fns_path(out.join("inline"))
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .layout_tests(false)
        .generate()?
        .write_to_file(out.join("sys.rs"))?;
    cc::Build::new()
        .file(out.join("inline.c"))
        .include(".")
        .includes(includes)
        .warnings(false)
        .compile("transom_ofi_inline");
    Ok(())
}
