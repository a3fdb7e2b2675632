//! The few places where a host's Fortran bindings go around `MPI_*` and `PMPI_*`: attributes and callbacks.

#[cfg(mpi_abi = "mpich")]
mod mpich;
#[cfg(mpi_abi = "openmpi")]
mod open_mpi;
