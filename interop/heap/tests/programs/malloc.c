/* What a C program may expect of its malloc. `malloc NAME` runs one check. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), _exit(1)))
#define MIB ((size_t)1 << 20)

static int is_shared(const volatile void *address) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];
    uintptr_t start, end;
    int found = 0;
    while (fgets(line, sizeof line, maps) && sscanf(line, "%lx-%lx", &start, &end) == 2)
        if (start <= (uintptr_t)address && (uintptr_t)address < end) found = !!strstr(line, "transom-heap");
    fclose(maps);
    return found;
}

static size_t resident(void) {
    FILE *statistics = fopen("/proc/self/statm", "r");
    size_t pages;
    CHECK(fscanf(statistics, "%*d %zu", &pages) == 1 && !fclose(statistics));
    return pages * getpagesize();
}

static int all_equal(const char *bytes, size_t size, char value) {
    return !size || (*bytes == value && !memcmp(bytes, bytes + 1, size - 1));
}

static void wait_for(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static volatile int initialised = 5, zeroed[1 << 20];

static void contracts(void) {
    volatile size_t huge = SIZE_MAX - 100;
    void *block, *all[] = {malloc(0), calloc(3, 5), realloc(NULL, 9 * MIB), strdup("text"), valloc(1), pvalloc(1)};
    for (int index = 0; index < 6; index++) CHECK(is_shared(all[index])), free(all[index]);
    CHECK(is_shared(&initialised) && is_shared(zeroed + 500000) && initialised == 5);
    for (size_t align = 8; align <= 64 * MIB; align *= 2) {
        CHECK(!posix_memalign(&block, align, 100) && (uintptr_t)block % align == 0 && is_shared(block));
        free(block), block = aligned_alloc(align, align), CHECK((uintptr_t)block % align == 0), free(block);
    }
    CHECK(posix_memalign(&block, 24, 1) == EINVAL && posix_memalign(&block, 64, huge) == ENOMEM);
    block = strdup("kept");
    errno = 0, CHECK(!malloc(huge) && errno == ENOMEM);
    errno = 0, CHECK(!calloc(huge / 2, 4) && errno == ENOMEM);
    errno = 0, CHECK(!reallocarray(block, huge / 2, 4) && errno == ENOMEM && !strcmp(block, "kept"));
    errno = EDOM, free(malloc(100 * MIB)), free(NULL), CHECK(errno == EDOM && !realloc(block, 0));
    /* A library that was opened with RTLD_DEEPBIND hands out the C library's own blocks. */
    void *(*theirs)(size_t) = dlsym(RTLD_DEFAULT, "__libc_malloc");
    block = realloc(theirs(10), 5000), CHECK(malloc_usable_size(block) >= 5000), free(block);
}

/* Threads take blocks of every size from a common table, check them, and put others back. */
static _Atomic(char *) table[256];
static atomic_int is_done;

static void *churn(void *first_seed) {
    unsigned seed = (uintptr_t)first_seed;
    for (int turn = 0; turn < 4000 || !is_done; turn++) {
        _Atomic(char *) *slot = table + rand_r(&seed) % 256;
        size_t size = 1 + rand_r(&seed) % (2 << rand_r(&seed) % 20);
        char *block = atomic_exchange(slot, NULL);
        size_t old = malloc_usable_size(block), kept = old < size ? old : size;
        char mark = block ? *block : 0;
        CHECK(all_equal(block, old, mark));
        switch (rand_r(&seed) % 4) {
        case 0: free(block), block = calloc(1, size), CHECK(all_equal(block, size, 0)); break;
        case 1: free(block), block = memalign(16 << turn % 10, size), CHECK((uintptr_t)block % (16 << turn % 10) == 0); break;
        default: block = realloc(block, size), CHECK(all_equal(block, kept, mark));
        }
        CHECK(malloc_usable_size(block) >= size && (uintptr_t)block % 16 == 0);
        free(atomic_exchange(slot, memset(block, turn | 1, malloc_usable_size(block))));
    }
    return NULL;
}

/* Each child goes on using a heap that was copied while other threads were changing it. */
static void threads_and_forks(void) {
    pthread_t threads[3];
    for (long index = 0; index < 3; index++) pthread_create(threads + index, NULL, churn, (void *)index);
    for (int round = 0; round < 5; round++) {
        usleep(10000);
        pid_t child = fork();
        if (!child) {
            for (int index = 0; index < 256; index++) table[index] = NULL;
            is_done = 1, churn(NULL), _exit(0);
        }
        wait_for(child);
    }
    is_done = 1;
    for (int index = 0; index < 3; index++) pthread_join(threads[index], NULL);
}

static void *read_lines(void *stream) {
    while (!is_done) {
        char *line = NULL;
        size_t room = 0;
        rewind(stream), CHECK(getline(&line, &room, stream) > 0), free(line);
    }
    return NULL;
}

static void *flush_streams(void *unused) {
    while (!is_done) fflush(NULL);
    return unused;
}

/* One thread allocates with a stream locked, a second waits for that with the list of streams locked, and fork
 * takes that list's lock too. */
static void forks_beside_streams(void) {
    FILE *stream = tmpfile();
    pthread_t reader, flusher;
    fprintf(stream, "%100000d\n", 0);
    pthread_create(&reader, NULL, read_lines, stream), pthread_create(&flusher, NULL, flush_streams, NULL);
    for (int round = 0; round < 100; round++) {
        pid_t child = fork();
        if (!child) _exit(!fopen("/dev/null", "r"));
        wait_for(child);
    }
    is_done = 1, pthread_join(reader, NULL), pthread_join(flusher, NULL);
}

static void *hold_stream(void *stream) {
    flockfile(stream);
    return NULL;
}

static void child_has_its_own_copy(void) {
    volatile char *small = malloc(1), *large = calloc(1000, MIB), *guarded = pvalloc(1);
    FILE *stream = tmpfile();
    pthread_t thread;
    int ready[2];
    char byte;
    *small = large[500 * MIB] = *guarded = 1;
    CHECK(!pipe(ready) && !mprotect((void *)guarded, 1, PROT_NONE));
    /* The C library unlocks the child's streams before it runs any handler. */
    pthread_create(&thread, NULL, hold_stream, stream), pthread_join(thread, NULL);
    pid_t child = fork();
    if (!child) {
        CHECK(read(ready[0], &byte, 1) == 1 && *small == 1 && large[500 * MIB] == 1 && initialised == 5);
        CHECK(!is_shared(small) && !is_shared(memset(malloc(40 * MIB), 3, 40 * MIB)) && resident() < 60 * MIB);
        *small = large[500 * MIB] = initialised = 3, free((void *)large);
        if (!(child = fork())) _exit(*small != 3);
        wait_for(child), _exit(0);
    }
    *small = large[500 * MIB] = initialised = 2;
    CHECK(write(ready[1], "", 1) == 1), wait_for(child);
    CHECK(*small == 2 && large[500 * MIB] == 2 && initialised == 2 && ftrylockfile(stream));
    CHECK(all_equal(calloc(40, MIB), 40 * MIB, 0));
}

static void freed_memory_goes_back(void) {
    static void *blocks[1 << 19];
    size_t before = resident() + sizeof blocks;
    for (size_t size = 200; size <= 100 * MIB; size *= 26) {
        size_t count = 100 * MIB / size;
        for (size_t index = 0; index < count; index++) blocks[index] = memset(malloc(size), 1, size);
        CHECK(resident() > 80 * MIB && resident() < before + 125 * MIB);
        for (size_t index = 0; index < count; index++) free(blocks[index]);
        CHECK(resident() < before + 10 * MIB);
    }
}

static void a_temporary_buffer_keeps_its_pages_until_a_trim(void) {
    struct rusage before, after;
    for (int round = 0; round < 10; round++) {
        if (round == 3) getrusage(RUSAGE_SELF, &before);
        free(memset(malloc(20 * MIB), 1, 20 * MIB));
    }
    getrusage(RUSAGE_SELF, &after);
    CHECK(after.ru_minflt - before.ru_minflt < 100 && resident() > 20 * MIB);
    malloc_trim(0);
    CHECK(resident() < 10 * MIB);
}

static void growing_blocks_seldom_move(void) {
    char *blocks[2] = {0};
    int moves = 0;
    for (size_t size = 1 << 16; size <= 40 * MIB; size += 1 << 16)
        for (int index = 0; index < 2; index++) {
            uintptr_t old = (uintptr_t)blocks[index];
            blocks[index] = realloc(blocks[index], size), blocks[index][size - 1] = 1;
            moves += old != (uintptr_t)blocks[index];
        }
    CHECK(moves < 50 && blocks[0][MIB - 1] == 1);
}

static void *fill_the_cache(void *unused) {
    void *blocks[200];
    for (int index = 0; index < 200; index++) blocks[index] = memset(malloc(5 * index), 1, 5 * index);
    for (int index = 0; index < 200; index++) free(blocks[index]);
    return unused;
}

static void ended_threads_leave_nothing(void) {
    size_t before = resident();
    for (int round = 0; round < 300; round++) {
        pthread_t thread;
        pthread_create(&thread, NULL, fill_the_cache, NULL), pthread_join(thread, NULL);
    }
    CHECK(resident() < before + 4 * MIB);
}

static void exec_and_dlopen(void) {
    void *library = dlopen("libm.so.6", RTLD_NOW);
    CHECK(library && ((double (*)(double))dlsym(library, "sqrt"))(4) == 2 && !dlclose(library));
    CHECK(system("exec 3>/dev/null; [ \"$(echo a | cat)\" = a ]") == 0);
    char *arguments[] = {strdup("true"), NULL};
    pid_t child = vfork();
    if (!child) execvp(*arguments, arguments), _exit(1);
    wait_for(child);
}

static void survives_closed_descriptors(void) {
    char *early = strdup("early");
    for (int descriptor = 3; descriptor < 1024; descriptor++) dup2(0, descriptor);
    char *late = memset(malloc(40 * MIB), 1, 40 * MIB);
    pid_t child = fork();
    if (!child) _exit(strcmp(early, "early") || !all_equal(late, 40 * MIB, 1) || fcntl(768, F_GETFD) < 0);
    wait_for(child);
}

/* The test runs this under `ulimit -v`, of which the shared heap takes a quarter. */
static void overflows_into_the_c_library(void) {
    char *block = memset(malloc(10 * MIB), 1, 10 * MIB);
    CHECK(is_shared(block));
    block = realloc(block, 400 * MIB);
    CHECK(block && !is_shared(block) && all_equal(block, 10 * MIB, 1));
    free(block);
}

static void free_twice(size_t size) {
    void *volatile block = malloc(size);
    free(block), free(block);
}
static void small_freed_twice(void) { free_twice(10); }
static void large_freed_twice(void) { free_twice(MIB); }

int main(int argc, char **argv) {
#define RUN(name) \
    if (argc == 2 && !strcmp(argv[1], #name)) return name(), 0
    RUN(contracts);
    RUN(threads_and_forks);
    RUN(forks_beside_streams);
    RUN(child_has_its_own_copy);
    RUN(freed_memory_goes_back);
    RUN(a_temporary_buffer_keeps_its_pages_until_a_trim);
    RUN(growing_blocks_seldom_move);
    RUN(ended_threads_leave_nothing);
    RUN(exec_and_dlopen);
    RUN(survives_closed_descriptors);
    RUN(overflows_into_the_c_library);
    RUN(small_freed_twice);
    RUN(large_freed_twice);
    return 2;
}
