// round_rows: each row as float8_e4m3fn, scaled so that its largest magnitude becomes 448.
// Tiling:  a block for each row, and RUNS runs of eight for each thread.
// Assumes: the block covers the row.
#include "cuda/decode/decode_args.h"
#include "cuda/device/team.cuh"

using T = element<DTYPE>;
constexpr int RUN = NT_DECODE_RUN;

extern "C" __global__ void __launch_bounds__(NT_DECODE_THREADS)
    round_rows(const nt_round_rows_args args) {
    follow_previous_kernel();
    const int64_t row = (int64_t)blockIdx.x * args.k;
    const auto start_of = [](int i) { return (i * NT_DECODE_THREADS + (int)threadIdx.x) * RUN; };
    packet<T, RUN> runs[RUNS] = {};
#pragma unroll
    for (int i = 0; i < RUNS; i++)
        if (start_of(i) < args.k)
            runs[i] = packet<T, RUN>::load((const T *)args.x + row + start_of(i));
    float x[RUN], peak = 0;
#pragma unroll
    for (const auto &run : runs) {
        run.unpack(x);
#pragma unroll
        for (const float value : x) peak = fmaxf(peak, fabsf(value));
    }
    peak = combine_along_x(peak, [](float a, float b) { return fmaxf(a, b); });
    const float scale = fmaxf(peak / 448, 1e-30f), factor = 1 / scale;
    if (threadIdx.x == 0) args.scales[blockIdx.x] = scale;
#pragma unroll
    for (int i = 0; i < RUNS; i++) {
        runs[i].unpack(x);
        packet<uint16_t, RUN / 2> pairs;
#pragma unroll
        for (int j = 0; j < RUN / 2; j++)
            pairs.parts[j] =
                pack_float8_saturating<float8_e4m3fn>(x[2 * j] * factor, x[2 * j + 1] * factor);
        if (start_of(i) < args.k) pairs.store((uint16_t *)args.values + (row + start_of(i)) / 2);
    }
}
