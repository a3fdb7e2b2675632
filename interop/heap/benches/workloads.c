/* Programs that do little but allocate. `workloads NAME` runs one, on two threads. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint32_t random_below(uint64_t *state, uint32_t limit) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (*state >> 32) * limit >> 32;
}

/* Replaces random members of a set of blocks, and writes to each page of the new one. */
static void replace(long thread, int count, long turns, int least_log, int logs) {
    char **blocks = calloc(count, sizeof *blocks);
    uint64_t state = thread;
    while (turns--) {
        size_t size = (size_t)1 << (least_log + random_below(&state, logs));
        size += random_below(&state, size);
        char **slot = blocks + random_below(&state, count);
        free(*slot);
        *slot = malloc(size);
        for (size_t at = 0; at < size; at += 4096) (*slot)[at] = 1;
    }
    while (count--) free(blocks[count]);
    free(blocks);
}

static void small(long thread) { replace(thread, 50000, 10000000, 3, 6); }
static void medium(long thread) { replace(thread, 5000, 1500000, 8, 8); }
static void large(long thread) { replace(thread, 60, 8000, 17, 6); }

struct node {
    struct node *left, *right;
};

static struct node *grow(int depth) {
    struct node *node = malloc(sizeof *node);
    *node = depth ? (struct node){grow(depth - 1), grow(depth - 1)} : (struct node){0};
    return node;
}

static void fell(struct node *node) {
    if (node->left) fell(node->left), fell(node->right);
    free(node);
}

static void trees(long thread) {
    struct node *old = grow(19 + thread);
    for (int depth = 6; depth <= 18; depth += 4)
        for (int tree = 0; tree < 1 << (21 - depth); tree++) fell(grow(depth));
    fell(old);
}

/* One thread frees what the other allocates. */
static void handover(long thread) {
    enum { SLOTS = 4096 };
    static _Atomic(void *) queue[SLOTS];
    uint64_t state = 1;
    for (long turn = 0; turn < 4000000; turn++) {
        _Atomic(void *) *slot = queue + turn % SLOTS;
        void *block;
        while (!(block = atomic_load_explicit(slot, memory_order_acquire)) == thread) sched_yield();
        free(block);
        atomic_store_explicit(slot, thread ? NULL : malloc(16 + random_below(&state, 240)), memory_order_release);
    }
}

/* Arrays that double as they fill. */
static void vectors(long thread) {
    uint64_t state = thread;
    for (int round = 0; round < 150; round++) {
        char *arrays[50] = {0};
        for (int index = 0; index < 50; index++)
            for (size_t size = 16, last = 16 << random_below(&state, 18); size <= last; size *= 2) {
                arrays[index] = realloc(arrays[index], size);
                memset(arrays[index] + size / 2, 1, size / 2);
            }
        for (int index = 0; index < 50; index++) free(arrays[index]);
    }
}

/* Nothing but the first touch of fresh pages. */
static void first_touch(long thread) {
    size_t size = 256 << 20;
    volatile char *block = malloc(size);
    for (size_t at = 0; at < size; at += 4096) block[at] = thread;
}

static void (*chosen)(long);

static void *second_thread(void *unused) {
    chosen(1);
    return unused;
}

int main(int argc, char **argv) {
#define WORKLOAD(name) {#name, name}
    static const struct {
        const char *name;
        void (*run)(long);
    } all[] = {WORKLOAD(small),    WORKLOAD(medium),  WORKLOAD(large),      WORKLOAD(trees),
               WORKLOAD(handover), WORKLOAD(vectors), WORKLOAD(first_touch)};
    for (size_t index = 0; index < sizeof all / sizeof *all; index++) {
        if (argc < 2) puts(all[index].name);
        else if (!strcmp(argv[1], all[index].name)) chosen = all[index].run;
    }
    if (!chosen) return argc > 1;
    pthread_t thread;
    pthread_create(&thread, NULL, second_thread, NULL);
    chosen(0);
    return pthread_join(thread, NULL);
}
