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

/* The attributes of NT_OP_COLLECTIVE, which only begins the transfer.
 * in, out: one each, contiguous, and the same array unless their sizes differ. The kinds that
 * combine values take uint8, int32, int64, float32 or float64; NCCL takes 16-bit floats too. */
typedef struct {
    nt_collective_kind kind;
    nt_combiner how; /* MPI takes a mean as a sum */
    int root;
    const nt_place *place;
    const char *nccl_id;
    void **communicator; /* NCCL's, which the first collective makes */
    int *request;        /* where MPI's goes */
} nt_collective_attrs;

/* Joins MPI's world, which lasts until the process exits, and checks it against the place. */
bool nt_mpi_open(const nt_place *place);
/* Gives every rank the bytes of rank 0. */
void nt_mpi_share(void *data, int bytes);
void nt_mpi_begin(const nt_call *call);
/* MPI moves data only while it is called, so this also moves every other transfer along. */
bool nt_mpi_done(int *request);
void nt_mpi_wait(int *request);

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
