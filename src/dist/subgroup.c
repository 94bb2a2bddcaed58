/* Groups of some of the ranks. Each has its own communicator, and its own watch, for which its
 * members meet at its first rank. */
#include <errno.h>
#include <string.h>

#include "base/map.h"
#include "dist/group.h"
#include "novatorch/novatorch.h"
#include "tensor/layout.h"

/* What each rank of the world tells the others. */
typedef struct {
    uint64_t request_digest;
    int port; /* where the subgroup's first rank listens */
    char address[NT_HOST_NAME_BYTES];
} notice;

static bool request_ok(const nt_group *world, nt_ints ranks, nt_backend backend) {
    if (!nt_group_ok("new_group", world)) return false;
    if (world->older) return nt_fail(NT_ERROR_VALUE, "new_group: pass the group of all ranks");
    if (backend != NT_BACKEND_NCCL && backend != world->backend)
        return nt_fail(NT_ERROR_VALUE, "new_group: a world on NCCL has only NCCL subgroups");
    const int size = world->place.size;
    bool *is_taken = nt_scope_alloc((size_t)size, sizeof *is_taken);
    int valid = 0;
    for (; is_taken && valid < ranks.count; valid++) {
        const int64_t rank = ranks.items[valid];
        if (rank < 0 || rank >= size || is_taken[rank]) break;
        is_taken[rank] = true;
    }
    return (valid > 0 && valid == ranks.count) ||
           nt_fail(NT_ERROR_VALUE, "new_group: got ranks %s; pass some from 0 to %d, each once",
                   nt_ints_text(ranks).str, size - 1);
}

/* The notices of all ranks, in the current scope. */
static const notice *exchange(nt_group *world, const notice *own) {
    const nt_options bytes = {NT_UINT8, NT_CPU};
    nt_tensor *all = nt_empty(NT_SHAPE(world->place.size, sizeof *own), bytes);
    nt_transfer_wait(nt_all_gather(world, all, nt_from_data(own, NT_SHAPE(sizeof *own), bytes)));
    const notice *notices = nt_failed() ? NULL : nt_data(all);
    for (int rank = 1; notices && rank < world->place.size; rank++)
        if (notices[rank].request_digest != notices[0].request_digest)
            return nt_fail(NT_ERROR_VALUE,
                           "new_group: ranks 0 and %d asked for different groups; every rank "
                           "must make every group, in the same order, even those that it is not in",
                           rank);
    return notices;
}

static void meet(nt_group *group, nt_group *world, uint64_t request_digest) {
    nt_place *place = &group->place;
    const bool has_company = place->rank >= 0 && place->size > 1;
    if (has_company && group->backend == NT_BACKEND_NCCL && !nt_nccl_open(place, group->nccl_id))
        return;
    notice own;
    memset(&own, 0, sizeof own);
    own.request_digest = request_digest;
    int listener = NT_NO_SOCKET;
    if (has_company && place->rank == 0) {
        nt_watch_own_address(world->watch, own.address);
        if ((listener = nt_socket_listen(place->one_machine, &own.port)) == NT_NO_SOCKET)
            nt_fail(NT_ERROR_IO, "new_group: cannot listen on a port (%s)", strerror(errno));
    }
    const notice *notices = exchange(world, &own);
    if (notices && group->backend == NT_BACKEND_MPI)
        group->mpi_communicator = nt_mpi_split(place->rank);
    if (notices && has_company && !nt_failed()) {
        const notice *first = &notices[group->members[0]];
        place->port = first->port;
        if (first->address[0]) memcpy(place->address, first->address, sizeof place->address - 1);
        group->watch = nt_watch_start(place, listener, group->nccl_id);
    }
    nt_socket_close(listener);
}

nt_group *nt_subgroup_new(nt_group *world, nt_ints ranks, nt_backend backend,
                          double timeout_seconds) {
    const nt_scope scope = nt_scope_begin();
    nt_group *group = request_ok(world, ranks, backend)
                          ? nt_scope_adopt(nt_group_allocate(backend, &world->place, ranks.count))
                          : NULL;
    if (!group) return nt_scope_end_keeping(scope, NULL);
    nt_place *place = &group->place;
    place->members = group->members;
    place->size = ranks.count;
    place->rank = -1;
    for (int i = 0; i < ranks.count; i++) {
        group->members[i] = (int)ranks.items[i];
        if (group->members[i] == world->place.rank) place->rank = i;
    }
    if (timeout_seconds > 0) place->timeout_seconds = timeout_seconds;
    if (world->place.size > 1)
        meet(group, world, nt_hash(group->members, (size_t)ranks.count * sizeof(int), backend));
    return nt_scope_end_keeping(scope, nt_failed() ? NULL : group);
}
