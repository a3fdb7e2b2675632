//! Jobs that a cluster's launcher has started, which the `ofi` feature lets a process join.

use crate::{Result, World};

/// The world of the job that `mpiexec` or `srun` started this process in, if it has other ranks.
/// A job of Transom's own launcher comes first, since that may itself run under `srun`.
#[cfg(feature = "ofi")]
pub(crate) fn join() -> Result<Option<World>> {
    let failed =
        |cause: std::io::Error| crate::Error::new(crate::ErrorClass::Other, cause.to_string());
    if super::membership::of_this_process()?.is_some()
        || transom_ofi::job_size().map_err(failed)?.is_none_or(|size| size == 1)
    {
        return Ok(None);
    }
    World::from_host(transom_ofi::OfiHost::from_env().map_err(failed)?).map(Some)
}

#[cfg(not(feature = "ofi"))]
pub(crate) fn join() -> Result<Option<World>> {
    Ok(None)
}

/// Warns a process that runs alone, if the variables of MPICH, Open MPI or Slurm say that it is
/// one of several.
pub(super) fn warn_if_one_of_several() {
    let sizes = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];
    if sizes.into_iter().any(|name| std::env::var(name).is_ok_and(|size| size != "1")) {
        let advice = match cfg!(feature = "ofi") {
            true => "it needs PMI or PMIx, as from `srun --mpi=pmix` or `--mpi=pmi2`",
            false => {
                "build with Transom's `ofi` feature, or start it with `transom run` or `oshrun`"
            }
        };
        crate::raw::report_line(format_args!(
            "transom: this process is a world of one, though its launcher started several: {advice}"
        ));
    }
}
