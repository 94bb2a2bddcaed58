// attention_forward: o and the statistics, by FlashAttention-2 (Dao, 2023).
// Tiling:  a block owns ROWS queries of one head and streams its keys and values; see
//          attention_tiles.cuh. Launch batch * heads * ceil(queries / ROWS) blocks of THREADS.
// Assumes: the contract of nt_op_attention.
// Why:     a warp keeps its rows from first score to last output, so warps exchange nothing, and
//          the weights go from one matmul to the next in registers.
#include "cuda/attention/attention_tiles.cuh"

static_assert(SLICES == 1);

struct forward_tiles {
    tile<ROWS> q;
    tile<COLUMNS> k[STAGES], v[STAGES];
};

extern "C" __global__ void __launch_bounds__(THREADS)
    attention_forward(const nt_attention_args args) {
    forward_tiles &tiles = *(forward_tiles *)dynamic_shared();
    const block_place block = place_block(args.heads, args.queries, true);
    const int row = block.row + warp_row();
    head_scores<false> head(args, block.batch, block.head);
    running_softmax softmax[STRIPS];
    result_strips output = {};

    tiles.q.fetch(args.q, block, args.queries, args.depth);
    stream_keys(args, block, tiles.k, tiles.v, [&](int column, int stage) {
        head.fetch_mask<COLUMNS>(row, column);
        score_strips scores = {};
        add_scores(scores, tiles.q, tiles.k[stage]);
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
            float decay[2];
            head.mask(scores[strip], row + 16 * strip, column);
            softmax[strip].advance(args, scores[strip], decay);
            head.drop(scores[strip], row + 16 * strip, column);
            scale_rows(output[strip], decay);
        }
        add_weighted(output, scores, tiles.v[stage]);
    });

#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) {
        float factor[2];
        const block_place to = {block.batch, block.head, row + 16 * strip};
        softmax[strip].finish(args, head.flat_head(), to.row, factor);
        scale_rows(output[strip], factor);
        store_strip(args.o, to, args.queries, args.depth, output[strip]);
    }
}
