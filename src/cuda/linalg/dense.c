/* Gives a dense job to our kernel, which works on all matrices at once, or to cuSOLVER, which is
 * faster for each but takes them in turn. */
#include "cuda/linalg/dense.cu"
#include "cuda/linalg/cusolver.h"
#include "cuda/runtime/teams.h"

enum {
    THREAD_VALUES = 64, /* the most of a matrix that one thread always takes */
    BLOCK_VALUES = 48 * 48,
    /* The most that our kernel takes where cuSOLVER is absent. The host is faster beyond. */
    MOST_THREAD_VALUES = 32 * 32,
    MOST_BLOCK_VALUES = 256 * 256,
    LARGEST_TEAM = 512
};

/* The elements that one team works in. */
static int64_t values_of(const nt_dense_job *job) {
    return job->rows * nt_max64(job->columns, job->kind >= NT_DENSE_SOLVE_LU ? 0 : job->width);
}

/* The time of a team grows faster with the size than cuSOLVER's, which a batch must make up for. */
static bool suits_own_kernel(const nt_dense_job *job) {
    const int64_t values = values_of(job);
    if (job->columns == 0) return true;
    if (!nt_dense_is_spectral(job->kind)) return values <= BLOCK_VALUES * job->batch;
    return values <= THREAD_VALUES || (values <= 16 * job->batch && !nt_cusolver_batches(job));
}

static bool uses_cusolver(const nt_dense_job *job) {
    return !suits_own_kernel(job) && nt_cusolver_takes(job);
}

bool nt_cuda_can_factor(const nt_dense_job *job) {
    const int64_t most = nt_dense_is_spectral(job->kind) ? MOST_THREAD_VALUES : MOST_BLOCK_VALUES;
    return suits_own_kernel(job) || values_of(job) <= most || nt_cusolver_takes(job);
}

static int team_for(const nt_dense_job *job) {
    const int64_t values = values_of(job);
    if (nt_dense_is_spectral(job->kind) || values <= THREAD_VALUES) return 1;
    if (job->kind >= NT_DENSE_SOLVE_LU) return job->rows <= 16 ? 1 : job->rows <= 128 ? 32 : 128;
    return values <= 256 ? 32 : values <= BLOCK_VALUES ? 128 : LARGEST_TEAM;
}

static size_t workspace_bytes(const nt_call *call) {
    const nt_dense_job job = nt_dense_job_of(call);
    if (uses_cusolver(&job)) return nt_cusolver_workspace_bytes(call, &job);
    return (size_t)(job.batch * nt_dense_scratch(&job) * job.element_bytes);
}

static void run(const nt_call *call) {
    const nt_dense_job job = nt_dense_job_of(call);
    if (uses_cusolver(&job)) {
        nt_cusolver_run(call, &job);
        return;
    }
    const bool solves = job.kind >= NT_DENSE_SOLVE_LU;
    const nt_dense_arguments args = {job, call->workspace, job.batch * (solves ? job.width : 1)};
    const int team = team_for(&job);
    const nt_cuda_grid grid = {
        .blocks = {team > 1 ? args.tasks : nt_ceil_div(args.tasks, NT_DENSE_LONE_THREADS)},
        .threads = {team > 1 ? team : NT_DENSE_LONE_THREADS}};
    const nt_defines defines =
        NT_DEFINES({"DTYPE", call->in->dtype}, {"KIND", solves ? NT_DENSE_SOLVE_LU : job.kind},
                   {"TEAM", team});
    nt_cuda_launch(call, nt_cuda_kernel(call, "linalg/dense.cu", "dense", defines), grid, &args,
                   sizeof args);
}

const nt_kernel nt_cuda_factor = {.run = run, .workspace_bytes = workspace_bytes};
const nt_kernel nt_cuda_substitute = {.run = run, .workspace_bytes = workspace_bytes};
