//! What Transom needs from an MPI library: a [`Host`](transom_channel::Host) over one of its
//! communicators, and a hook in its progress loop.
//!
//! The crate builds for the MPI whose compiler wrapper `MPICC` names: MPICH and its derivatives,
//! Open MPI, or the standard ABI. Both the preload library and the rsmpi crate stand on it.

mod hook;
mod host;
pub mod library;
mod link;
mod traffic;
mod transfers;

pub use hook::ProgressHook;
pub use host::MpiHost;

/// The installed MPI's types, constants and `PMPI_*` functions, generated from its `mpi.h`.
#[allow(missing_docs, nonstandard_style, clippy::all)]
#[allow(clippy::undocumented_unsafe_blocks)]
pub mod sys {
    /// Stands for the declaration of a function, which it finds on its first call.
    #[cfg(feature = "late-binding")]
    macro_rules! late_bound {
        (pub fn $name:ident($($arg:ident: $type:ty),* $(,)?) $(-> $result:ty)?;) => {
            #[inline]
            pub unsafe fn $name($($arg: $type),*) $(-> $result)? {
                type Function = unsafe extern "C" fn($($type),*) $(-> $result)?;
                static FUNCTION: crate::library::Late =
                    crate::library::Late::new(concat!(stringify!($name), "\0"));
                std::mem::transmute::<*mut std::ffi::c_void, Function>(FUNCTION.address())($($arg),*)
            }
        };
    }

    include!(concat!(env!("OUT_DIR"), "/mpi.rs"));
}
