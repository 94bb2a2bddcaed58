/* Collectives on host memory, through any MPI with MPICH's binary interface. */
#include <stdio.h>
#include <stdlib.h>

#include "base/compiler.h"
#include "base/files.h"
#include "dist/transport.h"

/* The constants of that interface, whose handles are all int. */
enum {
    WORLD = 0x44000000,
    ERRORS_RETURN = 0x54000001,
    THREAD_SERIALIZED = 2,
    MAX_ERROR_BYTES = 512,
    BYTE = 0x4c00010d,
};
static const int datatypes[NT_DTYPE_COUNT] = {[NT_UINT8] = 0x4c00013b,
                                              [NT_INT32] = 0x4c000439,
                                              [NT_INT64] = 0x4c00083a,
                                              [NT_FLOAT32] = 0x4c00040a,
                                              [NT_FLOAT64] = 0x4c00080b};
static const int operations[] = {[NT_RANKS_SUM] = 0x58000003,
                                 [NT_RANKS_MEAN] = 0x58000003,
                                 [NT_RANKS_PRODUCT] = 0x58000004,
                                 [NT_RANKS_MIN] = 0x58000002,
                                 [NT_RANKS_MAX] = 0x58000001};
#define IN_PLACE ((void *)-1)
#define NO_STATUS ((void *)1)

/* Those that end in _c are MPI 4's, whose counts have 64 bits. */
#define FUNCTIONS(X)                                                        \
    X(Initialized, int *)                                                   \
    X(Init_thread, int *, char ***, int, int *)                             \
    X(Finalize, void)                                                       \
    X(Comm_rank, int, int *)                                                \
    X(Comm_size, int, int *)                                                \
    X(Comm_set_errhandler, int, int)                                        \
    X(Error_string, int, char *, int *)                                     \
    X(Test, int *, int *, void *)                                           \
    X(Ibcast_c, void *, int64_t, int, int, int, int *)                      \
    X(Iallreduce_c, void *, void *, int64_t, int, int, int, int *)          \
    X(Ireduce_c, void *, void *, int64_t, int, int, int, int, int *)        \
    X(Iallgather_c, void *, int64_t, int, void *, int64_t, int, int, int *) \
    X(Ireduce_scatter_block_c, void *, void *, int64_t, int, int, int, int *)
#define MEMBER(name, ...) int (*name)(__VA_ARGS__);
#define BIND(name, ...) mpi.name = (int (*)(__VA_ARGS__))nt_required_symbol(library, "MPI_" #name);

static struct {
    FUNCTIONS(MEMBER)
    bool ready;
    unsigned generation;
} mpi;

static bool check(int code) {
    if (code == 0) return true;
    char text[MAX_ERROR_BYTES] = "";
    mpi.Error_string(code, text, &(int){0});
    return nt_fail(NT_ERROR_RUNTIME, "MPI failed: %s", text);
}

/* The wheel puts it in the environment's lib/, two folders above site-packages. */
static void *open_library(void) {
    char folder[NT_PATH_BYTES], path[NT_PATH_BYTES];
    void *library = nt_env("NOVATORCH_MPI") ? nt_library_open(nt_env("NOVATORCH_MPI")) : NULL;
    if (nt_env("NOVATORCH_MPI")) return library;
    for (int i = 0; !library && nt_package_folder(i); i++)
        if (snprintf(folder, sizeof folder, "%s/../..", nt_package_folder(i)) < NT_PATH_BYTES)
            library = nt_library_open_in(folder, "libmpi.so.12", path);
    if (!library) library = nt_library_open("libmpich.so.12");
    return library ? library : nt_library_open("libmpi.so.12");
}

static void finalize(void) {
    if (nt_fork_generation() == mpi.generation) mpi.Finalize();
}

static bool start(const nt_place *place) {
    if (place->one_machine) { /* messages go through shared memory, so no port need be reachable */
        nt_env_default("UCX_TLS", "self,sm");
        nt_env_default("FI_PROVIDER", "tcp");
        nt_env_default("FI_TCP_IFACE", "lo");
    }
    void *library = open_library();
    if (!library)
        return nt_fail(
            NT_ERROR_RUNTIME,
            "init_process_group: found no MPI (%s); run `pip install 'novatorch[distributed]'`, "
            "or set NOVATORCH_MPI to the libmpi.so.12 of MPICH 4 or newer",
            nt_library_problem());
    FUNCTIONS(BIND)
    int started = 0;
    if (nt_failed() || !check(mpi.Initialized(&started))) return false;
    if (started) return true; /* by the program itself, which will also end it */
    nt_blocking_begin();
    const int code = mpi.Init_thread(NULL, NULL, THREAD_SERIALIZED, &(int){0});
    nt_blocking_end();
    mpi.generation = nt_fork_generation();
    return check(code) && atexit(finalize) == 0 &&
           check(mpi.Comm_set_errhandler(WORLD, ERRORS_RETURN));
}

bool nt_mpi_open(const nt_place *place) {
    if (!mpi.ready && !(mpi.ready = start(place))) return false;
    int rank = 0, size = 0;
    if (!check(mpi.Comm_rank(WORLD, &rank)) || !check(mpi.Comm_size(WORLD, &size))) return false;
    return (rank == place->rank && size == place->size) ||
           nt_fail(NT_ERROR_RUNTIME,
                   "init_process_group: this is rank %d of %d, but to MPI rank %d of %d; use the "
                   "launcher's numbers, and the mpiexec that belongs to this MPI",
                   place->rank, place->size, rank, size);
}

void nt_mpi_share(void *data, int bytes) {
    int request = 0;
    if (check(mpi.Ibcast_c(data, bytes, BYTE, 0, WORLD, &request))) nt_mpi_wait(&request);
}

static int begin(const nt_collective_attrs *a, const nt_array *in, const nt_array *out) {
    const int64_t count = nt_array_count(out),
                  bytes = nt_array_count(in) * (int64_t)nt_dtype_size(in->dtype);
    const int type = datatypes[in->dtype], op = operations[a->how];
    switch (a->kind) {
    case NT_BROADCAST: return mpi.Ibcast_c(out->data, bytes, BYTE, a->root, WORLD, a->request);
    case NT_ALL_REDUCE:
        return mpi.Iallreduce_c(IN_PLACE, out->data, count, type, op, WORLD, a->request);
    case NT_REDUCE:
        return mpi.Ireduce_c(a->root == a->place->rank ? IN_PLACE : in->data, out->data, count,
                             type, op, a->root, WORLD, a->request);
    case NT_ALL_GATHER:
        return mpi.Iallgather_c(in->data, bytes, BYTE, out->data, bytes, BYTE, WORLD, a->request);
    default:
        return mpi.Ireduce_scatter_block_c(in->data, out->data, count, type, op, WORLD, a->request);
    }
}

void nt_mpi_begin(const nt_call *call) { check(begin(call->attrs, call->in, call->out)); }

bool nt_mpi_done(int *request) {
    int done = 0;
    return !*request || (check(mpi.Test(request, &done, NO_STATUS)) && done);
}

/* MPI_Wait would spin for as long as another rank takes, and could not be interrupted. */
void nt_mpi_wait(int *request) {
    const double began = nt_seconds();
    nt_blocking_begin();
    for (unsigned polls = 1; !nt_mpi_done(request) && !nt_failed(); polls++) {
        if (polls % 32 || nt_seconds() - began < 2e-4) continue;
        nt_sleep(nt_seconds() - began < 1 ? 1e-5 : 1e-3);
        nt_interrupted();
    }
    nt_blocking_end();
}
