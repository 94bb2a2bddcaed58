// pointwise_sum: an expression over [rows, width], with its last result summed along either side.
// Generated text comes first, as for pointwise.cuh; it also gives SUMMED, SUM_DTYPE and ALONG_ROWS.
// Tiling:  threadIdx.x takes packets of a row, and threadIdx.y rows. Along rows, the threads of one
//          y share a row. Down columns, blockIdx.x has a band of columns and blockIdx.y every
//          gridDim.y-th group of rows, and the launcher adds up the blocks' sums.
// Assumes: a block of THREADS, with blockDim.x a power of two.
// Why:     the summed values never reach memory, and the order of addition is fixed.
#include "cuda/device/team.cuh"
#include "cuda/pointwise/pointwise_operands.cuh"
#include "cuda/reduce/pointwise_sum_args.h"

// Adds the values at up to UNROLL places to `totals`. Place n is n steps on from the first.
NT_DEVICE void add_places(const nt_pointwise_sum_arguments &arguments, int64_t row, int64_t packet,
                          int64_t step, float (&totals)[VECTOR]) {
    const auto word = [&](int o) { return arguments.operands[o].word; };
    const auto exists = [&](int n) {
        return ALONG_ROWS ? packet + n * step < arguments.packets : row + n * step < arguments.rows;
    };
    const auto place = [&](int n) {
        const int64_t moved = exists(n) ? n * step : 0;
        return [&, moved](int o, int) {
            return (row + (ALONG_ROWS ? 0 : moved)) * arguments.operands[o].row_stride +
                   (packet + (ALONG_ROWS ? moved : 0)) * arguments.operands[o].packet_stride;
        };
    };
    inputs<VECTOR> loaded[UNROLL];
#pragma unroll
    for (int n = 0; n < UNROLL; n++) loaded[n].load(word, place(n));
#pragma unroll
    for (int n = 0; n < UNROLL; n++)
        if (exists(n))
            finish(loaded, n, word, place(n),
                   [&](const expression &e, int lane) { totals[lane] += e.SUMMED; });
}

extern "C" __global__ void __launch_bounds__(THREADS)
    pointwise_sum(const __grid_constant__ nt_pointwise_sum_arguments arguments) {
    float totals[VECTOR] = {};
    if constexpr (ALONG_ROWS) {
        const int64_t row = (int64_t)blockIdx.x * blockDim.y + threadIdx.y;
        for (int64_t packet = threadIdx.x; row < arguments.rows && packet < arguments.packets;
             packet += UNROLL * blockDim.x)
            add_places(arguments, row, packet, blockDim.x, totals);
        float total = 0;
#pragma unroll
        for (const float part : totals) total += part;
        total = combine_along_x(total) / arguments.divisor;
        using T = element<SUM_DTYPE>;
        if (threadIdx.x == 0 && row < arguments.rows) ((T *)arguments.sums)[row] = narrow<T>(total);
    } else {
        const int64_t packet = (int64_t)blockIdx.x * blockDim.x + threadIdx.x,
                      step = gridDim.y * blockDim.y;
        for (int64_t row = blockIdx.y * blockDim.y + threadIdx.y;
             packet < arguments.packets && row < arguments.rows; row += UNROLL * step)
            add_places(arguments, row, packet, step, totals);
        combine_along_y<THREADS>(totals);
        if (threadIdx.y != 0 || packet >= arguments.packets) return;
        float *sums = (float *)arguments.sums + (blockIdx.y * arguments.packets + packet) * VECTOR;
#pragma unroll
        for (int lane = 0; lane < VECTOR; lane++) sums[lane] = totals[lane] / arguments.divisor;
    }
}
