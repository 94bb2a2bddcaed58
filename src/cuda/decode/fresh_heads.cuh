// A warp turns one head of a new token into a query, a key or a value: its norm and its rotation.
//
// Defines: DTYPE (of the cache), QKV_DTYPE, QK_NORM.
#pragma once

#include "cuda/decode/paged_cache.cuh"

using T = element<DTYPE>;

struct fresh_heads {
    static constexpr int PAIRS = (HEAD_DIM + 63) / 64; // of a lane
    float frequencies[PAIRS], cosines[PAIRS], sines[PAIRS];

    // These two read only constants, so they may come before the wait. Other loads can be started
    // between them.
    NT_DEVICE fresh_heads(const nt_paged_attention_args &args, nt_batch_token token) {
#pragma unroll
        for (int i = 0; i < PAIRS; i++) {
            const int pair = lane() + 32 * i;
            frequencies[i] =
                pair < args.pairs ? args.frequencies[token.is_long * args.pairs + pair] : 0;
        }
    }

    NT_DEVICE void find_rotation(const nt_paged_attention_args &args, nt_batch_token token) {
#pragma unroll
        for (int i = 0; i < PAIRS; i++) {
            const float magnitude = lane() + 32 * i < args.pairs ? args.magnitude : 1;
            const float angle = token.position * frequencies[i];
            cosines[i] = magnitude * cosf(angle), sines[i] = magnitude * sinf(angle);
        }
    }

    static NT_DEVICE int lane() { return threadIdx.x % 32; }

    // Calls store(feature, value) for all PADDED features. `head` counts through all of qkv.
    template <class F>
    NT_DEVICE void prepare(const nt_paged_attention_args &args, int64_t row, int head,
                           F store) const {
        const auto *from = (const element<QKV_DTYPE> *)args.qkv +
                           (row * (args.heads + 2 * args.kv_heads) + head) * HEAD_DIM;
        const bool is_value = head >= args.heads + args.kv_heads;
        const T *norm = (const T *)(head < args.heads ? args.query_norm : args.key_norm);
        const auto feature = [&](int i, int side) {
            const int pair = lane() + 32 * i;
            return args.interleaved || pair >= args.pairs ? 2 * pair + side
                                                          : pair + side * args.pairs;
        };
        float x[PAIRS][2], squares = 0;
#pragma unroll
        for (int i = 0; i < 2 * PAIRS; i++) {
            const int f = feature(i / 2, i % 2);
            float value = f < HEAD_DIM ? widen(from[f]) : 0;
            squares += value * value;
            if (QK_NORM && !is_value && f < HEAD_DIM) value *= args.norm_offset + widen(norm[f]);
            x[i / 2][i % 2] = value;
        }
        float scale = 1;
        if (QK_NORM && !is_value) scale = rsqrtf(warp_sum(squares) / HEAD_DIM + args.eps);
#pragma unroll
        for (int i = 0; i < PAIRS; i++) {
            const float u = x[i][0] * scale, v = x[i][1] * scale;
            const int first = feature(i, 0), second = feature(i, 1);
            if (first < HEAD_DIM) store(first, is_value ? u : u * cosines[i] - v * sines[i]);
            if (second < HEAD_DIM) store(second, is_value ? v : v * cosines[i] + u * sines[i]);
        }
        if (HEAD_DIM + lane() < PADDED) store(HEAD_DIM + lane(), 0.0f);
    }
};
