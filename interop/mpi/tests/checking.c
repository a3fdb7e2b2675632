/* The checking mode, for which these need TRANSOM_CHECK=on. */
#include "check.h"

OWN_CASE(change_an_origin_before_the_fence) {
    Window w = open_window(ALLOCATE, sizeof(int));
    int value = 1;
    MPI_Win_fence(0, w.win);
    MPI_Put(&value, 1, MPI_INT, next, w.start, 1, MPI_INT, w.win);
    value = 2;
    MPI_Win_fence(0, w.win);
    close_window(w);
}

OWN_CASE(a_message_orders_a_store_and_a_wait_frees_an_origin) {
    Window w = open_window(ALLOCATE, 4 * sizeof(int));
    int *mine = w.base, value = 0, token = 0;
    MPI_Request request;
    for (int way = 0; way < 3; way++) {
        MPI_Win_fence(0, w.win);
        mine[0] = 10 + way;
        if (way == 0) MPI_Barrier(MPI_COMM_WORLD);
        if (way == 1) MPI_Sendrecv_replace(&token, 1, MPI_INT, previous, 0, next, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (way == 2) MPI_Ibarrier(MPI_COMM_WORLD, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Get(&value, 1, MPI_INT, next, w.start, 1, MPI_INT, w.win);
        CHECK(value == (int)0xf5f5f5f5);
        MPI_Win_fence(0, w.win);
        CHECK(value == 10 + way);
    }
    MPI_Win_lock_all(0, w.win);
    MPI_Rput(&value, 1, MPI_INT, next, w.start + sizeof(int), 1, MPI_INT, w.win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    value = 0;
    settle(w);
    CHECK(mine[1] == 12);
    MPI_Win_unlock_all(w.win);
    close_window(w);
}
