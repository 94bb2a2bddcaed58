/* The inside of a process group. */
#ifndef NT_DIST_GROUP_H
#define NT_DIST_GROUP_H

#include "dist/gpu_watch.h"
#include "dist/transport.h"

struct nt_group {
    nt_object object;
    nt_backend backend;
    nt_place place;
    unsigned generation; /* a forked child is no member */
    bool has_left;
    nt_group *older; /* among those that this process has not left; the last is the world */
    nt_watch *watch; /* NULL with one rank */

    char nccl_id[NT_GREETING_BYTES];
    void *nccl_communicator; /* these three from the first collective on */
    nt_stream *stream;
    nt_gpu_watch *gpu_watch;

    nt_mpi_handle mpi_communicator;

    nt_tensor *turn;         /* see transfer.h */
    nt_transfer *unfinished; /* newest first; the list holds a reference to each */

    int members[]; /* of a subgroup */
};

/* A group that has met nobody yet, with room for `member_count` members. The caller releases it. */
nt_group *nt_group_allocate(nt_backend backend, const nt_place *place, int member_count);

/* False, with an error, unless the group can be used. */
bool nt_group_ok(const char *op, const nt_group *group);
/* The group's `turn`. Groups on one device share it, and before another device's is used, the graph
 * that has this one runs. So a process begins its transfers in the order of its calls. */
nt_tensor *nt_group_turn(nt_group *group, nt_device device);
/* Moves MPI's transfers along, and finishes those that are done. With `wait`, that is all
 * of them. */
void nt_group_progress(nt_group *group, bool wait);
/* Lets go of the transfers that an error has left unfinished. */
void nt_group_abandon(nt_group *group);

#endif
