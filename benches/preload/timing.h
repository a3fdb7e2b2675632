/* Timing for the programs here, in the yardstick's format: name, median nanoseconds a step, "ok" or "WRONG". */
#include "../timing.h"
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

static int rank, size;
static double sample_seconds = 0.005;

static void start(int *argc, char ***argv) {
    MPI_Init(argc, argv);
    /* A job that dies still gives its rows. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    /* A sample must outlast the turns that ranks take on a core. */
    if (size > 2) sample_seconds = 0.05;
}

static void (*timed_step)(void);

/* From the first rank's start to the last one's end, since ranks that share a core start in turn. */
static double seconds_for(long steps) {
    MPI_Barrier(MPI_COMM_WORLD);
    double ends[2] = {-node_clock()};
    for (long k = 0; k < steps; k++) timed_step();
    ends[1] = node_clock();
    MPI_Allreduce(MPI_IN_PLACE, ends, 2, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return ends[0] + ends[1];
}

static double time_steps(void (*step)(void)) {
    timed_step = step;
    return median_nanoseconds(seconds_for, 1, sample_seconds);
}

static uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 33;
}

/* Unlike calloc's, its pages are committed. */
static void *zeroed(size_t bytes) {
    volatile char *memory = calloc(bytes, 1);
    for (size_t k = 0; k < bytes; k += 4096) memory[k] = 0;
    return (void *)memory;
}

static void report(const char *name, const char *variant, double nanoseconds, int right) {
    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    if (rank == 0) printf("%s%s %.1f %s\n", name, variant, nanoseconds, right ? "ok" : "WRONG");
}

/* Runs `program` on a zeroed window of each of the two common kinds. */
static void on_both_kinds(size_t bytes, int unit, void (*program)(const char *variant, MPI_Win win, void *base)) {
    MPI_Win win;
    char *base;
    MPI_Win_allocate(bytes, unit, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    for (size_t k = 0; k < bytes; k++) base[k] = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    program("/allocate", win, base);
    MPI_Win_free(&win);
    base = zeroed(bytes);
    MPI_Win_create(base, bytes, unit, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    program("/heap", win, base);
    MPI_Win_free(&win);
    free(base);
}
