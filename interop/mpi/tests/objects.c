/* What MPI hangs on a window: attributes, names, info, error handlers and handles. */
#include "check.h"

static void *attribute(MPI_Win win, int key) {
    void *value;
    int flag;
    MPI_Win_get_attr(win, key, &value, &flag);
    return flag ? value : NULL;
}

CASE(predefined_attributes_and_the_name_describe_the_window) {
    int flavors[] = {MPI_WIN_FLAVOR_ALLOCATE, MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_DYNAMIC};
    EACH_KIND(kind) {
        Window w = open_window(kind, 24);
        char name[MPI_MAX_OBJECT_NAME];
        int length;
        CHECK(attribute(w.win, MPI_WIN_BASE) == (kind == DYNAMIC ? MPI_BOTTOM : w.base));
        CHECK(*(MPI_Aint *)attribute(w.win, MPI_WIN_SIZE) == (kind == DYNAMIC ? 0 : 24));
        CHECK(*(int *)attribute(w.win, MPI_WIN_DISP_UNIT) == 1);
        CHECK(*(int *)attribute(w.win, MPI_WIN_CREATE_FLAVOR) == flavors[kind]);
        CHECK(*(int *)attribute(w.win, MPI_WIN_MODEL) == MPI_WIN_UNIFIED);
#if MPI_VERSION >= 5
        CHECK(MPI_Win_fromint(MPI_Win_toint(w.win)) == w.win);
#else
        CHECK(MPI_Win_f2c(MPI_Win_c2f(w.win)) == w.win);
#endif
        MPI_Win_set_name(w.win, "halo");
        MPI_Win_get_name(w.win, name, &length);
        CHECK(length == 4 && strcmp(name, "halo") == 0);
        close_window(w);
    }
}

CASE(a_windows_group_outlives_the_window_and_its_communicator) {
    MPI_Comm comm;
    MPI_Win win;
    MPI_Group groups[3];
    int *base, members;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &comm);
    MPI_Win_allocate(4, 4, MPI_INFO_NULL, comm, &base, &win);
    MPI_Comm_group(comm, groups), MPI_Comm_free(&comm);
    MPI_Win_get_group(win, groups + 1), MPI_Win_get_group(win, groups + 2), MPI_Win_free(&win);
    for (int k = 0; k < LENGTH(groups); k++) {
        MPI_Group_rank(groups[k], &members), MPI_Group_free(groups + k);
        CHECK(members == size - 1 - rank && groups[k] == MPI_GROUP_NULL);
    }
}

static MPI_Win expected_window;

static int log_deletion(MPI_Win win, int key, void *value, void *log) {
    (void)key;
    CHECK(win == expected_window);
    strcat(log, value);
    return MPI_SUCCESS;
}

OWN_CASE(attributes_are_deleted_newest_first_even_after_their_keyval) {
    Window w = open_window(ALLOCATE, 8);
    char log[8] = "", *values[] = {"a", "b", "c", "d"};
    int keys[2];
    expected_window = w.win;
    for (int k = 0; k < 2; k++) MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, log_deletion, keys + k, log);
    MPI_Win_set_attr(w.win, keys[1], values[0]);
    MPI_Win_delete_attr(w.win, keys[1]);
    CHECK(attribute(w.win, keys[1]) == NULL);
    MPI_Win_set_attr(w.win, keys[0], values[1]);
    MPI_Win_set_attr(w.win, keys[0], values[2]);
    MPI_Win_set_attr(w.win, keys[1], values[3]);
    CHECK(attribute(w.win, keys[0]) == values[2]);
    MPI_Win_free_keyval(keys), MPI_Win_free_keyval(keys + 1);
    CHECK(keys[0] == MPI_KEYVAL_INVALID);
    close_window(w);
    CHECK(strcmp(log, "abdc") == 0);
}

OWN_CASE(hints_are_kept_and_obeyed) {
    MPI_Info info;
    MPI_Win win;
    char value[16], *base, *memory;
    int flag;
    MPI_Info_create(&info);
    MPI_Info_set(info, "accumulate_ordering", "none");
    MPI_Info_set(info, "mpi_minimum_memory_alignment", "8192");
    MPI_Info_set(info, "same_size", "perhaps");
    MPI_Info_set(info, "unheard_of", "true");
    MPI_Win_allocate(8, 1, info, MPI_COMM_WORLD, &base, &win);
    MPI_Alloc_mem(8, info, &memory);
    CHECK((uintptr_t)base % 8192 == 0 && (uintptr_t)memory % 8192 == 0);
    MPI_Info_free(&info);
    MPI_Win_get_info(win, &info);
    MPI_Info_get(info, "accumulate_ordering", sizeof value - 1, value, &flag);
    CHECK(flag && strcmp(value, "none") == 0);
    MPI_Info_free(&info), MPI_Free_mem(memory), MPI_Win_free(&win);
}

static int last_error;

static void note_error(MPI_Win *win, int *code, ...) {
    CHECK(*win == expected_window);
    last_error = *code;
}

#define RAISES(call, class) (last_error = MPI_SUCCESS, CHECK_CLASS(call, class), CHECK_CLASS(last_error, class))

OWN_CASE(mistakes_reach_the_windows_handler_with_their_class) {
    Window w = open_window(ALLOCATE, 8);
    MPI_Errhandler handler, again;
    int x[4] = {0};
    expected_window = w.win;
    MPI_Win_create_errhandler(note_error, &handler);
    MPI_Win_set_errhandler(w.win, handler);
    MPI_Win_get_errhandler(w.win, &again);
    CHECK(again == handler);
    MPI_Errhandler_free(&handler), MPI_Errhandler_free(&again);
    RAISES(MPI_Win_unlock(next, w.win), MPI_ERR_RMA_SYNC);
    RAISES(MPI_Win_lock(-7, next, 0, w.win), MPI_ERR_LOCKTYPE);
    RAISES(MPI_Win_fence(1 << 30, w.win), MPI_ERR_ASSERT);
    RAISES(MPI_Win_attach(w.win, x, 4), MPI_ERR_RMA_FLAVOR);
    RAISES(MPI_Win_set_attr(w.win, MPI_WIN_BASE, x), MPI_ERR_KEYVAL);
    MPI_Win_lock_all(0, w.win);
    RAISES(MPI_Put(x, 1, MPI_INT, size, 0, 1, MPI_INT, w.win), MPI_ERR_RANK);
    RAISES(MPI_Put(x, 1, MPI_INT, -9, 0, 1, MPI_INT, w.win), MPI_ERR_RANK);
    RAISES(MPI_Put(x, 1, MPI_INT, next, -1, 1, MPI_INT, w.win), MPI_ERR_DISP);
    RAISES(MPI_Put(x, -1, MPI_INT, next, 0, -1, MPI_INT, w.win), MPI_ERR_COUNT);
    RAISES(MPI_Put(NULL, 1, MPI_INT, next, 0, 1, MPI_INT, w.win), MPI_ERR_BUFFER);
    RAISES(MPI_Get(x, 3, MPI_INT, next, 0, 3, MPI_INT, w.win), MPI_ERR_RMA_RANGE);
    RAISES(MPI_Get(x, 1, MPI_DATATYPE_NULL, next, 0, 1, MPI_INT, w.win), MPI_ERR_TYPE);
    RAISES(MPI_Accumulate(x, 1, MPI_FLOAT, next, 0, 1, MPI_FLOAT, MPI_BXOR, w.win), MPI_ERR_OP);
    RAISES(MPI_Accumulate(x, 1, MPI_INT, next, 0, 1, MPI_INT, MPI_OP_NULL, w.win), MPI_ERR_OP);
    RAISES(MPI_Win_get_group(w.win, NULL), MPI_ERR_ARG);
    MPI_Win_unlock_all(w.win);
    close_window(w);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Win_sync(expected_window), MPI_ERR_WIN);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}

OWN_CASE(one_ranks_mistake_fails_a_creation_on_all) {
    MPI_Win win;
    void *base;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int code = MPI_Win_allocate(rank == 1 ? -8 : 8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    CHECK(rank == 1 ? code == MPI_ERR_SIZE : code != MPI_SUCCESS);
    CHECK_CLASS(MPI_Win_allocate(rank == 1 ? 1L << 50 : 8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win), MPI_ERR_NO_MEM);
    CHECK_CLASS(MPI_Alloc_mem(1L << 50, MPI_INFO_NULL, &base), MPI_ERR_NO_MEM);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    close_window(open_window(ALLOCATE, 8));
}

OWN_CASE(ten_thousand_windows_live_at_once) {
    static struct { MPI_Win win; int *base; } all[10000];
    for (int k = 0; k < LENGTH(all); k++) MPI_Win_allocate(4, 4, MPI_INFO_NULL, MPI_COMM_WORLD, &all[k].base, &all[k].win);
    for (int k = 0; k < LENGTH(all); k++) {
        MPI_Win_fence(0, all[k].win);
        MPI_Put(&k, 1, MPI_INT, next, 0, 1, MPI_INT, all[k].win);
        MPI_Win_fence(0, all[k].win);
    }
    for (int k = 0; k < LENGTH(all); k++) CHECK(*all[k].base == k), MPI_Win_free(&all[k].win);
}

/* `run` judges the cases below by what the job prints. */

OWN_CASE(open_one_window_of_each_kind) {
    EACH_KIND(kind) close_window(open_window(kind, 8));
}

OWN_CASE(leave_a_window_open) { open_window(HEAP, 8); }

OWN_CASE(free_against_a_fence) {
    Window w = open_window(ALLOCATE, 8);
    if (rank == 0) MPI_Win_fence(0, w.win);
    else MPI_Win_free(&w.win);
}

/* Stands in for a host whose GPU support is on, on one rank. */
int MPIX_Query_cuda_support(void) {
    int world_rank;
    MPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
    return getenv("CHECK_GPU") && world_rank == 1;
}
