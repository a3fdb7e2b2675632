/* What version 1.6 adds, and the profiling interface. */
#include "check.h"
#include <pshmem.h>

static long sum, intercepted;
static uint64_t signals[2];

/* It replaces the library's routine, as a profiler's does. */
void shmem_long_atomic_add(long *dest, long value, int pe) {
    intercepted++;
    pshmem_long_atomic_add(dest, value, pe);
}

static int is_initialized(void) {
    int answer = -1;
    shmem_query_initialized(&answer);
    return answer;
}

static void a_negative_stride_reverses_a_team(void) {
    static int number;
    shmem_team_t reversed;
    shmem_ctx_t ctx;
    number = me;
    CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, pes - 1, -1, pes, NULL, 0, &reversed));
    CHECK(shmem_team_my_pe(reversed) == pes - 1 - me && !shmem_team_create_ctx(reversed, 0, &ctx));
    CHECK(shmem_g(ctx, &number, 0) == pes - 1);
    for (int pe = 0; pe < pes; pe++) CHECK(shmem_team_ptr(reversed, &number, pe) == shmem_ptr(&number, pes - 1 - pe));
    CHECK(shmem_team_ptr(reversed, &number, pes - 1 - me) == &number);
    shmem_team_destroy(reversed);
}

static void what_cannot_be_done_gives_null_or_a_status(void) {
    int private = 0;
    CHECK(!shmem_ptr(&private, me) && !shmem_ptr(&sum, pes) && !shmem_ptr(&sum, -1));
    CHECK(!shmem_team_ptr(SHMEM_TEAM_INVALID, &sum, 0));
}

static void signals_need_no_data(void) {
    shmem_signal_set(signals, 7, next);
    shmem_signal_add(SHMEM_CTX_DEFAULT, signals + 1, me + 1, 0);
    CHECK(shmem_signal_wait_until(signals, SHMEM_CMP_NE, 0) == 7);
    if (me == 0) shmem_signal_wait_until(signals + 1, SHMEM_CMP_EQ, pes * (pes + 1) / 2);
    shmem_barrier_all();
    signals[0] = signals[1] = 0;
}

static void a_quiet_on_one_pe_completes_its_gets(void) {
    static int number;
    int fetched = -1;
    number = me;
    shmem_barrier_all();
    shmem_get_nbi(&fetched, &number, 1, next);
    shmem_pe_quiet(NULL, 0);
    shmem_ctx_pe_quiet(SHMEM_CTX_DEFAULT, &next, 1);
    CHECK(fetched == next);
}

/* Neither side calls the library once the session has stopped. */
static void a_session_holds_nothing_back_after_its_stop(void) {
    static volatile long count;
    shmem_ctx_session_config_t config = {100};
    count = 0;
    shmem_barrier_all();
    shmem_ctx_session_start(SHMEM_CTX_INVALID, SHMEM_CTX_SESSION_BATCH, NULL, 0);
    shmem_ctx_session_start(SHMEM_CTX_DEFAULT, SHMEM_CTX_SESSION_BATCH, &config, SHMEM_CTX_SESSION_TOTAL_OPS);
    for (int i = 0; i < 100; i++) shmem_atomic_inc((long *)&count, next);
    shmem_ctx_session_stop(SHMEM_CTX_DEFAULT);
    while (count < 100) {}
    shmem_ctx_session_stop(SHMEM_CTX_DEFAULT);
}

int main(void) {
    for (int life = 1; life <= 3; life++) {
        CHECK(!is_initialized());
        start();
        shmem_init();
        shmem_long_atomic_add(&sum, 1, 0);
        shmem_finalize();
        CHECK(is_initialized() && shmem_long_g(&sum, 0) == life * pes && intercepted == life);
        a_negative_stride_reverses_a_team();
        what_cannot_be_done_gives_null_or_a_status();
        signals_need_no_data();
        a_quiet_on_one_pe_completes_its_gets();
        a_session_holds_nothing_back_after_its_stop();
        shmem_finalize();
    }
    puts("passed");
}
