/* What NCCL and MPI are asked to do. Both libraries are opened at first use. */
#ifndef NT_DIST_TRANSPORT_H
#define NT_DIST_TRANSPORT_H

#include "base/system.h"
#include "dispatch/kernel.h"
#include "dist/watch.h"

typedef enum {
    NT_BROADCAST,
    NT_ALL_REDUCE,
    NT_REDUCE,
    NT_ALL_GATHER,
    NT_REDUCE_SCATTER,
    NT_EXCHANGE
} nt_collective_kind;

/* A communicator, datatype, operation or request: an int in MPICH and a pointer in Open MPI. On the
 * little-endian 64-bit machines that we run on, either is passed, and written, as one of these. */
typedef intptr_t nt_mpi_handle;

/* The tag of the messages of an all-to-all, which no program's message has. */
#define NT_COLLECTIVE_TAG (NT_MAX_TAG + 1)

/* What a transport is to begin, on the first input and output of a call. Both are contiguous, and
 * up to NT_REDUCE they are the same array. The kinds that combine values take uint8, int32, int64,
 * float32 or float64; NCCL takes 16-bit floats too. */
typedef struct {
    nt_collective_kind kind;
    nt_combiner how; /* MPI takes a mean as a sum */
    int root;
    const nt_message *messages; /* of an exchange */
    int message_count;
    const nt_place *place;
    const char *nccl_id;
    void **nccl_communicator; /* which the first collective makes */
    nt_mpi_handle mpi_communicator;
    nt_mpi_handle *requests; /* where MPI's go; each is 0 once it is done */
} nt_collective;

static inline int nt_request_count(const nt_collective *c) {
    return c->kind == NT_EXCHANGE ? c->message_count : 1;
}

/* Where the next message of an exchange lies. `offsets` starts as two zeros. */
static inline void *nt_next_message(const nt_call *call, const nt_message *message,
                                    size_t offsets[2], size_t *bytes) {
    const nt_array *array = message->is_sent ? call->in : call->out;
    const size_t offset = offsets[message->is_sent];
    *bytes = (size_t)message->count * nt_dtype_size(array->dtype);
    offsets[message->is_sent] += *bytes;
    return *bytes ? (char *)array->data + offset : NULL;
}

/* Joins MPI's world, which lasts until the process exits, and checks it against the place. */
bool nt_mpi_open(const nt_place *place);
nt_mpi_handle nt_mpi_world(void);
/* Gives every rank of the world the bytes of rank 0. */
void nt_mpi_share(void *data, int bytes);
/* Every rank of the world calls it, with its rank in the new communicator, or -1 to stay out.
 * One that stays out gets 0. */
nt_mpi_handle nt_mpi_split(int rank);
void nt_mpi_close(nt_mpi_handle communicator); /* one that nt_mpi_split made */
void nt_mpi_begin(const nt_collective *c, const nt_call *call);
/* MPI moves data only while it is called, so this also moves every other transfer along. */
bool nt_mpi_done(nt_mpi_handle *request);
/* False if it is not done after that many seconds, of which 0 stands for no limit. */
bool nt_mpi_wait(nt_mpi_handle *request, double seconds);

/* Rank 0 gets the id that the ranks need to find each other. */
bool nt_nccl_open(const nt_place *place, char id[NT_GREETING_BYTES]);
void nt_nccl_begin(const nt_collective *c, const nt_call *call);
void nt_nccl_close(void *communicator);

static inline nt_symbol nt_required_symbol(void *library, const char *name) {
    const nt_symbol symbol = nt_library_symbol(library, name);
    if (!symbol)
        nt_fail(NT_ERROR_RUNTIME, "init_process_group: the library lacks %s; install a newer one",
                name);
    return symbol;
}

#endif
