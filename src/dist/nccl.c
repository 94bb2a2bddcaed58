/* Collectives on GPU memory, through NCCL. */
#include <string.h>

#include "cuda/runtime/driver.h"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/libraries.h"
#include "dist/transport.h"

typedef struct {
    char bytes[NT_GREETING_BYTES];
} unique_id;

/* From nccl.h. */
static const int datatypes[NT_DTYPE_COUNT] = {
    [NT_UINT8] = 1,   [NT_INT32] = 2,   [NT_INT64] = 4,   [NT_FLOAT16] = 6,
    [NT_FLOAT32] = 7, [NT_FLOAT64] = 8, [NT_BFLOAT16] = 9};
static const int operations[] = {[NT_RANKS_SUM] = 0,
                                 [NT_RANKS_PRODUCT] = 1,
                                 [NT_RANKS_MAX] = 2,
                                 [NT_RANKS_MIN] = 3,
                                 [NT_RANKS_MEAN] = 4};

#define FUNCTIONS(X)                                                      \
    X(int, GetUniqueId, unique_id *)                                      \
    X(int, CommInitRank, void **, int, unique_id, int)                    \
    X(int, CommDestroy, void *)                                           \
    X(const char *, GetErrorString, int)                                  \
    X(const char *, GetLastError, void *)                                 \
    X(int, GroupStart, void)                                              \
    X(int, GroupEnd, void)                                                \
    X(int, Send, void *, size_t, int, int, void *, void *)                \
    X(int, Recv, void *, size_t, int, int, void *, void *)                \
    X(int, Broadcast, void *, void *, size_t, int, int, void *, void *)   \
    X(int, AllReduce, void *, void *, size_t, int, int, void *, void *)   \
    X(int, Reduce, void *, void *, size_t, int, int, int, void *, void *) \
    X(int, AllGather, void *, void *, size_t, int, void *, void *)        \
    X(int, ReduceScatter, void *, void *, size_t, int, int, void *, void *)
#define MEMBER(result, name, ...) result (*name)(__VA_ARGS__);
#define BIND(result, name, ...) \
    nccl.name = (result(*)(__VA_ARGS__))nt_required_symbol(library, "nccl" #name);

static struct { FUNCTIONS(MEMBER) } nccl;

static bool check(int code) {
    return code == 0 || nt_fail(NT_ERROR_DEVICE, "NCCL failed: %s. %s", nccl.GetErrorString(code),
                                nccl.GetLastError(NULL));
}

bool nt_nccl_open(const nt_place *place, char id[NT_GREETING_BYTES]) {
    if (nt_cuda_device_count() == 0)
        return nt_fail(
            NT_ERROR_DEVICE,
            "init_process_group: NCCL needs a GPU, and there is none; use the back end \"mpi\"");
    if (place->one_machine) nt_env_default("NCCL_SOCKET_IFNAME", "lo");
    char path[NT_PATH_BYTES];
    void *library = nt_cuda_open_library_version("nccl", "nccl", 2, path);
    if (!library)
        return nt_fail(NT_ERROR_DEVICE,
                       "init_process_group: found no libnccl.so.2; run `pip install "
                       "nvidia-nccl-cu%d`",
                       nt_driver_version() >= 13000 ? 13 : 12);
    FUNCTIONS(BIND)
    unique_id made = {{0}};
    if (nt_failed() || (place->rank == 0 && !check(nccl.GetUniqueId(&made)))) return false;
    memcpy(id, made.bytes, sizeof made);
    return true;
}

static int exchange(const nt_collective *c, const nt_call *call) {
    size_t offsets[2] = {0}, bytes;
    int code = nccl.GroupStart();
    if (code) return code;
    for (const nt_message *m = c->messages; !code && m < c->messages + c->message_count; m++) {
        void *data = nt_next_message(call, m, offsets, &bytes);
        if (bytes)
            code =
                (m->is_sent ? nccl.Send : nccl.Recv)(data, bytes, datatypes[NT_UINT8], m->peer,
                                                     *c->nccl_communicator, call->stream->handle);
    }
    const int ended = nccl.GroupEnd();
    return code ? code : ended;
}

static int begin(const nt_collective *a, const nt_call *call) {
    const nt_array *in = call->in, *out = call->out;
    if (!*a->nccl_communicator) {
        unique_id id;
        memcpy(id.bytes, a->nccl_id, sizeof id);
        const int code =
            nccl.CommInitRank(a->nccl_communicator, a->place->size, id, a->place->rank);
        if (code) return code;
    }
    const size_t count = (size_t)nt_array_count(out),
                 bytes = (size_t)nt_array_count(in) * nt_dtype_size(in->dtype);
    const int type = datatypes[in->dtype], byte = datatypes[NT_UINT8], op = operations[a->how];
    void *ranks = *a->nccl_communicator, *stream = call->stream->handle;
    if (a->kind == NT_EXCHANGE) return exchange(a, call);
    if (!count) return 0;
    switch (a->kind) {
    case NT_BROADCAST:
        return nccl.Broadcast(in->data, out->data, bytes, byte, a->root, ranks, stream);
    case NT_ALL_REDUCE: return nccl.AllReduce(in->data, out->data, count, type, op, ranks, stream);
    case NT_REDUCE:
        return nccl.Reduce(in->data, out->data, count, type, op, a->root, ranks, stream);
    case NT_ALL_GATHER: return nccl.AllGather(in->data, out->data, bytes, byte, ranks, stream);
    default: return nccl.ReduceScatter(in->data, out->data, count, type, op, ranks, stream);
    }
}

/* The first call of each kind connects the ranks, and so waits for them. */
void nt_nccl_begin(const nt_collective *c, const nt_call *call) {
    if (!nt_cuda_flush(call)) return;
    nt_blocking_begin();
    const int code = begin(c, call);
    nt_blocking_end();
    check(code);
}

void nt_nccl_close(void *communicator) {
    nt_blocking_begin();
    nccl.CommDestroy(communicator);
    nt_blocking_end();
}
