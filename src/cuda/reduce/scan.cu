// scan: the running sum, or with PRODUCT the running product, along the middle of
// [outer, length, inner].
// Tiling:  `lanes` neighbouring threads go through one chunk of one line, carrying its total. Lines
//          are cut into chunks only where they are too few to fill the GPU. Three launches then
//          total each chunk, scan those totals, and scan each chunk from the total before it.
// Assumes: contiguous arrays of DTYPE.
// Why:     no block waits for another, so the order is fixed.
#include "cuda/reduce/reduce_args.h"

using T = element<DTYPE>;
using W = wide<T>;

constexpr W NEUTRAL = PRODUCT ? 1 : 0;
NT_DEVICE W combine(W a, W b) { return PRODUCT ? a * b : a + b; }

NT_DEVICE W scan_lanes(W value, int lane, int lanes) {
#pragma unroll
    for (int hop = 1; hop < 32; hop *= 2) {
        if (hop >= lanes) break;
        const W before = __shfl_up_sync(ALL_LANES, value, hop, lanes);
        if (lane >= hop) value = combine(before, value);
    }
    return value;
}

template <class E> NT_DEVICE void scan_chunk(const nt_scan_arguments &args) {
    const int lanes = args.lanes, lane = threadIdx.x & (lanes - 1);
    const int64_t task = ((int64_t)blockIdx.x * NT_SCAN_THREADS + threadIdx.x) / lanes;
    const int64_t within = task % args.inner, chunk = task / args.inner % args.chunks;
    const int64_t outer = task / args.inner / args.chunks, first = chunk * args.chunk_length;
    const bool exists = outer < args.outer;
    const int64_t left = exists ? args.length - first : 0;
    const int64_t length = left < args.chunk_length ? left : args.chunk_length;
    const int64_t start = (outer * args.length + first) * args.inner + within;
    W *total = (W *)args.totals + (outer * args.inner + within) * args.chunks + chunk;

    W carry = exists && args.out && chunk > 0 ? total[-1] : NEUTRAL;
    // Every thread makes as many trips, since all of a warp must join its shuffles.
    for (int64_t done = 0; done < args.chunk_length; done += NT_SCAN_BATCH * lanes) {
        W values[NT_SCAN_BATCH];
#pragma unroll
        for (int b = 0; b < NT_SCAN_BATCH; b++) {
            const int64_t at = done + b * lanes + lane;
            values[b] =
                at < length ? widen(((const E *)args.in)[start + at * args.inner]) : NEUTRAL;
        }
#pragma unroll
        for (int b = 0; b < NT_SCAN_BATCH; b++) {
            const int64_t at = done + b * lanes + lane;
            const W value = combine(carry, scan_lanes(values[b], lane, lanes));
            carry = lanes > 1 ? __shfl_sync(ALL_LANES, value, lanes - 1, lanes) : value;
            if (args.out && at < length)
                ((E *)args.out)[start + at * args.inner] = narrow<E>(value);
        }
    }
    if (exists && !args.out && lane == 0) *total = carry;
}

extern "C" __global__ void __launch_bounds__(NT_SCAN_THREADS) scan(const nt_scan_arguments args) {
    scan_chunk<T>(args);
}

extern "C" __global__ void __launch_bounds__(NT_SCAN_THREADS)
    scan_totals(const nt_scan_arguments args) {
    scan_chunk<W>(args);
}
