//! Transom's host over [libfabric](https://ofiwg.github.io/libfabric/), for jobs that `mpiexec` or
//! `srun` has started. It links no MPI.
//!
//! With the `ofi` feature of the `transom` crate, `transom::init()` uses this host by itself. The
//! ranks learn each other's addresses through the launcher's PMI or PMIx. Frames then travel as
//! messages on one reliable datagram endpoint, and long puts and gets as its RMA writes and reads.
//! libfabric's own variables, such as `FI_PROVIDER`, choose the network.

mod endpoint;
mod host;
mod launcher;
mod messages;
mod network;
mod transfers;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/sys.rs"));
}

pub use endpoint::Options;
pub use host::OfiHost;
pub use launcher::{abort_job, job_size};
