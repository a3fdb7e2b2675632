//! Compiles the table of predefined datatypes for the MPI that `transom-mpi-host` found.

use std::{env, error::Error};

const TABLE: &str = "src/datatype/predefined.c";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={TABLE}");
    let flags = env::var("DEP_TRANSOM_MPI_HOST_FLAGS")?;
    cc::Build::new().file(TABLE).flags(flags.split('\t')).compile("transom_mpi_predefined");
    println!(r#"cargo::rustc-check-cfg=cfg(mpi_abi, values("mpich", "openmpi", "standard"))"#);
    let abi = env::var("DEP_TRANSOM_MPI_HOST_ABI")?;
    println!(r#"cargo::rustc-cfg=mpi_abi="{abi}""#);
    println!("cargo::rustc-env=MPI_ABI={abi}");
    Ok(())
}
