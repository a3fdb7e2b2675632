/* `transom bench sweep --sync flush` in plain MPI, with the same sizes, bursts and sampling.
 *
 *   mpiexec -n 2 sweep put|get allocate|heap SMALLEST LARGEST
 *
 * Prints the same CSV rows. Wrong data ends it with status 1. */
#include "../timing.h"
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BURST = 64, BURST_BYTES = 16 << 20 };

static int rank, is_put;
static size_t bytes, burst;
static MPI_Win win;
static char *base, *local;

/* Seconds that the slowest rank took for `n` bursts. */
static double sample(long n) {
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = -MPI_Wtime();
    for (long i = 0; rank == 0 && i < n; i++) {
        for (size_t at = 0; at < bytes * burst; at += bytes) {
            if (is_put) MPI_Put(local + at, bytes, MPI_BYTE, 1, at, bytes, MPI_BYTE, win);
            else MPI_Get(local + at, bytes, MPI_BYTE, 1, at, bytes, MPI_BYTE, win);
        }
        MPI_Win_flush(1, win);
    }
    seconds += MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

/* Median nanoseconds for one burst and its flush. */
static double measure(size_t transfers) {
    burst = transfers;
    size_t len = bytes * burst;
    char *from = is_put ? local : base, *into = is_put ? base : local;
    for (size_t k = 0; k < len; k++) from[k] = k % 251 + 1, into[k] = 0;
    MPI_Win_sync(win);

    double nanoseconds = median_nanoseconds(sample, 1, 0.01);

    MPI_Win_sync(win);
    if (rank == is_put && memcmp(from, into, len) != 0) {
        fprintf(stderr, "sweep: wrong data at %zu bytes\n", bytes);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return nanoseconds;
}

int main(int argc, char **argv) {
    if (argc != 5 || atol(argv[3]) < 1) {
        fputs("usage: mpiexec -n 2 sweep put|get allocate|heap SMALLEST LARGEST\n", stderr);
        return 2;
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    is_put = strcmp(argv[1], "put") == 0;
    size_t largest = atol(argv[4]), len = largest > BURST_BYTES ? largest : BURST_BYTES;
    /* Half a page from the window: on some processors memcpy is ten times slower at nearly equal page offsets. */
    local = (char *)malloc(len + 2048) + 2048;
    if (strcmp(argv[2], "heap") == 0) MPI_Win_create(base = malloc(len), len, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    else MPI_Win_allocate(len, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    MPI_Win_lock_all(0, win);
    for (bytes = atol(argv[3]);; bytes = 2 * bytes < largest ? 2 * bytes : largest) {
        size_t most = bytes > BURST_BYTES ? 1 : BURST_BYTES / bytes < BURST ? BURST_BYTES / bytes : BURST;
        double one = measure(1), many = most == 1 ? one : measure(most);
        if (rank == 0) printf("%s,%s,flush,,%zu,%.2f,%.6f\n", argv[1], argv[2], bytes, one, bytes * burst / many);
        fflush(stdout);
        if (bytes >= largest) break;
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    return MPI_Finalize();
}
