/* The bare steps between two nodes: libfabric's write with delivery completion, and a message with a
 * short reply through libfabric and through MPI. MPI also starts the two ranks.
 *
 * Prints one line a case: name and median nanoseconds. `benches/compare floor --link ofi` runs it. */
#include "../timing.h"
#include <mpi.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST = 64 << 20, KEY = 1 };

static int rank;
static size_t len;
static char *memory, reply;
static struct fid_ep *endpoint;
static struct fid_cq *queue;
static fi_addr_t peer;
static void (*step)(void);

static long must(long code) {
    if (code < 0 && code != -FI_EAGAIN) fprintf(stderr, "libfabric: %s\n", fi_strerror(-code)), MPI_Abort(MPI_COMM_WORLD, 1);
    return code;
}

#define START(call) while (must(call) == -FI_EAGAIN) fi_cq_read(queue, NULL, 0)

static void complete(void) {
    struct fi_cq_entry entry;
    while (must(fi_cq_read(queue, &entry, 1)) != 1) {}
}

static void write_once(void) {
    struct iovec local = {memory, len};
    struct fi_rma_iov remote = {0, len, KEY};
    struct fi_msg_rma message = {&local, NULL, 1, peer, &remote, 1};
    if (rank == 1) return;
    START(fi_writemsg(endpoint, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE));
    complete();
}

static void round_trip(void) {
    START(fi_recv(endpoint, &reply, 1, NULL, FI_ADDR_UNSPEC, NULL));
    if (rank == 1) complete();
    START(fi_inject(endpoint, memory, 1, peer));
    if (rank == 0) complete();
}

static void mpi_message(void) {
    if (rank == 0) MPI_Send(memory, len, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    MPI_Recv(memory, rank ? len : 0, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Send(memory, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
}

/* Rank 0's time. The last round trip keeps the target of writes polling until they are over. */
static double sample(long steps) {
    double seconds = -node_clock();
    for (long k = 0; k < steps; k++) step();
    seconds += node_clock();
    round_trip();
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return seconds;
}

static void measure(const char *name, void (*one_step)(void), size_t bytes) {
    step = one_step, len = bytes;
    double nanoseconds = median_nanoseconds(sample, 1, 0.01);
    if (rank == 0) printf("%s %.1f\n", name, nanoseconds);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    memory = memset(malloc(LONGEST), 1, LONGEST);
    struct fi_info *hints = fi_allocinfo(), *info;
    hints->caps = FI_MSG | FI_RMA, hints->ep_attr->type = FI_EP_RDM, hints->domain_attr->threading = FI_THREAD_DOMAIN;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *table;
    struct fid_mr *region;
    must(fi_getinfo(FI_VERSION(1, 11), NULL, NULL, 0, hints, &info));
    must(fi_fabric(info->fabric_attr, &fabric, NULL));
    must(fi_domain(fabric, info, &domain, NULL));
    must(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &queue, NULL));
    must(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &table, NULL));
    must(fi_endpoint(domain, info, &endpoint, NULL));
    must(fi_ep_bind(endpoint, &table->fid, 0));
    must(fi_ep_bind(endpoint, &queue->fid, FI_SEND | FI_RECV));
    must(fi_enable(endpoint));
    must(fi_mr_reg(domain, memory, LONGEST, FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL));
    char address[256];
    must(fi_getname(&endpoint->fid, address, &(size_t){sizeof address}));
    MPI_Sendrecv_replace(address, sizeof address, MPI_BYTE, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    must(fi_av_insert(table, address, 1, &peer, 0, NULL));

    measure("libfabric_round_trip", round_trip, 1);
    measure("libfabric_write_8", write_once, 8);
    measure("libfabric_write_4k", write_once, 4096);
    measure("libfabric_write_1m", write_once, 1 << 20);
    measure("libfabric_write_64m", write_once, LONGEST);
    measure("mpi_message_8", mpi_message, 8);
    measure("mpi_message_1m", mpi_message, 1 << 20);
    measure("mpi_message_64m", mpi_message, LONGEST);
    return MPI_Finalize();
}
