#include "dist/place.h"

#include <stdio.h>
#include <string.h>

#include "base/compiler.h"
#include "base/system.h"

#define DEFAULT_TIMEOUT_SECONDS 600
#define MAX_RANKS 65536

typedef struct {
    const char *rank, *size, *local_rank, *local_size;
} launcher;

/* Ours and torchrun, MPICH, Open MPI, and Slurm's srun, which may have started any of the others.
 */
static const launcher launchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"},
};

int nt_local_rank(void) {
    for (int i = 0; i < NT_COUNT_OF(launchers); i++)
        if (nt_env(launchers[i].local_rank)) return (int)nt_env_integer(launchers[i].local_rank, 0);
    return 0;
}

static bool find_rank(nt_place *place, const nt_group_options *options) {
    int64_t rank = options->rank, size = options->size;
    for (int i = 0; size == 0 && i < NT_COUNT_OF(launchers); i++) {
        if (!nt_env(launchers[i].size)) continue;
        size = nt_env_integer(launchers[i].size, -1);
        rank = nt_env_integer(launchers[i].rank, size == 1 ? 0 : -1);
        if (size < 1 || rank < 0)
            return nt_fail(NT_ERROR_VALUE, "init_process_group: set both %s and %s, to numbers",
                           launchers[i].rank, launchers[i].size);
    }
    size = size ? size : 1;
    if (rank < 0 || rank >= size || size > MAX_RANKS)
        return nt_fail(
            NT_ERROR_VALUE,
            "init_process_group: got rank %lld of %lld; ranks count from 0, and there may be %d",
            (long long)rank, (long long)size, MAX_RANKS);
    place->rank = (int)rank;
    place->size = (int)size;
    return true;
}

bool nt_find_place(nt_place *place, const nt_group_options *options) {
    *place = (nt_place){0};
    if (!find_rank(place, options)) return false;
    const char *address = options->address ? options->address : nt_env("MASTER_ADDR");
    place->one_machine = address && (!strcmp(address, "localhost") || !strncmp(address, "127.", 4));
    for (int i = 0; i < NT_COUNT_OF(launchers); i++)
        place->one_machine |= nt_env_integer(launchers[i].local_size, 0) == place->size;
    if (place->one_machine) address = "127.0.0.1";
    snprintf(place->address, sizeof place->address, "%s", address ? address : "");
    const int64_t port = options->port ? options->port : nt_env_integer("MASTER_PORT", 0);
    if (port < 0 || port > 65534)
        return nt_fail(NT_ERROR_VALUE, "init_process_group: got port %lld; pass one up to 65534",
                       (long long)port);
    place->port = port ? (int)port + 1 : 0; /* torchrun itself listens on MASTER_PORT */
    place->has_mpi_launcher = nt_env("PMI_FD") || nt_env("PMI_PORT");
    place->timeout_seconds =
        options->timeout_seconds > 0
            ? options->timeout_seconds
            : (double)nt_env_integer("NOVATORCH_RANK_TIMEOUT", DEFAULT_TIMEOUT_SECONDS);
    return true;
}
