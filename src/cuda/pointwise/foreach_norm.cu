// foreach_norm: the norm of each of many flat tensors of DTYPE, of an order of kind ORDER.
// Tiling:  norm_partials gives each block 32 KB of one tensor; norm_totals has a block per tensor.
// Assumes: nothing about alignment or length; a tensor may be empty.
// Why:     two stages sum in a fixed order, so a clipped training run repeats bit for bit.
//          Totals are doubles, and a block adds again in double if its float sum is out of range.
#include "cuda/device/group_table.h"
#include "dispatch/both/distance.h"

#define NT_FOREACH_NORM_THREADS 256
#define NT_FOREACH_NORM_BLOCK_BYTES 32768

/* Each group is one tensor. */
typedef struct {
    double *partials; /* one for each block */
    void *norms;      /* one for each group */
    double order;
    nt_group_table table;
} nt_foreach_norm_arguments;

#ifdef __CUDACC_RTC__
#include "cuda/device/ptx_dependent_launch.cuh"

using T = element<DTYPE>;
using W = wide<T>;
constexpr int THREADS = NT_FOREACH_NORM_THREADS, VECTOR = 16 / sizeof(T);
constexpr int BLOCK_ELEMENTS = NT_FOREACH_NORM_BLOCK_BYTES / sizeof(T);
constexpr int PACKETS = BLOCK_ELEMENTS / VECTOR / THREADS;

template <class V> NT_DEVICE V term(V x, V order) {
    if constexpr (ORDER == NT_ORDER_TWO) return x * x;
    else if constexpr (ORDER == NT_ORDER_OTHER) return pow(fabs(x), order);
    else return fabs(x);
}

template <class V> NT_DEVICE V combine(V a, V b) {
    if constexpr (ORDER == NT_ORDER_INFINITE) return a > b || a != a ? a : b;
    else return a + b;
}

// The result is good in thread 0.
NT_DEVICE double combine_block(double value) {
    __shared__ double of_warps[THREADS / 32];
    value = warp_reduce(value, [](double a, double b) { return combine(a, b); });
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0)
        for (int warp = 1; warp < THREADS / 32; warp++) value = combine(value, of_warps[warp]);
    return value;
}

NT_DEVICE W sum_whole_block(const T *x, W order) {
    packet<T, VECTOR> packets[PACKETS];
#pragma unroll
    for (int n = 0; n < PACKETS; n++)
        packets[n] = packet<T, VECTOR>::load(x + (n * THREADS + threadIdx.x) * VECTOR);
    W sum = 0, values[VECTOR];
#pragma unroll
    for (int n = 0; n < PACKETS; n++) {
        packets[n].unpack(values);
#pragma unroll
        for (int i = 0; i < VECTOR; i++) sum = combine(sum, term(values[i], order));
    }
    return sum;
}

template <class V> NT_DEVICE V sum_singly(const T *x, int count, V order) {
    V sum = 0;
#pragma unroll 8
    for (int i = threadIdx.x; i < count; i += THREADS)
        sum = combine(sum, term((V)widen(x[i]), order));
    return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    norm_partials(const __grid_constant__ nt_foreach_norm_arguments arguments) {
    follow_previous_kernel();
    const nt_group_table &table = arguments.table;
    const int group = group_of_block(table, blockIdx.x);
    const int64_t start = (int64_t)(blockIdx.x - table.first_blocks[group]) * BLOCK_ELEMENTS;
    const int64_t left = (int64_t)table.words[2 * group] - start;
    const T *x = (const T *)table.words[2 * group + 1] + start;
    const W order = (W)arguments.order;
    const int count = left < BLOCK_ELEMENTS ? (int)left : BLOCK_ELEMENTS;
    // Other orders are bound by `pow`, which is not worth unrolling.
    const bool is_whole =
        ORDER != NT_ORDER_OTHER && count == BLOCK_ELEMENTS && (uint64_t)x % 16 == 0;
    double sum = is_whole ? sum_whole_block(x, order) : sum_singly(x, count, order);
    sum = combine_block(sum);
    const bool is_out_of_range = threadIdx.x == 0 && !(sum > 1e-25 && sum < 1e38);
    if (ORDER != NT_ORDER_INFINITE && __syncthreads_or(is_out_of_range))
        sum = combine_block(sum_singly(x, count, arguments.order));
    if (threadIdx.x == 0) arguments.partials[blockIdx.x] = sum;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    norm_totals(const __grid_constant__ nt_foreach_norm_arguments arguments) {
    follow_previous_kernel();
    const uint32_t *range = &arguments.table.first_blocks[blockIdx.x];
    double sum = 0;
#pragma unroll 4
    for (uint32_t i = range[0] + threadIdx.x; i < range[1]; i += THREADS)
        sum = combine(sum, arguments.partials[i]);
    sum = combine_block(sum);
    if constexpr (ORDER == NT_ORDER_TWO) sum = sqrt(sum);
    if constexpr (ORDER == NT_ORDER_OTHER) sum = pow(sum, 1.0 / arguments.order);
    if (threadIdx.x == 0) ((W *)arguments.norms)[blockIdx.x] = (W)sum;
}
#endif
