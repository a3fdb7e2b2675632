/* differential FILE [SKIPPED_PATTERN...]: writes "ROW" before each row and "ROW CLASS CHECKSUM" after it.
 * The lines go to a file, because a launcher may drop the last output of ranks that exit without finalizing. */
#include "rows.h"
#include <fnmatch.h>
#include <unistd.h>

MPI_Win win;
int *mine, *from, *got, rank, other;
MPI_Aint there;
MPI_Group peer;

static struct Row {
    char name[80];
    int kind, argument;
    void (*run)(int);
} rows[4096];
static int row_count, first_error;

void add_row(const char *name, int kinds, void (*run)(int), int argument) {
    const char *kind_names[] = {"allocate", "heap", "shared", "dynamic"};
    for (int k = 0; k < LENGTH(kind_names); k++) {
        if (!(kinds >> k & 1)) continue;
        if (row_count == LENGTH(rows)) abort();
        struct Row *row = rows + row_count++;
        *row = (struct Row){.kind = 1 << k, .argument = argument, .run = run};
        snprintf(row->name, sizeof row->name, "%s/%s", name, kind_names[k]);
    }
}

void note(int code) {
    if (first_error == MPI_SUCCESS) MPI_Error_class(code, &first_error);
}

static const char *class_name(int class) {
#define CLASS(name) if (class == MPI_ERR_##name) return #name;
    CLASS(ARG) CLASS(ASSERT) CLASS(BASE) CLASS(BUFFER) CLASS(COMM) CLASS(COUNT) CLASS(DISP) CLASS(GROUP) CLASS(INFO)
    CLASS(KEYVAL) CLASS(LOCKTYPE) CLASS(OP) CLASS(RANK) CLASS(REQUEST) CLASS(RMA_ATTACH) CLASS(RMA_FLAVOR)
    CLASS(RMA_RANGE) CLASS(RMA_SYNC) CLASS(SIZE) CLASS(TRUNCATE) CLASS(TYPE) CLASS(WIN)
    return class == MPI_SUCCESS ? "ok" : "OTHER";
}

static void open_window(int kind) {
    there = 0;
    if (kind == ALLOCATE) MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, WORLD, &mine, &win);
    else if (kind == SHARED) MPI_Win_allocate_shared(BYTES, 1, MPI_INFO_NULL, WORLD, &mine, &win);
    else mine = calloc(2, BYTES);
    if (kind == HEAP) MPI_Win_create(mine, BYTES, 1, MPI_INFO_NULL, WORLD, &win);
    if (kind == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
        MPI_Win_attach(win, mine, BYTES);
        MPI_Get_address(mine, &there);
        MPI_Sendrecv_replace(&there, 1, MPI_AINT, other, 0, other, 0, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
}

static void run(const struct Row *row, const struct Row *last) {
    /* Rows that share a function leave their window fit for the next. The others may leave it unfit to be freed. */
    if (!last || last->run != row->run || last->kind != row->kind) open_window(row->kind);
    for (int k = 0; k < BYTES / 4; k++) mine[k] = 100 + k, from[k] = 1 + k, got[k] = 0;
    first_error = MPI_SUCCESS;
    MPI_Barrier(WORLD);
    row->run(row->argument);
    MPI_Allreduce(MPI_IN_PLACE, &first_error, 1, MPI_INT, MPI_MAX, WORLD);
    uint32_t checksum = 0;
    for (int k = 0; k < BYTES / 4; k++) checksum = (checksum * 31 + mine[k]) * 37 + got[k];
    if (rank == 0) printf("%s %s %08x\n", row->name, class_name(first_error), checksum);
}

int main(int argc, char **argv) {
    static int buffers[2][BYTES] __attribute__((aligned(64)));
    const struct Row *last = NULL;
    MPI_Group all;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), other = !rank, from = buffers[0], got = buffers[1];
    if (argc < 2 || (rank == 0 && !freopen(argv[1], "w", stdout))) abort();
    setvbuf(stdout, NULL, _IOLBF, 0);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_group(WORLD, &all), MPI_Group_incl(all, 1, &other, &peer);
    for (const struct Row *row = rows; row < rows + row_count; row++) {
        int is_skipped = 0;
        for (int a = 2; a < argc && !is_skipped; a++) is_skipped = fnmatch(argv[a], row->name, 0) == 0;
        if (is_skipped) continue;
        if (rank == 0) puts(row->name);
        alarm(10);
        run(row, last), last = row;
    }
    if (rank == 0) puts("end");
    /* A host may not survive finalizing with such windows. */
    MPI_Barrier(WORLD);
    _exit(0);
}
