/* The communication and synchronization calls, on each kind of memory. */
#include "check.h"

CASE(each_call_reaches_the_next_rank) {
    EACH_KIND(kind) {
        Window w = open_window(kind, 4 * sizeof(long));
        long *mine = w.base, value = 10 + rank, one = 1, zero = 0, got[4];
        /* The first round decodes the handles, and the second finds them remembered. */
        for (int round = 0; round < 2; round++) {
            MPI_Win_lock_all(0, w.win);
            MPI_Put(&value, 1, MPI_LONG, next, w.start, 1, MPI_LONG, w.win);
            MPI_Accumulate(&value, 1, MPI_LONG, next, w.start + 8, 1, MPI_LONG, MPI_SUM, w.win);
            MPI_Get_accumulate(&one, 1, MPI_LONG, got, 1, MPI_LONG, next, w.start + 8, 1, MPI_LONG, MPI_SUM, w.win);
            MPI_Fetch_and_op(&value, got + 1, MPI_LONG, next, w.start + 16, MPI_REPLACE, w.win);
            MPI_Compare_and_swap(&value, &zero, got + 2, MPI_LONG, next, w.start + 24, w.win);
            settle(w);
            CHECK(got[0] == value + round * (value + 1) && got[1] == round * value && got[2] == round * value);
            CHECK(mine[0] == 10 + previous && mine[1] == (round + 1) * (11 + previous) && mine[3] == mine[0]);
            MPI_Get(got, 1, MPI_LONG, next, w.start, 1, MPI_LONG, w.win);
            MPI_Get_accumulate(NULL, 0, MPI_DATATYPE_NULL, got + 1, 2, MPI_LONG, next, w.start + 16, 2, MPI_LONG,
                               MPI_NO_OP, w.win);
            MPI_Win_unlock_all(w.win);
            CHECK(got[0] == value && got[1] == value && got[2] == value);
            MPI_Barrier(MPI_COMM_WORLD);
        }
        close_window(w);
    }
}

CASE(a_freed_groups_handle_may_name_another_group) {
    EACH_KIND(kind) {
        Window w = open_window(kind, sizeof(int));
        MPI_Group all, origin, target;
        MPI_Win_get_group(w.win, &all);
        for (int round = 0; round < 4; round++) {
            int to = round % 2 ? rank : next, from = round % 2 ? rank : previous, done = 0, value = 10 * round + rank;
            MPI_Group_incl(all, 1, &from, &origin);
            MPI_Group_incl(all, 1, &to, &target);
            MPI_Win_post(origin, 0, w.win);
            MPI_Win_start(target, 0, w.win);
            MPI_Aint start = to == next ? w.start : kind == DYNAMIC ? (MPI_Aint)w.base : 0;
            MPI_Put(&value, 1, MPI_INT, to, start, 1, MPI_INT, w.win);
            MPI_Win_complete(w.win);
            if (round < 2) MPI_Win_wait(w.win);
            else while (!done) MPI_Win_test(w.win, &done);
            CHECK(*(int *)w.base == 10 * round + from);
            MPI_Group_free(&target), MPI_Group_free(&origin);
            /* Intel MPI hangs in its own windows if a post comes during an epoch with another rank. */
            MPI_Barrier(MPI_COMM_WORLD);
        }
        MPI_Group_free(&all);
        close_window(w);
    }
}

CASE(a_window_on_a_reordered_communicator_uses_its_ranks) {
    MPI_Comm reversed;
    MPI_Win win;
    MPI_Group of_window, of_communicator;
    int *value, comparison;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    MPI_Comm_group(reversed, &of_communicator);
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, reversed, &value, &win);
    *value = -1;
    MPI_Comm_free(&reversed);
    MPI_Win_get_group(win, &of_window);
    MPI_Group_compare(of_window, of_communicator, &comparison);
    CHECK(comparison == MPI_IDENT);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    MPI_Put(&rank, 1, MPI_INT, rank, 0, 1, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSTORE | MPI_MODE_NOSUCCEED, win);
    CHECK(*value == size - 1 - rank);
    MPI_Group_free(&of_window), MPI_Group_free(&of_communicator), MPI_Win_free(&win);
}

OWN_CASE(the_null_rank_takes_everything_and_does_nothing) {
    Window w = open_window(ALLOCATE, 8);
    int value = 7, result = 9;
    MPI_Request request;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, MPI_PROC_NULL, 0, w.win);
    MPI_Put(&value, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, w.win);
    MPI_Fetch_and_op(&value, &result, MPI_INT, MPI_PROC_NULL, 0, MPI_SUM, w.win);
    MPI_Compare_and_swap(&value, &value, &result, MPI_INT, MPI_PROC_NULL, 0, w.win);
    MPI_Rget(&result, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, w.win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Win_flush(MPI_PROC_NULL, w.win);
    MPI_Win_unlock(MPI_PROC_NULL, w.win);
    CHECK(result == 9 && request == MPI_REQUEST_NULL);
    close_window(w);
}

OWN_CASE(a_shared_window_is_one_block) {
    MPI_Win win;
    MPI_Aint bytes;
    int *mine, *first, unit;
    MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &mine, &win);
    MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &first);
    CHECK(bytes == sizeof(int) && unit == sizeof(int) && first + rank == mine);
    *mine = rank + 1;
    MPI_Win_fence(0, win);
    CHECK(first[next] == next + 1);
    MPI_Win_free(&win);
}

OWN_CASE(an_empty_part_of_a_noncontiguous_window_has_no_address) {
    MPI_Win win;
    MPI_Info info;
    MPI_Aint bytes;
    int *mine, *theirs, unit;
    MPI_Info_create(&info);
    MPI_Info_set(info, "alloc_shared_noncontig", "true");
    MPI_Win_allocate_shared(rank == 0 ? 0 : sizeof(int), sizeof(int), info, MPI_COMM_WORLD, &mine, &win);
    MPI_Win_shared_query(win, 0, &bytes, &unit, &theirs);
    CHECK(bytes == 0 && theirs == NULL);
    MPI_Win_shared_query(win, 1, &bytes, &unit, &theirs);
    CHECK(bytes == sizeof(int) && theirs != NULL);
    MPI_Info_free(&info), MPI_Win_free(&win);
}

/* Declared as mpi4py declares them, since Open MPI has none. */
__attribute__((weak)) int MPI_Win_allocate_c(MPI_Aint, MPI_Aint, MPI_Info, MPI_Comm, void *, MPI_Win *);
__attribute__((weak)) int MPI_Put_c(const void *, MPI_Count, MPI_Datatype, int, MPI_Aint, MPI_Count, MPI_Datatype, MPI_Win);

CASE(large_count_forms_work_on_every_host) {
    MPI_Win win;
    int *mine;
    MPI_Win_allocate_c(2 * sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &mine, &win);
    MPI_Win_fence(0, win);
    MPI_Put_c(&rank, 1, MPI_INT, next, 1, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    CHECK(mine[1] == previous);
    MPI_Win_free(&win);
}

OWN_CASE(a_count_beyond_int_is_not_cut) {
    MPI_Win win;
    char *mine;
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &mine, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_fence(0, win);
    MPI_Count count = (1LL << 32) + 1;
    CHECK_CLASS(MPI_Put_c(mine, count, MPI_CHAR, next, 0, count, MPI_CHAR, win), MPI_ERR_RMA_RANGE);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
}

CASE(profiling_names_reach_the_same_window) {
    MPI_Win win;
    int value = -1;
    MPI_Win_create(&value, sizeof value, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    PMPI_Win_fence(0, win);
    MPI_Put(&rank, 1, MPI_INT, next, 0, 1, MPI_INT, win);
    PMPI_Win_fence(0, win);
    CHECK(value == previous);
    PMPI_Win_free(&win);
}

/* The hosts' own results for these differ, and some run past the shorter side. */
OWN_CASE(sides_of_different_lengths_move_the_shorter) {
    for (Kind kind = ALLOC_MEM; kind < KINDS; kind++) {
        Window w = open_window(kind, 6 * sizeof(int));
        int values[4] = {1, 2, 3, 4}, got[4] = {0};
        MPI_Win_lock_all(0, w.win);
        MPI_Put(values, 4, MPI_INT, next, w.start, 2, MPI_INT, w.win);
        MPI_Accumulate(values, 4, MPI_INT, next, w.start + 12, 2, MPI_INT, MPI_SUM, w.win);
        settle(w);
        MPI_Get(got, 1, MPI_INT, next, w.start, 4, MPI_INT, w.win), MPI_Win_flush(next, w.win);
        MPI_Get_accumulate(values, 1, MPI_INT, got + 1, 2, MPI_INT, next, w.start + 12, 2, MPI_INT, MPI_SUM, w.win);
        settle(w);
        CHECK(memcmp(w.base, (int[]){1, 2, 0, 2, 2, 0}, 24) == 0 && memcmp(got, (int[]){1, 1, 2, 0}, 16) == 0);
        MPI_Win_unlock_all(w.win);
        close_window(w);
    }
}
