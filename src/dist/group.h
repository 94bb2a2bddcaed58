/* The inside of a process group. */
#ifndef NT_DIST_GROUP_H
#define NT_DIST_GROUP_H

#include "dist/transport.h"

struct nt_group {
    nt_object object;
    nt_backend backend;
    nt_place place;
    unsigned generation; /* a forked child is no member */
    bool has_left;
    nt_watch *watch; /* NULL with one rank */
    char nccl_id[NT_GREETING_BYTES];
    void *communicator;
    nt_stream *stream;       /* NCCL's, from the first collective on */
    nt_transfer *unfinished; /* MPI's, newest first; the list holds a reference to each */
};

/* False, with an error, unless the group can be used. */
bool nt_group_ok(const char *op, const nt_group *group);
/* Moves MPI's transfers along, and finishes those that are done. With `wait`, that is all of them.
 */
void nt_group_progress(nt_group *group, bool wait);

#endif
