// grid_sample and its backward, for images of DTYPE with RANK axes and TAPS taps along each.
// Tiling:  a thread finds the corners of one point, and takes them through a group of channels.
//          grid_spread_in_order gives a thread a whole plane instead, and needs no atomic addition.
// Assumes: dx starts as zeros. For dgrid, one group has all channels.
#include "dispatch/both/grid_job.h"

enum { NT_GRID_THREADS = 128 };

typedef struct {
    nt_grid_job job;
    int64_t group; /* the channels of a thread; blockIdx.y counts the groups */
} nt_grid_arguments;

#ifdef __CUDACC_RTC__
using real = element<DTYPE>;
#include "dispatch/both/grid.h"

constexpr int CORNERS = NT_GRID_CORNERS(RANK, TAPS);

NT_DEVICE int64_t thread_index() { return (int64_t)blockIdx.x * NT_GRID_THREADS + threadIdx.x; }

// Calls visit(start of the plane in x, position in y) for each of the thread's channels.
template <class F> NT_DEVICE void for_each_channel(const nt_grid_arguments &args, F visit) {
    const nt_grid_job &job = args.job;
    const int64_t item = thread_index() / job.points, point = thread_index() - item * job.points;
    const int64_t first = blockIdx.y * args.group,
                  end = first + args.group < job.channels ? first + args.group : job.channels;
#pragma unroll(CORNERS > 8 ? 1 : 4)
    for (int64_t plane = item * job.channels + first; plane < item * job.channels + end; plane++)
        visit(plane * job.pixels, plane * job.points + point);
}

NT_DEVICE real pixel_at(const nt_grid_job &job, int64_t start, int32_t offset) {
    return offset < 0 ? 0 : __ldg((const real *)job.x + start + offset);
}

extern "C" __global__ void __launch_bounds__(NT_GRID_THREADS)
    grid_sample(const __grid_constant__ nt_grid_arguments args) {
    const nt_grid_job &job = args.job;
    if (thread_index() >= job.batch * job.points) return;
    int32_t offsets[CORNERS];
    real weights[CORNERS];
    nt_grid_corners(&job, RANK, TAPS, thread_index(), -1, offsets, weights);
    for_each_channel(args, [&](int64_t start, int64_t at) {
        real sum = 0;
#pragma unroll
        for (int i = 0; i < CORNERS; i++) sum += weights[i] * pixel_at(job, start, offsets[i]);
        ((real *)job.y)[at] = sum;
    });
}

extern "C" __global__ void __launch_bounds__(NT_GRID_THREADS)
    grid_sample_backward(const __grid_constant__ nt_grid_arguments args) {
    const nt_grid_job &job = args.job;
    if (thread_index() >= job.batch * job.points) return;
    int32_t offsets[CORNERS];
    real weights[CORNERS], sums[CORNERS] = {};
    nt_grid_corners(&job, RANK, TAPS, thread_index(), -1, offsets, weights);
    for_each_channel(args, [&](int64_t start, int64_t at) {
        const real dy = __ldg((const real *)job.y + at);
#pragma unroll
        for (int i = 0; i < CORNERS; i++)
            if (job.dgrid) sums[i] += dy * pixel_at(job, start, offsets[i]);
#pragma unroll
        for (int i = 0; i < CORNERS; i++)
            if (job.dx && offsets[i] >= 0)
                atomicAdd((real *)job.dx + start + offsets[i], dy * weights[i]);
    });
    if (job.dgrid) nt_write_grid_gradient(&job, RANK, TAPS, thread_index(), sums, offsets, weights);
}

extern "C" __global__ void __launch_bounds__(NT_GRID_THREADS)
    grid_spread_in_order(const __grid_constant__ nt_grid_arguments args) {
    const nt_grid_job &job = args.job;
    const int64_t plane = thread_index();
    if (plane >= job.batch * job.channels) return;
    for (int64_t point = 0; point < job.points; point++) {
        int32_t offsets[CORNERS];
        real weights[CORNERS];
        nt_grid_corners(&job, RANK, TAPS, plane / job.channels * job.points + point, -1, offsets,
                        weights);
        const real dy = ((const real *)job.y)[plane * job.points + point];
#pragma unroll
        for (int i = 0; i < CORNERS; i++)
            if (offsets[i] >= 0)
                ((real *)job.dx)[plane * job.pixels + offsets[i]] += dy * weights[i];
    }
}
#endif
