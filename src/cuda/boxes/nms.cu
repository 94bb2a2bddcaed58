// nms: decides one chunk of NT_BOX_THREADS sorted boxes of DTYPE, and marks the later boxes that
// its survivors suppress. The launcher goes through the chunks in order.
// Tiling:  every block decides the chunk for itself, from a bit matrix in shared memory. Block 0
//          stores the decisions, and each other block tests one later box a thread.
// Why:     a matrix of all pairs would grow with the square of the count; this needs a byte a box.
#include "cuda/boxes/boxes_args.h"

using real = element<DTYPE>;
#include "dispatch/both/boxes.h"

constexpr int CHUNK = NT_BOX_THREADS, WORDS = CHUNK / 32;

extern "C" __global__ void __launch_bounds__(CHUNK) nms(const nt_nms_arguments arguments) {
    __shared__ real chunk[CHUNK][4];
    __shared__ int64_t groups[CHUNK];
    __shared__ uint32_t victims[CHUNK][WORDS], alive[WORDS];
    const real *boxes = (const real *)arguments.boxes;
    const int own = threadIdx.x, lane = own % 32;
    const int64_t index = arguments.first + own, later = index + (int64_t)blockIdx.x * CHUNK;
    const bool candidate = index < arguments.count && !arguments.suppressed[index];
    for (int i = 0; i < 4; i++) chunk[own][i] = candidate ? boxes[4 * index + i] : 0;
    groups[own] = candidate ? arguments.groups[index] : 0;
    const uint32_t candidates = __ballot_sync(ALL_LANES, candidate);
    if (lane == 0) alive[own / 32] = candidates;
    __syncthreads();

    const auto suppresses = [&](int better, const real *box, int64_t group) {
        return groups[better] == group && nt_boxes_overlap(chunk[better], box, arguments.threshold);
    };
    for (int word = 0; word < WORDS; word++) {
        uint32_t bits = 0;
        for (int other = max(32 * word, own + 1); candidate && other < 32 * word + 32; other++)
            bits |= (uint32_t)suppresses(own, chunk[other], groups[other]) << other % 32;
        victims[own][word] = bits;
    }
    __syncthreads();

    // One warp walks down the chunk. Each of its first lanes holds a word of the survivors.
    if (own < 32) {
        uint32_t bits = alive[lane % WORDS];
        for (int i = 0; i < CHUNK; i++)
            if (__shfl_sync(ALL_LANES, bits, i / 32) >> i % 32 & 1)
                bits &= ~victims[i][lane % WORDS];
        if (lane < WORDS) alive[lane] = bits;
    }
    __syncthreads();

    const auto survives = [&](int i) { return (alive[i / 32] >> i % 32 & 1) != 0; };
    if (later >= arguments.count) return;
    if (blockIdx.x == 0) {
        arguments.kept[index] = survives(own);
        return;
    }
    real box[4];
    for (int i = 0; i < 4; i++) box[i] = boxes[4 * later + i];
    const int64_t group = arguments.groups[later];
    bool suppressed = arguments.suppressed[later];
    for (int i = 0; i < CHUNK && !suppressed; i++)
        suppressed = survives(i) && suppresses(i, box, group);
    arguments.suppressed[later] = suppressed;
}
