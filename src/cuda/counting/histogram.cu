// histogram: counts the values of DTYPE in bins of the kind KIND.
// Tiling:  blocks stride over the input. Where the bins fit in shared memory, each block counts
//          there, and adds its counts to the result at the end.
// Assumes: the result starts at zero, and no block sees 2^32 values.
#include "dispatch/both/counting.h"

enum { NT_HISTOGRAM_THREADS = 512, NT_HISTOGRAM_BATCH = 8, NT_HISTOGRAM_SHARED_BINS = 8192 };

typedef struct {
    const void *in;
    uint64_t *out;
    int64_t length, count;
    nt_bins bins;
} nt_histogram_arguments;

#ifdef __CUDACC_RTC__
using T = element<DTYPE>;

NT_DEVICE int64_t bin_of(T x, const nt_histogram_arguments &args) {
    if (KIND == NT_BINS_BY_VALUE) return nt_bin_by_value((int64_t)widen(x), args.count);
    if (KIND == NT_BINS_IN_FLOAT32) return nt_bin_in_float((float)widen(x), &args.bins, args.count);
    return nt_bin_in_double((double)widen(x), &args.bins, args.count);
}

extern "C" __global__ void __launch_bounds__(NT_HISTOGRAM_THREADS)
    histogram(const __grid_constant__ nt_histogram_arguments args) {
    __shared__ uint32_t counts[NT_HISTOGRAM_SHARED_BINS];
    constexpr int64_t TRIP = NT_HISTOGRAM_THREADS * NT_HISTOGRAM_BATCH;
    const int shared = args.count <= NT_HISTOGRAM_SHARED_BINS ? (int)args.count : 0;
    for (int i = threadIdx.x; i < shared; i += NT_HISTOGRAM_THREADS) counts[i] = 0;
    __syncthreads();
    for (int64_t first = blockIdx.x * TRIP + threadIdx.x; first < args.length;
         first += gridDim.x * TRIP) {
        T values[NT_HISTOGRAM_BATCH];
#pragma unroll
        for (int b = 0; b < NT_HISTOGRAM_BATCH; b++) {
            const int64_t at = first + b * NT_HISTOGRAM_THREADS;
            values[b] = ((const T *)args.in)[at < args.length ? at : first];
        }
#pragma unroll
        for (int b = 0; b < NT_HISTOGRAM_BATCH; b++) {
            const int64_t bin = bin_of(values[b], args);
            if (bin < 0 || first + b * NT_HISTOGRAM_THREADS >= args.length) continue;
            if (shared) atomicAdd(counts + bin, 1u);
            else atomicAdd(args.out + bin, 1ull);
        }
    }
    __syncthreads();
    for (int i = threadIdx.x; i < shared; i += NT_HISTOGRAM_THREADS)
        if (counts[i]) atomicAdd(args.out + i, (uint64_t)counts[i]);
}
#endif
