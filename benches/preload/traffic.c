/* How long the host's own messages take while their sender or receiver waits or polls in a one-sided call. Each row
 * is to be read against `barrier`. A host alone may never move them, so a loop gives up after 0.2 s, as WRONG. */
#include "timing.h"

enum { DOUBLES = 2 << 20, EAGER_MESSAGES = 2000 };
static MPI_Win window;
static MPI_Group other;
static MPI_Datatype halves;
static volatile int64_t *flag;
static int64_t round_number;
static double *data;
static int late;

static void work(double seconds) {
    for (double end = node_clock() + seconds; node_clock() < end;) {}
}

/* Rank 0 is here with its requests open. Rank 1 comes when it has finished its side. */
static void in_barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }
static void in_fence(void) { MPI_Win_fence(0, window); }

static void in_wait(void) {
    if (rank == 0) MPI_Win_post(other, 0, window), MPI_Win_wait(window);
    else MPI_Win_start(other, 0, window), MPI_Win_complete(window);
}

static void in_test(void) {
    if (rank == 1) return in_wait();
    MPI_Win_post(other, 0, window);
    double end = node_clock() + 0.2;
    for (int k = 1, done = 0; !done; k++) {
        MPI_Win_test(window, &done), late |= k % 1024 == 0 && node_clock() > end;
        if (late) MPI_Iprobe(1, 1, MPI_COMM_WORLD, &(int){0}, MPI_STATUS_IGNORE);
    }
}

static void polling(int64_t (*read_flag)(void)) {
    round_number++;
    if (rank == 1) MPI_Accumulate(&round_number, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, MPI_REPLACE, window), MPI_Win_flush(0, window);
    double end = node_clock() + 0.2;
    for (long k = 1; rank == 0 && !late && read_flag() != round_number; k++) late = k % 1024 == 0 && node_clock() > end;
}

static int64_t by_flush(void) {
    int64_t value;
    MPI_Fetch_and_op(NULL, &value, MPI_INT64_T, 0, 0, MPI_NO_OP, window), MPI_Win_flush(0, window);
    return value;
}

static int64_t by_request(void) {
    int64_t value;
    MPI_Request request;
    MPI_Rget_accumulate(NULL, 0, MPI_INT64_T, &value, 1, MPI_INT64_T, 0, 0, 1, MPI_INT64_T, MPI_NO_OP, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return value;
}

static int64_t by_sync(void) { return MPI_Win_sync(window), *flag; }
static int64_t by_slow_flush(void) { return work(2e-6), by_flush(); }
static void in_flushes(void) { polling(by_flush); }
static void in_slow_flushes(void) { polling(by_slow_flush); }
static void in_requests(void) { polling(by_request); }
static void in_syncs(void) { polling(by_sync); }

static void (*meet)(void);

static void strided_send(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Isend(data, 1, halves, 1, 0, MPI_COMM_WORLD, &request);
    else MPI_Recv(data, 1, halves, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    meet(), MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void many_receives(void) {
    static MPI_Request requests[EAGER_MESSAGES];
    static MPI_Status statuses[EAGER_MESSAGES];
    for (int k = 0; k < EAGER_MESSAGES; k++) {
        if (rank == 0) MPI_Irecv(data + 128 * k, 128, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD, requests + k);
        else MPI_Send(data + 128 * k, 128, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
    }
    meet(), MPI_Waitall(rank == 0 ? EAGER_MESSAGES : 0, requests, statuses);
}

static void measure(const char *name, void (*way)(void)) {
    meet = way, late = 0;
    double nanoseconds = time_steps(strided_send);
    report("strided_send/", name, nanoseconds, !late), late = 0;
    nanoseconds = time_steps(many_receives);
    report("many_receives/", name, nanoseconds, !late);
}

int main(int argc, char **argv) {
    MPI_Group all;
    start(&argc, &argv);
    if (size != 2) return fprintf(stderr, "traffic.c needs 2 ranks\n"), MPI_Abort(MPI_COMM_WORLD, 2);
    data = zeroed(DOUBLES * sizeof *data);
    MPI_Type_vector(DOUBLES / 256, 128, 256, MPI_DOUBLE, &halves), MPI_Type_commit(&halves);
    MPI_Comm_group(MPI_COMM_WORLD, &all), MPI_Group_incl(all, 1, &(int){!rank}, &other);
    MPI_Win_allocate(64, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &flag, &window), *flag = 0;
    measure("barrier", in_barrier), measure("fence", in_fence);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    measure("wait", in_wait), measure("test", in_test);
    MPI_Win_lock_all(0, window);
    measure("flushes", in_flushes), measure("slow_flushes", in_slow_flushes);
    measure("requests", in_requests), measure("syncs", in_syncs);
    MPI_Win_unlock_all(window), MPI_Win_free(&window);
    MPI_Type_free(&halves), MPI_Group_free(&other), MPI_Group_free(&all);
    return MPI_Finalize();
}
