/* Attention. */
#ifndef NT_DISPATCH_ATTRS_ATTENTION_H
#define NT_DISPATCH_ATTRS_ATTENTION_H

#include "dispatch/kernel.h"
#include "novatorch/random.h"

NT_DECLARE_OP(attention);
NT_DECLARE_OP(attention_backward);

enum { NT_ATTENTION_GRAIN = 8, NT_ATTENTION_MAX_DEPTH = 256 };

/* out = dropout(softmax(scale * q k^T + mask)) v, with memory linear in the lengths.
 * nt_op_attention           in: q, k, v, mask?                        out: o, statistics
 * nt_op_attention_backward  in: q, k, v, mask?, o, statistics, do     out: dq, dk, dv, dmask?
 * q, o, do, dq are [batch, heads, queries, depth] and k, v, dk, dv [batch, kv_heads, keys, depth],
 * of one dtype: float16, bfloat16 or float32. Query head h uses key head h / (heads / kv_heads).
 * No size is 0. depth is a multiple of 8, at most 256, with stride 1; the other strides are free
 * multiples of 8 and each array starts on 16 bytes. mask is [batch, heads, queries, keys] with any
 * strides, zero included: bool (true attends), or added, of q's dtype or float32. With `causal`,
 * query i sees keys 0..i, and a mask may be there too. A query that sees no key has o = 0 and zero
 * gradients. statistics is contiguous float32 [batch, heads, queries, 2], in a form of the back
 * end's own: one float would lose the logarithm of a query's sum beside a large greatest score.
 * dmask is contiguous, with the mask's shape and dtype. It is not made with `causal`.
 * Dropout is as in philox.h. Float32 keeps float32's accuracy.
 * Under NT_FLAG_DETERMINISTIC the gradients repeat bit for bit. */
typedef struct {
    double scale;
    bool causal;
    uint32_t dropout_threshold; /* p * 2^16; 0 for none */
    double dropout_scale;
    nt_random_state random;
} nt_attention_attrs;

#endif
