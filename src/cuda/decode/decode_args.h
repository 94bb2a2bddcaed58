/* The arguments of the kernels for dispatch/attrs/decode.h. This file is C and CUDA. */
#ifndef NT_CUDA_DECODE_DECODE_ARGS_H
#define NT_CUDA_DECODE_DECODE_ARGS_H

#include "dispatch/both/decode.h"
#include "dispatch/both/sampling.h"

#define NT_DECODE_THREADS 256 /* of embedding, attention and drawing */
#define NT_DECODE_CODES 16    /* that a thread reads together */
#define NT_CUTOFF_THREADS 1024

typedef struct {
    float *x;
    const int64_t *tokens, *columns, *padding;
    const void *table, *position_table;
    int64_t vocabulary, positions, width;
} nt_decode_embed_args;

typedef struct {
    void *y;
    const void *x, *weight, *scales, *bias, *norm_weight, *norm_bias;
    int rows, k, outputs;    /* of a row of y */
    int groups, group_shift; /* of a packed line */
    float eps;
} nt_decode_linear_args;

typedef struct {
    void *result, *cache;
    float *scratch;
    const float *qkv;
    const void *from_first, *from_second;
    const int64_t *columns, *padding;
    int64_t capacity, rotation_pitch; /* between rows */
    int heads, kv_heads;
    bool interleaved;
} nt_decode_attention_args;

typedef struct {
    int64_t *tokens, *columns;
    nt_sample_scratch *scratch;
    const float *logits;
    int vocabulary;
    nt_sample_rule rule;
} nt_sample_args;

#endif
