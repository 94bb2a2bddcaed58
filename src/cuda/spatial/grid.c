/* Launches grid_sample and its backward. */
#include "dispatch/attrs/grid.h"

#include "base/compiler.h"
#include "cuda/runtime/launch.h"
#include "cuda/spatial/grid.cu"

enum { LEAST_GROUP = 16, MOST_GROUPS = 4096 };

static void launch(const nt_call *call, const char *entry, nt_grid_job job, int64_t threads,
                   bool splits_channels) {
    if (threads == 0) return;
    const int64_t group =
        nt_max64(LEAST_GROUP, nt_ceil_div(job.channels, splits_channels ? MOST_GROUPS : 1));
    const nt_grid_arguments args = {job, group};
    const nt_defines defines =
        NT_DEFINES({"DTYPE", call->in->dtype}, {"RANK", job.rank}, {"TAPS", job.attrs.taps});
    const nt_cuda_grid grid = {
        .blocks = {nt_ceil_div(threads, NT_GRID_THREADS), nt_ceil_div(job.channels, group)},
        .threads = {NT_GRID_THREADS}};
    nt_cuda_launch(call, nt_cuda_kernel(call, "spatial/grid.cu", entry, defines), grid, &args,
                   sizeof args);
}

static void forward(const nt_call *call) {
    const nt_grid_job job = nt_grid_job_of(call);
    launch(call, "grid_sample", job, job.batch * job.points, true);
}

static void backward(const nt_call *call) {
    nt_grid_job job = nt_grid_job_of(call);
    if (job.dx)
        nt_cuda_zero(call, job.dx,
                     (size_t)nt_array_count(call->out) * nt_dtype_size(call->out->dtype));
    if (job.dx && nt_flag_get(NT_FLAG_DETERMINISTIC)) {
        launch(call, "grid_spread_in_order", job, job.batch * job.channels, false);
        job.dx = NULL;
    }
    if (job.dx || job.dgrid)
        launch(call, "grid_sample_backward", job, job.batch * job.points, !job.dgrid);
}

const nt_kernel nt_cuda_grid_sample = {.run = forward};
const nt_kernel nt_cuda_grid_sample_backward = {.run = backward};
