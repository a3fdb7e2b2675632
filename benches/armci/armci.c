/* The armci_* workloads of `transom bench` on ARMCI-MPI, and its group_* workloads on plain MPI
 * windows, with the same data, checks and sampling.
 *
 *   mpiexec -n N armci CASE...
 *
 * Prints one line a case: name, median nanoseconds per iteration, "ok" or "WRONG". */
#include "../timing.h"
#include <armci.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TARGET = 1, D = sizeof(double), ARRAYS = 100, ARRAY_LEN = 10007 };

typedef enum { PUT, GET, ADD, WRITE, UPDATE } Move;
typedef struct {
    const char *name;
    void (*run)(void), (*step)(void);
    Move move;
    int len, rows, stride; /* in doubles; a vector has `rows` segments and no stride */
    double scale;
    int everywhere;
} Case;

static const Case *c;
static int rank, size, faults;
static long iterations, steps;
static double median, *buffer, *remote;
static void **slices[ARRAYS];
static armci_giov_t segments;
static MPI_Win window;

/* Seconds that the slowest rank took. */
static double sample(long n) {
    iterations += n;
    MPI_Barrier(MPI_COMM_WORLD);
    double seconds = -MPI_Wtime();
    if (rank == 0 || c->everywhere)
        for (long k = 0; k < n; k++) c->step();
    seconds += MPI_Wtime();
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static void time_steps(void) {
    ARMCI_Barrier();
    median = median_nanoseconds(sample, 1, 0.01);
    ARMCI_Barrier();
}

static double *zeroed(void **each, long len) {
    ARMCI_Malloc(each, len * D);
    return memset(each[rank], 0, len * D);
}

static double value(long k) { return k % 251 + 1; }
static long place(long k) { return 1 + (c->stride ? k / c->len * c->stride + k % c->len : k * 7919 % c->rows * 2); }

static void put(void) { ARMCI_Put(buffer, remote, c->len * D, TARGET); }
static void put_fence(void) { put(), ARMCI_Fence(TARGET); }
static void get(void) { ARMCI_Get(remote, buffer, c->len * D, TARGET); }
static void add(void) { ARMCI_Acc(ARMCI_ACC_DBL, (void *)&c->scale, buffer, remote, c->len * D, TARGET); }

static void patch(void) {
    int counts[] = {c->len * D, c->rows}, packed[] = {c->len * D}, wide[] = {c->stride * D};
    if (c->move == PUT) ARMCI_PutS(buffer, packed, remote, wide, counts, 1, TARGET);
    else if (c->move == GET) ARMCI_GetS(remote, wide, buffer, packed, counts, 1, TARGET);
    else ARMCI_AccS(ARMCI_ACC_DBL, (void *)&c->scale, buffer, packed, remote, wide, counts, 1, TARGET);
}

static void vector(void) {
    if (c->move == PUT) ARMCI_PutV(&segments, 1, TARGET);
    else if (c->move == GET) ARMCI_GetV(&segments, 1, TARGET);
    else ARMCI_AccV(ARMCI_ACC_DBL, (void *)&c->scale, &segments, 1, TARGET);
}

static void transfer(void) {
    long len = (long)c->rows * c->len;
    double *mine = zeroed(slices[0], 1 + (long)c->rows * (c->stride ? c->stride : 2));
    void **here = calloc(len, sizeof *here), **there = calloc(len, sizeof *there);
    buffer = calloc(len, D), remote = (double *)slices[0][TARGET] + 1;
    for (long k = 0; k < len; k++) {
        *(c->move == GET ? &mine[place(k)] : &buffer[k]) = value(k);
        here[k] = &buffer[k], there[k] = remote - 1 + place(k);
    }
    segments = c->move == GET ? (armci_giov_t){there, here, D, len} : (armci_giov_t){here, there, D, len};
    time_steps();
    double times = c->move == ADD ? c->scale * iterations : 1;
    for (long k = 0; k < len; k++)
        faults += rank == 0 ? buffer[k] != value(k) : rank == TARGET && mine[place(k)] != times * value(k);
    ARMCI_Free(mine), free(buffer), free(here), free(there);
}

static double *anywhere(long k) { return (double *)slices[k % ARRAYS][TARGET] + k * 7919 % ARRAY_LEN; }
static void put_anywhere(void) { steps++, ARMCI_PutValueDouble(steps, anywhere(steps), TARGET); }

static void scattered(void) {
    for (int a = 0; a < ARRAYS; a++) zeroed(slices[a], ARRAY_LEN);
    time_steps();
    faults += rank == 0 && ARMCI_GetValueDouble(anywhere(steps), TARGET) != steps;
    for (int a = 0; a < ARRAYS; a++) ARMCI_Free(slices[a][rank]);
}

static void fetch_add(void) {
    long old;
    ARMCI_Rmw(ARMCI_FETCH_AND_ADD_LONG, &old, remote, 1, TARGET);
}

/* ARMCI_Unlock completes nothing, so the fence does what Transom's unlock does itself. */
static void mutex(void) {
    ARMCI_Lock(0, TARGET);
    ARMCI_PutValueLong(ARMCI_GetValueLong(remote, TARGET) + 1, remote, TARGET);
    ARMCI_Fence(TARGET);
    ARMCI_Unlock(0, TARGET);
}

static void counted(void) {
    double *mine = zeroed(slices[0], 1);
    remote = slices[0][TARGET];
    time_steps();
    faults += ARMCI_GetValueLong(remote, TARGET) != iterations * (c->everywhere ? size : 1);
    ARMCI_Free(mine);
}

static void malloc_free(void) {
    faults += ARMCI_Malloc(slices[0], 64 << 10) != 0 || !slices[0][TARGET];
    ARMCI_Free(slices[0][rank]);
}

/* Starts to move both halves of a region, and completes them. */
static void move_region(Move move) {
    int half = c->len / 2;
    for (int owner = 0; owner < 2; owner++) {
        double *part = buffer + owner * half;
        MPI_Aint at = owner ? 0 : half;
        if (move == GET) MPI_Get(part, half, MPI_DOUBLE, owner, at, half, MPI_DOUBLE, window);
        else if (move == PUT) MPI_Put(part, half, MPI_DOUBLE, owner, at, half, MPI_DOUBLE, window);
        else MPI_Accumulate(part, half, MPI_DOUBLE, owner, at, half, MPI_DOUBLE, MPI_SUM, window);
    }
    for (int owner = 0; owner < 2; owner++) (move == GET ? MPI_Win_flush_local : MPI_Win_flush)(owner, window);
}

static void read_region(void) { move_region(GET), faults += buffer[0] != 2; }
static void write_region(void) { memset(buffer, 0, c->len * D), buffer[0] = 3, move_region(PUT); }
static void sum_region(void) { move_region(ADD); }

/* MPI has no range locks, so this locks all that the owners hold. */
static void update_region(void) {
    for (int owner = 0; owner < 2; owner++) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, owner, 0, window);
    move_region(GET), buffer[0]++, move_region(PUT);
    for (int owner = 0; owner < 2; owner++) MPI_Win_unlock(owner, window);
}

static void region(void) {
    double *mine;
    MPI_Win_allocate(c->len * D, D, MPI_INFO_NULL, MPI_COMM_WORLD, &mine, &window);
    buffer = calloc(c->len, D);
    for (int k = 0; k < c->len; k++) mine[k] = 2, buffer[k] = 1;
    if (c->move != UPDATE) MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    time_steps();
    if (c->move == UPDATE) MPI_Win_lock_all(0, window);
    move_region(GET);
    double added = c->move == GET ? 0 : iterations * (c->everywhere ? size : 1);
    faults += buffer[0] != (c->move == WRITE ? 3 : 2 + added);
    faults += buffer[c->len - 1] != (c->move == WRITE ? 0 : c->move == ADD ? 2 + added : 2);
    MPI_Win_unlock_all(window), MPI_Win_free(&window), free(buffer);
}

#define RUN(len) len, 1, len
static const Case CASES[] = {
    {"armci_put_8", transfer, put, PUT, RUN(1)},
    {"armci_get_8", transfer, get, GET, RUN(1)},
    {"armci_acc_8", transfer, add, ADD, RUN(1), 1},
    {"armci_put_fence_8", transfer, put_fence, PUT, RUN(1)},
    {"armci_put_scattered", scattered, put_anywhere},
    {"armci_put_8k", transfer, put, PUT, RUN(1001)},
    {"armci_scaled_8k", transfer, add, ADD, RUN(1001), 0.5},
    {"armci_get_3m", transfer, get, GET, RUN(400001)},
    {"armci_scaled_3m", transfer, add, ADD, RUN(400001), 0.5},
    {"armci_put_patch", transfer, patch, PUT, 8, 8, 64},
    {"armci_get_patch", transfer, patch, GET, 8, 8, 64},
    {"armci_acc_patch", transfer, patch, ADD, 8, 8, 64, 1},
    {"armci_scaled_column", transfer, patch, ADD, 1, 1001, 37, 0.5},
    {"armci_get_block", transfer, patch, GET, 203, 301, 1009},
    {"armci_scaled_block", transfer, patch, ADD, 203, 301, 1009, 0.5},
    {"armci_vector_10", transfer, vector, PUT, 1, 10},
    {"armci_vector_10k", transfer, vector, PUT, 1, 10000},
    {"armci_vector_1m", transfer, vector, PUT, 1, 1000000},
    {"armci_get_vector_10k", transfer, vector, GET, 1, 10000},
    {"armci_acc_vector_10k", transfer, vector, ADD, 1, 10000, 0, 1},
    {"armci_fetch_add", counted, fetch_add},
    {"armci_fetch_add_contended", counted, fetch_add, .everywhere = 1},
    {"armci_mutex", counted, mutex},
    {"armci_mutex_contended", counted, mutex, .everywhere = 1},
    {"armci_malloc_free", time_steps, malloc_free, .everywhere = 1},
    {"group_read_80", region, read_region, GET, 10},
    {"group_write_80", region, write_region, WRITE, 10},
    {"group_sum_80", region, sum_region, ADD, 10},
    {"group_update_80", region, update_region, UPDATE, 10},
    {"group_update_contended", region, update_region, UPDATE, 10, .everywhere = 1},
    {"group_sum_800k", region, sum_region, ADD, 100002},
    {"group_update_800k", region, update_region, UPDATE, 100002},
};

static void measure(void) {
    faults = iterations = steps = 0;
    c->run();
    MPI_Allreduce(MPI_IN_PLACE, &faults, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) printf("%s %.1f %s\n", c->name, median, faults ? "WRONG" : "ok");
    fflush(stdout);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    ARMCI_Init();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size < 2) ARMCI_Error("the workloads need two ranks or more", 2);
    for (int a = 0; a < ARRAYS; a++) slices[a] = calloc(size, sizeof **slices);
    ARMCI_Create_mutexes(1);
    for (c = CASES; c < CASES + sizeof CASES / sizeof *CASES; c++)
        for (int a = 1; a < argc; a++)
            if (strcmp(argv[a], c->name) == 0) measure();
    ARMCI_Destroy_mutexes();
    ARMCI_Finalize();
    MPI_Finalize();
}
