/* Where this process stands in its job, from the options and the launcher's environment. */
#ifndef NT_DIST_PLACE_H
#define NT_DIST_PLACE_H

#include "base/network.h"
#include "novatorch/distributed.h"

/* A launcher lets only one family of MPI libraries start: by PMI, or by PMIx. */
typedef enum { NT_NO_MPI_LAUNCHER, NT_MPICH_LAUNCHER, NT_OPEN_MPI_LAUNCHER } nt_mpi_launcher;

typedef struct {
    int rank, size;
    const int *members; /* of a subgroup, each rank's number in the world; else NULL */
    bool one_machine;
    nt_mpi_launcher mpi_launcher;
    char address[NT_HOST_NAME_BYTES]; /* of rank 0; empty if unknown */
    int port;                         /* where rank 0 listens; 0 if unknown */
    double timeout_seconds;
} nt_place;

bool nt_find_place(nt_place *place, const nt_group_options *options);

/* The number by which messages name a rank of the group. */
static inline int nt_rank_in_world(const nt_place *place, int rank) {
    return place->members ? place->members[rank] : rank;
}

#endif
