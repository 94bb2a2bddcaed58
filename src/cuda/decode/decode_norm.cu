// decode_norm: the norm of each float32 row, rounded for the tensor cores, or added to y if ADDS.
// Tiling:  a block for each row, and RUNS runs of four for each thread.
// Assumes: the block covers the row.
// Why:     a whole step waits for it, so it fetches its parameters early and reads the row once.
#include "cuda/decode/decode_args.h"
#include "cuda/device/team.cuh"

using T = element<DTYPE>;

extern "C" __global__ void __launch_bounds__(NT_DECODE_THREADS)
    decode_norm(const nt_decode_linear_args args) {
    allow_next_kernel();
    const auto each_run = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < RUNS; i++) {
            const int k = (i * NT_DECODE_THREADS + threadIdx.x) * 4;
            if (k < args.k) visit(i, k);
        }
    };
    packet<T, 4> weights[RUNS], biases[RUNS] = {};
    each_run([&](int i, int k) {
        weights[i] = packet<T, 4>::load((const T *)args.norm_weight + k);
        if (args.norm_bias) biases[i] = packet<T, 4>::load((const T *)args.norm_bias + k);
    });
    await_previous_kernel();

    const int64_t row = (int64_t)blockIdx.x * args.k;
    float x[RUNS][4], sum = 0, squares = 0;
    each_run([&](int i, int k) {
        packet<float, 4>::load((const float *)args.x + row + k).unpack(x[i]);
    });
    each_run([&](int i, int) { sum += x[i][0] + x[i][1] + x[i][2] + x[i][3]; });
    const float mean = NORM == NT_DECODE_LAYER_NORM ? combine_along_x(sum) / args.k : 0;
    each_run([&](int i, int) {
#pragma unroll
        for (const float value : x[i]) squares += (value - mean) * (value - mean);
    });
    const float scale = rsqrtf(combine_along_x(squares) / args.k + args.eps);
    each_run([&](int i, int k) {
        float weight[4], bias[4];
        weights[i].unpack(weight), biases[i].unpack(bias);
#pragma unroll
        for (int j = 0; j < 4; j++) {
            x[i][j] = (x[i][j] - mean) * scale * (OFFSET ? 1 + weight[j] : weight[j]) + bias[j];
            if (ADDS) ((float *)args.y)[row + k + j] += x[i][j];
        }
        if (!ADDS) packet<T, 4>::pack(x[i]).store((T *)args.y + row + k);
    });
}
