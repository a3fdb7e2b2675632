//! A preload library that replaces the one-sided chapter of an installed MPI, the *host*, and
//! leaves the rest to it. `docs/preload.md` is its manual.
//!
//! Everything here translates between MPI's handles and [`transom_window`]. A window is either
//! Transom's or the host's for its whole life, and its handle says which.
//!
//! The exported functions are `extern "C"`, so a panic ends the process instead of unwinding into
//! the program. Their safety contract is the MPI standard's: handles are null or live, and pointers
//! are null or valid for what the call does with them. An `unsafe fn` here that states no contract
//! has that one, and runs inside an MPI call.
//!
//! Each module imports only those before it:
//!
//! 1. `lock`
//! 2. `handle_cache`
//! 3. `failure`
//! 4. `route`
//! 5. `interpose`
//! 6. `node_host`
//! 7. `runtime`
//! 8. `info`
//! 9. `group`
//! 10. `datatype`
//! 11. `memory`
//! 12. `window`
//! 13. `request`
//! 14. `transfer`
//! 15. `communication`
//! 16. `two_sided`
//! 17. `fortran`
//! 18. `init`

// MPI's own names are kept.
#![allow(non_snake_case)]

#[macro_use]
mod interpose;

mod communication;
mod datatype;
mod failure;
mod fortran;
mod group;
mod handle_cache;
mod info;
mod init;
mod lock;
mod memory;
mod node_host;
mod request;
mod route;
mod runtime;
mod transfer;
mod two_sided;
mod window;

/// Lets `strings`, and so the installer, tell which MPI a file was built for.
#[unsafe(no_mangle)]
static TRANSOM_MPI_BUILD: &str = concat!("libtransom_mpi for ", env!("MPI_ABI"), "\0");
