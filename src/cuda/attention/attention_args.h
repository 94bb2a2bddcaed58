/* The arguments of the attention kernels. This file is C and CUDA. */
#ifndef NT_CUDA_ATTENTION_ATTENTION_ARGS_H
#define NT_CUDA_ATTENTION_ATTENTION_ARGS_H

#ifndef __CUDACC_RTC__
#include <stdint.h>
#endif

/* A query's weight for a score is 2^((score - offset) * slope - shift). The offset is 0, unless the
 * scores are so far from zero that one float cannot hold the greatest together with the logarithm
 * of the sum. The shift's last bit tells whether there is one. */
typedef struct {
    float offset, shift;
} nt_softmax_statistics;

/* A head's offsets, shifts and deltas fill a multiple of this many floats, so that whole tiles can
 * be copied. */
enum { NT_STATISTICS_PADDING = 128 };

/* [batch, heads, rows, ...]. Strides count elements. */
typedef struct {
    void *data;
    int64_t batch_stride, head_stride, row_stride;
} nt_head_array;

typedef struct {
    nt_head_array q, k, v, o, d_o, dq, dk, dv, mask;
    int64_t mask_key_stride;
    nt_softmax_statistics *statistics;
    /* [batch, heads, padded_queries]. The pass that makes dq leaves them for the one that makes dk
     * and dv: the statistics, and the sum of o * d_o over the depth. */
    float *offsets, *shifts, *deltas;
    float *dq_sums; /* see attention_shared_dq.cuh */
    uint64_t seed, offset;
    int32_t heads, group; /* query heads, and how many of them share a key head */
    int32_t queries, padded_queries, keys, depth;
    int32_t causal;
    uint32_t dropout_threshold;
    float scale, dropout_scale;
    float slope, exact_slope, top_limit; /* see exponent_below in attention_scores.cuh */
} nt_attention_args;

#endif
