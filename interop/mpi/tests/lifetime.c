/* The end of MPI: fatal errors, finalize callbacks and sessions. */
#include "check.h"

static void put_to_next(MPI_Win win, int *mine) {
    *mine = -1;
    MPI_Win_fence(0, win);
    MPI_Put(&rank, 1, MPI_INT, next, 0, 1, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK(*mine == previous);
}

static int close_at_finalize(MPI_Comm comm, int key, void *window, void *state) {
    (void)comm, (void)key, (void)state;
    Window w = *(Window *)window;
    put_to_next(w.win, w.base);
    return MPI_Win_free(&w.win);
}

static void at_finalize(MPI_Comm comm, MPI_Comm_delete_attr_function *callback, Window *w) {
    int key;
    *w = open_window(HEAP, sizeof(int));
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, callback, &key, NULL);
    MPI_Comm_set_attr(comm, key, w);
    MPI_Comm_free_keyval(&key);
}

CASE(a_finalize_callback_may_still_use_a_window) {
    static Window w;
    at_finalize(MPI_COMM_SELF, close_at_finalize, &w);
}

OWN_CASE(the_worlds_callback_may_still_use_a_window) {
    static Window w;
    at_finalize(MPI_COMM_WORLD, close_at_finalize, &w);
}

static void pass_messages_around(void) {
    for (int k = 0; k < 20000 && rank < 2; k++)
        MPI_Sendrecv_replace(&k, 1, MPI_INT, !rank, 0, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static int communicate_at_finalize(MPI_Comm comm, int key, void *window, void *state) {
    pass_messages_around();
    return close_at_finalize(comm, key, window, state);
}

/* With threads, MPICH complains of a hook that calls it, and hangs if another thread does while it ends. */
OWN_CASE(messages_flow_beside_a_generic_window_until_the_end) {
    static Window w;
    at_finalize(MPI_COMM_SELF, communicate_at_finalize, &w);
    pass_messages_around();
}

#ifdef MPI_SESSION_NULL
OWN_CASE(a_sessions_windows_outlive_the_world) {
    MPI_Session session;
    MPI_Group all, origin, target;
    MPI_Comm comm;
    MPI_Win wins[2];
    MPI_Request requests[2];
    int *bases[2] = {NULL, malloc(sizeof(int))}, got = -1;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &all);
    MPI_Comm_create_from_group(all, "checks", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, comm, bases, wins);
    MPI_Win_create(bases[1], sizeof(int), 1, MPI_INFO_NULL, comm, wins + 1);
    MPI_Finalize();
    MPI_Group_incl(all, 1, &previous, &origin), MPI_Group_incl(all, 1, &next, &target);
    for (int k = 0; k < LENGTH(wins); k++) {
        /* The fence has to match the receive. */
        MPI_Irecv(NULL, 0, MPI_INT, rank == 1 ? 0 : MPI_PROC_NULL, 0, comm, requests);
        if (rank == 0) MPI_Ssend(NULL, 0, MPI_INT, 1, 0, comm);
        put_to_next(wins[k], bases[k]);
        MPI_Win_post(origin, 0, wins[k]), MPI_Win_start(target, 0, wins[k]);
        MPI_Win_complete(wins[k]), MPI_Win_wait(wins[k]);
        MPI_Win_lock_all(0, wins[k]);
        MPI_Rget(&got, 1, MPI_INT, next, 0, 1, MPI_INT, wins[k], requests + 1);
        MPI_Waitall(2, requests, (MPI_Status[2]){0});
        MPI_Win_unlock_all(wins[k]);
        CHECK(got == rank);
        MPI_Win_free(wins + k);
    }
    MPI_Group_free(&all), MPI_Group_free(&origin), MPI_Group_free(&target), MPI_Comm_free(&comm);
    exit(MPI_Session_finalize(&session));
}

OWN_CASE(one_rank_keeps_a_session_open) {
    MPI_Session session;
    close_window(open_window(ALLOCATE, 8));
    if (rank == 1) MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Finalize();
    exit(rank == 1 ? MPI_Session_finalize(&session) : 0);
}
#endif

/* `run` looks for this file, since a launcher may drop the last output of a job that is aborted. */
static void note_return(void) { fclose(fopen("returned", "w")); }

OWN_CASE(put_past_the_end) {
    Window w = open_window(ALLOCATE, 8);
    MPI_Win_fence(0, w.win);
    MPI_Put(&rank, 1, MPI_INT, next, 6, 1, MPI_INT, w.win), note_return();
}

OWN_CASE(allocate_a_negative_size) { MPI_Alloc_mem(-1, MPI_INFO_NULL, &(void *){0}), note_return(); }

OWN_CASE(finalize_against_a_fence) {
    Window w = open_window(ALLOCATE, 8);
    if (rank == 0) MPI_Win_fence(0, w.win), note_return();
}
