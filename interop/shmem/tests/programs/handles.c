/* What the C layer adds: generic forms, handles, null pointers, and the rules of malloc. */
#include "check.h"
#include <complex.h>
#include <pthread.h>

static long counter, lock, sync_array[SHMEM_SYNC_SIZE];

static void generic_forms_choose_by_type(void) {
    static double real[2];
    static short small;
    static double complex product;
    shmem_p(real, 0.25, next);
    shmem_put(SHMEM_CTX_DEFAULT, real + 1, (const double[]){0.5}, 1, next);
    shmem_p(&small, -7, next);
    shmem_wait_until(&small, SHMEM_CMP_LT, 0);
    shmem_barrier_all();
    CHECK(shmem_g(real, next) == 0.25 && shmem_atomic_swap(SHMEM_CTX_DEFAULT, real + 1, 1, next) == 0.5);
    product = me < 2 ? I : 1;
    CHECK(shmem_prod_reduce(SHMEM_TEAM_WORLD, &product, &product, 1) == 0 && product == -1);
    shmem_sync(SHMEM_TEAM_WORLD);
    shmem_sync(0, 0, pes, sync_array);
}

static void nothing_may_be_at_null(void) {
    shmem_putmem(NULL, NULL, 0, next);
    shmem_long_get(NULL, NULL, 0, next);
    shmem_int_iput(NULL, NULL, 2, 2, 0, next);
    CHECK(shmem_int_sum_reduce(SHMEM_TEAM_WORLD, NULL, NULL, 0) == 0);
    CHECK(shmem_int_test_any(NULL, 0, NULL, SHMEM_CMP_EQ, 0) == SIZE_MAX);
}

static void the_heap_behaves_like_malloc(void) {
    CHECK(!shmem_malloc(0) && !shmem_calloc(3, 0));
    shmem_free(NULL);
    char *text = strcpy(shmem_realloc(NULL, 5), "kept");
    text = shmem_realloc(text, 100 << 20);
    CHECK(!strcmp(text, "kept") && shmem_addr_accessible(text + (99 << 20), next));
    CHECK(!shmem_addr_accessible(&text, next) && !shmem_addr_accessible(text, pes));
    CHECK(!shmem_realloc(text, 0));
    void *aligned = shmem_align(1 << 16, 1);
    CHECK((uintptr_t)aligned % (1 << 16) == 0 && shmem_ptr(aligned, me) == aligned);
    shmem_free(aligned);
}

static void teams_and_contexts_have_handles(void) {
    static int number, received;
    shmem_team_config_t config = {3};
    shmem_team_t odd, found;
    shmem_ctx_t ctx;
    number = me;
    CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, 1, 2, pes / 2, &config, SHMEM_TEAM_NUM_CONTEXTS, &odd));
    CHECK(shmem_team_my_pe(odd) == (me % 2 ? me / 2 : -1) && (odd == SHMEM_TEAM_INVALID) == !(me % 2));
    CHECK((shmem_team_create_ctx(odd, SHMEM_CTX_PRIVATE, &ctx) == 0) == me % 2);
    CHECK((shmem_ctx_get_team(ctx, &found) == 0) == me % 2 && found == odd);
    config.num_contexts = 0;
    if (me % 2) {
        CHECK(!shmem_team_get_config(odd, SHMEM_TEAM_NUM_CONTEXTS, &config) && config.num_contexts == 3);
        CHECK(shmem_g(ctx, &number, 0) == 1 && shmem_team_translate_pe(odd, 0, SHMEM_TEAM_WORLD) == 1);
        shmem_broadcast32(&received, &number, 1, 0, 1, 1, pes / 2, sync_array);
        CHECK(received == (me > 1));
    }
    shmem_ctx_quiet(ctx);
    shmem_ctx_destroy(ctx);
    shmem_team_destroy(odd);
    CHECK(shmem_team_split_strided(SHMEM_TEAM_INVALID, 0, 1, 1, NULL, 0, &odd) && odd == SHMEM_TEAM_INVALID);
}

static void *count(void *unused) {
    shmem_ctx_t ctx;
    CHECK(!shmem_ctx_create(SHMEM_CTX_PRIVATE, &ctx));
    for (int i = 0; i < 20; i++) {
        shmem_set_lock(&lock);
        shmem_p(ctx, &counter, shmem_g(ctx, &counter, 0) + 1, 0);
        shmem_clear_lock(&lock);
    }
    shmem_ctx_destroy(ctx);
    return unused;
}

int main(void) {
    int level, major, minor;
    char name[SHMEM_MAX_NAME_LEN];
    pthread_t thread;
    CHECK(!shmem_init_thread(SHMEM_THREAD_FUNNELED, &level) && level == SHMEM_THREAD_MULTIPLE);
    start();
    double started = shmemx_wtime();
    shmem_info_get_version(&major, &minor), shmem_info_get_name(name);
    CHECK(major == SHMEM_MAJOR_VERSION && minor == SHMEM_MINOR_VERSION && !strcmp(name, SHMEM_VENDOR_STRING));
    CHECK(shmem_pe_accessible(next) && !shmem_pe_accessible(-1));
    generic_forms_choose_by_type();
    nothing_may_be_at_null();
    the_heap_behaves_like_malloc();
    teams_and_contexts_have_handles();
    pthread_create(&thread, NULL, count, NULL);
    count(NULL);
    pthread_join(thread, NULL);
    shmem_barrier_all();
    CHECK(shmem_g(&counter, 0) == 40 * pes && shmemx_wtime() > started);
    shmem_finalize();
    shmem_finalize();
    shmem_finalize();
    puts("passed");
}
