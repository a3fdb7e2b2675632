/* The host's predefined datatypes and the family of each. The size, which may depend on its
 * compilers, is asked at run time. `Family` in predefined.rs repeats the enumeration. */
#include <mpi.h>
#include <stddef.h>

enum family {
    SIGNED, UNSIGNED, REAL, COMPLEX, LONG_DOUBLE, LONG_DOUBLE_COMPLEX, BOOL, BYTE, REAL_INT, SIGNED_INT, REAL_REAL
};

/* Plain characters are signed on x86-64 and unsigned on Arm. */
#define SIGN_OF(type) ((type)-1 > 0 ? UNSIGNED : SIGNED)

/* Open MPI's handles are addresses in its library, which is not linked. */
#ifdef OPEN_MPI
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) ((type)find(#global))
#endif

/* Calls `note` with each type and its family. */
void transom_list_predefined(void *(*find)(const char *), void (*note)(void *, MPI_Datatype, int), void *list) {
    const struct { MPI_Datatype type; enum family family; } predefined[] = {
        {MPI_CHAR, SIGN_OF(char)}, {MPI_WCHAR, SIGN_OF(wchar_t)},
        {MPI_SIGNED_CHAR, SIGNED}, {MPI_SHORT, SIGNED}, {MPI_INT, SIGNED}, {MPI_LONG, SIGNED},
        {MPI_LONG_LONG, SIGNED}, {MPI_INT8_T, SIGNED}, {MPI_INT16_T, SIGNED},
        {MPI_INT32_T, SIGNED}, {MPI_INT64_T, SIGNED}, {MPI_AINT, SIGNED}, {MPI_OFFSET, SIGNED}, {MPI_COUNT, SIGNED},
        {MPI_CHARACTER, SIGNED}, {MPI_INTEGER, SIGNED}, {MPI_LOGICAL, SIGNED},
        {MPI_UNSIGNED_CHAR, UNSIGNED}, {MPI_UNSIGNED_SHORT, UNSIGNED}, {MPI_UNSIGNED, UNSIGNED},
        {MPI_UNSIGNED_LONG, UNSIGNED}, {MPI_UNSIGNED_LONG_LONG, UNSIGNED}, {MPI_UINT8_T, UNSIGNED},
        {MPI_UINT16_T, UNSIGNED}, {MPI_UINT32_T, UNSIGNED}, {MPI_UINT64_T, UNSIGNED},
        {MPI_FLOAT, REAL}, {MPI_DOUBLE, REAL}, {MPI_REAL, REAL}, {MPI_DOUBLE_PRECISION, REAL},
        {MPI_C_FLOAT_COMPLEX, COMPLEX}, {MPI_C_DOUBLE_COMPLEX, COMPLEX}, {MPI_CXX_FLOAT_COMPLEX, COMPLEX},
        {MPI_CXX_DOUBLE_COMPLEX, COMPLEX}, {MPI_COMPLEX, COMPLEX}, {MPI_DOUBLE_COMPLEX, COMPLEX},
        {MPI_LONG_DOUBLE, LONG_DOUBLE},
        {MPI_C_LONG_DOUBLE_COMPLEX, LONG_DOUBLE_COMPLEX}, {MPI_CXX_LONG_DOUBLE_COMPLEX, LONG_DOUBLE_COMPLEX},
        {MPI_C_BOOL, BOOL}, {MPI_CXX_BOOL, BOOL},
        {MPI_BYTE, BYTE}, {MPI_PACKED, BYTE},
        {MPI_FLOAT_INT, REAL_INT}, {MPI_DOUBLE_INT, REAL_INT}, {MPI_LONG_DOUBLE_INT, REAL_INT},
        {MPI_SHORT_INT, SIGNED_INT}, {MPI_2INT, SIGNED_INT}, {MPI_LONG_INT, SIGNED_INT}, {MPI_2INTEGER, SIGNED_INT},
        {MPI_2REAL, REAL_REAL}, {MPI_2DOUBLE_PRECISION, REAL_REAL},
#ifdef MPI_INTEGER8
        {MPI_INTEGER1, SIGNED}, {MPI_INTEGER2, SIGNED}, {MPI_INTEGER4, SIGNED}, {MPI_INTEGER8, SIGNED},
#endif
#ifdef MPI_INTEGER16
        {MPI_INTEGER16, SIGNED},
#endif
#ifdef MPI_LOGICAL8
        {MPI_LOGICAL1, SIGNED}, {MPI_LOGICAL2, SIGNED}, {MPI_LOGICAL4, SIGNED}, {MPI_LOGICAL8, SIGNED},
#endif
#ifdef MPI_REAL8
        {MPI_REAL4, REAL}, {MPI_REAL8, REAL},
#endif
#ifdef MPI_COMPLEX16
        {MPI_COMPLEX8, COMPLEX}, {MPI_COMPLEX16, COMPLEX},
#endif
#ifdef MPI_LOGICAL16
        {MPI_LOGICAL16, SIGNED},
#endif
#ifdef MPI_REAL16
        {MPI_REAL16, REAL},
#endif
#ifdef MPI_COMPLEX32
        {MPI_COMPLEX32, COMPLEX},
#endif
#ifdef MPI_REAL2
        {MPI_REAL2, REAL},
#endif
#ifdef MPI_COMPLEX4
        {MPI_COMPLEX4, COMPLEX},
#endif
#ifdef MPIX_C_FLOAT16
        {MPIX_C_FLOAT16, REAL},
#endif
    };
    (void)find;
    for (size_t k = 0; k < sizeof predefined / sizeof *predefined; k++) note(list, predefined[k].type, predefined[k].family);
}
