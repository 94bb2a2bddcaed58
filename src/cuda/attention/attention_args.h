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

/* The rows from `begin` up to `end`. */
typedef struct {
    int32_t begin, end;
} nt_row_span;

enum { NT_MASK_BLOCK = 64, NT_BLOCK_SHOWS = 1, NT_BLOCK_ADDS = 2 };

/* A mask in square blocks, as [batch, heads, strips of queries, strips of keys], where a dimension
 * that the mask repeats has size 1. Side 0 is for scores whose rows are queries, and side 1, which
 * only the backward pass has, for those whose rows are keys. */
typedef struct {
    uint8_t *kinds; /* whether any score shows, and whether anything but zero is added */
    /* For each of 128 threads: a bit for each hidden value of its fragment, or, in a block that
     * adds, the numbers, as added_values lays them out. */
    void *fragments[2];
    nt_row_span *spans[2]; /* for each strip, the other side's rows outside which nothing shows */
    int32_t batch, heads, strips[2];
} nt_mask_blocks;

typedef struct {
    nt_head_array q, k, v, o, d_o, dq, dk, dv, mask, d_mask;
    int64_t mask_key_stride;
    nt_mask_blocks blocks;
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
