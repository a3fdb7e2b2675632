/* Ends in the way that its argument names. */
#include "check.h"
#include <signal.h>
#include <unistd.h>

static long word;
static const long constant = 1;

static void say_goodbye(void) { shmem_finalize(), printf("goodbye "); }

int main(int argc, char **argv) {
#define ON(name) if (argc > 1 && !strcmp(argv[1], name))
    ON("before_init") shmem_long_p(&word, 1, 0);
    ON("start_pes") {
        start_pes(0);
        usleep(_my_pe() == 0 ? 20000 : 0);
        return shmem_long_g(&word, _num_pes() - 1);
    }
    ON("exit_0") start_pes(0);
    start();
    ON("exit_beside_output") {
        atexit(say_goodbye);
        printf("kept ");
        shmem_barrier_all();
        if (me == 0) shmem_global_exit(5);
        if (me == 1) shmem_barrier_all();
        for (;;) {}
    }
    ON("no_finalize") {
        word = 3;
        shmem_barrier_all();
        usleep(me == 0 ? 0 : 100000);
        exit(shmem_long_g(&word, 0) - 3);
    }
    ON("one_starts_again") {
        shmem_finalize();
        if (me == 0) shmem_init();
        return 0;
    }
    ON("statuses") {
        long private = 0;
        shmem_team_t team;
        CHECK(shmem_init_thread(77, NULL) && !shmem_align(24, 8) && shmem_team_sync(SHMEM_TEAM_INVALID));
        CHECK(shmem_long_sum_reduce(SHMEM_TEAM_WORLD, me ? &word : &private, &word, 1));
        CHECK(shmem_long_broadcast(SHMEM_TEAM_WORLD, &word, &word, 1, me));
        CHECK(me ? shmem_team_sync(SHMEM_TEAM_WORLD) : shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1, 1, NULL, 0, &team));
    }
    char *block = shmem_malloc(77);
    if (me == 0) {
        ON("not_symmetric") shmem_putmem((void *)0x1000, &word, 8, 1);
        ON("bad_pe") shmem_long_atomic_fetch_inc(&word, -3);
        ON("read_only") shmem_long_p((long *)&constant, 2, 1);
        ON("bad_comparison") shmem_long_wait_until(&word, 42, 0);
        ON("mismatch") shmem_barrier_all();
        ON("different_teams") shmem_team_sync(SHMEM_TEAM_SHARED), exit(1);
        ON("exit_0") printf("flushed"), shmem_global_exit(0);
        ON("exit_9") printf("flushed"), shmem_global_exit(9);
    }
    ON("exit_0") pause();
    ON("killed_with_a_lock") {
        if (me == 0) shmem_set_lock(&word);
        shmem_barrier_all();
        if (me == 0) raise(SIGKILL);
        shmem_set_lock(&word);
    }
    ON("returns_early") {
        if (me == 0) return 3;
        shmem_long_wait_until(&word, SHMEM_CMP_EQ, 1);
    }
    ON("awaits_a_pe_that_exited") {
        if (me == 0) return 0;
        shmem_long_wait_until(&word, SHMEM_CMP_EQ, 1);
    }
    ON("late") usleep(me == 0 ? 600000 : 0);
    ON("bad_free") block++;
    ON("dump") shmemx_heap_dump();
    shmem_free(block);
    ON("leak") {
        shmem_long_p(shmem_malloc(123), 1, next);
        shmem_pcontrol(0);
        shmem_long_p(&word, 1, next);
    }
    shmem_finalize();
    ON("after_finalize") shmem_n_pes();
}
