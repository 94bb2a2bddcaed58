/* grid_sample. The corners of a run of points are found once, and then serve every channel. */
#include "dispatch/attrs/grid.h"

#include "cpu/generic_math.h"
#include "cpu/parallel.h"
#include "cpu/vector/real.h"
#include "dispatch/both/grid.h"

enum { RUN = 2048, MOST_CORNERS = 64, CHANNELS_OF_TASK = 16 };

/* Each is [corners, RUN]. */
typedef struct {
    real *weights;
    int32_t *offsets;
    int corners;
    int64_t count;
} run;

static size_t run_bytes(const nt_grid_job *job) {
    return (size_t)NT_GRID_CORNERS(job->rank, job->attrs.taps) * RUN *
           (sizeof(real) + sizeof(int32_t));
}

static run find_run(const nt_grid_job *job, int64_t item, int64_t first, void *scratch) {
    const int taps = job->attrs.taps, corners = NT_GRID_CORNERS(job->rank, taps);
    const run r = {scratch, (int32_t *)((real *)scratch + (int64_t)corners * RUN), corners,
                   nt_min64(RUN, job->points - first)};
    for (int64_t p = 0; p < r.count; p++) {
        int32_t offsets[MOST_CORNERS];
        real weights[MOST_CORNERS];
        const int64_t point = item * job->points + first + p;
        if (job->rank == 2 && taps == 2) nt_grid_corners(job, 2, 2, point, -1, offsets, weights);
        else nt_grid_corners(job, job->rank, taps, point, -1, offsets, weights);
        for (int64_t i = 0; i < corners; i++)
            r.offsets[i * RUN + p] = offsets[i], r.weights[i * RUN + p] = weights[i];
    }
    return r;
}

/* sums += factors times the pixels of one corner. */
static void add_corner(real *restrict sums, const real *factors, const real *x,
                       const int32_t *offsets, int64_t count) {
    NT_VECTOR_LOOP
    for (int64_t p = 0; p < count; p++) {
        const real value = x[offsets[p] < 0 ? 0 : offsets[p]];
        sums[p] += factors[p] * (offsets[p] < 0 ? 0 : value);
    }
}

/* A task is a run of one image's points. It gives y, or else the gradient of the grid. */
static void read_runs(const void *context, nt_share share) {
    const nt_grid_job *job = context;
    const int64_t runs = nt_ceil_div(job->points, RUN);
    for (int64_t task = share.begin; task < share.end; task++) {
        const int64_t item = task / runs, first = task % runs * RUN;
        const run r = find_run(job, item, first, share.scratch);
        real *sums = r.weights; /* for the gradient, which has no use for the weights */
        if (job->dgrid) memset(sums, 0, (size_t)r.corners * RUN * sizeof(real));
        for (int64_t plane = item * job->channels; plane < (item + 1) * job->channels; plane++) {
            const real *x = (const real *)job->x + plane * job->pixels;
            real *y = (real *)job->y + plane * job->points + first;
            if (!job->dgrid) memset(y, 0, (size_t)r.count * sizeof(real));
            for (int64_t at = 0; at < (int64_t)r.corners * RUN; at += RUN)
                add_corner(job->dgrid ? sums + at : y, job->dgrid ? y : r.weights + at, x,
                           r.offsets + at, r.count);
        }
        for (int64_t p = 0; job->dgrid && p < r.count; p++) {
            int32_t offsets[MOST_CORNERS];
            real own[MOST_CORNERS], weights[MOST_CORNERS];
            for (int64_t i = 0; i < r.corners; i++) own[i] = sums[i * RUN + p];
            nt_write_grid_gradient(job, job->rank, job->attrs.taps, item * job->points + first + p,
                                   own, offsets, weights);
        }
    }
}

static void read_all(const nt_grid_job *job) {
    const int64_t cost = nt_min64(RUN, job->points) * (job->channels + 8) * 8;
    nt_parallel_for((nt_work){job->batch * nt_ceil_div(job->points, RUN), cost, run_bytes(job)},
                    read_runs, job);
}

/* A task is some channels of one image, which no other task writes to. */
static void spread_channels(const void *context, nt_share share) {
    const nt_grid_job *job = context;
    const int64_t groups = nt_ceil_div(job->channels, CHANNELS_OF_TASK);
    for (int64_t task = share.begin; task < share.end; task++) {
        const int64_t item = task / groups, channel = task % groups * CHANNELS_OF_TASK;
        const int64_t begin = item * job->channels + channel,
                      end = begin + nt_min64(CHANNELS_OF_TASK, job->channels - channel);
        memset((real *)job->dx + begin * job->pixels, 0,
               (size_t)((end - begin) * job->pixels) * sizeof(real));
        for (int64_t first = 0; first < job->points; first += RUN) {
            const run r = find_run(job, item, first, share.scratch);
            for (int64_t plane = begin; plane < end; plane++) {
                real *dx = (real *)job->dx + plane * job->pixels;
                const real *dy = (const real *)job->y + plane * job->points + first;
                for (int64_t at = 0; at < (int64_t)r.corners * RUN; at += RUN)
                    for (int64_t p = 0; p < r.count; p++)
                        if (r.offsets[at + p] >= 0)
                            dx[r.offsets[at + p]] += r.weights[at + p] * dy[p];
            }
        }
    }
}

void NT_VARIANT(nt_cpu_grid_sample)(const nt_call *call) {
    const nt_grid_job job = nt_grid_job_of(call);
    read_all(&job);
}

void NT_VARIANT(nt_cpu_grid_sample_backward)(const nt_call *call) {
    const nt_grid_job job = nt_grid_job_of(call);
    const nt_work work = {job.batch * nt_ceil_div(job.channels, CHANNELS_OF_TASK),
                          (job.pixels + 8 * job.points) * CHANNELS_OF_TASK, run_bytes(&job)};
    if (job.dx) nt_parallel_for(work, spread_channels, &job);
    if (job.dgrid) read_all(&job);
}

NT_CPU_KERNEL(grid_sample, NT_FLOAT_VARIANT, call->in->dtype)
NT_CPU_KERNEL(grid_sample_backward, NT_FLOAT_VARIANT, call->in->dtype)
