/* Calls each typed family for each type in the header's lists, so that a routine whose width, sign
 * or order of arguments differs from its declaration is found. */
#include "check.h"

static void *dest, *source;
static uint64_t flag;
static long sync_array[SHMEM_SYNC_SIZE];

static void clear(void) {
    shmem_barrier_all();
    memset(dest, 0, 512), flag = 0;
    shmem_barrier_all();
}

#define TEST(family, N, T, ...) \
    static void family##_##N(void) { T *d = dest, *s = source; clear(); (void)s; __VA_ARGS__; }
#define CALL(family, N, T) family##_##N();

#define RMA(a, N, T) TEST(rma, N, T, \
    T mine[3] = {1, 2, 3}, back[8] = {0}; \
    shmem_##N##_put(d, mine, 2, next); \
    shmem_ctx_##N##_put_nbi(SHMEM_CTX_DEFAULT, d + 3, mine + 2, 1, next); \
    shmem_##N##_iput(d + 5, mine, 3, 2, 2, next); \
    shmem_##N##_p(d + 6, (T)-1, next); \
    shmem_fence(); \
    shmem_##N##_put_signal(d + 9, mine, 1, &flag, 5, SHMEM_SIGNAL_SET, next); \
    CHECK(shmem_signal_wait_until(&flag, SHMEM_CMP_NE, 0) == 5); \
    T expected[] = {1, 2, 0, 3, 0, 1, (T)-1, 0, 3, 1, 0}; \
    for (int i = 0; i < 11; i++) CHECK(d[i] == expected[i]); \
    shmem_barrier_all(); \
    shmem_##N##_get(back, d, 1, next); \
    shmem_##N##_get_nbi(back + 2, d + 3, 1, next); \
    shmem_##N##_iget(back + 4, d + 5, 2, 3, 2, next); \
    shmem_quiet(); \
    CHECK(back[0] == 1 && back[1] == 0 && back[2] == 3 && back[4] == 1 && back[6] == 3); \
    CHECK(shmem_##N##_g(d + 6, next) == (T)-1); \
    shmem_##N##_ibput(d + 12, (T[]){4, 5, 0, 6, 7}, 4, 3, 2, 2, next); \
    shmem_quiet(); \
    shmem_##N##_ibget(back, d + 13, 3, 3, 2, 2, next); \
    CHECK(back[0] == 5 && back[1] == 0 && back[2] == 3 && back[3] == 6 && back[4] == 7))

#define AMO(a, N, T) TEST(amo, N, T, \
    T old[3]; \
    shmem_##N##_atomic_add(d, (T)-3, next); \
    shmem_ctx_##N##_atomic_inc(SHMEM_CTX_DEFAULT, d, next); \
    CHECK(shmem_##N##_atomic_fetch_inc(d, next) == (T)-2); \
    CHECK(shmem_##N##_atomic_fetch_add(d, 5, next) == (T)-1); \
    CHECK(shmem_##N##_atomic_compare_swap(d, 4, 9, next) == 4); \
    shmem_##N##_atomic_compare_swap_nbi(old, d, 9, 6, next); \
    shmem_##N##_atomic_fetch_add_nbi(old + 1, d, 2, next); \
    shmem_##N##_atomic_fetch_inc_nbi(old + 2, d, next); \
    shmem_barrier_all(); \
    CHECK(old[0] == 9 && old[1] == 6 && old[2] == 8 && d[0] == 9 && d[1] == 0))

#define EXTENDED(a, N, T) TEST(extended, N, T, \
    T old[2]; \
    shmem_##N##_atomic_set(d, (T)-1, next); \
    CHECK(shmem_##N##_atomic_swap(d, 3, next) == (T)-1 && shmem_##N##_atomic_fetch(d, next) == 3); \
    shmem_##N##_atomic_swap_nbi(old, d, 4, next); \
    shmem_##N##_atomic_fetch_nbi(old + 1, d, next); \
    shmem_barrier_all(); \
    CHECK(old[0] == 3 && old[1] == 4 && d[0] == 4 && d[1] == 0))

#define BITWISE(a, N, T) TEST(bitwise, N, T, \
    shmem_##N##_atomic_or(d, (T)-2, next); \
    shmem_##N##_atomic_and(d, 13, next); \
    shmem_##N##_atomic_xor(d, 6, next); \
    CHECK(shmem_##N##_atomic_fetch_or(d, 3, next) == 10); \
    CHECK(shmem_##N##_atomic_fetch_and(d, 6, next) == 11); \
    CHECK(shmem_##N##_atomic_fetch_xor(d, 3, next) == 2 && shmem_##N##_g(d + 1, next) == 0))

#define OLD(a, N, T) TEST(old, N, T, \
    shmem_##N##_set(d, -5, next); \
    shmem_##N##_add(d, 2, next); \
    shmem_##N##_inc(d, next); \
    CHECK(shmem_##N##_finc(d, next) == -2 && shmem_##N##_fadd(d, 3, next) == -1); \
    CHECK(shmem_##N##_cswap(d, 2, 7, next) == 2 && shmem_##N##_swap(d, 8, next) == 7); \
    shmem_##N##_wait(d, 0); \
    CHECK(shmem_##N##_fetch(d, next) == 8))

#define WAIT(a, N, T) TEST(wait, N, T, \
    T wanted[3] = {0, (T)-1, 4}; \
    size_t indices[3]; \
    int skip_last[3] = {0, 0, 1}; \
    shmem_##N##_p(d + 1, (T)-1, next); \
    shmem_##N##_wait_until(d + 1, SHMEM_CMP_NE, 0); \
    CHECK(shmem_##N##_test(d + 1, SHMEM_CMP_GT, 1) == ((T)-1 > 1)); \
    CHECK(shmem_##N##_wait_until_any(d, 3, NULL, SHMEM_CMP_NE, 0) == 1); \
    CHECK(shmem_##N##_wait_until_some(d, 3, indices, NULL, SHMEM_CMP_EQ, 0) == 2 && indices[1] == 2); \
    shmem_##N##_wait_until_all_vector(d, 3, skip_last, SHMEM_CMP_EQ, wanted); \
    CHECK(!shmem_##N##_test_all_vector(d, 3, NULL, SHMEM_CMP_GE, wanted)); \
    CHECK(shmem_##N##_test_any_vector(d, 3, skip_last, SHMEM_CMP_LT, wanted) == SIZE_MAX); \
    CHECK(shmem_##N##_test_some_vector(d, 3, indices, NULL, SHMEM_CMP_LE, wanted) == 3))

#define MOVES(a, N, T) TEST(moves, N, T, \
    for (int i = 0; i < 2 * pes; i++) s[i] = 10 * me + i + 1; \
    CHECK(shmem_##N##_broadcast(SHMEM_TEAM_WORLD, d, s, 2, 1) == 0 && d[1] == 12 && d[2] == 0); \
    shmem_##N##_collect(SHMEM_TEAM_WORLD, d, me ? s : NULL, me); \
    CHECK(d[0] == 11); \
    shmem_##N##_fcollect(SHMEM_TEAM_WORLD, d, s, 2); \
    CHECK(d[2 * next + 1] == (T)(10 * next + 2) && d[2 * pes] == 0); \
    shmem_##N##_alltoall(SHMEM_TEAM_WORLD, d, s, 1); \
    CHECK(d[next] == (T)(10 * next + me + 1)); \
    shmem_##N##_alltoalls(SHMEM_TEAM_WORLD, d, s, 3, 2, 1); \
    CHECK(d[3 * next] == (T)(10 * next + 2 * me + 1)))

/* PE 0 gives `first`, and the others `rest`. */
#define REDUCES(T, call, first, rest, result) \
    s[0] = s[1] = me ? (T)(rest) : (T)(first), call, CHECK(d[1] == (T)(result) && d[2] == 0)
#define ON_TEAM(N, T, op, ...) REDUCES(T, shmem_##N##op##_reduce(SHMEM_TEAM_WORLD, d, s, 2), __VA_ARGS__)
#define ON_SET(N, T, op, ...) REDUCES(T, shmem_##N##op##_to_all(d, s, 2, 0, 0, pes, s + 4, sync_array), __VA_ARGS__)
#define BITS(ON, N, T) TEST(bits_##ON, N, T, \
    ON(N, T, _and, -2, 7, 6); ON(N, T, _or, 9, 3, 11); ON(N, T, _xor, 9, 3, pes % 2 ? 9 : 10))
#define ORDER(ON, N, T) TEST(order_##ON, N, T, \
    ON(N, T, _max, -1, 2, (T)-1 > 2 ? -1 : 2); ON(N, T, _min, -1, 2, (T)-1 > 2 ? 2 : -1))
#define ARITHMETIC(ON, N, T) TEST(arithmetic_##ON, N, T, \
    ON(N, T, _sum, -1, 2, 2 * pes - 3); ON(N, T, _prod, -3, 2, -3 * (1 << (pes - 1))))
#define SCANS(a, N, T) TEST(scans, N, T, \
    REDUCES(T, shmem_##N##_sum_inscan(SHMEM_TEAM_WORLD, d, s, 2), -1, 2, 2 * me - 1); \
    REDUCES(T, shmem_##N##_sum_exscan(SHMEM_TEAM_WORLD, d, s, 2), -1, 2, me ? 2 * me - 3 : 0))

TRANSOM_RMA_TYPES(RMA, ~)
TRANSOM_AMO_TYPES(AMO, ~)
TRANSOM_EXTENDED_AMO_TYPES(EXTENDED, ~)
TRANSOM_BITWISE_AMO_TYPES(BITWISE, ~)
TRANSOM_SIGNED_TYPES(OLD, ~)
TRANSOM_WAIT_TYPES(WAIT, ~)
TRANSOM_RMA_TYPES(MOVES, ~)
TRANSOM_BITWISE_REDUCE_TYPES(BITS, ON_TEAM)
TRANSOM_RMA_TYPES(ORDER, ON_TEAM)
TRANSOM_ARITHMETIC_REDUCE_TYPES(ARITHMETIC, ON_TEAM)
TRANSOM_ARITHMETIC_REDUCE_TYPES(SCANS, ~)
TRANSOM_BITWISE_TO_ALL_TYPES(BITS, ON_SET)
TRANSOM_ORDERED_TO_ALL_TYPES(ORDER, ON_SET)
TRANSOM_ARITHMETIC_TO_ALL_TYPES(ARITHMETIC, ON_SET)

#define SIZED(bits) \
    clear(), memset(source, 1, 64); \
    shmem_put##bits(dest, source, 2, next), shmem_barrier_all(); \
    CHECK(strlen(dest) == bits / 4);

int main(void) {
    start();
    dest = shmem_malloc(512), source = shmem_malloc(512);
    TRANSOM_RMA_TYPES(CALL, rma)
    TRANSOM_AMO_TYPES(CALL, amo)
    TRANSOM_EXTENDED_AMO_TYPES(CALL, extended)
    TRANSOM_BITWISE_AMO_TYPES(CALL, bitwise)
    TRANSOM_SIGNED_TYPES(CALL, old)
    TRANSOM_WAIT_TYPES(CALL, wait)
    TRANSOM_RMA_TYPES(CALL, moves)
    TRANSOM_BITWISE_REDUCE_TYPES(CALL, bits_ON_TEAM)
    TRANSOM_RMA_TYPES(CALL, order_ON_TEAM)
    TRANSOM_ARITHMETIC_REDUCE_TYPES(CALL, arithmetic_ON_TEAM)
    TRANSOM_ARITHMETIC_REDUCE_TYPES(CALL, scans)
    TRANSOM_BITWISE_TO_ALL_TYPES(CALL, bits_ON_SET)
    TRANSOM_ORDERED_TO_ALL_TYPES(CALL, order_ON_SET)
    TRANSOM_ARITHMETIC_TO_ALL_TYPES(CALL, arithmetic_ON_SET)
    SIZED(8) SIZED(16) SIZED(32) SIZED(64) SIZED(128)
    shmem_finalize();
    puts("passed");
}
