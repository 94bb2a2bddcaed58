// search: where each value of DTYPE would go in its sorted row.
// Defines: LARGE, if a row or the values are too many for 32 bits to count.
// Tiling:  one thread for each value. The first probes of all threads are the same few, so they
//          stay in the caches.
#include "cuda/sort/partition_point.cuh"
#include "cuda/sort/sort_args.h"

using T = element<DTYPE>;
using index_type = choose<LARGE, int64_t, uint32_t>::type;

extern "C" __global__ void __launch_bounds__(NT_SEARCH_THREADS)
    search(const nt_search_arguments args) {
    const index_type at = (index_type)blockIdx.x * NT_SEARCH_THREADS + threadIdx.x;
    if (at >= args.count) return;
    const wide<T> value = widen(((const T *)args.values)[at]);
    const wide<T> *sorted =
        (const wide<T> *)args.sorted + at / (index_type)args.width * args.length;
    args.out[at] = partition_point((index_type)0, (index_type)args.length, [&](index_type i) {
        return (args.right ? sorted[i] <= value : sorted[i] < value) || value != value;
    });
}
