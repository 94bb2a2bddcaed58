// attention_backward_queries makes dq, and with the define MAKES_DMASK the mask's gradient.
// attention_backward_keys, launched after it, makes dk and dv.
// Tiling:  see attention_tiles.cuh. In the first a block owns ROWS queries and streams keys: launch
//          batch * heads * ceil(padded_queries / ROWS) blocks. In the second it owns ROWS keys and
//          streams the queries of every head of their group: batch * kv_heads * ceil(keys / ROWS).
// Assumes: the contract of nt_op_attention_backward.
// Why:     both recompute the weights, seven matmuls in all where atomics on dq would need five.
//          In return every sum has one owner and a fixed order, so gradients repeat bit for bit,
//          and no float32 dq has to be cleared, added to and converted.
#include "cuda/attention/attention_tiles.cuh"

NT_DEVICE void store_gradient(const nt_head_array &array, block_place block, int length, int depth,
                              result_strips &gradient, float factor) {
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) {
        const block_place to = {block.batch, block.head, block.row + warp_row() + 16 * strip};
        scale_rows(gradient[strip], {factor, factor});
        store_strip(array, to, length, depth, gradient[strip]);
    }
}

struct query_pass_tiles {
    tile<ROWS> q, d_o;
    tile<COLUMNS> k[STAGES], v[STAGES];
};

extern "C" __global__ void __launch_bounds__(THREADS)
    attention_backward_queries(const nt_attention_args args) {
    query_pass_tiles &tiles = *(query_pass_tiles *)dynamic_shared();
    const block_place block = place_block(args.heads, args.padded_queries, true);
    const int row = block.row + warp_row();
    head_scores<false> head(args, block.batch, block.head);
    const bool has_queries = block.row < args.queries;
    if (has_queries) {
        tiles.q.fetch(args.q, block, args.queries, args.depth);
        tiles.d_o.fetch(args.d_o, block, args.queries, args.depth);
    }
    query_statistics statistics[STRIPS];
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) {
        statistics[strip].gather(head, row + 16 * strip);
        if (warp_slice() == 0) statistics[strip].publish(head, row + 16 * strip);
    }
    if (!has_queries) return;

    result_strips dq = {};
    stream_keys(args, block, tiles.k, tiles.v, [&](int column, int stage) {
        head.fetch_mask<COLUMNS>(row, column);
        score_strips weights = {}, gradients = {};
        add_scores(weights, tiles.q, tiles.k[stage]);
        add_scores(gradients, tiles.d_o, tiles.v[stage]);
#pragma unroll
        for (int strip = 0; strip < STRIPS; strip++) {
            const query_statistics &known = statistics[strip];
            known.weigh(head, weights[strip], row + 16 * strip, column);
            head.differentiate(weights[strip], gradients[strip], row + 16 * strip, column,
                               [&](int i) { return known.delta[half_of(i)]; });
            if constexpr (MAKES_DMASK)
                if (warp_slice() == 0)
                    head.store_mask_gradient(gradients[strip], row + 16 * strip, column);
        }
        add_weighted(dq, gradients, tiles.k[stage]);
    });
    store_gradient(args.dq, block, args.queries, args.depth, dq, args.scale);
}

struct key_pass_tiles {
    tile<ROWS> k, v;
    tile<COLUMNS> q[STAGES], d_o[STAGES];
    float shifts[STAGES][COLUMNS], deltas[STAGES][COLUMNS];

    NT_DEVICE void fetch_queries(const nt_attention_args &args, block_place from, int stage) {
        q[stage].fetch(args.q, from, args.queries, args.depth);
        d_o[stage].fetch(args.d_o, from, args.queries, args.depth);
        const int column = 4 * threadIdx.x;
        if (column >= COLUMNS) return;
        const int64_t flat_head = (int64_t)from.batch * args.heads + from.head;
        const int64_t index = flat_head * args.padded_queries + from.row + column;
        copy_async(shared_address(&shifts[stage][column]), args.shifts + index, true);
        copy_async(shared_address(&deltas[stage][column]), args.deltas + index, true);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    attention_backward_keys(const nt_attention_args args) {
    key_pass_tiles &tiles = *(key_pass_tiles *)dynamic_shared();
    const block_place block = place_block(args.heads / args.group, args.keys, false);
    const int row = block.row + warp_row();
    tiles.k.fetch(args.k, block, args.keys, args.depth);
    tiles.v.fetch(args.v, block, args.keys, args.depth);
    result_strips dk = {}, dv = {};
    for (int member = 0; member < args.group; member++) {
        head_scores<true> head(args, block.batch, block.head * args.group + member);
        const nt_row_span seeing = queries_seeing(args, head.batch, head.head, block.row);
        const int first = seeing.begin / COLUMNS * COLUMNS;
        const int steps = (seeing.end - first + COLUMNS - 1) / COLUMNS;
        const auto fetch = [&](int step, int stage) {
            tiles.fetch_queries(args, {head.batch, head.head, first + step * COLUMNS}, stage);
        };
        stream_steps(steps, fetch, [&](int step, int stage) {
            const int column = first + step * COLUMNS;
            if (row >= key_end_of(args, column + COLUMNS)) return;
            head.fetch_mask<COLUMNS>(row, column);
            const bool has_offsets = any_column_offset<COLUMNS>(tiles.shifts[stage]);
            score_strips weights = {}, gradients = {};
            add_scores<true>(weights, tiles.k, tiles.q[stage]);
            add_scores(gradients, tiles.v, tiles.d_o[stage]);
#pragma unroll
            for (int strip = 0; strip < STRIPS; strip++) {
                head.weigh_columns(weights[strip], row + 16 * strip, column, has_offsets,
                                   tiles.shifts[stage]);
                head.differentiate(weights[strip], gradients[strip], row + 16 * strip, column,
                                   [&](int i) { return column_value(tiles.deltas[stage], i); });
            }
            add_weighted(dv, weights, tiles.d_o[stage]);
            add_weighted(dk, gradients, tiles.q[stage]);
        });
        __syncthreads(); // the next head's first fetch reuses a stage
    }
    copy_commit(); // with no steps, nothing has waited for the keys
    copy_wait<0>();
    store_gradient(args.dk, block, args.keys, args.depth, dk, args.scale);
    store_gradient(args.dv, block, args.keys, args.depth, dv, args.dropout_scale);
}
