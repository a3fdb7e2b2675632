/* Requests among the host's own, and progress while a rank is in the host or in no library at all. */
#include "check.h"
#include <dirent.h>

enum { ALL = 6 };

static void by_wait(MPI_Request *r) { for (int k = 0; k < ALL; k++) MPI_Wait(r + k, &(MPI_Status){0}); }
static void by_waitall(MPI_Request *r) { MPI_Waitall(ALL, r, (MPI_Status[ALL]){0}); }
static void by_waitany(MPI_Request *r) { for (int k = 0; k < ALL; k++) MPI_Waitany(ALL, r, &(int){0}, MPI_STATUS_IGNORE); }

static void by_waitsome(MPI_Request *r) {
    for (int done = 0; done != MPI_UNDEFINED;) MPI_Waitsome(ALL, r, &done, (int[ALL]){0}, (MPI_Status[ALL]){0});
}

static void by_test(MPI_Request *r) { for (int k = 0, flag; k < ALL; k += flag) MPI_Test(r + k, &flag, MPI_STATUS_IGNORE); }
static void by_testall(MPI_Request *r) { for (int flag = 0; !flag;) MPI_Testall(ALL, r, &flag, (MPI_Status[ALL]){0}); }

static void by_testany(MPI_Request *r) {
    for (int k = 0, flag; k < ALL; k += flag) MPI_Testany(ALL, r, &(int){0}, &flag, MPI_STATUS_IGNORE);
}

static void by_testsome(MPI_Request *r) {
    for (int done = 0; done != MPI_UNDEFINED;) MPI_Testsome(ALL, r, &done, (int[ALL]){0}, (MPI_Status[ALL]){0});
}

static void by_get_status(MPI_Request *r) {
    for (int k = 0, flag; k < ALL; k += flag) MPI_Request_get_status(r[k], &flag, MPI_STATUS_IGNORE);
    for (int k = 0; k < ALL; k++) MPI_Wait(r + k, MPI_STATUS_IGNORE);
}

CASE(requests_complete_beside_the_hosts_in_every_wait_and_test) {
    void (*ways[])(MPI_Request *) = {by_wait, by_waitall,  by_waitany,  by_waitsome,  by_test,
                                     by_testall, by_testany, by_testsome, by_get_status};
    EACH_KIND(kind) {
        Window w = open_window(kind, 4 * sizeof(int));
        int *mine = w.base, one = 1;
        MPI_Win_lock_all(0, w.win);
        mine[0] = 100 + rank;
        settle(w);
        for (int way = 0; way < LENGTH(ways); way++) {
            int got = -1, fetched = -1, received = -1;
            MPI_Request r[ALL];
            MPI_Irecv(&received, 1, MPI_INT, previous, 0, MPI_COMM_WORLD, r);
            MPI_Rget(&got, 1, MPI_INT, next, w.start, 1, MPI_INT, w.win, r + 1);
            MPI_Rget_accumulate(&one, 1, MPI_INT, &fetched, 1, MPI_INT, next, w.start + 4, 1, MPI_INT, MPI_SUM, w.win, r + 2);
            MPI_Rput(&rank, 1, MPI_INT, next, w.start + 8, 1, MPI_INT, w.win, r + 3);
            MPI_Raccumulate(&one, 1, MPI_INT, next, w.start + 12, 1, MPI_INT, MPI_SUM, w.win, r + 4);
            MPI_Isend(&rank, 1, MPI_INT, next, 0, MPI_COMM_WORLD, r + 5);
            ways[way](r);
            CHECK(got == 100 + next && fetched == way && received == previous);
            for (int k = 0; k < ALL; k++) CHECK(r[k] == MPI_REQUEST_NULL);
            MPI_Win_flush(next, w.win);
        }
        settle(w);
        CHECK(mine[2] == previous && mine[3] == LENGTH(ways));
        MPI_Win_unlock_all(w.win);
        close_window(w);
    }
}

static void put_under_lock(Window w, int value) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, w.win);
    MPI_Put(&value, 1, MPI_INT, next, w.start, 1, MPI_INT, w.win);
    MPI_Win_unlock(next, w.win);
}

CASE(a_target_is_served_while_it_waits_in_the_host) {
    Window w = open_window(HEAP, sizeof(int));
    if (rank == 0) put_under_lock(w, 1), MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD), put_under_lock(w, 2);
    if (rank == 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(rank != 1 || *(volatile int *)w.base == 2);
    close_window(w);
}

OWN_CASE(a_target_is_served_while_it_calls_nothing) {
    Window w = open_window(HEAP, sizeof(int));
    if (rank == 0) put_under_lock(w, 1);
    while (rank == 1 && *(volatile int *)w.base == 0) {}
    close_window(w);
}

CASE(the_hosts_messages_move_while_a_rank_waits_in_a_fence) {
    enum { BYTES = 4 << 20 };
    Window w = open_window(ALLOCATE, 8);
    char *message = calloc(BYTES, 1);
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 1) MPI_Irecv(message, BYTES, MPI_CHAR, 0, 0, MPI_COMM_WORLD, &request);
    if (rank == 0) message[BYTES - 1] = 1, MPI_Ssend(message, BYTES, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
    MPI_Win_fence(0, w.win);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(rank > 1 || message[BYTES - 1] == 1);
    free(message);
    close_window(w);
}

/* One turn of each kind of loop by which a program may poll rank 1's flag. */
enum { WAYS = 6, BY_LOCKS = WAYS - 1 };
static int poll_flag(Window w, int way) {
    int flag = 0;
    MPI_Request request;
    if (way == 0) MPI_Fetch_and_op(NULL, &flag, MPI_INT, 1, 0, MPI_NO_OP, w.win), MPI_Win_flush(1, w.win);
    if (way == 1) MPI_Get(&flag, 1, MPI_INT, 1, 0, 1, MPI_INT, w.win), MPI_Win_flush_local_all(w.win);
    if (way == 2) MPI_Win_sync(w.win), flag = *(volatile int *)w.base;
    if (way == 3 || way == 4) MPI_Rget(&flag, 1, MPI_INT, 1, 0, 1, MPI_INT, w.win, &request);
    if (way == 3) MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (way == 4) MPI_Waitall(1, &request, &(MPI_Status){0});
    if (way == BY_LOCKS) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w.win), MPI_Get(&flag, 1, MPI_INT, 1, 0, 1, MPI_INT, w.win);
        MPI_Win_unlock(1, w.win);
    }
    return flag;
}

OWN_CASE(the_hosts_messages_move_while_a_rank_polls_a_window) {
    for (int way = 0; way < WAYS; way++) {
        Window w = open_window(ALLOCATE, sizeof(int));
        int one = 1, holds_all = rank == 0 || way != BY_LOCKS;
        MPI_Request request = MPI_REQUEST_NULL;
        if (holds_all) MPI_Win_lock_all(0, w.win);
        if (rank == 1) MPI_Irecv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
        if (rank == 0) {
            /* By now rank 1 has left the host. */
            for (double began = MPI_Wtime(); MPI_Wtime() - began < 0.02;) {}
            MPI_Ssend(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
            MPI_Accumulate(&one, 1, MPI_INT, 1, 0, 1, MPI_INT, MPI_SUM, w.win);
        }
        while (rank == 1 && !poll_flag(w, way)) {}
        if (holds_all) MPI_Win_unlock_all(w.win);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        close_window(w);
    }
}

OWN_CASE(print_the_number_of_threads) {
    int threads = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) threads += task->d_name[0] != '.';
    closedir(tasks);
    if (rank == 0) printf("%d threads\n", threads);
}
