// pack_mask and then find_spans fill nt_mask_blocks, for a mask of dtype MASK.
// Tiling:  pack_mask has 128 threads for each block of 64 queries by 64 keys; find_spans a thread
//          for each strip, and a row of its grid for each side.
// Why:     heads usually share a mask, and most of its blocks hide everything or nothing. So it is
//          read once, and the attention kernels skip blocks or load them in their own order.
#include "cuda/attention/attention_scores.cuh"
#include "cuda/device/ptx_dependent_launch.cuh"

constexpr int SIZE = NT_MASK_BLOCK;

extern "C" __global__ void __launch_bounds__(128) pack_mask(const nt_attention_args args) {
    __shared__ float tile[SIZE][SIZE + 1];
    const nt_mask_blocks &blocks = args.blocks;
    const uint32_t strip = blockIdx.x / blocks.strips[1], mask = strip / blocks.strips[0];
    const int warp = threadIdx.x / 32, first_query = strip % blocks.strips[0] * SIZE + warp * 16;
    const int first_key = blockIdx.x % blocks.strips[1] * SIZE + threadIdx.x % 32;
    follow_previous_kernel();
    float given[32];
#pragma unroll
    for (int i = 0; i < 32; i++) {
        const mask_element *row =
            row_of<mask_element>(args.mask, mask / blocks.heads, mask % blocks.heads,
                                 min(first_query + i / 2, args.queries - 1));
        given[i] = widen(row[min(first_key + i % 2 * 32, args.keys - 1) * args.mask_key_stride]);
    }
    bool shows = args.d_mask.data, adds = false; // every block of a gradient must be written
#pragma unroll
    for (int i = 0; i < 32; i++) {
        shows |= given[i] != (ADDS_MASK ? -INFINITY : 0.0f);
        adds |= given[i] != 0.0f;
        tile[warp * 16 + i / 2][i % 2 * 32 + threadIdx.x % 32] = given[i];
    }
    shows = __syncthreads_or(shows), adds = __syncthreads_or(adds);
    if (threadIdx.x == 0) blocks.kinds[blockIdx.x] = shows * NT_BLOCK_SHOWS | adds * NT_BLOCK_ADDS;
#pragma unroll
    for (int side = 0; side < 2; side++) {
        if (!blocks.fragments[side] || (ADDS_MASK && !adds)) continue;
        uint32_t hidden = 0;
#pragma unroll
        for (int i = 0; i < 32; i++) {
            const int row = warp * 16 + lane_row() + 8 * half_of(i);
            const int column = lane_column() + column_of(i);
            given[i] = side ? tile[column][row] : tile[row][column];
            hidden |= (uint32_t)(given[i] == 0.0f) << i;
            if constexpr (ADDS_MASK)
                if (i % 4 == 3)
                    packet<mask_element, 4>::pack((const wide<mask_element> *)&given[i - 3])
                        .store(added_values(blocks, side, blockIdx.x, threadIdx.x, i / 4));
        }
        if (!ADDS_MASK)
            ((uint32_t *)blocks.fragments[side])[blockIdx.x * 128 + threadIdx.x] = hidden;
    }
}

extern "C" __global__ void __launch_bounds__(128) find_spans(const nt_attention_args args) {
    const nt_mask_blocks &blocks = args.blocks;
    const bool of_keys = blockIdx.y;
    const int keys = blocks.strips[1], queries = blocks.strips[0];
    const int strips = of_keys ? keys : queries, across = of_keys ? queries : keys;
    const int64_t strip = blockIdx.x * 128LL + threadIdx.x, mask = strip / strips;
    follow_previous_kernel();
    if (mask >= blocks.batch * blocks.heads) return;
    const uint8_t *kinds =
        blocks.kinds + mask * queries * keys + strip % strips * (of_keys ? 1 : keys);
    int begin = across, end = 0;
#pragma unroll 8
    for (int i = 0; i < across; i++)
        if (kinds[(int64_t)i * (of_keys ? keys : 1)] & NT_BLOCK_SHOWS)
            begin = min(begin, i), end = i + 1;
    // One strip of queries may stand for all.
    const int length = of_keys ? args.queries : args.keys;
    (of_keys ? blocks.spans[1] : blocks.spans[0])[strip] = {begin * SIZE,
                                                            end == across ? length : end * SIZE};
}
