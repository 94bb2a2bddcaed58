/* An nt_loop as a kernel sees it: from a flat position to an offset in each operand. This file is C
 * and CUDA. */
#ifndef NT_CUDA_DEVICE_WALK_H
#define NT_CUDA_DEVICE_WALK_H

#include "cuda/device/divisor.h"

#define NT_WALK_MAX_DIMS 12

/* Dimension 0 is the innermost. */
typedef struct {
    int64_t count;
    int32_t ndim;
    nt_divisor sizes[NT_WALK_MAX_DIMS];
} nt_walk;

typedef struct {
    uint64_t word; /* its address, or the bytes of a value from the host */
    int64_t strides[NT_WALK_MAX_DIMS];
} nt_walker;

#ifdef __CUDACC_RTC__
/* Adds to offsets[n][o] where operand o has positions[n], which counts through the dimensions from
 * `first` on. The rank is a run-time value, so that one kernel serves them all; the N positions
 * share the loop's overhead. */
template <class Offset, int N, int OPERANDS>
NT_DEVICE void locate(const nt_walk &walk, const nt_walker *operands, int first,
                      Offset (&positions)[N], Offset (&offsets)[N][OPERANDS]) {
    const auto advance = [&](int n, int d, Offset coordinate) {
#pragma unroll
        for (int o = 0; o < OPERANDS; o++)
            offsets[n][o] += coordinate * (Offset)operands[o].strides[d];
    };
    const int last = walk.ndim - 1;
#pragma unroll 1
    for (int d = first; d < last; d++) {
#pragma unroll
        for (int n = 0; n < N; n++) advance(n, d, take_coordinate(positions[n], walk.sizes[d]));
    }
#pragma unroll
    for (int n = 0; n < N; n++) advance(n, last, positions[n]);
}

/* The N positions of this thread, THREADS apart so that a warp's accesses coalesce. Those past the
 * end repeat the last one: loads then need no branch, and can all be in flight at once. */
template <int THREADS, class Offset, int N>
NT_DEVICE void claim_positions(Offset block, Offset count, Offset (&positions)[N],
                               bool (&valid)[N]) {
#pragma unroll
    for (int n = 0; n < N; n++) {
        const Offset position = (block * N + n) * THREADS + threadIdx.x;
        valid[n] = position < count;
        positions[n] = valid[n] ? position : count - 1;
    }
}

/* uint32_t where the launcher has proved that every position and offset is below 2^31. */
template <bool WIDE> using offset_type = typename choose<WIDE, uint64_t, uint32_t>::type;
#endif

#endif
