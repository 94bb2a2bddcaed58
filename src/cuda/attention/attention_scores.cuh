// What attention does to scores between its matmuls: masks, weights, dropout and gradients.
// A fragment is a thread's share of 16 rows by N columns, as float[N / 2], in the layout that
// mma.sync and wgmma have in common. A row lives in four neighbouring lanes.
//
// Defines: ELEMENT (a dtype), DEPTH (the head size, rounded up to a multiple of 32), MASK (the
// mask's dtype, or 0), PACKED (args.blocks is filled), DROPOUT, and FOLD_SCALE, under which scores
// stay raw until one FMA scales and shifts them. That needs a positive scale and no added mask.
#pragma once

#include "cuda/attention/attention_args.h"
#include "dispatch/philox.h"

using T = element<ELEMENT>;
constexpr int CHUNK = 16 / sizeof(T);
constexpr bool ADDS_MASK = !same_type<element<MASK ? MASK : 1>, bool>;
using mask_element = typename choose<ADDS_MASK, element<MASK ? MASK : 1>, uint8_t>::type;

NT_DEVICE int lane_row() { return threadIdx.x % 32 / 4; }
NT_DEVICE int lane_column() { return threadIdx.x % 4 * 2; }
// Value i of a fragment lies 8 * half_of(i) rows and column_of(i) columns from value 0.
NT_DEVICE int half_of(int i) { return i / 2 % 2; }
NT_DEVICE int column_of(int i) { return i / 4 * 8 + i % 2; }

// Of an array with a float for each column, the one for value i of a fragment.
NT_DEVICE float column_value(const float *values, int i) {
    const float2 pair = *(const float2 *)(values + lane_column() + i / 4 * 8);
    return i % 2 ? pair.y : pair.x;
}

template <class E = T>
NT_DEVICE E *row_of(const nt_head_array &array, int batch, int head, int row) {
    return (E *)array.data + batch * array.batch_stride + head * array.head_stride +
           row * array.row_stride;
}

template <int COUNT> NT_DEVICE void scale_rows(float (&values)[COUNT], const float (&factor)[2]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) values[i] *= factor[half_of(i)];
}

// Columns 16 * step and on, as the left operand of a 16-bit matmul.
template <int COUNT>
NT_DEVICE void pack_operand(uint32_t (&operand)[4], const float (&values)[COUNT], int step) {
#pragma unroll
    for (int i = 0; i < 4; i++)
        operand[i] = pack_pair<T>(values[8 * step + 2 * i], values[8 * step + 2 * i + 1]);
}

// The exponent, in bits, of a score's weight under the greatest score of its query. A folded scale
// rounds the scaled greatest score. Past `top_limit` that would overflow the weights, but there
// only the greatest score has any weight, so a power of two, which is exact, takes the scale's
// place.
struct exponent_below {
    float slope, shift;

    NT_DEVICE exponent_below(const nt_attention_args &args, float top) {
        if (top == -INFINITY) top = 0.0f; // then no score has a weight
        slope = fabsf(top) < args.top_limit ? args.slope : args.exact_slope;
        shift = FOLD_SCALE ? __fmul_rn(top, slope) : top;
    }

    NT_DEVICE float operator()(float score) const {
        return FOLD_SCALE ? fmaf(score, slope, -shift) : (score - shift) * LOG2_E;
    }

    // Earlier weights were taken under a rounded shift too.
    NT_DEVICE float of_earlier_top(float top) const {
        return FOLD_SCALE ? __fmul_rn(top, slope) - shift : (*this)(top);
    }
};

NT_DEVICE float slope_of(const nt_attention_args &args) { return FOLD_SCALE ? args.slope : LOG2_E; }

// A shift past this size would lose too much of the sum's logarithm, so its query gets an offset.
constexpr float GREATEST_SHIFT = sizeof(T) == 2 ? 2048.0f : 64.0f;

// From a query's greatest score, and the sum of its weights under that.
NT_DEVICE nt_softmax_statistics statistics_of(const nt_attention_args &args, float top, float sum) {
    if (sum == 0.0f) return {0.0f, INFINITY};
    const float log_sum = __log2f(sum) - exponent_below(args, top)(top);
    const float whole = fmaf(top, slope_of(args), log_sum);
    const bool is_far = fabsf(whole) > GREATEST_SHIFT;
    return {is_far ? top : 0.0f,
            __uint_as_float((__float_as_uint(is_far ? log_sum : whole) & ~1u) | is_far)};
}

// Whether the query of any of these shifts, in any lane, has an offset. All lanes must call it.
template <int COUNT> NT_DEVICE bool any_offset(const float (&shifts)[COUNT]) {
    uint32_t bits = 0;
#pragma unroll
    for (const float shift : shifts) bits |= __float_as_uint(shift);
    return __any_sync(ALL_LANES, bits & 1);
}

// The keys that the queries before `query_end` see between them are those before this one.
NT_DEVICE int key_end_of(const nt_attention_args &args, int query_end) {
    return args.causal ? min(args.keys, min(query_end, args.queries)) : args.keys;
}

// The strip of the packed mask that has this query, or with OF_KEYS this key.
template <bool OF_KEYS>
NT_DEVICE uint32_t mask_strip(const nt_mask_blocks &blocks, int batch, int head, uint32_t row) {
    const int mask = min(batch, blocks.batch - 1) * blocks.heads + min(head, blocks.heads - 1);
    const uint32_t strips = blocks.strips[OF_KEYS];
    return mask * strips + min(row / NT_MASK_BLOCK, strips - 1);
}

// The four numbers that a thread adds to its scores in a group of eight columns of a block.
NT_DEVICE mask_element *added_values(const nt_mask_blocks &blocks, int side, uint32_t block,
                                     int thread, int group) {
    return (mask_element *)blocks.fragments[side] +
           (((int64_t)block * 8 + group) * 128 + thread) * 4;
}

// The keys that `rows` queries see between them, which under a packed mask lie in one strip. It is
// never empty, so that queries that see nothing get their zeros.
NT_DEVICE nt_row_span keys_seen(const nt_attention_args &args, int batch, int head, int row,
                                int rows) {
    const int end = key_end_of(args, row + rows);
    if constexpr (!PACKED) return {0, end};
    const nt_row_span span = args.blocks.spans[0][mask_strip<false>(args.blocks, batch, head, row)];
    const int last = max(min(end, span.end) - 1, 0);
    return {min(span.begin, last), last + 1};
}

// The queries that see any key of the strip from `row` on. There may be none.
NT_DEVICE nt_row_span queries_seeing(const nt_attention_args &args, int batch, int head, int row) {
    const int begin = args.causal ? row : 0;
    if constexpr (!PACKED) return {begin, args.queries};
    const nt_row_span span = args.blocks.spans[1][mask_strip<true>(args.blocks, batch, head, row)];
    return {max(begin, span.begin), span.end};
}

// The scores of one query head. Rows are queries and columns keys, or the reverse if TRANSPOSED.
// Methods take the `row` and `column` at which the warp's 16 rows start.
template <bool TRANSPOSED> struct head_scores {
    const nt_attention_args &args;
    int batch, head;
    nt_philox_block random;
    uint32_t fetched[2]; // for each block: its hidden values, or the kind of one of an added mask

    NT_DEVICE head_scores(const nt_attention_args &args, int batch, int head)
        : args(args), batch(batch), head(head) {
        if constexpr (DROPOUT) random = nt_philox(args.seed, args.offset, flat_head());
    }

    NT_DEVICE int64_t flat_head() const { return (int64_t)batch * args.heads + head; }

    // Starts to load the packed mask of WIDTH columns. Call it before their scores' matmul.
    template <int WIDTH> NT_DEVICE void fetch_mask(int row, int column) {
        const uint32_t *words = (const uint32_t *)args.blocks.fragments[TRANSPOSED];
#pragma unroll
        for (int i = 0; PACKED && i * NT_MASK_BLOCK < WIDTH; i++) {
            const uint32_t block = block_at(row, column + i * NT_MASK_BLOCK);
            fetched[i] = ADDS_MASK ? args.blocks.kinds[block] : words[block * 128 + thread_at(row)];
        }
    }

    // Scales the scores unless that is folded, and applies the caller's mask.
    template <int COUNT>
    NT_DEVICE void apply_given_mask(float (&scores)[COUNT], int row, int column) const {
#pragma unroll
        for (int i = 0; !FOLD_SCALE && i < COUNT; i++)
            scores[i] = __fmul_rn(scores[i], args.scale); // every pass must round them alike
        if constexpr (PACKED) {
#pragma unroll
            for (int i = 0; i < COUNT; i += 32)
                apply_block<(COUNT < 32 ? COUNT : 32)>(scores + i, fetched[i / 32], row,
                                                       column + 2 * i);
        } else if constexpr (MASK != 0) {
            read_mask(scores, row, column);
        }
    }

    // The same, and leaves -inf in every score that does not count.
    template <int COUNT> NT_DEVICE void mask(float (&scores)[COUNT], int row, int column) const {
        apply_given_mask(scores, row, column);
        if (has_hidden<COUNT>(row, column)) hide(scores, row, column);
    }

    // Turns scores into their final weights, before dropout. Few queries ever have an offset.
    template <int COUNT, class Offset, class Shift>
    NT_DEVICE void weigh(float (&scores)[COUNT], int row, int column, bool has_offsets,
                         Offset offset_of, Shift shift_of) const {
        apply_given_mask(scores, row, column);
        if (has_hidden<COUNT>(row, column) | has_offsets) { // one branch for most steps
            hide(scores, row, column);
#pragma unroll
            for (int i = 0; has_offsets && i < COUNT; i++) scores[i] -= offset_of(i);
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            scores[i] = fast_exp2(fmaf(scores[i], slope_of(args), -shift_of(i)));
    }

    // The same where the columns are queries, whose shifts are in shared memory.
    template <int COUNT>
    NT_DEVICE void weigh_columns(float (&scores)[COUNT], int row, int column, bool has_offsets,
                                 const float *shifts) const {
        const float *offsets = args.offsets + flat_head() * args.padded_queries + column;
        weigh(
            scores, row, column, has_offsets, [&](int i) { return column_value(offsets, i); },
            [&](int i) { return column_value(shifts, i); });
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

    // The scores' gradients are also those of an added mask.
    template <int COUNT>
    NT_DEVICE void store_mask_gradient(const float (&gradients)[COUNT], int row, int column) const {
        if (row + 16 <= args.queries && column + 2 * COUNT <= args.keys && args.keys % 2 == 0) {
            mask_element *first = row_of<mask_element>(args.d_mask, batch, head, row + lane_row()) +
                                  column + lane_column();
#pragma unroll
            for (int i = 0; i < COUNT; i += 2)
                packet<mask_element, 2>::pack((const wide<mask_element> *)&gradients[i])
                    .store(first + 8 * half_of(i) * args.d_mask.row_stride + column_of(i));
            return;
        }
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const place at = place_of(row, column, i);
            if (at.query < args.queries && at.key < args.keys)
                row_of<mask_element>(args.d_mask, batch, head, at.query)[at.key] =
                    narrow<mask_element>(gradients[i]);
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

    NT_DEVICE const mask_element *mask_at(int query, int key) const {
        return row_of<mask_element>(args.mask, batch, head, query) + key * args.mask_key_stride;
    }

    NT_DEVICE uint32_t block_at(int row, int column) const {
        const place at = oriented(row, column);
        const uint32_t across = args.blocks.strips[1];
        return mask_strip<false>(args.blocks, batch, head, at.query) * across +
               min((uint32_t)at.key / NT_MASK_BLOCK, across - 1);
    }

    static NT_DEVICE int thread_at(int row) { return (row & 48) * 2 + threadIdx.x % 32; }

    template <int COUNT>
    NT_DEVICE void apply_block(float *scores, uint32_t word, int row, int column) const {
        const int first = COUNT < 32 ? column % NT_MASK_BLOCK / 2 : 0; // of the block's fragment
        if (ADDS_MASK ? !(word & NT_BLOCK_ADDS) : !__any_sync(ALL_LANES, word)) return;
        if constexpr (ADDS_MASK) {
            const uint32_t block = block_at(row, column);
#pragma unroll
            for (int i = 0; i < COUNT; i += 4) {
                wide<mask_element> added[4];
                packet<mask_element, 4>::load(
                    added_values(args.blocks, TRANSPOSED, block, thread_at(row), first / 4 + i / 4))
                    .unpack(added);
#pragma unroll
                for (int j = 0; j < 4; j++) scores[i + j] += added[j];
            }
        } else {
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                scores[i] = word >> first >> i & 1 ? -INFINITY : scores[i];
        }
    }

    template <int COUNT>
    NT_DEVICE void read_mask(float (&scores)[COUNT], int row, int column) const {
        const auto apply = [&](int i, const mask_element *given) {
            if constexpr (ADDS_MASK) scores[i] += widen(*given);
            else scores[i] = widen(*given) ? scores[i] : -INFINITY;
        };
        const bool inside = row + 16 <= (TRANSPOSED ? args.keys : args.queries) &&
                            column + 2 * COUNT <= (TRANSPOSED ? args.queries : args.keys);
        if (inside && args.mask_key_stride == 1) {
            // Here most of each address is a constant.
            const place at = place_of(row, column, 0);
            const mask_element *first = mask_at(at.query, at.key);
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                const place on = oriented(8 * half_of(i), column_of(i));
                apply(i, first + on.query * args.mask.row_stride + on.key);
            }
        } else {
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                const place at = place_of(row, column, i);
                apply(i, mask_at(min(at.query, args.queries - 1), min(at.key, args.keys - 1)));
            }
        }
    }

    // Whether the causal mask, or the end of the keys, hides any of the warp's scores.
    template <int COUNT> NT_DEVICE bool has_hidden(int row, int column) const {
        if (!TRANSPOSED) return column + 2 * COUNT > key_end_of(args, row + 1);
        return row + 16 > (args.causal ? min(args.keys, column + 1) : args.keys);
    }

    template <int COUNT> NT_DEVICE void hide(float (&scores)[COUNT], int row, int column) const {
        if constexpr (TRANSPOSED) hide_earlier_queries(scores, row, column);
        else hide_later_keys(scores, row, column);
    }

    template <int COUNT>
    NT_DEVICE void hide_later_keys(float (&scores)[COUNT], int row, int column) const {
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
