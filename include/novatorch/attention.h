/* Scaled dot-product attention. */
#ifndef NOVATORCH_ATTENTION_H
#define NOVATORCH_ATTENTION_H

#include "novatorch/tensor.h"

typedef struct {
    nt_tensor *mask; /* broadcasts to [..., queries, keys]: bool (true attends) or added floats */
    double dropout;
    bool causal;    /* query i sees keys 0..i */
    bool has_scale; /* otherwise 1 / sqrt(depth) */
    double scale;
    bool grouped;   /* key and value may have fewer heads, a divisor of the query's */
    bool decompose; /* use plain matmuls and softmax, whose memory is quadratic in the length */
} nt_attention_options;

/* query [..., heads, queries, depth], key [..., heads, keys, depth] and
 * value [..., heads, keys, width] -> [..., heads, queries, width].
 * A query that may see no key gives zeros. NULL `options` are all zero. Float64 and heads wider
 * than 256 are decomposed, as is a mask that needs a gradient on the CPU or with `causal`. */
NT_API nt_tensor *nt_scaled_dot_product_attention(nt_tensor *query, nt_tensor *key,
                                                  nt_tensor *value,
                                                  const nt_attention_options *options);

#endif
