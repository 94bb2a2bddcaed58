// decode_attention: one new token of each row joins the cache, and attends to it.
// Tiling:  a block takes HEADS query heads that share their keys (along y), one row (z) and one
//          split of its columns (x). A team of LANES lanes reads a key and a value, and holds KEYS
//          of them at a time, with a running softmax of its own.
// Assumes: each row has at least one earlier column.
// Why:     a few heads cannot fill the GPU, so long rows are split. The grid must serve every step:
//          the length decides how many splits have work, and a single one skips the merge. The
//          block that ends last merges in a fixed order, which saves a launch. The first keys are
//          fetched before the wait for the queries.
#include "cuda/decode/decode_args.h"
#include "cuda/device/last_block.cuh"
#include "cuda/device/ptx_dependent_launch.cuh"

using T = element<DTYPE>;
using R = element<RESULT_DTYPE>;
constexpr int RUN = NT_DECODE_RUN, THREADS = NT_DECODE_THREADS, WARPS = THREADS / 32;
constexpr int TEAMS = THREADS / LANES, PARTIAL_WORDS = DEPTH + 2;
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
NT_DEVICE float score_of(const float *query, const float *key) {
    float sum = 0;
#pragma unroll
    for (int j = 0; j < RUN; j++) sum += query[j] * key[j];
    return warp_sum<LANES>(sum);
}

struct held_columns {
    run keys[KEYS], values[KEYS];

    // Columns from `end` on repeat the one before it.
    NT_DEVICE void load(const T *first_key, const T *first_value, int column, int end) {
#pragma unroll
        for (int i = 0; i < KEYS; i++) {
            const int64_t offset = (int64_t)min(column + i * TEAMS, end - 1) * DEPTH;
            keys[i] = run::load(first_key + offset), values[i] = run::load(first_value + offset);
        }
    }

    NT_DEVICE void add_to(mixture &mix, const float *query, int column, int end) const {
        float scores[KEYS], wide[RUN], top = mix.top;
#pragma unroll
        for (int i = 0; i < KEYS; i++) {
            keys[i].unpack(wide);
            const float score = score_of(query, wide);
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
    decode_attention(const nt_decode_attention_args args) {
    allow_next_kernel();
    const int row = blockIdx.z, head = blockIdx.y * HEADS, split = blockIdx.x;
    const int group = args.heads / args.kv_heads, kv_head = head / group;
    const int newest = (int)args.columns[row], oldest = (int)args.padding[row];
    const int span = max((newest - oldest - 1) / (int)gridDim.x + 1, TEAMS * KEYS);
    const int splits = (newest - oldest - 1) / span + 1;
    if (split >= splits) return;
    const int begin = oldest + split * span, end = min(begin + span, newest);

    const int team = threadIdx.x / LANES, own_feature = threadIdx.x % LANES * RUN;
    const bool has_features = own_feature < DEPTH;
    const int feature = has_features ? own_feature : 0;
    T *const keys = (T *)args.cache + (row * 2 * args.kv_heads + kv_head) * args.capacity * DEPTH;
    T *const values = keys + args.kv_heads * args.capacity * DEPTH;
    held_columns held;
    held.load(keys + feature, values + feature, begin + team, end);

    // A thread prepares one feature of the new queries, key and value.
    const int f = threadIdx.x % DEPTH;
    int first = f, second = f;
    float from_first = 1, from_second = 0;
    if (args.from_first) {
        first = args.interleaved ? f & ~1 : f % (DEPTH / 2);
        second = first + (args.interleaved ? 1 : DEPTH / 2);
        const int64_t at = row * args.rotation_pitch + (int64_t)newest * DEPTH + f;
        from_first = widen(((const T *)args.from_first)[at]);
        from_second = widen(((const T *)args.from_second)[at]);
    }
    await_previous_kernel();

    constexpr int KEY = HEADS, VALUE = HEADS + 1, AT_ONCE = THREADS / DEPTH;
    __shared__ float fresh[HEADS + 2][DEPTH];
    const float *qkv = args.qkv + (int64_t)row * (args.heads + 2 * args.kv_heads) * DEPTH;
#pragma unroll
    for (int turn = 0; turn < (HEADS + 2 + AT_ONCE - 1) / AT_ONCE; turn++) {
        const int i = turn * AT_ONCE + threadIdx.x / DEPTH;
        if (threadIdx.x >= AT_ONCE * DEPTH || i > VALUE) break;
        const float *from =
            qkv + (i < KEY ? head + i : args.heads + (i - KEY) * args.kv_heads + kv_head) * DEPTH;
        const float turned = from[first] * from_first + from[second] * from_second;
        const T stored = narrow<T>(i == VALUE ? from[f] : turned);
        fresh[i][f] = i < KEY ? turned * (LOG2_E * rsqrtf((float)DEPTH)) : widen(stored);
        if (i >= KEY && split == 0 && head % group == 0)
            (i == KEY ? keys : values)[(int64_t)newest * DEPTH + f] = stored;
    }
    __syncthreads();

    float queries[HEADS][RUN];
    mixture mixes[HEADS];
#pragma unroll
    for (int h = 0; h < HEADS; h++) {
#pragma unroll
        for (int j = 0; j < RUN; j++) queries[h][j] = has_features ? fresh[h][feature + j] : 0;
        const float score = score_of(queries[h], &fresh[KEY][feature]);
        if (split == 0 && team == 0) {
            mixes[h].top = score;
            mixes[h].add(score, &fresh[VALUE][feature]);
        }
    }
#pragma unroll 1
    for (int column = begin; column < end; column += TEAMS * KEYS) {
        if (column > begin) held.load(keys + feature, values + feature, column + team, end);
#pragma unroll
        for (int h = 0; h < HEADS; h++) held.add_to(mixes[h], queries[h], column + team, end);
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
    R *const result = (R *)args.result + first_head * DEPTH;
    float *const scratch = args.scratch + first_head * SCRATCH_WORDS;
    for (int i = threadIdx.x; i < HEADS * DEPTH; i += THREADS) {
        merged all;
#pragma unroll
        for (const float *from : of_warp[i / DEPTH])
            all.add(from[i % DEPTH], from[DEPTH], from[DEPTH + 1]);
        if (splits == 1) {
            result[i] = narrow<R>(all.sum / all.weight);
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
        result[i] = narrow<R>(all.sum / all.weight);
    }
}
