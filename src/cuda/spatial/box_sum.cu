// box_sum: sliding sums of DTYPE along the middle of [outer, length, inner].
// Tiling:  one thread for each column and each segment of 2 radius + 1 results; a warp's threads
//          are neighbours along `inner`.
// Why:     all windows of a segment hold its middle, so each is a running sum down from there plus
//          one up from there (van Herk's method): two additions a result, and no subtraction.
#include "cuda/spatial/spatial_args.h"

using T = element<DTYPE>;

extern "C" __global__ void __launch_bounds__(NT_SPATIAL_THREADS)
    box_sum(const nt_box_sum_arguments arguments) {
    const int64_t thread = (int64_t)blockIdx.x * NT_SPATIAL_THREADS + threadIdx.x;
    const int64_t inner = arguments.inner, length = arguments.length, radius = arguments.radius;
    const int64_t segment = thread / inner, slice = segment / arguments.segments;
    if (slice >= arguments.outer) return;
    const int64_t column = slice * length * inner + (thread - segment * inner);
    const T *__restrict__ in = (const T *)arguments.in + column;
    T *__restrict__ out = (T *)arguments.out + column;
    const auto input = [&](int64_t i) { return i >= 0 && i < length ? in[i * inner] : 0; };

    const int64_t first = (segment - slice * arguments.segments) * (2 * radius + 1);
    const int64_t last = first + 2 * radius;
    T sum = 0;
#pragma unroll 8
    for (int64_t i = last; i >= first; i--) {
        sum += input(i - radius);
        if (i < length) out[i * inner] = sum;
    }
    sum = 0;
    const int64_t end = last < length ? last + 1 : length;
#pragma unroll 8
    for (int64_t i = first + 1; i < end; i++) {
        sum += input(i + radius);
        out[i * inner] += sum;
    }
}
