// dense: the job KIND of dense_job.h, for many small matrices of DTYPE.
// Tiling:  a team has one matrix, or one right-hand side. With a TEAM of 1 it is a thread, and
//          otherwise a block of that many.
// Why:     matrices stay where they are, since one that is small enough for shared memory also
//          stays in the L1 cache.
#include "dispatch/both/dense_job.h"

enum { NT_DENSE_LONE_THREADS = 64 }; /* of a block, where each has a matrix to itself */

typedef struct {
    nt_dense_job job;
    void *scratch;
    int64_t tasks;
} nt_dense_arguments;

#ifdef __CUDACC_RTC__
using real = element<DTYPE>;
constexpr int TEAM_LANES = TEAM > 1 ? 32 : 1, TEAM_GROUPS = TEAM / TEAM_LANES;
#define TEAM_LANE ((int)threadIdx.x % TEAM_LANES)
#define TEAM_GROUP ((int)threadIdx.x / TEAM_LANES % TEAM_GROUPS)
#define TEAM_SYNC() (TEAM > 1 ? __syncthreads() : (void)0)
#define LANE_SUM(x) warp_sum<TEAM_LANES>(x)
#define LANE_MAX(x) warp_reduce<TEAM_LANES>(x, [](auto a, auto b) { return a > b ? a : b; })
#include "dispatch/both/spectral.h"

extern "C" __global__ void __launch_bounds__(TEAM > 1 ? TEAM : NT_DENSE_LONE_THREADS)
    dense(const nt_dense_arguments args) {
    const int64_t task =
        TEAM > 1 ? blockIdx.x : (int64_t)blockIdx.x * NT_DENSE_LONE_THREADS + threadIdx.x;
    if (task >= args.tasks) return;
    if constexpr (KIND >= NT_DENSE_SOLVE_LU) {
        const nt_dense_job one = nt_dense_job_at(args.job, task / args.job.width);
        solve_column(&one, task % args.job.width);
    } else {
        const nt_dense_job one = nt_dense_job_at(args.job, task);
        *one.status = factor_matrix(&one, (nt_dense_kind)KIND,
                                    (real *)args.scratch + task * nt_dense_scratch(&one));
    }
}
#endif
