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

// MPI's own names are kept.
#![allow(non_snake_case)]

// Lowest first: each module imports only those above it in this list, which a test checks.
mod lock;

mod handle_cache;

mod failure;

mod route;

#[macro_use]
mod interpose;

mod node_host;

mod runtime;

mod info;

mod group;

mod datatype;

mod memory;

mod window;

mod request;

mod transfer;

mod communication;

mod two_sided;

mod fortran;

mod init;

/// Lets `strings`, and so the installer, tell which MPI a file was built for.
#[unsafe(no_mangle)]
static TRANSOM_MPI_BUILD: &str = concat!("libtransom_mpi for ", env!("MPI_ABI"), "\0");
