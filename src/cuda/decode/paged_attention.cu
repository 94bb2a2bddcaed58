// paged_attention: new tokens attend to their texts in the paged cache, on the tensor cores.
// Tiling:  a block takes args.tile_tokens tokens (along x) and HEADS query heads that share their
//          keys (y). Each pair of a token and a head is a row of attention_tiles.cuh. The block
//          streams the keys of each text among its tokens in turn.
// Assumes: tile_tokens * HEADS <= ROWS, and DEPTH is the padded head size.
// Why:     a key is read once for all its heads. Steps start at whole multiples of COLUMNS, and
//          one that a row cannot see changes no bit of it, so a row does not depend on its tile.
#include "cuda/attention/attention_tiles.cuh"
#include "cuda/decode/paged_cache.cuh"
#include "cuda/device/ptx_dependent_launch.cuh"

static_assert(SLICES == 1 && STRIPS == 1 && DEPTH == PADDED);
constexpr float LOWEST = -3.4028234663852886e38f; // -inf would make NaN of a row with no key yet

struct paged_tiles {
    tile<ROWS> q;
    tile<COLUMNS> k[STAGES], v[STAGES];
};

// Starts to copy each row from where source(row) says. One that has no source becomes zero.
template <int HEIGHT, class F>
NT_DEVICE void fetch_rows(tile<HEIGHT> &to, const T *base, F source) {
    constexpr int ACROSS = DEPTH / CHUNK;
#pragma unroll 8
    for (int chunk = threadIdx.x; chunk < HEIGHT * ACROSS; chunk += THREADS) {
        const int row = chunk / ACROSS, column = chunk % ACROSS * CHUNK;
        const int64_t place = source(row);
        copy_async(shared_address(&to.at[row][column]), base + (place < 0 ? 0 : place + column),
                   place >= 0);
    }
}

// A lane's part of the softmax of its two rows.
struct two_rows {
    int positions[2];
    float tops[2] = {LOWEST, LOWEST}, sums[2] = {0, 0};

    // Turns the scores of the keys from `column` on into weights, and rescales the result.
    NT_DEVICE void advance(const nt_paged_attention_args &args, int column,
                           float (&scores)[COLUMNS / 2], float (&result)[DEPTH / 2]) {
        float highest[2] = {tops[0], tops[1]}, decay[2];
#pragma unroll
        for (int i = 0; i < COLUMNS / 2; i++) {
            float score = __fmul_rn(scores[i], args.scale);
            if (SOFTCAP) score = args.softcap * tanhf(score / args.softcap);
            const uint32_t age = positions[half_of(i)] - (column + lane_column() + column_of(i));
            scores[i] = age < (uint32_t)args.window ? score : -INFINITY;
            highest[half_of(i)] = fmaxf(highest[half_of(i)], scores[i]);
        }
#pragma unroll
        for (int h = 0; h < 2; h++) {
            highest[h] = warp_reduce<4>(highest[h], [](float a, float b) { return fmaxf(a, b); });
            decay[h] = fast_exp2(tops[h] - highest[h]);
            tops[h] = highest[h], sums[h] = __fmul_rn(sums[h], decay[h]);
        }
#pragma unroll
        for (int i = 0; i < COLUMNS / 2; i++) {
            scores[i] = fast_exp2(scores[i] - tops[half_of(i)]);
            sums[half_of(i)] += scores[i];
        }
#pragma unroll
        for (int i = 0; i < DEPTH / 2; i++) result[i] = __fmul_rn(result[i], decay[half_of(i)]);
    }
};

// For `count` tokens of one text, from row `first` of the step on.
NT_DEVICE void attend(const nt_paged_attention_args &args, int first, int count) {
    paged_tiles &tiles = *(paged_tiles *)dynamic_shared();
    const nt_batch_token token = args.tokens[first];
    const int head = blockIdx.y * HEADS, kv_head = head / (args.heads / args.kv_heads);
    const int oldest = max(token.position - args.window + 1, 0), end = token.position + count;
    const int begin = oldest / COLUMNS * COLUMNS;
    const auto flat_head = [&](int row) {
        return (int64_t)(first + row / HEADS) * args.heads + head + row % HEADS;
    };
    fetch_rows(tiles.q, (const T *)args.qkv,
               [&](int row) { return row < count * HEADS ? flat_head(row) * DEPTH : -1; });

    const int own_row = warp_row() + lane_row();
    two_rows softmax = {{token.position + own_row / HEADS, token.position + (own_row + 8) / HEADS}};
    result_strips result = {};
    const auto fetch = [&](int step, int stage) {
        const auto source = [&](int row) {
            const int position = begin + step * COLUMNS + row;
            return position < end ? place_in_cache(args, token.table, kv_head, position) : -1;
        };
        const T *keys = (const T *)args.cache;
        fetch_rows(tiles.k[stage], keys, source);
        fetch_rows(tiles.v[stage], keys + args.kv_heads * NT_PAGE_TOKENS * DEPTH, source);
    };
    stream_steps((end - begin + COLUMNS - 1) / COLUMNS, fetch, [&](int step, int stage) {
        if (warp_row() >= count * HEADS) return;
        score_strips scores = {};
        add_scores(scores, tiles.q, tiles.k[stage]);
        softmax.advance(args, begin + step * COLUMNS, scores[0], result[0]);
        add_weighted(result, scores, tiles.v[stage]);
    });

    using R = element<RESULT_DTYPE>;
    const float factors[2] = {1 / warp_sum<4>(softmax.sums[0]), 1 / warp_sum<4>(softmax.sums[1])};
#pragma unroll
    for (int i = 0; i < DEPTH / 2; i += 2) {
        const int row = own_row + 8 * half_of(i), feature = lane_column() + column_of(i);
        if (row >= count * HEADS || feature >= HEAD_DIM) continue;
        R *to = (R *)args.result + flat_head(row) * HEAD_DIM + feature;
        const float pair[2] = {result[0][i] * factors[half_of(i)],
                               result[0][i + 1] * factors[half_of(i)]};
        if constexpr (HEAD_DIM % 2 == 0) {
            packet<R, 2>::pack(pair).store(to);
        } else {
            to[0] = narrow<R>(pair[0]);
            if (feature + 1 < HEAD_DIM) to[1] = narrow<R>(pair[1]);
        }
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    paged_attention(const nt_paged_attention_args args) {
    follow_previous_kernel();
    // The last tokens of a text have the most keys, and so start first.
    int first = args.first + (gridDim.x - 1 - blockIdx.x) * args.tile_tokens;
    const int end = min(first + args.tile_tokens, args.end);
#pragma unroll 1
    while (first < end) {
        int count = end - first;
        while (args.tokens[first + count - 1].table != args.tokens[first].table) count--;
        attend(args, first, count);
        first += count;
        __syncthreads();
    }
}
