/* OpenSHMEM's profiling interface: every routine of shmem.h, with a p in front of its name. */
#ifndef PSHMEM_H
#define PSHMEM_H

#include "shmem.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TRANSOM_NAME(name) p##name
#include "shmem_routines.h"
#undef TRANSOM_NAME

double pshmemx_wtime(void);
void pshmemx_heap_dump(void);

#ifdef __cplusplus
}
#endif

#endif
