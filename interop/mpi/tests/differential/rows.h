/* A row makes some calls, on both of two ranks, that an MPI may accept or refuse. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define WORLD MPI_COMM_WORLD

enum { ALLOCATE = 1, HEAP = 2, SHARED = 4, DYNAMIC = 8, STATIC = 7, USUAL = ALLOCATE | HEAP, BYTES = 128 };

/* The row's window, its memory, the displacement of the other rank's, and buffers of BYTES bytes. */
extern MPI_Win win;
extern int *mine, *from, *got;
extern MPI_Aint there;
extern int rank, other;
extern MPI_Group peer;

/* The row's outcome is the class of the first call in TRY that fails, with `mine` and `got` as the row leaves them. */
#define TRY(call) note(call)
void note(int code);
void add_row(const char *name, int kinds, void (*run)(int), int argument);

#define ROW(name, kinds, ...)                                                           \
    static void name(int unused) { (void)unused; __VA_ARGS__; }                         \
    __attribute__((constructor)) static void add_##name(void) { add_row(#name, kinds, name, 0); }
