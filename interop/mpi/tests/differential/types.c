/* A row for each predefined type with each operation, and with compare-and-swap. */
#include "rows.h"

/* Each stores a small number as one part of an element. */
static void integer(char *at, int bytes, int value) { memcpy(at, &(__int128){value}, bytes); }
static void truth(char *at, int bytes, int value) { integer(at, bytes, value > 0); }
static void extended(char *at, int bytes, int value) { (void)bytes, *(long double *)at = value / 3.0L; }
static void real(char *at, int bytes, int value) {
    if (bytes == 2) *(_Float16 *)at = value / 3.0f;
    if (bytes == 4) *(float *)at = value / 3.0f;
    if (bytes == 8) *(double *)at = value / 3.0;
    if (bytes == 16) *(_Float128 *)at = (_Float128)value / 3;
}

typedef struct {
    const char *name;
    MPI_Datatype handle;
    void (*store)(char *, int, int);
    /* Two for a complex number or a pair of equals, and zero for a value with an int. */
    int parts;
} Type;

#define TYPE(name, store, parts) {#name, MPI_##name, store, parts},
static Type types[] = {
    {"f90_real_6", MPI_DATATYPE_NULL, real, 1}, {"f90_real_15", MPI_DATATYPE_NULL, real, 1},
    {"f90_real_18", MPI_DATATYPE_NULL, extended, 1}, {"f90_real_33", MPI_DATATYPE_NULL, real, 1},
    {"f90_complex_6", MPI_DATATYPE_NULL, real, 2}, {"f90_complex_15", MPI_DATATYPE_NULL, real, 2},
    {"f90_complex_18", MPI_DATATYPE_NULL, extended, 2}, {"f90_complex_33", MPI_DATATYPE_NULL, real, 2},
    {"f90_integer_2", MPI_DATATYPE_NULL, integer, 1}, {"f90_integer_9", MPI_DATATYPE_NULL, integer, 1},
    {"f90_integer_18", MPI_DATATYPE_NULL, integer, 1}, {"f90_integer_38", MPI_DATATYPE_NULL, integer, 1},
    TYPE(CHAR, integer, 1) TYPE(WCHAR, integer, 1) TYPE(UNSIGNED_CHAR, integer, 1) TYPE(SHORT, integer, 1)
    TYPE(INT, integer, 1) TYPE(UNSIGNED_LONG, integer, 1) TYPE(AINT, integer, 1) TYPE(OFFSET, integer, 1)
    TYPE(COUNT, integer, 1) TYPE(BYTE, integer, 1) TYPE(PACKED, integer, 1) TYPE(C_BOOL, truth, 1)
    TYPE(CXX_BOOL, truth, 1) TYPE(FLOAT, real, 1) TYPE(DOUBLE, real, 1) TYPE(LONG_DOUBLE, extended, 1)
    TYPE(C_FLOAT_COMPLEX, real, 2) TYPE(CXX_DOUBLE_COMPLEX, real, 2) TYPE(C_LONG_DOUBLE_COMPLEX, extended, 2)
    TYPE(CHARACTER, integer, 1) TYPE(INTEGER, integer, 1) TYPE(LOGICAL, truth, 1) TYPE(REAL, real, 1)
    TYPE(DOUBLE_PRECISION, real, 1) TYPE(COMPLEX, real, 2) TYPE(DOUBLE_COMPLEX, real, 2) TYPE(INTEGER1, integer, 1)
    TYPE(INTEGER2, integer, 1) TYPE(INTEGER4, integer, 1) TYPE(INTEGER8, integer, 1) TYPE(REAL4, real, 1)
    TYPE(REAL8, real, 1) TYPE(COMPLEX8, real, 2) TYPE(COMPLEX16, real, 2) TYPE(2INT, integer, 2)
    TYPE(2INTEGER, integer, 2) TYPE(2REAL, real, 2) TYPE(2DOUBLE_PRECISION, real, 2) TYPE(FLOAT_INT, real, 0)
    TYPE(DOUBLE_INT, real, 0) TYPE(LONG_INT, integer, 0) TYPE(SHORT_INT, integer, 0) TYPE(LONG_DOUBLE_INT, extended, 0)
#ifdef MPI_INTEGER16
    TYPE(INTEGER16, integer, 1)
#endif
#ifdef MPI_REAL16
    TYPE(REAL16, real, 1) TYPE(COMPLEX32, real, 2)
#endif
#ifdef MPI_REAL2
    TYPE(REAL2, real, 1) TYPE(COMPLEX4, real, 2)
#endif
#ifdef MPIX_C_FLOAT16
    {"C_FLOAT16", MPIX_C_FLOAT16, real, 1},
#endif
#ifdef MPI_LOGICAL8
    TYPE(LOGICAL1, truth, 1) TYPE(LOGICAL2, truth, 1) TYPE(LOGICAL4, truth, 1) TYPE(LOGICAL8, truth, 1)
#endif
#ifdef MPI_LOGICAL16
    TYPE(LOGICAL16, truth, 1)
#endif
};

#define OP(name) {#name, MPI_##name},
static const struct { const char *name; MPI_Op handle; } ops[] = {
    OP(SUM) OP(PROD) OP(MIN) OP(MAX) OP(LAND) OP(LOR) OP(LXOR) OP(BAND) OP(BOR) OP(BXOR) OP(MINLOC) OP(MAXLOC)
    OP(REPLACE) OP(NO_OP) {"swap", MPI_OP_NULL}};

static void make_kind(Type *type) {
    int digits;
    if (sscanf(type->name, "f90_real_%d", &digits)) MPI_Type_create_f90_real(digits, MPI_UNDEFINED, &type->handle);
    if (sscanf(type->name, "f90_complex_%d", &digits)) MPI_Type_create_f90_complex(digits, MPI_UNDEFINED, &type->handle);
    if (sscanf(type->name, "f90_integer_%d", &digits)) MPI_Type_create_f90_integer(digits, &type->handle);
}

static void fill(const Type *type, void *buffer, const int values[3]) {
    int size;
    MPI_Aint lower, extent;
    MPI_Type_size(type->handle, &size), MPI_Type_get_extent(type->handle, &lower, &extent);
    memset(buffer, 0, BYTES);
    for (int k = 0; k < 3; k++) {
        char *at = (char *)buffer + k * extent;
        type->store(at, type->parts ? size / type->parts : size - 4, values[k]);
        if (type->parts == 2) type->store(at + size / 2, size / 2, values[k] + 4);
        if (type->parts == 0) integer(at + extent / 2, 4, values[k] + 4);
    }
}

static void apply(int argument) {
    Type *type = types + argument / LENGTH(ops);
    MPI_Op op = ops[argument % LENGTH(ops)].handle;
    if (type->handle == MPI_DATATYPE_NULL) make_kind(type);
    if (type->handle == MPI_DATATYPE_NULL) return note(MPI_ERR_TYPE);
    fill(type, mine, (int[]){5, 0, 2}), fill(type, from, (int[]){-3, 7, 1});
    _Alignas(16) char expected[BYTES];
    memcpy(expected, mine, BYTES);
    MPI_Win_fence(0, win);
    if (op == MPI_OP_NULL) TRY(MPI_Compare_and_swap(from, expected, got, type->handle, other, 0, win));
    else TRY(MPI_Get_accumulate(from, 3, type->handle, got, 3, type->handle, other, 0, 3, type->handle, op, win));
    TRY(MPI_Win_fence(0, win));
    /* Six of the sixteen bytes of an x87 number are padding. */
    for (int at = 0; type->store == extended && at < BYTES; at += type->parts ? 16 : 32)
        memset((char *)mine + at + 10, 0, 6), memset((char *)got + at + 10, 0, 6);
}

__attribute__((constructor)) static void add_types(void) {
    for (int k = 0; k < LENGTH(types) * LENGTH(ops); k++) {
        const Type *type = types + k / LENGTH(ops);
        const char *op = ops[k % LENGTH(ops)].name;
        int is_pair = type->parts == 0 || type->name[0] == '2', is_real = type->store == real || type->store == extended;
        int only_moves = k % LENGTH(ops) >= LENGTH(ops) - 3, is_bitwise = op[0] == 'B';
        int is_sum = op[0] == 'S' || op[0] == 'P';
        /* Other combinations have no meaning, and hosts that let them pass drop them or crash. */
        if (!only_moves && (is_pair != !!strstr(op, "LOC") || (is_real && is_bitwise))) continue;
        if (!only_moves && !is_pair && type->parts == 2 && !is_sum) continue;
        char name[64];
        snprintf(name, sizeof name, "type:%s:%s", type->name, op);
        add_row(name, ALLOCATE, apply, k);
    }
}
