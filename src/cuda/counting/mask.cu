// mask: counts the true elements of each tile, and lists their coordinates.
// Tiling:  a block has one tile, and a warp neighbouring elements, which it takes 32 at a time by a
//          vote. The positions gather in shared memory, so that the stores are contiguous.
#include "cuda/device/divisor.h"
#include "dispatch/both/counting.h"

enum { NT_MASK_THREADS = 256, NT_MASK_MAX_DIMS = 16 };

typedef struct {
    const uint8_t *mask;
    const int64_t *ends; /* the running sums of the counts */
    int64_t *out;
    int64_t length;
    nt_divisor rank;
    nt_divisor sizes[NT_MASK_MAX_DIMS], strides[NT_MASK_MAX_DIMS];
} nt_mask_arguments;

#ifdef __CUDACC_RTC__
#include "cuda/device/prefix_sum.cuh"

constexpr int EACH = NT_MASK_TILE / NT_MASK_THREADS;
using position = choose<WIDE_OFFSETS, uint64_t, uint32_t>::type;

NT_DEVICE uint32_t index_in_tile(int i) {
    return (threadIdx.x / 32 * EACH + i) * 32 + threadIdx.x % 32;
}

// Returns how many true elements the tile has before this warp's, and leaves the warp's own count.
NT_DEVICE uint32_t take_votes(const nt_mask_arguments &args, uint32_t (&votes)[EACH],
                              uint32_t &count) {
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        const int64_t at = (int64_t)blockIdx.x * NT_MASK_TILE + index_in_tile(i);
        votes[i] = at < args.length ? args.mask[at] : 0;
    }
    count = 0;
#pragma unroll
    for (uint32_t &vote : votes) count += __popc(vote = __ballot_sync(ALL_LANES, vote));
    return sum_before_thread(threadIdx.x % 32 == 31 ? count : 0);
}

extern "C" __global__ void __launch_bounds__(NT_MASK_THREADS)
    count_true(const __grid_constant__ nt_mask_arguments args) {
    uint32_t votes[EACH], count;
    const uint32_t before = take_votes(args, votes, count);
    if (threadIdx.x == NT_MASK_THREADS - 1) args.out[blockIdx.x] = before + count;
}

extern "C" __global__ void __launch_bounds__(NT_MASK_THREADS)
    list_true(const __grid_constant__ nt_mask_arguments args) {
    __shared__ uint16_t found[NT_MASK_TILE];
    const int64_t start = blockIdx.x ? args.ends[blockIdx.x - 1] : 0;
    const uint32_t rank = (uint32_t)args.rank.value,
                   words = (uint32_t)(args.ends[blockIdx.x] - start) * rank;
    if (words == 0) return;
    uint32_t votes[EACH], count, place = take_votes(args, votes, count);
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        if (votes[i] >> threadIdx.x % 32 & 1)
            found[place + __popc(votes[i] & earlier_lanes())] = (uint16_t)index_in_tile(i);
        place += __popc(votes[i]);
    }
    __syncthreads();
    for (uint32_t word = threadIdx.x; word < words; word += NT_MASK_THREADS) {
        uint32_t item = word;
        const uint32_t dim = take_coordinate(item, args.rank);
        position rest =
            quotient((position)blockIdx.x * NT_MASK_TILE + found[item], args.strides[dim]);
        args.out[start * rank + word] = (int64_t)take_coordinate(rest, args.sizes[dim]);
    }
}
#endif
