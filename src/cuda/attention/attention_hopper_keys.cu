// attention_hopper_keys: dk and dv, from the statistics that an earlier kernel left. The define
// MAKES names its results. At head size 256 the registers hold only one of them, so it runs twice.
// It may sum dq too; see attention_shared_dq.cuh.
// Tiling:  a tile is 64 * CONSUMERS keys of one head, past which stream the queries of every head
//          of its group; see attention_pipeline.cuh. Launch at most a block for each SM.
// Assumes: the contract of nt_op_attention_backward, with 16-bit values and strides that the TMA
//          takes.
// Why:     scores are made transposed, so that the weights and their gradients are left operands,
//          which wgmma takes from registers.
#include "cuda/attention/attention_shared_dq.cuh"

constexpr bool MAKES_DQ = MAKES & NT_MAKES_DQ, MAKES_DK = MAKES & NT_MAKES_DK,
               MAKES_DV = MAKES & NT_MAKES_DV;
constexpr int OWNED = MAKES_DK ? 2 : 1; // k, and v
static_assert(!MAKES_DQ || (CONSUMERS == 2 && COLUMNS * DEPTH == 2 * BLOCK_FLOATS && !PACKED));

// The queries of a head that see a strip of keys. If there are none, it begins past the last.
NT_DEVICE nt_row_span queries_of(const nt_attention_args &args, const work_tile<false> &tile,
                                 int head, int strip) {
    const nt_row_span span = queries_seeing(args, tile.batch, head, tile.row_of(strip));
    const bool is_empty = !tile.has(strip) || (PACKED && span.begin >= span.end);
    return {is_empty ? args.queries + COLUMNS : span.begin, PACKED && is_empty ? 0 : span.end};
}

// Those that see any strip of the tile, from the start of a step on.
NT_DEVICE nt_row_span queries_of(const nt_attention_args &args, const work_tile<false> &tile,
                                 int head) {
    const nt_row_span all =
        span_of_tile([&](int strip) { return queries_of(args, tile, head, strip); });
    return {(int)((uint32_t)all.begin / COLUMNS * COLUMNS), all.end};
}

NT_DEVICE void send_queries(pipeline<OWNED> &pipe, const nt_hopper_attention_args &args,
                            const work_tile<false> &tile) {
    const nt_attention_args &common = args.common;
#pragma unroll 1
    for (int head = tile.head * common.group; head < (tile.head + 1) * common.group; head++) {
        const int64_t start = ((int64_t)tile.batch * common.heads + head) * common.padded_queries;
        const nt_row_span all = queries_of(common, tile, head);
#pragma unroll 1
        for (int query = all.begin; query < all.end; query += COLUMNS) {
            // What is released first comes first, so that a short ring refills sooner.
            const int64_t at = start + query;
            if (MAKES_DV) pipe.send(args.q, tile.batch, head, query, common.shifts + at);
            pipe.send(args.d_o, tile.batch, head, query, common.deltas + at);
            if (!MAKES_DV) pipe.send(args.q, tile.batch, head, query, common.shifts + at);
        }
    }
}

struct key_consumer : consumer_warp<OWNED, false> {
    dq_exchange exchange;

    struct progress {
        uint32_t stage;
        int strip, row;
        own_tile k, v;
        result_fragment dk, dv;
    };

    // Takes the last WIDTH queries of the step from `query` on.
    template <int WIDTH> NT_DEVICE void step(progress &rows, head_scores<true> &head, int query) {
        constexpr int SKIPPED = COLUMNS - WIDTH;
        float weights[WIDTH / 2], gradients[WIDTH / 2];
        weight_operand<WIDTH> packed_weights, packed_gradients;
        head.fetch_mask<WIDTH>(rows.row, query + SKIPPED);
        const uint32_t first = pipe.stream.receive(), second = pipe.stream.receive();
        const uint32_t q = MAKES_DV ? first : second, d_o = MAKES_DV ? second : first;
        start_scores(weights, rows.k, pipe.slot(q).below(SKIPPED));
        if constexpr (MAKES_DK) start_scores(gradients, rows.v, pipe.slot(d_o).below(SKIPPED));
        const float *shifts = pipe.floats(q) + SKIPPED;
        const bool has_offsets = any_column_offset<WIDTH>(shifts);
        await<MAKES_DK>(weights);
        head.weigh_columns(weights, rows.row, query + SKIPPED, has_offsets, shifts);
        if constexpr (MAKES_DK) {
            await_after(gradients, weights, args.depth);
            head.differentiate(weights, gradients, rows.row, query + SKIPPED,
                               [&](int i) { return column_value(pipe.floats(d_o) + SKIPPED, i); });
        } else {
            head.drop(weights, rows.row, query + SKIPPED);
        }
        if constexpr (MAKES_DV) packed_weights.pack(weights);
        if constexpr (MAKES_DK) packed_gradients.pack(gradients);
        float dq[BOX / 2];
        if constexpr (MAKES_DQ) exchange.start_block(dq, pipe, rows.stage, consumer);
        if constexpr (MAKES_DV) packed_weights.start_sum(rows.dv, pipe.slot(d_o).below(SKIPPED));
        if constexpr (MAKES_DK) packed_gradients.start_sum(rows.dk, pipe.slot(q).below(SKIPPED));
        if constexpr (MAKES_DQ) {
            exchange.write(packed_gradients, rows.strip * BOX + warp_row);
            await<2>(dq);
            exchange.end_step();
            exchange.add(dq);
        }
        if constexpr (!MAKES_DK || !MAKES_DV) pipe.stream.release(first);
        wgmma_wait<0>();
        if constexpr (MAKES_DK) pin_registers(rows.dk);
        if constexpr (MAKES_DV) pin_registers(rows.dv);
        if constexpr (MAKES_DK && MAKES_DV) pipe.stream.release(first);
        pipe.stream.release(second);
    }

    // Passes over those of all the tile's queries that come before the strip's own.
    NT_DEVICE int skip_queries(progress &rows, head_scores<true> &head, nt_row_span all,
                               nt_row_span own) {
        int query = all.begin;
#pragma unroll 1
        for (; query < min(all.end, own.begin - COLUMNS + 1); query += COLUMNS) skip_step();
        if (COLUMNS == BOX || own.begin % COLUMNS == 0 || own.begin >= own.end) return query;
        step<BOX>(rows, head, query);
        return query + COLUMNS;
    }

    NT_DEVICE void consume(const work_tile<false> &tile) {
        const int strip = tile.strip_of(consumer);
        const uint32_t stage = pipe.own.receive();
        progress rows = {stage, strip, tile.row_of(strip) + warp_row, pipe.owned(stage, strip, 0),
                         pipe.owned(stage, strip, OWNED - 1)};
#pragma unroll 1
        for (int member = 0; member < args.group; member++) {
            head_scores<true> head(args, tile.batch, tile.head * args.group + member);
            const nt_row_span all = queries_of(args, tile, head.head);
            const nt_row_span own = queries_of(args, tile, head.head, strip);
            int query = all.begin;
            // For dq, both consumers must take every step.
            if constexpr (MAKES_DQ)
                exchange.next =
                    dq_sums_at(args, head.flat_head(), query) + consumer * BLOCK_FLOATS / 4;
            else query = skip_queries(rows, head, all, own);
#pragma unroll 1
            for (; query < own.end; query += COLUMNS) step<COLUMNS>(rows, head, query);
#pragma unroll 1
            for (; PACKED && query < all.end; query += COLUMNS) skip_step();
        }
        if constexpr (MAKES_DQ) exchange.end_tile(pipe, stage, consumer);
        scale_rows(rows.dk, {args.scale, args.scale});
        if constexpr (DROPOUT) scale_rows(rows.dv, {args.dropout_scale, args.dropout_scale});
        // Both go through v: for dq, the other consumer may still be reading k.
        if constexpr (MAKES_DK)
            store_rows(row_of(args.dk, tile.batch, tile.head, rows.row), args.dk.row_stride,
                       args.keys - rows.row, args.depth, rows.dk, rows.v, warp_row);
        if constexpr (MAKES_DV)
            store_rows(row_of(args.dv, tile.batch, tile.head, rows.row), args.dv.row_stride,
                       args.keys - rows.row, args.depth, rows.dv, rows.v, warp_row);
        pipe.own.release(stage);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_hopper_keys(const __grid_constant__ nt_hopper_attention_args args) {
    if (MAKES_DQ && threadIdx.x == 0) barrier_init(dq_exchange().barrier(), 4 * CONSUMERS);
    run_tiles<key_consumer>(args, [&](auto &pipe, const work_tile<false> &tile) {
        if constexpr (MAKES_DK) send_own(pipe, tile, {&args.k, &args.v});
        else send_own(pipe, tile, {&args.k});
        send_queries(pipe, args, tile);
    });
}
