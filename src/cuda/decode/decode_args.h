/* The arguments of the kernels for dispatch/attrs/decode.h. This file is C and CUDA. */
#ifndef NT_CUDA_DECODE_DECODE_ARGS_H
#define NT_CUDA_DECODE_DECODE_ARGS_H

#include "dispatch/both/decode.h"
#include "dispatch/both/sampling.h"

#define NT_DECODE_THREADS 256 /* of embedding, attention and drawing */
#define NT_DECODE_CODES 16    /* that a thread reads together */
#define NT_CUTOFF_THREADS 1024

typedef struct {
    void *x;
    const nt_batch_token *tokens;
    const nt_sample_outcome *outcomes;
    const void *table, *position_table;
    int64_t vocabulary, positions, width;
    float scale;
} nt_decode_embed_args;

typedef struct {
    void *y;
    const void *x, *weight, *scales, *bias, *norm_weight, *norm_bias;
    const int32_t *experts;
    int rows, k, outputs;    /* of a row of y */
    int groups, group_shift; /* of a packed line */
    int uses;                /* of each row of x, by experts */
    float eps, cap;
} nt_decode_linear_args;

typedef struct {
    void *values;
    float *scales;
    const void *x;
    int k;
} nt_round_rows_args;

typedef struct {
    float *y, *shares;
    int32_t *experts;
    const float *x;
    int width, chosen; /* a row of x has `width` values */
    bool normalize;
} nt_decode_experts_args;

typedef struct {
    void *result, *cache;
    float *scratch;
    const void *qkv, *query_norm, *key_norm;
    const float *frequencies;
    const nt_batch_token *tokens;
    const int32_t *pages;
    int first, end, tile_tokens;        /* the rows of this launch, and how many a block takes */
    int heads, kv_heads, window, pairs; /* the last are those that turn */
    float scale, softcap, magnitude, eps, norm_offset; /* the first two count in bits */
    bool interleaved;
} nt_paged_attention_args;

typedef struct {
    nt_sample_outcome *outcomes;
    nt_sample_scratch *scratch;
    const void *logits;
    const nt_sample_rule *rules;
    int vocabulary;
} nt_sample_args;

#endif
