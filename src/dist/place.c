#include "dist/place.h"

#include <stdio.h>
#include <string.h>

#include "base/compiler.h"
#include "base/system.h"

#define DEFAULT_TIMEOUT_SECONDS 600
#define MAX_RANKS 65536
/* Jobs of Slurm that share a machine get ports of their own, below those that Linux hands out. */
#define FIRST_SLURM_PORT 20000
#define SLURM_PORTS 9000
#define PORTS_FOR_EACH_JOB 16

typedef struct {
    const char *rank, *size, *local_rank, *local_size;
} launcher;

/* Ours and torchrun, MPICH, Open MPI, and Slurm's srun, which may have started any of
 * the others. */
enum { MPICH = 1, SLURM = 3 };
static const launcher launchers[] = {
    {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"},
};

/* `srun -n 4 --pty bash` sets the variables of rank 0 of 4, but only that shell runs. A step that
 * is started from the shell inherits SLURM_PTY_PORT, and its tasks have no terminal. */
static bool is_in_sruns_shell(void) {
    if (!nt_env("SLURM_PTY_PORT") || nt_env_integer("SLURM_PROCID", 0) != 0) return false;
    char path[64];
    snprintf(path, sizeof path, "/proc/%lld/stat", (long long)nt_env_integer("SLURM_TASK_PID", 0));
    FILE *status = fopen(path, "r");
    char terminal[16] = "";
    if (status && fscanf(status, "%*s (%*[^)]) %*s %*s %*s %*s %15s", terminal) != 1)
        terminal[0] = '\0';
    if (status) fclose(status);
    return strcmp(terminal, "0") != 0;
}

/* With --mpi=pmi2, srun sets PMI's rank and size too, but not MPICH's local ones. */
static bool is_srun(const launcher *by) {
    return by == &launchers[SLURM] || (by == &launchers[MPICH] && !nt_env(by->local_size));
}

/* The first that has set its size; NULL if none has. */
static const launcher *launcher_at_work(void) {
    for (const launcher *by = launchers; by < launchers + NT_COUNT_OF(launchers); by++)
        if (nt_env(by->size) && !(is_srun(by) && is_in_sruns_shell())) return by;
    return NULL;
}

int nt_world_rank(void) {
    const launcher *by = launcher_at_work();
    return by ? (int)nt_env_integer(by->rank, 0) : 0;
}

int nt_world_size(void) {
    const launcher *by = launcher_at_work();
    return by ? (int)nt_env_integer(by->size, 1) : 1;
}

int nt_local_rank(void) {
    for (int i = 0; i < NT_COUNT_OF(launchers); i++)
        if (nt_env(launchers[i].local_rank)) return (int)nt_env_integer(launchers[i].local_rank, 0);
    return 0;
}

int nt_local_gpu(void) {
    for (int i = 0; i < SLURM; i++)
        if (nt_env(launchers[i].local_size)) return nt_local_rank();
    const char *visible = nt_env("CUDA_VISIBLE_DEVICES");
    const bool has_its_own = nt_env("SLURM_GPUS_PER_TASK") || (visible && !strchr(visible, ','));
    return nt_env("SLURM_LOCALID") && has_its_own ? 0 : nt_local_rank();
}

static bool find_rank(nt_place *place, const nt_group_options *options) {
    int64_t rank = options->rank, size = options->size;
    const launcher *by = size == 0 ? launcher_at_work() : NULL;
    if (by) {
        size = nt_env_integer(by->size, -1);
        rank = nt_env_integer(by->rank, size == 1 ? 0 : -1);
        if (size < 1 || rank < 0)
            return nt_fail(NT_ERROR_VALUE, "init_process_group: set both %s and %s, to numbers",
                           by->rank, by->size);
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

/* Of a list such as "gpu[03-05,9]-ib,login", the first name: "gpu03-ib". */
static void first_host(const char *list, char name[NT_HOST_NAME_BYTES]) {
    size_t length = 0;
    bool in_brackets = false, skips = false;
    for (; *list && (in_brackets || *list != ',') && length + 1 < NT_HOST_NAME_BYTES; list++) {
        if (*list == '[' || *list == ']') in_brackets = *list == '[';
        skips = in_brackets && (skips || *list == '-' || *list == ',');
        if (!skips && *list != '[' && *list != ']') name[length++] = *list;
    }
    name[length] = '\0';
}

/* Where srun itself started the ranks, rank 0 is on the step's first machine. */
static void complete_from_slurm(nt_place *place) {
    const char *hosts = nt_env("SLURM_STEP_NODELIST");
    if (!hosts || is_in_sruns_shell() || nt_env_integer("SLURM_STEP_NUM_TASKS", 0) != place->size ||
        nt_env("MPI_LOCALNRANKS") || nt_env("OMPI_COMM_WORLD_SIZE"))
        return;
    if (!place->address[0]) first_host(hosts, place->address);
    const uint64_t step = (uint64_t)nt_env_integer("SLURM_JOB_ID", 0) * PORTS_FOR_EACH_JOB +
                          (uint64_t)nt_env_integer("SLURM_STEP_ID", 0);
    if (!place->port) place->port = FIRST_SLURM_PORT + (int)(step % SLURM_PORTS);
}

/* The word of the launcher that started these ranks counts most: the first of several machines may
 * well be given its own address as a loopback one. */
static bool is_one_machine(const char *address, int size) {
    for (const launcher *by = launchers; by < launchers + NT_COUNT_OF(launchers); by++)
        if (nt_env(by->local_size) && nt_env_integer(by->size, size) == size)
            return nt_env_integer(by->local_size, 0) == size;
    return address && (!strcmp(address, "localhost") || !strncmp(address, "127.", 4));
}

static nt_mpi_launcher mpi_launcher(void) {
    if (nt_env("PMI_FD") || nt_env("PMI_PORT")) return NT_MPICH_LAUNCHER;
    return nt_env("PMIX_RANK") ? NT_OPEN_MPI_LAUNCHER : NT_NO_MPI_LAUNCHER;
}

bool nt_find_place(nt_place *place, const nt_group_options *options) {
    *place = (nt_place){0};
    if (!find_rank(place, options)) return false;
    const char *address = options->address ? options->address : nt_env("MASTER_ADDR");
    place->one_machine = is_one_machine(address, place->size);
    if (place->one_machine) address = "127.0.0.1";
    snprintf(place->address, sizeof place->address, "%s", address ? address : "");
    const int64_t port = options->port ? options->port : nt_env_integer("MASTER_PORT", 0);
    if (port < 0 || port > 65534)
        return nt_fail(NT_ERROR_VALUE, "init_process_group: got port %lld; pass one up to 65534",
                       (long long)port);
    place->port = port ? (int)port + 1 : 0; /* torchrun itself listens on MASTER_PORT */
    complete_from_slurm(place);
    place->mpi_launcher = mpi_launcher();
    place->timeout_seconds =
        options->timeout_seconds > 0
            ? options->timeout_seconds
            : (double)nt_env_integer("NOVATORCH_RANK_TIMEOUT", DEFAULT_TIMEOUT_SECONDS);
    return true;
}
