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
    NT_REDUCE_SCATTER
} nt_collective_kind;

/* A communicator, datatype, operation or request: an int in MPICH and a pointer in Open MPI. On the
 * little-endian 64-bit machines that we run on, either is passed, and written, as one of these. */
typedef intptr_t nt_mpi_handle;

/* The attributes of nt_op_collective, which only begins the transfer.
 * in, out: one each, contiguous, and the same array unless their sizes differ. The kinds that
 * combine values take uint8, int32, int64, float32 or float64; NCCL takes 16-bit floats too. */
typedef struct {
    nt_collective_kind kind;
    nt_combiner how; /* MPI takes a mean as a sum */
    int root;
    const nt_place *place;
    const char *nccl_id;
    void **nccl_communicator; /* which the first collective makes */
    nt_mpi_handle mpi_communicator;
    nt_mpi_handle *request; /* where MPI's goes; 0 once it is done */
} nt_collective_attrs;

/* Joins MPI's world, which lasts until the process exits, and checks it against the place. */
bool nt_mpi_open(const nt_place *place);
nt_mpi_handle nt_mpi_world(void);
/* Gives every rank of the world the bytes of rank 0. */
void nt_mpi_share(void *data, int bytes);
/* Every rank of the world calls it, with its rank in the new communicator, or -1 to stay out.
 * One that stays out gets 0. */
nt_mpi_handle nt_mpi_split(int rank);
void nt_mpi_close(nt_mpi_handle communicator); /* one that nt_mpi_split made */
void nt_mpi_begin(const nt_call *call);
/* MPI moves data only while it is called, so this also moves every other transfer along. */
bool nt_mpi_done(nt_mpi_handle *request);
void nt_mpi_wait(nt_mpi_handle *request);

/* Rank 0 gets the id that the ranks need to find each other. */
bool nt_nccl_open(const nt_place *place, char id[NT_GREETING_BYTES]);
void nt_nccl_begin(const nt_call *call);
void nt_nccl_close(void *communicator);

static inline nt_symbol nt_required_symbol(void *library, const char *name) {
    const nt_symbol symbol = nt_library_symbol(library, name);
    if (!symbol)
        nt_fail(NT_ERROR_RUNTIME, "init_process_group: the library lacks %s; install a newer one",
                name);
    return symbol;
}

#endif
