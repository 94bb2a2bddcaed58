// What attention does to scores between its matrix products: masks, softmax, dropout, gradients.
// A fragment is a thread's share of 16 rows by N columns, as float[N / 2], in the layout that
// mma.sync and wgmma have in common. A row lives in four neighbouring lanes.
//
// Defines: ELEMENT (a dtype), DEPTH (the head size, rounded up to a multiple of 32), MASK, DROPOUT,
// and FOLD_SCALE, under which scores stay raw until one FMA scales and shifts them. That needs a
// positive scale and no added mask.
#pragma once

#include "cuda/attention/attention_args.h"
#include "dispatch/philox.h"

using T = element<ELEMENT>;
constexpr int CHUNK = 16 / sizeof(T);

NT_DEVICE int lane_row() { return threadIdx.x % 32 / 4; }
NT_DEVICE int lane_column() { return threadIdx.x % 4 * 2; }
// Value i of a fragment lies 8 * half_of(i) rows and column_of(i) columns from value 0.
NT_DEVICE int half_of(int i) { return i / 2 % 2; }
NT_DEVICE int column_of(int i) { return i / 4 * 8 + i % 2; }

template <class E = T>
NT_DEVICE E *row_of(const nt_head_array &array, int batch, int head, int row) {
    return (E *)array.data + batch * array.batch_stride + head * array.head_stride +
           row * array.row_stride;
}

template <int COUNT> NT_DEVICE void scale_rows(float (&values)[COUNT], const float (&factor)[2]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) values[i] *= factor[half_of(i)];
}

// Columns 16 * step and on, as the left operand of a 16-bit product.
template <int COUNT>
NT_DEVICE void pack_operand(uint32_t (&operand)[4], const float (&values)[COUNT], int step) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        operand[i] = pack_pair<T>(values[8 * step + 2 * i], values[8 * step + 2 * i + 1]);
}

// A shift is what is taken from a score before the exponential: in bits where the scale is
// folded, and otherwise in nats, so that a mask of the lowest float does not overflow.
constexpr float NATS_PER_SHIFT = FOLD_SCALE ? LN_2 : 1.0f;
constexpr float BITS_PER_SHIFT = FOLD_SCALE ? 1.0f : LOG2_E;

NT_DEVICE float shift_of_score(const nt_attention_args &args, float score) {
    return FOLD_SCALE ? score * (args.scale * LOG2_E) : score;
}

NT_DEVICE float weight_of_score(const nt_attention_args &args, float score, float shift) {
    return fast_exp2(FOLD_SCALE ? fmaf(score, args.scale * LOG2_E, -shift)
                                : (score - shift) * LOG2_E);
}

// The shift that gives a query's final weights. They are all zero if it is absent or sees no key.
NT_DEVICE float final_shift(const nt_attention_args &args, int64_t flat_head, int query) {
    const float logsumexp = args.logsumexp[flat_head * args.queries + min(query, args.queries - 1)];
    const bool weightless = logsumexp == -INFINITY || query >= args.queries;
    return weightless ? INFINITY : logsumexp * (1.0f / NATS_PER_SHIFT);
}

// The keys that the queries before `query_end` see between them are those before this one.
NT_DEVICE int key_end_of(const nt_attention_args &args, int query_end) {
    return args.causal ? min(args.keys, min(query_end, args.queries)) : args.keys;
}

// The scores of one query head. Rows are queries and columns keys, or the reverse if TRANSPOSED.
// Methods take the `row` and `column` at which the warp's 16 rows start.
template <bool TRANSPOSED> struct head_scores {
    const nt_attention_args &args;
    int batch, head;
    nt_philox_block random;

    NT_DEVICE head_scores(const nt_attention_args &args, int batch, int head)
        : args(args), batch(batch), head(head) {
        if constexpr (DROPOUT) random = nt_philox(args.seed, args.offset, flat_head());
    }

    NT_DEVICE int64_t flat_head() const { return (int64_t)batch * args.heads + head; }

    // Leaves -inf in the scores that do not count.
    template <int COUNT> NT_DEVICE void mask(float (&scores)[COUNT], int row, int column) const {
        if constexpr (!FOLD_SCALE) scale_rows(scores, {args.scale, args.scale});
        if constexpr (MASK != NT_MASK_NONE) apply_given_mask(scores, row, column);
        if constexpr (TRANSPOSED) hide_earlier_queries(scores, row, column);
        else hide_later_keys(scores, row, column);
    }

    // Turns scores into their final weights, before dropout.
    template <int COUNT, class Shift>
    NT_DEVICE void weigh(float (&scores)[COUNT], int row, int column, Shift shift_of) const {
        mask(scores, row, column);
#pragma unroll
        for (int i = 0; i < COUNT; i++) scores[i] = weight_of_score(args, scores[i], shift_of(i));
    }

    template <int COUNT> NT_DEVICE void drop(float (&weights)[COUNT], int row, int column) const {
#pragma unroll
        for (int i = 0; i < COUNT; i++) weights[i] = keeps(row, column, i) ? weights[i] : 0.0f;
    }

    // Turns the gradients of the dropped weights into those of the scores, and drops the weights.
    // The caller owes the factors args.scale and args.dropout_scale, in that order.
    template <int COUNT, class Delta>
    NT_DEVICE void differentiate(float (&weights)[COUNT], float (&gradients)[COUNT], int row,
                                 int column, Delta delta_of) const {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const bool kept = keeps(row, column, i);
            const float factor = !DROPOUT ? 1.0f : kept ? args.dropout_scale : 0.0f;
            gradients[i] = weights[i] * (gradients[i] * factor - delta_of(i));
            weights[i] = kept ? weights[i] : 0.0f;
        }
    }

  private:
    struct place {
        int query, key;
    };

    static NT_DEVICE place oriented(int row, int column) {
        return TRANSPOSED ? place{column, row} : place{row, column};
    }

    static NT_DEVICE place place_of(int row, int column, int i) {
        return oriented(row + lane_row() + 8 * half_of(i), column + lane_column() + column_of(i));
    }

    NT_DEVICE bool keeps(int row, int column, int i) const {
        if constexpr (!DROPOUT) return true;
        const place at = place_of(row, column, i);
        return nt_attention_keeps(nt_attention_query_key(random, at.query), at.key,
                                  args.dropout_threshold);
    }

    using mask_element = typename choose<MASK == NT_MASK_BOOL, uint8_t, T>::type;

    NT_DEVICE const mask_element *mask_at(int query, int key) const {
        return row_of<mask_element>(args.mask, batch, head, query) + key * args.mask_key_stride;
    }

    static NT_DEVICE float masked(float score, mask_element given) {
        if constexpr (MASK == NT_MASK_BOOL) return widen(given) ? score : -INFINITY;
        else return score + widen(given);
    }

    template <int COUNT>
    NT_DEVICE void apply_given_mask(float (&scores)[COUNT], int row, int column) const {
        const bool inside = row + 16 <= (TRANSPOSED ? args.keys : args.queries) &&
                            column + 2 * COUNT <= (TRANSPOSED ? args.queries : args.keys);
        if (inside && args.mask_key_stride == 1) {
            // Here most of each address is a constant.
            const place at = place_of(row, column, 0);
            const mask_element *first = mask_at(at.query, at.key);
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                const place on = oriented(8 * half_of(i), column_of(i));
                scores[i] = masked(scores[i], first[on.query * args.mask.row_stride + on.key]);
            }
            return;
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const place at = place_of(row, column, i);
            scores[i] = masked(
                scores[i], *mask_at(min(at.query, args.queries - 1), min(at.key, args.keys - 1)));
        }
    }

    template <int COUNT>
    NT_DEVICE void hide_later_keys(float (&scores)[COUNT], int row, int column) const {
        if (column + 2 * COUNT <= key_end_of(args, row + 1)) return;
        const place at = place_of(row, column, 0);
        const int end[2] = {key_end_of(args, at.query + 1) - at.key,
                            key_end_of(args, at.query + 9) - at.key};
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            scores[i] = column_of(i) < end[half_of(i)] ? scores[i] : -INFINITY;
    }

    // Absent queries need no hiding: their shift is infinite.
    template <int COUNT>
    NT_DEVICE void hide_earlier_queries(float (&scores)[COUNT], int row, int column) const {
        if (row + 16 <= (args.causal ? min(args.keys, column + 1) : args.keys)) return;
        const place at = place_of(row, column, 0);
        const auto first_seen = [&](int key) {
            return key >= args.keys ? 2 * COUNT : args.causal ? key - at.query : 0;
        };
        const int first[2] = {first_seen(at.key), first_seen(at.key + 8)};
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            scores[i] = column_of(i) >= first[half_of(i)] ? scores[i] : -INFINITY;
    }
};

// The online softmax of a thread's two rows.
struct running_softmax {
    float shift[2] = {-INFINITY, -INFINITY};
    float sum[2] = {0.0f, 0.0f}; // of this lane's columns alone

    // Turns masked scores into weights. What earlier weights gave must be scaled by `decay`.
    template <int COUNT>
    NT_DEVICE void advance(const nt_attention_args &args, float (&scores)[COUNT],
                           float (&decay)[2]) {
        const auto higher = [](float a, float b) { return fmaxf(a, b); };
        float highest[4] = {scores[0], scores[1], scores[2], scores[3]}, finite_shift[2];
#pragma unroll
        for (int i = 4; i < COUNT; i++) highest[i % 4] = higher(highest[i % 4], scores[i]);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float top =
                warp_reduce<4>(higher(highest[2 * half], highest[2 * half + 1]), higher);
            const float raised = fmaxf(shift[half], shift_of_score(args, top));
            finite_shift[half] = raised == -INFINITY ? 0.0f : raised;
            decay[half] = fast_exp2((shift[half] - finite_shift[half]) * BITS_PER_SHIFT);
            shift[half] = raised;
            sum[half] *= decay[half];
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            scores[i] = weight_of_score(args, scores[i], finite_shift[half_of(i)]);
            sum[half_of(i)] += scores[i];
        }
    }

    // Writes the log-sum-exp of the warp's rows, and gives the factors that complete their output.
    NT_DEVICE void finish(const nt_attention_args &args, int64_t flat_head, int row,
                          float (&factor)[2]) const {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float total = warp_sum<4>(sum[half]);
            const int query = row + lane_row() + 8 * half;
            factor[half] = total == 0.0f ? 0.0f : args.dropout_scale * fast_reciprocal(total);
            if (lane_column() == 0 && query < args.queries)
                args.logsumexp[flat_head * args.queries + query] =
                    shift[half] * NATS_PER_SHIFT + __logf(total);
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
    float shift[2], delta[2];

    NT_DEVICE void gather(const head_scores<false> &head, int row) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int query = row + lane_row() + 8 * half;
            shift[half] = final_shift(head.args, head.flat_head(), query);
            delta[half] = delta_of_query(head, query);
        }
    }

    NT_DEVICE void publish(const head_scores<false> &head, int row) const {
        const nt_attention_args &args = head.args;
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int query = row + lane_row() + 8 * half;
            if (lane_column() != 0 || query >= args.padded_queries) continue;
            args.shifts[head.flat_head() * args.padded_queries + query] = shift[half];
            args.deltas[head.flat_head() * args.padded_queries + query] = delta[half];
        }
    }
};

// Of an array with a float for each column, the one for value i of a fragment.
NT_DEVICE float column_value(const float *values, int i) {
    const float2 pair = *(const float2 *)(values + lane_column() + i / 4 * 8);
    return i % 2 ? pair.y : pair.x;
}
