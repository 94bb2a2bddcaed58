/* Joining and leaving a process group. */
#include "dist/group.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "tensor/tensor.h"

#define DEFAULT_PORT 29501 /* after PyTorch's default MASTER_PORT */

static nt_group *newest;

static void stop_watching(nt_group *group) {
    nt_gpu_watch_stop(group->gpu_watch);
    if (group->watch) nt_watch_stop(group->watch);
    group->gpu_watch = NULL;
    group->watch = NULL;
}

/* A program that ends without leaving has not died. The GPU may be gone by now, so leave it be. */
static void say_goodbye(void) {
    for (nt_group *group = newest; group; group = group->older)
        if (group->generation == nt_fork_generation()) stop_watching(group);
}

static void strike_off(nt_group *group) {
    group->has_left = true;
    nt_group **link = &newest;
    while (*link != group) link = &(*link)->older;
    *link = group->older;
}

void nt_group_leave(nt_group *group) {
    if (group && !group->has_left && group->generation != nt_fork_generation()) strike_off(group);
    if (!group || group->has_left) return;
    while (!group->older && newest != group) nt_group_leave(newest);
    nt_saved_error earlier;
    nt_error_set_aside(&earlier);
    nt_group_progress(group, true);
    if (group->stream) nt_stream_synchronize(group->stream);
    nt_group_abandon(group);
    /* The goodbye comes first, since NCCL may wait for ranks that wait for this one. */
    stop_watching(group);
    if (group->nccl_communicator) nt_nccl_close(group->nccl_communicator);
    if (group->older && group->mpi_communicator) nt_mpi_close(group->mpi_communicator);
    strike_off(group);
    if (earlier.kind) nt_error_put_back(&earlier);
}

static void destroy(void *object) {
    nt_group *group = object;
    nt_saved_error earlier;
    nt_error_set_aside(&earlier);
    nt_group_leave(group);
    nt_error_put_back(&earlier);
    nt_release(group->stream);
    nt_release(group->turn);
    free(group);
}

static int listen_for_ranks(nt_place *place) {
    const int wanted = place->port, listener = nt_socket_listen(place->one_machine, &place->port);
    if (listener == NT_NO_SOCKET)
        nt_fail(NT_ERROR_IO,
                "init_process_group: cannot listen on port %d, the one after MASTER_PORT (%s); "
                "choose another",
                wanted, strerror(errno));
    return listener;
}

/* Returns rank 0's listening socket. Under mpiexec, MPI can tell the others where that is. */
static int agree_on_address(nt_place *place) {
    const bool ask_mpi = place->mpi_launcher && !(place->port && place->address[0]);
    if (!ask_mpi && !place->address[0])
        nt_fail(NT_ERROR_VALUE,
                "init_process_group: set MASTER_ADDR to the address of rank 0's machine");
    if (!ask_mpi && !place->port) place->port = DEFAULT_PORT;
    if (nt_failed() || (ask_mpi && !nt_mpi_open(place))) return NT_NO_SOCKET;
    const int listener = place->rank == 0 ? listen_for_ranks(place) : NT_NO_SOCKET;
    if (ask_mpi && !nt_failed()) {
        if (!place->address[0]) nt_host_name(place->address);
        nt_mpi_share(place->address, sizeof place->address);
        nt_mpi_share(&place->port, sizeof place->port);
    }
    return listener;
}

static void meet(nt_group *group) {
    nt_place *place = &group->place;
    const bool on_mpi = group->backend == NT_BACKEND_MPI;
    if (NT_ON_WINDOWS)
        nt_fail(NT_ERROR_UNSUPPORTED,
                "init_process_group: this is rank %d of %d, but on Windows a group has one rank, "
                "since NCCL and MPICH need Linux; use WSL 2",
                place->rank, place->size);
    if (on_mpi && !place->mpi_launcher)
        nt_fail(NT_ERROR_RUNTIME,
                "init_process_group: this is rank %d of %d, but a CPU group runs on MPI and no "
                "MPI launcher started it; use `novatorch run --nproc %d`, mpirun or "
                "`srun --mpi=pmi2`, or from Python set MASTER_ADDR",
                place->rank, place->size, place->size);
    if (nt_failed() || (!on_mpi && !nt_nccl_open(place, group->nccl_id))) return;
    const int listener = agree_on_address(place);
    /* The ranks meet before MPI starts, where they can, because MPI would wait for ever. */
    if (!nt_failed()) group->watch = nt_watch_start(place, listener, group->nccl_id);
    nt_socket_close(listener);
    if (!nt_failed() && on_mpi && nt_mpi_open(place)) group->mpi_communicator = nt_mpi_world();
    atexit(say_goodbye); /* again each time, so that it runs before MPI's own, which waits */
}

nt_group *nt_group_allocate(nt_backend backend, const nt_place *place, int member_count) {
    nt_group *group = nt_object_new(sizeof *group + (size_t)member_count * sizeof(int), destroy);
    if (!group) return NULL;
    group->backend = backend;
    group->place = *place;
    group->generation = nt_fork_generation();
    group->older = newest;
    return newest = group;
}

nt_group *nt_group_new(const nt_group_options *options) {
    nt_startup();
    if (newest) nt_fail(NT_ERROR_VALUE, "init_process_group: this process is in a group already");
    nt_place place;
    if (nt_failed() || !nt_find_place(&place, options ? options : &(nt_group_options){0}))
        return NULL;
    nt_group *group = nt_group_allocate(options ? options->backend : NT_BACKEND_MPI, &place, 0);
    if (!group) return NULL;
    if (place.size > 1) meet(group);
    if (!nt_failed()) return nt_scope_adopt(group);
    nt_release(group);
    return NULL;
}

bool nt_group_ok(const char *op, const nt_group *group) {
    if (!group || group->has_left)
        nt_fail(NT_ERROR_VALUE, "%s: there is no process group, or it was left", op);
    else if (group->generation != nt_fork_generation())
        nt_fail(NT_ERROR_RUNTIME,
                "%s: a forked child, such as a DataLoader's worker, is not in the group", op);
    else if (group->place.rank < 0)
        nt_fail(NT_ERROR_VALUE, "%s: this rank is not in the group", op);
    return !nt_failed();
}

nt_tensor *nt_group_turn(nt_group *group, nt_device device) {
    for (const nt_group *other = newest; other; other = other->older) {
        if (!other->turn) continue;
        if (!nt_same_device(nt_device_of(other->turn), device))
            nt_storage_settle(other->turn->storage, true, "a collective began on another device");
        else if (!group->turn) group->turn = nt_retain(other->turn);
    }
    if (group->turn) return group->turn;
    const nt_scope scope = nt_scope_begin();
    group->turn = nt_retain(nt_empty(NT_SHAPE(1), (nt_options){NT_UINT8, device}));
    if (group->turn) nt_storage_settle(group->turn->storage, true, "a group was first used");
    nt_scope_end(scope);
    return group->turn;
}

int nt_group_rank(const nt_group *group) { return group ? group->place.rank : 0; }
int nt_group_size(const nt_group *group) { return group ? group->place.size : 0; }
