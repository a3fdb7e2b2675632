/* OpenSHMEM 1.6, as libtransom_shmem implements it. */
#ifndef SHMEM_H
#define SHMEM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Constants */

#define SHMEM_MAJOR_VERSION 1
#define SHMEM_MINOR_VERSION 6
#define SHMEM_MAX_NAME_LEN 64
#define SHMEM_VENDOR_STRING "Transom"

#define SHMEM_THREAD_SINGLE 0
#define SHMEM_THREAD_FUNNELED 1
#define SHMEM_THREAD_SERIALIZED 2
#define SHMEM_THREAD_MULTIPLE 3

#define SHMEM_CMP_EQ 0
#define SHMEM_CMP_NE 1
#define SHMEM_CMP_GT 2
#define SHMEM_CMP_GE 3
#define SHMEM_CMP_LT 4
#define SHMEM_CMP_LE 5

#define SHMEM_SIGNAL_SET 0
#define SHMEM_SIGNAL_ADD 1

#define SHMEM_MALLOC_ATOMICS_REMOTE 1
#define SHMEM_MALLOC_SIGNAL_REMOTE 2

#define SHMEM_CTX_SERIALIZED 1
#define SHMEM_CTX_PRIVATE 2
#define SHMEM_CTX_NOSTORE 4

#define SHMEM_CTX_SESSION_BATCH 1
#define SHMEM_CTX_SESSION_TOTAL_OPS 1

#define SHMEM_TEAM_NUM_CONTEXTS 1

/* The library never touches pSync or pWrk. */
#define SHMEM_SYNC_VALUE 0L
#define SHMEM_SYNC_SIZE 1
#define SHMEM_BARRIER_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_BCAST_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_COLLECT_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_REDUCE_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_ALLTOALL_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_ALLTOALLS_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_REDUCE_MIN_WRKDATA_SIZE 1

#define _SHMEM_MAJOR_VERSION SHMEM_MAJOR_VERSION
#define _SHMEM_MINOR_VERSION SHMEM_MINOR_VERSION
#define _SHMEM_MAX_NAME_LEN SHMEM_MAX_NAME_LEN
#define _SHMEM_VENDOR_STRING SHMEM_VENDOR_STRING
#define _SHMEM_CMP_EQ SHMEM_CMP_EQ
#define _SHMEM_CMP_NE SHMEM_CMP_NE
#define _SHMEM_CMP_GT SHMEM_CMP_GT
#define _SHMEM_CMP_GE SHMEM_CMP_GE
#define _SHMEM_CMP_LT SHMEM_CMP_LT
#define _SHMEM_CMP_LE SHMEM_CMP_LE
#define _SHMEM_SYNC_VALUE SHMEM_SYNC_VALUE
#define _SHMEM_BARRIER_SYNC_SIZE SHMEM_BARRIER_SYNC_SIZE
#define _SHMEM_BCAST_SYNC_SIZE SHMEM_BCAST_SYNC_SIZE
#define _SHMEM_COLLECT_SYNC_SIZE SHMEM_COLLECT_SYNC_SIZE
#define _SHMEM_REDUCE_SYNC_SIZE SHMEM_REDUCE_SYNC_SIZE
#define _SHMEM_REDUCE_MIN_WRKDATA_SIZE SHMEM_REDUCE_MIN_WRKDATA_SIZE

/* Handles */

typedef struct transom_shmem_team *shmem_team_t;
typedef struct transom_shmem_ctx *shmem_ctx_t;
typedef struct {
    int num_contexts;
} shmem_team_config_t;
typedef struct {
    size_t total_ops;
} shmem_ctx_session_config_t;

#define SHMEM_TEAM_INVALID ((shmem_team_t)0)
#define SHMEM_TEAM_WORLD ((shmem_team_t)1)
#define SHMEM_TEAM_SHARED ((shmem_team_t)2)
#define SHMEM_CTX_INVALID ((shmem_ctx_t)0)
#define SHMEM_CTX_DEFAULT ((shmem_ctx_t)1)

/* The lists of types. They declare the typed routines, and the library's build reads them to
 * define the same ones. A list calls X(a, name, type) for each entry. The DISTINCT lists leave out
 * the aliases, which _Generic cannot tell from the types that they stand for. */

#define TRANSOM_SIGNED_TYPES(X, a) \
    X(a, int, int) X(a, long, long) X(a, longlong, long long)
#define TRANSOM_UNSIGNED_TYPES(X, a) \
    X(a, uint, unsigned int) X(a, ulong, unsigned long) X(a, ulonglong, unsigned long long)
#define TRANSOM_SHORT_TYPES(X, a) \
    X(a, short, short) X(a, ushort, unsigned short)
#define TRANSOM_REAL_TYPES(X, a) \
    X(a, float, float) X(a, double, double)
#define TRANSOM_LONG_DOUBLE_TYPES(X, a) \
    X(a, longdouble, long double)
#define TRANSOM_COMPLEX_TYPES(X, a) \
    X(a, complexf, float _Complex) X(a, complexd, double _Complex)

#define TRANSOM_DISTINCT_AMO_TYPES(X, a) \
    TRANSOM_SIGNED_TYPES(X, a) TRANSOM_UNSIGNED_TYPES(X, a)
#define TRANSOM_AMO_TYPES(X, a) \
    TRANSOM_DISTINCT_AMO_TYPES(X, a) X(a, int32, int32_t) X(a, int64, int64_t) \
    X(a, uint32, uint32_t) X(a, uint64, uint64_t) X(a, size, size_t) X(a, ptrdiff, ptrdiff_t)
#define TRANSOM_DISTINCT_EXTENDED_AMO_TYPES(X, a) \
    TRANSOM_DISTINCT_AMO_TYPES(X, a) TRANSOM_REAL_TYPES(X, a)
#define TRANSOM_EXTENDED_AMO_TYPES(X, a) \
    TRANSOM_AMO_TYPES(X, a) TRANSOM_REAL_TYPES(X, a)
#define TRANSOM_DISTINCT_BITWISE_AMO_TYPES(X, a) \
    TRANSOM_UNSIGNED_TYPES(X, a) X(a, int32, int32_t) X(a, int64, int64_t)
#define TRANSOM_BITWISE_AMO_TYPES(X, a) \
    TRANSOM_DISTINCT_BITWISE_AMO_TYPES(X, a) X(a, uint32, uint32_t) X(a, uint64, uint64_t)
#define TRANSOM_OLD_EXTENDED_AMO_TYPES(X, a) \
    TRANSOM_SIGNED_TYPES(X, a) TRANSOM_REAL_TYPES(X, a)

#define TRANSOM_DISTINCT_WAIT_TYPES(X, a) \
    TRANSOM_DISTINCT_AMO_TYPES(X, a) TRANSOM_SHORT_TYPES(X, a)
#define TRANSOM_WAIT_TYPES(X, a) \
    TRANSOM_AMO_TYPES(X, a) TRANSOM_SHORT_TYPES(X, a)
#define TRANSOM_OLD_WAIT_TYPES(X, a) \
    X(a, short, short) TRANSOM_SIGNED_TYPES(X, a)

#define TRANSOM_SMALL_TYPES(X, a) \
    X(a, char, char) X(a, schar, signed char) X(a, uchar, unsigned char) \
    TRANSOM_SHORT_TYPES(X, a)
#define TRANSOM_DISTINCT_RMA_TYPES(X, a) \
    TRANSOM_DISTINCT_EXTENDED_AMO_TYPES(X, a) TRANSOM_SMALL_TYPES(X, a) \
    TRANSOM_LONG_DOUBLE_TYPES(X, a)
#define TRANSOM_BY_VALUE_TYPES(X, a) \
    TRANSOM_EXTENDED_AMO_TYPES(X, a) TRANSOM_SMALL_TYPES(X, a) \
    X(a, int8, int8_t) X(a, int16, int16_t) X(a, uint8, uint8_t) X(a, uint16, uint16_t)
#define TRANSOM_RMA_TYPES(X, a) \
    TRANSOM_BY_VALUE_TYPES(X, a) TRANSOM_LONG_DOUBLE_TYPES(X, a)

#define TRANSOM_DISTINCT_BITWISE_REDUCE_TYPES(X, a) \
    TRANSOM_DISTINCT_BITWISE_AMO_TYPES(X, a) X(a, uchar, unsigned char) \
    X(a, ushort, unsigned short) X(a, int8, int8_t) X(a, int16, int16_t)
#define TRANSOM_BITWISE_REDUCE_TYPES(X, a) \
    TRANSOM_DISTINCT_BITWISE_REDUCE_TYPES(X, a) X(a, uint8, uint8_t) X(a, uint16, uint16_t) \
    X(a, uint32, uint32_t) X(a, uint64, uint64_t) X(a, size, size_t)
#define TRANSOM_DISTINCT_ARITHMETIC_REDUCE_TYPES(X, a) \
    TRANSOM_DISTINCT_RMA_TYPES(X, a) TRANSOM_COMPLEX_TYPES(X, a)
#define TRANSOM_ARITHMETIC_REDUCE_TYPES(X, a) \
    TRANSOM_RMA_TYPES(X, a) TRANSOM_COMPLEX_TYPES(X, a)
#define TRANSOM_BITWISE_TO_ALL_TYPES(X, a) \
    TRANSOM_DISTINCT_WAIT_TYPES(X, a) X(a, uchar, unsigned char)
#define TRANSOM_ORDERED_TO_ALL_TYPES(X, a) \
    TRANSOM_DISTINCT_WAIT_TYPES(X, a) TRANSOM_REAL_TYPES(X, a) TRANSOM_LONG_DOUBLE_TYPES(X, a)
#define TRANSOM_ARITHMETIC_TO_ALL_TYPES(X, a) \
    TRANSOM_ORDERED_TO_ALL_TYPES(X, a) TRANSOM_COMPLEX_TYPES(X, a)

#define TRANSOM_NAME(name) name
#include "shmem_routines.h"
#undef TRANSOM_NAME

#ifdef __cplusplus
}
#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L

/* The C11 generic forms. They choose by the first pointer, after a context or team if there is one.
 * A type that has no such routine gives "called object is not a function". */

#define TRANSOM_FIRST(first, ...) (first)
#define TRANSOM_SECOND(first, second, ...) (second)
#define TRANSOM_CASES(routine, T) , T *: routine, const T *: routine, volatile T *: routine
#define TRANSOM_CASE(name, N, T) TRANSOM_CASES(shmem_##N##name, T)
#define TRANSOM_CTX_CASE(name, N, T) TRANSOM_CASES(shmem_ctx_##N##name, T)

#define TRANSOM_BY_FIRST(list, name, ...) \
    _Generic(TRANSOM_FIRST(__VA_ARGS__, ~) list(TRANSOM_CASE, name))(__VA_ARGS__)
#define TRANSOM_BY_SECOND(list, name, ...) \
    _Generic(TRANSOM_SECOND(__VA_ARGS__, ~) list(TRANSOM_CASE, name))(__VA_ARGS__)
#define TRANSOM_BY_EITHER(list, name, ...) \
    _Generic(TRANSOM_FIRST(__VA_ARGS__, ~) list(TRANSOM_CASE, name), shmem_ctx_t: \
             _Generic(TRANSOM_SECOND(__VA_ARGS__, ~) list(TRANSOM_CTX_CASE, name), default: 0)) \
    (__VA_ARGS__)

#define shmem_put(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_RMA_TYPES, _put, __VA_ARGS__)
#define shmem_get(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_RMA_TYPES, _get, __VA_ARGS__)
#define shmem_put_nbi(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_RMA_TYPES, _put_nbi, __VA_ARGS__)
#define shmem_get_nbi(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_RMA_TYPES, _get_nbi, __VA_ARGS__)
#define shmem_put_signal(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_RMA_TYPES, _put_signal, __VA_ARGS__)
#define shmem_put_signal_nbi(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_RMA_TYPES, _put_signal_nbi, __VA_ARGS__)
#define shmem_iput(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_RMA_TYPES, _iput, __VA_ARGS__)
#define shmem_iget(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_RMA_TYPES, _iget, __VA_ARGS__)
#define shmem_ibput(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_RMA_TYPES, _ibput, __VA_ARGS__)
#define shmem_ibget(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_RMA_TYPES, _ibget, __VA_ARGS__)
#define shmem_p(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_RMA_TYPES, _p, __VA_ARGS__)
#define shmem_g(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_RMA_TYPES, _g, __VA_ARGS__)

#define TRANSOM_BY_CONTEXT(name, ...) \
    _Generic(TRANSOM_FIRST(__VA_ARGS__, ~), shmem_ctx_t: shmem_ctx##name, default: shmem##name)(__VA_ARGS__)
#define shmem_signal_set(...) TRANSOM_BY_CONTEXT(_signal_set, __VA_ARGS__)
#define shmem_signal_add(...) TRANSOM_BY_CONTEXT(_signal_add, __VA_ARGS__)

#define shmem_atomic_fetch(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_EXTENDED_AMO_TYPES, _atomic_fetch, __VA_ARGS__)
#define shmem_atomic_fetch_nbi(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_EXTENDED_AMO_TYPES, _atomic_fetch_nbi, __VA_ARGS__)
#define shmem_atomic_set(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_EXTENDED_AMO_TYPES, _atomic_set, __VA_ARGS__)
#define shmem_atomic_swap(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_EXTENDED_AMO_TYPES, _atomic_swap, __VA_ARGS__)
#define shmem_atomic_swap_nbi(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_EXTENDED_AMO_TYPES, _atomic_swap_nbi, __VA_ARGS__)
#define shmem_atomic_compare_swap(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_AMO_TYPES, _atomic_compare_swap, __VA_ARGS__)
#define shmem_atomic_compare_swap_nbi(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_AMO_TYPES, _atomic_compare_swap_nbi, __VA_ARGS__)
#define shmem_atomic_inc(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_AMO_TYPES, _atomic_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_AMO_TYPES, _atomic_fetch_inc, __VA_ARGS__)
#define shmem_atomic_fetch_inc_nbi(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_AMO_TYPES, _atomic_fetch_inc_nbi, __VA_ARGS__)
#define shmem_atomic_add(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_AMO_TYPES, _atomic_add, __VA_ARGS__)
#define shmem_atomic_fetch_add(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_AMO_TYPES, _atomic_fetch_add, __VA_ARGS__)
#define shmem_atomic_fetch_add_nbi(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_AMO_TYPES, _atomic_fetch_add_nbi, __VA_ARGS__)
#define shmem_atomic_and(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_BITWISE_AMO_TYPES, _atomic_and, __VA_ARGS__)
#define shmem_atomic_fetch_and(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_BITWISE_AMO_TYPES, _atomic_fetch_and, __VA_ARGS__)
#define shmem_atomic_fetch_and_nbi(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_BITWISE_AMO_TYPES, _atomic_fetch_and_nbi, __VA_ARGS__)
#define shmem_atomic_or(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_BITWISE_AMO_TYPES, _atomic_or, __VA_ARGS__)
#define shmem_atomic_fetch_or(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_BITWISE_AMO_TYPES, _atomic_fetch_or, __VA_ARGS__)
#define shmem_atomic_fetch_or_nbi(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_BITWISE_AMO_TYPES, _atomic_fetch_or_nbi, __VA_ARGS__)
#define shmem_atomic_xor(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_BITWISE_AMO_TYPES, _atomic_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_BITWISE_AMO_TYPES, _atomic_fetch_xor, __VA_ARGS__)
#define shmem_atomic_fetch_xor_nbi(...) TRANSOM_BY_EITHER(TRANSOM_DISTINCT_BITWISE_AMO_TYPES, _atomic_fetch_xor_nbi, __VA_ARGS__)
#define shmem_add(...) TRANSOM_BY_FIRST(TRANSOM_SIGNED_TYPES, _add, __VA_ARGS__)
#define shmem_fadd(...) TRANSOM_BY_FIRST(TRANSOM_SIGNED_TYPES, _fadd, __VA_ARGS__)
#define shmem_inc(...) TRANSOM_BY_FIRST(TRANSOM_SIGNED_TYPES, _inc, __VA_ARGS__)
#define shmem_finc(...) TRANSOM_BY_FIRST(TRANSOM_SIGNED_TYPES, _finc, __VA_ARGS__)
#define shmem_cswap(...) TRANSOM_BY_FIRST(TRANSOM_SIGNED_TYPES, _cswap, __VA_ARGS__)
#define shmem_set(...) TRANSOM_BY_FIRST(TRANSOM_OLD_EXTENDED_AMO_TYPES, _set, __VA_ARGS__)
#define shmem_fetch(...) TRANSOM_BY_FIRST(TRANSOM_OLD_EXTENDED_AMO_TYPES, _fetch, __VA_ARGS__)
#define shmem_swap(...) TRANSOM_BY_FIRST(TRANSOM_OLD_EXTENDED_AMO_TYPES, _swap, __VA_ARGS__)

#define shmem_wait_until(...) TRANSOM_BY_FIRST(TRANSOM_DISTINCT_WAIT_TYPES, _wait_until, __VA_ARGS__)
#define shmem_wait_until_all(...) TRANSOM_BY_FIRST(TRANSOM_DISTINCT_WAIT_TYPES, _wait_until_all, __VA_ARGS__)
#define shmem_wait_until_any(...) TRANSOM_BY_FIRST(TRANSOM_DISTINCT_WAIT_TYPES, _wait_until_any, __VA_ARGS__)
#define shmem_wait_until_some(...) TRANSOM_BY_FIRST(TRANSOM_DISTINCT_WAIT_TYPES, _wait_until_some, __VA_ARGS__)
#define shmem_wait_until_all_vector(...) TRANSOM_BY_FIRST(TRANSOM_DISTINCT_WAIT_TYPES, _wait_until_all_vector, __VA_ARGS__)
#define shmem_wait_until_any_vector(...) TRANSOM_BY_FIRST(TRANSOM_DISTINCT_WAIT_TYPES, _wait_until_any_vector, __VA_ARGS__)
#define shmem_wait_until_some_vector(...) TRANSOM_BY_FIRST(TRANSOM_DISTINCT_WAIT_TYPES, _wait_until_some_vector, __VA_ARGS__)
#define shmem_test(...) TRANSOM_BY_FIRST(TRANSOM_DISTINCT_WAIT_TYPES, _test, __VA_ARGS__)
#define shmem_test_all(...) TRANSOM_BY_FIRST(TRANSOM_DISTINCT_WAIT_TYPES, _test_all, __VA_ARGS__)
#define shmem_test_any(...) TRANSOM_BY_FIRST(TRANSOM_DISTINCT_WAIT_TYPES, _test_any, __VA_ARGS__)
#define shmem_test_some(...) TRANSOM_BY_FIRST(TRANSOM_DISTINCT_WAIT_TYPES, _test_some, __VA_ARGS__)
#define shmem_test_all_vector(...) TRANSOM_BY_FIRST(TRANSOM_DISTINCT_WAIT_TYPES, _test_all_vector, __VA_ARGS__)
#define shmem_test_any_vector(...) TRANSOM_BY_FIRST(TRANSOM_DISTINCT_WAIT_TYPES, _test_any_vector, __VA_ARGS__)
#define shmem_test_some_vector(...) TRANSOM_BY_FIRST(TRANSOM_DISTINCT_WAIT_TYPES, _test_some_vector, __VA_ARGS__)

#define shmem_broadcast(...) TRANSOM_BY_SECOND(TRANSOM_DISTINCT_RMA_TYPES, _broadcast, __VA_ARGS__)
#define shmem_collect(...) TRANSOM_BY_SECOND(TRANSOM_DISTINCT_RMA_TYPES, _collect, __VA_ARGS__)
#define shmem_fcollect(...) TRANSOM_BY_SECOND(TRANSOM_DISTINCT_RMA_TYPES, _fcollect, __VA_ARGS__)
#define shmem_alltoall(...) TRANSOM_BY_SECOND(TRANSOM_DISTINCT_RMA_TYPES, _alltoall, __VA_ARGS__)
#define shmem_alltoalls(...) TRANSOM_BY_SECOND(TRANSOM_DISTINCT_RMA_TYPES, _alltoalls, __VA_ARGS__)
#define shmem_and_reduce(...) TRANSOM_BY_SECOND(TRANSOM_DISTINCT_BITWISE_REDUCE_TYPES, _and_reduce, __VA_ARGS__)
#define shmem_or_reduce(...) TRANSOM_BY_SECOND(TRANSOM_DISTINCT_BITWISE_REDUCE_TYPES, _or_reduce, __VA_ARGS__)
#define shmem_xor_reduce(...) TRANSOM_BY_SECOND(TRANSOM_DISTINCT_BITWISE_REDUCE_TYPES, _xor_reduce, __VA_ARGS__)
#define shmem_max_reduce(...) TRANSOM_BY_SECOND(TRANSOM_DISTINCT_RMA_TYPES, _max_reduce, __VA_ARGS__)
#define shmem_min_reduce(...) TRANSOM_BY_SECOND(TRANSOM_DISTINCT_RMA_TYPES, _min_reduce, __VA_ARGS__)
#define shmem_sum_reduce(...) TRANSOM_BY_SECOND(TRANSOM_DISTINCT_ARITHMETIC_REDUCE_TYPES, _sum_reduce, __VA_ARGS__)
#define shmem_prod_reduce(...) TRANSOM_BY_SECOND(TRANSOM_DISTINCT_ARITHMETIC_REDUCE_TYPES, _prod_reduce, __VA_ARGS__)
#define shmem_sum_inscan(...) TRANSOM_BY_SECOND(TRANSOM_DISTINCT_ARITHMETIC_REDUCE_TYPES, _sum_inscan, __VA_ARGS__)
#define shmem_sum_exscan(...) TRANSOM_BY_SECOND(TRANSOM_DISTINCT_ARITHMETIC_REDUCE_TYPES, _sum_exscan, __VA_ARGS__)
#define shmem_sync(...) \
    _Generic(TRANSOM_FIRST(__VA_ARGS__, ~), shmem_team_t: shmem_team_sync, default: shmem_sync) \
    (__VA_ARGS__)

#endif
#endif
