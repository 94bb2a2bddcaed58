// The gradient of an embedding table of DTYPE, summed by atomics in any order.
// Tiling:  one warp for each row, with lanes along it, so that a warp's atomics share a cache line.
// Why:     a 16-bit table must sum in float, and a float copy of a whole vocabulary can be
//          gigabytes. So each id that occurs sums into the row of one of its own positions:
//          choose_slots, add_rows and write_rows run in turn. Wider tables need only add_rows.
#include "cuda/index/index_args.h"

using T = element<DTYPE>;
using W = wide<T>;

NT_DEVICE bool counts(const nt_embedding_arguments &arguments, int64_t id) {
    return (uint64_t)id < (uint64_t)arguments.rows && id != arguments.padding_index;
}

NT_DEVICE int64_t row_of_warp() {
    return (int64_t)blockIdx.x * NT_EMBEDDING_ROWS + threadIdx.x / 32;
}

// Positions with one id race, and any of them will do.
extern "C" __global__ void __launch_bounds__(NT_INDEX_THREADS)
    choose_slots(const nt_embedding_arguments arguments) {
    const int64_t position = (int64_t)blockIdx.x * NT_INDEX_THREADS + threadIdx.x;
    if (position < arguments.count && counts(arguments, arguments.ids[position]))
        arguments.slots[arguments.ids[position]] = position + 1;
}

extern "C" __global__ void __launch_bounds__(NT_INDEX_THREADS)
    add_rows(const nt_embedding_arguments arguments) {
    constexpr int UNROLL = 8;
    const int64_t position = row_of_warp(), width = arguments.width;
    if (position >= arguments.count) return;
    const int64_t id = arguments.ids[position];
    if (!counts(arguments, id)) return;
    const T *gradient = (const T *)arguments.gradient + position * width;
    W *sums = (W *)arguments.sums + (arguments.slots ? arguments.slots[id] - 1 : id) * width;
    for (int64_t first = threadIdx.x % 32; first < width; first += 32 * UNROLL) {
        W values[UNROLL];
#pragma unroll
        for (int n = 0; n < UNROLL; n++)
            values[n] = first + 32 * n < width ? widen(gradient[first + 32 * n]) : 0;
#pragma unroll
        for (int n = 0; n < UNROLL; n++)
            if (first + 32 * n < width) atomicAdd(&sums[first + 32 * n], values[n]);
    }
}

// `out` is zeroed, so rows with no slot are done.
extern "C" __global__ void __launch_bounds__(NT_INDEX_THREADS)
    write_rows(const nt_embedding_arguments arguments) {
    const int64_t row = row_of_warp(), width = arguments.width;
    if (row >= arguments.rows || arguments.slots[row] == 0) return;
    const W *__restrict__ sums = (const W *)arguments.sums + (arguments.slots[row] - 1) * width;
    T *__restrict__ out = (T *)arguments.out + row * width;
#pragma unroll 8
    for (int64_t c = threadIdx.x % 32; c < width; c += 32) out[c] = narrow<T>(sums[c]);
}
