/* Times OpenSHMEM workloads and checks their data. It keeps to version 1.4, which every
 * implementation has. workloads.rs has the same ones in Rust.
 *
 *   shmem heap|globals CASE[:BYTES]...
 *
 * prints the median nanoseconds per step of each. */
#include "../timing.h"
#include <shmem.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define GLOBAL_BYTES (16 << 20)
#define BURST 128
#define STRIDE 3

static long global_dest[GLOBAL_BYTES / 8], global_source[GLOBAL_BYTES / 8];

/* Symmetric. Each PE's `source` holds pattern(PE, index), and its `dest` starts as zero. */
static long *dest, *source, *flag, *lock, *syncs, *work;
static double *elapsed;
static long *private;
static int me, pes, next, previous;
static size_t bytes, words;
/* How many steps of this case have been done, and whether one saw a wrong value. */
static long done;
static int wrong;

static long pattern(int pe, size_t index) { return (long)(index * 0x9e3779b1u % 1000003) + pe + 1; }

static int holds(const void *data, int pe, size_t from, size_t len) {
    for (size_t at = from; at < from + len; at++) {
        long word = pattern(pe, at / 8);
        if (((const char *)data)[at - from] != ((char *)&word)[at % 8]) return 0;
    }
    return 1;
}

static size_t scattered(long step) { return ((unsigned long)step * 0x9e3779b97f4a7c15 >> 32) * words >> 32; }

/* Consecutive collectives need different work arrays. */
static long *sync_array(long step) { return syncs + step % 4 * SHMEM_SYNC_SIZE; }
static void *work_array(long step) { return work + step % 2 * (words + SHMEM_REDUCE_MIN_WRKDATA_SIZE); }

static long total(const long *values, size_t count) {
    long sum = 0;
    for (size_t i = 0; i < count; i++) sum += values[i];
    return sum;
}

/* A workload: the body of step `n`, and what must hold after all steps. */
#define WORKLOAD(name, check, ...) \
    static void name(long steps) { for (long n = done, end = n + steps; n < end; n++) { __VA_ARGS__; } } \
    static int name##_is_right(void) { return check; }

WORKLOAD(put, me != 1 || holds(dest, 0, 0, bytes), shmem_putmem(dest, private, bytes, 1); shmem_quiet())
WORKLOAD(get, me != 0 || holds(private, 1, 0, bytes), shmem_getmem(private, source, bytes, 1))
WORKLOAD(put_misaligned, me != 1 || holds((char *)dest + 3, 0, 1, bytes),
         shmem_putmem((char *)dest + 3, (char *)private + 1, bytes, 1); shmem_quiet())
WORKLOAD(p, me != 1 || *dest == done - 1, shmem_long_p(dest, n, 1); shmem_quiet())
WORKLOAD(g, 1, wrong |= shmem_long_g(source, 1) != pattern(1, 0))
WORKLOAD(p_burst, me != 1 || dest[BURST - 1] == done - 1,
         for (int i = 0; i < BURST; i++) shmem_long_p(dest + i, n, 1);
         shmem_quiet())
WORKLOAD(g_random, 1, wrong |= shmem_long_g(source + scattered(n), 1) != pattern(1, scattered(n)))
WORKLOAD(iput, me != 1 || dest[(words - 1) * STRIDE] == pattern(0, words - 1),
         shmem_long_iput(dest, private, STRIDE, 1, words, 1); shmem_quiet())
WORKLOAD(iget, me != 0 || private[words - 1] == pattern(1, (words - 1) * STRIDE),
         shmem_long_iget(private, source, 1, STRIDE, words, 1))
WORKLOAD(add, me != 1 || *dest == done, shmem_long_atomic_add(dest, 1, 1); shmem_quiet())
WORKLOAD(fetch, 1, wrong |= shmem_long_atomic_fetch(source, 1) != pattern(1, 0))
WORKLOAD(fetch_add, 1, wrong |= shmem_long_atomic_fetch_add(dest, 1, 1) != n)
WORKLOAD(swap, 1, wrong |= shmem_long_atomic_swap(dest, n + 1, 1) != n)
WORKLOAD(compare_swap, 1, wrong |= shmem_long_atomic_compare_swap(dest, n, n + 1, 1) != n)
WORKLOAD(lock_alone, me != 1 || *dest == done - 1, shmem_set_lock(lock); shmem_long_p(dest, n, 1); shmem_clear_lock(lock))

WORKLOAD(add_random, total(dest, words) == done, shmem_long_atomic_add(dest + scattered(n), 1, next))
WORKLOAD(fetch_add_contended, me != 0 || *dest == done * pes, shmem_long_atomic_fetch_add(dest, 1, 0))
WORKLOAD(lock_contended, me != 0 || *dest == done * pes,
         shmem_set_lock(lock); shmem_long_p(dest, shmem_long_g(dest, 0) + 1, 0); shmem_clear_lock(lock))

/* Data goes round the PEs, and each reads all of it before it sends its own. */
static void pass_on(long n) {
    private[0] = n;
    shmem_putmem(dest, private, bytes, next);
    shmem_fence();
    shmem_long_p(flag, n + 1, next);
}
WORKLOAD(ring, holds(dest + 1, previous, 8, bytes - 8),
         if (me == 0) pass_on(n);
         shmem_long_wait_until(flag, SHMEM_CMP_GT, n);
         wrong |= dest[0] != n || total(dest, words) < n;
         if (me != 0) pass_on(n))

WORKLOAD(barrier, 1, shmem_barrier_all())
WORKLOAD(broadcast, holds(dest, (done - 1) % pes == me ? previous : (done - 1) % pes, 0, bytes),
         shmem_broadcast64(dest, source, words, n % pes, 0, 0, pes, sync_array(n)))
WORKLOAD(collect, holds(dest + next * words, next, 0, bytes),
         shmem_collect64(dest, source, words, 0, 0, pes, sync_array(n)))
WORKLOAD(fcollect, holds(dest + next * words, next, 0, bytes),
         shmem_fcollect64(dest, source, words, 0, 0, pes, sync_array(n)))
WORKLOAD(alltoall, holds(dest + next * words, next, me * bytes, bytes),
         shmem_alltoall64(dest, source, words, 0, 0, pes, sync_array(n)))
WORKLOAD(sum_long, dest[words - 1] == pes * pattern(0, words - 1) + pes * (pes - 1) / 2,
         shmem_long_sum_to_all(dest, source, words, 0, 0, pes, work_array(n), sync_array(n)))
WORKLOAD(max_int, holds(dest, pes - 1, 0, bytes),
         shmem_int_max_to_all((int *)dest, (int *)source, 2 * words, 0, 0, pes, work_array(n), sync_array(n)))
WORKLOAD(min_double, holds(dest, 0, 0, bytes),
         shmem_double_min_to_all((double *)dest, (double *)source, words, 0, 0, pes, work_array(n), sync_array(n)))
WORKLOAD(malloc_free, 1, void *block = shmem_malloc(bytes); wrong |= !block; shmem_free(block))

/* `parts` is how many times BYTES the buffers hold; 0 means once for each PE. */
#define ALONE(name, parts) {#name, name, name##_is_right, parts, 0}
#define TOGETHER(name, parts) {#name, name, name##_is_right, parts, 1}
static const struct workload {
    const char *name;
    void (*run)(long steps);
    int (*is_right)(void);
    int parts, together;
} workloads[] = {
    ALONE(put, 1), ALONE(get, 1), ALONE(put_misaligned, 1), ALONE(p, 1), ALONE(g, 1),
    ALONE(p_burst, BURST), ALONE(g_random, 1), ALONE(iput, STRIDE), ALONE(iget, STRIDE),
    ALONE(add, 1), ALONE(fetch, 1), ALONE(fetch_add, 1), ALONE(swap, 1), ALONE(compare_swap, 1),
    ALONE(lock_alone, 1),
    TOGETHER(add_random, 1), TOGETHER(fetch_add_contended, 1), TOGETHER(lock_contended, 1),
    TOGETHER(ring, 1), TOGETHER(barrier, 1), TOGETHER(broadcast, 1), TOGETHER(collect, 0),
    TOGETHER(fcollect, 0), TOGETHER(alltoall, 0), TOGETHER(sum_long, 1), TOGETHER(max_int, 1),
    TOGETHER(min_double, 1), TOGETHER(malloc_free, 1), {0},
};

static const struct workload *workload;

/* The time of the slowest PE, known to all. */
static double batch(long steps) {
    shmem_barrier_all();
    double start = node_clock(), slowest = 0;
    if (workload->together || me == 0) workload->run(steps);
    shmem_quiet();
    *elapsed = node_clock() - start;
    done += steps;
    shmem_barrier_all();
    for (int pe = 0; pe < pes; pe++) {
        double theirs = shmem_double_g(elapsed, pe);
        if (theirs > slowest) slowest = theirs;
    }
    return slowest;
}

static void refuse(const char *problem, const char *argument) {
    fprintf(stderr, "%s: %s\n", argument, problem);
    shmem_global_exit(2);
}

static void measure(const char *argument, int on_heap) {
    size_t name_len = strcspn(argument, ":");
    workload = workloads;
    while (workload->name && (strlen(workload->name) != name_len || strncmp(workload->name, argument, name_len))) workload++;
    bytes = argument[name_len] ? strtoull(argument + name_len + 1, NULL, 10) : 8;
    words = bytes / 8;
    size_t len = (words + 2) * (workload->parts ? workload->parts : pes);
    if (!workload->name || !bytes) refuse("no such case", argument);
    if (!on_heap && len * 8 > GLOBAL_BYTES) refuse("too large for the globals", argument);

    dest = on_heap ? shmem_align(4096, len * 8) : global_dest;
    source = on_heap ? shmem_align(4096, len * 8) : global_source;
    work = shmem_malloc(2 * (words + SHMEM_REDUCE_MIN_WRKDATA_SIZE) * 8);
    if (!dest || !source || !work || posix_memalign((void **)&private, 4096, len * 8)) refuse("out of memory", argument);
    for (size_t i = 0; i < len; i++) dest[i] = 0, private[i] = source[i] = pattern(me, i);
    *flag = done = wrong = 0;

    double nanoseconds = median_nanoseconds(batch, workload->together ? pes : 1, 0.001);
    if (wrong || !workload->is_right()) refuse("wrong data", argument);
    shmem_barrier_all();
    if (me == 0) printf("%s %.2f\n", argument, nanoseconds), fflush(stdout);

    free(private);
    shmem_free(work);
    if (on_heap) shmem_free(source), shmem_free(dest);
}

int main(int argc, char **argv) {
    shmem_init();
    me = shmem_my_pe(), pes = shmem_n_pes();
    next = (me + 1) % pes, previous = (me + pes - 1) % pes;
    if (pes < 2 || argc < 2 || (strcmp(argv[1], "heap") && strcmp(argv[1], "globals")))
        refuse("give it 2 or more PEs, heap or globals, and cases", argv[0]);
    flag = shmem_align(128, 128), lock = shmem_align(128, 128), elapsed = shmem_align(128, 128);
    syncs = shmem_malloc(4 * SHMEM_SYNC_SIZE * sizeof *syncs);
    *lock = 0;
    for (int i = 0; i < 4 * SHMEM_SYNC_SIZE; i++) syncs[i] = SHMEM_SYNC_VALUE;
    for (int i = 2; i < argc; i++) measure(argv[i], !strcmp(argv[1], "heap"));
    shmem_finalize();
    return 0;
}
