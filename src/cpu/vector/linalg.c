/* Factorisations and solvers. A thread takes whole matrices, or whole right-hand sides, through
 * LAPACK where that pays and otherwise through the plain algorithms. */
#include "dispatch/attrs/linalg.h"

#include "cpu/generic_math.h"
#include "cpu/lapack.h"
#include "cpu/parallel.h"
#include "cpu/vector/real.h"

enum { TEAM_LANES = 1, TEAM_GROUPS = 1, TEAM_LANE = 0, TEAM_GROUP = 0 };
#define TEAM_SYNC() ((void)0)
#define LANE_SUM(x) (x)
#define LANE_MAX(x) (x)
#include "dispatch/both/spectral.h"

typedef struct {
    nt_dense_job job;
    bool has_lapack;
} work;

static void run_matrices(const void *context, nt_share share) {
    const work *w = context;
    for (int64_t i = share.begin; i < share.end; i++) {
        const nt_dense_job one = nt_dense_job_at(w->job, i);
        if (w->has_lapack && nt_lapack_run(&one)) continue;
        if (one.status) *one.status = factor_matrix(&one, one.kind, share.scratch);
        for (int64_t j = 0; !one.status && j < one.width; j++) solve_column(&one, j);
    }
}

void NT_VARIANT(nt_cpu_factor)(const nt_call *call) {
    work w = {.job = nt_dense_job_of(call)};
    const nt_dense_job *job = &w.job;
    if (nt_dtype_is_complex(call->in->dtype)) {
        nt_lapack_run_complex(job);
        return;
    }
    const int64_t cost = job->rows * job->columns * (job->columns + job->width) /
                         (nt_dense_is_spectral(job->kind) ? 1 : 16);
    w.has_lapack = nt_lapack_begin(job);
    nt_parallel_for(
        (nt_work){job->batch, cost + 64, (size_t)(nt_dense_scratch(job) + 1) * sizeof(real)},
        run_matrices, &w);
    if (w.has_lapack) nt_lapack_end();
}

void NT_VARIANT(nt_cpu_substitute)(const nt_call *call) { NT_VARIANT(nt_cpu_factor)(call); }

NT_CPU_KERNEL(factor, NT_FLOAT_VARIANT, call->in->dtype)
NT_CPU_KERNEL(substitute, NT_FLOAT_VARIANT, call->in->dtype)
