/* Datatypes and operations, with the host's own MPI_Unpack and MPI_Reduce_local as the judges. */
#include "check.h"

enum { BYTES = 4096, MIDDLE = 1024 };

/* Puts two of `type`, gets them back, and frees it, so that the next type reuses its handle. */
static void moves_as_the_host_unpacks(Window w, MPI_Datatype type) {
    static char packed[BYTES], origin[BYTES], expected[BYTES], back[BYTES];
    int position = 0;
    for (int k = 0; k < BYTES; k++) packed[k] = k % 127 + 1;
    memset(expected, 0, BYTES), memset(back, 0, BYTES), memset(origin, -1, BYTES), memset(w.base, 0, BYTES);
    MPI_Type_commit(&type);
    MPI_Unpack(packed, BYTES, &position, expected + MIDDLE, 2, type, MPI_COMM_SELF);
    MPI_Unpack(packed, BYTES, &(int){0}, origin + MIDDLE, 2, type, MPI_COMM_SELF);
    MPI_Win_fence(0, w.win);
    MPI_Put(origin + MIDDLE, 2, type, next, w.start + MIDDLE, 2, type, w.win);
    MPI_Win_fence(0, w.win);
    MPI_Get(back + MIDDLE, 2, type, next, w.start + MIDDLE, 2, type, w.win);
    MPI_Type_free(&type);
    MPI_Win_fence(0, w.win);
    CHECK(position > 0 && memcmp(w.base, expected, BYTES) == 0 && memcmp(back, expected, BYTES) == 0);
}

#define MOVES(constructor, ...) (constructor(__VA_ARGS__, &type), moves_as_the_host_unpacks(w, type))

OWN_CASE(every_constructor_is_decoded) {
    EACH_KIND(kind) {
        Window w = open_window(kind, BYTES);
        MPI_Datatype type, inner, real;
        int blocks[] = {2, 0, 3}, places[] = {7, 3, 1}, sizes[] = {5, 7}, parts[] = {2, 3}, starts[] = {1, 2};
        MPI_Aint bytes[] = {64, 40, -16};
        MPI_Type_vector(2, 1, 2, MPI_SHORT, &inner);
        MPI_Type_create_f90_real(10, MPI_UNDEFINED, &real);
        MOVES(MPI_Type_dup, inner);
        MOVES(MPI_Type_contiguous, 3, MPI_SHORT_INT);
        MOVES(MPI_Type_contiguous, 3, real);
        MOVES(MPI_Type_vector, 3, 2, -5, MPI_INT);
        /* The same again, and then each differs from the one before in one respect. */
        MOVES(MPI_Type_vector, 3, 2, -5, MPI_INT);
        MOVES(MPI_Type_vector, 3, 2, -5, MPI_SHORT);
        MOVES(MPI_Type_vector, 3, 2, 6, MPI_SHORT);
        MOVES(MPI_Type_create_hvector, 3, 2, 6, MPI_SHORT);
        MOVES(MPI_Type_create_hvector, 3, 2, 50, inner);
        MOVES(MPI_Type_indexed, 3, blocks, places, inner);
        MOVES(MPI_Type_create_hindexed, 3, blocks, bytes, MPI_FLOAT);
        MOVES(MPI_Type_create_indexed_block, 3, 2, places, MPI_DOUBLE_INT);
        MOVES(MPI_Type_create_hindexed_block, 3, 2, bytes, inner);
        MOVES(MPI_Type_create_struct, 3, blocks, bytes, (MPI_Datatype[]){MPI_CHAR, inner, MPI_DOUBLE});
        MOVES(MPI_Type_create_resized, inner, -4, 22);
        int orders[] = {MPI_ORDER_C, MPI_ORDER_FORTRAN};
        for (int k = 0; k < 2; k++) {
            int spread[] = {MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC}, widths[] = {MPI_DISTRIBUTE_DFLT_DARG, 2};
            MOVES(MPI_Type_create_subarray, 2, sizes, parts, starts, orders[k], inner);
            for (int process = 0; process < 6; process++)
                MOVES(MPI_Type_create_darray, 6, process, 2, sizes, spread, widths, parts, orders[k], MPI_INT);
#if MPI_VERSION >= 4
            MPI_Count wide_sizes[] = {5, 7};
            MOVES(MPI_Type_create_subarray_c, 2, wide_sizes, (MPI_Count[]){2, 3}, (MPI_Count[]){1, 2}, orders[k], inner);
            MOVES(MPI_Type_create_darray_c, 6, 4, 2, wide_sizes, spread, widths, parts, orders[k], MPI_INT);
            MOVES(MPI_Type_create_hindexed_c, 2, wide_sizes, (MPI_Count[]){100, 8}, inner);
#endif
        }
        MPI_Type_free(&inner);
        close_window(w);
    }
}

CASE(a_datatype_of_addresses_starts_at_bottom) {
    EACH_KIND(kind) {
        Window w = open_window(kind, 2 * sizeof(int));
        static int far;
        int near = 5;
        MPI_Aint addresses[2];
        MPI_Datatype both;
        far = 6;
        MPI_Get_address(&near, addresses), MPI_Get_address(&far, addresses + 1);
        MPI_Type_create_hindexed_block(2, 1, addresses, MPI_INT, &both);
        MPI_Type_commit(&both);
        MPI_Win_fence(0, w.win);
        MPI_Put(MPI_BOTTOM, 1, both, next, w.start, 2, MPI_INT, w.win);
        MPI_Win_fence(0, w.win);
        CHECK(memcmp(w.base, (int[]){5, 6}, 2 * sizeof(int)) == 0);
        MPI_Type_free(&both);
        close_window(w);
    }
}

static void reduces_as_the_host_does(Window w, MPI_Datatype type, MPI_Op op, const void *origin, void *target, int bytes) {
    char ours[64], theirs[64];
    int packed = 0;
    memcpy(w.base, target, bytes);
    MPI_Win_fence(0, w.win);
    MPI_Accumulate(origin, 2, type, next, w.start, 2, type, op, w.win);
    MPI_Win_fence(0, w.win);
    MPI_Reduce_local(origin, target, 2, type, op);
    MPI_Pack(w.base, 2, type, ours, sizeof ours, &packed, MPI_COMM_SELF);
    MPI_Pack(target, 2, type, theirs, sizeof theirs, &(int){0}, MPI_COMM_SELF);
    CHECK(memcmp(ours, theirs, packed) == 0);
}

#define REDUCES(c_type, type, op) \
    reduces_as_the_host_does(w, type, op, (c_type[]){-3, 6}, (c_type[]){5, 12}, 2 * sizeof(c_type))
#define LOCATES(c_type, type, op)                                                                    \
    do {                                                                                             \
        struct { c_type value; int index; } origin[] = {{-3, 1}, {6, 2}}, target[] = {{5, 3}, {4, 4}}; \
        reduces_as_the_host_does(w, type, op, origin, target, sizeof target);                        \
    } while (0)

OWN_CASE(predefined_types_and_operations_keep_their_meaning) {
    Window w = open_window(ALLOCATE, 64);
    MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_LAND, MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};
    for (int k = 0; k < LENGTH(ops); k++) {
        REDUCES(signed char, MPI_SIGNED_CHAR, ops[k]), REDUCES(short, MPI_SHORT, ops[k]);
        REDUCES(int, MPI_INT, ops[k]), REDUCES(unsigned, MPI_UNSIGNED, ops[k]);
        REDUCES(long long, MPI_LONG_LONG, ops[k]), REDUCES(uint64_t, MPI_UINT64_T, ops[k]);
        if (k < 4) REDUCES(float, MPI_FLOAT, ops[k]), REDUCES(double, MPI_DOUBLE_PRECISION, ops[k]);
        if (k < 2) REDUCES(double _Complex, MPI_C_DOUBLE_COMPLEX, ops[k]);
    }
    LOCATES(short, MPI_SHORT_INT, MPI_MINLOC);
    LOCATES(int, MPI_2INT, MPI_MAXLOC);
    LOCATES(long, MPI_LONG_INT, MPI_MINLOC);
    LOCATES(float, MPI_FLOAT_INT, MPI_MINLOC);
    LOCATES(double, MPI_DOUBLE_INT, MPI_MAXLOC);
    close_window(w);
}
