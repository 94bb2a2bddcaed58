// decode_attention: one new token of each row joins the cache, and attends to it.
// Tiling:  a block takes HEADS query heads that share their keys (along y), one row (z) and one
//          split of its columns (x). A team of LANES lanes reads a key and a value, and holds KEYS
//          of them at a time, with a running softmax of its own.
// Assumes: each row is the only one of its text.
// Why:     a few heads cannot fill the GPU, so long rows are split. The grid must serve every step:
//          the length decides how many splits have work, and a single one skips the merge. The
//          block that ends last merges in a fixed order, which saves a launch. The first keys are
//          fetched before the wait for the queries.
#include "cuda/decode/fresh_heads.cuh"
#include "cuda/device/last_block.cuh"
#include "cuda/device/ptx_dependent_launch.cuh"

using R = element<RESULT_DTYPE>;
constexpr int RUN = NT_DECODE_RUN, THREADS = NT_DECODE_THREADS, WARPS = THREADS / 32;
constexpr int DEPTH = PADDED, TEAMS = THREADS / LANES, PARTIAL_WORDS = DEPTH + 2;
constexpr int SCRATCH_WORDS = NT_ATTEND_SCRATCH_WORDS(DEPTH);
constexpr float LOWEST = -3.4028234663852886e38f; // -inf would make NaN of a team that has no key
using run = packet<T, RUN>;

// The sum of values weighted by 2^(score - top), for a lane's features.
struct mixture {
    float top = LOWEST, weight = 0, sums[RUN] = {};

    NT_DEVICE void raise_to(float new_top) {
        const float factor = fast_exp2(top - new_top);
        top = new_top, weight *= factor;
#pragma unroll
        for (float &sum : sums) sum *= factor;
    }

    NT_DEVICE void add(float score, const float *values) {
        const float share = fast_exp2(score - top);
        weight += share;
#pragma unroll
        for (int j = 0; j < RUN; j++) sums[j] += share * values[j];
    }

    NT_DEVICE void merge_teams_of_warp() {
        float highest = top;
#pragma unroll
        for (int hop = LANES; hop < 32; hop *= 2)
            highest = fmaxf(highest, __shfl_xor_sync(ALL_LANES, highest, hop));
        raise_to(highest);
#pragma unroll
        for (int hop = LANES; hop < 32; hop *= 2) {
            weight += __shfl_xor_sync(ALL_LANES, weight, hop);
#pragma unroll
            for (float &sum : sums) sum += __shfl_xor_sync(ALL_LANES, sum, hop);
        }
    }
};

// One feature of several mixtures, each stored as DEPTH sums, its top and its weight.
struct merged {
    float top = LOWEST, weight = 0, sum = 0;

    NT_DEVICE void add(float other_sum, float other_top, float other_weight) {
        const float new_top = fmaxf(top, other_top);
        const float own = fast_exp2(top - new_top), other = fast_exp2(other_top - new_top);
        top = new_top;
        weight = weight * own + other_weight * other;
        sum = sum * own + other_sum * other;
    }
};

// All lanes of the warp call it. The queries of lanes beyond the depth are zero.
NT_DEVICE float score_of(const float *query, const float *key, float softcap) {
    float sum = 0;
#pragma unroll
    for (int j = 0; j < RUN; j++) sum += query[j] * key[j];
    sum = warp_sum<LANES>(sum);
    return SOFTCAP ? softcap * tanhf(sum / softcap) : sum;
}

struct held_columns {
    run keys[KEYS], values[KEYS];

    int pages[KEYS]; // of the next load, so that it need not wait for the page table

    // Columns from `end` on repeat the one before it.
    static NT_DEVICE int position(int column, int i, int end) {
        return max(min(column + i * TEAMS, end - 1), 0);
    }

    NT_DEVICE void locate(const nt_paged_attention_args &args, int table, int column, int end) {
#pragma unroll
        for (int i = 0; i < KEYS; i++) pages[i] = page_of(args, table, position(column, i, end));
    }

    NT_DEVICE void load(const nt_paged_attention_args &args, int table, int kv_head, int feature,
                        int column, int end) {
#pragma unroll
        for (int i = 0; i < KEYS; i++) {
            const T *key = (const T *)args.cache +
                           place_in_page(args, pages[i], kv_head, position(column, i, end));
            keys[i] = run::load(key + feature);
            values[i] = run::load(key + args.kv_heads * NT_PAGE_TOKENS * DEPTH + feature);
        }
        locate(args, table, column + TEAMS * KEYS, end);
    }

    NT_DEVICE void add_to(mixture &mix, const float *query, float softcap, int column,
                          int end) const {
        float scores[KEYS], wide[RUN], top = mix.top;
#pragma unroll
        for (int i = 0; i < KEYS; i++) {
            keys[i].unpack(wide);
            const float score = score_of(query, wide, softcap);
            scores[i] = column + i * TEAMS < end ? score : -INFINITY;
            top = fmaxf(top, scores[i]);
        }
        mix.raise_to(top);
#pragma unroll
        for (int i = 0; i < KEYS; i++) {
            values[i].unpack(wide);
            mix.add(scores[i], wide);
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    decode_attention(const nt_paged_attention_args args) {
    allow_next_kernel();
    const int row = blockIdx.z, head = blockIdx.y * HEADS, split = blockIdx.x;
    const int group = args.heads / args.kv_heads, kv_head = head / group;
    const nt_batch_token token = args.tokens[row];
    const int newest = token.position, oldest = max(newest - args.window + 1, 0);
    const int span = max((newest - oldest - 1) / (int)gridDim.x + 1, TEAMS * KEYS);
    const int splits = (newest - oldest - 1) / span + 1;
    if (split >= splits) return;
    const int begin = oldest + split * span, end = min(begin + span, newest);

    const int team = threadIdx.x / LANES, own_feature = threadIdx.x % LANES * RUN;
    const bool has_features = own_feature < DEPTH;
    const int feature = has_features ? own_feature : 0;
    held_columns held;
    held.locate(args, token.table, begin + team, end);
    const int newest_page = page_of(args, token.table, newest);
    fresh_heads heads(args, token);
    held.load(args, token.table, kv_head, feature, begin + team, end);

    // The first warps each prepare one of the new queries, the key or the value.
    constexpr int KEY = HEADS, VALUE = HEADS + 1;
    __shared__ float fresh[HEADS + 2][DEPTH];
    const int warp = threadIdx.x / 32;
    if (warp <= VALUE) {
        const int cached_head = warp == VALUE ? args.kv_heads + kv_head : kv_head;
        T *const slot = (T *)args.cache + place_in_page(args, newest_page, cached_head, newest);
        heads.find_rotation(args, token);
        await_previous_kernel();
        heads.prepare(args, row, warp < KEY ? head + warp : args.heads + cached_head,
                      [&](int f, float value) {
                          const T stored = narrow<T>(value);
                          fresh[warp][f] = warp < KEY ? value * args.scale : widen(stored);
                          if (warp >= KEY && split == 0 && head % group == 0) slot[f] = stored;
                      });
    } else {
        await_previous_kernel();
    }
    __syncthreads();

    float queries[HEADS][RUN];
    mixture mixes[HEADS];
#pragma unroll
    for (int h = 0; h < HEADS; h++) {
#pragma unroll
        for (int j = 0; j < RUN; j++) queries[h][j] = has_features ? fresh[h][feature + j] : 0;
        const float score = score_of(queries[h], &fresh[KEY][feature], args.softcap);
        if (split == 0 && team == 0) {
            mixes[h].top = score;
            mixes[h].add(score, &fresh[VALUE][feature]);
        }
    }
#pragma unroll 1
    for (int column = begin; column < end; column += TEAMS * KEYS) {
        if (column > begin) held.load(args, token.table, kv_head, feature, column + team, end);
#pragma unroll
        for (int h = 0; h < HEADS; h++)
            held.add_to(mixes[h], queries[h], args.softcap, column + team, end);
    }

    __shared__ float of_warp[HEADS][WARPS][PARTIAL_WORDS];
#pragma unroll
    for (int h = 0; h < HEADS; h++) {
        mixes[h].merge_teams_of_warp();
        float *to = of_warp[h][threadIdx.x / 32];
        if (threadIdx.x % 32 == 0) to[DEPTH] = mixes[h].top, to[DEPTH + 1] = mixes[h].weight;
        if (threadIdx.x % 32 >= LANES || !has_features) continue;
#pragma unroll
        for (int j = 0; j < RUN; j++) to[feature + j] = mixes[h].sums[j];
    }
    __syncthreads();

    const int64_t first_head = (int64_t)row * args.heads + head;
    const auto store = [&](int i, const merged &all) {
        if (i % DEPTH < HEAD_DIM)
            ((R *)args.result)[(first_head + i / DEPTH) * HEAD_DIM + i % DEPTH] =
                narrow<R>(all.sum / all.weight);
    };
    float *const scratch = args.scratch + first_head * SCRATCH_WORDS;
    for (int i = threadIdx.x; i < HEADS * DEPTH; i += THREADS) {
        merged all;
#pragma unroll
        for (const float *from : of_warp[i / DEPTH])
            all.add(from[i % DEPTH], from[DEPTH], from[DEPTH + 1]);
        if (splits == 1) {
            store(i, all);
            continue;
        }
        float *to = scratch + i / DEPTH * SCRATCH_WORDS + 1 + split * PARTIAL_WORDS;
        to[i % DEPTH] = all.sum;
        if (i % DEPTH == 0) to[DEPTH] = all.top, to[DEPTH + 1] = all.weight;
    }
    if (splits == 1 || !ends_last((uint32_t *)scratch, splits)) return;
    for (int i = threadIdx.x; i < HEADS * DEPTH; i += THREADS) {
        merged all;
        // Eight are fetched together, since each fetch waits for L2.
        for (int s = 0; s < splits; s += 8) {
            float parts[8][3];
#pragma unroll
            for (int j = 0; j < 8; j++) {
                const float *from = scratch + i / DEPTH * SCRATCH_WORDS + 1 +
                                    min(s + j, splits - 1) * PARTIAL_WORDS;
                parts[j][0] = __ldcg(from + i % DEPTH);
                parts[j][1] = __ldcg(from + DEPTH), parts[j][2] = __ldcg(from + DEPTH + 1);
            }
#pragma unroll
            for (int j = 0; j < 8; j++)
                all.add(parts[j][0], s + j < splits ? parts[j][1] : -INFINITY, parts[j][2]);
        }
        store(i, all);
    }
}
