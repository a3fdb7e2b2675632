/* Each replaced call that moves no data, and the host's own calls that the library stands in front of. */
#include "timing.h"

static MPI_Win window, dynamic, shared;
static MPI_Group all;
static MPI_Info info;
static MPI_Errhandler handler;
static MPI_Request request;
static MPI_Aint bytes;
static char text[MPI_MAX_OBJECT_NAME], region[4096];
static int key, number, flag;
static void *address;

static void ignore(MPI_Win *win, int *code, ...) { (void)win, (void)code; }

#define LOCKED 1
#define ROWS(X)                                                                                                        \
    X(get_group, 0, MPI_Group group; MPI_Win_get_group(window, &group); MPI_Group_free(&group))                        \
    X(get_base, 0, MPI_Win_get_attr(window, MPI_WIN_BASE, &address, &flag))                                            \
    X(set_attr, 0, MPI_Win_set_attr(window, key, &key))                                                                \
    X(get_attr, 0, MPI_Win_get_attr(window, key, &address, &flag))                                                     \
    X(set_delete_attr, 0, MPI_Win_set_attr(window, key, &key); MPI_Win_delete_attr(window, key))                       \
    X(keyval, 0, MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, MPI_WIN_NULL_DELETE_FN, &number, NULL);                   \
      MPI_Win_free_keyval(&number))                                                                                    \
    X(set_name, 0, MPI_Win_set_name(window, "halo"))                                                                   \
    X(get_name, 0, MPI_Win_get_name(window, text, &number))                                                            \
    X(set_info, 0, MPI_Win_set_info(window, info))                                                                     \
    X(get_info, 0, MPI_Info given; MPI_Win_get_info(window, &given); MPI_Info_free(&given))                            \
    X(create_errhandler, 0, MPI_Errhandler new; MPI_Win_create_errhandler(ignore, &new); MPI_Errhandler_free(&new))    \
    X(set_errhandler, 0, MPI_Win_set_errhandler(window, handler))                                                      \
    X(get_errhandler, 0, MPI_Errhandler old; MPI_Win_get_errhandler(window, &old); MPI_Errhandler_free(&old))          \
    X(call_errhandler, 0, MPI_Win_call_errhandler(window, MPI_ERR_OTHER))                                              \
    X(convert_handle, 0, window = MPI_Win_f2c(MPI_Win_c2f(window)))                                                    \
    X(shared_query, 0, MPI_Win_shared_query(shared, 1, &bytes, &number, &address))                                     \
    X(attach_detach, 0, MPI_Win_attach(dynamic, region, sizeof region); MPI_Win_detach(dynamic, region))               \
    X(lock_nocheck, 0, MPI_Win_lock(MPI_LOCK_SHARED, !rank, MPI_MODE_NOCHECK, window); MPI_Win_unlock(!rank, window))  \
    X(lock_self, 0, MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window); MPI_Win_unlock(rank, window))                   \
    X(lock_all_nocheck, 0, MPI_Win_lock_all(MPI_MODE_NOCHECK, window); MPI_Win_unlock_all(window))                     \
    X(win_sync, LOCKED, MPI_Win_sync(window))                                                                              \
    X(flush, LOCKED, MPI_Win_flush(!rank, window))                                                                     \
    X(flush_all, LOCKED, MPI_Win_flush_all(window))                                                                    \
    X(flush_local, LOCKED, MPI_Win_flush_local(!rank, window))                                                         \
    X(flush_local_all, LOCKED, MPI_Win_flush_local_all(window))                                                        \
    X(put_to_no_one, LOCKED, MPI_Put(&key, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, window))                          \
    X(rput_test, LOCKED, MPI_Rput(&key, 1, MPI_INT, rank, 0, 1, MPI_INT, window, &request);                            \
      do MPI_Test(&request, &flag, MPI_STATUS_IGNORE); while (!flag))                                                  \
    X(put_with_new_type, LOCKED, MPI_Datatype type; MPI_Type_vector(4, 1, 2, MPI_INT, &type); MPI_Type_commit(&type);  \
      MPI_Put(region, 4, MPI_INT, rank, 0, 1, type, window); MPI_Type_free(&type); MPI_Win_flush(rank, window))        \
    X(host_type, 0, MPI_Datatype type; MPI_Type_contiguous(2, MPI_INT, &type); MPI_Type_free(&type))                   \
    X(host_group, 0, MPI_Group group; MPI_Group_incl(all, 1, &rank, &group); MPI_Group_free(&group))                   \
    X(host_wait, 0, MPI_Irecv(text, 1, MPI_CHAR, rank, 0, MPI_COMM_WORLD, &request);                                   \
      MPI_Send(region, 1, MPI_CHAR, rank, 0, MPI_COMM_WORLD); MPI_Wait(&request, MPI_STATUS_IGNORE))

#define DEFINE(name, is_locked, ...) static void name(void) { __VA_ARGS__; }
ROWS(DEFINE)

static void measure(const char *name, int is_locked, void (*step)(void)) {
    if (is_locked) MPI_Win_lock_all(0, window);
    report(name, "", time_steps(step), 1);
    if (is_locked) MPI_Win_unlock_all(window);
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    sample_seconds = 0.001;
    MPI_Win_allocate(64, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &address, &window);
    MPI_Win_allocate_shared(64, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &address, &shared);
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &dynamic);
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, MPI_WIN_NULL_DELETE_FN, &key, NULL);
    MPI_Win_create_errhandler(ignore, &handler), MPI_Comm_group(MPI_COMM_WORLD, &all);
    MPI_Info_create(&info), MPI_Info_set(info, "accumulate_ordering", "none");
#define MEASURE(name, is_locked, ...) measure(#name, is_locked, name);
    ROWS(MEASURE)
    MPI_Win_free(&window), MPI_Win_free(&shared), MPI_Win_free(&dynamic);
    MPI_Win_free_keyval(&key), MPI_Errhandler_free(&handler), MPI_Group_free(&all), MPI_Info_free(&info);
    return MPI_Finalize();
}
