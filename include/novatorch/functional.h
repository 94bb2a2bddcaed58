/* Matrix products and the ops of neural networks that have kernels of their own. */
#ifndef NOVATORCH_FUNCTIONAL_H
#define NOVATORCH_FUNCTIONAL_H

#include "novatorch/tensor.h"

/* PyTorch's matmul: vectors, matrices and broadcast batches of them, of one dtype. */
NT_API nt_tensor *nt_matmul(nt_tensor *a, nt_tensor *b);
/* x [..., in], weight [out, in], bias [out] or NULL -> [..., out]. */
NT_API nt_tensor *nt_linear(nt_tensor *x, nt_tensor *weight, nt_tensor *bias);

NT_API nt_tensor *nt_softmax(nt_tensor *x, int64_t dim);
NT_API nt_tensor *nt_log_softmax(nt_tensor *x, int64_t dim);

/* Normalise over x's last dimensions, which are `shape`, as are weight and bias (or NULL). */
NT_API nt_tensor *nt_layer_norm(nt_tensor *x, nt_ints shape, nt_tensor *weight, nt_tensor *bias,
                                double eps);
NT_API nt_tensor *nt_rms_norm(nt_tensor *x, nt_ints shape, nt_tensor *weight, double eps);

#define NT_NO_PADDING_INDEX INT64_MIN
/* ids [...] of int64 or int32, weight [rows, width] -> [..., width]. The row `padding_index` gets
 * no gradient. */
NT_API nt_tensor *nt_embedding(nt_tensor *ids, nt_tensor *weight, int64_t padding_index);

/* Zeroes each value with probability p, in steps of 2^-16, and scales the rest by 1 / (1 - p). */
NT_API nt_tensor *nt_dropout(nt_tensor *x, double p, bool training);

typedef enum { NT_REDUCTION_MEAN, NT_REDUCTION_SUM, NT_REDUCTION_NONE } nt_reduction;

typedef struct {
    nt_tensor *weight; /* [classes], or NULL */
    int64_t ignore_index;
    double label_smoothing;
    nt_reduction reduction;
} nt_cross_entropy_options;

#define NT_CROSS_ENTROPY_DEFAULTS ((nt_cross_entropy_options){NULL, -100, 0.0, NT_REDUCTION_MEAN})

/* logits [classes] or [batch, classes, ...]; targets are class numbers, shaped like the logits
 * without `classes`, or probabilities shaped like them. NULL `options` are the defaults. */
NT_API nt_tensor *nt_cross_entropy(nt_tensor *logits, nt_tensor *targets,
                                   const nt_cross_entropy_options *options);

typedef struct {
    nt_tensor *mask; /* broadcasts to [..., queries, keys]: bool (true attends) or added floats */
    double dropout;
    bool causal;    /* query i sees keys 0..i */
    bool has_scale; /* otherwise 1 / sqrt(depth) */
    double scale;
    bool grouped;   /* key and value may have fewer heads, a divisor of the query's */
    bool decompose; /* use plain products and softmax, whose memory is quadratic in the length */
} nt_attention_options;

/* query [..., heads, queries, depth], key [..., heads, keys, depth] and
 * value [..., heads, keys, width] -> [..., heads, queries, width].
 * A query that may see no key gives zeros. NULL `options` are all zero. Float64, heads wider than
 * 256 and a mask that needs a gradient are decomposed. */
NT_API nt_tensor *nt_scaled_dot_product_attention(nt_tensor *query, nt_tensor *key,
                                                  nt_tensor *value,
                                                  const nt_attention_options *options);

#endif
