/* Collectives on host memory, through MPI. */
#include <stdlib.h>

#include "dist/mpi_library.h"

/* The same in MPICH and Open MPI, or the larger. */
enum { THREAD_SERIALIZED = 2, UNDEFINED = -32766, MAX_ERROR_BYTES = 512 };

static nt_mpi_library mpi;
static bool is_ready;
static unsigned generation;

static bool check(int code) {
    if (code == 0) return true;
    char text[MAX_ERROR_BYTES] = "";
    mpi.Error_string(code, text, &(int){0});
    return nt_fail(NT_ERROR_RUNTIME, "MPI failed: %s", text);
}

static void finalize(void) {
    if (nt_fork_generation() == generation) mpi.Finalize();
}

/* Messages then go through shared memory, so no port need be reachable. */
static void keep_to_this_machine(void) {
    nt_env_default("UCX_TLS", "self,sm");
    nt_env_default("FI_PROVIDER", "tcp");
    nt_env_default("FI_TCP_IFACE", "lo");
    nt_env_default("OMPI_MCA_pml", "ob1");
    nt_env_default("OMPI_MCA_btl", "^tcp,ofi,openib,uct,usnic");
}

static bool start(const nt_place *place) {
    if (place->one_machine) keep_to_this_machine();
    int started = 0;
    if (!nt_mpi_library_open(&mpi, place->mpi_launcher) || !check(mpi.Initialized(&started)))
        return false;
    if (started) return true; /* by the program itself, which will also end it */
    nt_blocking_begin();
    const int code = mpi.Init_thread(NULL, NULL, THREAD_SERIALIZED, &(int){0});
    nt_blocking_end();
    generation = nt_fork_generation();
    return check(code) && atexit(finalize) == 0 &&
           check(mpi.Comm_set_errhandler(mpi.world, mpi.errors_return));
}

bool nt_mpi_open(const nt_place *place) {
    if (!is_ready && !(is_ready = start(place))) return false;
    int rank = 0, size = 0;
    if (!check(mpi.Comm_rank(mpi.world, &rank)) || !check(mpi.Comm_size(mpi.world, &size)))
        return false;
    return (rank == place->rank && size == place->size) ||
           nt_fail(NT_ERROR_RUNTIME,
                   "init_process_group: this is rank %d of %d, but to MPI rank %d of %d; use the "
                   "launcher's numbers, and the mpiexec that belongs to this MPI",
                   place->rank, place->size, rank, size);
}

nt_mpi_handle nt_mpi_world(void) { return mpi.world; }

void nt_mpi_share(void *data, int bytes) {
    nt_mpi_handle request = 0;
    if (check(mpi.Ibcast(data, bytes, mpi.byte, 0, mpi.world, &request))) nt_mpi_wait(&request, 0);
}

nt_mpi_handle nt_mpi_split(int rank) {
    nt_mpi_handle made = 0;
    nt_blocking_begin();
    const int code = mpi.Comm_split(mpi.world, rank < 0 ? UNDEFINED : 0, rank, &made);
    nt_blocking_end();
    return check(code) && rank >= 0 ? made : 0;
}

void nt_mpi_close(nt_mpi_handle communicator) { mpi.Comm_free(&communicator); }

/* `count` is of the smaller array. Values that are only moved go as bytes if MPI lacks
 * their type. */
static int begin(const nt_collective *a, void *in, void *out, int64_t count, nt_mpi_handle type) {
    const nt_mpi_handle op = mpi.operations[a->how], ranks = a->mpi_communicator;
    switch (a->kind) {
    case NT_BROADCAST: return mpi.Ibcast(out, count, type, a->root, ranks, a->requests);
    case NT_ALL_REDUCE:
        return mpi.Iallreduce(mpi.in_place, out, count, type, op, ranks, a->requests);
    case NT_REDUCE:
        if (a->root == a->place->rank) in = mpi.in_place;
        else out = NULL;
        return mpi.Ireduce(in, out, count, type, op, a->root, ranks, a->requests);
    case NT_ALL_GATHER:
        return mpi.Iallgather(in, count, type, out, count, type, ranks, a->requests);
    default: return mpi.Ireduce_scatter_block(in, out, count, type, op, ranks, a->requests);
    }
}

static bool count_ok(const nt_call *call, int64_t count) {
    return count <= mpi.max_count ||
           nt_fail(NT_ERROR_VALUE,
                   "%s: got %lld values, and this MPI takes %lld; send them in parts", call->name,
                   (long long)count, (long long)mpi.max_count);
}

static void exchange(const nt_collective *c, const nt_call *call) {
    size_t offsets[2] = {0}, bytes;
    for (int i = 0; i < c->message_count && !nt_failed(); i++) {
        const nt_message *m = &c->messages[i];
        void *data = nt_next_message(call, m, offsets, &bytes);
        if (count_ok(call, (int64_t)bytes))
            check((m->is_sent ? mpi.Isend : mpi.Irecv)(data, (int64_t)bytes, mpi.byte, m->peer,
                                                       m->tag, c->mpi_communicator,
                                                       &c->requests[i]));
    }
}

void nt_mpi_begin(const nt_collective *c, const nt_call *call) {
    const nt_mpi_handle type = mpi.datatypes[call->in->dtype];
    const int64_t count = nt_min64(nt_array_count(call->in), nt_array_count(call->out)) *
                          (type ? 1 : (int64_t)nt_dtype_size(call->in->dtype));
    if (c->kind == NT_EXCHANGE) exchange(c, call);
    else if (count && count_ok(call, count))
        check(begin(c, call->in->data, call->out->data, count, type ? type : mpi.byte));
}

bool nt_mpi_done(nt_mpi_handle *request) {
    int done = 0;
    if (*request && check(mpi.Test(request, &done, mpi.no_status)) && done) *request = 0;
    return !*request;
}

/* MPI_Wait would spin for as long as another rank takes, and could not be interrupted. */
bool nt_mpi_wait(nt_mpi_handle *request, double seconds) {
    const double began = nt_seconds();
    nt_blocking_begin();
    for (unsigned polls = 1; !nt_mpi_done(request) && !nt_failed(); polls++) {
        if (polls % 32 || nt_seconds() - began < 2e-4) continue;
        if (seconds > 0 && nt_seconds() - began > seconds) break;
        nt_sleep(nt_seconds() - began < 1 ? 1e-5 : 1e-3);
        nt_interrupted();
    }
    nt_blocking_end();
    return !*request;
}
