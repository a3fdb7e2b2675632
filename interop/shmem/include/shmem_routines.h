/* The routines of shmem.h. Include that header, and not this one: pshmem.h reads this file again,
 * with another TRANSOM_NAME. */

/* Set-up and queries */

void TRANSOM_NAME(shmem_init)(void);
int TRANSOM_NAME(shmem_init_thread)(int requested, int *provided);
void TRANSOM_NAME(shmem_query_thread)(int *provided);
void TRANSOM_NAME(shmem_query_initialized)(int *initialized);
void TRANSOM_NAME(shmem_finalize)(void);
void TRANSOM_NAME(shmem_global_exit)(int status) __attribute__((__noreturn__));
int TRANSOM_NAME(shmem_my_pe)(void);
int TRANSOM_NAME(shmem_n_pes)(void);
int TRANSOM_NAME(shmem_pe_accessible)(int pe);
int TRANSOM_NAME(shmem_addr_accessible)(const void *addr, int pe);
void *TRANSOM_NAME(shmem_ptr)(const void *dest, int pe);
void *TRANSOM_NAME(shmem_team_ptr)(shmem_team_t team, const void *dest, int pe);
void TRANSOM_NAME(shmem_info_get_version)(int *major, int *minor);
void TRANSOM_NAME(shmem_info_get_name)(char *name);
void TRANSOM_NAME(shmem_pcontrol)(int level, ...);

void TRANSOM_NAME(start_pes)(int npes);
int TRANSOM_NAME(_my_pe)(void);
int TRANSOM_NAME(_num_pes)(void);

/* The symmetric heap */

void *TRANSOM_NAME(shmem_malloc)(size_t size);
void *TRANSOM_NAME(shmem_malloc_with_hints)(size_t size, long hints);
void *TRANSOM_NAME(shmem_calloc)(size_t count, size_t size);
void *TRANSOM_NAME(shmem_align)(size_t alignment, size_t size);
void *TRANSOM_NAME(shmem_realloc)(void *ptr, size_t size);
void TRANSOM_NAME(shmem_free)(void *ptr);

void *TRANSOM_NAME(shmalloc)(size_t size);
void *TRANSOM_NAME(shmemalign)(size_t alignment, size_t size);
void *TRANSOM_NAME(shrealloc)(void *ptr, size_t size);
void TRANSOM_NAME(shfree)(void *ptr);

/* Teams and contexts */

int TRANSOM_NAME(shmem_team_my_pe)(shmem_team_t team);
int TRANSOM_NAME(shmem_team_n_pes)(shmem_team_t team);
int TRANSOM_NAME(shmem_team_get_config)(shmem_team_t team, long config_mask, shmem_team_config_t *config);
int TRANSOM_NAME(shmem_team_translate_pe)(shmem_team_t src_team, int src_pe, shmem_team_t dest_team);
int TRANSOM_NAME(shmem_team_split_strided)(shmem_team_t parent_team, int start, int stride, int size,
        const shmem_team_config_t *config, long config_mask,
        shmem_team_t *new_team);
int TRANSOM_NAME(shmem_team_split_2d)(shmem_team_t parent_team, int xrange,
        const shmem_team_config_t *xaxis_config, long xaxis_mask,
        shmem_team_t *xaxis_team, const shmem_team_config_t *yaxis_config,
        long yaxis_mask, shmem_team_t *yaxis_team);
void TRANSOM_NAME(shmem_team_destroy)(shmem_team_t team);

int TRANSOM_NAME(shmem_ctx_create)(long options, shmem_ctx_t *ctx);
int TRANSOM_NAME(shmem_team_create_ctx)(shmem_team_t team, long options, shmem_ctx_t *ctx);
int TRANSOM_NAME(shmem_ctx_get_team)(shmem_ctx_t ctx, shmem_team_t *team);
void TRANSOM_NAME(shmem_ctx_destroy)(shmem_ctx_t ctx);
void TRANSOM_NAME(shmem_ctx_session_start)(shmem_ctx_t ctx, long options,
        const shmem_ctx_session_config_t *config, long config_mask);
void TRANSOM_NAME(shmem_ctx_session_stop)(shmem_ctx_t ctx);

/* Ordering and locks */

void TRANSOM_NAME(shmem_fence)(void);
void TRANSOM_NAME(shmem_ctx_fence)(shmem_ctx_t ctx);
void TRANSOM_NAME(shmem_quiet)(void);
void TRANSOM_NAME(shmem_ctx_quiet)(shmem_ctx_t ctx);
void TRANSOM_NAME(shmem_pe_quiet)(const int *target_pes, size_t npes);
void TRANSOM_NAME(shmem_ctx_pe_quiet)(shmem_ctx_t ctx, const int *target_pes, size_t npes);

void TRANSOM_NAME(shmem_set_lock)(volatile long *lock);
int TRANSOM_NAME(shmem_test_lock)(volatile long *lock);
void TRANSOM_NAME(shmem_clear_lock)(volatile long *lock);

/* Puts and gets. Each routine here and among the atomics has a twin that takes a context. */

#define TRANSOM_TWINS(result, name, ...) \
    result TRANSOM_NAME(shmem_##name)(__VA_ARGS__); \
    result TRANSOM_NAME(shmem_ctx_##name)(shmem_ctx_t ctx, __VA_ARGS__);

#define TRANSOM_CONTIGUOUS(put, get, T) \
    TRANSOM_TWINS(void, put, T *dest, const T *source, size_t nelems, int pe) \
    TRANSOM_TWINS(void, get, T *dest, const T *source, size_t nelems, int pe) \
    TRANSOM_TWINS(void, put##_nbi, T *dest, const T *source, size_t nelems, int pe) \
    TRANSOM_TWINS(void, get##_nbi, T *dest, const T *source, size_t nelems, int pe) \
    TRANSOM_TWINS(void, put##_signal, T *dest, const T *source, size_t nelems, \
        uint64_t *sig_addr, uint64_t signal, int sig_op, int pe) \
    TRANSOM_TWINS(void, put##_signal_nbi, T *dest, const T *source, size_t nelems, \
        uint64_t *sig_addr, uint64_t signal, int sig_op, int pe)
#define TRANSOM_STRIDED(name, T, ...) \
    TRANSOM_TWINS(void, name, T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, __VA_ARGS__, int pe)
#define TRANSOM_ARRAYS(before, after, T) \
    TRANSOM_CONTIGUOUS(before##put##after, before##get##after, T) \
    TRANSOM_STRIDED(before##iput##after, T, size_t nelems) \
    TRANSOM_STRIDED(before##iget##after, T, size_t nelems) \
    TRANSOM_STRIDED(before##ibput##after, T, size_t bsize, size_t nblocks) \
    TRANSOM_STRIDED(before##ibget##after, T, size_t bsize, size_t nblocks)
#define TRANSOM_RMA(a, N, T) TRANSOM_ARRAYS(N##_, , T)
#define TRANSOM_SIZED(bits) TRANSOM_ARRAYS(, bits, void)
#define TRANSOM_SINGLE(a, N, T) \
    TRANSOM_TWINS(void, N##_p, T *dest, T value, int pe) \
    TRANSOM_TWINS(T, N##_g, const T *source, int pe)

TRANSOM_RMA_TYPES(TRANSOM_RMA, ~)
TRANSOM_SIZED(8) TRANSOM_SIZED(16) TRANSOM_SIZED(32) TRANSOM_SIZED(64) TRANSOM_SIZED(128)
TRANSOM_CONTIGUOUS(putmem, getmem, void)
TRANSOM_BY_VALUE_TYPES(TRANSOM_SINGLE, ~)
TRANSOM_TWINS(void, signal_set, uint64_t *sig_addr, uint64_t signal, int pe)
TRANSOM_TWINS(void, signal_add, uint64_t *sig_addr, uint64_t signal, int pe)

/* The library is written in Rust, which cannot pass a long double by value. */
static __inline__ void TRANSOM_NAME(shmem_ctx_longdouble_p)(shmem_ctx_t ctx, long double *dest, long double value,
        int pe) {
    TRANSOM_NAME(shmem_ctx_longdouble_put)(ctx, dest, &value, 1, pe);
}
static __inline__ void TRANSOM_NAME(shmem_longdouble_p)(long double *dest, long double value, int pe) {
    TRANSOM_NAME(shmem_longdouble_put)(dest, &value, 1, pe);
}
static __inline__ long double TRANSOM_NAME(shmem_ctx_longdouble_g)(shmem_ctx_t ctx, const long double *source,
        int pe) {
    long double value;
    TRANSOM_NAME(shmem_ctx_longdouble_get)(ctx, &value, source, 1, pe);
    return value;
}
static __inline__ long double TRANSOM_NAME(shmem_longdouble_g)(const long double *source, int pe) {
    return TRANSOM_NAME(shmem_ctx_longdouble_g)(SHMEM_CTX_DEFAULT, source, pe);
}

/* Atomics */

#define TRANSOM_FETCHING(name, T, ...) \
    TRANSOM_TWINS(T, name, __VA_ARGS__) TRANSOM_TWINS(void, name##_nbi, T *fetch, __VA_ARGS__)
#define TRANSOM_UPDATE(op, N, T) \
    TRANSOM_TWINS(void, N##_atomic##op, T *dest, T value, int pe) \
    TRANSOM_FETCHING(N##_atomic_fetch##op, T, T *dest, T value, int pe)
#define TRANSOM_AMO(a, N, T) \
    TRANSOM_TWINS(void, N##_atomic_inc, T *dest, int pe) \
    TRANSOM_FETCHING(N##_atomic_fetch_inc, T, T *dest, int pe) \
    TRANSOM_FETCHING(N##_atomic_compare_swap, T, T *dest, T cond, T value, int pe)
#define TRANSOM_EXTENDED_AMO(a, N, T) \
    TRANSOM_TWINS(void, N##_atomic_set, T *dest, T value, int pe) \
    TRANSOM_FETCHING(N##_atomic_fetch, T, const T *source, int pe) \
    TRANSOM_FETCHING(N##_atomic_swap, T, T *dest, T value, int pe)
#define TRANSOM_OLD_AMO(a, N, T) \
    void TRANSOM_NAME(shmem_##N##_add)(T *dest, T value, int pe); \
    T TRANSOM_NAME(shmem_##N##_fadd)(T *dest, T value, int pe); \
    void TRANSOM_NAME(shmem_##N##_inc)(T *dest, int pe); \
    T TRANSOM_NAME(shmem_##N##_finc)(T *dest, int pe); \
    T TRANSOM_NAME(shmem_##N##_cswap)(T *dest, T cond, T value, int pe);
#define TRANSOM_OLD_EXTENDED_AMO(a, N, T) \
    void TRANSOM_NAME(shmem_##N##_set)(T *dest, T value, int pe); \
    T TRANSOM_NAME(shmem_##N##_fetch)(const T *source, int pe); \
    T TRANSOM_NAME(shmem_##N##_swap)(T *dest, T value, int pe);

TRANSOM_AMO_TYPES(TRANSOM_AMO, ~)
TRANSOM_AMO_TYPES(TRANSOM_UPDATE, _add)
TRANSOM_BITWISE_AMO_TYPES(TRANSOM_UPDATE, _and)
TRANSOM_BITWISE_AMO_TYPES(TRANSOM_UPDATE, _or)
TRANSOM_BITWISE_AMO_TYPES(TRANSOM_UPDATE, _xor)
TRANSOM_EXTENDED_AMO_TYPES(TRANSOM_EXTENDED_AMO, ~)
TRANSOM_SIGNED_TYPES(TRANSOM_OLD_AMO, ~)
TRANSOM_OLD_EXTENDED_AMO_TYPES(TRANSOM_OLD_EXTENDED_AMO, ~)

/* Waits and tests. They take volatile variables too, as older programs have them. */

#define TRANSOM_WATCH(all_result, name, vector, T, V) \
    all_result TRANSOM_NAME(shmem_##name##_all##vector)(volatile T *ivars, size_t nelems, const int *status, \
        int cmp, V); \
    size_t TRANSOM_NAME(shmem_##name##_any##vector)(volatile T *ivars, size_t nelems, const int *status, \
        int cmp, V); \
    size_t TRANSOM_NAME(shmem_##name##_some##vector)(volatile T *ivars, size_t nelems, size_t *indices, \
        const int *status, int cmp, V);
#define TRANSOM_WAIT(a, N, T) \
    void TRANSOM_NAME(shmem_##N##_wait_until)(volatile T *ivar, int cmp, T cmp_value); \
    int TRANSOM_NAME(shmem_##N##_test)(volatile T *ivar, int cmp, T cmp_value); \
    TRANSOM_WATCH(void, N##_wait_until, , T, T cmp_value) \
    TRANSOM_WATCH(void, N##_wait_until, _vector, T, const T *cmp_values) \
    TRANSOM_WATCH(int, N##_test, , T, T cmp_value) \
    TRANSOM_WATCH(int, N##_test, _vector, T, const T *cmp_values)
#define TRANSOM_OLD_WAIT(a, N, T) void TRANSOM_NAME(shmem_##N##_wait)(volatile T *ivar, T cmp_value);

TRANSOM_WAIT_TYPES(TRANSOM_WAIT, ~)
TRANSOM_OLD_WAIT_TYPES(TRANSOM_OLD_WAIT, ~)
void TRANSOM_NAME(shmem_wait_until)(volatile long *ivar, int cmp, long cmp_value);
void TRANSOM_NAME(shmem_wait)(volatile long *ivar, long cmp_value);
uint64_t TRANSOM_NAME(shmem_signal_fetch)(const uint64_t *sig_addr);
uint64_t TRANSOM_NAME(shmem_signal_wait_until)(uint64_t *sig_addr, int cmp, uint64_t cmp_value);

/* Collectives, on teams and on active sets */

void TRANSOM_NAME(shmem_barrier_all)(void);
void TRANSOM_NAME(shmem_sync_all)(void);
int TRANSOM_NAME(shmem_team_sync)(shmem_team_t team);
void TRANSOM_NAME(shmem_barrier)(int PE_start, int logPE_stride, int PE_size, long *pSync);
void TRANSOM_NAME(shmem_sync)(int PE_start, int logPE_stride, int PE_size, long *pSync);

#define TRANSOM_ON_TEAM(name, T, ...) \
    int TRANSOM_NAME(shmem_##name)(shmem_team_t team, T *dest, const T *source, __VA_ARGS__);
#define TRANSOM_ON_ACTIVE_SET(name, T, ...) \
    void TRANSOM_NAME(shmem_##name)(T *dest, const T *source, __VA_ARGS__, int PE_start, int logPE_stride, \
        int PE_size, long *pSync);
#define TRANSOM_MOVES(ON, before, after, T) \
    ON(before##broadcast##after, T, size_t nelems, int PE_root) \
    ON(before##collect##after, T, size_t nelems) \
    ON(before##fcollect##after, T, size_t nelems) \
    ON(before##alltoall##after, T, size_t nelems) \
    ON(before##alltoalls##after, T, ptrdiff_t dst, ptrdiff_t sst, size_t nelems)
#define TRANSOM_TYPED_MOVES(a, N, T) TRANSOM_MOVES(TRANSOM_ON_TEAM, N##_, , T)
#define TRANSOM_REDUCE(op, N, T) TRANSOM_ON_TEAM(N##op##_reduce, T, size_t nreduce)
#define TRANSOM_SCAN(kind, N, T) TRANSOM_ON_TEAM(N##_sum##kind, T, size_t nelems)
#define TRANSOM_TO_ALL(op, N, T) \
    void TRANSOM_NAME(shmem_##N##op##_to_all)(T *dest, const T *source, int nreduce, int PE_start, \
        int logPE_stride, int PE_size, T *pWrk, long *pSync);

TRANSOM_RMA_TYPES(TRANSOM_TYPED_MOVES, ~)
TRANSOM_MOVES(TRANSOM_ON_TEAM, , mem, void)
TRANSOM_MOVES(TRANSOM_ON_ACTIVE_SET, , 32, void)
TRANSOM_MOVES(TRANSOM_ON_ACTIVE_SET, , 64, void)
TRANSOM_BITWISE_REDUCE_TYPES(TRANSOM_REDUCE, _and)
TRANSOM_BITWISE_REDUCE_TYPES(TRANSOM_REDUCE, _or)
TRANSOM_BITWISE_REDUCE_TYPES(TRANSOM_REDUCE, _xor)
TRANSOM_RMA_TYPES(TRANSOM_REDUCE, _max)
TRANSOM_RMA_TYPES(TRANSOM_REDUCE, _min)
TRANSOM_ARITHMETIC_REDUCE_TYPES(TRANSOM_REDUCE, _sum)
TRANSOM_ARITHMETIC_REDUCE_TYPES(TRANSOM_REDUCE, _prod)
TRANSOM_ARITHMETIC_REDUCE_TYPES(TRANSOM_SCAN, _inscan)
TRANSOM_ARITHMETIC_REDUCE_TYPES(TRANSOM_SCAN, _exscan)
TRANSOM_BITWISE_TO_ALL_TYPES(TRANSOM_TO_ALL, _and)
TRANSOM_BITWISE_TO_ALL_TYPES(TRANSOM_TO_ALL, _or)
TRANSOM_BITWISE_TO_ALL_TYPES(TRANSOM_TO_ALL, _xor)
TRANSOM_ORDERED_TO_ALL_TYPES(TRANSOM_TO_ALL, _max)
TRANSOM_ORDERED_TO_ALL_TYPES(TRANSOM_TO_ALL, _min)
TRANSOM_ARITHMETIC_TO_ALL_TYPES(TRANSOM_TO_ALL, _sum)
TRANSOM_ARITHMETIC_TO_ALL_TYPES(TRANSOM_TO_ALL, _prod)
