// The softmax of attention's scores: its running sums in the forward pass, and what the backward
// pass knows of each query.
#pragma once

#include "cuda/attention/attention_scores.cuh"

// The online softmax of a thread's two rows.
struct running_softmax {
    float top[2] = {-INFINITY, -INFINITY};
    float sum[2] = {0.0f, 0.0f}; // of this lane's columns alone

    // Turns masked scores into weights. What earlier weights gave must be scaled by `decay`.
    template <int COUNT>
    NT_DEVICE void advance(const nt_attention_args &args, float (&scores)[COUNT],
                           float (&decay)[2]) {
        const auto higher = [](float a, float b) { return fmaxf(a, b); };
        float highest[4] = {scores[0], scores[1], scores[2], scores[3]};
#pragma unroll
        for (int i = 4; i < COUNT; i++) highest[i % 4] = higher(highest[i % 4], scores[i]);
        const auto raised = [&](int half) {
            return higher(top[half],
                          warp_reduce<4>(higher(highest[2 * half], highest[2 * half + 1]), higher));
        };
        const float tops[2] = {raised(0), raised(1)};
        const exponent_below exponent[2] = {{args, tops[0]}, {args, tops[1]}};
#pragma unroll
        for (int half = 0; half < 2; half++) {
            decay[half] = fast_exp2(exponent[half].of_earlier_top(top[half]));
            top[half] = tops[half];
            sum[half] *= decay[half];
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            scores[i] = fast_exp2(exponent[half_of(i)](scores[i]));
            sum[half_of(i)] += scores[i];
        }
    }

    // Writes the statistics of the warp's rows, and gives the factors that complete their output.
    NT_DEVICE void finish(const nt_attention_args &args, int64_t flat_head, int row,
                          float (&factor)[2]) const {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float total = warp_sum<4>(sum[half]);
            const int query = row + lane_row() + 8 * half;
            factor[half] = total == 0.0f ? 0.0f : args.dropout_scale * fast_reciprocal(total);
            if (lane_column() == 0 && query < args.queries)
                args.statistics[flat_head * args.queries + query] =
                    statistics_of(args, top[half], total);
        }
    }
};

// The sum of o * d_o over a query's row, by the four lanes that hold it.
NT_DEVICE float delta_of_query(const head_scores<false> &head, int query) {
    const nt_attention_args &args = head.args;
    const int row = min(query, args.queries - 1);
    const T *o = row_of(args.o, head.batch, head.head, row);
    const T *d_o = row_of(args.d_o, head.batch, head.head, row);
    float sum = 0.0f;
#pragma unroll 4
    for (int done = 0; done < DEPTH; done += 4 * CHUNK) {
        // Loading a valid chunk in any case leaves no branch, so that all loads fly together.
        const int column = done + threadIdx.x % 4 * CHUNK;
        float a[CHUNK], b[CHUNK], part = 0.0f;
        packet<T, CHUNK>::load(o + min(column, args.depth - CHUNK)).unpack(a);
        packet<T, CHUNK>::load(d_o + min(column, args.depth - CHUNK)).unpack(b);
#pragma unroll
        for (int i = 0; i < CHUNK; i++) part = fmaf(a[i], b[i], part);
        sum = fmaf(part, column < args.depth && query < args.queries ? 1.0f : 0.0f, sum);
    }
    return warp_sum<4>(sum);
}

// What the backward pass knows of a thread's two queries, of the warp's 16 from `row` on.
struct query_statistics {
    float offset[2], shift[2], delta[2];
    bool has_offsets;

    NT_DEVICE void gather(const head_scores<false> &head, int row) {
        const nt_attention_args &args = head.args;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int query = row + lane_row() + 8 * half;
            const nt_softmax_statistics saved =
                args.statistics[head.flat_head() * args.queries + min(query, args.queries - 1)];
            offset[half] = saved.offset;
            shift[half] = query < args.queries ? saved.shift : INFINITY;
            delta[half] = delta_of_query(head, query);
        }
        has_offsets = any_offset(shift);
    }

    template <int COUNT>
    NT_DEVICE void weigh(const head_scores<false> &head, float (&scores)[COUNT], int row,
                         int column) const {
        head.weigh(
            scores, row, column, has_offsets, [&](int i) { return offset[half_of(i)]; },
            [&](int i) { return shift[half_of(i)]; });
    }

    NT_DEVICE void publish(const head_scores<false> &head, int row) const {
        const nt_attention_args &args = head.args;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int query = row + lane_row() + 8 * half;
            if (lane_column() != 0 || query >= args.padded_queries) continue;
            const int64_t index = head.flat_head() * args.padded_queries + query;
            args.offsets[index] = offset[half];
            args.shifts[index] = shift[half];
            args.deltas[index] = delta[half];
        }
    }
};

// The same as any_offset for the shifts of WIDTH columns.
template <int WIDTH> NT_DEVICE bool any_column_offset(const float *shifts) {
    constexpr int EACH = WIDTH > 32 ? WIDTH / 32 : 1;
    return any_offset(packet<float, EACH>::load(shifts + threadIdx.x * EACH % WIDTH).parts);
}
