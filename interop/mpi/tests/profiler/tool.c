/* A profiler for linking as a shared library. It wraps two calls through their profiling names, and one by looking
 * the next definition up, which would take a window past the preload library. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

static int inits, fences;

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    return inits++, PMPI_Init_thread(argc, argv, required, provided);
}

int MPI_Win_fence(int modes, MPI_Win win) { return fences++, PMPI_Win_fence(modes, win); }

int MPI_Win_sync(MPI_Win win) { return ((int (*)(MPI_Win))dlsym(RTLD_NEXT, "MPI_Win_sync"))(win); }

int MPI_Finalize(void) {
    printf("profiled %d init and %d fences\n", inits, fences), fflush(stdout);
    return PMPI_Finalize();
}
