// search: where each value of DTYPE would go in its sorted row.
// Tiling:  one thread for each value. The first probes of all threads are the same few, so they
//          stay in the caches.
#include "cuda/sort/partition_point.cuh"
#include "cuda/sort/sort_args.h"

using T = element<DTYPE>;

extern "C" __global__ void __launch_bounds__(NT_SEARCH_THREADS)
    search(const nt_search_arguments args) {
    const int64_t at = (int64_t)blockIdx.x * NT_SEARCH_THREADS + threadIdx.x;
    if (at >= args.count) return;
    const wide<T> value = widen(((const T *)args.values)[at]);
    const wide<T> *sorted =
        (const wide<T> *)args.sorted + (at < args.width ? 0 : at / args.width * args.length);
    args.out[at] = partition_point((int64_t)0, args.length, [&](int64_t i) {
        return (args.right ? sorted[i] <= value : sorted[i] < value) || value != value;
    });
}
