#include "check.h"
#include <pthread.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

long initialised = 40;
static char huge[1 << 30];
static const int constants[] = {3, 5, 8};
static const char *const relocated[] = {"one", "two"};
static const char *second;

/* Handlers that are older than shmem_init see the globals as they would without it. */
static volatile int stage;
static void before_fork(void) { stage = 1; }
static void in_parent(void) { stage += 10; }
static void in_child(void) { stage += 100; }
__attribute__((constructor)) static void add_handlers(void) { pthread_atfork(before_fork, in_parent, in_child); }

static void a_child_gets_a_copy(void) {
    int status, written[2];
    char byte;
    CHECK(!pipe(written));
    *(volatile long *)&initialised = 1;
    pid_t child = fork();
    if (!child) {
        int unchanged = read(written[0], &byte, 1) == 1 && initialised == 1 && huge[sizeof huge - 1];
        *(volatile long *)&initialised = 3;
        _exit(!unchanged || stage != 101);
    }
    *(volatile long *)&initialised = 2;
    CHECK(write(written[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    CHECK(*(volatile long *)&initialised == 2 && stage == 11);
}

int main(void) {
    static int in_function;
    struct rusage usage;
    initialised += 2, second = relocated[1];
    start();
    CHECK(shmem_long_atomic_fetch_add(&initialised, 1, next) == 42);
    shmem_char_p(huge + sizeof huge - 1, me + 1, next);
    shmem_int_p(&in_function, me, next);
    shmem_barrier_all();
    CHECK(initialised == 43 && huge[sizeof huge - 1] == previous + 1 && in_function == previous);

    const char *theirs[2];
    shmem_getmem(theirs, relocated + 1, sizeof *theirs, next);
    shmem_getmem(theirs + 1, &second, sizeof *theirs, next);
    CHECK(shmem_int_g(constants + 2, next) == 8 && theirs[0] == theirs[1]);
    int *mapped = shmem_ptr(&in_function, next);
    CHECK(!mapped == (shmem_team_translate_pe(SHMEM_TEAM_WORLD, next, SHMEM_TEAM_SHARED) < 0));
    CHECK(!mapped || *mapped == me);

    a_child_gets_a_copy();
    shmem_barrier_all();
    CHECK(shmem_long_g(&initialised, next) == 2);
    shmem_finalize();
    a_child_gets_a_copy();
    CHECK(!getrusage(RUSAGE_SELF, &usage) && usage.ru_maxrss < 256 << 10);
    puts("passed");
}
