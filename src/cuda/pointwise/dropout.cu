// dropout: out = kept ? in * scale : 0, for contiguous floats of DTYPE.
// Tiling:  one thread for each Philox block, which decides 8 neighbours.
// Why:     the backward pass draws the same bits again, which is cheaper than a mask in memory.
//          Drawing them takes as long as moving the values, so a mask that other kernels apply
//          saves nothing either.
#include "cuda/device/ptx_dependent_launch.cuh"
#include "cuda/pointwise/sequences_args.h"
#include "dispatch/philox.h"

using T = element<DTYPE>;
using W = wide<T>;
constexpr int LANES = NT_DROPOUT_LANES;

extern "C" __global__ void __launch_bounds__(NT_SEQUENCE_THREADS)
    dropout(const nt_dropout_arguments arguments) {
    follow_previous_kernel();
    const int64_t block = thread_number(), left = arguments.count - block * LANES;
    if (left <= 0) return;
    const T *in = (const T *)arguments.in + block * LANES;
    W values[LANES];
    if (is_whole_packet<LANES>(in, left)) {
        packet<T, LANES>::load(in).unpack(values);
    } else {
#pragma unroll
        for (int lane = 0; lane < LANES; lane++) values[lane] = lane < left ? widen(in[lane]) : 0;
    }
    const nt_philox_block bits = nt_philox(arguments.seed, arguments.offset, block);
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        const bool kept = nt_dropout_keeps(bits, lane, arguments.threshold);
        values[lane] = kept ? values[lane] * (W)arguments.scale : 0;
    }
    store_some((T *)arguments.out + block * LANES, left, values);
}
