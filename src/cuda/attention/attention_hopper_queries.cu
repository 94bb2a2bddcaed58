// attention_hopper_queries: dq, the statistics that attention_hopper_keys reads, and the gradient
// of the mask if the define MAKES names it.
// Tiling:  a tile is 64 * CONSUMERS queries of one head, padding included; see
//          attention_pipeline.cuh. Launch at most a block for each SM, of THREADS threads.
// Assumes: the contract of nt_op_attention_backward, with 16-bit values and strides that the TMA
//          takes.
// Why:     as in attention_backward.cu, every sum has one owner.
#include "cuda/attention/attention_pipeline.cuh"

// Consumers read o and the statistics at the start of a tile, where a miss would stall them.
NT_DEVICE void prefetch_statistics(const nt_hopper_attention_args &args,
                                   const work_tile<true> &tile) {
    const nt_attention_args &common = args.common;
    const nt_softmax_statistics *statistics =
        common.statistics + ((int64_t)tile.batch * common.heads + tile.head) * common.queries;
#pragma unroll 1
    for (int strip = 0; strip < CONSUMERS && tile.has(strip); strip++) {
        const int row = tile.row_of(strip);
        for (int panel = 0; panel < PANELS; panel++)
            prefetch_box(args.o.map, corner_in(args.o, tile.batch, tile.head, row, panel * BOX));
        for (int i = 0; i < BOX; i += 16)
            prefetch_line(statistics + min(row + i, common.queries - 1));
    }
}

struct query_consumer : consumer_warp<2, true> {
    struct progress {
        head_scores<false> head;
        int row;
        own_tile q, d_o;
        query_statistics known;
        result_fragment dq;
    };

    template <int WIDTH> NT_DEVICE void step(progress &rows, int key) {
        float weights[WIDTH / 2], gradients[WIDTH / 2];
        weight_operand<WIDTH> packed;
        rows.head.template fetch_mask<WIDTH>(rows.row, key);
        const uint32_t values = pipe.stream.receive(), keys = pipe.stream.receive();
        start_scores(weights, rows.q, pipe.slot(keys));
        start_scores(gradients, rows.d_o, pipe.slot(values));
        await<1>(weights);
        rows.known.weigh(rows.head, weights, rows.row, key);
        await_after(gradients, weights, args.depth);
        pipe.stream.release(values);
        rows.head.differentiate(weights, gradients, rows.row, key,
                                [&](int i) { return rows.known.delta[half_of(i)]; });
        if constexpr (MAKES & NT_MAKES_DMASK)
            rows.head.store_mask_gradient(gradients, rows.row, key);
        packed.pack(gradients);
        packed.start_sum(rows.dq, pipe.slot(keys));
        await<0>(rows.dq);
        pipe.stream.release(keys);
    }

    NT_DEVICE void consume(const work_tile<true> &tile) {
        const int strip = tile.strip_of(consumer);
        const nt_row_span own = keys_of(args, tile, strip), all = keys_of(args, tile);
        const uint32_t stage = pipe.own.receive();
        int key = skip_keys(last_step_of(all), max(own.end, all.begin));
        if (own.end > 0) {
            progress rows = {{args, tile.batch, tile.head},
                             tile.row_of(strip) + warp_row,
                             pipe.owned(stage, strip, 0),
                             pipe.owned(stage, strip, 1)};
            rows.known.gather(rows.head, rows.row);
            rows.known.publish(rows.head, rows.row);
            if (COLUMNS > BOX && own.end - key <= BOX) {
                step<BOX>(rows, key);
                key -= COLUMNS;
            }
#pragma unroll 1
            for (; key >= own.begin; key -= COLUMNS) step<COLUMNS>(rows, key);
            scale_rows(rows.dq, {args.scale, args.scale});
            store_rows(row_of(args.dq, tile.batch, tile.head, rows.row), args.dq.row_stride,
                       args.queries - rows.row, args.depth, rows.dq, rows.q, warp_row);
        }
        if constexpr (PACKED) skip_keys(key, all.begin);
        pipe.own.release(stage);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_hopper_queries(const __grid_constant__ nt_hopper_attention_args args) {
    run_tiles<query_consumer>(args, [&](pipeline<2> &pipe, const work_tile<true> &tile) {
        prefetch_statistics(args, tile);
        send_own(pipe, tile, {&args.q, &args.d_o});
        send_keys(pipe, args, tile, args.v, args.k);
    });
}
