/* Where this process stands in its job, from the options and the launcher's environment. */
#ifndef NT_DIST_PLACE_H
#define NT_DIST_PLACE_H

#include "base/network.h"
#include "novatorch/distributed.h"

typedef struct {
    int rank, size;
    bool one_machine;
    bool has_mpi_launcher;
    char address[NT_HOST_NAME_BYTES]; /* of rank 0; empty if unknown */
    int port;                         /* where rank 0 listens; 0 if unknown */
    double timeout_seconds;
} nt_place;

bool nt_find_place(nt_place *place, const nt_group_options *options);

#endif
