// attention_hopper_forward: o and the statistics, after FlashAttention-3 (Shah and others, 2024).
// Tiling:  a tile is 64 * CONSUMERS queries of one head; see attention_pipeline.cuh. Launch at most
//          a block for each SM, of THREADS threads.
// Assumes: the contract of nt_op_attention, with 16-bit values and strides that the TMA takes.
// Why:     the exponentials of a step take as long as its matmuls at head size 64, and half as
//          long at 128. So a consumer starts the next scores together with the sum over the last
//          weights, and does its softmax while that sum and other consumers' matmuls run.
#include "cuda/attention/attention_pipeline.cuh"

struct forward_consumer : consumer_warp<1, true> {
    // What a warp knows of its rows. The weights of the last step are not yet in the output.
    struct progress {
        head_scores<false> head;
        int row;
        own_tile q;
        running_softmax softmax;
        weight_operand<COLUMNS> weights;
        result_fragment output;
    };

    template <int WIDTH> NT_DEVICE void first_step(progress &rows, int key) {
        float scores[WIDTH / 2], decay[2];
        rows.head.template fetch_mask<WIDTH>(rows.row, key);
        const uint32_t keys = pipe.stream.receive();
        start_scores(scores, rows.q, pipe.slot(keys));
        await<0>(scores);
        pipe.stream.release(keys);
        rows.head.mask(scores, rows.row, key);
        rows.softmax.advance(args, scores, decay);
        rows.head.drop(scores, rows.row, key);
        rows.weights.pack(scores);
    }

    NT_DEVICE void next_step(progress &rows, int key) {
        float scores[COLUMNS / 2], decay[2];
        rows.head.fetch_mask<COLUMNS>(rows.row, key);
        const uint32_t values = pipe.stream.receive(), keys = pipe.stream.receive();
        start_scores(scores, rows.q, pipe.slot(keys));
        rows.weights.start_sum(rows.output, pipe.slot(values));
        await<1>(scores);
        pipe.stream.release(keys);
        rows.head.apply_given_mask(scores, rows.row, key);
        rows.softmax.advance(args, scores, decay);
        rows.head.drop(scores, rows.row, key);
        await_after(rows.output, scores, args.depth);
        pipe.stream.release(values);
        rows.weights.pack(scores);

        scale_rows(rows.output, decay);
    }

    NT_DEVICE void finish(progress &rows) {
        float factor[2];
        const uint32_t values = pipe.stream.receive();
        rows.weights.start_sum(rows.output, pipe.slot(values));
        rows.softmax.finish(args, rows.head.flat_head(), rows.row, factor);
        await<0>(rows.output);
        pipe.stream.release(values);
        scale_rows(rows.output, factor);
        store_rows(row_of(args.o, rows.head.batch, rows.head.head, rows.row), args.o.row_stride,
                   args.queries - rows.row, args.depth, rows.output, rows.q, warp_row);
    }

    NT_DEVICE void consume(const work_tile<true> &tile) {
        const int strip = tile.strip_of(consumer);
        const nt_row_span own = keys_of(args, tile, strip), all = keys_of(args, tile);
        const uint32_t stage = pipe.own.receive();
        int key = skip_keys(last_step_of(all), max(own.end, all.begin));
        if (own.end > 0) {
            progress rows = {{args, tile.batch, tile.head},
                             tile.row_of(strip) + warp_row,
                             pipe.owned(stage, strip, 0)};
            if (COLUMNS > BOX && own.end - key <= BOX) first_step<BOX>(rows, key);
            else first_step<COLUMNS>(rows, key);
#pragma unroll 1
            while ((key -= COLUMNS) >= own.begin) next_step(rows, key);
            finish(rows);
        }
        if constexpr (PACKED) skip_keys(key, all.begin);
        pipe.own.release(stage);
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_hopper_forward(const __grid_constant__ nt_hopper_attention_args args) {
    run_tiles<forward_consumer>(args, [&](pipeline<1> &pipe, const work_tile<true> &tile) {
        send_own(pipe, tile, {&args.q});
        send_keys(pipe, args, tile, args.k, args.v);
    });
}
