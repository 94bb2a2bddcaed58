// matmul_sum_splits: out = bias + the partial sums in args.a, which are [splits, batch, m, n].
// Tiling:  one thread for each run of NEIGHBOURS results.
// Why:     adding in the order of the splits, and not by atomics, makes runs agree bit for bit.
#include "cuda/device/ptx_dependent_launch.cuh"
#include "cuda/matmul/matmul_tile.cuh"

using partial = choose<INTEGER_RESULT, int32_t, sum>::type;

extern "C" __global__ void __launch_bounds__(256) matmul_sum_splits(const nt_matmul_args args) {
    follow_previous_kernel();
    const int64_t count = args.batch * args.m * args.n;
    const int64_t index = ((int64_t)blockIdx.x * 256 + threadIdx.x) * NEIGHBOURS;
    if (index >= count) return;
    sum totals[NEIGHBOURS] = {};
#pragma unroll 8
    for (uint32_t split = 0; split < args.splits; split++) {
        sum values[NEIGHBOURS];
        packet<partial, NEIGHBOURS>::load((const partial *)args.a.data + split * count + index)
            .unpack(values);
#pragma unroll
        for (int i = 0; i < NEIGHBOURS; i++) totals[i] += values[i];
    }
    // The launcher splits only results of fewer than 2^31 elements.
    const uint32_t line = (uint32_t)index / (uint32_t)args.n, rows = (uint32_t)args.m;
    finish<NEIGHBOURS>(args, line / rows, line % rows, index - line * args.n, totals);
}
