//! The host's calls in which a rank may hear from another, which the checking mode has to know of.
//!
//! A target may store, tell an origin so by a message, and then be read in the same fence epoch.
//! With checking off, each export here is one jump to the next definition of its name.

use crate::runtime;
use std::ffi::{CStr, c_void};
use transom_mpi_host::library::{self, Address};
use transom_window::Settings;

/// A program may make such a call before the engine has started.
fn is_checking() -> bool {
    Settings::from_env().is_ok_and(|settings| settings.check)
}

fn next(symbol: &CStr, substitute: *mut c_void) -> *mut c_void {
    library::find(symbol).map_or(substitute, Address::as_ptr)
}

/// Each name comes with a word for each parameter. It has a large-count form if it is marked so.
macro_rules! watch {
    ($($name:ident $words:tt $(and $large:literal)?,)*) => {$(
        watch!(@names [stringify!($name)] $words);
        $(
            // mpi4py would take an export for a sign that the host has the function.
            #[cfg(not(mpi_abi = "openmpi"))]
            watch!(@names [concat!(stringify!($name), $large)] $words);
        )?
    )*};
    (@names [$name:expr] $words:tt) => {
        watch!(@symbol [concat!("MPI_", $name)] $words);
        watch!(@symbol [concat!("PMPI_", $name)] $words);
    };
    (@symbol [$symbol:expr] ($($word:ident)*)) => {
        const _: () = {
            unsafe extern "C" fn noting($($word: usize),*) -> usize {
                runtime::note_communication();
                host!($symbol, ($($word: usize),*)) as usize
            }
            trampoline!(#[unsafe(export_name = $symbol)] exported, $symbol, ($($word),*), |symbol| {
                match is_checking() {
                    true => noting as *mut c_void,
                    false => next(symbol, lacking!($symbol) as *mut c_void),
                }
            });
        };
    };
}

watch! {
    Recv (a b c d e f g) and "_c",
    Mrecv (a b c d e) and "_c",
    Ssend (a b c d e f) and "_c",
    Sendrecv (a b c d e f g h i j k l) and "_c",
    Sendrecv_replace (a b c d e f g h i) and "_c",
    Probe (a b c d),
    Iprobe (a b c d e),
    Mprobe (a b c d e),
    Improbe (a b c d e f),
    Barrier (a),
    Bcast (a b c d e) and "_c",
    Gather (a b c d e f g h) and "_c",
    Gatherv (a b c d e f g h i) and "_c",
    Scatter (a b c d e f g h) and "_c",
    Scatterv (a b c d e f g h i) and "_c",
    Allgather (a b c d e f g) and "_c",
    Allgatherv (a b c d e f g h) and "_c",
    Alltoall (a b c d e f g) and "_c",
    Alltoallv (a b c d e f g h i) and "_c",
    Alltoallw (a b c d e f g h i) and "_c",
    Reduce (a b c d e f g) and "_c",
    Allreduce (a b c d e f) and "_c",
    Reduce_scatter (a b c d e f) and "_c",
    Reduce_scatter_block (a b c d e f) and "_c",
    Scan (a b c d e f) and "_c",
    Exscan (a b c d e f) and "_c",
    Neighbor_allgather (a b c d e f g) and "_c",
    Neighbor_allgatherv (a b c d e f g h) and "_c",
    Neighbor_alltoall (a b c d e f g) and "_c",
    Neighbor_alltoallv (a b c d e f g h i) and "_c",
    Neighbor_alltoallw (a b c d e f g h i) and "_c",
}
